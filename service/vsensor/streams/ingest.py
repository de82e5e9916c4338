"""Frames of many streams through the engine, with shared calls of the networks and one round trip to Redis."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from vsensor.engine.results import Outcome, Results
from vsensor.engine.step import Engine, Unlabelled
from vsensor.errors import MustWait, Unavailable, VsensorError
from vsensor.storage import door
from vsensor.storage.records import Stream
from vsensor.streams.align.admission import admit
from vsensor.streams.cache import Cache, Cached, Patience
from vsensor.streams.control import ATTEMPTS, contended
from vsensor.streams.frames import Frame, Points, Reply
from vsensor.streams.transaction import Receipt, Transaction

Frames = Mapping[str, Sequence[Frame | Points]]
Outcomes = dict[str, list[Reply | VsensorError]]
# A frame of a few bytes can stand for many cells, by leaving channels out or by jumping. These bound a call's memory.
_STREAM_CELLS, _BATCH_CELLS = 300_000, 3_000_000
logger = logging.getLogger(__name__)


class _Prepared(NamedTuple):
    transaction: Transaction
    receipts: list[Receipt | VsensorError]
    parts: list[Outcome]


def internal_error() -> Unavailable:
    """It is no fault of the gateway's, which must therefore keep the frame."""
    return Unavailable("The service failed on this frame, and its log has the cause. Try again.", "internal")


