"""What the routes share: the storage, the models, and the batchers that write."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from vsensor.api.batcher import Answer, Batcher, Job
from vsensor.api.limits import Budget
from vsensor.api.spool import Spool
from vsensor.api.stopping import Stopping
from vsensor.errors import NotFound, Unavailable, VsensorError
from vsensor.models.registry import Registry
from vsensor.settings import Settings
from vsensor.storage.door import Storage
from vsensor.storage.records import Stream
from vsensor.streams.align.holding import overdue
from vsensor.streams.cache import Cache, Patience
from vsensor.streams.ingest import Ingest
from vsensor.streams.queries.estimates import Estimates
from vsensor.streams.revision import Reviser

_RESCAN_S, _LAST_WRITES_S = 2, 5


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.storage = settings, Storage(settings.redis, settings.data, settings.options.limits)
        self.models = Registry(settings.models, self.storage.model_folders, settings.options.device)
        self.estimates, self._cache = Estimates(self.storage, self.models), Cache(self.storage, self.models)
        self.received, self.unsent, self.stopping = Budget(), Budget(), Stopping()
        # What takes long, such as a backlog or the solve for a new set of failed channels, holds up no live stream.
        ingest = Ingest(self.storage, self._cache)
        slow, bulk = Batcher(ingest, Patience.ALL), Batcher(ingest, Patience.ALL)
        reading = Batcher(ingest, Patience.READS, slow)
        self._batchers = Batcher(ingest, Patience.NONE, reading, bulk), reading, slow, bulk
        self.submit, self.spool = self._batchers[0].submit, Spool(self.write_points)
        self._has_tried_models = False

    def check(self) -> None:
        """Raise unless frames can be stored now."""
        self.storage.check()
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

    async def change[T](self, stream: str, action: Callable[[], T]) -> T:
        """Run an operator's change between two batches, so that this process's own frames do not starve it."""
        batcher = next((batcher for batcher in reversed(self._batchers) if stream in batcher.load), self._batchers[0])
        async with batcher.busy:
            self._cache.take(stream)
            return await asyncio.get_running_loop().run_in_executor(batcher.thread, action)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        loop, watching = asyncio.get_running_loop(), asyncio.create_task(self._watch_models())

        def between(stream: str, action: Callable[[], Stream]) -> Stream:
            return asyncio.run_coroutine_threadsafe(self.change(stream, action), loop).result()

        def on_visit(stream: Stream) -> None:
            """From the archive's thread, which visits every stream. An empty write stores the overdue frames."""
            if overdue(stream.config, stream.cursor):
                loop.call_soon_threadsafe(self.submit, Job(stream.name, b"", "ns", lambda _: None))
            reviser.consider(stream)

        reviser = Reviser(self.storage, self.models, between)
        with self.storage.scheduler.running(on_visit), self.stopping.on_signals():
            yield
            watching.cancel()
            await asyncio.to_thread(reviser.close)
            await self.spool.close(_LAST_WRITES_S)
            for batcher in self._batchers:
                await batcher.close()
        await self.storage.close()

    def _check_models(self) -> None:
        """Every stream's at first, and then those that have been found lacking, until they are mended."""
        names = list(self.models.lacking)
        streams = map(self.storage.load, names) if self._has_tried_models else self.storage.load_all()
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

    async def _watch_models(self) -> None:
        while True:
            await asyncio.sleep(_RESCAN_S)
            await asyncio.to_thread(self.models.refresh)
