"""Clipping. A rail is a value at which peaks end more often, or more flatly, than chance allows."""

import math
from collections.abc import Sequence

import numpy as np

from vsensor.core.health.holds import STEEP
from vsensor.core.health.scan import CONTEXT, HIGH, LOW, UNUSABLE, Scan
from vsensor.core.offsets import Memory
from vsensor.core.windows import some, window_extremes
from vsensor.engine.results import Flags, Floats
from vsensor.models.card import Sensor

# Evidence is the log of the odds against a healthy signal. No single sample may settle the matter.
_PROOF, _MOST_A_SAMPLE = 15, 7.5
_LONGEST_TOP = 16  # A flat top adds no evidence past this many rows, where it may be a rest.
_STALE_ROWS, _FORGOTTEN_ROWS = 256, 1024  # Since the last peak that ended at a suspected rail.


class Rails:
    """The lower rail is the upper one of the negated signal, so the state is (block, side, channel)."""

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self._rest = np.array([sensor.median for sensor in sensors], np.float32)
        self._repeats = [sensor.repeats for sensor in sensors]
        # `top` is a suspected rail. `flanks` is the sum of the samples beside its last hit, which was at `hit_row`.
        self.fresh = {"rail": np.nan, "top": np.nan, "evidence": 0.0, "flanks": np.nan, "hit_row": 0.0}

    def __call__(self, scan: Scan, memory: Memory) -> None:
        # A sample is weighed one row later, when both its flanks are known.
        highest, lowest = window_extremes(scan.sound[:, 1:-2], CONTEXT - 2)
        weighed = scan.sound[:, CONTEXT - 1 : -1]
        ties = np.array([weighed == highest, weighed == lowest]).swapaxes(0, 1)
        due = ~np.isnan(memory["top"])
        if some(ties):
            # A one-sided signal, such as traffic's strain, piles up at its value of rest.
            quanta = scan.quanta
            ties &= ((highest - lowest > STEEP * quanta) & (np.abs(weighed - self._rest) > quanta))[:, None]
            due |= ties.any(axis=2)
        if some(~np.isnan(memory["rail"])):
            new = scan.sound[:, CONTEXT:]
            due |= np.stack([np.fmax.reduce(new, axis=1), -np.fmin.reduce(new, axis=1)], axis=1) >= memory["rail"]
        if not some(due):
            return
        # Few rows can change anything, so those are found for all the series at once, and only they are visited.
        blocks, sides, columns = series = due.nonzero()
        values = scan.sound[blocks, :, columns] * (1.0 - 2 * sides[:, None])
        quanta, tied = scan.quanta[blocks, :, columns].astype(float), ties[blocks, sides, :, columns]
        telling = tied | _near(values, quanta, memory["top"][series][:, None], memory["rail"][series][:, None])
        for at in telling.any(axis=1).nonzero()[0].tolist():
            self._follow(
                scan, (blocks[at], sides[at], columns[at]), values[at], quanta[at], tied[at], telling[at], memory
            )
        ages = (scan.numbers + scan.stops - 1)[:, None, None] - memory["hit_row"]
        memory["top"][ages > _FORGOTTEN_ROWS] = np.nan

    def _follow(
        self,
        scan: Scan,
        at: tuple[int, int, int],
        values: Floats,
        quanta: Floats,
        tied: Flags,
        telling: Flags,
        memory: Memory,
    ) -> None:
        block, side, column = at
        stop, first, mark = int(scan.stops[block]), int(scan.numbers[block]), (HIGH, LOW)[side]
        marks, repeats, samples = scan.marks[block, :, column], self._repeats[column], values.tolist()
        rail, top, evidence, flanks, hit_row = (float(memory[name][at]) for name in self.fresh)
        rows = (CONTEXT + telling[: stop - CONTEXT].nonzero()[0]).tolist()[::-1]
        while rows:
            row, moved = rows.pop(), False
            value, quantum, age = samples[row - 1], float(quanta[row - CONTEXT]), first + row - hit_row
            if value > top or age > _FORGOTTEN_ROWS:
                top = math.nan
            if value != rail and (value == top or tied[row - CONTEXT]):
                weight = _weight(samples, row - 1, quantum, repeats, flanks if value == top else math.nan)
                if value != top and weight > 0 and (math.isnan(top) or weight > evidence or age > _STALE_ROWS):
                    top, evidence, moved = value, 0, True
                if value == top:
                    evidence, flanks, hit_row = evidence + weight, samples[row - 2] + samples[row], first + row
                    if evidence >= _PROOF:
                        rail, top, recent, moved = top, math.nan, slice(max(row - scan.hindsight, 0), row), True
                        marks[recent][values[recent] == rail] |= mark
            elif top - value <= max(1.5 * quantum, (top - samples[row - 3]) / 100):
                # A steady sine also ends its peaks at one value, but unlike a clipped signal it often just misses.
                evidence -= max(_weight(samples, row - 1, quantum, repeats, math.nan), 0.25)
                top = top if evidence > 0 else math.nan
            if samples[row] > rail:
                rail = math.nan
            elif samples[row] == rail:
                marks[row] |= mark | UNUSABLE
            if moved:
                later = (tied | _near(values, quanta, top, rail))[row + 1 - CONTEXT : stop - CONTEXT]
                rows = (row + 1 + later.nonzero()[0]).tolist()[::-1]
        for name, state in zip(self.fresh, (rail, top, evidence, flanks, hit_row), strict=True):
            memory[name][at] = state


def _near(values: Floats, quanta: Floats, top: Floats | float, rail: Floats | float) -> Flags:
    """The new rows that reach the rail, or follow a sample that comes near the top."""
    miss, climb = top - values[..., CONTEXT - 1 : -1], top - values[..., CONTEXT - 3 : -3]
    near: Flags = (miss <= np.fmax(1.5 * quanta, climb / 100)) | (values[..., CONTEXT:] >= rail)
    return near


def _weight(samples: list[float], at: int, quantum: float, repeats: int, last_flanks: float) -> float:
    """The evidence in one sample that ends a peak at the same value as another did."""
    value, flat = samples[at], 1
    while flat <= _LONGEST_TOP and samples[at - flat] == value:
        flat += 1
    climb = value - samples[at - flat - 1]
    # A channel that is read faster than it is sampled has flat tops, but flat flanks too.
    if 1 < flat <= repeats or samples[at - flat] == samples[at - flat - 1]:
        return 0
    if flat > 2:  # A smooth peak stays within a quantum for this long only if it was climbed gently.
        climb = min(climb, value - samples[at - flat - 2])  # One low sample may be noise.
        odds = (climb / quantum / ((1 + 4 / (flat - 1)) ** 2 + 1.5)) ** 2 if climb > 0 else 0
    else:  # A periodic signal repeats its peaks, but their flanks too.
        novelty = abs(samples[at - 1] + samples[at + 1] - last_flanks)
        odds = min(max(climb, value - samples[at - flat]), novelty) / quantum / 26
    return min(math.log(odds), _MOST_A_SAMPLE) if odds > 1 and flat <= _LONGEST_TOP else 0
