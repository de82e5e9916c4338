"""Ridge FIR filters: any channel from whichever others are usable.

All signals here are standardised. A window is `taps` rows of all channels, flattened oldest row first. An expert
is a precision matrix: the inverse of the windows' covariance plus the ridge, as (channel, tap, channel, tap).
"""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vsensor.engine.results import Flags, Floats, Integers
from vsensor.models.card import MAX_NRMSE, Filters

_GATHER_CELLS = 65_536  # Windows are copied for BLAS in slices that stay in the CPU's cache.
_WIDE_ENOUGH, _MOST_ABREAST = 96, 8
_CACHE_BYTES = 64 * 2**20


def solve(precision: Floats, now: int, usable: Flags) -> tuple[Floats, Floats]:
    """Every channel's filter, as (taps * channel, target), and its mean squared error on the rows it was fitted to.

    `now` is the tap of the estimated row. No filter reads an unusable channel or its own target. The regression of
    a set E of columns on all others is -inv(P[E, E]) @ P[E, others], with errors inv(P[E, E]), so a set of
    failures costs a solve of its own size.
    """
    channels, taps = precision.shape[:2]
    size = channels * taps
    good, bad = np.flatnonzero(usable), np.flatnonzero(~usable)
    weights, errors = np.empty((channels, size)), np.empty(channels)
    bad_rows = precision[bad].reshape(-1, channels, taps)
    bad_errors = np.linalg.inv(bad_rows[:, bad].reshape(len(bad_rows), len(bad_rows)))
    gains = bad_errors @ bad_rows.reshape(-1, size)
    weights[bad], errors[bad] = -gains[now::taps], bad_errors.diagonal()[now::taps]
    # Each usable channel is left out in turn, from the precision that remains without the bad ones.
    coupling = bad_rows[:, good].transpose(1, 2, 0)
    own_gains = gains.reshape(-1, channels, taps)[:, good].transpose(1, 0, 2)
    mix = np.zeros((channels, 1, taps))
    mix[good, 0] = np.linalg.solve(precision[good, :, good] - coupling @ own_gains, np.eye(taps)[now])
    direct = (mix @ precision.reshape(channels, taps, size))[good, 0]
    weights[good], errors[good] = (mix[good] @ coupling)[:, 0] @ gains - direct, mix[good, 0, now]
    reads = usable & ~np.eye(channels, dtype=bool)
    return (weights.reshape(channels, channels, taps) * reads[:, :, None]).T.reshape(size, channels), errors


def shares(weights: Floats) -> Floats:
    """(channel, target): how much of each target's filter rests on each channel. A column sums to 1."""
    channels = weights.shape[1]
    energy: Floats = np.square(weights).reshape(-1, channels, channels).sum(axis=0)
    energy /= np.maximum(energy.sum(axis=0), 1e-300)
    return energy


def windows_of(signals: Floats, taps: int) -> Floats:
    """A view of contiguous (time, channel) whose row t is the window that begins at row t."""
    return np.ndarray((len(signals) - taps + 1, taps * signals.shape[1]), signals.dtype, signals, 0, signals.strides)


