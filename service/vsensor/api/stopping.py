"""Uvicorn closes its sockets as soon as it is told to stop. So it is told only once their frames are answered."""

import asyncio
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_LAST_REPLIES_S = 4


class Stopping:
    def __init__(self) -> None:
        self.has_begun = False
        self._unanswered = 0  # Frames of sockets whose replies are not sent yet.
        self._answered = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    def count(self, frames: int) -> None:
        self._unanswered += frames
        if self.has_begun and not self._unanswered:
            self._answered.set()

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Within uvicorn's own handling of them, which only the main thread has."""
        is_main = threading.current_thread() is threading.main_thread()
        theirs = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT) if is_main}
        loop = asyncio.get_running_loop()

        def begin(number: Any, _: object) -> None:
            loop.call_soon_threadsafe(lambda: self._tasks.append(loop.create_task(self._stop(theirs[number], number))))

        for number in theirs:
            signal.signal(number, begin)
        try:
            yield
        finally:
            for number, handler in theirs.items():
                signal.signal(number, handler)

    async def _stop(self, handler: Any, number: int) -> None:
        self.has_begun = True
        self.count(0)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._answered.wait(), _LAST_REPLIES_S)
        handler(number, None)
