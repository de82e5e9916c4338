"""The residual test: how far each channel is from what the others imply over one interval, against its tolerance."""

import math

import numpy as np

from vsensor.engine import fir
from vsensor.engine.compiler import Record, allocating, compiled, compiled_sums
from vsensor.engine.offsets import drift_variances
from vsensor.engine.parameters import INTERVAL, SLOW_INTERVALS, Parameters
from vsensor.engine.results import Floats, Records
from vsensor.engine.state import Stored

# Half of an interval's rows are compared, at no even spacing, which would hide some frequencies.
PROBES = np.array([row + row.bit_count() % 2 for row in range(0, INTERVAL, 2)])
_IS_PROBE = np.isin(np.arange(INTERVAL), PROBES).astype(float)
_LEAST_ERROR = 0.03  # Of the motion's RMS. Less is never a disagreement, however exact training was.
# Of training's RMS: the least bias from a stream's own baseline, and from training's before the stream has one.
_LEAST_BIAS, _LEAST_FIRST_BIAS = 0.1, 1.0
_DRIFT_SIGMAS = 5


@compiled
def probe(parameters: Parameters, found: fir.Filter, signals: Floats, at: int, outputs: Floats) -> None:
    """Fill the rows of (expert, target, row) `outputs` that are compared, in the interval that begins at `at`."""
    fir.apply(found.weights, signals, at - parameters.settings[0].fir_history, PROBES, outputs)


@allocating
def compare(found: fir.Filter, series: Floats, at: int, outputs: Floats, residuals: Records) -> None:
    """Set each channel's residual in the interval that begins at `at`, by the expert that suits the references best."""
    experts, width = found.errors.shape
    means, variances = np.empty((2, experts, width))
    best, least_misfit = 0, np.inf
    for expert in range(experts):
        misfit = 0.0
        for column, target in enumerate(found.targets):
            mean, variance = _moments(series[column, at : at + INTERVAL], outputs[expert, column])
            means[expert, column], variances[expert, column] = mean, variance
            if target.is_reference and target.is_determined:
                misfit += math.log(variance + 1e-30)
        if misfit < least_misfit:
            best, least_misfit = expert, misfit

    own_variances, neighbours_variances = np.empty((2, width))
    nothing = np.zeros(INTERVAL, np.float32)
    for column, residual in enumerate(residuals):
        residual.expert = best
        residual.own_mean, own_variances[column] = _moments(series[column, at : at + INTERVAL], nothing)
        implied = residual.implied_variance = _moments(outputs[best, column], nothing)[1] + 1e-30
        residual.mean = means[best, column]
        residual.variance = variances[best, column]
        residual.gain_error = (own_variances[column] - implied - residual.variance) ** 2 / (4 * implied)  # Cosine law.
    fir.multiply(own_variances, found.shares, neighbours_variances)
    for column, residual in enumerate(residuals):
        residual.level = (residual.implied_variance + neighbours_variances[column]) / 2


@allocating
def test(parameters: Parameters, stored: Stored, found: fir.Filter, interval: int, residuals: Records) -> None:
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
            gain = found.static_gains[residual.expert, other, column]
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


@compiled_sums
def _moments(values: Floats, subtracted: Floats) -> tuple[float, float]:
    """The mean and the variance of a difference, over the rows that are compared."""
    first = np.float64(values[0]) - subtracted[0]  # Sums about one of the values lose no digits to a large mean.
    total = squares = 0.0
    for row in range(INTERVAL):
        difference = (np.float64(values[row]) - subtracted[row] - first) * _IS_PROBE[row]
        total += difference
        squares += difference**2
    mean = total / len(PROBES)
    return first + mean, max(squares / len(PROBES) - mean**2, 0.0)
