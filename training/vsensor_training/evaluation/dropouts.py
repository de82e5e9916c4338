"""Running the engine on stretches of a record, with channels failed, to see how it does."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vsensor.core.engine import Block, Engine, Track
from vsensor.core.offsets import STEP
from vsensor.engine.results import Floats, Integers
from vsensor_training.dataset import Dataset

_WARM_ROWS = 4 * STEP
_STRETCH_ROWS = 32 * STEP

Stretch = tuple[slice, int, int]  # The rows of its recording, then its own first row and end.


def stretches(dataset: Dataset, fold: int, most_rows: int) -> list[Stretch]:
    """A fold's rows, thinned evenly to about `most_rows`."""
    found: list[Stretch] = []
    length = int(np.clip(most_rows // 4, STEP, _STRETCH_ROWS))
    for span in dataset.spans:
        edges = span.start + np.flatnonzero(np.diff(dataset.folds[span] == fold, prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2).tolist():
            found += [(span, at, min(at + length, stop)) for at in range(start, stop, length)]
    count = -(-len(found) * most_rows // max(sum(stop - start for _, start, stop in found), 1))
    return [found[at] for at in np.unique(np.linspace(0, len(found) - 1, count).astype(int))] if found else []


def rows_of(some: Sequence[Stretch]) -> Integers:
    return np.concatenate([np.arange(start, stop) for _, start, stop in some])


def simulate_dropout(
    engine: Engine, samples: Floats, some: Sequence[Stretch], failed: Sequence[int]
) -> NDArray[np.void]:
    """The (row, channel) results of the stretches. Each is a new stream, in which `failed` work for a little while
    before the stretch, if the recording has such rows, and are then cut off."""
    history, lookahead, tracks = engine.card.history, engine.card.lookahead, []
    for span, start, stop in some:
        first = max(start - _WARM_ROWS, span.start)
        rows = np.arange(first - history, stop + lookahead).clip(span.start, span.stop - 1)
        window = samples[rows]
        window[np.searchsorted(rows, start) :, failed] = np.nan
        tracks.append(Track([Block(first - span.start, window, end=span.stop - span.start)]))
    engine.run(tracks)
    return np.concatenate(
        [t.results[0].cells[start - stop :] for t, (_, start, stop) in zip(tracks, some, strict=True)]
    )


def affordable_rows(engine: Engine, most: int) -> int:
    """How many rows can be tried with each channel failed in turn, in a few seconds."""
    experts, channels, taps = engine.estimator.bank.precisions.shape[:3]
    return int(np.clip(most * 2e6 / (channels**2 * experts * (channels * taps + 1000)), 8 * STEP, most))
