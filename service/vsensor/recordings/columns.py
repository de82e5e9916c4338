"""What each of a table's columns is: the time, a channel, or neither. It is judged by the table's first rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vsensor.errors import listed
from vsensor.recordings.cells import GAPS, is_number
from vsensor.recordings.matching import plain
from vsensor.recordings.stamps import looks_like_stamp
from vsensor.recordings.units import SECONDS, canonical, split_unit

Column = Sequence[str] | NDArray[Any]
_TIME_WORDS = "time|time[ _]?stamp|date[ _/]?time|date|datum|zeit|zeitstempel|uhrzeit|temps|tiempo|tempo|epoch|elapsed"
_TIME = re.compile(rf"(?:t|seconds|utc|{_TIME_WORDS})(?:[ _(\[/]+(?:{'|'.join(SECONDS)}|μs|utc|-)[ )\]]*)?")
_TIMELIKE = re.compile(rf"(?:^|[\W_])(?:{_TIME_WORDS})(?:$|[\W_])")
_COUNTER = re.compile(r"|#|n|id|index|row|record|sample|scan|line|count|counter|unnamed: 0|__index_level_0__")
_JUDGED_CELLS = 300


def is_time_name(name: str) -> bool:
    return _TIME.fullmatch(plain(name)) is not None


def is_timelike(name: str) -> bool:
    return is_time_name(name) or _TIMELIKE.search(plain(name)) is not None


def kind_of(column: Column) -> str:
    """ "empty", "numbers", "stamps" or "text"."""
    if isinstance(column, np.ndarray):
        return "stamps" if column.dtype.kind == "M" else "empty" if np.isnan(column).all() else "numbers"
    cells = [cell for cell in column if cell.lower() not in GAPS]
    cells = cells[:: len(cells) // _JUDGED_CELLS + 1]
    if not cells:
        return "empty"
    if 2 * sum(map(looks_like_stamp, cells)) > len(cells):
        return "stamps"
    return "numbers" if 2 * sum(map(is_number, cells)) >= len(cells) else "text"


@dataclass
class Roles:
    """`clocks` lists what could be the time: one column, or one of dates with one of times of day."""

    clocks: list[tuple[int, ...]] = field(default_factory=list)
    counter: int | None = None  # With no clock, what it skips is a gap.
    channels: list[int] = field(default_factory=list)
    left_out: dict[int, str] = field(default_factory=dict)


def roles(
    names: Sequence[str], units: Sequence[str], kinds: Sequence[str], head: Sequence[Any], time_column: str | None
) -> Roles:
    """`head` has the columns of numbers as arrays. A column with no name has ""."""
    found, named = Roles(), [at for at, name in enumerate(names) if plain(name) == plain(time_column or "none")]
    if time_column and plain(time_column) != "none" and not named:
        raise ValueError(f"--time-column is {time_column!r}, but the columns are {listed(names, 40)}.")
    unread = []
    for at, (name, kind, column) in enumerate(zip(names, kinds, head, strict=True)):
        steps = np.diff(column[~np.isnan(column)].astype(float)) if kind == "numbers" else np.zeros(0)
        rising = len(steps) > 0 and (steps > 0).mean() > 0.98  # A few steps back are a fault, to be named later.
        even = rising and np.mean(np.abs(steps / np.median(steps) - 1) < 0.5) > 0.6
        bare_name = re.sub(r"[ _.]*(number|no|nr|#)?\.?$", "", plain(name))
        if plain(name) in ("t", "ts"):  # It may be a temperature.
            is_time = not found.clocks and (steps > 0).sum() >= 0.8 * len(steps)
        else:
            timed = canonical(units[at] or split_unit(name)[1]).lower() in SECONDS
            is_time = is_time_name(name) or (even and (timed or is_timelike(name)))
        if kind == "text" and is_time_name(name):
            unread.append(at)
        if kind == "text" or (kind == "empty" and (not name or is_time_name(name))):
            found.left_out[at] = "holds text" if kind == "text" else "is empty"
        elif kind == "stamps" or at in named or is_time:
            found.clocks.append((at,))
        elif rising and not (column % 1).any() and _COUNTER.fullmatch(bare_name) and (name or (steps == 1).any()):
            found.left_out[at] = "counts the rows"
            found.counter = at if np.median(steps) == 1 else found.counter
        elif even and not name and not found.channels and not found.clocks:
            found.clocks.append((at,))
        else:
            found.channels.append(at)
    if unread and not found.clocks and not time_column:
        raise ValueError(
            f"the column {names[unread[0]]!r} has {str(head[unread[0]][0])[:40]!r}, which is no time. "
            "Write dates like 2024-05-31 14:00:00.010, or give --time-column none and --rate HZ."
        )
    texts = [at for (at,) in found.clocks if not isinstance(head[at], np.ndarray)]
    dates, times = ([at for at in texts if (":" in head[at][0]) == wanted] for wanted in (False, True))
    if dates and times and looks_like_stamp(f"{head[dates[0]][0]} {head[times[0]][0]}"):
        found.clocks = [
            (dates[0], times[0]),
            *(clock for clock in found.clocks if clock[0] not in (dates[0], times[0])),
        ]
    return found