def convolve(signals: Floats, starts: Integers, weights: Floats) -> Floats:
    """Apply filters to the windows of contiguous (time, channel) that begin at rows `starts`."""
    windows, output = windows_of(signals, len(weights) // signals.shape[1]), np.empty((len(starts), weights.shape[1]))
    step = max(_GATHER_CELLS // len(weights), 128)
    for at in range(0, len(starts), step):
        np.matmul(windows[starts[at : at + step]], weights, out=output[at : at + step])
    return output


def abreast(weights: Floats, channels: int) -> Floats:
    """Filters as (window, row, target): what gives several rows' outputs from the one window that spans them.

    BLAS is slow with few outputs, and neighbouring windows then need no copy each.
    """
    rows = min(max(_WIDE_ENOUGH // weights.shape[1], 1), _MOST_ABREAST)
    spread = np.zeros((len(weights) + (rows - 1) * channels, rows, weights.shape[1]))
    for row in range(rows):
        spread[row * channels :][: len(weights), row] = weights
    return spread


class Windows:
    """(time, channel) signals, to which finding faults and estimating apply mostly the same filter.

    The first filter's outputs are kept. Samples that it does not read may change later.
    """

    def __init__(self, signals: Floats) -> None:
        self._padded = np.zeros((len(signals) + _MOST_ABREAST, signals.shape[1]))
        self.signals = self._padded[: len(signals)]
        self.signals[:] = signals
        self._kept: tuple[Floats, Floats, Flags] | None = None

    def apply(self, starts: Integers, weights: Floats) -> Floats:
        """The outputs of `abreast` weights, for the windows that begin at rows `starts`."""
        length, rows, targets = weights.shape
        if self._kept and self._kept[0] is weights:
            _, outputs, done = self._kept
        else:
            outputs, done = np.empty((groups := len(self._padded) // rows, rows * targets)), np.zeros(groups, bool)
            self._kept = self._kept or (weights, outputs, done)
        before = done.copy()
        done[starts // rows] = True
        (new,) = (done != before).nonzero()
        outputs[new] = convolve(self._padded, new * rows, weights.reshape(length, -1))
        return outputs.reshape(-1, targets).take(starts, 0)


def alike(usable: Flags) -> dict[bytes, Integers | slice]:
    """The rows of (time, channel) that share each set of usable channels."""
    if usable.tobytes() == usable[0].tobytes() * len(usable):
        return {usable[0].tobytes(): slice(None)}
    rows = np.ascontiguousarray(usable).view(f"S{usable.shape[1]}")[:, 0]
    starts = [0, *((rows[1:] != rows[:-1]).nonzero()[0] + 1).tolist()]
    runs = defaultdict(list)
    for start, stop in zip(starts, [*starts[1:], len(usable)], strict=True):
        runs[usable[start].tobytes()].append(np.arange(start, stop))
    return {key: np.concatenate(rows) for key, rows in runs.items()}


class Filter(NamedTuple):
    """All experts' filters for one set of usable channels."""

    weights: Floats  # As `abreast` has them, with expert * target outputs.
    static_gains: Floats  # (channel, expert * target): the response to a constant.
    shares: Floats  # (channel, target), of the first expert.
    noise_gains: Floats  # (target,): the first expert's response to white noise on every reference.
    unsupported: Floats  # (target,): the share of its response to drift that came from channels now unusable.
    errors: Floats  # (expert, target): the expected squared NRMSE on new data.
    determined: Flags  # (target,)


class FilterBank:
    """Solves each set of usable channels once, and keeps the newest. Safe to share between threads."""

    def __init__(self, settings: Filters, references: Flags, precisions: Floats) -> None:
        self.references, self.precisions, self._now = references, precisions, settings.history
        self._held_out = np.array([min(law.error, 1) for law in settings.laws])
        power = np.array([law.power for law in settings.laws])
        weights, fitted = self._solve(references)
        self._best = fitted
        self._explained = np.maximum(power - self._best[0], 1e-9 * power)

        experts, channels, taps = precisions.shape[:3]
        drifts = np.sqrt([law.drift_alone.unknown for law in settings.laws])
        support = np.abs(weights[0].reshape(taps, channels, channels).sum(axis=0)) * drifts[:, None]
        self._support = support / np.maximum(support.sum(axis=0), 1e-300)

        nothing = np.zeros((taps * channels, experts * channels))
        ones, square = np.ones((experts, channels)), nothing[:channels, :channels]
        self.blind = Filter(
            abreast(nothing, channels), nothing[:channels], square, ones[0], ones[0], ones, np.zeros(channels, bool)
        )
        self._solved: dict[bytes, Filter] = {}
        self._most, self._lock = max(_CACHE_BYTES // (self.blind.weights.nbytes + 4096), 8), threading.Lock()
        self.whole = self._solved[references.tobytes()] = self._filter(references, weights, fitted)

    def get(self, usable: bytes, wait: bool) -> Filter | None:
        """The filter for a mask of usable channels. Without `wait`, None if it would have to be solved."""
        found = self._solved.get(usable) if 1 in usable else self.blind
        if found is None and wait:
            mask = np.frombuffer(usable, dtype=bool)
            found = self._filter(mask, *self._solve(mask))
            with self._lock:
                if len(self._solved) >= self._most:
                    del self._solved[next(iter(self._solved))]
                self._solved[usable] = found
        return found

    def _solve(self, usable: Flags) -> tuple[Sequence[Floats], Floats]:
        weights, fitted = zip(*(solve(precision, self._now, usable) for precision in self.precisions), strict=True)
        return weights, np.array(fitted)

    def _filter(self, usable: Flags, weights: Sequence[Floats], fitted: Floats) -> Filter:
        # Cross-validation measured the error with every reference usable, and with none the error is 1. In
        # between, it rises with the share of the explained variance that the failures take away.
        lost = np.maximum(fitted - self._best, 0) / self._explained
        errors = self._held_out * self._best / self._best[0] + (1 - self._held_out) * lost
        joined = np.hstack(weights)
        static_gains = joined.reshape(-1, len(usable), joined.shape[1]).sum(axis=0)
        noise_gains, unsupported = np.square(weights[0]).sum(axis=0), ~usable @ self._support
        determined = errors[0] <= MAX_NRMSE**2
        return Filter(
            abreast(joined, len(usable)), static_gains, shares(weights[0]), noise_gains, unsupported, errors, determined
        )
