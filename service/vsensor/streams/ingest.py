"""Frames of many streams through one engine pass and one round trip to Redis."""

from collections import defaultdict
from collections.abc import Sequence

from vsensor.core.engine import Engine
from vsensor.core.results import Results
from vsensor.errors import Conflict, Unavailable, VsensorError
from vsensor.runtime.models import Models
from vsensor.store.records import Stream
from vsensor.store.store import Store
from vsensor.streams.control import ATTEMPTS, contended, existing
from vsensor.streams.draft import Draft, Receipt, Window
from vsensor.streams.frames import Frame, Reply

Outcome = Reply | VsensorError


class Ingest:
    """Not thread-safe. It keeps each stream's window between frames; the commit's check says when that is stale."""

    def __init__(self, store: Store, models: Models, wait: bool = True) -> None:
        """Without `wait`, a stream whose frames need a filter solved is left untouched, and gets no outcomes."""
        self._store, self._models, self._wait = store, models, wait
        self._cache: dict[str, tuple[Stream, Window, Engine]] = {}

    def forget(self, name: str) -> None:
        self._cache.pop(name, None)

    def __call__(self, frames: dict[str, list[Frame]]) -> dict[str, list[Outcome]]:
        """Each stream's frames, in order, to their outcomes. A frame is stored before its reply exists."""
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

    def _attempt(self, frames: dict[str, list[Frame]], outcomes: dict[str, list[Outcome]]) -> None:
        by_engine: dict[Engine, list[tuple[Draft, list[Receipt | VsensorError]]]] = defaultdict(list)
        for name, waiting in frames.items():
            try:
                draft = Draft(self._store, *(self._cache.pop(name, None) or self._load(name)))
            except Unavailable:
                raise
            except VsensorError as error:
                outcomes[name] = [error] * len(waiting)
            else:
                by_engine[draft.engine].append((draft, [_added(draft, frame) for frame in waiting]))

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
        committed = self._store.commit([draft.change for draft, _, _ in done])
        for (draft, receipts, parts), stream in zip(done, committed, strict=True):
            if stream is not None:
                self._cache[stream.name] = stream, draft.window, draft.engine
                outcomes[stream.name] = [self._reply(stream, receipt, parts) for receipt in receipts]

    def _load(self, name: str) -> tuple[Stream, Window, Engine]:
        stream = existing(self._store, name)
        model = stream.config.models[-1]
        engine = self._models.engines.get(model.name)
        if engine is None or engine.card.version != model.version:
            raise Conflict(
                f"Stream {name!r} runs on version {model.version} of the model {model.name!r}, which this service "
                f"does not have. Restore that bundle, or PUT /v1/streams/{name} to move the stream to one it has.",
                "model_unavailable",
            )
        return stream, Window.load(self._store, stream, engine.card.history), engine

    def _reply(self, stream: Stream, receipt: Receipt | VsensorError, parts: Sequence[Results]) -> Outcome:
        if isinstance(receipt, VsensorError):
            return receipt
        stored, start, stop = receipt
        if parts and parts[-1].index <= start:
            return Reply(stored, stream.config.names, parts[-1].between(start, stop))
        return Reply(stored, stream.config.names, self._store.results(stream, start, stop))


def _added(draft: Draft, frame: Frame) -> Receipt | VsensorError:
    try:
        return draft.add(frame)
    except Unavailable:
        raise
    except VsensorError as error:
        return error
