"""What the routes share: the store, the models, and the lanes that write."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from vsensor.api.lanes import Lane
from vsensor.runtime.models import Models
from vsensor.settings import Settings
from vsensor.store.store import Store
from vsensor.streams.ingest import Ingest

T = TypeVar("T")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.models, self.store = Models(settings.models), Store(settings.redis)
        self.store.check()
        # A new set of failed channels costs a solve. That happens in the slow lane, and holds up no other stream.
        self._slow = Lane(Ingest(self.store, self.models, wait=True))
        self._fast = Lane(Ingest(self.store, self.models, wait=False), self._slow)
        self.submit = self._fast.submit

    async def change(self, stream: str, action: Callable[[], T]) -> T:
        """Run an operator's change between two batches, so that this process's own frames do not starve it."""

        def run() -> T:
            self._fast.ingest.forget(stream)
            self._slow.ingest.forget(stream)
            return action()

        return await asyncio.get_running_loop().run_in_executor(self._fast.thread, run)

    async def close(self) -> None:
        await self._fast.close()
        await self._slow.close()
        self.store.close()
