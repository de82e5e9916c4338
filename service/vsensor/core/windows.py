"""Sliding windows along time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def padded(samples: NDArray[Any], before: int, after: int) -> NDArray[Any]:
    """Repeat the first and last row of (time, channel), which is how a record's ends are extended."""
    return np.concatenate([samples[:1].repeat(before, axis=0), samples, samples[-1:].repeat(after, axis=0)])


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
