"""Estimates and their variances, from the experts' filters. docs/adaptive.md explains the method.

What a stream learns is updated at the end of each interval, from sums over its rows. So how rows are cut changes
nothing, and an interval in which nothing is measured does nothing.
"""

import math

import numpy as np

from vsensor.engine import fir
from vsensor.engine.compiler import Record, compiled
from vsensor.engine.offsets import follow_offsets, unknown_offset
from vsensor.engine.parameters import INTERVAL, PEAK_TAPS, Parameters
from vsensor.engine.results import MISSING, VIRTUAL, Flags, Floats, Records
from vsensor.engine.state import MISMATCH, Stored, Window

_GATE_RATE = 0.5  # The weight of the newest interval.
_INFLATION_RATE = 0.4
# Quiet neighbours prove less than noisy ones, so the band narrows only so far.
_LEAST_INFLATION, _MOST_INFLATION = 0.25, 1e6
# The healthy channels show little of what a changed structure or load does at a failed one. So under a mismatch,
# sigma is multiplied by the first of these, and the second is the share of the motion's RMS that is added.
_MISMATCH_WIDTH, _MISMATCH_ERROR = 2, 0.25
_CANCELLATION = 1e6  # A running sum is taken anew when a term this much larger than the rest leaves it.


@compiled
def estimate(
    parameters: Parameters,
    stored: Stored,
    window: Window,
    found: fir.Filter,
    healthy: Flags,
    first: int,
    fir_outputs: Floats,
    cells: Records,
) -> None:
    """Fill the (row, channel) `cells` of one run from the row `first` on. Where there is an estimate, it is VIRTUAL.

    The `healthy` channels' errors are added to the interval's sums.
    """
    settings, channels, signals = parameters.settings[0], stored.channels, window.signals
    history, taps = settings.fir_history, settings.fir_history + 1 + settings.fir_lookahead
    start, width = first - history - window.start, len(channels)
    is_padded = _is_padded(parameters, stored, first)
    outputs = fir_outputs[first % INTERVAL :][: len(cells)]
    fir.apply(found.weights, signals, np.arange(start, start + len(cells)), outputs)

    shifts = _shifts(stored, found)
    errors, inflations, offset_variances = _variance_terms(parameters, stored, found)
    sums, squares, powers, levels = np.zeros((4, width))
    for column in range(width):
        sums[column], squares[column] = _moments(signals, start, taps, column)

    for row in range(len(cells)):
        oldest = start + row
        for column in range(width):
            if row:
                leaving, entering = (
                    np.float64(signals[oldest - 1, column]),
                    np.float64(signals[oldest + taps - 1, column]),
                )
                sums[column] += entering - leaving
                squares[column] += entering**2 - leaving**2
                if leaving**2 > _CANCELLATION * squares[column]:
                    sums[column], squares[column] = _moments(signals, oldest, taps, column)
            centre = channels[column].centre
            powers[column] = max((squares[column] - 2 * centre * sums[column]) / taps + centre**2, 0)
        fir.multiply(powers, found.shares, levels)

        for column in range(width):
            model, channel, level = parameters.error_models[column], channels[column], levels[column]
            value = 0.0
            for expert in range(len(shifts)):
                value += stored.experts[expert].gate * (outputs[row, expert, column] + shifts[expert, column])
            # The experts' disagreement and the offset's uncertainty add to the error that training measured.
            other_variance = offset_variances[column]
            for expert in range(len(shifts)):
                deviation = outputs[row, expert, column] + shifts[expert, column] - value
                other_variance += stored.experts[expert].gate * deviation**2
            expected = errors[column] * (model.floor + level)
            variance = expected * inflations[column] + other_variance * max(model.widen, 1)

            if healthy[column] and not is_padded:
                own = signals[oldest + history, column]
                channel.count += 1
                channel.signal_sum += own
                channel.error_ratio_sum += (own - value) ** 2 / (expected + other_variance)
                for expert in range(len(shifts)):
                    residual = own - (outputs[row, expert, column] + shifts[expert, column])
                    stored.outputs[expert, column].residual_sum += residual
                    stored.outputs[expert, column].square_sum += residual**2

            target = found.targets[column]
            if stored.findings[MISMATCH]:
                variance = variance * _MISMATCH_WIDTH**2 + _MISMATCH_ERROR**2 * level
            if is_padded:  # Repeated rows are not what happened: they are noise as strong as the motion.
                variance += level * (1 + target.noise_gain)
            if model.peak_slot >= 0:
                motion = value - stored.outputs[0, column].offset if target.is_determined else 0
                correction = _peak_correction(model, stored.peaks[model.peak_slot], first + row, motion)
                value += correction
                variance += (correction / 2) ** 2  # Training has few peaks to learn from.
            sensor, cell = parameters.sensors[column], cells[row, column]
            cell.estimate = value * sensor.std + sensor.mean
            cell.sigma = math.sqrt(variance) * sensor.std
            cell.source = VIRTUAL if target.is_determined else MISSING


@compiled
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


@compiled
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


@compiled
def _shifts(stored: Stored, found: fir.Filter) -> Floats:
    """(expert, target): what turns filter(references) into offset + filter(references - centres)."""
    centres = np.array([channel.centre for channel in stored.channels])
    shifts = np.empty(stored.outputs.shape)
    for expert in range(len(shifts)):
        fir.multiply(centres, found.static_gains[expert], shifts[expert])
        for column in range(len(centres)):
            shifts[expert, column] = stored.outputs[expert, column].offset - shifts[expert, column]
    return shifts


@compiled
def _variance_terms(parameters: Parameters, stored: Stored, found: fir.Filter) -> tuple[Floats, Floats, Floats]:
    """For each channel: its error at a level of 1, what its references' errors inflate that by, and its offset's."""
    errors, inflations, offset_variances = np.zeros((3, len(stored.channels)))
    fir.multiply(np.array([channel.inflation for channel in stored.channels]), found.shares, inflations)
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
def _moments(signals: Floats, start: int, taps: int, column: int) -> tuple[float, float]:
    """The sum of one channel's window, and that of its squares."""
    total = squares = 0.0
    for at in range(start, start + taps):
        total += signals[at, column]
        squares += np.float64(signals[at, column]) ** 2
    return total, squares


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
