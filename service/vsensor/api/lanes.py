"""Batching frames into a thread, so that the event loop only moves bytes."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from vsensor.errors import VsensorError
from vsensor.streams.frames import MAX_FRAME_BYTES, Frame, Reply
from vsensor.streams.ingest import Ingest
from vsensor.wire import binary, text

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


class Lane:
    """One thread that decodes, runs, stores and encodes. A stream's jobs are delivered on the event loop, in order.

    Whatever arrives while a batch is in hand is the next batch: a lone frame never waits for company. A stream that
    `ingest` will not wait for goes to the `slow` lane, and its later frames follow until that has caught up.
    """

    def __init__(self, ingest: Ingest, slow: "Lane | None" = None) -> None:
        self.ingest, self.thread, self._slow = ingest, ThreadPoolExecutor(1, "vsensor-lane"), slow
        self._waiting: deque[Job] = deque()
        self._batch: list[Job] = []
        self._draining: asyncio.Task[None] | None = None

    def submit(self, job: Job) -> None:
        self._waiting.append(job)
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())

    def streams(self) -> set[str]:
        """Those that have a job here."""
        return {job.stream for job in (*self._batch, *self._waiting)}

    async def close(self) -> None:
        if self._draining is not None:
            await self._draining
        self.thread.shutdown()

    async def _drain(self) -> None:
        while self._waiting:
            size, diverted = 0, self._slow.streams() if self._slow else set()
            while self._waiting and len(self._batch) < _MAX_BATCH and size < MAX_FRAME_BYTES // 8:
                job = self._waiting.popleft()
                if self._slow and job.stream in diverted:
                    self._slow.submit(job)
                else:
                    self._batch.append(job)
                    size += len(job.payload)
            try:
                answers = await asyncio.get_running_loop().run_in_executor(self.thread, self._answer, self._batch)
            except Exception:
                logger.exception("A batch of frames failed.")
                failure = VsensorError("The service failed on this frame; its log has the cause.", "internal")
                answers = [failure] * len(self._batch)
            batch, self._batch = self._batch, []
            for job, answer in zip(batch, answers, strict=True):
                if answer is not None:
                    job.deliver(answer)
                elif self._slow:
                    self._slow.submit(job)
            if len({job.stream for job in batch}) >= _BUSY_STREAMS and len(self._waiting) < _FULL_BATCH:
                await asyncio.sleep(_BUSY_PAUSE_S)
        self._draining = None

    def _answer(self, batch: list[Job]) -> list[Answer | None]:
        """None for each job of a stream that was not waited for."""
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
        outcomes = {name: iter(found) for name, found in self.ingest(frames).items() if found}
        answers: list[Answer | None] = []
        for job, refusal in zip(batch, refusals, strict=True):
            if job.stream in frames and job.stream not in outcomes:
                answers.append(None)
                continue
            outcome = refusal or next(outcomes[job.stream])
            encode = binary.encode_reply if job.is_binary else text.encode_reply
            answers.append(encode(outcome) if isinstance(outcome, Reply) else outcome)
        return answers
