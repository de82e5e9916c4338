"""The checks of each channel's own signal: sentinels and jumps here, then flatlines and clipping.

A sample is checked as it comes.
"""

import math

import numpy as np

from vsensor.engine.clipping import check_clipping
from vsensor.engine.compiler import Record, allocating, compiled
from vsensor.engine.flatline import check_flatlines, nth_largest
from vsensor.engine.parameters import CONTEXT, FLATLINE_ROWS, Parameters
from vsensor.engine.quality import GAP, INVALID, JUMP_WITHDRAWN, JUMPED, NOT_MOTION, UNUSABLE
from vsensor.engine.results import Flags, Floats, Records
from vsensor.engine.state import Stored
from vsensor.engine.window import Window

# Of either sign. The last is the end of a 32-bit integer's range.
SENTINELS = np.array([999, 999.25, 6999, 7999, 9999, 99_999, 999_999, 1_000_000, 2**31], np.float32)
_RECENT_ROWS = 64
_JUMP_STEPS, _PACE_ROWS = 50, 16  # A jump is so many times the median step in so many rows before it.
_NEARER = 10  # What is so many times nearer to a level than before has come back to it.
_HONEST_STEPS = 3  # So many withdraw a jump.


@compiled
def check_signals(parameters: Parameters, stored: Stored, window: Window, first: int, quanta: Floats) -> None:
    """Set the quality flags of the window's rows from `first` on. `quanta` is room for (channel, new row)."""
    sensors, channels, samples, quality = parameters.sensors, stored.channels, window.samples, window.quality
    hindsight = min(parameters.settings[0].lookahead, CONTEXT)
    for at in range(first, len(samples)):
        row, any_held = window.start + at, False
        for column in range(len(sensors)):
            sensor, channel, value = sensors[column], channels[column], samples[at, column]
            quanta[column, at - first] = channel.quantum
            if math.isnan(value):
                quality[at, column] = GAP | UNUSABLE
                continue
            if _may_be_invalid(sensor, value) and _is_invalid(sensor, samples, at, column):
                quality[at, column] = INVALID | UNUSABLE
                continue
            step = abs(value - channel.reading)  # NaN for a stream's first reading.
            if not channel.trusted and not (step <= sensor.jump and math.isnan(channel.level_before_jump)):
                _check_jump(sensor, channel, window, at, column, hindsight)
            _note_reading(sensor, channel, value, step, row)
            any_held |= channel.repeated >= FLATLINE_ROWS[0] - 1
        if any_held:
            check_flatlines(sensors, channels, window, at, hindsight)
    for column in range(len(sensors)):
        check_clipping(parameters, stored, window, first, column, quanta[column], hindsight)


@compiled
def _note_reading(sensor: Record, channel: Record, value: float, step: float, row: int) -> None:
    if step == 0:
        channel.repeated += 1
    else:
        channel.held_since = row
        channel.repeated = 0
        channel.step_into_hold = step
        channel.is_flatline = False
        if step < channel.smallest_step:
            channel.smallest_step = step
            channel.quantum = max(step, sensor.quantum)
    channel.reading = value
    channel.reading_row = row


@allocating
def invalid_samples(sensors: Records, samples: Floats) -> Flags:
    """Which of a whole recording's (row, channel) samples no sensor measured."""
    invalid = np.zeros(samples.shape, np.bool_)
    for at in range(len(samples)):
        for column, sensor in enumerate(sensors):
            invalid[at, column] = _may_be_invalid(sensor, samples[at, column]) and _is_invalid(
                sensor, samples, at, column
            )
    return invalid


@compiled
def _may_be_invalid(sensor: Record, value: float) -> bool:
    return bool(value < sensor.valid_low or value > sensor.valid_high or _looks_like_sentinel(value))


@compiled
def _looks_like_sentinel(value: float) -> bool:
    if abs(value) >= SENTINELS[0]:
        for sentinel in SENTINELS:
            if abs(value) == sentinel:
                return True
    return False


