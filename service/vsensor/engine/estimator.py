"""Estimates and their variances, from the experts' filters. docs/adaptive.md explains the method.

What a stream learns is updated at the end of each interval, from sums over its rows. So how rows are cut changes
nothing, and an interval in which nothing is measured does nothing.
"""

import math

import numpy as np

from vsensor.engine import fir
from vsensor.engine.compiler import Record, allocating, compiled, compiled_sums
from vsensor.engine.offsets import follow_offsets, unknown_offset
from vsensor.engine.parameters import INTERVAL, PEAK_TAPS, Parameters
from vsensor.engine.results import MISSING, VIRTUAL, Flags, Floats, Records
from vsensor.engine.scratch import Scratch
from vsensor.engine.state import MISMATCH, Stored
from vsensor.engine.window import Window

_ROWS = np.arange(INTERVAL)
_GATE_RATE = 0.5  # The weight of the newest interval.
_INFLATION_RATE = 0.4
# Quiet neighbours prove less than noisy ones, so the band narrows only so far.
_LEAST_INFLATION, _MOST_INFLATION = 0.25, 1e6
# The healthy channels show little of what a changed structure or load does at a failed one. So under a mismatch,
# sigma is multiplied by the first of these, and the second is the share of the motion's RMS that is added.
_MISMATCH_WIDTH, _MISMATCH_ERROR = 2, 0.25
_CANCELLATION = 1e6  # A running sum is taken anew when a term this much larger than the rest leaves it.


@allocating
def estimate(
    parameters: Parameters,
    stored: Stored,
    scratch: Scratch,
    window: Window,
    found: fir.Filter,
    first: int,
    cells: Records,
) -> None:
    """Fill the (row, channel) `cells` of one run from the row `first` on. Where there is an estimate, it is VIRTUAL.

    The healthy channels' errors are added to the interval's sums.
    """
    settings, rows = parameters.settings[0], slice(first % INTERVAL, first % INTERVAL + len(cells))
    at = first - window.start
    fir.apply(found.weights, window.signals, at - rows.start - settings.fir_history, _ROWS[rows], scratch.fir_outputs)
    levels = _levels(parameters, stored, window, found, at, len(cells))
    shifts = _shifts(stored, found)
    errors, inflations, offset_variances = _variance_terms(parameters, stored, found)
    is_padded = _is_padded(parameters, stored, first)

    values, other_variances, expected, variances = np.empty((4, len(cells)))
    for column, model in enumerate(parameters.error_models):
        level, target = levels[column], found.targets[column]
        # The experts' disagreement and the offset's uncertainty add to the error that training measured.
        _mix(
            stored.experts, scratch.fir_outputs, column, rows, shifts, offset_variances[column], values, other_variances
        )
        error, floor, inflation, widen = errors[column], model.floor, inflations[column], max(model.widen, 1)
        for row in range(len(values)):
            calibrated = error * (floor + level[row])
            expected[row] = calibrated + other_variances[row]
            variances[row] = calibrated * inflation + other_variances[row] * widen

        if scratch.healthy[column] and not is_padded:
            own = window.series[column, at : at + len(cells)]
            _add_errors(stored.channels[column], own, values, expected)
            for expert in range(len(shifts)):
                outputs = scratch.fir_outputs[expert, column][rows]
                _add_residuals(stored.outputs[expert, column], own, outputs, shifts[expert, column])

        if stored.findings[MISMATCH]:
            for row in range(len(values)):
                variances[row] = variances[row] * _MISMATCH_WIDTH**2 + _MISMATCH_ERROR**2 * level[row]
        if is_padded:  # Repeated rows are not what happened: they are noise as strong as the motion.
            fir.add_scaled(variances, 1 + target.noise_gain, level)
        if model.peak_slot >= 0:
            for row in range(len(values)):
                motion = values[row] - stored.outputs[0, column].offset if target.is_determined else 0
                correction = _peak_correction(model, stored.peaks[model.peak_slot], first + row, motion)
                values[row] += correction
                variances[row] += (correction / 2) ** 2  # Training has few peaks to learn from.
        _write(parameters.sensors[column], values, variances, target.is_determined, cells[:, column])


