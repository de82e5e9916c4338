"""One channel over a range of time, as rows or as buckets that lose no peak."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vsensor.archive.history import History
from vsensor.core.results import HEALTHS, MISSING, OK, SOURCES, Integers, Results
from vsensor.errors import TooLarge, VsensorError
from vsensor.store.records import Stream
from vsensor.streams.views import Row, as_rows

MAX_STORED_ROWS = 20_000_000  # In one query: over a day at 200 Hz.
_SLACK_MS = 1e-3  # A time that we served must find its own row again, though float64 has rounded it.


def series(
    history: History, stream: Stream, channel: str, from_ms: float | None, to_ms: float | None, max_points: int
) -> list[Row]:
    """The final rows between two times, both included; past `max_points` rows, one for each bucket."""
    config, column = stream.config, stream.config.column(channel)
    start, stop = _rows_between(
        stream, history.reach(stream) if from_ms is None else stream.cursor.first, from_ms, to_ms
    )
    if stop <= start:
        return []
    runs = history.runs(stream, start, stop)
    if excess := int((np.cumsum([end - first for first, end in reversed(runs)]) > MAX_STORED_ROWS).sum()):
        if from_ms is not None:
            message = (
                f"The range has more than {MAX_STORED_ROWS:,} stored rows. Narrow it, or read the archive's files."
            )
            raise TooLarge(message, "too_large")
        runs, start = runs[excess:], runs[excess][0]
    width = -((start - stop) // max_points)
    edges = np.arange(start, stop, width)

    # Each run is reduced to the rows that its buckets could show, so that memory does not grow with the range.
    (sums, known, stored), kept = np.zeros((3, len(edges))), [(np.arange(0), Results.blank(0, 1))]
    for run in runs:
        part, rows = history.results(stream, *run, slice(column, column + 1)), np.arange(*run)
        (filled, firsts, counts), value = _buckets(rows, start, width), part.value[:, 0]
        gaps = np.isnan(value)
        sums[filled] += np.add.reduceat(np.where(gaps, 0, value), firsts, dtype=float)
        known[filled] += np.add.reduceat(~gaps, firsts, dtype=int)
        stored[filled] += counts
        keys = np.where(gaps, -np.inf, value), np.where(gaps, -np.inf, -value), _badness(part)
        chosen = np.unique([_first_largest(key, firsts, counts) for key in keys])
        kept.append((rows[chosen], Results(0, part.measured[chosen], part.cells[chosen])))
    indexes = np.concatenate([rows for rows, _ in kept])
    found = Results(0, np.concatenate([p.measured for _, p in kept]), np.concatenate([p.cells for _, p in kept]))

    (filled, firsts, counts), value = _buckets(indexes, start, width), found.value[:, 0]
    low, high = np.full((2, len(edges)), np.nan, np.float32)
    low[filled], high[filled] = np.fmin.reduceat(value, firsts), np.fmax.reduceat(value, firsts)

    # A bucket shows a real sample, the farthest from its mean: the mean of a vibration would read as rest.
    distances = np.abs(value - (sums / known.clip(1))[filled].repeat(counts))
    peaks = _first_largest(np.nan_to_num(distances, nan=-1), firsts, counts)
    shown, shown_rows = Results.blank(len(edges), 1), edges.copy()
    shown.measured[filled], shown.cells[filled] = found.measured[peaks], found.cells[peaks]
    shown_rows[filled] = indexes[peaks]

    worst = found.cells[_first_largest(_badness(found), firsts, counts), 0]
    whole = stored[filled] == np.minimum(stop - edges[filled], width)  # Rows that were never stored are missing.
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


def _rows_between(stream: Stream, start: int, from_ms: float | None, to_ms: float | None) -> tuple[int, int]:
    config, stop = stream.config, stream.cursor.final
    if from_ms is not None and to_ms is not None and from_ms > to_ms:
        raise VsensorError("`from` is later than `to`. Swap them.")
    if config.start_ms is not None and from_ms is not None:
        start = max(start, math.ceil((from_ms - config.start_ms - _SLACK_MS) * config.rate_hz / 1000))
    if config.start_ms is not None and to_ms is not None:
        stop = min(stop, math.floor((to_ms - config.start_ms + _SLACK_MS) * config.rate_hz / 1000) + 1)
    return start, stop


def _buckets(rows: Integers, start: int, width: int) -> tuple[Integers, Integers, Integers]:
    """The buckets that some rows fall in, with the position of each one's first row, and its count of rows."""
    buckets = (rows - start) // width
    firsts = np.flatnonzero(np.diff(buckets, prepend=-1))
    return buckets[firsts], firsts, np.diff(firsts, append=len(buckets))


def _badness(results: Results) -> Integers:
    badness: Integers = (results.cells["health"][:, 0] != OK) - 2 * results.cells["source"][:, 0].astype(np.int8)
    return badness


def _first_largest(values: NDArray[Any], firsts: Integers, counts: Integers) -> Integers:
    """The position of the largest value in each of the runs that begin at `firsts`."""
    places = np.flatnonzero(values == np.maximum.reduceat(values, firsts).repeat(counts))
    return places[np.searchsorted(places, firsts)]
