"""What each channel's own signal is like when healthy, which sets the thresholds for finding it dead."""

from collections.abc import Sequence

import numpy as np

from vsensor.engine.flatline import STEEP_QUANTA, motions
from vsensor.engine.parameters import FLATLINE_ROWS, INTERVAL, sensor_records
from vsensor.engine.results import Floats, Integers
from vsensor.engine.signal_checks import SENTINELS, invalid_samples
from vsensor.models.card import Sensor
from vsensor_training.windows import window_ranges, window_sums

Ranges = Sequence[tuple[float, float] | None]
_DEAD_ROWS = 512  # One value for this long is a dead sensor, or a rest that has nothing to teach.
_PIECE_ROWS = 8192
_HABIT = 3  # Fewer steep holds than this are faults in the training data, not the channel's way.
_WAKE_MARGIN = 2


def without_dead(samples: Floats, valid: Ranges) -> Floats:
    """Turn what is plainly no measurement in a (time, channel) recording into gaps, in place."""
    believed = np.where(np.isin(np.abs(samples), SENTINELS), np.nan, samples)
    sensors = [_own(column, [slice(None)], limits) for column, limits in zip(believed.T, valid, strict=True)]
    records = sensor_records(sensors, [0] * len(sensors), [1] * len(sensors))
    samples[invalid_samples(records, np.ascontiguousarray(samples, np.float32))] = np.nan
    for column in samples.T:
        runs = _runs(column)[1]
        column[(runs >= _DEAD_ROWS).repeat(runs)] = np.nan
    return samples


def describe(samples: Floats, spans: Sequence[slice], valid: Ranges, std: Floats) -> list[Sensor]:
    """`samples` has a recording in each of the `spans`."""
    sensors = [_own(column, spans, limits) for column, limits in zip(samples.T, valid, strict=True)]
    scale = sensor_records(sensors, [0] * len(sensors), std.tolist())["motion_scale"]
    structure_motions = [_motions(samples, scale, length) for length in FLATLINE_ROWS]
    described = []
    for column, sensor in zip(samples.T, sensors, strict=True):
        starts, runs = _runs(column)
        steep = np.abs(column[starts] - column[starts - 1]) >= STEEP_QUANTA * sensor.quantum
        faulty = steep & (runs >= FLATLINE_ROWS[0])
        faulty &= faulty.sum() < _HABIT
        honest, wakes = np.where(faulty.repeat(runs), np.nan, column)[:, None], []
        for length, moved in zip(FLATLINE_ROWS, structure_motions, strict=True):
            # Flickering by a quantum or two is the nearest thing to a hold, and far more common.
            still = (window_ranges(honest, length) < 2.5 * sensor.quantum) & ~window_sums(np.isnan(honest), length)
            wake = _WAKE_MARGIN * float(moved[still[:, 0]].max(initial=0))
            # One that held through half of the strongest motion, as a thermometer may, is never called stuck.
            wakes.append(wake if wake < moved.max() and sensor.high > sensor.low else None)
        repeats = int(np.quantile(np.append(runs[steep], 1), 0.9))
        habits = {"longest_hold": int(runs[~faulty].max()), "repeats": repeats, "wakes": tuple(wakes)}
        described.append(sensor.model_copy(update=habits))
    return described


def _runs(column: Floats) -> tuple[Integers, Integers]:
    """The first row and the length of each run of one value."""
    edges = np.flatnonzero(np.diff(column, prepend=np.nan, append=np.nan))
    return edges[:-1], np.diff(edges)


def _motions(samples: Floats, scale: Floats, length: int) -> Floats:
    """The motion over the `length` rows that begin at each row."""
    pieces = (samples[at : at + _PIECE_ROWS + length - 1] for at in range(0, len(samples) - length + 1, _PIECE_ROWS))
    return np.concatenate([motions(np.ascontiguousarray(window_ranges(piece, length) / scale)) for piece in pieces])


def _own(column: Floats, spans: Sequence[slice], valid: tuple[float, float] | None) -> Sensor:
    known = column[~np.isnan(column)]
    low, median, high = np.quantile(known, [0, 0.5, 1]).tolist() if len(known) else (0, 0, 0)
    # Recordings may have different offsets, so each one's values lie on a grid of their own.
    grids = [np.unique(part[~np.isnan(part)], return_counts=True) for part in (column[span] for span in spans)]
    # Where values repeat, the gaps between them are the grid's. Elsewhere they are only what the samples left open.
    gaps = [(np.diff(values), counts[1:] - 1) for values, counts in grids if len(values) > 1]
    quanta = [np.quantile(np.append(sizes.repeat(repeats), sizes.min()), 0.75) for sizes, repeats in gaps]
    return Sensor(
        valid=valid,
        low=low,
        median=median,
        high=high,
        quantum=float(np.median(quanta or [1])),
        stride=float(np.fmax.reduce(np.abs(np.diff(column)), initial=0)),
        sweep=float(np.fmax.reduce(window_ranges(column[:, None], INTERVAL)[:, 0], initial=0)),
        longest_hold=0,
        repeats=1,
        wakes=(None, None),
    )
