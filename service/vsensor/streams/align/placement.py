"""Which row a frame begins at, by its index or its time. docs/gateways.md has the rules."""

import math
from dataclasses import replace

from vsensor.errors import Misplaced, VsensorError
from vsensor.storage.clocks import EarlierOffset
from vsensor.streams.align.arbitration import by_both, returned
from vsensor.streams.align.arrival import WHOLE_ROW, Arrival, Placement
from vsensor.streams.align.pace import DRIFT_ROWS, now_ms
from vsensor.streams.frames import MAX_AHEAD_S, MAX_INDEX, MAX_JUMP_DAYS, MAX_TIME_MS

_CLOCK_SET_MS = 365 * 86_400_000  # A time in 1970 is how long a logger has been switched on.
_RECENT_S = 600  # How far back a resend, or a backlog that has only an index, is expected to begin.


def place(arrival: Arrival) -> Placement:
    frame = arrival.frame
    if frame.time_ms is not None and not 0 <= frame.time_ms + arrival.offset.time_ms <= MAX_TIME_MS:
        raise VsensorError(f"The frame's time, {frame.time_ms:g}, is not in epoch milliseconds.", "bad_frame")
    if arrival.config.start_ms is None:
        return _first(arrival)
    if frame.time_ms is not None:
        found = _by_time(arrival) if frame.index is None else by_both(arrival)
        _check_not_future(arrival, found)
    elif frame.index is not None:
        found = _by_index(arrival, frame.index)
    else:
        found = Placement(max(arrival.cursor.ends), arrival.offset)
    if found.index != arrival.end:
        _check_range(arrival, found)
    return found


