"""What the routes share: the store and archive, the models, and the batchers that write."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from vsensor.api.batcher import Answer, Batcher, Job
from vsensor.api.limits import Budget
from vsensor.api.spool import Spool
from vsensor.errors import NotFound, Unavailable, VsensorError
from vsensor.models.registry import Registry
from vsensor.settings import Settings
from vsensor.storage.archive.folder import Folder
from vsensor.storage.history import History
from vsensor.storage.records import Stream
from vsensor.storage.redis.store import Store
from vsensor.storage.scheduler import ArchiveScheduler
from vsensor.streams.align.holding import overdue
from vsensor.streams.ingest import Ingest

T = TypeVar("T")
_RESCAN_S, _LAST_WRITES_S = 1, 5


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.store = settings, Store(settings.redis)
        self.models = Registry(settings.models, settings.data / "models", settings.options.device)
        self.history = History(self.store, Folder(settings.data / "archive", settings.options.limits))
        self.scheduler = ArchiveScheduler(self.history, settings.options.limits)
        self.received, self.unsent = Budget(), Budget()
        # What takes long, such as a backlog or the solve for a new set of failed channels, holds up no live stream.
        slow, bulk = (Batcher(Ingest(self.history, self.models, self.scheduler, wait=True)) for _ in range(2))
        self._batchers = Batcher(Ingest(self.history, self.models, self.scheduler, wait=False), slow, bulk), slow, bulk
        self.submit, self.spool = self._batchers[0].submit, Spool(self.write_points)
        self._has_tried_models = False

    def check(self) -> None:
        """Raise unless frames can be stored now."""
        self.scheduler.check()
        self.store.redis.probe()
        self._check_models()

    async def ask(self, stream: str, payload: bytes, form: str) -> bytes:
        """One frame's reply."""
        coming: asyncio.Future[Answer] = asyncio.Future()
        self.submit(Job(stream, payload, form, lambda answer: None if coming.done() else coming.set_result(answer)))
        if isinstance(answer := await coming, VsensorError):
            raise answer
        return answer

    async def write_points(self, stream: str, payload: bytes, precision: str) -> None:
        """A logger cannot create its stream, and drops a write that is refused for good. So it is told to wait."""
        try:
            await self.ask(stream, payload, precision)
        except NotFound as error:
            if error.code == "unknown_stream":
                raise Unavailable(str(error), error.code) from error
            raise

    async def change(self, stream: str, action: Callable[[], T]) -> T:
        """Run an operator's change between two batches, so that this process's own frames do not starve it."""

        def run() -> T:
            for batcher in self._batchers:
                batcher.ingest.forget(stream)
            return action()

        batcher = next((batcher for batcher in reversed(self._batchers) if stream in batcher.load), self._batchers[0])
        return await asyncio.get_running_loop().run_in_executor(batcher.thread, run)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        watching = asyncio.create_task(self._watch_models())
        with self.scheduler.running(partial(self._release_overdue, asyncio.get_running_loop())):
            yield
            watching.cancel()
            await self.spool.close(_LAST_WRITES_S)
            for batcher in self._batchers:
                await batcher.close()
        self.store.redis.close()

    def _check_models(self) -> None:
        """Every stream's at first, and then those that have been found lacking, until they are mended."""
        names = list(self.models.lacking)
        streams = map(self.store.load, names) if self._has_tried_models else self.store.load_all()
        problems = {}
        for stream in filter(None, streams):
            try:
                self.models.of_stream(stream.name, stream.config.models[-1].name, stream.config.models[-1].version)
            except Unavailable as error:
                problems[stream.name] = error
        for name in names - problems.keys():  # One that is deleted has no more need of its model.
            self.models.lacking.pop(name, None)
        self._has_tried_models = True
        for problem in problems.values():
            raise problem

    def _release_overdue(self, loop: asyncio.AbstractEventLoop, stream: Stream) -> None:
        """From the archive's thread, which visits every stream. An empty write stores the frames that are overdue."""
        if overdue(stream.config, stream.cursor):
            loop.call_soon_threadsafe(self.submit, Job(stream.name, b"", "ns", lambda _: None))

    async def _watch_models(self) -> None:
        while True:
            await asyncio.sleep(_RESCAN_S)
            await asyncio.to_thread(self.models.refresh)
