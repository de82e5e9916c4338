"""The ridge FIR filter: any channel from whichever others are usable.

All signals here are standardised. A window is `taps` rows of all channels, flattened oldest row first, and a
Gram matrix is the mean of window.T @ window.
"""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vsensor.core.card import MAX_NRMSE, Linear
from vsensor.core.results import Flags, Floats, Integers
from vsensor.core.windows import window_sums

_GATHER_CELLS = 65_536  # Windows are copied for BLAS in slices that stay in the CPU's cache.


class Ridge:
    """Solves for every channel's filter at once, for any set of usable channels.

    With P the inverse of (Gram + ridge I), the regression of a set E of columns on all the others is
    -inv(P[E, E]) @ P[E, others]. So after one inversion, a set of failures costs a solve of its own size.
    """

    def __init__(self, gram: Floats, channels: int, history: int, ridge: float) -> None:
        self._history = history
        taps = len(gram) // channels
        by_channel = np.arange(len(gram)).reshape(taps, channels).T.ravel()
        regularised = gram[np.ix_(by_channel, by_channel)] + ridge * np.eye(len(gram))
        self._precision = np.linalg.inv(regularised).reshape(channels, taps, channels, taps)

    def weights(self, usable: Flags) -> Floats:
        """(taps * channel, target). No target's filter reads an unusable channel, or the target itself."""
        precision, now = self._precision, self._history
        channels, taps = precision.shape[:2]
        size = channels * taps
        good, bad = np.flatnonzero(usable), np.flatnonzero(~usable)
        weights = np.zeros((channels, size))
        if len(good):
            bad_rows = precision[bad].reshape(-1, channels, taps)
            corner = bad_rows[:, bad].reshape(len(bad_rows), len(bad_rows))
            gains = np.linalg.inv(corner) @ bad_rows.reshape(-1, size)
            weights[bad] = -gains[now::taps]
            # Each usable channel is left out in turn, from the precision that remains without the bad ones.
            coupling = bad_rows[:, good].transpose(1, 2, 0)
            own_gains = gains.reshape(-1, channels, taps)[:, good].transpose(1, 0, 2)
            mix = np.zeros((channels, 1, taps))
            mix[good, 0] = np.linalg.solve(precision[good, :, good] - coupling @ own_gains, np.eye(taps)[now])
            direct = (mix @ precision.reshape(channels, taps, size))[good, 0]
            weights[good] = (mix[good] @ coupling)[:, 0] @ gains - direct
        reads = usable & ~np.eye(channels, dtype=bool)
        return (weights.reshape(channels, channels, taps) * reads[:, :, None]).T.reshape(size, channels)


def mean_squared_errors(weights: Floats, gram: Floats, history: int) -> Floats:
    """Each target's error over the windows that `gram` was made from."""
    channels = weights.shape[1]
    residual = weights - np.eye(len(gram), channels, k=-history * channels)
    errors: Floats = np.einsum("ij,ij->j", residual, gram @ residual)
    return np.maximum(errors, 1e-14)  # Rounding can take an exact relation below zero.


def shares(weights: Floats) -> Floats:
    """(channel, target): how much of each target's filter rests on each channel. A column sums to 1."""
    channels = weights.shape[1]
    energy: Floats = np.square(weights).reshape(-1, channels, channels).sum(axis=0)
    energy /= np.maximum(energy.sum(axis=0), 1e-300)
    return energy


def convolve(signals: Floats, starts: Integers, weights: Floats) -> Floats:
    """Apply the filters to the windows of contiguous (time, channel) that begin at rows `starts`."""
    size, channels = weights.shape
    shape = (len(signals) - size // channels + 1, size)
    windows = np.ndarray(shape, signals.dtype, signals, strides=signals.strides)
    output = np.empty((len(starts), channels))
    step = max(_GATHER_CELLS // size, 64)
    for at in range(0, len(starts), step):
        np.matmul(windows[starts[at : at + step]], weights, out=output[at : at + step])
    return output


class _Filter(NamedTuple):
    weights: Floats
    variance_floor: Floats
    variance_slope: Floats
    determined: Flags


class LinearModel:
    """Estimates with a variance that follows the level of motion and the set of failures.

    variance = band_gain * held-out MSE * (band_floor + level), where the level is the mean square, over the
    window, of the channels that the filter rests on. The MSE is that of a second filter, fitted without the
    held-out rows and scored on them with the same channels usable.
    """

    def __init__(self, settings: Linear, references: Flags, grams: Floats) -> None:
        """`grams` stacks the served filter's, the held-out rows' and the other rows' Gram matrix."""
        self._settings, self._references = settings, references
        self._held_out = grams[1]
        self._served, self._blind = (
            Ridge(gram, len(references), settings.history, settings.ridge) for gram in grams[::2]
        )
        self._filter = lru_cache(maxsize=64)(self._solve)

    def __call__(self, signals: Floats, bad: Flags) -> tuple[Floats, Floats, Flags]:
        """Both are (block, history + rows + lookahead, channel), and signals are zero where bad.

        Returns the estimate, its variance and whether the channel is determined, each (block, rows, channel).
        """
        taps = self._settings.history + 1 + self._settings.lookahead
        blocks, length, channels = signals.shape
        usable = (~window_sums(bad, taps) & self._references).reshape(-1, channels)
        power = window_sums(np.square(signals), taps).reshape(-1, channels)
        starts = (np.arange(blocks)[:, None] * length + np.arange(length - taps + 1)).ravel()
        flat = np.ascontiguousarray(signals).reshape(-1, channels)
        estimate, variance, determined = np.empty_like(power), np.empty_like(power), np.empty_like(usable)
        for key, rows in _alike(usable).items():
            found = self._filter(key)
            estimate[rows] = convolve(flat, starts[rows], found.weights)
            variance[rows] = power[rows] @ found.variance_slope + found.variance_floor
            determined[rows] = found.determined
        shape = (blocks, -1, channels)
        return estimate.reshape(shape), variance.reshape(shape), determined.reshape(shape)

    def _solve(self, key: bytes) -> _Filter:
        usable, settings = np.frombuffer(key, dtype=bool), self._settings
        weights = self._served.weights(usable)
        errors = mean_squared_errors(self._blind.weights(usable), self._held_out, settings.history)
        spread = self._held_out.diagonal().reshape(-1, len(usable))[settings.history]
        scale = errors * settings.band_gain
        slope = shares(weights) * scale * len(usable) / len(weights)
        return _Filter(weights, scale * settings.band_floor, slope, errors <= MAX_NRMSE**2 * spread)


def _alike(usable: Flags) -> dict[bytes, Integers | slice]:
    """The rows of (time, channel) that share each set of usable channels."""
    if usable.tobytes() == usable[0].tobytes() * len(usable):
        return {usable[0].tobytes(): slice(None)}
    starts = [0, *(np.flatnonzero((usable[1:] != usable[:-1]).any(axis=1)) + 1).tolist()]
    runs = defaultdict(list)
    for start, stop in zip(starts, [*starts[1:], len(usable)], strict=True):
        runs[usable[start].tobytes()].append(np.arange(start, stop))
    return {key: np.concatenate(rows) for key, rows in runs.items()}
