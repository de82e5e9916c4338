"""What a process keeps of each stream between frames, and how it takes one over. A commit says when that is stale."""

from collections import deque
from enum import Enum, auto
from typing import NamedTuple

from vsensor.engine.state import State
from vsensor.engine.step import Engine
from vsensor.errors import Conflict, Unavailable
from vsensor.models.registry import Registry
from vsensor.storage.door import Storage
from vsensor.storage.records import Checkpoint, Run, Stream
from vsensor.streams.control import existing
from vsensor.streams.rerun import Rerun

_MOST_STREAMS = 4096


class Patience(Enum):
    """What a caller may wait for. Work that needs more raises `MustWait`."""

    NONE = auto()
    READS = auto()  # Redis and files.
    ALL = auto()  # Also a solve, a model's loading, and the archive's catching up.

    def fitted(self, engine: Engine) -> Engine:
        return engine if self is Patience.ALL else engine.without_solving


class Cached(NamedTuple):
    stream: Stream
    pending: Run  # The rows that the engine has yet to read, up to the stream's end. Never changed in place.
    engine: Engine
    state: State | None  # None until the engine has had a row. It is advanced in place.


class Cache:
    """Threads may share it, since a stream's frames are with one of them at a time. Whoever uses an entry takes it."""

    def __init__(self, storage: Storage, models: Registry) -> None:
        self._storage, self._models = storage, models
        self._entries: dict[str, Cached] = {}  # The longest unused first.
        # Where replicas take turns at a stream, each replays only from where it last took over.
        self._takeovers: dict[str, tuple[object, Checkpoint]] = {}

    def take(self, name: str) -> Cached | None:
        return self._entries.pop(name, None)

    def put(self, cached: Cached) -> None:
        self._entries[cached.stream.name] = cached

    def load(self, name: str, patience: Patience) -> Cached:
        for entries in (self._entries, self._takeovers):
            for unused in list(entries)[:-_MOST_STREAMS] if len(entries) > _MOST_STREAMS else ():
                entries.pop(unused, None)
        try:
            stream = existing(self._storage, name)
            config, final, model = stream.config, stream.cursor.final, stream.config.models[-1]
            engine = self._models.of_stream(name, model.name, model.version, wait=patience is Patience.ALL)
            state = self._state(stream, patience.fitted(engine)) if final > max(model.index, config.origin) else None
            start = state.next_row if state else max(final - engine.card.history, config.origin)
            rows = self._storage.raw(stream, start, max(stream.cursor.ends))
        except Conflict as error:  # What is stored cannot be read. The frame is not to blame.
            raise Unavailable(str(error), error.code) from error
        return Cached(stream, Run(start, rows), engine, state)

    def _state(self, stream: Stream, engine: Engine) -> State:
        cursor = stream.cursor
        course = stream.epoch, stream.configured, cursor.checkpoint, cursor.late_frames, cursor.late, cursor.revising
        earlier_course, earlier = self._takeovers.pop(stream.name, (None, None))
        known = earlier if earlier_course == course else None
        rerun = Rerun(self._storage, lambda _: engine, stream, cursor.final, checkpoint=known)
        deque(rerun.until(stream, cursor.final), maxlen=0)
        self._takeovers[stream.name] = course, Checkpoint(rerun.state.next_result, bytes(rerun.state))
        rerun.state.set_modes(stream.config.overrides_at(cursor.final))
        return rerun.state
