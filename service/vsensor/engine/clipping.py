"""Clipping. A rail is a value at which peaks end more often, or more flatly, than chance allows.

Each side of a channel has candidates: its highest sample lately, and over longer. A sample that ends on a candidate
adds the log of the odds against a healthy signal doing so, and one that passes it begins anew. The lower side is
treated as the upper side of the negated signal.
"""

import math

import numpy as np

from vsensor.engine.compiler import Record, compiled
from vsensor.engine.parameters import RAIL_HORIZONS, Parameters
from vsensor.engine.quality import NOT_CLIPPING, NOT_MOTION, ON_LOWER_RAIL, ON_UPPER_RAIL, UNUSABLE
from vsensor.engine.results import Floats, Records
from vsensor.engine.state import Stored
from vsensor.engine.window import Window

_PROOF, _MOST_A_SAMPLE = 15, 7.5  # No single sample may settle the matter.
_LONGEST_TOP = 16  # A flat top adds no evidence past this many rows, where it may be a rest.
_LEAST_QUANTA = 2  # A change of no more than this may be noise.
_RECENT_ROWS = 64
_FLANK_QUANTA = 4  # Peaks whose flanks differ by so many quanta end on one value about as often as not.
_FLANK_MEMORY = 16  # The peaks over which that difference is averaged.
_RIPPLE = 0.02  # Of the distance from rest. Less is a steady reading's ripple, which a sensor's own steps may bound.
_NEIGHBOUR_MARGIN = 4  # A channel may have moved this many times as far as its neighbours did.


@compiled
def check_clipping(
    parameters: Parameters, stored: Stored, window: Window, first: int, column: int, quanta: Floats, hindsight: int
) -> None:
    """Flag one channel's samples on a rail, from `first` on. One is weighed a row later, with both its flanks.

    `quanta` is the converter's step, as far as it was known at each of those rows.
    """
    series, rails = window.samples[:, column], stored.rails[column]
    upper, lower = stored.candidates[column, 0, 0], stored.candidates[column, 1, 0]
    before, sample = series[first - 2], series[first - 1]
    for at, after in enumerate(series[first:], first):
        # Few samples matter, and which cannot be foreseen. So one branch tests for all the ways in which one may.
        is_highest = (sample >= upper.value) & (not after > sample)
        is_lowest = (-sample >= lower.value) & (not after < sample)
        is_stale = window.start + at > min(upper.hit_row, lower.hit_row) + RAIL_HORIZONS[0]
        if (is_highest | is_lowest | is_stale | (sample == before)) and not window.quality[at - 1, column] & NOT_MOTION:
            for side in range(2):
                candidates, sign = stored.candidates[column, side], 1 - 2 * side
                is_hit = _follow(candidates, sign * sample, sign * (before + after), window.start + at)
                if (is_hit or sample == before) and sign * sample != rails[side]:
                    _weigh(parameters, stored, window, at, column, side, quanta[at - first], hindsight)

        if (after >= rails[0] or -after >= rails[1]) and not window.quality[at, column] & NOT_MOTION:
            side = 0 if after >= rails[0] else 1
            if (1 - 2 * side) * after == rails[side]:
                window.quality[at, column] |= (ON_LOWER_RAIL if side else ON_UPPER_RAIL) | UNUSABLE
            else:
                rails[side] = np.nan
                window.quality[at, column] |= NOT_CLIPPING
        before, sample = sample, after


@compiled
def _follow(candidates: Records, value: float, flanks: float, row: int) -> bool:
    """Let a sample replace the candidates that it passes, or that are too old. Returns whether it lies on another."""
    is_hit = False
    for horizon in range(len(candidates)):
        if value > candidates[horizon].value or row > candidates[horizon].hit_row + RAIL_HORIZONS[horizon]:
            _begin(candidates[horizon], value, flanks, row)
        elif value == candidates[horizon].value:
            is_hit = True
    return is_hit


@compiled
def _begin(candidate: Record, value: float, flanks: float, row: int) -> None:
    candidate.value = value
    candidate.flanks = flanks
    candidate.hit_row = row
    candidate.hits = 0
    candidate.evidence = 0


@compiled
def _weigh(
    parameters: Parameters,
    stored: Stored,
    window: Window,
    at: int,
    column: int,
    side: int,
    quantum: float,
    hindsight: int,
) -> None:
    """The sample before `at` repeats a candidate or the sample before it."""
    sensor, series = parameters.sensors[column], window.samples[:, column]
    row, sign, sample = window.start + at, 1 - 2 * side, series[at - 1]
    flat = 1  # The length of the top so far.
    while flat <= _LONGEST_TOP and series[at - 1 - flat] == sample:
        flat += 1
    foot = at - 1 - flat  # The last row before the top.
    if flat > _LONGEST_TOP or not _is_peak(sensor, quantum, window, foot, at, column, sign):
        return
    quantum = _local_quantum(series, at, quantum)
    # A one-sided signal, such as traffic's strain, piles up at its value of rest.
    if abs(sample - sensor.median) <= quantum or _is_often_missed(series, at, quantum):
        return
    # A load that is held steady is flat too, but so then are the neighbours.
    first, last = foot + 1, at if series[at] == sample else at - 1
    if first == last:
        first, last = foot, at
    reach = _NEIGHBOUR_MARGIN * sensor.std * _neighbours_range(parameters, window, first, last, column)

    value, flanks = sign * sample, sign * (series[at - 2] + series[at])
    for horizon, candidate in enumerate(stored.candidates[column, side]):
        if flat > 1 and horizon == 0 and candidate.value != value and candidate.evidence < 1:
            # A flat top below the latest peaks: the rail may have come in mid-motion.
            _begin(candidate, value, sign * series[at - 3] + value, row - 1)
        if candidate.value != value or candidate.hit_row == row:
            continue
        if flat > 2:
            odds = _flat_top_odds(series, foot, flat, sign, reach, quantum)
        else:
            odds = _repeated_peak_odds(candidate, flanks, abs(sample - sensor.median), reach, quantum)
        candidate.flanks = flanks
        candidate.hit_row = row
        candidate.evidence = max(candidate.evidence + min(math.log(odds), _MOST_A_SAMPLE), 0)
        if candidate.evidence >= _PROOF and not _may_be_stuck(window, at, column, sign):
            candidate.evidence = 0
            stored.rails[column, side] = value
            for before in range(at - hindsight, at):
                if series[before] == sample and not window.quality[before, column] & NOT_MOTION:
                    window.quality[before, column] |= ON_LOWER_RAIL if side else ON_UPPER_RAIL