@compiled
def _is_invalid(sensor: Record, samples: Floats, at: int, column: int) -> bool:
    """A signal in counts may pass through -7999 honestly. So a sentinel counts only far from the samples before it."""
    value = samples[at, column]
    if value < sensor.valid_low or value > sensor.valid_high:
        return True
    low, high = np.inf, -np.inf
    for before in samples[max(at - _RECENT_ROWS, 0) : at, column]:
        if not (math.isnan(before) or _may_be_invalid(sensor, before)):
            low, high = min(low, before), max(high, before)
    if low > high:
        low, high = sensor.low, sensor.high
    room = high - low + 4 * sensor.quantum
    return bool(value < low - room or value > high + room)


@compiled
def _check_jump(sensor: Record, channel: Record, window: Window, at: int, column: int, hindsight: int) -> None:
    """Flag the samples from a jump that no motion could make until the signal is back where it was."""
    row, value = window.start + at, window.samples[at, column]
    if math.isnan(channel.level_before_jump):
        is_away = _begins_jump(sensor, channel, window, at, column)
    elif abs(value - channel.level_before_jump) < sensor.jump / 2 or _beyond_training(sensor, value) == 0:
        is_away = False
    else:
        is_away = not _was_motion(sensor, channel, value, row)
        if not is_away:
            channel.rings_until = row + _PACE_ROWS
            for earlier in range(at - min(hindsight, row - channel.jump_row), at):
                window.quality[earlier, column] |= JUMP_WITHDRAWN
    if is_away:
        window.quality[at, column] |= JUMPED | UNUSABLE
    else:
        channel.level_before_jump = np.nan


@compiled
def _begins_jump(sensor: Record, channel: Record, window: Window, at: int, column: int) -> bool:
    """A stream's first reading is compared with training's, and any other with the last, however long ago."""
    row, value = window.start + at, window.samples[at, column]
    is_first = math.isnan(channel.reading)
    before = min(max(value, sensor.low), sensor.high) if is_first else channel.reading
    step = abs(value - before)
    is_return = _beyond_training(sensor, value) * _NEARER <= _beyond_training(sensor, before)
    if step <= sensor.jump or is_return or row < channel.rings_until:
        return False
    if step <= _JUMP_STEPS * _median_step(window, at, column):
        channel.rings_until = row + _PACE_ROWS
        return False
    channel.level_before_jump = before
    channel.jump_row = row
    channel.jumped_in_gap = is_first or row - channel.reading_row > _PACE_ROWS
    channel.honest_steps = 0
    return True


@compiled
def _was_motion(sensor: Record, channel: Record, value: float, row: int) -> bool:
    """Whether the readings since a jump show that the structure did move so.

    After a blow the signal rings, in large steps. In a long gap, or since training, the level may have changed: the
    signal then lives on about its new level, in the usual small steps. Garbage does neither.
    """
    step, distance = abs(value - channel.reading), value - channel.level_before_jump
    swings_across = -_NEARER < (channel.reading - channel.level_before_jump) / distance < 0
    if not channel.jumped_in_gap:
        channel.honest_steps += step > abs(distance) / _NEARER
    elif step <= sensor.jump or swings_across:
        channel.honest_steps += step > 0
    else:
        channel.jump_row = row
        channel.honest_steps = 0
    return bool(channel.honest_steps == _HONEST_STEPS)


@compiled
def _beyond_training(sensor: Record, value: float) -> float:
    return float(max(value - sensor.high, sensor.low - value, 0))


@allocating
def _median_step(window: Window, at: int, column: int) -> float:
    """Among the rows just before one. NaN if no two in a row show the motion."""
    steps = np.full(_PACE_ROWS, -1.0)
    count = 0
    for before in range(at - _PACE_ROWS, at):
        if (window.quality[before, column] | window.quality[before - 1, column]) & NOT_MOTION == 0:
            steps[count] = abs(window.samples[before, column] - window.samples[before - 1, column])
            count += 1
    return nth_largest(steps, count - count // 2) if count else np.nan
