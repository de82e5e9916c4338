"""Frames of many streams through the engine, with shared calls of the networks and one round trip to Redis."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
from cachetools import LRUCache

from vsensor.engine import migration
from vsensor.engine.results import Outcome, Results
from vsensor.engine.state import FORMAT, State
from vsensor.engine.step import Engine, Unlabelled
from vsensor.errors import Conflict, MustWait, Unavailable, VsensorError
from vsensor.models.registry import Registry
from vsensor.storage.history import History
from vsensor.storage.records import Stream
from vsensor.storage.scheduler import ArchiveScheduler
from vsensor.streams.align.admission import admit
from vsensor.streams.control import ATTEMPTS, contended, existing
from vsensor.streams.frames import Frame, Points, Reply
from vsensor.streams.transaction import Cached, PendingRows, Receipt, Transaction

ReplyOrError = Reply | VsensorError
_Entry = tuple[Transaction, list[Receipt | VsensorError], list[Unlabelled]]
# A frame of a few bytes can stand for many cells, by leaving channels out or by jumping. These bound a call's memory.
_STREAM_CELLS, _BATCH_CELLS = 300_000, 3_000_000
_MAX_CACHED = 4096
logger = logging.getLogger(__name__)


def internal_error() -> Unavailable:
    """It is no fault of the gateway's, which must therefore keep the frame."""
    return Unavailable("The service failed on this frame, and its log has the cause. Try again.", "internal")