class Ingest:
    """Each stream's frames, in order, to their outcomes. A frame is stored before its reply exists.

    A stream's later frames may be left untouched for another call, and then have no outcome. Calls that run at the
    same time must have different streams.
    """

    def __init__(self, storage: door.Storage, cache: Cache) -> None:
        self._storage, self._cache = storage, cache
        self._failing: set[str] = set()  # The streams whose failure is in the log already.

    async def at_once(self, frames: Frames) -> Outcomes:
        """For the event loop. It leaves whatever needs more than the commit: a read, a solve, or another attempt."""
        outcomes: Outcomes = {}
        try:
            prepared = self._prepare(frames, outcomes, Patience.NONE)
        except Exception:
            prepared = []
        try:
            commits = await self._storage.commit_soon([each.transaction.change for each in prepared])
            self._conclude(frames, prepared, commits, outcomes)
        except Unavailable as error:
            self._conclude(frames, prepared, [error] * len(prepared), outcomes)
        return {name: outcomes.get(name, []) for name in frames}

    def __call__(self, frames: Frames, patience: Patience = Patience.ALL) -> Outcomes:
        outcomes: Outcomes = {}
        failure = contended()
        try:
            for _ in range(ATTEMPTS):
                self._isolated(
                    {name: waiting for name, waiting in frames.items() if name not in outcomes}, outcomes, patience
                )
                if len(outcomes) == len(frames):
                    return outcomes
        except Unavailable as error:
            failure = error
        return {name: outcomes.get(name, [failure] * len(waiting)) for name, waiting in frames.items()}

    def _isolated(self, frames: Frames, outcomes: Outcomes, patience: Patience) -> None:
        """Where the unforeseen happens, each stream is tried alone, and then its first frame alone."""
        try:
            prepared = self._prepare(frames, outcomes, patience)
            # Refusals and resends go through the commit's check too: a stale window may have caused them.
            commits = self._storage.commit([each.transaction.change for each in prepared])
        except Unavailable:
            raise
        except Exception:
            for name, waiting in frames.items():
                if name in outcomes:
                    continue
                if len(frames) > 1 or len(waiting) > 1:
                    self._isolated({name: waiting if len(frames) > 1 else waiting[:1]}, outcomes, patience)
                else:
                    outcomes[name] = [self._failed(name)]
        else:
            self._conclude(frames, prepared, commits, outcomes)

    def _failed(self, name: str) -> Unavailable:
        """While an exception is handled."""
        if name not in self._failing:
            logger.exception("A frame of stream %r failed.", name)
        self._failing.add(name)
        return internal_error()

    def _prepare(self, frames: Frames, outcomes: Outcomes, patience: Patience) -> list[_Prepared]:
        """The streams that are refused, or left, get their `outcomes` here."""
        admitted, cells = [], 0
        for name, waiting in frames.items():
            try:
                if cells > (_STREAM_CELLS if patience is Patience.NONE else _BATCH_CELLS):
                    raise MustWait
                admitted.append(self._admitted(name, waiting, patience))
                cells += admitted[-1].transaction.cells
            except MustWait:
                outcomes[name] = []
            except VsensorError as error:
                if error.code == "store_unavailable" and not self._storage.is_cluster:
                    raise  # Every other stream would wait for the same timeout.
                outcomes[name] = [error] * len(waiting)

        # Each stage takes all the streams in turn, since a model's weights push the code out of the CPU's caches.
        by_engine: dict[Engine, list[tuple[_Prepared, list[Unlabelled]]]] = defaultdict(list)
        for prepared in admitted:
            try:
                steps = prepared.transaction.run_filters()
            except MustWait:
                outcomes[prepared.transaction.stream.name] = []
            else:
                by_engine[prepared.transaction.engine].append((prepared, steps))
        for engine, entries in by_engine.items():
            finished = iter(engine.finish([step for _, steps in entries for step in steps]))
            for prepared, steps in entries:
                prepared.parts.extend(islice(finished, len(steps)))
        done = [prepared for entries in by_engine.values() for prepared, _ in entries]
        for transaction, _, parts in done:
            transaction.finish(parts)
        return done

    def _admitted(self, name: str, frames: Sequence[Frame | Points], patience: Patience) -> _Prepared:
        self._storage.scheduler.admit(name, wait=patience is Patience.ALL)
        if (cached := self._cache.take(name)) is None and patience is Patience.NONE:
            raise MustWait
        transaction = Transaction(self._storage, cached or self._cache.load(name, patience), patience)
        try:
            receipts = [admit(transaction, frame) for frame in frames if transaction.cells < _STREAM_CELLS]
        except MustWait:
            if cached and patience is Patience.NONE:  # The engine has not run, so it is as it was.
                self._cache.put(cached)
            raise
        return _Prepared(transaction, receipts, [])

    def _conclude(
        self, frames: Frames, prepared: Sequence[_Prepared], commits: Sequence[door.Outcome], outcomes: Outcomes
    ) -> None:
        """A stream that had moved on gets no outcome."""
        for (transaction, receipts, parts), commit in zip(prepared, commits, strict=True):
            name = transaction.change.name
            if isinstance(commit, Unavailable):
                outcomes[name] = [commit] * len(frames[name])
            elif commit is not None:
                stream = commit.stream
                self._cache.put(Cached(stream, transaction.pending, transaction.engine, transaction.state))
                for file in transaction.released:
                    self._storage.drop_held(stream, file)
                self._failing.discard(name)
                outcomes[name] = [self._reply(stream, receipt, parts) for receipt in receipts]

    def _reply(self, stream: Stream, receipt: Receipt | VsensorError, parts: Sequence[Outcome]) -> Reply | VsensorError:
        if isinstance(receipt, VsensorError):
            return receipt
        stored, start, stop = receipt
        try:
            if start == stop:
                return Reply(stored, stream.config.names, Results.blank(0, len(stream.config.names), start))
            if own := _among(parts, start, stop):
                return Reply(stored, stream.config.names, own)
            return Reply(stored, stream.config.names, self._storage.results(stream, start, stop))
        except VsensorError as error:
            return error
        except Exception:  # The batch is committed, so it must not be tried again.
            return self._failed(stream.name)


def _among(parts: Sequence[Outcome], start: int, stop: int) -> Results | None:
    """Rows `start` to `stop`, if the engine has just given them all."""
    if len(parts) == 1 and parts[0].index == start and parts[0].stop == stop:
        return parts[0]
    some = [part for part in parts if part.index < stop and start < part.stop]
    if not some or sum(min(part.stop, stop) - max(part.index, start) for part in some) < stop - start:
        return None
    return (some[0] if len(some) == 1 else Outcome.joined(some)).between(start, stop)
