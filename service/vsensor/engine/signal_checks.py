"""The checks of each channel's own signal: sentinels, jumps and flatlines. A sample is checked as it comes.

`at` is a row's place in the window, and `row` its number in the stream.
"""

import math

import numpy as np

from vsensor.engine.clipping import check_clipping
from vsensor.engine.compiler import Record, compiled
from vsensor.engine.parameters import CONTEXT, FLATLINE_ROWS, Parameters
from vsensor.engine.quality import FLATLINE, GAP, INVALID, JUMP_WITHDRAWN, JUMPED, NO_READING, NOT_MOTION, UNUSABLE
from vsensor.engine.results import Flags, Floats, Records
from vsensor.engine.state import Stored, Window

STEEP_QUANTA = 8  # A signal that moves by this many cannot hide within one.
SENTINELS = np.array([999, 999.25, 6999, 7999, 9999, 99_999, 999_999, 1_000_000], np.float32)  # Of either sign.
_RECENT_ROWS = 64
_JUMP_STEPS, _PACE_ROWS = 50, 16  # A jump is so many times the median step in so many rows before it.
_RINGING_STEPS = 3  # After so many more large steps that lead nowhere near the old level, it was a blow.


@compiled
def check_signals(parameters: Parameters, stored: Stored, window: Window, first: int) -> None:
    """Set the quality flags of the window's rows from `first` on."""
    sensors, channels, samples, quality = parameters.sensors, stored.channels, window.samples, window.quality
    hindsight = min(parameters.settings[0].lookahead, CONTEXT)
    for at in range(first, len(samples)):
        any_flat = False
        for column in range(len(sensors)):
            sensor, channel, value = sensors[column], channels[column], samples[at, column]
            if math.isnan(value):
                quality[at, column] = GAP | UNUSABLE
            elif _may_be_invalid(sensor, value) and _is_invalid(sensor, samples, at, column):
                quality[at, column] = INVALID | UNUSABLE
            else:
                quality[at, column] = 0
            has_step = (quality[at, column] | quality[at - 1, column]) & NO_READING == 0
            step = abs(value - samples[at - 1, column]) if has_step else math.nan
            channel.repeated = channel.repeated + 1 if step == 0 else 0
            any_flat |= channel.repeated >= FLATLINE_ROWS[0] - 1
            if 0 < step < channel.smallest_step:
                channel.smallest_step = step
            if not channel.trusted and (step > sensor.jump or not math.isnan(channel.level_before_jump)):
                _check_jump(sensor, channel, window, at, column, step, hindsight)
        if any_flat:
            _check_flatlines(sensors, channels, window, at, hindsight)
        check_clipping(sensors, stored, window, at, hindsight)


@compiled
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
def _check_jump(
    sensor: Record, channel: Record, window: Window, at: int, column: int, step: float, hindsight: int
) -> None:
    """Flag the samples from a jump that no motion could make until the signal is back where it was."""
    if window.quality[at, column] & NO_READING:
        return
    row, value = window.start + at, window.samples[at, column]
    is_usual = sensor.low <= value <= sensor.high
    if math.isnan(channel.level_before_jump):
        if is_usual or row < channel.rings_until:
            return
        if step <= _JUMP_STEPS * _median_step(window, at, column):
            channel.rings_until = row + _PACE_ROWS
            return
        channel.level_before_jump = window.samples[at - 1, column]
        channel.jump_row = row
        channel.large_steps = 0
    else:
        distance = abs(value - channel.level_before_jump)
        if is_usual or distance < sensor.jump / 2:
            channel.level_before_jump = np.nan
            return
        channel.large_steps += step > distance / 10
        if channel.large_steps == _RINGING_STEPS:
            channel.level_before_jump = np.nan
            channel.rings_until = row + _PACE_ROWS
            for before in range(at - min(hindsight, row - channel.jump_row), at):
                window.quality[before, column] |= JUMP_WITHDRAWN
            return
    window.quality[at, column] |= JUMPED | UNUSABLE


