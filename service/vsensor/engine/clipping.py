"""Clipping. A rail is a value at which peaks end more often, or more flatly, than chance allows."""

import math

import numpy as np

from vsensor.engine.compiler import compiled
from vsensor.engine.quality import NOT_MOTION, ON_LOWER_RAIL, ON_UPPER_RAIL, UNUSABLE
from vsensor.engine.results import Records
from vsensor.engine.state import Stored, Window

_PROOF, _MOST_A_SAMPLE = 15, 7.5
_LONGEST_TOP = 16
_STALE_ROWS, _FORGOTTEN_ROWS = 256, 1024


@compiled
def check_clipping(sensors: Records, stored: Stored, window: Window, at: int, hindsight: int) -> None:
    row = window.start + at
    samples = np.empty(66)
    for column in range(len(sensors)):
        sensor, channel = sensors[column], stored.channels[column]
        quantum = max(sensor.quantum, channel.smallest_step) if channel.smallest_step < np.inf else sensor.quantum
        for side in range(2):
            rail, mark, sign = stored.rails[column, side], ON_LOWER_RAIL if side else ON_UPPER_RAIL, 1 - 2 * side
            high, low = -np.inf, np.inf
            for k in range(66):
                samples[k] = (
                    np.nan
                    if window.quality[at - 65 + k, column] & NOT_MOTION
                    else sign * window.samples[at - 65 + k, column]
                )
                if k < 64 and not math.isnan(samples[k]):
                    high, low = max(high, samples[k]), min(low, samples[k])
            value, age = samples[64], row - rail.hit_row
            tied = (
                value == high and high - low > 8 * quantum and abs(sign * value - np.float32(sensor.median)) > quantum
            )
            if value > rail.candidate or age > _FORGOTTEN_ROWS:
                rail.candidate = np.nan
            reach = (rail.candidate - samples[62]) / 100
            if value != rail.value and (value == rail.candidate or tied):
                weight = _weight(
                    samples, 64, quantum, sensor.repeats, rail.flanks if value == rail.candidate else np.nan
                )
                if (
                    value != rail.candidate
                    and weight > 0
                    and (math.isnan(rail.candidate) or weight > rail.evidence or age > _STALE_ROWS)
                ):
                    rail.candidate, rail.evidence = value, 0
                if value == rail.candidate:
                    rail.evidence += weight
                    rail.flanks, rail.hit_row = samples[63] + samples[65], row
                    if rail.evidence >= _PROOF:
                        rail.value, rail.candidate = value, np.nan
                        for before in range(at - hindsight, at):
                            if (
                                sign * window.samples[before, column] == value
                                and not window.quality[before, column] & NOT_MOTION
                            ):
                                window.quality[before, column] |= mark
            elif rail.candidate - value <= (reach if reach > 1.5 * quantum else 1.5 * quantum):
                rail.evidence -= max(_weight(samples, 64, quantum, sensor.repeats, np.nan), 0.25)
                if rail.evidence <= 0:
                    rail.candidate = np.nan
            if samples[65] > rail.value:
                rail.value = np.nan
                window.quality[at, column] |= 256
            elif samples[65] == rail.value:
                window.quality[at, column] |= mark | UNUSABLE


@compiled
def _weight(samples: Records, at: int, quantum: float, repeats: int, last_flanks: float) -> float:
    value, flat = samples[at], 1
    while flat <= _LONGEST_TOP and samples[at - flat] == value:
        flat += 1
    climb = value - samples[at - flat - 1]
    if 1 < flat <= repeats or samples[at - flat] == samples[at - flat - 1] or math.isnan(climb):
        return 0.0
    if flat > 2:
        if value - samples[at - flat - 2] < climb:
            climb = value - samples[at - flat - 2]
        odds = (climb / quantum / ((1 + 4 / (flat - 1)) ** 2 + 1.5)) ** 2 if climb > 0 else 0
    else:
        novelty = abs(samples[at - 1] + samples[at + 1] - last_flanks)
        if value - samples[at - flat] > climb:
            climb = value - samples[at - flat]
        odds = (novelty if novelty < climb else climb) / quantum / 26
    return min(math.log(odds), _MOST_A_SAMPLE) if odds > 1 and flat <= _LONGEST_TOP else 0.0
