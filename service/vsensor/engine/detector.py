"""The fault detector: which channels are suspect, and which alerts hold. Each interval decides for the next."""

import math

import numpy as np

from vsensor.engine import fir
from vsensor.engine.compiler import Record, allocating, compiled
from vsensor.engine.parameters import INTERVAL, SLOW_INTERVALS, Parameters
from vsensor.engine.quality import NOT_MOTION
from vsensor.engine.results import Flags, Records
from vsensor.engine.scratch import Scratch
from vsensor.engine.state import MISMATCH, STRONG_MOTION, Stored
from vsensor.engine.window import Window

_CUSUM_LIMIT = 1.5  # The sum of a channel's log ratios, each counting at most 1, at which the fault is looked for.
_SCORE_KEPT = 0.9  # What an interval in which all agree leaves of the isolation scores.
_AGREEING_INTERVALS, _MOST_BACK_OFF = 8, 5
_STRONGER = 1.5  # Times the largest range in training, on two channels.
_UNEXPLAINED_LIMIT = 6  # In intervals with a ratio of 4. A larger one counts for up to 1.5, and a calm one for -0.5.
_LOST_MOTION_MARGIN = 10  # About what a fitted tolerance is over the mean squared error.
_QUIET_INTERVALS = 16  # These clear an alert.
_TRUSTED_RATE = 0.25  # At which the baseline follows a channel that the operator vouches for.


@allocating
def survey(parameters: Parameters, stored: Stored, window: Window, first: int, surveyed: Records) -> Flags:
    """Set what each channel did in the interval that begins at the row `first`. Returns which were healthy."""
    settings, at = parameters.settings[0], first - window.start
    oldest, newest = at - settings.fir_history, at + INTERVAL - 1 + settings.fir_lookahead
    healthy = np.empty(len(surveyed), np.bool_)
    for column, seen in enumerate(surveyed):
        series = window.series[column, at : at + INTERVAL]
        low, high, total = series[0], series[0], 0.0
        for row in range(INTERVAL):
            low = low if low < series[row] else series[row]
            high = high if high > series[row] else series[row]
            total += series[row]
        seen.mean = total / INTERVAL
        seen.is_usable = window.last_unusable[column, newest] < oldest
        seen.is_healthy = healthy[column] = seen.is_usable and not stored.findings[column]
        seen.shows_motion = True
        if not seen.is_usable:
            for flags in window.quality[at : at + INTERVAL, column]:
                seen.shows_motion &= not flags & NOT_MOTION
        counts = seen.shows_motion and not stored.findings[column]
        seen.strength = (high - low) / parameters.sensors[column].largest_range if counts else 0
        seen.ratio = seen.mismatch = 0
    return healthy


@compiled
def detect(stored: Stored, scratch: Scratch, found: fir.Filter) -> bool:
    """Whether some channel has disagreed for long enough that the faulty one should be looked for."""
    _detect_strong_motion(stored, scratch.survey)
    is_due = False
    for column, channel in enumerate(stored.channels):
        seen, residual = scratch.survey[column], scratch.residuals[column]
        seen.is_judged = seen.is_usable and found.targets[column].is_determined
        if not seen.is_judged:
            continue
        if seen.is_healthy:
            seen.ratio = residual.ratio
            # What only the failed channels showed, such as a higher mode, may be strong while all else is weak.
            lost_motion = _LOST_MOTION_MARGIN * found.targets[column].added_error * max(residual.level, 1)
            if residual.variance > lost_motion or residual.bias_ratio > 1:
                seen.mismatch = residual.ratio
        elif _has_recovered(channel, residual):
            stored.findings[column] = False
            channel.back_off = min(channel.back_off + 1, _MOST_BACK_OFF)
        cusum = channel.cusum + math.log(min(max(seen.ratio, 1 / math.e), math.e))
        channel.cusum = min(max(cusum, 0), 2 * _CUSUM_LIMIT)
        is_due |= cusum >= _CUSUM_LIMIT and seen.ratio > 1
    return is_due


