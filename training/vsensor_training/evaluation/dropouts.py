"""Running the engine on stretches of a record, with channels failed, to see how it does."""

from collections.abc import Sequence

import numpy as np

from vsensor.engine.parameters import INTERVAL
from vsensor.engine.results import CELL, PACKED_CELL, Floats, Integers, Records
from vsensor.engine.step import Engine, pieces
from vsensor_training.dataset import Dataset

_WARM_ROWS = 4 * INTERVAL
_STRETCH_ROWS = 32 * INTERVAL

Stretch = tuple[slice, int, int]  # The rows of its recording, then its own first row and end.


def stretches(dataset: Dataset, fold: int, most_rows: int) -> list[Stretch]:
    """A fold's rows, thinned evenly to about `most_rows`."""
    found: list[Stretch] = []
    length = int(np.clip(most_rows // 4, INTERVAL, _STRETCH_ROWS))
    for span in dataset.spans:
        edges = span.start + np.flatnonzero(np.diff(dataset.folds[span] == fold, prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2).tolist():
            found += [(span, at, min(at + length, stop)) for at in range(start, stop, length)]
    count = -(-len(found) * most_rows // max(sum(stop - start for _, start, stop in found), 1))
    return [found[at] for at in np.unique(np.linspace(0, len(found) - 1, count).astype(int))] if found else []


def rows_of(some: Sequence[Stretch]) -> Integers:
    return np.concatenate([np.arange(start, stop) for _, start, stop in some])


def simulate_dropout(
    engine: Engine, samples: Floats, some: Sequence[Stretch], failed: Sequence[int], kept: int | slice = slice(None)
) -> Records:
    """The cells of the stretches' rows, in the columns `kept`.

    Each stretch is a new stream. The `failed` channels work for a little while before it, if the recording has such
    rows, and are then cut off.
    """
    parts = []
    for span, start, stop in some:
        state = engine.start(0, max(start - _WARM_ROWS - span.start, 0))
        end = min(stop + engine.card.lookahead, span.stop)
        cells = [engine.step(state, samples[span.start + state.next_row : start]).cells[:, kept]]
        for piece in pieces(samples[start:end]):
            rows = piece.copy()
            rows[:, failed] = np.nan
            cells.append(engine.step(state, rows).cells.view(PACKED_CELL)[:, kept].copy().view(CELL))
        if end == span.stop:
            cells.append(engine.end(state).cells[:, kept])
        first = span.start + state.next_result - sum(map(len, cells))
        parts.append(np.concatenate([part.view(PACKED_CELL) for part in cells])[start - first : stop - first])
    return np.concatenate(parts).view(CELL)


def affordable_rows(engine: Engine, most: int) -> int:
    """How many rows can be tried with each channel failed in turn, in a few seconds."""
    experts, channels, taps = engine.bank.precisions.shape[:3]
    return int(np.clip(most * 2e6 / (channels**2 * experts * (channels * taps + 1000)), 8 * INTERVAL, most))
