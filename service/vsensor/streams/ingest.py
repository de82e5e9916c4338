"""Frames of many streams through one engine pass and one round trip to Redis."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from vsensor.archive.history import History
from vsensor.archive.keeper import Keeper
from vsensor.core.engine import Engine
from vsensor.core.results import Results
from vsensor.errors import Conflict, MustWait, NotFound, Unavailable, VsensorError
from vsensor.runtime.models import Models
from vsensor.store.records import Stream
from vsensor.streams.control import ATTEMPTS, contended, existing
from vsensor.streams.draft import Draft, Held, Receipt, Window
from vsensor.streams.frames import Frame, Points, Reply

Outcome = Reply | VsensorError
_Entry = tuple[Draft, list[Receipt | VsensorError]]
# A frame of a few bytes can stand for many cells, by leaving channels out or by jumping. These bound a call's memory.
_STREAM_CELLS, _BATCH_CELLS = 300_000, 3_000_000
_MAX_CACHED = 4096


class Ingest:
    """Not thread-safe. It keeps each stream's window between frames; the commit's check says when that is stale."""

    def __init__(self, history: History, models: Models, keeper: Keeper, wait: bool = True) -> None:
        """Without `wait`, frames that need a filter solved, a model loaded or the archive's files are left."""
        self._history, self._models, self._keeper, self._wait = history, models, keeper, wait
        self._cache: dict[str, Held] = {}

    def forget(self, name: str) -> None:
        self._cache.pop(name, None)

    def __call__(self, frames: Mapping[str, Sequence[Frame | Points]]) -> dict[str, list[Outcome]]:
        """Each stream's frames, in order, to their outcomes. A frame is stored before its reply exists.

        A stream's later frames may be left untouched for another call, and then have no outcome.
        """
        outcomes: dict[str, list[Outcome]] = {}
        failure = contended()
        try:
            for _ in range(ATTEMPTS):
                self._attempt({name: waiting for name, waiting in frames.items() if name not in outcomes}, outcomes)
                if len(outcomes) == len(frames):
                    return outcomes
        except Unavailable as error:
            failure = error
        return {name: outcomes.get(name, [failure] * len(waiting)) for name, waiting in frames.items()}

    def _attempt(self, frames: Mapping[str, Sequence[Frame | Points]], outcomes: dict[str, list[Outcome]]) -> None:
        by_engine: dict[Engine, list[_Entry]] = defaultdict(list)
        cells = 0
        for name, waiting in frames.items():
            try:
                if cells > _BATCH_CELLS:
                    raise MustWait
                self._keeper.admit(name, self._wait)
                held = self._cache.pop(name, None)
                draft = Draft(self._history, held or self._load(name), self._wait)
                receipts = [draft.add(frame) for frame in waiting if draft.cells < _STREAM_CELLS]
            except MustWait:
                outcomes[name] = []
            except VsensorError as error:
                if error.code == "store_unavailable" and not self._history.store.redis.is_cluster:
                    raise  # Every other stream would wait for the same timeout.
                outcomes[name] = [error] * len(waiting)
            else:
                by_engine[draft.engine].append((draft, receipts))
                cells += draft.cells

        done = []
        for engine, drafts in by_engine.items():
            tracks = [draft.track() for draft, _ in drafts]
            engine.run(tracks, self._wait)
            for (draft, receipts), track in zip(drafts, tracks, strict=True):
                if track.unsolved:
                    outcomes[draft.change.name] = []
                else:
                    draft.finish(track)
                    done.append((draft, receipts, track.results))

        # Refusals and resends go through the commit's check too: a stale window may have caused them.
        committed = self._history.store.commit([draft.change for draft, _, _ in done])
        for (draft, receipts, parts), commit in zip(done, committed, strict=True):
            name = draft.change.name
            if isinstance(commit, Unavailable):
                outcomes[name] = [commit] * len(frames[name])
            elif commit is not None:
                stream, chunks = commit
                self._cache[name] = Held(stream, draft.window, draft.engine, draft.strikes)
                if chunks:
                    self._keeper.grew(stream, chunks)
                outcomes[name] = [self._reply(stream, receipt, parts) for receipt in receipts]
        while len(self._cache) > _MAX_CACHED:
            del self._cache[next(iter(self._cache))]

    def _load(self, name: str) -> Held:
        stream = existing(self._history.store, name)
        model = stream.config.models[-1]
        try:
            engine = self._models.version(model.name, model.version, self._wait)
        except NotFound as error:
            raise Conflict(
                f"Stream {name!r} runs on version {model.version} of the model {model.name!r}, which this replica has "
                f"not kept. Give every replica the same --data, restore the bundle, or PUT /v1/streams/{name}.",
                "model_unavailable",
            ) from error
        start = max(stream.cursor.final - engine.card.history, stream.config.origin)
        return Held(
            stream, Window(start, self._history.raw(stream, start, max(stream.cursor.ends), self._wait)), engine, {}
        )

    def _reply(self, stream: Stream, receipt: Receipt | VsensorError, parts: Sequence[Results]) -> Outcome:
        if isinstance(receipt, VsensorError):
            return receipt
        stored, start, stop = receipt
        if start == stop:
            return Reply(stored, stream.config.names, Results.blank(0, len(stream.config.names), start))
        if parts and parts[-1].index <= start:
            return Reply(stored, stream.config.names, parts[-1].between(start, stop))
        try:
            return Reply(stored, stream.config.names, self._history.results(stream, start, stop))
        except VsensorError as error:
            return error
