"""Jumps that no motion could make. A sample is marked from the jump until the signal is back where it was."""

import math
from collections.abc import Sequence

import numpy as np

from vsensor.core.health.scan import CONTEXT, JUMPED, PARDONED, UNUSABLE, Scan
from vsensor.core.offsets import Memory
from vsensor.core.windows import some, tiled
from vsensor.engine.results import Flags, Floats
from vsensor.models.card import Sensor

_STRIDES = 5  # A jump is this many of the largest steps in training, and wider than all its samples' range.
_PACES, _RECENT = 50, 16  # It is also this many of the usual steps in so many rows before it.
_RINGING = 3  # After so many further large steps that lead nowhere near the old level, it was a blow.


class Jumps:
    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self._sensors = sensors
        self._bars = np.array([max(_STRIDES * s.stride, s.high - s.low) or np.inf for s in sensors], np.float32)
        # `anchor` is the level before the jump. Before the row `lively_until`, the structure rings.
        self.fresh = {"anchor": np.nan, "jumped_at": 0.0, "wild": 0.0, "lively_until": 0.0}

    def __call__(self, scan: Scan, steps: Floats, trusted: Flags, memory: Memory) -> None:
        """Mark the scan, and blank its jumped `sound` samples. `steps` is the size of each new row's change."""
        memory["anchor"][trusted] = np.nan
        large, due = steps > tiled(self._bars, steps.shape[1]), ~np.isnan(memory["anchor"])
        if some(large):
            due |= large.any(axis=1) & ~trusted
        for block, column in zip(*due.nonzero(), strict=True):
            self._follow(scan, block, column, memory)

    def _follow(self, scan: Scan, block: int, column: int, memory: Memory) -> None:
        sensor, bar, first = self._sensors[column], float(self._bars[column]), int(scan.numbers[block])
        rows = np.s_[block, : scan.stops[block], column]
        values, sound, marks = scan.values[rows], scan.sound[rows], scan.marks[rows]
        anchor, jumped_at, wild, lively_until = (float(memory[name][block, column]) for name in self.fresh)
        samples = values.tolist()
        for row in range(CONTEXT, len(samples)):
            value, step = samples[row], abs(samples[row] - samples[row - 1])
            if math.isnan(anchor):
                if not step > bar or first + row < lively_until or sensor.low <= value <= sensor.high:
                    continue
                paces = sorted(pace for pace in np.abs(np.diff(sound[row - _RECENT - 1 : row])).tolist() if pace >= 0)
                if paces and step <= _PACES * paces[len(paces) // 2]:
                    lively_until = first + row + _RECENT
                    continue
                anchor, jumped_at, wild = samples[row - 1], first + row, 0
            elif math.isnan(value):
                continue
            elif abs(value - anchor) < bar / 2 or sensor.low <= value <= sensor.high:
                anchor = math.nan
                continue
            elif (wild := wild + (step > abs(value - anchor) / 10)) == _RINGING:
                anchor, lively_until = math.nan, first + row + _RECENT
                marks[max(row - scan.hindsight, int(jumped_at) - first, 0) : row] |= PARDONED
                continue
            marks[row] |= JUMPED | UNUSABLE
            sound[row] = np.nan
        for name, state in zip(self.fresh, (anchor, jumped_at, wild, lively_until), strict=True):
            memory[name][block, column] = state
