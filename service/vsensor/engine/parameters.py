"""A model's constants, as the compiled loops take them.

The dtypes are fixed, and a model's sizes are the arrays' lengths. So one compilation serves every model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vsensor.engine.results import Floats, Records
from vsensor.models.card import Card, Drift, ErrorModel, Sensor

INTERVAL = 64  # Rows. What a stream learns is updated at each multiple of this, and holds until the next.
SLOW_INTERVALS = 2048  # The time constant of a channel's usual level.
CONTEXT = 66  # The rows before a sample that a signal check may read.
FLATLINE_ROWS = (16, 64)  # The two lengths at which a flatline is judged. A coarse converter may need the longer.
RAIL_HORIZONS = (64, 4096)  # The rows for which a candidate for a rail is kept with no sample on it.
PEAK_TAPS, PEAK_REACH = 9, 64  # Of the correction of peaks: its weights, and the most rows that it reads back.
LARGEST_VALID = 1e20  # SCPI instruments send 9.9e37 for an overload, and other loggers float32's largest number.
_JUMP_STRIDES = 5
_DRIFT_OCTAVES = 48

SETTINGS = np.dtype(
    [
        ("lookahead", "i8"),  # The rows by which a result trails the newest sample.
        ("fir_history", "i8"),
        ("fir_lookahead", "i8"),
        ("sharpness", "f8"),  # Of the gate.
        ("follow_rate", "f8"),  # Of the offsets, each interval. Zero if the model follows none.
        ("follows_centres", "?"),  # Whether the references' levels are followed as quickly as the offsets.
        ("has_drift", "?"),
        ("finds_faults", "?"),
    ],
    align=True,
)
# In the channel's own unit. `vsensor.models.card.Sensor` describes what the two share.
SENSOR = np.dtype(
    [
        ("mean", "f8"),
        ("std", "f8"),
        ("motion_scale", "f8"),  # The std, or NaN if the channel never moved, and so says nothing of the motion.
        ("valid_low", "f4"),
        ("valid_high", "f4"),
        ("low", "f8"),
        ("median", "f8"),
        ("high", "f8"),
        ("quantum", "f4"),
        ("jump", "f4"),  # The least change in one row that can be a jump.
        ("largest_range", "f8"),  # Within an interval, standardised.
        ("repeats", "i8"),
        ("never_rests", "?"),
        ("flatline_motion", "f8", len(FLATLINE_ROWS)),  # NaN where no motion is enough.
    ],
    align=True,
)
# Of standardised signals. `vsensor.models.card.ErrorModel` describes what the two share.
ERROR_MODEL = np.dtype(
    [
        ("is_reference", "?"),
        ("floor", "f8"),
        ("gain", "f8"),
        ("widen", "f8"),
        ("reversion", "f8"),
        ("shares_drift", "?"),
        ("tolerances", "f8", (3, 5)),  # For the variance, gain and mean of a residual: the fields of `Tolerance`.
        ("drift", "f8", (2, _DRIFT_OCTAVES)),  # With its neighbours and alone, after 1, 2, 4, ... intervals.
        ("unknown_drift", "f8", 2),
        ("peak_slot", "i8"),  # Its place among the channels whose peaks are corrected, or -1.
        ("peak_threshold", "f8"),
        ("peak_stride", "i8"),
        ("peak_weights", "f8", PEAK_TAPS),
    ],
    align=True,
)


class Parameters(NamedTuple):
    settings: Records  # One record.
    sensors: Records  # (channel,)
    error_models: Records  # (channel,)
    handicaps: Floats  # (expert,): what the gate adds to each one's misfit.
    shares: Floats  # (channel, target): how much of each filter rests on each channel, with every reference.

    @classmethod
    def of(cls, card: Card, finds_faults: bool, handicaps: Floats, shares: Floats) -> Parameters:
        filters = card.filters
        settings = np.zeros(1, SETTINGS)
        settings["lookahead"] = card.lookahead
        settings["fir_history"] = filters.history
        settings["fir_lookahead"] = filters.lookahead
        settings["sharpness"] = filters.sharpness
        settings["follow_rate"] = 1 / filters.follow_steps if filters.follow_steps else 0
        settings["follows_centres"] = filters.drifts
        settings["has_drift"] = any(model.drift.by_age for model in filters.laws)
        settings["finds_faults"] = finds_faults
        sensors = sensor_records(card.sensors, card.scaling.mean, card.scaling.std)
        error_models = _error_model_records(filters.laws)
        error_models["is_reference"] = np.isin(card.names, filters.references)
        return cls(settings, sensors, error_models, handicaps, shares)


def valid_limits(ranges: Sequence[tuple[float, float] | None]) -> Floats:
    """(2, channel): the lowest and the highest valid sample."""
    limits = np.array([valid or (-np.inf, np.inf) for valid in ranges])
    return limits.clip(-LARGEST_VALID, LARGEST_VALID).T.astype(np.float32)


def sensor_records(sensors: Sequence[Sensor], mean: Sequence[float], std: Sequence[float]) -> Records:
    records = np.zeros(len(sensors), SENSOR)
    records["mean"] = mean
    records["std"] = std
    records["valid_low"], records["valid_high"] = valid_limits([sensor.valid for sensor in sensors])
    for record, sensor in zip(records, sensors, strict=True):
        for name in ("low", "median", "high", "quantum", "repeats"):
            record[name] = getattr(sensor, name)
        record["motion_scale"] = record["std"] if sensor.high > sensor.low else np.nan
        record["jump"] = max(_JUMP_STRIDES * sensor.stride, sensor.high - sensor.low) or np.inf
        record["largest_range"] = (sensor.sweep or np.inf) / record["std"]
        record["never_rests"] = sensor.longest_hold < FLATLINE_ROWS[0]
        record["flatline_motion"] = np.array(sensor.wakes, float)
    return records


def _error_model_records(models: Sequence[ErrorModel]) -> Records:
    records = np.zeros(len(models), ERROR_MODEL)
    records["peak_slot"] = -1
    for record, model in zip(records, models, strict=True):
        for name in ("floor", "gain", "widen", "reversion", "shares_drift"):
            record[name] = getattr(model, name)
        record["tolerances"] = [list(dict(tolerance).values()) for tolerance in model.tolerances]
        record["drift"] = _drift_table(model.drift), _drift_table(model.drift_alone)
        record["unknown_drift"] = model.drift.unknown, model.drift_alone.unknown
        if model.peaks:
            record["peak_slot"] = records["peak_slot"].max() + 1
            record["peak_threshold"] = model.peaks.threshold
            record["peak_stride"] = model.peaks.stride
            record["peak_weights"][: len(model.peaks.weights)] = model.peaks.weights
    return records


def _drift_table(drift: Drift) -> Floats:
    """Past what training saw, drift grows as it last did: from as slowly as a random walk to as fast as a trend."""
    table = drift.by_age
    if len(table) < 2:
        return np.zeros(_DRIFT_OCTAVES)
    growth = np.clip(table[-1] / table[-2], 2, 4)
    return np.concatenate([table, table[-1] * growth ** np.arange(1, _DRIFT_OCTAVES - len(table) + 1)])
