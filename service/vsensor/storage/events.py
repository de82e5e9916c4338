"""The entries of a stream's log."""

import time
from collections.abc import Sequence
from typing import Any

from vsensor.storage.records import Config


def event(
    config: Config,
    index: int,
    kind: str,
    channel: str | None,
    old: str,
    new: str,
    reason: str,
    start: int | None = None,
    spells: int | None = None,
) -> dict[str, Any]:
    """A change that applies from row `index`. Before the first frame, rows have no time, so the clock's is used.

    The end of a fault also has the row at which it began, and how many times it came.
    """
    moment = round(time.time() * 1000) if config.start_ms is None else config.times_ms([index])[0]
    fields = {
        "time": moment,
        "index": index,
        "type": kind,
        "channel": channel,
        "from": old,
        "to": new,
        "reason": reason,
    }
    return fields if start is None else fields | {"start": config.times_ms([start])[0], "count": spells}


def gateway_event(
    config: Config, index: int, kind: str, channels: Sequence[str], new: str, reason: str
) -> dict[str, Any]:
    """What befell some channels' frames. `kind` is "clock" or "points"."""
    return event(config, index, kind, channels[0] if len(channels) == 1 else None, "steady", new, reason)
