"""Stuck channels: those that hold one value while the structure moves, or that froze in mid-motion."""

from collections.abc import Sequence

import numpy as np

from vsensor.core.health.scan import CONTEXT, HELD, UNUSABLE, Scan
from vsensor.core.windows import some, window_ranges
from vsensor.engine.results import Flags, Floats, Integers
from vsensor.models.card import Sensor

HOLDS = (16, 64)  # The lengths of hold that are judged. A coarse converter may need the longer one.
STEEP = 8  # Quanta. A signal that moves by this many cannot hide within one.


def _ages(values: Floats) -> Integers:
    """For each sample of (..., time, channel), how many rows just before it have the same value."""
    rows = np.arange(values.shape[-2], dtype=np.int32)[:, None]
    begins = np.zeros(values.shape, np.int32)
    begins[..., 1:, :] = (values[..., 1:, :] != values[..., :-1, :]) * rows[1:]
    return rows - np.maximum.accumulate(begins, axis=-2)


def motion_scale(sensors: Sequence[Sensor], std: Floats) -> Floats:
    """What standardises samples for `motion`. It is NaN for a channel that never moved, which so has no say."""
    return np.where([sensor.high > sensor.low for sensor in sensors], std, np.nan).astype(np.float32)


def motion(standardised: Floats, length: int) -> Floats:
    """(..., window): the range, over each `length` rows, that a quarter of the channels reach.

    Where there are enough, it takes at least two, so that one faulty channel is not taken for motion.
    """
    ranges = window_ranges(standardised, length)
    live = np.isfinite(ranges).sum(axis=-1, keepdims=True)
    rank = np.maximum(live // 4, np.clip(live - 2, 1, 2))
    return np.take_along_axis(np.sort(np.nan_to_num(ranges)), -rank, axis=-1)[..., 0]


class Holds:
    def __init__(self, sensors: Sequence[Sensor], std: Floats) -> None:
        self._std = motion_scale(sensors, std)
        self._wakes = np.array([sensor.wakes for sensor in sensors], float).T  # None becomes NaN: no motion is enough.
        self._restless = np.array([sensor.longest_hold < HOLDS[0] for sensor in sensors])
        self._rest = np.array([sensor.median for sensor in sensors])

    def __call__(self, scan: Scan, steps: Floats) -> None:
        still = steps == 0
        if not some(still):
            return
        blocks = np.flatnonzero(still.any(axis=(1, 2)))
        values = scan.values[blocks]
        age = _ages(values)[:, CONTEXT:]
        if age.max() < HOLDS[0] - 1:
            return
        rows = np.arange(age.shape[1])[:, None]
        stuck = (scan.marks[blocks, CONTEXT - 1 : CONTEXT] & HELD > 0) & (age > rows)
        quanta, found = scan.quanta[blocks], np.zeros_like(stuck)
        for length, wake in zip(HOLDS, self._wakes, strict=True):
            held = (age >= length - 1) & ~stuck & ~np.isnan(wake)
            if held.any():
                moved = motion(scan.sound[blocks, CONTEXT + 1 - length :] / self._std, length)[..., None]
                found |= held & (moved > np.maximum(wake, STEEP * quanta / self._std))
        found |= self._frozen(values, age, quanta)
        if found.any():
            lasting = np.maximum.accumulate(np.where(found, rows, -CONTEXT - 1), axis=1) >= rows - age
            first = lasting & ~stuck
            first[:, 1:] &= ~lasting[:, :-1]
            for at, row, column in np.argwhere(first).tolist():
                back = min(age[at, row, column], scan.hindsight)
                scan.marks[blocks[at], CONTEXT + row - back : CONTEXT + row, column] |= HELD
            stuck |= lasting
        scan.marks[blocks, CONTEXT:] |= stuck * np.uint8(HELD | UNUSABLE)

    def _frozen(self, values: Floats, age: Integers, quanta: Floats) -> Flags:
        """A logger that hangs repeats its last row. Most channels then stop at once, steeply, and not at rest."""
        stopped, new = age == HOLDS[0] - 1, values[:, CONTEXT:]
        step = np.abs(new - values[:, CONTEXT - HOLDS[0] : -HOLDS[0]])
        at_rest = np.abs(new - self._rest) < np.where(new == 0, self._std, step / 4)
        votes = (stopped & self._restless & (step >= STEEP * quanta) & ~at_rest).sum(axis=2, keepdims=True)
        live = (self._restless & ~np.isnan(new)).sum(axis=2, keepdims=True)
        frozen: Flags = (votes > np.maximum(live / 2, 1)) & (age >= HOLDS[0] - 1) & ~np.isnan(self._wakes[0])
        return frozen