@compiled
def _mix(
    experts: Records,
    fir_outputs: Floats,
    column: int,
    rows: slice,
    shifts: Floats,
    least_variance: float,
    means: Floats,
    variances: Floats,
) -> None:
    """Fill `means` and `variances` with those of one channel's experts, weighed by the gate."""
    for row in range(len(means)):
        means[row] = 0
        variances[row] = least_variance
    for expert in range(len(experts)):
        gate, shift, outputs = experts[expert].gate, shifts[expert, column], fir_outputs[expert, column][rows]
        for row in range(len(means)):
            means[row] += gate * (outputs[row] + shift)
    for expert in range(len(experts)):
        gate, shift, outputs = experts[expert].gate, shifts[expert, column], fir_outputs[expert, column][rows]
        for row in range(len(means)):
            variances[row] += gate * (outputs[row] + shift - means[row]) ** 2


@compiled_sums
def _add_errors(channel: Record, own: Floats, values: Floats, expected: Floats) -> None:
    signal_sum = ratio_sum = 0.0
    for row in range(len(own)):
        signal_sum += own[row]
        ratio_sum += (own[row] - values[row]) ** 2 / expected[row]
    channel.count += len(own)
    channel.signal_sum += signal_sum
    channel.error_ratio_sum += ratio_sum


@compiled_sums
def _add_residuals(output: Record, own: Floats, outputs: Floats, shift: float) -> None:
    total = squares = 0.0
    for row in range(len(own)):
        residual = own[row] - (outputs[row] + shift)
        total += residual
        squares += residual**2
    output.residual_sum += total
    output.square_sum += squares


@compiled
def _write(sensor: Record, values: Floats, variances: Floats, is_determined: bool, cells: Records) -> None:
    mean, std, source = sensor.mean, sensor.std, VIRTUAL if is_determined else MISSING
    for row in range(len(values)):
        cell = cells[row]
        cell.estimate = values[row] * std + mean
        cell.sigma = math.sqrt(np.float32(variances[row])) * std
        cell.source = source


