"""What dashboards and watchers read: a stream's state and its newest final rows."""

import time
from typing import Any

from vsensor.engine.results import HEALTHS, MISSING, SOURCES, Results
from vsensor.storage.clocks import ClockOffset
from vsensor.storage.history import History
from vsensor.storage.records import Stream
from vsensor.streams.align.waiting import wait_rows
from vsensor.streams.queries.estimates import Estimates

Row = dict[str, Any]
_LIVE_CELLS = 8192  # Keeps a watcher's message under the 1 MB at which common clients give up.


def describe(stream: Stream) -> Row:
    config, cursor = stream.config, stream.cursor
    journal, has_results = cursor.journal, cursor.final > config.origin

    def channel(column: int, name: str) -> Row:
        offset = config.offsets.get(name, ClockOffset())
        recent = [episode for episode in journal.episodes if episode.column == column and episode.changes]
        return {
            "name": name,
            "unit": config.channels[column].unit,
            "stored": cursor.ends[column],
            "mode": config.mode(column),
            "health": HEALTHS[journal.states[column] if has_results else MISSING],
            "condition": HEALTHS[journal.condition(column) if has_results else MISSING],
            "changes": sum(episode.changes for episode in recent),
            "changed": config.times_ms([max(episode.changed for episode in recent)])[0] if recent else None,
            "index_offset": offset.index,
            "time_offset_ms": offset.time_ms,
            "field": config.fields[name].field if name in config.fields else None,
        }

    begun = cursor.final > cursor.first
    first, last = config.times_ms([cursor.first, cursor.final - 1]) if begun else (None, None)
    return {
        "name": stream.name,
        "model": config.models[-1].name,
        "version": config.models[-1].version,
        "rate_hz": config.rate_hz,
        "band_hz": config.models[-1].band_hz,
        "wait_seconds": config.wait_seconds,
        "learned_wait_seconds": wait_rows(config, cursor) / config.rate_hz if config.learns_wait else None,
        "stale_seconds": config.stale_seconds,
        **_freshness(stream),
        "start": None if config.start_ms is None else config.times_ms([0])[0],
        "from": first,
        "to": last,
        "stored": max(cursor.ends),
        "final": cursor.final,
        "alerts": journal.alerts,
        "recent_alerts": journal.recent_alerts,
        "channels": [channel(column, name) for column, name in enumerate(config.names)],
    }


def latest(history: History, stream: Stream) -> list[Row]:
    config, final = stream.config, stream.cursor.final
    begun = final > stream.cursor.first
    last = history.results(stream, final - 1, final) if begun else Results.blank(1, len(config.channels))
    return as_rows(
        channel=config.names,
        time=(config.times_ms([final - 1]) if begun else [None]) * len(config.names),
        value=last.value[0],
        unit=[channel.unit for channel in config.channels],
        sigma=last.value_sigma[0],
        source=SOURCES[last.cells["source"][0]],
        health=HEALTHS[last.cells["health"][0]],
        health_code=last.cells["health"][0],
        **{key: [value] * len(config.names) for key, value in _freshness(stream).items()},
    )


def _freshness(stream: Stream) -> Row:
    """By when rows came, and not by their time: a gateway's clock may be wrong, and a replay is not stale."""
    heard_ms = stream.cursor.heard_ms
    return {
        "received": heard_ms,
        "stale": heard_ms is None or time.time() - heard_ms / 1000 > stream.config.stale_seconds,
    }


def next_block(estimates: Estimates, stream: Stream, start: int) -> tuple[Row | None, int]:
    """The first final rows from `start` on, if there are any, and the row to ask for next. Gaps are passed over."""
    config = stream.config
    runs = estimates.storage.runs(stream, max(start, config.origin), stream.cursor.final)
    if not runs:
        return None, start
    start, stop = runs[0]
    stop = min(stop, start + _LIVE_CELLS // len(config.channels), *(s.index for s in config.models if s.index > start))
    results = estimates.results(stream, start, stop)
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
        "model": config.model_at(start).version,
        "channels": channels,
    }, stop


def as_rows(**columns: Any) -> list[Row]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