@compiled
def _is_peak(sensor: Record, quantum: float, window: Window, foot: int, at: int, column: int, sign: int) -> bool:
    """Whether the rows between `foot` and `at` are the top of a peak that can be evidence of a rail."""
    series, quality = window.samples[:, column], window.quality[:, column]
    sample, flat = series[at - 1], at - 1 - foot
    if (quality[foot - 2] | quality[foot - 1] | quality[foot] | quality[at]) & NOT_MOTION:
        return False
    # A channel that is read faster than it is sampled has flat tops, but flat flanks too.
    if 1 < flat <= sensor.repeats or series[foot] == series[foot - 1]:
        return False
    rise, fall = sign * (sample - series[foot]), sign * (sample - series[at])
    height = max(rise, fall, sign * (sample - series[foot - 1]))
    return bool(rise > 0 and fall >= 0 and height > _LEAST_QUANTA * quantum)


@compiled
def _may_be_stuck(window: Window, at: int, column: int, sign: int) -> bool:
    """A sensor that sticks in mid-motion has a flat top too. So one below the latest peaks counts once it has ended."""
    series = window.samples[:, column]
    if series[at] != series[at - 1]:
        return False
    for before in range(at - _RECENT_ROWS, at):
        if sign * series[before] > sign * series[at] and not window.quality[before, column] & NOT_MOTION:
            return True
    return False


@compiled
def _repeated_peak_odds(candidate: Record, flanks: float, height: float, reach: float, quantum: float) -> float:
    """Peaks that differ in their flanks should differ in their tops. A periodic signal repeats both."""
    novelty = abs(flanks - candidate.flanks)
    novelty = 0 if math.isnan(novelty) else min(novelty, reach)
    candidate.hits += 1
    candidate.novelty += (novelty - candidate.novelty) / min(candidate.hits, _FLANK_MEMORY)
    odds = max(candidate.novelty / quantum / _FLANK_QUANTA, 1 / math.e)
    return float(odds if candidate.novelty > _RIPPLE * height else min(odds, 1))


@compiled
def _flat_top_odds(series: Floats, foot: int, flat: int, sign: int, reach: float, quantum: float) -> float:
    """A smooth peak stays within a quantum for `flat` rows only if it was climbed gently."""
    rising = 1
    while rising < flat and sign * (series[foot + 1 - rising] - series[foot - rising]) > 0:
        rising += 1
    if flat > rising + 2:  # What stays for longer than it was climbed may be a step to a new level.
        return 1
    top = series[foot + 1]
    climb = min(sign * (top - series[foot - 1]), sign * (top - series[foot - 2]), reach)  # One low sample may be noise.
    return float(max(climb / quantum / ((1 + 4 / (flat - 1)) ** 2 + 1.5), 1) ** 2)


@compiled
def _local_quantum(series: Floats, at: int, quantum: float) -> float:
    """The grid of the recent steps, if they show one. With a fixed count of digits, large numbers are coarser."""
    smallest = np.inf
    for before in range(at - _RECENT_ROWS + 1, at + 1):
        if 0 < abs(series[before] - series[before - 1]) < smallest:
            smallest = abs(series[before] - series[before - 1])
    for before in range(at - _RECENT_ROWS + 1, at + 1):
        multiple = abs(series[before] - series[before - 1]) / smallest
        if abs(multiple - np.rint(multiple)) > 0.2:
            return quantum
    return max(smallest, quantum)


@compiled
def _is_often_missed(series: Floats, at: int, quantum: float) -> bool:
    """A level with noise on it has as many samples beside its highest value as on it. A rail has fewer."""
    hits = misses = 0
    for before in range(at - _RECENT_ROWS, at):
        distance = abs(series[before] - series[at - 1])
        hits += distance == 0
        misses += 0 < distance < 1.5 * quantum
    return misses >= hits


@compiled
def _neighbours_range(parameters: Parameters, window: Window, first: int, last: int, column: int) -> float:
    """How far the channels that this one's filter rests on moved in some rows, standardised. Infinite if unknown."""
    total = weight = 0.0
    for other, sensor in enumerate(parameters.sensors):
        moved = (sample_range(window, first, last, other) - _LEAST_QUANTA * sensor.quantum) / sensor.motion_scale
        if not math.isnan(moved):
            total += parameters.shares[other, column] * max(moved, 0)
            weight += parameters.shares[other, column]
    return total / weight if weight else np.inf


@compiled
def sample_range(window: Window, first: int, last: int, column: int) -> float:
    """Of one channel's samples that show the motion, among the window's rows `first` to `last`. NaN if none does."""
    low, high = np.inf, -np.inf
    for at in range(first, last + 1):
        if not window.quality[at, column] & NOT_MOTION:
            low, high = min(low, window.samples[at, column]), max(high, window.samples[at, column])
    return high - low if low <= high else np.nan
