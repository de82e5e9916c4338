"""The weighted covariance of windows, and its inverse."""

import numpy as np
from scipy.linalg import lapack

from vsensor.engine.results import Floats
from vsensor_training.windows import windows_of

_ROWS_AT_ONCE = 512


def window_covariance(signals: Floats, weights: Floats, history: int, lookahead: int) -> Floats:
    """The sum over rows t of weights[t] * window.T @ window, as (tap, channel, tap, channel).

    Rows whose window leaves `signals` must have no weight. Moving both taps one row later changes a sum only where
    the weights change, so the first tap's sums and those rows give all the rest. The result is exact, at a cost that
    grows with the taps and not with their square.
    """
    taps, channels = history + 1 + lookahead, signals.shape[1]
    windows, shorter = windows_of(signals, taps), windows_of(signals, taps - 1)
    first, change = np.zeros((channels, taps * channels)), np.zeros((shorter.shape[1],) * 2)
    rows, falls = np.flatnonzero(weights), -np.diff(weights, prepend=0, append=0)
    for at in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[at : at + _ROWS_AT_ONCE]
        first += (signals[some - history].T * weights[some]) @ windows[some - history]
    edges = np.flatnonzero(falls)
    for at in range(0, len(edges), _ROWS_AT_ONCE):
        some = edges[at : at + _ROWS_AT_ONCE]
        change += (shorter[some - history].T * falls[some]) @ shorter[some - history]

    sums = np.empty((taps, channels, taps, channels))
    sums[0] = first.reshape(channels, taps, channels)
    sums[:, :, 0] = sums[0].transpose(1, 2, 0)
    for tap, step in enumerate(change.reshape(taps - 1, channels, taps - 1, channels)):
        sums[tap + 1, :, 1:] = sums[tap, :, :-1] + step
    return sums


def normalised(sums: Floats) -> Floats:
    """Scale in place to a mean variance of 1, so that a ridge means the same for any rows and weights."""
    sums *= sums.shape[0] * sums.shape[1] / max(np.einsum("tctc", sums), 1e-300)
    return sums


def precision(covariance: Floats, ridge: float | Floats) -> Floats:
    """An expert, as `vsensor.engine.fir` takes it. The ridge may be given for each tap."""
    taps, channels = covariance.shape[:2]
    matrix = covariance.transpose(1, 0, 3, 2).copy().reshape(taps * channels, -1).T  # LAPACK's order.
    matrix[np.diag_indices_from(matrix)] += np.broadcast_to(ridge, (channels, taps)).ravel()
    factor, failed = lapack.dpotrf(matrix, overwrite_a=True)
    if failed:  # Rounding in the sums has outweighed the ridge.
        return precision(covariance, 10 * ridge)
    upper, _ = lapack.dpotri(factor, overwrite_c=True)
    inverse: Floats = upper + upper.T
    inverse[np.diag_indices_from(inverse)] /= 2
    return np.ascontiguousarray(inverse).reshape(channels, taps, channels, taps)
