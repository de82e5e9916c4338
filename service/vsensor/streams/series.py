"""One channel over a range of time, as rows or as buckets that lose no peak."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vsensor.core.results import HEALTHS, MISSING, OK, SOURCES, Integers, Results
from vsensor.errors import VsensorError
from vsensor.store.records import Stream
from vsensor.store.store import Store
from vsensor.streams.views import Row, as_rows

_SLACK_MS = 1e-3  # A time that we served must find its own row again, though float64 has rounded it.


def series(
    store: Store, stream: Stream, channel: str, from_ms: float | None, to_ms: float | None, max_points: int
) -> list[Row]:
    """The final rows between two times, both included; past `max_points` rows, one for each bucket."""
    config, column = stream.config, stream.config.column(channel)
    start, stop = _rows_between(stream, from_ms, to_ms)
    if stop <= start:
        return []
    width = -((start - stop) // max_points)
    edges = np.arange(start, stop, width)

    indexes, found = _column(store, stream, column, start, stop)
    buckets, value = (indexes - start) // width, found.value[:, 0]
    firsts = np.flatnonzero(np.diff(buckets, prepend=-1))
    filled, counts = buckets[firsts], np.diff(firsts, append=len(buckets))
    low, high = np.full((2, len(edges)), np.nan, np.float32)
    low[filled], high[filled] = np.fmin.reduceat(value, firsts), np.fmax.reduceat(value, firsts)

    # A bucket shows a real sample, the farthest from its mean: the mean of a vibration would read as rest.
    sums, known = (np.add.reduceat(terms, firsts, dtype=float) for terms in (np.nan_to_num(value), ~np.isnan(value)))
    distances = np.abs(value - (sums / known.clip(1)).repeat(counts))
    peaks = _first_largest(np.nan_to_num(distances, nan=-1), firsts, counts)
    shown, shown_rows = Results.blank(len(edges), 1), edges.copy()
    shown.measured[filled], shown.cells[filled] = found.measured[peaks], found.cells[peaks]
    shown_rows[filled] = indexes[peaks]

    badness = (found.cells["health"][:, 0] != OK) - 2 * found.cells["source"][:, 0].astype(int)
    worst = found.cells[_first_largest(badness, firsts, counts), 0]
    whole = counts == np.minimum(stop - edges[filled], width)  # Rows that were never stored are missing.
    source, health = np.full((2, len(edges)), MISSING)
    source[filled[whole]], health[filled[whole]] = worst["source"][whole], worst["health"][whole]
    return as_rows(
        time=config.times_ms(edges),
        value=shown.value[:, 0],
        measured=shown.measured[:, 0],
        estimate=shown.cells["estimate"][:, 0],
        sigma=shown.cells["sigma"][:, 0],
        source=SOURCES[source],
        health=HEALTHS[health],
        model=[config.model_at(index).version for index in shown_rows.tolist()],
        **({"min": low, "max": high} if width > 1 else {}),
    )


def _rows_between(stream: Stream, from_ms: float | None, to_ms: float | None) -> tuple[int, int]:
    config, start, stop = stream.config, stream.cursor.first, stream.cursor.final
    if from_ms is not None and to_ms is not None and from_ms > to_ms:
        raise VsensorError("`from` is later than `to`. Swap them.")
    if config.start_ms is not None and from_ms is not None:
        start = max(start, math.ceil((from_ms - config.start_ms - _SLACK_MS) * config.rate_hz / 1000))
    if config.start_ms is not None and to_ms is not None:
        stop = min(stop, math.floor((to_ms - config.start_ms + _SLACK_MS) * config.rate_hz / 1000) + 1)
    return start, stop


def _column(store: Store, stream: Stream, column: int, start: int, stop: int) -> tuple[Integers, Results]:
    """The stored rows of one channel, with their row numbers. Memory holds one chunk of the others at a time."""
    runs = store.stored_runs(stream, start, stop)
    indexes = np.concatenate([np.arange(*run) for run in [(0, 0), *runs]])
    found, at = Results.blank(len(indexes), 1), 0
    for run in runs:
        part = store.results(stream, *run)
        rows = slice(at, at := at + len(part.cells))
        found.measured[rows, 0], found.cells[rows, 0] = part.measured[:, column], part.cells[:, column]
    return indexes, found


def _first_largest(values: NDArray[Any], firsts: Integers, counts: Integers) -> Integers:
    """The position of the largest value in each of the runs that begin at `firsts`."""
    places = np.flatnonzero(values == np.maximum.reduceat(values, firsts).repeat(counts))
    return places[np.searchsorted(places, firsts)]
