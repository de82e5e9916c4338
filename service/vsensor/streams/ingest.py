"""Frames of many streams through one engine pass and one round trip to Redis."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from vsensor.core.engine import Engine
from vsensor.engine.results import Results
from vsensor.errors import Conflict, MustWait, Unavailable, VsensorError
from vsensor.models.registry import Registry
from vsensor.storage.history import History
from vsensor.storage.records import Stream
from vsensor.storage.scheduler import ArchiveScheduler
from vsensor.streams.align.admission import admit
from vsensor.streams.control import ATTEMPTS, contended, existing
from vsensor.streams.frames import Frame, Points, Reply
from vsensor.streams.transaction import Cached, Receipt, Transaction, Window

ReplyOrError = Reply | VsensorError
_Entry = tuple[Transaction, list[Receipt | VsensorError]]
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
        self._cache: dict[str, Cached] = {}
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
            except MustWait:
                outcomes[name] = []
            except VsensorError as error:
                if error.code == "store_unavailable" and not self._history.store.redis.is_cluster:
                    raise  # Every other stream would wait for the same timeout.
                outcomes[name] = [error] * len(waiting)
            else:
                by_engine[transaction.engine].append((transaction, receipts))
                cells += transaction.cells

        done = []
        for engine, transactions in by_engine.items():
            tracks = [transaction.track() for transaction, _ in transactions]
            engine.run(tracks, self._wait)
            for (transaction, receipts), track in zip(transactions, tracks, strict=True):
                if track.unsolved:
                    outcomes[transaction.change.name] = []
                else:
                    transaction.finish(track)
                    done.append((transaction, receipts, track.results))

        # Refusals and resends go through the commit's check too: a stale window may have caused them.
        committed = self._history.store.commit([transaction.change for transaction, _, _ in done])
        for (transaction, receipts, parts), commit in zip(done, committed, strict=True):
            name = transaction.change.name
            if isinstance(commit, Unavailable):
                outcomes[name] = [commit] * len(frames[name])
            elif commit is not None:
                stream, chunks = commit
                self._cache[name] = Cached(stream, transaction.window, transaction.engine)
                if chunks:
                    self._scheduler.grew(stream, chunks)
                for path in transaction.obsolete:
                    with suppress(OSError):
                        path.unlink()
                self._failing.discard(name)
                outcomes[name] = [self._reply(stream, receipt, parts) for receipt in receipts]
        while len(self._cache) > _MAX_CACHED:
            del self._cache[next(iter(self._cache))]

    def _load(self, name: str) -> Cached:
        try:
            stream = existing(self._history.store, name)
            model = stream.config.models[-1]
            engine = self._models.of_stream(name, model.name, model.version, self._wait)
            start = max(stream.cursor.final - engine.card.history, stream.config.origin)
            rows = self._history.raw(stream, start, max(stream.cursor.ends), self._wait)
        except Conflict as error:  # What is stored cannot be read. The frame is not to blame.
            raise Unavailable(str(error), error.code) from error
        return Cached(stream, Window(start, rows), engine)

    def _reply(self, stream: Stream, receipt: Receipt | VsensorError, parts: Sequence[Results]) -> ReplyOrError:
        if isinstance(receipt, VsensorError):
            return receipt
        stored, start, stop = receipt
        try:
            if start == stop:
                return Reply(stored, stream.config.names, Results.blank(0, len(stream.config.names), start))
            if parts and parts[-1].index <= start and stop <= parts[-1].stop:
                return Reply(stored, stream.config.names, parts[-1].between(start, stop))
            return Reply(stored, stream.config.names, self._history.results(stream, start, stop))
        except VsensorError as error:
            return error
        except Exception:  # The batch is committed, so it must not be tried again.
            return self._failed(stream.name)