class Ingest:
    """Not thread-safe. It keeps each stream's window between frames; the commit's check says when that is stale."""

    def __init__(self, history: History, models: Registry, scheduler: ArchiveScheduler, wait: bool = True) -> None:
        """Without `wait`, frames that need a filter solved, a model loaded or the archive's files are left."""
        self._history, self._models, self._scheduler, self._wait = history, models, scheduler, wait
        self._cache = LRUCache[str, Cached](_MAX_CACHED)
        self._failing: set[str] = set()  # The streams whose failure is in the log already.

    def forget(self, name: str) -> None:
        self._cache.pop(name, None)

    def __call__(self, frames: Mapping[str, Sequence[Frame | Points]]) -> dict[str, list[ReplyOrError]]:
        """Each stream's frames, in order, to their outcomes. A frame is stored before its reply exists.

        A stream's later frames may be left untouched for another call, and then have no outcome.
        """
        outcomes: dict[str, list[ReplyOrError]] = {}
        failure = contended()
        try:
            for _ in range(ATTEMPTS):
                self._isolated({name: waiting for name, waiting in frames.items() if name not in outcomes}, outcomes)
                if len(outcomes) == len(frames):
                    return outcomes
        except Unavailable as error:
            failure = error
        return {name: outcomes.get(name, [failure] * len(waiting)) for name, waiting in frames.items()}

    def _isolated(
        self, frames: Mapping[str, Sequence[Frame | Points]], outcomes: dict[str, list[ReplyOrError]]
    ) -> None:
        """Where the unforeseen happens, each stream is tried alone, and then its first frame alone."""
        try:
            self._attempt(frames, outcomes)
        except Unavailable:
            raise
        except Exception:
            for name, waiting in frames.items():
                if name in outcomes:
                    continue
                if len(frames) > 1 or len(waiting) > 1:
                    self._isolated({name: waiting if len(frames) > 1 else waiting[:1]}, outcomes)
                else:
                    outcomes[name] = [self._failed(name)]

    def _failed(self, name: str) -> Unavailable:
        """While an exception is handled."""
        if name not in self._failing:
            logger.exception("A frame of stream %r failed.", name)
        self._failing.add(name)
        return internal_error()

    def _attempt(self, frames: Mapping[str, Sequence[Frame | Points]], outcomes: dict[str, list[ReplyOrError]]) -> None:
        by_engine: dict[Engine, list[_Entry]] = defaultdict(list)
        cells = 0
        for name, waiting in frames.items():
            try:
                if cells > _BATCH_CELLS:
                    raise MustWait
                self._scheduler.admit(name, self._wait)
                cached = self._cache.pop(name, None)
                transaction = Transaction(self._history, cached or self._load(name), self._wait)
                receipts = [admit(transaction, frame) for frame in waiting if transaction.cells < _STREAM_CELLS]
                steps = transaction.run_filters()
            except MustWait:
                outcomes[name] = []
            except VsensorError as error:
                if error.code == "store_unavailable" and not self._history.store.redis.is_cluster:
                    raise  # Every other stream would wait for the same timeout.
                outcomes[name] = [error] * len(waiting)
            else:
                by_engine[transaction.engine].append((transaction, receipts, steps))
                cells += transaction.cells

        done = []
        for engine, entries in by_engine.items():
            finished = iter(engine.finish([step for _, _, steps in entries for step in steps]))
            for transaction, receipts, steps in entries:
                parts = list(islice(finished, len(steps)))
                transaction.finish(parts)
                done.append((transaction, receipts, parts))

        # Refusals and resends go through the commit's check too: a stale window may have caused them.
        committed = self._history.store.commit([transaction.change for transaction, _, _ in done])
        for (transaction, receipts, parts), commit in zip(done, committed, strict=True):
            name = transaction.change.name
            if isinstance(commit, Unavailable):
                outcomes[name] = [commit] * len(frames[name])
            elif commit is not None:
                stream, chunks = commit
                self._cache[name] = Cached(stream, transaction.pending, transaction.engine, transaction.state)
                if chunks:
                    self._scheduler.grew(stream, chunks)
                for path in transaction.obsolete:
                    with suppress(OSError):
                        path.unlink()
                self._failing.discard(name)
                outcomes[name] = [self._reply(stream, receipt, parts) for receipt in receipts]

    def _load(self, name: str) -> Cached:
        try:
            stream = existing(self._history.store, name)
            model = stream.config.models[-1]
            engine = self._models.of_stream(name, model.name, model.version, self._wait)
            state = self._stored_state(stream, engine)
            start = state.next_row if state else max(stream.cursor.final - engine.card.history, stream.config.origin)
            rows = self._history.raw(stream, start, max(stream.cursor.ends), self._wait)
        except Conflict as error:  # What is stored cannot be read. The frame is not to blame.
            raise Unavailable(str(error), error.code) from error
        return Cached(stream, PendingRows(start, rows), engine if self._wait else engine.without_solving, state)

    def _stored_state(self, stream: Stream, engine: Engine) -> State | None:
        card, origin, final = engine.card, stream.config.origin, stream.cursor.final
        if not stream.memory:
            return None
        if stream.memory.startswith(FORMAT):
            state = State.from_bytes(card, stream.memory)
        else:
            rows = self._history.raw(stream, max(final - card.history, origin), final + card.lookahead, self._wait)
            state = migration.from_memory(card, stream.memory, origin, final, rows.view(np.float32))
        state.set_modes(stream.config.overrides)
        return state

    def _reply(self, stream: Stream, receipt: Receipt | VsensorError, parts: Sequence[Outcome]) -> ReplyOrError:
        if isinstance(receipt, VsensorError):
            return receipt
        stored, start, stop = receipt
        try:
            if start == stop:
                return Reply(stored, stream.config.names, Results.blank(0, len(stream.config.names), start))
            if own := _among(parts, start, stop):
                return Reply(stored, stream.config.names, own)
            return Reply(stored, stream.config.names, self._history.results(stream, start, stop))
        except VsensorError as error:
            return error
        except Exception:  # The batch is committed, so it must not be tried again.
            return self._failed(stream.name)


def _among(parts: Sequence[Outcome], start: int, stop: int) -> Results | None:
    """Rows `start` to `stop`, if the engine has just given them all."""
    some = [part for part in parts if part.index < stop and start < part.stop]
    if not some or sum(min(part.stop, stop) - max(part.index, start) for part in some) < stop - start:
        return None
    return (some[0] if len(some) == 1 else Outcome.joined(some)).between(start, stop)
