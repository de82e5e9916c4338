"""Which row a frame begins at, by its index or its time. docs/gateways.md has the rules."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from vsensor.errors import VsensorError, listed
from vsensor.store.records import Config, Cursor, Offset
from vsensor.streams.bits import Fit
from vsensor.streams.frames import MAX_AHEAD_S, MAX_INDEX, MAX_JUMP_DAYS, MAX_TIME_MS, Frame

Compare = Callable[[int, int], Fit]  # How the frame, less some first rows, would meet what is stored at a row.
# The stream's start and this frame's time may each be off by almost half a row.
WHOLE_ROW = 0.99
_DRIFT_ROWS = 4000  # A clock that is off by 250 ppm gains a row in this many.
_NO_OFFSET = Offset()


@dataclass(slots=True)
class Placement:
    index: int
    time_ms: float | None = None  # With its gateway's offset.
    skipped: int = 0  # First rows that are set aside.
    offset: Offset = _NO_OFFSET
    news: tuple[str, str] | None = None  # What an event goes to, and its reason.
    drift: int = 0  # Of a frame with both an index and a time: log2 of the rows by which they differ.


def place(frame: Frame, config: Config, cursor: Cursor, compare: Compare) -> Placement:
    offset = _offset(frame, config) if config.offsets else _NO_OFFSET
    index = None if frame.index is None else frame.index + offset.index
    if frame.time_ms is None:
        return Placement(max(cursor.ends) if index is None else _checked(index, config, cursor), None, 0, offset)
    if not 0 <= (time_ms := frame.time_ms + offset.time_ms) <= MAX_TIME_MS:
        raise VsensorError(f"The frame's time, {frame.time_ms:g}, is not in epoch milliseconds.", "bad_frame")
    if (ahead_s := time_ms / 1000 - time.time()) > MAX_AHEAD_S:
        raise VsensorError(
            f"The frame's time is {ahead_s:.0f} s in the server's future, and may be {MAX_AHEAD_S} s. Set the clock.",
            "future",
        )
    if config.start_ms is None:
        return Placement(_checked(index or 0, config, cursor), time_ms, offset=offset)
    lead = max((config.column(name) for name in frame.channels), key=cursor.ends.__getitem__)
    at, end = (time_ms - config.start_ms) * config.rate_hz / 1000, cursor.ends[lead]
    if index is None:
        last = cursor.stamps[lead] if cursor.stamps else None
        is_new = last is None or (time_ms - last) * config.rate_hz / 1000 > 1 - WHOLE_ROW
        found = _by_time(frame, at, end, is_new, cursor.slips.get(frame.channels[0]), compare)
    else:
        found = _by_both(frame, _checked(index, config, cursor), at, end, offset, cursor, compare)
    _checked(found.index, config, cursor)
    found.time_ms, found.offset = time_ms, offset if found.offset is _NO_OFFSET else found.offset
    return found


def remember(frame: Frame, found: Placement, config: Config, cursor: Cursor) -> None:
    """Once a frame with a time is stored."""
    assert frame.time_ms is not None and found.time_ms is not None
    rows, key = len(frame.values), frame.channels[0]
    span_ms = (rows - 1 - rows // _DRIFT_ROWS) * 1000 / config.rate_hz if frame.span_ms is None else frame.span_ms
    cursor.stamps = cursor.stamps.copy() or [None] * len(cursor.ends)
    for column in map(config.column, frame.channels):
        cursor.stamps[column] = max(cursor.stamps[column] or 0, found.time_ms + span_ms)
    if found.skipped:
        cursor.slips = cursor.slips | {key: (frame.time_ms, found.skipped)}
    if found.drift:
        cursor.drifts = cursor.drifts | {key: found.drift}


def _by_time(
    frame: Frame, at: float, end: int, is_new: bool, slip: tuple[float, int] | None, compare: Compare
) -> Placement:
    """A frame follows its channels' last one until its time says that they are a whole row apart."""
    rows, most = math.floor(abs(at - end) + 1 - WHOLE_ROW), 2 + len(frame.values) // _DRIFT_ROWS
    if is_new and not rows:
        return Placement(end)
    if at > end and rows:
        reason = f"The stamps of {listed(frame.channels)} ran ahead of the samples, as when a clock drifts."
        return Placement(round(at), news=("rows_left_empty", reason) if rows == 1 else None)
    skipped = slip[1] if slip and slip[0] == frame.time_ms else 0  # A resend of a frame that lost rows.
    nearest = sorted({math.floor(at + 1 - WHOLE_ROW), math.ceil(at - 1 + WHOLE_ROW)}, key=lambda row: abs(row - at))
    for row in nearest:
        if 0 <= row < end and (fit := compare(row + skipped, skipped)) != "conflict" and (fit == "same" or not skipped):
            return Placement(row + skipped, skipped=skipped)
    if is_new and rows <= most:
        aside = zip(frame.channels, frame.values[:rows].T, strict=True)
        values = ", ".join(f"{name} {' '.join(map(str, samples))}" for name, samples in aside)
        reason = f"The samples ran ahead of their stamps, as when a clock drifts, so these have no row: {values}."
        return Placement(end, skipped=min(rows, len(frame.values)), news=("rows_set_aside", reason))
    return Placement(min(round(at), end - 1))


def _by_both(
    frame: Frame, index: int, at: float, end: int, offset: Offset, cursor: Cursor, compare: Compare
) -> Placement:
    """The index decides, unless it has gone back while the time has gone on."""
    assert frame.index is not None
    if index < end and at > end - WHOLE_ROW and at - index >= 1:
        if (fit := compare(index, 0)) == "conflict" or (fit == "free" and frame.index == 0):
            row = end if at < end + WHOLE_ROW else round(at)
            reason = (
                f"The index of {listed(frame.channels)} began again at {frame.index}, which by its time is row {row}."
            )
            return Placement(row, offset=Offset(row - frame.index, offset.time_ms), news=("restarted", reason))
    elif index >= end and (drift := int(abs(at - index)).bit_length()) > cursor.drifts.get(frame.channels[0], 0):
        reason = f"The time of {listed(frame.channels)} is {at - index:+.0f} rows from the index, which places them."
        return Placement(index, news=("drifting", reason), drift=drift)
    return Placement(index)


def _offset(frame: Frame, config: Config) -> Offset:
    offsets = {config.offsets.get(name, _NO_OFFSET) for name in frame.channels}
    if len(offsets) > 1:
        raise VsensorError("The frame's channels have different clock offsets. Give them the same one.", "bad_frame")
    return offsets.pop()


def _checked(index: int, config: Config, cursor: Cursor) -> int:
    if index == (end := max(cursor.ends)):
        return index
    days = MAX_JUMP_DAYS * 86_400 * config.rate_hz
    if not 0 <= index <= MAX_INDEX:
        cause = f"and a stream's rows run from 0, at its start, to {MAX_INDEX}"
    elif config.start_ms is None:
        cause = "so row 0 would be thousands of years ago" if index * 10 / config.rate_hz > MAX_TIME_MS else ""
    elif index - end > days:
        cause = f"more than {MAX_JUMP_DAYS} days past the stream's end at row {end}"
    elif cursor.first - index > days:
        cause = f"more than {MAX_JUMP_DAYS} days before the stream's first row, {cursor.first}"
    else:
        is_far = abs(config.start_ms + index * 1000 / config.rate_hz) > MAX_TIME_MS
        cause = "whose time is outside the years 1653 to 2286" if is_far else ""
    if cause:
        raise VsensorError(f"The frame falls on row {index}, {cause}. Check its index or time.", "bad_frame")
    return index