@compiled
def _median_step(window: Window, at: int, column: int) -> float:
    """Among the rows just before one. NaN if no two in a row show the motion."""
    steps = np.full(_PACE_ROWS, -1.0)
    count = 0
    for before in range(at - _PACE_ROWS, at):
        if (window.quality[before, column] | window.quality[before - 1, column]) & NOT_MOTION == 0:
            steps[count] = abs(window.samples[before, column] - window.samples[before - 1, column])
            count += 1
    return _nth_largest(steps, count - count // 2) if count else np.nan


@compiled
def _check_flatlines(sensors: Records, channels: Records, window: Window, at: int, hindsight: int) -> None:
    """Flag the channels that hold one value while the structure moves, or that froze in mid-motion."""
    logger_hangs = _logger_hangs(sensors, channels, window, at)
    motions = np.full(len(FLATLINE_ROWS), np.nan)
    for column in range(len(sensors)):
        sensor, channel = sensors[column], channels[column]
        if channel.repeated < FLATLINE_ROWS[0] - 1:
            continue
        if not window.quality[at - 1, column] & FLATLINE:
            is_stuck = logger_hangs and not math.isnan(sensor.flatline_motion[0])
            for number, length in enumerate(FLATLINE_ROWS):
                if channel.repeated >= length - 1 and not math.isnan(sensor.flatline_motion[number]):
                    if math.isnan(motions[number]):
                        motions[number] = _recent_motion(sensors, window, at, length)
                    steep = STEEP_QUANTA * _quantum(sensor, channel) / sensor.std
                    is_stuck |= motions[number] > max(sensor.flatline_motion[number], steep)
            if not is_stuck:
                continue
            for before in range(at - min(channel.repeated, hindsight), at):
                window.quality[before, column] |= FLATLINE
        window.quality[at, column] |= FLATLINE | UNUSABLE


@compiled
def _logger_hangs(sensors: Records, channels: Records, window: Window, at: int) -> bool:
    """A logger that hangs repeats its last row. Most channels then stop at once, steeply, and not at rest."""
    live = stopped = 0
    for column in range(len(sensors)):
        sensor, channel, value = sensors[column], channels[column], window.samples[at, column]
        if not sensor.never_rests or window.quality[at, column] & NO_READING:
            continue
        live += 1
        before = at - FLATLINE_ROWS[0]
        if channel.repeated == FLATLINE_ROWS[0] - 1 and not window.quality[before, column] & NO_READING:
            step = abs(value - window.samples[before, column])
            is_at_rest = abs(value - sensor.median) < (sensor.motion_scale if value == 0 else step / 4)
            stopped += step >= STEEP_QUANTA * _quantum(sensor, channel) and not is_at_rest
    return stopped > max(live / 2, 1)


@compiled
def _quantum(sensor: Record, channel: Record) -> float:
    return float(max(sensor.quantum, channel.smallest_step) if channel.smallest_step < np.inf else sensor.quantum)


@compiled
def _recent_motion(sensors: Records, window: Window, at: int, length: int) -> float:
    ranges = np.full(len(sensors), np.nan)
    for column in range(len(sensors)):
        low, high = np.inf, -np.inf
        for before in range(at + 1 - length, at + 1):
            if not window.quality[before, column] & NOT_MOTION:
                low, high = min(low, window.samples[before, column]), max(high, window.samples[before, column])
        if low <= high:
            ranges[column] = (high - low) / sensors[column].motion_scale
    return _motion(ranges)


@compiled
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
    return _nth_largest(ranges, max(live // 4, 2 if live > 3 else 1))


@compiled
def _nth_largest(values: Floats, rank: int) -> float:
    """It overwrites the larger values. For these few, that is quicker to compile and to run than a sort."""
    for _ in range(rank - 1):
        values[values.argmax()] = -np.inf
    return float(values.max())
