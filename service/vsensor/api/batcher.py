"""Gathering the frames that wait at the same moment, so that they share one commit."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from vsensor.api.counters import count_stored
from vsensor.api.sequence import Sequencer
from vsensor.errors import Unavailable, VsensorError
from vsensor.streams.cache import Patience
from vsensor.streams.frames import Frame, Points, Reply
from vsensor.streams.ingest import Frames, Ingest, Outcomes, internal_error
from vsensor.wire import binary, lines, text

Answer = bytes | VsensorError
logger = logging.getLogger(__name__)
_MAX_BATCH, _BATCH_BYTES, _BACKLOG_BYTES = 512, 2**20, 2**17
# A batch has a cost of its own, in waking and in the write to disk. So after one with several streams, the next waits
# for as many, but no frame is held for longer than this.
_FEW_STREAMS, _ENOUGH_STREAMS, _LINGER_S = 4, 64, 0.003
# Frames that come at their own pace are committed at most this often. A sender that waits for each reply is not held.
_COMMIT_PERIOD_S = 0.01
_ENCODERS = {"binary": binary.encode_reply, "json": text.encode_reply}
_DECODERS: dict[str, Callable[[bytes], Frame | Points]] = {"binary": binary.decode_frame, "json": text.decode_frame}
_DECODERS |= {precision: partial(lines.decode, tick_ns=tick) for precision, tick in lines.TICKS_NS.items()}


@dataclass(slots=True)
class Job:
    stream: str
    payload: bytes
    form: str  # "binary", "json", or the precision of line protocol.
    deliver: Callable[[Answer], object]
    sequencer: Sequencer | None = None  # That of its socket.
    decoded: Frame | Points | VsensorError | None = None
    came: float = field(default_factory=time.perf_counter)

    def frame(self) -> Frame | Points | VsensorError:
        """A job may be left for a later batch. It is decoded once, and a refusal stands."""
        try:
            if self.decoded is None:
                self.decoded = _DECODERS[self.form](self.payload)
            if self.sequencer and self.sequencer.refusal and isinstance(self.decoded, Frame):
                self.sequencer.admit(self.decoded)
        except VsensorError as error:
            self.decoded = error
        except Exception:
            logger.exception("A frame of stream %r could not be decoded.", self.stream)
            self.decoded = internal_error()
        return self.decoded

    def encoded(self, reply: Reply) -> Answer:
        try:
            return _ENCODERS[self.form](reply) if self.form in _ENCODERS else b""
        except Exception:
            logger.exception("A reply of stream %r could not be encoded.", self.stream)
            return internal_error()


class Batcher:
    """Decodes, runs, stores and encodes a batch at a time. A stream's jobs are delivered on the event loop, in order.

    Whatever arrives while a batch is in hand is the next batch: a lone frame never waits for company. One with no
    `patience` works on the event loop, and any other in a thread. What it must leave goes to the `slow` batcher, and a
    backlog to the `bulk` one. Their stream's later frames follow them until that batcher has caught up.
    """

    def __init__(
        self, ingest: Ingest, patience: Patience, slow: Batcher | None = None, bulk: Batcher | None = None
    ) -> None:
        self._ingest, self._patience, self._slow, self._bulk = ingest, patience, slow, bulk
        self.thread = ThreadPoolExecutor(1, "vsensor-batcher")
        self.load: dict[str, int] = {}  # The bytes of each stream that has a job here, plus one for each job.
        self.busy = asyncio.Lock()  # Held while a batch is in hand.
        self._waiting: deque[Job] = deque()
        self._draining: asyncio.Task[None] | None = None
        self._expected, self._filled = 0, asyncio.Event()
        self._began = self._ended = 0.0  # Of the last batch.
        self._answered: dict[str, float] = {}  # When each stream last had a reply.

    def submit(self, job: Job) -> None:
        self._waiting.append(job)
        self.load[job.stream] = self.load.get(job.stream, 0) + len(job.payload) + 1
        if len(self.load) >= self._expected:
            self._filled.set()
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())

    def holds(self, stream: str) -> bool:
        return stream in self.load or bool(self._slow and self._slow.holds(stream))

    async def close(self) -> None:
        if self._draining is not None:
            await self._draining
        self.thread.shutdown()

    async def _drain(self) -> None:
        while self._waiting:
            await self._linger()
            batch, left, self._began = self._take(), [], time.perf_counter()
            try:
                async with self.busy:
                    answers = await self._answers(batch)
            except Exception:
                logger.exception("A batch of frames failed.")
                answers = [internal_error()] * len(batch)
            self._expected, self._ended = min(len(self.load), _ENOUGH_STREAMS), time.perf_counter()
            count_stored([job.came for job, answer in zip(batch, answers, strict=True) if isinstance(answer, bytes)])
            for job, answer in zip(batch, answers, strict=True):
                if answer is not None:
                    self._answered[job.stream] = self._ended
                    self._release(job).deliver(answer)
                elif self._slow:
                    self._slow.submit(self._release(job))
                else:
                    left.append(job)
            self._waiting.extendleft(reversed(left))
        self._draining = None
        if len(self._answered) > _MAX_BATCH:
            self._answered.clear()

    async def _linger(self) -> None:
        first, now = self._waiting[0], time.perf_counter()
        if first.came - self._answered.get(first.stream, 0) > _COMMIT_PERIOD_S:
            if (seconds := self._began + _COMMIT_PERIOD_S - now) > 0 and len(self._waiting) < _ENOUGH_STREAMS:
                await asyncio.sleep(seconds)
            return
        seconds = min(first.came, self._ended + _LINGER_S) + _LINGER_S - now
        if seconds > 0 and self._expected >= _FEW_STREAMS and len(self.load) < self._expected:
            self._filled.clear()
            timer = asyncio.get_running_loop().call_later(seconds, self._filled.set)
            await self._filled.wait()
            timer.cancel()

    def _take(self) -> list[Job]:
        batch: list[Job] = []
        size = 0
        while self._waiting and len(batch) < _MAX_BATCH and size < _BATCH_BYTES:
            job = self._waiting.popleft()
            if self._slow and self._slow.holds(job.stream):
                self._slow.submit(self._release(job))
            elif self._bulk and (job.stream in self._bulk.load or self.load[job.stream] > _BACKLOG_BYTES):
                self._bulk.submit(self._release(job))
            else:
                batch.append(job)
                size += len(job.payload)
        return batch

    def _release(self, job: Job) -> Job:
        if left := self.load.pop(job.stream) - len(job.payload) - 1:
            self.load[job.stream] = left
        return job

    async def _answers(self, batch: list[Job]) -> list[Answer | None]:
        if self._patience is Patience.NONE:
            return _encoded(batch, await self._ingest.at_once(_decoded(batch))) if batch else []
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            self.thread, lambda: _encoded(batch, self._ingest(_decoded(batch), self._patience))
        )


def _decoded(batch: list[Job]) -> Frames:
    frames: dict[str, list[Frame | Points]] = defaultdict(list)
    for job in batch:
        if not isinstance(frame := job.frame(), VsensorError):
            frames[job.stream].append(frame)
    return frames


def _encoded(batch: list[Job], found: Outcomes) -> list[Answer | None]:
    """None for each job from the first of its stream that was left."""
    outcomes, left = {name: iter(some) for name, some in found.items()}, set()
    answers: list[Answer | None] = []
    for job in batch:
        outcome = job.decoded if isinstance(job.decoded, VsensorError) else next(outcomes[job.stream], None)
        if outcome is None or job.stream in left:
            left.add(job.stream)
            answers.append(None)
        elif isinstance(outcome, Reply):
            answers.append(job.encoded(outcome))
        else:
            if job.sequencer and isinstance(job.decoded, Frame) and isinstance(outcome, Unavailable):
                job.sequencer.refused(job.decoded, outcome)
            answers.append(outcome)
    return answers