def remember(arrival: Arrival, found: Placement) -> None:
    """Once a frame has been given its rows, and before its channels' ends move."""
    frame, config, cursor = arrival.frame, arrival.config, arrival.cursor
    clock = found.clock or arrival.clock
    if arrival.is_newcomer if clock.first is None else found.index < clock.first:
        clock = replace(clock, first=found.index)
    if (stop := found.index + len(frame.values) - found.skipped) < arrival.end:
        clock = replace(clock, backlog_end=stop)
    if clock is not arrival.clock:
        cursor.clocks = cursor.clocks | {arrival.gateway: clock}
    if frame.time_ms is not None and frame.index is None:
        rows = len(frame.values)
        span_ms = (rows - 1 - rows // DRIFT_ROWS) * 1000 / config.rate_hz if frame.span_ms is None else frame.span_ms
        last_ms = frame.time_ms + found.offset.time_ms + span_ms
        cursor.stamps = cursor.stamps.copy() or [None] * len(cursor.ends)
        for column in arrival.columns:
            cursor.stamps[column] = max(cursor.stamps[column] or 0, last_ms)


def check_first_row(arrival: Arrival, found: Placement) -> None:
    """Free rows long before a gateway's first may be its backlog, or its count or clock may have begun again."""
    first = arrival.cursor.first
    if arrival.frame.index is not None and arrival.clock.first is not None:
        first = arrival.clock.first
    is_far = arrival.end - found.index > _RECENT_S * arrival.config.rate_hz
    if is_far and found.index + len(arrival.bits) < first and found.evidence != "confirmed":
        raise Misplaced(
            f"The frame falls on row {found.index}, and {arrival.names} began at row {first} and have reached "
            f"{arrival.end}. Give it both its `index` and its `time`, or if the count or the clock has gone back "
            "for good, PUT the stream's `clock`.",
            "ambiguous",
        )


def _first(arrival: Arrival) -> Placement:
    frame, offset = arrival.frame, arrival.offset
    found = Placement(0 if frame.index is None else frame.index + offset.index, offset, "confirmed")
    if frame.time_ms is not None:
        _check_not_future(arrival, found)
        if frame.time_ms + offset.time_ms < _CLOCK_SET_MS:
            raise Misplaced(
                "The frame's time is in 1970, as that of a clock which was never set, and would date the whole stream. "
                "Set the clock, send an `index` alone, or PUT the stream's `clock`.",
                "clock_unset",
            )
        if frame.index is not None:
            found.clock = replace(arrival.clock, skew=0)
    _check_range(arrival, found)
    return found


def _by_index(arrival: Arrival, count: int) -> Placement:
    found = Placement(count + arrival.offset.index, arrival.offset)
    for earlier in arrival.earlier_offsets:
        row = count + earlier.offset.index
        if _is_old_resend(arrival, earlier, row, found.index):
            return Placement(row, earlier.offset, "confirmed")
        if earlier.by_operator or found.index == arrival.end:
            continue
        if row == arrival.end or (arrival.could_be_next(row) and not arrival.could_be_next(found.index)):
            return returned(arrival, row, earlier.offset)
        if found.index > arrival.end and arrival.cursor.first <= row < earlier.until and arrival.fit(row) == "free":
            found.evidence = "disputed"  # It may be a frame from before the restart that was never sent.
    return found


def _is_old_resend(arrival: Arrival, earlier: EarlierOffset, row: int, present_row: int) -> bool:
    """Whether the frame is stored at `row`, where an earlier offset put it. The present one gives `present_row`."""
    is_recent = 0 < earlier.until - row <= _RECENT_S * arrival.config.rate_hz
    if present_row == arrival.end and not is_recent:
        return False  # Or each live frame would cost a read of the archive.
    return (arrival.is_distinctive or not arrival.could_be_next(present_row)) and arrival.is_resend_at(row)


def _by_time(arrival: Arrival) -> Placement:
    """A frame follows its channels' last one until its time says that they are a whole row apart."""
    frame, offset, end = arrival.frame, arrival.offset, arrival.end
    at = arrival.row_of_time(offset)
    apart = math.floor(abs(at - end) + 1 - WHOLE_ROW)
    for earlier in arrival.earlier_offsets:
        for row in _rows_about(arrival.row_of_time(earlier.offset)):
            if _is_old_resend(arrival, earlier, row, round(at) if apart else end):
                return Placement(row, earlier.offset, "confirmed")

    is_new = _is_after_last_stamp(arrival)
    if is_new and not apart:
        return Placement(end, offset)
    if at > end and apart:
        reason = f"The stamps of {arrival.names} ran ahead of the samples, as when a clock drifts."
        return Placement(round(at), offset, frame.evidence, news=("rows_left_empty", reason) if apart == 1 else None)

    slip = arrival.clock.slip
    skipped = min(slip[1], len(frame.values)) if slip and slip[0] == frame.time_ms else 0  # Its resend loses them too.
    for row in _rows_about(at):
        if 0 <= row < end:
            fit = arrival.fit(row + skipped, skipped)
            if fit == "same" or (fit == "free" and not skipped):
                return Placement(row + skipped, offset, skipped=skipped)
    if is_new and apart <= 2 + len(frame.values) // DRIFT_ROWS:
        return _slipped(arrival, min(apart, len(frame.values)))
    return Placement(min(round(at), end - 1), offset)


def _rows_about(at: float) -> list[int]:
    """Those within a whole row of a time, the nearest first."""
    return sorted({math.floor(at + 1 - WHOLE_ROW), math.ceil(at - 1 + WHOLE_ROW)}, key=lambda row: abs(row - at))


def _is_after_last_stamp(arrival: Arrival) -> bool:
    assert arrival.frame.time_ms is not None
    cursor = arrival.cursor
    last_ms = cursor.stamps[max(arrival.columns, key=cursor.ends.__getitem__)] if cursor.stamps else None
    time_ms = arrival.frame.time_ms + arrival.offset.time_ms
    return last_ms is None or (time_ms - last_ms) * arrival.config.rate_hz / 1000 > 1 - WHOLE_ROW


def _slipped(arrival: Arrival, rows: int) -> Placement:
    frame = arrival.frame
    assert frame.time_ms is not None
    aside = zip(frame.channels, frame.values[:rows].T, strict=True)
    values = ", ".join(f"{name} {' '.join(map(str, samples))}" for name, samples in aside)
    reason = f"The samples ran ahead of their stamps, as when a clock drifts, so these have no row: {values}."
    clock = replace(arrival.clock, slip=(frame.time_ms, rows))
    return Placement(arrival.end, arrival.offset, skipped=rows, clock=clock, news=("rows_set_aside", reason))


def _check_not_future(arrival: Arrival, found: Placement) -> None:
    """A time that is wrong does no harm where the index has overruled it."""
    assert arrival.frame.time_ms is not None
    ahead_s = (arrival.frame.time_ms + found.offset.time_ms - now_ms()) / 1000
    if ahead_s > MAX_AHEAD_S and (arrival.config.start_ms is None or arrival.pace.ahead_s(found.index) > MAX_AHEAD_S):
        raise VsensorError(
            f"The frame's time is {ahead_s:.0f} s in the server's future, and may be {MAX_AHEAD_S} s. Set the clock.",
            "future",
        )


def _check_range(arrival: Arrival, found: Placement) -> None:
    config, cursor, index = arrival.config, arrival.cursor, found.index
    end, longest = max(cursor.ends), MAX_JUMP_DAYS * 86_400 * config.rate_hz
    if not 0 <= index <= MAX_INDEX:
        cause = f"and a stream's rows run from 0, at its start, to {MAX_INDEX}"
    elif config.start_ms is None:
        cause = "so row 0 would be thousands of years ago" if index * 10 / config.rate_hz > MAX_TIME_MS else ""
    elif index - end > longest and arrival.frame.time_ms is None:
        cause = f"more than {MAX_JUMP_DAYS} days past the stream's end at row {end}"
    elif cursor.first - index > longest:
        cause = f"more than {MAX_JUMP_DAYS} days before the stream's first row, {cursor.first}"
    else:
        is_far = abs(config.start_ms + index * 1000 / config.rate_hz) > MAX_TIME_MS
        cause = "whose time is outside the years 1653 to 2286" if is_far else ""
    if cause:
        raise Misplaced(f"The frame falls on row {index}, {cause}. Check its index or time.", "bad_frame")
