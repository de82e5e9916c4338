"""The residual test: how far each channel is from what the others imply over one interval, against its tolerance."""

import math

import numpy as np

from vsensor.engine import fir
from vsensor.engine.compiler import Record, compiled
from vsensor.engine.offsets import drift_variances
from vsensor.engine.parameters import INTERVAL, SLOW_INTERVALS, Parameters
from vsensor.engine.results import Floats, Records
from vsensor.engine.state import Stored

# Half of an interval's rows are compared, at no even spacing, which would hide some frequencies.
PROBES = np.array([row + row.bit_count() % 2 for row in range(0, INTERVAL, 2)])
_LEAST_ERROR = 0.03  # Of the motion's RMS. Less is never a disagreement, however exact training was.
# Of training's RMS: the least bias from a stream's own baseline, and from training's before the stream has one.
_LEAST_BIAS, _LEAST_FIRST_BIAS = 0.1, 1.0
_DRIFT_SIGMAS = 5

# Of standardised signals. "Implied" is what the other channels imply of this one.
RESIDUAL = np.dtype(
    [
        ("variance", "f8"),
        ("gain_error", "f8"),  # The part of the variance that a wrong gain explains.
        ("mean", "f8"),
        ("own_mean", "f8"),
        ("implied_variance", "f8"),
        ("level", "f8"),  # How strong the motion about the channel is, as a variance.
        # The rest is set by `test`. A ratio is a squared error over its tolerance.
        ("bias", "f8"),  # The mean, against the baselines.
        ("bias_variance", "f8"),  # What the baselines' own uncertainty brings to that.
        ("bias_ratio", "f8"),
        ("total_ratio", "f8"),  # The larger of that and the variance's.
        ("ratio", "f8"),  # The larger of that and the gain's.
    ]
)


@compiled
def probe(parameters: Parameters, found: fir.Filter, signals: Floats, at: int) -> Floats:
    """(probe, expert, target): the filters' outputs in the interval that begins at the row `at` of `signals`."""
    outputs = np.empty((len(PROBES), *found.errors.shape), np.float32)
    starts = PROBES.copy()
    for number in range(len(starts)):
        starts[number] += at - parameters.settings[0].fir_history
    fir.apply(found.weights, signals, starts, outputs)
    return outputs


@compiled
def compare(found: fir.Filter, signals: Floats, at: int, outputs: Floats) -> tuple[Records, int]:
    """Each channel's residual, by the expert whose `outputs` suit the references best, and that expert."""
    experts, width = found.errors.shape
    values = np.empty(len(PROBES))
    means, variances = np.empty((2, experts, width))
    best, least_misfit = 0, np.inf
    for expert in range(experts):
        misfit = 0.0
        for column, target in enumerate(found.targets):
            for number, row in enumerate(PROBES):
                values[number] = np.float64(signals[at + row, column]) - outputs[number, expert, column]
            means[expert, column], variances[expert, column] = _mean_and_variance(values)
            if target.is_reference and target.is_determined:
                misfit += math.log(variances[expert, column] + 1e-30)
        if misfit < least_misfit:
            best, least_misfit = expert, misfit

    residuals: Records = np.zeros(width, RESIDUAL)
    own_variances, neighbours_variances = np.empty((2, width))
    for column, residual in enumerate(residuals):
        for number, row in enumerate(PROBES):
            values[number] = signals[at + row, column]
        residual.own_mean, own_variances[column] = _mean_and_variance(values)
        for number in range(len(PROBES)):
            values[number] = outputs[number, best, column]
        implied = residual.implied_variance = _mean_and_variance(values)[1] + 1e-30
        residual.mean = means[best, column]
        residual.variance = variances[best, column]
        residual.gain_error = (own_variances[column] - implied - residual.variance) ** 2 / (4 * implied)  # Cosine law.
    fir.multiply(own_variances, found.shares, neighbours_variances)
    for column, residual in enumerate(residuals):
        residual.level = (residual.implied_variance + neighbours_variances[column]) / 2
    return residuals, best


@compiled
def test(
    parameters: Parameters, stored: Stored, found: fir.Filter, expert: int, interval: int, residuals: Records
) -> None:
    """Set the biases and ratios of an interval's residuals."""
    has_drift, width = parameters.settings[0].has_drift, len(residuals)
    departures, own_drifts, lone_drifts, shared_departures, leaked_drifts = np.zeros((5, width))
    for column, channel in enumerate(stored.channels):
        departures[column] = (residuals[column].own_mean - channel.baseline) ** 2
        if has_drift:
            is_new = channel.baseline_age == 0
            age = 0.0 if is_new else min(channel.baseline_age, SLOW_INTERVALS) + interval - channel.baseline_left_at
            own_drifts[column], lone_drifts[column] = drift_variances(parameters.error_models[column], age, is_new)
    fir.multiply(departures, found.shares, shared_departures)
    # With every reference, a filter cancels the drift that channels share. With fewer it lets some through.
    fir.multiply(lone_drifts, found.drift_leaks, leaked_drifts)

    for column, residual in enumerate(residuals):
        channel = stored.channels[column]
        residual.bias = residual.mean - channel.baseline
        residual.bias_variance = channel.baseline_variance
        for other in range(width):
            gain = found.static_gains[expert, other, column]
            residual.bias += gain * stored.channels[other].baseline
            residual.bias_variance += gain**2 * stored.channels[other].baseline_variance

        slack = _LEAST_BIAS**2
        if channel.baseline_age == 0:  # Where offsets drift, a new stream's may be anything.
            slack = np.inf if has_drift else _LEAST_FIRST_BIAS**2
        slack += 4 * residual.bias_variance
        # What the neighbours share of a slow change is known no better than their vibration.
        slack += 9 * max(found.errors[0, column], 0.01) * shared_departures[column]
        slack += _DRIFT_SIGMAS**2 * (own_drifts[column] + leaked_drifts[column])

        model, growth = parameters.error_models[column], found.targets[column].error_growth
        residual.bias_ratio = residual.bias**2 / (_tolerance(model, 2, residual.level, growth) + slack)
        residual.total_ratio = max(
            residual.variance / _tolerance(model, 0, residual.level, growth), residual.bias_ratio
        )
        residual.ratio = max(residual.gain_error / _tolerance(model, 1, residual.level, growth), residual.total_ratio)


@compiled
def _tolerance(model: Record, kind: int, level: float, error_growth: float) -> float:
    """Beyond training's levels of motion the more lenient guess holds: a noise floor below, and a share above."""
    floor, gain, bend, lowest, highest = model.tolerances[kind]
    known_level = min(max(level, lowest), highest)
    allowed = (floor + known_level * (gain + known_level * bend)) * max(level / highest, 1)
    return float(max(allowed * error_growth, _LEAST_ERROR**2 * level))


@compiled
def _mean_and_variance(values: Floats) -> tuple[float, float]:
    total = squares = 0.0
    for value in values:
        total += value
    mean = total / len(values)
    for value in values:
        squares += (value - mean) ** 2
    return mean, squares / len(values)
