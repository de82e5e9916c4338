"""Going over rows again once their late samples are in, up to the live end, whose state is then the revised one."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from vsensor.engine.results import HEALTHS, SUSPECT, Outcome, Records
from vsensor.errors import VsensorError, listed
from vsensor.models.registry import Registry
from vsensor.storage.door import Storage
from vsensor.storage.events import event
from vsensor.storage.records import Change, Checkpoint, Cursor, Revising, Stream
from vsensor.streams.control import commit
from vsensor.streams.rerun import Rerun, engine_of

logger = logging.getLogger(__name__)
_QUIET_S, _PATIENCE_S = 4, 60  # It begins when no late frame has come for the first, or after the second at the latest.
_LEASE_S = 20
_LAST_CELLS = 2**15  # With so few left, live frames wait until it has caught up.
# Runs a change of a stream between two batches of its frames.
Between = Callable[[str, Callable[[], Stream]], Stream]


class _Replaced(Exception):
    """The stream was deleted or restored, or another pass has begun."""


@dataclass(slots=True)
class _Sighting:
    late_frames: int
    first: float
    changed: float


class Reviser:
    """Revises one stream at a time, in a thread of its own."""

    def __init__(self, storage: Storage, models: Registry, between: Between) -> None:
        self._storage, self._models, self._between = storage, models, between
        self._thread, self._stopping = ThreadPoolExecutor(1, "vsensor-revision"), threading.Event()
        self._sightings: dict[str, _Sighting] = {}
        self._queued: set[str] = set()
        self._complaints: dict[str, str] = {}

    def consider(self, stream: Stream) -> None:
        """Every stream is offered from time to time."""
        cursor, now = stream.cursor, time.monotonic()
        if (cursor.late is None and cursor.revising is None) or stream.name in self._queued:
            self._sightings.pop(stream.name, None)
            return
        seen = self._sightings.setdefault(stream.name, _Sighting(cursor.late_frames, now, now))
        if seen.late_frames != cursor.late_frames:
            seen.late_frames, seen.changed = cursor.late_frames, now
        if (now - seen.changed >= _QUIET_S or now - seen.first >= _PATIENCE_S) and not self._stopping.is_set():
            self._queued.add(stream.name)
            self._thread.submit(self._try, stream)

    def close(self) -> None:
        """A pass that is broken off goes on where it was, on any replica."""
        self._stopping.set()
        self._thread.shutdown(cancel_futures=True)

    def _try(self, stream: Stream) -> None:
        try:
            revise(self._storage, self._models, stream, self._between, self._stopping)
            self._complaints.pop(stream.name, None)
        except Exception as error:  # Whatever it is, the stream is served on, and its late rows say `unchecked`.
            complaint = f"The late rows of stream {stream.name!r} cannot be revised yet: {error}"
            if self._complaints.get(stream.name) != complaint:
                logger.error(complaint, exc_info=not isinstance(error, VsensorError))
            self._complaints[stream.name] = complaint
        finally:
            self._queued.discard(stream.name)


def revise(storage: Storage, models: Registry, stream: Stream, between: Between, stopping: threading.Event) -> None:
    """One pass, unless another replica is at it. Late rows that come meanwhile are left for the next."""
    lease, cursor = f"revision:{stream.config.id}", stream.cursor
    reached = cursor.revising.reached if cursor.revising else cursor.final
    if min(reached, cursor.final if cursor.late is None else cursor.late) < storage.reach(stream):  # In another folder.
        return
    if not storage.hold(lease, _LEASE_S, if_free=True):
        return
    try:
        revision = _Pass(storage, models, stream, between)
        for _ in revision.steps():
            if stopping.is_set():
                return
            storage.hold(lease, _LEASE_S)
            storage.scheduler.admit(stream.name, wait=True)  # It goes no faster than the archive, as a backlog does.
    except _Replaced:
        pass
    finally:
        storage.hold(lease, 0)


class _Pass:
    def __init__(self, storage: Storage, models: Registry, stream: Stream, between: Between) -> None:
        self._storage, self._between, self._name, self._id = storage, between, stream.name, stream.config.id
        self._engine_of = partial(engine_of, models)
        self._token = secrets.token_hex(4)
        self._cells: list[tuple[int, Records]] = []  # Those that are not committed yet.
        self._faults: set[tuple[int, int]] = set()  # The columns and healths that it finds among the samples.

    def steps(self) -> Iterator[None]:
        stream = self._commit(self._begin)
        self._start = _progress(stream, self._token).reached
        self._rerun = Rerun(self._storage.reader(), self._engine_of, stream, self._start, with_late=True)
        while (stream.cursor.final - self._rerun.state.next_result) * len(stream.cursor.ends) > _LAST_CELLS:
            reached = self._rerun.state.next_result
            for outcome in self._rerun.until(stream, stream.cursor.final):
                if self._take(outcome):
                    self._commit(self._step)
                yield
            stream = self._load()
            if self._rerun.state.next_result == reached:
                break
        self._commit(self._finish)

    def _load(self) -> Stream:
        stream = self._storage.load(self._name)
        if stream is None or stream.config.id != self._id:
            raise _Replaced
        return stream

    def _commit(self, plan: Callable[[Stream], Change]) -> Stream:
        stream = self._between(self._name, lambda: commit(self._storage, lambda: plan(self._load())))
        self._cells = []
        return stream

    def _begin(self, stream: Stream) -> Change:
        """A late sample changes the results from a look-ahead before it."""
        config, cursor = stream.config, stream.cursor
        starts = [(cursor.revising.start, cursor.revising.reached)] if cursor.revising else []
        if cursor.late is not None:
            lookahead = self._engine_of(config.model_at(cursor.late)).card.lookahead
            row = min(max(cursor.late - lookahead, cursor.first, config.checkpoints_from), cursor.final)
            starts.append((row, row))
        if not starts:
            raise _Replaced
        revising = Revising(self._token, *map(min, zip(*starts, strict=True)))
        return Change(self._name, stream, config, replace(cursor, late=None, revising=revising))

    def _take(self, outcome: Outcome) -> bool:
        """Whether it has results to store."""
        if outcome.stop <= max(self._start, outcome.index):
            return False
        results = outcome.between(max(self._start, outcome.index), outcome.stop)
        self._cells.append((results.index, results.cells))
        rows, columns = np.nonzero(results.cells["health"] >= SUSPECT)
        self._faults |= set(zip(columns.tolist(), results.cells["health"][rows, columns].tolist(), strict=True))
        return True

    def _step(self, stream: Stream) -> Change:
        progress = replace(_progress(stream, self._token), reached=self._rerun.state.next_result)
        return self._change(stream, replace(stream.cursor, revising=progress))

    def _finish(self, stream: Stream) -> Change:
        config, final, start = stream.config, stream.cursor.final, _progress(stream, self._token).start
        for outcome in self._rerun.until(stream, final):
            self._take(outcome)
        change = self._change(stream, replace(stream.cursor, revising=None, checkpoint=self._rerun.state.next_result))
        reason = f"Samples came late, so the labels and estimates of rows {start} to {final - 1} were made again."
        for health in sorted({health for _, health in self._faults}):
            names = [config.names[column] for column, found in sorted(self._faults) if found == health]
            reason += f" Some samples of {listed(names)} there are {HEALTHS[health]}."
        if start < final:
            change.events.append(event(config, final, "revision", None, "unchecked", "revised", reason, start, 1))
        return change

    def _change(self, stream: Stream, cursor: Cursor) -> Change:
        state = self._rerun.state
        checkpoint = Checkpoint(state.next_result, bytes(state)) if state.next_result > stream.cursor.first else None
        return Change(self._name, stream, stream.config, cursor, cells=self._cells, checkpoint=checkpoint)


def _progress(stream: Stream, token: str) -> Revising:
    if stream.cursor.revising is None or stream.cursor.revising.token != token:
        raise _Replaced
    return stream.cursor.revising
