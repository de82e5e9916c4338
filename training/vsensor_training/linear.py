"""Fitting the ridge FIR filter: its Gram matrices, its history and ridge, and the law of its band."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from vsensor.core.card import Linear
from vsensor.core.linear import Ridge, convolve, mean_squared_errors, shares
from vsensor.core.results import Flags, Floats
from vsensor.core.scores import BAND_SIGMAS
from vsensor.core.windows import window_sums
from vsensor.errors import VsensorError
from vsensor_training.dataset import FOLDS, HELD_OUT, Dataset

DEFAULT_LOOKAHEAD = 16
MAX_WEIGHTS = 2400  # Channels times taps. Memory grows with its square, and loading with its cube.
_HISTORIES = (3, 7, 15, 31, 63, 127)
_RIDGES = (1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_WORTHWHILE = 0.95  # A longer history must bring the error below this share of the last.
_MIN_FOLD_ROWS = 50
# At most 1, the training level, so that the band widens with the motion even if training saw one level only.
_FLOORS = np.geomspace(1e-6, 1, 13)


@dataclass(frozen=True)
class Folds:
    """For each fold, the sum of window.T @ window over its rows, and their count."""

    sums: Floats
    counts: Floats
    history: int
    lookahead: int

    def gram(self, folds: Sequence[int]) -> Floats:
        gram: Floats = sum(self.sums[fold] for fold in folds) / self.counts[list(folds)].sum()
        return gram

    def splits(self) -> list[tuple[int, Floats]]:
        """Cross-validation that leaves the held-out fold alone: each fold, with the Gram matrix of the others."""
        return [(fold, self.gram([f for f in range(HELD_OUT) if f != fold])) for fold in range(HELD_OUT)]


def default_lookahead(channels: int) -> int:
    return min(DEFAULT_LOOKAHEAD, MAX_WEIGHTS // channels // 2)


def fit_linear(
    dataset: Dataset, lookahead: int, references: Flags, targets: Sequence[int], longest: int | None
) -> tuple[Linear, Floats, Folds]:
    """The settings that serve `targets` best, the Gram matrices that `LinearModel` takes, and the folds' own."""
    channels = len(dataset.channels)
    most_taps = MAX_WEIGHTS // channels
    if _HISTORIES[0] + 1 + lookahead > most_taps:
        raise VsensorError(f"With {channels} channels, --lookahead can be at most {most_taps - 1 - _HISTORIES[0]}.")
    best: tuple[float, Folds, int] | None = None
    longest = min(max(_HISTORIES[-1] if longest is None else longest, _HISTORIES[0]), most_taps - 1 - lookahead)
    for history in (history for history in _HISTORIES if history <= longest):
        folds = fold_grams(dataset, history, lookahead)
        if folds.counts.min() < _MIN_FOLD_ROWS:
            break
        error, ridge = _tune_ridge(folds, references, targets, len(_RIDGES) // 2 if best is None else best[2])
        if best is None or error < _WORTHWHILE * best[0]:
            best = error, folds, ridge
        elif history > 4 * (best[1].history + 1):
            break
    if best is None:
        raise dataset.too_little(int(folds.counts.min()) * FOLDS, _MIN_FOLD_ROWS * FOLDS)
    _, folds, ridge = best
    grams = np.stack([folds.gram(range(FOLDS)), folds.gram([HELD_OUT]), folds.gram(range(HELD_OUT))])
    floors, gains = _band_law(dataset, folds, _RIDGES[ridge], references)
    settings = Linear(
        history=folds.history,
        lookahead=lookahead,
        ridge=_RIDGES[ridge],
        references=np.array(dataset.names)[references].tolist(),
        band_floor=floors.tolist(),
        band_gain=gains.tolist(),
    )
    return settings, grams, folds


def fold_grams(dataset: Dataset, history: int, lookahead: int) -> Folds:
    """Exact sums, at a cost that grows with the taps and not with their square.

    Over a run of rows, moving both taps one row later changes a product sum only by the run's two ends.
    So the first tap's sums and the ends give all the rest.
    """
    signals, taps, channels = dataset.signals, history + 1 + lookahead, len(dataset.channels)
    whole = dataset.whole_windows(history, lookahead)
    sums, counts = np.zeros((FOLDS, taps, channels, taps, channels)), np.zeros(FOLDS)
    for fold, gram in enumerate(sums):
        edges = np.flatnonzero(np.diff(whole & (dataset.folds == fold), prepend=False, append=False)) - history
        starts, stops = edges[::2], edges[1::2]
        counts[fold] = (stops - starts).sum()
        for start, stop in zip(starts, stops, strict=True):
            for tap in range(taps):
                gram[0, :, tap] += signals[start:stop].T @ signals[start + tap : stop + tap]
        gram[:, :, 0] = gram[0].transpose(1, 2, 0)
        heads, tails = (signals[ends[:, None] + np.arange(taps - 1)] for ends in (starts, stops))
        change = np.tensordot(tails, tails, (0, 0)) - np.tensordot(heads, heads, (0, 0))
        for tap in range(taps - 1):
            gram[tap + 1, :, 1:] = gram[tap, :, :-1] + change[tap]
    return Folds(sums.reshape(FOLDS, taps * channels, -1), counts, history, lookahead)


def _tune_ridge(folds: Folds, references: Flags, targets: Sequence[int], start: int) -> tuple[float, int]:
    """Walk along `_RIDGES` from `start` while the targets' geometric mean error falls."""
    splits = folds.splits()

    @cache
    def error(at: int) -> float:
        total = sum(
            mean_squared_errors(
                Ridge(gram, len(references), folds.history, _RIDGES[at]).weights(references),
                folds.sums[fold],
                folds.history,
            )
            for fold, gram in splits
        )
        return float(np.exp(np.log(total / folds.counts[:HELD_OUT].sum())[targets].mean()))

    at = start
    for step in (1, -1):
        while 0 <= at + step < len(_RIDGES) and error(at + step) < error(at):
            at += step
    return error(at), at


def _band_law(dataset: Dataset, folds: Folds, ridge: float, references: Flags) -> tuple[Floats, Floats]:
    """Each channel's floor, by likelihood, and the gain at which the band holds 95% of cross-validated errors."""
    signals, history, channels = np.nan_to_num(dataset.signals), folds.history, len(references)
    taps = history + 1 + folds.lookahead
    whole, power = dataset.whole_windows(history, folds.lookahead), window_sums(signals**2, taps) / taps
    squares, levels = [], []
    for fold, gram in folds.splits():
        weights = Ridge(gram, channels, history, ridge).weights(references)
        rows = np.flatnonzero(whole & (dataset.folds == fold))
        squares.append((convolve(signals, rows - history, weights) - signals[rows]) ** 2)
        levels.append(power[rows - history] @ shares(weights))
    square, level = np.concatenate(squares) + 1e-14, np.concatenate(levels)
    costs = [np.log((square / (floor + level)).mean(axis=0)) + np.log(floor + level).mean(axis=0) for floor in _FLOORS]
    floors = _FLOORS[np.argmin(costs, axis=0)]
    scale = np.quantile(square / (floors + level), 0.95, axis=0) / BAND_SIGMAS**2
    blind = Ridge(folds.gram(range(HELD_OUT)), channels, history, ridge).weights(references)
    return floors, scale / mean_squared_errors(blind, folds.gram([HELD_OUT]), history)
