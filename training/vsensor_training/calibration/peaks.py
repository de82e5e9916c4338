"""Fitting the engine's correction of peaks to what the filters left, where it wins on held-out rows."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from vsensor.engine.parameters import PEAK_REACH, PEAK_TAPS
from vsensor.engine.results import Floats
from vsensor.models.card import PeakCorrection

_SHARES = (0.6, 0.7, 0.8)  # Of the largest departure from the mean.
_STRIDES = (1, 2, 4, PEAK_REACH // (PEAK_TAPS - 1))
_RIDGE = 0.01
_WORTHWHILE = 0.9  # A dozen candidates are tried on a few peaks, so a small gain may be luck.

Run = tuple[Floats, Floats]  # Consecutive estimates, and the truth. Both are standardised.


def fit_peaks(folds: Sequence[Sequence[Run]]) -> PeakCorrection | None:
    """From each fold's runs, estimated without that fold."""
    whole = [[run for run in runs if np.isfinite(run).all() and len(run[0]) > 2 * PEAK_TAPS] for runs in folds]
    if not all(whole):
        return None
    largest = max(min(np.abs(side - side.mean()).max() for side in run) for runs in whole for run in runs)
    ratio, best = min(
        (_fitted(whole, share * largest, stride) for share, stride in product(_SHARES, _STRIDES)), key=lambda f: f[0]
    )
    return best if ratio < _WORTHWHILE else None


def _fitted(folds: Sequence[Sequence[Run]], threshold: float, stride: int) -> tuple[float, PeakCorrection]:
    """The cross-validated squared error over that with no correction, and the fit to all folds."""
    sums = np.array([sum(_products(run, threshold, stride) for run in runs) for runs in folds])

    def solved(products: Floats) -> Floats:
        covariance = products[1:, 1:]
        return np.linalg.solve(
            covariance + (_RIDGE * covariance.trace() / PEAK_TAPS + 1e-30) * np.eye(PEAK_TAPS), products[1:, 0]
        )

    misses = np.array([np.append(-1, solved(np.delete(sums, fold, 0).sum(axis=0))) for fold in range(len(sums))])
    ratio = np.einsum("fi,fij,fj", misses, sums, misses) / max(sums[:, 0, 0].sum(), 1e-300)
    return float(ratio), PeakCorrection(threshold=threshold, stride=stride, weights=solved(sums.sum(axis=0)).tolist())


def _products(run: Run, threshold: float, stride: int) -> Floats:
    """Of the error and the taps. Means are left out, since offsets are dealt with apart."""
    estimate, truth = run
    motion = estimate - estimate.mean()
    excess = np.pad(motion - motion.clip(-threshold, threshold), (PEAK_REACH, 0))
    columns = np.array(
        [truth - estimate, *(excess[PEAK_REACH - tap * stride :][: len(truth)] for tap in range(PEAK_TAPS))]
    )
    products: Floats = len(truth) * np.cov(columns, bias=True)
    return products
