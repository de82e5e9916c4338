"""The entries of a stream's log."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from vsensor.core.results import DISABLED, HEALTHS, MISSING, OK, Results
from vsensor.store.records import Config

_REASONS = {
    MISSING: "Its samples are null or have stopped coming.",
    OK: "Its samples are being used again.",
    DISABLED: "An operator set it to virtual.",
}


def event(
    config: Config, index: int, kind: str, channel: str | None, old: str, new: str, reason: str
) -> dict[str, Any]:
    """A change that applies from row `index`. Before the first frame, rows have no time, so the clock's is used."""
    moment = round(time.time() * 1000) if config.start_ms is None else config.times_ms([index])[0]
    return {"time": moment, "index": index, "type": kind, "channel": channel, "from": old, "to": new, "reason": reason}


def health_events(config: Config, before: list[int], results: Results) -> Iterator[dict[str, Any]]:
    health = np.vstack([before, results.cells["health"]])
    for row, column in np.argwhere(health[1:] != health[:-1]).tolist():
        old, new = health[row : row + 2, column]
        yield event(
            config, results.index + row, "health", config.names[column], HEALTHS[old], HEALTHS[new], _REASONS[new]
        )