@compiled
def conclude(stored: Stored, scratch: Scratch, found: fir.Filter, is_unexplained: bool) -> None:
    """End an interval. `is_unexplained` if channels disagree, and leaving out no single one ends that."""
    stream = stored.stream[0]
    worst_ratio = worst_mismatch = 0.0
    any_judged = any_cusum = False
    for column, seen in enumerate(scratch.survey):
        worst_ratio = max(worst_ratio, seen.ratio)
        worst_mismatch = max(worst_mismatch, seen.mismatch)
        any_judged |= seen.is_judged
        any_cusum |= stored.channels[column].cusum > 0
    is_calm = worst_ratio <= 1
    stream.began_in_strong_motion = any_cusum and (stream.began_in_strong_motion or stored.findings[STRONG_MOTION])
    for column, channel in enumerate(stored.channels):
        if is_calm and scratch.survey[column].is_judged:
            channel.isolation_score *= _SCORE_KEPT
        if scratch.survey[column].is_healthy:
            channel.back_off *= 1 - 1 / SLOW_INTERVALS

    is_unexplained = is_unexplained and worst_mismatch > 1
    evidence = math.log2(min(worst_mismatch, 8)) / 2 if is_unexplained else -0.5 * any_judged
    stream.unexplained = min(max(stream.unexplained + evidence, 0), _UNEXPLAINED_LIMIT)
    if is_unexplained and (stored.findings[MISMATCH] or stream.unexplained == _UNEXPLAINED_LIMIT):
        stream.mismatch_left = _QUIET_INTERVALS
    else:
        stream.mismatch_left = max(stream.mismatch_left - any_judged, 0)
    stored.findings[MISMATCH] = stream.mismatch_left > 0
    _follow_baselines(stored, scratch, found, is_calm)


@compiled
def _detect_strong_motion(stored: Stored, surveyed: Records) -> None:
    stream = stored.stream[0]
    strong_channels, any_motion = 0, False
    for seen in surveyed:
        strong_channels += seen.strength > _STRONGER
        any_motion |= seen.shows_motion
    if strong_channels >= 2:
        stream.strong_motion_left = _QUIET_INTERVALS
    else:
        stream.strong_motion_left = max(stream.strong_motion_left - any_motion, 0)
    stored.findings[STRONG_MOTION] = stream.strong_motion_left > 0


@compiled
def _has_recovered(channel: Record, residual: Record) -> bool:
    """An interval counts for a suspect channel only if its fault would have shown: at rest, a lost gain does not."""
    error = residual.variance + (residual.bias**2 if residual.bias_ratio >= residual.ratio else 0)
    if residual.ratio >= 1:
        channel.agreeing = 0
    elif 4 * error < channel.fixed_error + channel.relative_error * residual.implied_variance:
        channel.agreeing += 1
    return bool(channel.agreeing >= _AGREEING_INTERVALS * 2**channel.back_off)


@allocating
def _follow_baselines(stored: Stored, scratch: Scratch, found: fir.Filter, is_calm: bool) -> None:
    """Move the baselines towards the interval's means: at first as a plain mean, and slowly unless all agree."""
    width, level = len(stored.channels), 0.0
    for residual in scratch.residuals:
        level += residual.level / width
    weight = 1 / (1 + level)  # Strong motion hides a mean.
    rates, moves, implied_moves = np.zeros((3, width))
    for column, channel in enumerate(stored.channels):
        if not scratch.survey[column].is_healthy:
            continue
        rate = _TRUSTED_RATE if channel.trusted else 1 / SLOW_INTERVALS
        if is_calm:
            channel.baseline_weight += weight
            channel.baseline_age += 1
            rate = max(rate, 1 / max(channel.baseline_weight, 1e-9))
        rates[column] = weight * rate
        moves[column] = rates[column] * (scratch.survey[column].mean - channel.baseline)
        channel.baseline_left_at = scratch.progress[0].judged_until // INTERVAL - 1

    fir.multiply(moves, found.static_gains[0], implied_moves)  # These carry a failed channel's baseline along.
    for column, channel in enumerate(stored.channels):
        move = moves[column] if scratch.survey[column].is_healthy else implied_moves[column]
        channel.baseline += move
        channel.baseline_variance = (1 - rates[column]) ** 2 * channel.baseline_variance + move**2
