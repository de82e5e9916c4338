"""What a filter is fitted to, and how a fit is scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from vsensor.engine.fir import solve
from vsensor.engine.parameters import INTERVAL
from vsensor.engine.results import Flags, Floats, Integers
from vsensor.errors import VsensorError
from vsensor_training.dataset import FOLDS, HELD_OUT, Dataset, whole_windows
from vsensor_training.fir.covariance import normalised, precision, window_covariance
from vsensor_training.windows import convolve

MAX_WEIGHTS = 3300  # Channels times taps. Memory grows with its square, and a fit with its cube.
CHOOSING = range(HELD_OUT)  # The folds that choices are made on.
WORTHWHILE = 0.97  # What costs more must bring the error below this share of the last.
_SHORTEST, _DEFAULT_LOOKAHEAD = 3, 16
_MAX_PROBES = 400  # Intervals of each fold on which a candidate is scored.
_MAX_WEIGHT_BLOCKS = 1000


@dataclass(frozen=True)
class Choice:
    """Rows are weighted by their level of motion to the power of minus `weighting`."""

    history: int
    ridge: float
    weighting: float
    references: Flags

    def filters(self, covariance: Floats) -> Floats:
        """Every channel's filter, as (taps * channel, target), with all the references usable."""
        return solve(precision(covariance, self.ridge), self.history, self.references)[0]


def default_lookahead(channels: int) -> int:
    return min(_DEFAULT_LOOKAHEAD, MAX_WEIGHTS // channels // 2)


class CrossValidation:
    """Signals to fit, and the intervals of the grid (`probes`) on which a fit is scored against `truth`."""

    def __init__(
        self, dataset: Dataset, signals: Floats, truth: Floats, lookahead: int, targets: Sequence[int], longest: int
    ) -> None:
        self.dataset, self.lookahead, self.targets, self.truth = dataset, lookahead, list(targets), truth
        self._gaps = ~whole_windows(np.isnan(signals), 0, 0)[:, None]
        self.signals = np.nan_to_num(signals, copy=False)
        most = MAX_WEIGHTS // signals.shape[1] - 1 - lookahead
        if most < _SHORTEST:
            raise VsensorError(
                f"With {signals.shape[1]} channels, --lookahead can be at most {most + lookahead - _SHORTEST}."
            )
        lengths = sorted({min(2**bits - 1, most) for bits in range(2, 10) if 2**bits - 1 <= max(longest, _SHORTEST)})
        intervals = {history: self._whole_intervals(history) for history in lengths}
        # A longer history loses more rows at each gap, and must leave most of them, in every fold.
        self.histories = [
            history
            for history, found in intervals.items()
            if len(found) >= 0.7 * len(intervals[_SHORTEST]) and len(set(dataset.folds[found])) == FOLDS
        ]
        if not self.histories:
            raise dataset.too_little(
                f"some of the {FOLDS} folds have no {INTERVAL + _SHORTEST + lookahead} rows without a gap"
            )
        usable = intervals[self.histories[-1]]
        by_fold = [usable[dataset.folds[usable] == fold] for fold in range(FOLDS)]
        self.probes = [some[:: len(some) // _MAX_PROBES + 1] for some in by_fold[:HELD_OUT]]

    def whole(self, history: int) -> Flags:
        return whole_windows(self._gaps, history, self.lookahead)

    def _whole_intervals(self, history: int) -> Integers:
        """The first rows of the intervals that lie in one fold and have only whole windows."""
        folds = np.where(self.whole(history), self.dataset.folds, -1)
        edges = np.flatnonzero(np.diff(folds, prepend=-1, append=-1))
        runs = [np.arange(start, stop - INTERVAL + 1, INTERVAL) for start, stop in pairwise(edges) if folds[start] >= 0]
        return np.concatenate([np.zeros(0, int), *runs])

    @cached_property
    def levels(self) -> Floats:
        """Each row's mean square, held over blocks of rows because a Gram matrix pays for each change of weight."""
        length = max(2 * INTERVAL, len(self.signals) // _MAX_WEIGHT_BLOCKS)
        squares = np.einsum("tc,tc->t", self.signals, self.signals)
        sums = np.add.reduceat(squares, np.arange(0, len(squares), length))
        levels: Floats = (sums / max(sums.mean(), 1e-300)).repeat(length)[: len(squares)]
        return levels

    def weights(self, choice: Choice) -> Floats:
        weights: Floats = (self.levels + 1e-3) ** -choice.weighting * self.whole(choice.history)
        return weights

    def covariances(self, choice: Choice, rows: Flags | bool = True) -> list[Floats]:
        """Each fold's weighted sums, over `rows`."""
        weights, folds = self.weights(choice) * rows, self.dataset.folds
        return [
            window_covariance(self.signals, weights * (folds == fold), choice.history, self.lookahead)
            for fold in range(FOLDS)
        ]

    def probe_rows(self, fold: int) -> Integers:
        return np.ravel(self.probes[fold][:, None] + np.arange(INTERVAL))

    def residuals(self, fold: int, weights: Floats, history: int) -> Floats:
        """(probe row, channel), NaN where nothing was measured."""
        rows = self.probe_rows(fold)
        return convolve(self.signals, rows - history, weights) - self.truth[rows]

    def squared_nrmse(self, residuals: Sequence[Floats]) -> Floats:
        """(2, channel) from each fold's residuals: of the whole signal, and of what varies within an interval.

        The second keeps drift that no filter could predict from hiding gains on the vibration.
        """
        errors, truths = self._spread(np.concatenate(residuals)), self._truth_spread
        means: Floats = np.exp(
            np.einsum("kfc,kfc->kc", np.log((errors + 1e-14) / (truths + 1e-14)), self._file_weights)
        )
        return means

    def loss(self, residuals: Sequence[Floats]) -> float:
        return float(np.exp(np.log(self.squared_nrmse(residuals)[:, self.targets]).mean()))

    @cached_property
    def _truth_spread(self) -> Floats:
        return self._spread(np.concatenate([self.truth[self.probe_rows(fold)] for fold in CHOOSING]))

    @cached_property
    def _file_weights(self) -> Floats:
        """Each recording counts with the square root of its energy: a strong event counts most, but not alone."""
        weights = np.sqrt(self._truth_spread)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        return weights

    def _spread(self, values: Floats) -> Floats:
        """(2, recording, channel) sums of squares."""
        intervals = np.nan_to_num(values.astype(float)).reshape(-1, INTERVAL, values.shape[1])
        files = self.dataset.recordings_of(np.concatenate(self.probes))
        member = files == np.arange(len(self.dataset.spans))[:, None]
        return np.array([member @ np.square(intervals).mean(axis=1), member @ intervals.var(axis=1)])


def training_sums(covariances: Sequence[Floats], fold: int | None) -> Floats:
    """The covariance of a fit that is scored on `fold`; for None, that of the fit which is served."""
    folds = range(FOLDS) if fold is None else [other for other in CHOOSING if other != fold]
    total: Floats = np.zeros_like(covariances[0])
    for other in folds:
        total += covariances[other]
    return normalised(total)
