"""Sliding windows along time, over whole recordings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vsensor.engine.results import Floats, Integers

_GATHER_CELLS = 65_536  # Windows are copied for BLAS in slices that stay in the CPU's cache.


def padded(samples: NDArray[Any], before: int, after: int) -> NDArray[Any]:
    """Repeat the first and last row of (time, channel), which is how a record's ends are extended."""
    return np.concatenate([samples[:1].repeat(before, axis=0), samples, samples[-1:].repeat(after, axis=0)])


def windows_of(signals: Floats, taps: int) -> Floats:
    """A view of contiguous (time, channel) whose row t is the window that begins at row t."""
    return np.ndarray((len(signals) - taps + 1, taps * signals.shape[1]), signals.dtype, signals, 0, signals.strides)


def convolve(signals: Floats, starts: Integers, weights: Floats) -> Floats:
    """Apply (taps * channel, target) weights to the windows of contiguous (time, channel) that begin at `starts`."""
    windows = windows_of(signals, len(weights) // signals.shape[1])
    output = np.empty((len(starts), weights.shape[1]))
    step = max(_GATHER_CELLS // len(weights), 128)
    for at in range(0, len(starts), step):
        np.matmul(windows[starts[at : at + step]], weights, out=output[at : at + step])
    return output


def window_sums(values: NDArray[Any], length: int) -> NDArray[Any]:
    """Sum each `length` consecutive rows of (..., time, channel); for booleans the sum is "any".

    Sums are built by doubling. A running total would let one huge sample spoil every later window.
    """
    count = values.shape[-2] - length + 1
    terms, done, width = [], 0, 1
    while True:
        if length & width:
            terms.append(values[..., done : done + count, :])
            done += width
        if done == length:
            return sum(terms[1:], start=terms[0])
        values = values[..., :-width, :] + values[..., width:, :]
        width *= 2


def window_ranges(values: Floats, length: int) -> Floats:
    """The range of the numbers in each `length` consecutive rows of (time, channel). `length` is a power of two."""

    def slide(pick: Callable[[Floats, Floats], Floats]) -> Floats:
        best = values
        for bit in range(length.bit_length() - 1):
            best = pick(best[: -(1 << bit)], best[1 << bit :])
        return best

    return slide(np.fmax) - slide(np.fmin)
