"""The engine over a stream's stored rows, from a checkpoint.

So a replica takes a stream over, late rows are revised, and estimates that the archive left out are made again.
"""

from collections.abc import Callable, Iterator

import numpy as np

from vsensor.engine import migration
from vsensor.engine.results import UNCHECKED, Floats, Outcome
from vsensor.engine.state import FORMAT, State
from vsensor.engine.step import Engine
from vsensor.models.registry import Registry
from vsensor.storage.history import History
from vsensor.storage.records import Checkpoint, ModelSpan, Stream


def engine_of(models: Registry, span: ModelSpan) -> Engine:
    return models.version(span.name, span.version)


class Rerun:
    def __init__(
        self,
        history: History,
        engine_of: Callable[[ModelSpan], Engine],
        stream: Stream,
        row: int,
        with_late: bool = False,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """It starts at or before `row`. Without `with_late`, it sees only the samples that came in time."""
        self._history, self._engine_of, self._with_late = history, engine_of, with_late
        config = stream.config
        span = config.model_at(row)
        earliest = max(span.index + 1, config.checkpoints_from)  # A state at the span's first row is another model's.
        self._begin(stream, span, checkpoint or history.checkpoint(stream, earliest, row))

    def until(self, stream: Stream, stop: int) -> Iterator[Outcome]:
        """The results before `stop`. After each part, `state` is that of its end."""
        config = stream.config
        changes = [*(span.index for span in config.models), *(row for row, _ in config.modes)]
        while (row := self.state.next_result) < stop:
            if (span := config.model_at(row)) != self._span:
                self._begin(stream, span, None)
            self.state.set_modes(config.overrides_at(row))
            end = min([stop, *(change for change in changes if change > row)]) + self.engine.card.lookahead
            yield from self._feed(stream, min(end, max(stream.cursor.ends)))
            if end > max(stream.cursor.ends):  # As where a restore has lost the last rows.
                return

    def _begin(self, stream: Stream, span: ModelSpan, checkpoint: Checkpoint | None) -> None:
        self._span, self.engine = span, self._engine_of(span)
        card, origin, late = self.engine.card, stream.config.origin, stream.cursor.late
        if checkpoint is None:
            began_at_origin = late is not None and late < origin and not self._with_late
            first = origin if began_at_origin else stream.cursor.first
            self.state = self.engine.start(first, max(span.index, first, stream.config.checkpoints_from))
        elif checkpoint.state.startswith(FORMAT):
            self.state = State.from_bytes(card, checkpoint.state)
        else:
            row = checkpoint.row
            rows = self._history.raw(stream, max(row - card.history, origin), row + card.lookahead)
            self.state = migration.from_memory(card, checkpoint.state, origin, row, rows.view(np.float32))

    def _feed(self, stream: Stream, end: int) -> Iterator[Outcome]:
        for results in self._history.stored(stream, self.state.next_row, end):
            yield from self._cross_gap(results.index)
            samples = results.measured
            if not self._with_late:
                final = max(stream.cursor.final - results.index, 0)
                samples[:final][results.cells["health"][:final] == UNCHECKED] = np.nan
            yield self.engine.step(self.state, samples)
        yield from self._cross_gap(end)

    def _cross_gap(self, row: int) -> Iterator[Outcome]:
        """As a live stream does: one that no window spans has a result for its first row, and is then skipped."""
        card, gap = self.engine.card, row - self.state.next_row
        if gap > card.history + 2 * card.lookahead + 1:
            yield self.engine.step(self.state, self._nothing(card.lookahead + 1))
            self.state.skip(row, row - card.lookahead)
        elif gap > 0:
            yield self.engine.step(self.state, self._nothing(gap))

    def _nothing(self, rows: int) -> Floats:
        return np.full((rows, len(self.engine.card.channels)), np.nan, np.float32)