@allocating
def _levels(parameters: Parameters, stored: Stored, window: Window, found: fir.Filter, at: int, count: int) -> Floats:
    """(target, row): the level of motion, which is the references' mean square about their centres in each window."""
    settings, width = parameters.settings[0], len(stored.channels)
    taps = settings.fir_history + 1 + settings.fir_lookahead
    powers = np.zeros((count + fir.LANES // width + 1, width), np.float32)
    for column, channel in enumerate(stored.channels):
        if found.targets[column].is_reference:
            _mean_squares(
                window.series[column, at - settings.fir_history :], channel.centre, taps, powers[:count, column]
            )
    levels = np.empty((1, width, count), np.float32)
    fir.apply(found.level_weights, powers, 0, _ROWS[:count], levels)
    return levels.reshape(width, count)


@compiled
def _mean_squares(series: Floats, centre: float, taps: int, means: Floats) -> None:
    """Fill `means` for the windows of `taps` rows that begin at each row."""
    total, entering = _sum_of_squares(series[:taps], centre), series[taps:]
    means[0] = total / taps
    later = means[1:]
    for row in range(len(later)):
        leaving = (series[row] - centre) ** 2
        total += (entering[row] - centre) ** 2 - leaving
        if leaving > _CANCELLATION * total:
            total = _sum_of_squares(series[row + 1 : row + 1 + taps], centre)
        later[row] = total * (1 / taps)


@compiled_sums
def _sum_of_squares(values: Floats, centre: float) -> float:
    total = 0.0
    for at in range(len(values)):
        total += (values[at] - centre) ** 2
    return total


@allocating
def learn(parameters: Parameters, stored: Stored, found: fir.Filter, healthy: Flags, row: int) -> None:
    """Update the inflation, gate and offsets from the sums, and clear those. The arguments are of the next row."""
    for channel in stored.channels:
        ratio = min(max(channel.error_ratio_sum / max(channel.count, 1), _LEAST_INFLATION), _MOST_INFLATION)
        channel.inflation *= (ratio / channel.inflation) ** (_INFLATION_RATE * channel.count / INTERVAL)

    means, variances = np.empty((2, *stored.outputs.shape))
    for expert in range(len(means)):
        for column, channel in enumerate(stored.channels):
            output, count = stored.outputs[expert, column], max(channel.count, 1)
            means[expert, column] = output.residual_sum / count
            variances[expert, column] = max(output.square_sum / count - means[expert, column] ** 2, 0)
            output.residual_sum = output.square_sum = 0
    if len(stored.experts) > 1:
        _update_gate(parameters, stored, variances)
    if parameters.settings[0].follow_rate:
        is_padded = _is_padded(parameters, stored, row)
        follow_offsets(parameters, stored, found, healthy, is_padded, means, variances[0], row // INTERVAL)

    for channel in stored.channels:
        channel.count = channel.signal_sum = channel.error_ratio_sum = 0
    stored.stream[0].interval = row // INTERVAL


@allocating
def _update_gate(parameters: Parameters, stored: Stored, variances: Floats) -> None:
    """Weigh the experts by the likelihood of the references' residuals, whatever their offsets and scales."""
    misfits = np.zeros(len(stored.experts))
    total = most = 0.0
    for column, channel in enumerate(stored.channels):
        if parameters.error_models[column].is_reference and channel.count > 1:
            evidence = (channel.count - 1) / INTERVAL
            total += evidence
            most = max(most, evidence)
            for expert in range(len(misfits)):
                misfits[expert] += evidence * math.log(variances[expert, column] + 1e-30)
    if total == 0:
        return
    least_cost = np.inf
    for number, expert in enumerate(stored.experts):
        expert.misfit += _GATE_RATE * most * (misfits[number] / total - expert.misfit)
        least_cost = min(least_cost, expert.misfit + parameters.handicaps[number])
    all_odds = 0.0
    for number, expert in enumerate(stored.experts):
        cost = expert.misfit + parameters.handicaps[number]
        expert.gate = math.exp(parameters.settings[0].sharpness * (least_cost - cost))
        all_odds += expert.gate
    for expert in stored.experts:
        expert.gate /= all_odds


@compiled
def _is_padded(parameters: Parameters, stored: Stored, row: int) -> bool:
    settings, stream = parameters.settings[0], stored.stream[0]
    return bool(row - settings.fir_history < stream.first_row or row + settings.fir_lookahead >= stream.end_row)


@allocating
def _shifts(stored: Stored, found: fir.Filter) -> Floats:
    """(expert, target): what turns filter(references) into offset + filter(references - centres)."""
    centres = np.empty(len(stored.channels))
    for column, channel in enumerate(stored.channels):
        centres[column] = channel.centre
    shifts = np.empty(stored.outputs.shape)
    for expert in range(len(shifts)):
        fir.multiply(centres, found.static_gains[expert], shifts[expert])
        for column in range(len(centres)):
            shifts[expert, column] = stored.outputs[expert, column].offset - shifts[expert, column]
    return shifts


@allocating
def _variance_terms(parameters: Parameters, stored: Stored, found: fir.Filter) -> tuple[Floats, Floats, Floats]:
    """For each channel: its error at a level of 1, what its references' errors inflate that by, and its offset's."""
    errors, inflations, offset_variances = np.zeros((3, len(stored.channels)))
    for column, channel in enumerate(stored.channels):
        fir.add_scaled(inflations, channel.inflation, found.shares[column])
    for column, model in enumerate(parameters.error_models):
        for expert in range(len(stored.experts)):
            errors[column] += model.gain * stored.experts[expert].gate * found.errors[expert, column]
        inflations[column] *= model.widen
        if parameters.settings[0].follow_rate:
            lost_share = found.targets[column].lost_drift_share
            offset_variances[column] = unknown_offset(
                model, stored.channels[column], stored.stream[0].interval, lost_share
            )
    return errors, inflations, offset_variances


@compiled
def _peak_correction(model: Record, recent: Floats, row: int, motion: float) -> float:
    """What a linear filter misses at large peaks, as where steel yields: a dead zone on its output, then a filter.

    Its input is the channel's own estimate, so it serves for any set of failures, and does nothing in lesser motion.
    """
    recent[row % len(recent)] = motion - min(max(motion, -model.peak_threshold), model.peak_threshold)
    correction = 0.0
    for tap in range(PEAK_TAPS):
        correction += model.peak_weights[tap] * recent[(row - tap * model.peak_stride) % len(recent)]
    return correction
