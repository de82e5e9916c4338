"""How each channel's offset wanders, once what its neighbours explain is taken away."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from vsensor.engine.parameters import INTERVAL
from vsensor.engine.results import Flags, Floats, Integers
from vsensor.models.card import Drift
from vsensor_training.dataset import HELD_OUT
from vsensor_training.fir.covariance import normalised, window_covariance
from vsensor_training.fir.cross_validation import Choice, CrossValidation
from vsensor_training.windows import convolve

_FOLLOW_STEPS = (1, 4, 16, 64)
_REVERSIONS = (0, 1 / 256, 1 / 64, 1 / 16, 1 / 4)
# An offset drifts if its changes over long times have this many times the variance of those over an interval.
_GROWTH = 4


@dataclass(frozen=True)
class Following:
    """`fields` holds each channel's fields of `vsensor.models.card.ErrorModel`."""

    follow_steps: int
    drifts: bool
    fields: list[dict[str, object]]


class _Record(NamedTuple):
    """(interval, channel): the signals' means, the filters' response to those, and the means of their residuals."""

    means: Floats
    implied: Floats
    residuals: Floats
    seen: Flags


def measure_drift(cv: CrossValidation, signals: Floats, choice: Choice) -> Following:
    """`signals` still have their trends."""
    records, channels = _records(cv, signals, choice), signals.shape[1]
    steady = Following(_FOLLOW_STEPS[-1], False, [{}] * channels)
    if not records:
        return steady
    lags = 2 ** np.arange((max(len(record.seen) for record in records) * 3 // 4).bit_length())

    misses = partial(_misses, records, lags)
    # With no neighbours, a signal is its own residual. Drift that they share shows only there.
    bare = [record._replace(residuals=record.means) for record in records]
    if not (_wanders(records, lags) or _wanders(bare, lags)):
        return steady

    follow_steps = min(_FOLLOW_STEPS, key=lambda intervals: np.log(misses(intervals)).mean())
    ways = list(product((True, False), _REVERSIONS))
    tables = np.array([misses(follow_steps, *way) for way in ways])
    # The first way, which holds what the filter says, is left only for a clear gain.
    costs = np.log(tables).mean(axis=1) + 0.05 * (np.arange(len(ways)) > 0)[:, None]
    chosen = [ways[best] for best in costs.argmin(axis=0)]
    unshared = np.array([not shared for shared, _ in chosen])
    offsets = np.concatenate([r.residuals + unshared * _followed(r.implied, follow_steps) for r in records])
    usual = _variances(tables[costs.argmin(axis=0), :, np.arange(channels)], offsets)
    # A recording shows one run of each sensor's drift, and some are lucky. Those borrow from their like.
    units = np.array([channel.unit for channel in cv.dataset.channels])
    alike = units == units[:, None]
    usual = np.maximum(usual, (usual + alike @ usual / alike.sum(axis=1)[:, None]) / 2)
    alone = _variances(_misses(bare, lags, follow_steps).T, np.concatenate([record.means for record in records]))
    drifts, drifts_alone = ([Drift(by_age=row[:-1], unknown=row[-1]) for row in v.tolist()] for v in (usual, alone))
    fields: list[dict[str, object]] = [
        {"shares_drift": shared, "reversion": reversion, "drift": drift, "drift_alone": drift_alone}
        for (shared, reversion), drift, drift_alone in zip(chosen, drifts, drifts_alone, strict=True)
    ]
    return Following(follow_steps, True, fields)


def _wanders(records: list[_Record], lags: Integers) -> bool:
    """Whether any channel's offset moves, within recordings or between them, by more than an interval's noise."""
    changes = _misses(records, lags, follow_steps=1)
    between = np.mean([np.square(record.residuals.mean(axis=0)) for record in records], axis=0)
    return bool(((changes.max(axis=0) > _GROWTH * changes[0]) | (between > changes[0])).any())


def _variances(misses: Floats, offsets: Floats) -> Floats:
    """(channel, lag) errors, then a last column for an offset never followed, from the (interval, channel) offsets."""
    table = np.maximum.accumulate(misses, axis=1)
    # A new stream's offset is one more draw, and so was the training's mean. An interval's own noise is not drift.
    variances: Floats = np.column_stack([table, np.maximum(2 * np.square(offsets).mean(axis=0), table[:, 0])])
    return variances - 0.99 * table[:, :1]


def _misses(
    records: list[_Record], lags: Integers, follow_steps: int, shared: bool = True, reversion: float = 0
) -> Floats:
    """(lag, channel): the mean squared error of an offset that was last followed `lag` intervals ago."""
    totals, counts = np.zeros((len(lags), records[0].means.shape[1])), np.zeros((len(lags), 1))
    for _, implied, residuals, seen in records:
        denied = 0 if shared else _followed(implied, follow_steps)
        actual, offset = residuals + denied, _followed(residuals, follow_steps) + denied
        usual = np.cumsum(offset, axis=0) / np.arange(1, len(offset) + 1)[:, None]
        for at, lag in enumerate(lags):
            held = usual + (offset - usual) * (1 - reversion) ** lag
            squares = np.square(actual[lag:] - held[:-lag])[seen[lag:]]
            totals[at], counts[at] = totals[at] + squares.sum(axis=0), counts[at] + len(squares)
    return totals / np.maximum(counts, 1) + 1e-14


def _records(cv: CrossValidation, signals: Floats, choice: Choice) -> list[_Record]:
    """Each half of the rows, judged by a filter fitted to the other half.

    Interleaved folds would not do: a filter that has seen both sides of a block has seen its drift.
    """
    channels, history, whole = signals.shape[1], choice.history, cv.whole(choice.history)
    late, records = np.cumsum(whole) > whole.sum() // 2, []
    for half in (late, ~late):
        covariance = normalised(window_covariance(cv.signals, cv.weights(choice) * ~half, history, cv.lookahead))
        weights = choice.filters(covariance)
        static_gains = weights.reshape(-1, channels, channels).sum(axis=0)
        for span in cv.dataset.spans:
            rows = np.arange(span.start, span.stop)[(whole & half)[span]]
            rows = rows[: len(rows) // INTERVAL * INTERVAL].reshape(-1, INTERVAL)
            if len(rows) > 2:
                means = signals[rows].mean(axis=1)
                estimates = convolve(signals, rows.ravel() - history, weights).reshape(*rows.shape, -1).mean(axis=1)
                records.append(
                    _Record(means, means @ static_gains, means - estimates, cv.dataset.folds[rows[:, 0]] != HELD_OUT)
                )
    return records


def _followed(means: Floats, intervals: int) -> Floats:
    followed: Floats = means[0] + lfilter([1 / intervals], [1, 1 / intervals - 1], means - means[0], axis=0)
    return followed
