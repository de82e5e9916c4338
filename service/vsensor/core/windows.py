"""Sliding windows along time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vsensor.engine.results import Floats, Integers


class Extent(NamedTuple):
    """Where each of some stacked blocks lies in its stream. Rows outside `first` to `end` are padding."""

    start: Integers  # The number of its first row, history included.
    length: Integers
    first: Integers
    end: Integers


def padded(samples: NDArray[Any], before: int, after: int) -> NDArray[Any]:
    """Repeat the first and last row of (time, channel), which is how a record's ends are extended."""
    return np.concatenate([samples[:1].repeat(before, axis=0), samples, samples[-1:].repeat(after, axis=0)])


def some(flags: NDArray[Any]) -> bool:
    """`flags.any()`, at a quarter of its cost on the small arrays of a live frame."""
    return bool(np.count_nonzero(flags))


def tiled(by_channel: NDArray[Any], rows: int) -> NDArray[Any]:
    """(..., channel) to (..., row, channel). NumPy broadcasts slowly along an axis as short as the channels'."""
    return by_channel[..., None, :].repeat(rows, axis=-2)


def window_sums(values: NDArray[Any], length: int) -> NDArray[Any]:
    """Sum each `length` consecutive rows of (..., time, channel); for booleans the sum is "any".

    Sums are built by doubling. A running total would let one huge sample spoil every later window of the
    block, and so make a result depend on where the block was cut.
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


def window_extremes(values: Floats, length: int) -> tuple[Floats, Floats]:
    """The highest and lowest number in each `length` consecutive rows of (..., time, channel), a power of two."""

    def slide(pick: Callable[[Floats, Floats], Floats]) -> Floats:
        best = values
        for bit in range(length.bit_length() - 1):
            best = pick(best[..., : -(1 << bit), :], best[..., 1 << bit :, :])
        return best

    return slide(np.fmax), slide(np.fmin)


def window_ranges(values: Floats, length: int) -> Floats:
    highest, lowest = window_extremes(values, length)
    return highest - lowest
