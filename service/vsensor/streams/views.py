"""What dashboards and watchers read: flat rows and blocks, from final rows only."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vsensor.core.results import HEALTHS, MISSING, SOURCES, Integers, Results, blank_cells
from vsensor.errors import VsensorError
from vsensor.store.records import Stream
from vsensor.store.store import Store

Row = dict[str, Any]
_SLACK_MS = 1e-3  # A time that we served must find its own row again, though float64 has rounded it.
_LIVE_CELLS = 8192  # Keeps a watcher's message under the 1 MB at which common clients give up.


def describe(stream: Stream) -> Row:
    config, cursor = stream.config, stream.cursor
    return {
        "name": stream.name,
        "model": config.models[-1].name,
        "version": config.models[-1].version,
        "rate_hz": config.rate_hz,
        "band_hz": config.models[-1].band_hz,
        "wait_seconds": config.wait_seconds,
        "start": None if config.start_ms is None else config.times_ms([0])[0],
        "stored": max(cursor.ends),
        "final": cursor.final,
        "channels": [
            {"name": channel.name, "unit": channel.unit, "stored": end, "mode": config.mode(column)}
            for column, (channel, end) in enumerate(zip(config.channels, cursor.ends, strict=True))
        ],
    }


def latest(store: Store, stream: Stream) -> list[Row]:
    config, final = stream.config, stream.cursor.final
    begun = final > stream.cursor.first
    last = store.results(stream, final - 1, final) if begun else _blank(1, len(config.channels))
    return _rows(
        channel=config.names,
        time=(config.times_ms([final - 1]) if begun else [None]) * len(config.names),
        value=last.value[0],
        unit=[channel.unit for channel in config.channels],
        sigma=last.value_sigma[0],
        source=SOURCES[last.cells["source"][0]],
        health=HEALTHS[last.cells["health"][0]],
    )


def series(
    store: Store, stream: Stream, channel: str, from_ms: float | None, to_ms: float | None, max_points: int
) -> list[Row]:
    """One channel's rows between two times, both included; past `max_points` rows, one for each bucket."""
    config, start, stop = stream.config, stream.cursor.first, stream.cursor.final
    column = config.column(channel)
    if from_ms is not None and to_ms is not None and from_ms > to_ms:
        raise VsensorError("`from` is later than `to`. Swap them.")
    if config.start_ms is None:
        return []
    if from_ms is not None:
        start = max(start, math.ceil((from_ms - config.start_ms - _SLACK_MS) * config.rate_hz / 1000))
    if to_ms is not None:
        stop = min(stop, math.floor((to_ms - config.start_ms + _SLACK_MS) * config.rate_hz / 1000) + 1)
    if stop <= start:
        return []

    width = -((start - stop) // max_points)
    edges = np.arange(start, stop, width)
    shown, shown_rows = _blank(len(edges), 1), edges.copy()
    low, high = np.full((2, len(edges)), np.nan, np.float32)
    indexes, found = _column(store, stream, column, start, stop)
    if len(indexes):
        buckets = (indexes - start) // width
        firsts = np.flatnonzero(np.diff(buckets, prepend=-1))
        filled, counts, value = buckets[firsts], np.diff(firsts, append=len(buckets)), found.value[:, 0]
        low[filled], high[filled] = np.fmin.reduceat(value, firsts), np.fmax.reduceat(value, firsts)
        # A bucket shows a real sample, the farthest from its mean: the mean of a vibration would read as rest.
        means = np.add.reduceat(np.nan_to_num(value), firsts, dtype=float) / np.add.reduceat(
            ~np.isnan(value), firsts
        ).clip(1)
        peaks = _first_largest(np.nan_to_num(np.abs(value - means.repeat(counts)), nan=-1), firsts, counts)
        shown.measured[filled], shown.cells[filled], shown_rows[filled] = (
            found.measured[peaks],
            found.cells[peaks],
            indexes[peaks],
        )
    shown_value = shown.value[:, 0]
    if len(indexes):
        worst = _first_largest(-found.cells["source"][:, 0].astype(int), firsts, counts)
        whole = counts == np.minimum(stop - edges[filled], width)  # Rows that were never stored are missing.
        for label in ("source", "health"):
            shown.cells[label][filled, 0] = np.where(whole, found.cells[label][worst, 0], MISSING)
    return _rows(
        time=config.times_ms(edges),
        value=shown_value,
        measured=shown.measured[:, 0],
        estimate=shown.cells["estimate"][:, 0],
        sigma=shown.cells["sigma"][:, 0],
        source=SOURCES[shown.cells["source"][:, 0]],
        health=HEALTHS[shown.cells["health"][:, 0]],
        model=[config.version_at(index) for index in shown_rows.tolist()],
        **({"min": low, "max": high} if width > 1 else {}),
    )


def next_block(store: Store, stream: Stream, start: int) -> tuple[Row | None, int]:
    """The first final rows from `start` on, if there are any, and the row to ask for next. Gaps are passed over."""
    config = stream.config
    runs = store.stored_runs(stream, max(start, config.origin), stream.cursor.final, most=1)
    if not runs:
        return None, start
    start, stop = runs[0]
    stop = min(stop, start + _LIVE_CELLS // len(config.channels), *(s.index for s in config.models if s.index > start))
    results = store.results(stream, start, stop)
    numbers = {"value": results.value, "measured": results.measured} | {
        k: results.cells[k] for k in ("estimate", "sigma")
    }
    labels = {"source": SOURCES[results.cells["source"]], "health": HEALTHS[results.cells["health"]]}
    channels = {
        name: {key: array[:, column].copy() for key, array in numbers.items()}
        | {key: array[:, column].tolist() for key, array in labels.items()}
        for column, name in enumerate(config.names)
    }
    return {
        "index": start,
        "time": config.times_ms([start])[0],
        "model": config.version_at(start),
        "channels": channels,
    }, stop


def _column(store: Store, stream: Stream, column: int, start: int, stop: int) -> tuple[Integers, Results]:
    """The stored rows of one channel, with their row numbers. Memory holds one chunk of the others at a time."""
    runs = store.stored_runs(stream, start, stop)
    indexes = np.concatenate([np.arange(*run) for run in [(0, 0), *runs]])
    found, at = _blank(len(indexes), 1), 0
    for run in runs:
        part = store.results(stream, *run)
        rows = slice(at, at := at + len(part.cells))
        found.measured[rows, 0], found.cells[rows, 0] = part.measured[:, column], part.cells[:, column]
    return indexes, found


def _first_largest(values: NDArray[Any], firsts: Integers, counts: Integers) -> Integers:
    """The position of the largest value in each of the runs that begin at `firsts`."""
    places = np.flatnonzero(values == np.maximum.reduceat(values, firsts).repeat(counts))
    return places[np.searchsorted(places, firsts)]


def _blank(rows: int, channels: int) -> Results:
    return Results(0, np.full((rows, channels), np.nan, np.float32), blank_cells(rows, channels))


def _rows(**columns: Any) -> list[Row]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
