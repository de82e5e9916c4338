"""Following each channel's offset while it is healthy, and saying how much of it is unknown once it is not.

An estimate is offset + filter(references - centres).
"""

import math

import numpy as np

from vsensor.engine import fir
from vsensor.engine.compiler import Record, allocating, compiled
from vsensor.engine.parameters import INTERVAL, SLOW_INTERVALS, Parameters
from vsensor.engine.results import Flags, Floats
from vsensor.engine.state import Stored


@allocating
def follow_offsets(
    parameters: Parameters,
    stored: Stored,
    found: fir.Filter,
    healthy: Flags,
    is_padded: bool,
    means: Floats,
    variances: Floats,
    interval: int,
) -> None:
    """End an interval whose residuals had these (expert, channel) means, and the first expert's these variances.

    The other arguments are of the first row of the `interval` that follows.
    """
    settings, ended = parameters.settings[0], stored.stream[0].interval
    rates, slow_rates, moves = np.zeros((3, len(stored.channels)))
    for column, channel in enumerate(stored.channels):
        # An interval whose residual swings widely, as in an earthquake or at a spike, says little about an offset.
        weight = channel.count / INTERVAL / (1 + variances[column])
        channel.offset_weight += weight
        plain_rate = 1 / max(channel.offset_weight, 1e-3)  # That of a plain mean, until there is enough to forget.
        rate = rates[column] = weight * max(settings.follow_rate, plain_rate)
        slow_rates[column] = weight * max(1 / SLOW_INTERVALS, plain_rate)
        channel.offset_variance = (1 - rate) ** 2 * channel.offset_variance + (rate * means[0, column]) ** 2
        if ended < 0:
            channel.offset_left_at = interval
        elif channel.count:
            channel.offset_left_at = ended + 1
        if healthy[column] and not is_padded:
            centre_rate = rate if settings.follows_centres else weight * settings.follow_rate
            moves[column] = centre_rate * (channel.signal_sum / max(channel.count, 1) - channel.centre)

    # Adding the filters' response to the centres' moves leaves the estimates as they were. A failed channel is denied
    # it if its neighbours' drift is not its own, or if most of those that share it have failed too.
    responses = np.empty(len(moves))
    for expert in range(len(stored.experts)):
        fir.multiply(moves, found.static_gains[expert], responses)
        for column, channel in enumerate(stored.channels):
            model, output = parameters.error_models[column], stored.outputs[expert, column]
            was_followed = channel.count > 0
            own_move, shared_move = rates[column] * means[expert, column], 0.0
            if model.shares_drift and found.targets[column].lost_drift_share < 0.5:
                shared_move = responses[column]
            elif was_followed:
                own_move += responses[column]
            output.offset += own_move + shared_move
            if expert == 0:
                channel.centre += moves[column] if was_followed else shared_move

            # While it is not followed, an offset returns to its usual value.
            output.unusual_offset = (output.unusual_offset + own_move) * (1 - slow_rates[column])
            not_followed = interval - ended - (1 if was_followed else 0)
            if not_followed:
                fading = output.unusual_offset * (1 - (1 - model.reversion) ** float(not_followed))
                output.offset -= fading
                output.unusual_offset -= fading


@compiled
def unknown_offset(model: Record, channel: Record, interval: int, lost_drift_share: float) -> float:
    """The variance of a channel's offset, given the time since it was last followed."""
    usual, alone = drift_variances(model, interval - channel.offset_left_at, channel.offset_weight == 0)
    return float(usual + channel.offset_variance + lost_drift_share**2 * max(alone - usual, 0))


@compiled
def drift_variances(model: Record, intervals: float, never_followed: bool) -> tuple[float, float]:
    """How far an offset drifts in some time: with the channels that share its drift, and without."""
    octave = math.log2(intervals + 1)
    below, share = int(octave), octave % 1
    usual = model.drift[0, below] + (model.drift[0, below + 1] - model.drift[0, below]) * share
    alone = model.drift[1, below] + (model.drift[1, below + 1] - model.drift[1, below]) * share
    return usual + model.unknown_drift[0] * never_followed, alone + model.unknown_drift[1] * never_followed


def restart_offsets(stored: Stored, variances: Floats) -> None:
    """Go back to the channels' slow baselines: what the offsets have followed lately was one sensor's bias."""
    channels, outputs = stored.channels, stored.outputs
    outputs["offset"] = channels["centre"] = channels["baseline"]
    outputs["unusual_offset"] = 0
    channels["offset_variance"] = variances
    channels["offset_left_at"] -= np.minimum(channels["offset_weight"], SLOW_INTERVALS)
    # The interval that has just ended had the bias too, so nothing is learnt from it.
    channels["count"] = channels["signal_sum"] = channels["error_ratio_sum"] = 0
    outputs["residual_sum"] = outputs["square_sum"] = 0
