"""Stuck channels: those that hold one value while the structure moves, or that froze in mid-motion.

A hold is counted in readings, so gaps neither end it nor add to it.
"""

import math

import numpy as np

from vsensor.engine.clipping import sample_range
from vsensor.engine.compiler import allocating, compiled
from vsensor.engine.parameters import FLATLINE_ROWS
from vsensor.engine.quality import FLATLINE, NO_READING, UNUSABLE
from vsensor.engine.results import Floats, Records
from vsensor.engine.window import Window

STEEP_QUANTA = 8  # A signal that moves by this many cannot hide within one.
_TOGETHER_ROWS = 256  # Channels that lose most of their samples take this long to show that they stopped together.


@compiled
def check_flatlines(sensors: Records, channels: Records, window: Window, at: int, hindsight: int) -> None:
    row = window.start + at
    logger_hangs = _logger_hangs(sensors, channels, row)
    judged_from, motion = -1, 0.0  # Most channels that hold share their rows, and so the motion in those.
    for number, length in enumerate(FLATLINE_ROWS):
        for column, channel in enumerate(channels):
            sensor = sensors[column]
            if channel.is_flatline or channel.repeated < length - 1 or channel.reading_row != row:
                continue
            if math.isnan(sensor.flatline_motion[number]):
                continue
            first = _first_of_readings(window, at, column, length)
            if first != judged_from:
                judged_from, motion = first, _recent_motion(sensors, window, first, at)
            least = max(sensor.flatline_motion[number], STEEP_QUANTA * channel.quantum / sensor.std)
            if motion > least or (logger_hangs and number == 0):
                channel.is_flatline = True
                for before in range(at - min(row - channel.held_since, hindsight), at):
                    window.quality[before, column] |= FLATLINE
    for column, channel in enumerate(channels):
        if channel.is_flatline and channel.reading_row == row:
            window.quality[at, column] |= FLATLINE | UNUSABLE


@compiled
def _first_of_readings(window: Window, at: int, column: int, count: int) -> int:
    """Where a channel's last `count` readings begin, as far as they lie within the longest hold that is judged."""
    first = at
    for before in range(at, at - FLATLINE_ROWS[-1], -1):
        if count and not window.quality[before, column] & NO_READING:
            first = before
            count -= 1
    return first


@compiled
def _logger_hangs(sensors: Records, channels: Records, row: int) -> bool:
    """A logger that hangs repeats its last row. Most channels then stop at once, steeply, and not at rest."""
    live = stopped = 0
    for column, channel in enumerate(channels):
        sensor, step = sensors[column], channel.step_into_hold
        if not sensor.never_rests or math.isnan(channel.reading) or row - channel.reading_row >= FLATLINE_ROWS[0]:
            continue
        live += 1
        if channel.repeated >= FLATLINE_ROWS[0] - 1 and row - channel.held_since < _TOGETHER_ROWS:
            is_at_rest = abs(channel.reading - sensor.median) < (sensor.std if channel.reading == 0 else step / 4)
            stopped += step >= STEEP_QUANTA * channel.quantum and not is_at_rest
    return stopped > max(live / 2, 1)


@allocating
def _recent_motion(sensors: Records, window: Window, first: int, last: int) -> float:
    ranges = np.empty(len(sensors))
    for column, sensor in enumerate(sensors):
        ranges[column] = sample_range(window, first, last, column) / sensor.motion_scale
    return _motion(ranges)


@allocating
def motions(ranges: Floats) -> Floats:
    """The structure's motion for each row of (row, channel) standardised ranges, where NaN is none."""
    found = np.empty(len(ranges))
    for at in range(len(ranges)):
        found[at] = _motion(ranges[at].copy())
    return found


@compiled
def _motion(ranges: Floats) -> float:
    """The range that a quarter of the channels reach, and at least two: one faulty channel is not motion."""
    live = 0
    for column in range(len(ranges)):
        if math.isfinite(ranges[column]):
            live += 1
        else:
            ranges[column] = 0
    return nth_largest(ranges, max(live // 4, 2 if live > 3 else 1))


@allocating
def nth_largest(values: Floats, rank: int) -> float:
    """It overwrites the larger values. For these few, that is quicker to compile and to run than a sort."""
    for _ in range(rank - 1):
        values[values.argmax()] = -np.inf
    return float(values.max())
