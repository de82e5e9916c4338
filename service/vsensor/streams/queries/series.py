"""One channel over a range of time, as rows or as buckets that lose no peak."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from vsensor.engine.results import BAND_SIGMAS, HEALTHS, MEASURED, OK, SOURCES, SUSPECT, UNCHECKED, VIRTUAL, Integers
from vsensor.errors import VsensorError
from vsensor.recordings.filled import Filled
from vsensor.storage.overview import MAX_READ_ROWS, SIZES
from vsensor.storage.records import Config, Stream
from vsensor.storage.summaries import UNSTORED, Summaries, joined, labels_of, merge, unstored, value_of
from vsensor.streams.queries.estimates import Estimates, estimated_since

Columns = dict[str, Any]
MAX_POINTS = 100_000
_SHORT_ROWS = 8192  # A range this short is quicker to read than to look up.
_MERGED_AT_ONCE = 2**16
_SLACK_MS = 1e-3  # A time that we served must find its own row again, though float64 has rounded it.


def series(
    estimates: Estimates,
    stream: Stream,
    channel: str,
    from_ms: float | None,
    to_ms: float | None,
    max_points: int,
    chart: bool = False,
) -> Columns:
    """The final rows between two times, both included; past `max_points` rows, one for each bucket."""
    config, column, history = stream.config, stream.config.column(channel), estimates.storage
    start, stop = rows_between(
        stream, history.reach(stream) if from_ms is None else stream.cursor.first, from_ms, to_ms
    )
    runs = history.runs(stream, start, stop)
    if from_ms is None:
        stored = np.cumsum([end - first for first, end in reversed(runs)])
        if excess := int((stored > MAX_READ_ROWS).sum()):
            runs, start = runs[excess:], runs[excess][0]
    edges, size = _buckets(start, stop, max_points)
    buckets = _filled(estimates, stream, column, runs, edges, stop, size)
    times, rows = config.times_ms(edges) if len(edges) else [], np.diff(edges, append=stop)
    if chart and (silent_ms := _silent_from(stream, from_ms, to_ms)) is not None:
        # Grafana draws the last row's state up to the right edge, so a stream that has stopped must end on a gap.
        times, rows, edges = [*times, silent_ms], np.append(rows, 0), np.append(edges, stream.cursor.final)
        buckets = joined([buckets, UNSTORED[None]])

    # A bucket shows a real sample, the farthest from its mean: the mean of a vibration would read as rest.
    low, high = value_of(buckets["low"]), value_of(buckets["high"])
    shown = np.where((low.astype(float) + high) / 2 < buckets["mean"], buckets["low"], buckets["high"])
    value, (source, health) = value_of(shown), labels_of(buckets)
    models = np.where(buckets["count"], shown["model"], config.model_places(edges))
    columns = {
        "time": times,
        "value": value,
        **{field: shown[field] for field in ("measured", "estimate", "sigma")},
        "source": SOURCES[source],
        "health": HEALTHS[health],
        "model": np.array([span.version for span in config.models], object)[models],
    }
    if chart or len(edges) < stop - start:
        columns |= {"min": low, "max": high, "rows": rows.tolist()}
    if chart:
        lines = {
            "ok": (source == MEASURED) & (health == OK),
            "unchecked": health == UNCHECKED,
            "suspect": health == SUSPECT,
            "virtual": source == VIRTUAL,
        }
        columns |= {name: np.where(holds, value, np.nan) for name, holds in lines.items()}
        with np.errstate(over="ignore"):
            reach = BAND_SIGMAS * shown["sigma"]
            columns |= {"band_low": shown["estimate"] - reach, "band_high": shown["estimate"] + reach}
        columns["health_code"] = health.tolist()
    return columns


def row_series(config: Config, pieces: Iterable[Filled]) -> Iterator[Columns]:
    """An export of one channel in the columns of `series`. The first part has no rows, so there is always one."""
    yield {key: [] for key in ("time", "value", "measured", "estimate", "sigma", "source", "health", "model")}
    for piece in pieces:
        ((value, measured, cells),) = piece.results.by_channel()
        yield {
            "time": config.times_ms(piece.rows),
            "value": value,
            "measured": measured,
            "estimate": cells["estimate"],
            "sigma": cells["sigma"],
            "source": SOURCES[cells["source"]],
            "health": HEALTHS[cells["health"]],
            "model": [piece.version] * len(value),
        }


def _silent_from(stream: Stream, from_ms: float | None, to_ms: float | None) -> float | None:
    """Where in a range the rows stop, if it runs on for longer than the stream may be quiet."""
    config = stream.config
    if config.start_ms is None or to_ms is None:
        return None
    (end_ms,) = config.times_ms([stream.cursor.final])
    return max(end_ms, from_ms or end_ms) if to_ms - end_ms > config.stale_seconds * 1000 else None


def rows_between(stream: Stream, start: int, from_ms: float | None, to_ms: float | None) -> tuple[int, int]:
    """The final rows from `start` on that lie between two times."""
    config, stop = stream.config, stream.cursor.final
    if from_ms is not None and to_ms is not None and from_ms > to_ms:
        raise VsensorError("`from` is later than `to`. Swap them.")
    if config.start_ms is not None and from_ms is not None:
        start = max(start, math.ceil((from_ms - config.start_ms - _SLACK_MS) * config.rate_hz / 1000))
    if config.start_ms is not None and to_ms is not None:
        stop = min(stop, math.floor((to_ms - config.start_ms + _SLACK_MS) * config.rate_hz / 1000) + 1)
    return (start, stop) if start < stop else (0, 0)


def _buckets(start: int, stop: int, most: int) -> tuple[Integers, int]:
    """Each one's first row, and the size of summary to read. Those of a long range lie on the stream's own grid."""
    width = max(-((start - stop) // most), 1)
    size = max(each for each in SIZES if each < 2 * width)
    if stop - start <= _SHORT_ROWS or size == 1:
        return np.arange(start, stop, width), 1
    if most == 1:
        return np.array([start]), size
    width = -((start - stop) // ((most - 1) * size)) * size
    return np.arange(start - start % width, stop, width).clip(start), size


def _filled(
    estimates: Estimates,
    stream: Stream,
    column: int,
    runs: list[tuple[int, int]],
    edges: Integers,
    stop: int,
    size: int,
) -> Summaries:
    """Each bucket's summary. They are merged as they come, so that memory does not grow with the range."""
    owners, parts, covered = list[Integers](), list[Summaries](), np.zeros(len(edges), int)

    def settle() -> None:
        owner = np.concatenate(owners)
        firsts = np.flatnonzero(np.diff(owner, prepend=-1))
        owners[:], parts[:] = [owner[firsts]], [merge(joined(parts), firsts)]

    waiting, since = 0, estimated_since(stream, int(edges[0]) if len(edges) else 0, stop)
    read = partial(estimates.results, stream, columns=(column,), since=since)
    for first, rows, found in estimates.storage.summaries(stream, column, runs, size, read):
        owners.append(np.searchsorted(edges, np.arange(first, first + rows * len(found), rows), "right") - 1)
        parts.append(found)
        covered[owners[-1][0] : owners[-1][-1] + 1] += rows * np.bincount(owners[-1] - owners[-1][0])
        if (waiting := waiting + len(found)) > _MERGED_AT_ONCE + len(edges):
            settle()
            waiting = 0
    buckets = unstored(len(edges))
    if parts:
        settle()
        buckets[owners[0]] = parts[0]
    buckets["worst"][covered < np.diff(edges, append=stop)] = UNSTORED["worst"]
    return buckets
