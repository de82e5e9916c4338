"""What the routes share: the store, the models, and the one thread that writes."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from vsensor.errors import VsensorError
from vsensor.runtime.models import Models
from vsensor.settings import Settings
from vsensor.store.store import Store
from vsensor.streams.frames import MAX_FRAME_BYTES, Frame, Reply
from vsensor.streams.ingest import Ingest
from vsensor.wire import binary, text

T = TypeVar("T")
Answer = bytes | VsensorError
logger = logging.getLogger(__name__)
_MAX_BATCH = 512
# A batch has a cost of its own, in the engine and in the write to disk. So after one with several streams, the next
# is left to fill for a moment, unless it is large enough already.
_BUSY_STREAMS, _BUSY_PAUSE_S, _FULL_BATCH = 4, 0.002, 32


class Job(NamedTuple):
    stream: str
    payload: bytes
    is_binary: bool
    deliver: Callable[[Answer], object]


class Service:
    """Frames are decoded, run, stored and answered in one thread, so the event loop only moves bytes.

    Whatever arrives while a batch is in hand is the next batch: a lone frame never waits for company.
    """

    def __init__(self, settings: Settings) -> None:
        self.models, self.store = Models(settings.models), Store(settings.redis)
        self.store.check()
        self.ingest = Ingest(self.store, self.models)
        self._writer = ThreadPoolExecutor(1, "vsensor-writer")
        self._waiting: deque[Job] = deque()
        self._draining: asyncio.Task[None] | None = None

    def submit(self, job: Job) -> None:
        """Queue a frame. Jobs are delivered on the event loop, in the order of submission."""
        self._waiting.append(job)
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())

    async def change(self, stream: str, action: Callable[[], T]) -> T:
        """Run an operator's change between two batches, so that this process's own frames cannot starve it."""

        def run() -> T:
            self.ingest.forget(stream)
            return action()

        return await asyncio.get_running_loop().run_in_executor(self._writer, run)

    async def close(self) -> None:
        if self._draining is not None:
            await self._draining
        self._writer.shutdown()
        self.store.close()

    async def _drain(self) -> None:
        while self._waiting:
            batch: list[Job] = []
            size = 0
            while self._waiting and len(batch) < _MAX_BATCH and size < MAX_FRAME_BYTES // 8:
                batch.append(self._waiting.popleft())
                size += len(batch[-1].payload)
            try:
                answers = await asyncio.get_running_loop().run_in_executor(self._writer, self._answer, batch)
            except Exception:
                logger.exception("A batch of frames failed.")
                answers = [VsensorError("The service failed on this frame; its log has the cause.", "internal")] * len(
                    batch
                )
            for job, answer in zip(batch, answers, strict=True):
                job.deliver(answer)
            if len({job.stream for job in batch}) >= _BUSY_STREAMS and len(self._waiting) < _FULL_BATCH:
                await asyncio.sleep(_BUSY_PAUSE_S)
        self._draining = None

    def _answer(self, batch: list[Job]) -> list[Answer]:
        frames: dict[str, list[Frame]] = defaultdict(list)
        refusals: list[VsensorError | None] = []
        for job in batch:
            try:
                frame = (binary.decode_frame if job.is_binary else text.decode_frame)(job.payload)
            except VsensorError as error:
                refusals.append(error)
            else:
                refusals.append(None)
                frames[job.stream].append(frame)
        outcomes = {name: iter(found) for name, found in self.ingest(frames).items()}
        answers: list[Answer] = []
        for job, refusal in zip(batch, refusals, strict=True):
            outcome = refusal or next(outcomes[job.stream])
            encode = binary.encode_reply if job.is_binary else text.encode_reply
            answers.append(encode(outcome) if isinstance(outcome, Reply) else outcome)
        return answers
