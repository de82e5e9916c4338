"""A frame that has both an index and a time. Where they disagree, the one that continues its gateway's frames wins."""

from dataclasses import replace

from vsensor.errors import Misplaced
from vsensor.storage.clocks import Clock, ClockOffset
from vsensor.streams.align.arrival import WHOLE_ROW, Arrival, Placement
from vsensor.streams.align.pace import DRIFT_ROWS
from vsensor.streams.align.step_back import refused_run
from vsensor.streams.frames import MAX_AHEAD_S, MAX_JUMP_DAYS

_STEP_S = 1  # A smaller change of skew is taken for jitter, and has no event.
_STILL_ROWS = 0.01  # A clock that changes by less is not worth storing again.
_JITTER_DECAY, _LEAST_WEIGHT = 0.99, 0.1  # For each frame.


def by_both(arrival: Arrival) -> Placement:
    count = arrival.frame.index
    assert count is not None
    index, at = count + arrival.offset.index, arrival.row_of_time(arrival.offset)
    if _agree(arrival, index, at):
        return _by_index(arrival, index, at, agreed=True)
    for earlier in arrival.earlier_offsets:
        row = count + earlier.offset.index
        if not _agree(arrival, row, arrival.row_of_time(earlier.offset)):
            continue
        if row >= arrival.end and not earlier.by_operator:
            return returned(arrival, row, earlier.offset)
        if row < earlier.until or arrival.is_resend_at(row):
            return Placement(row, earlier.offset, "confirmed")
    if arrival.is_newcomer:
        return _of_newcomer(arrival, index, at)
    return _disputed(arrival, index, at)


def returned(arrival: Arrival, row: int, offset: ClockOffset) -> Placement:
    """What passed for a new count was a stray index."""
    reason = f"The index of {arrival.names} is back on its earlier count, at {arrival.frame.index}."
    return Placement(row, offset, adopts=True, news=("steady", reason))


def _tolerance(arrival: Arrival, row: int) -> float:
    """How far jitter and drift can have changed the skew by a row."""
    clock = arrival.clock
    jitter = _STEP_S * arrival.config.rate_hz if clock.skew is None else 4 * clock.jitter
    return 2 * WHOLE_ROW + jitter + (abs(row - arrival.end) + len(arrival.bits)) / DRIFT_ROWS


def _agree(arrival: Arrival, row: int, at: float) -> bool:
    """With any skew that the clock has had, or with none, since a clock that was wrong may have been set."""
    clock, tolerance = arrival.clock, _tolerance(arrival, row)
    if clock.skew is not None:
        if abs(at - row - clock.skew) <= tolerance:
            return True
        if abs(at - clock.skew - arrival.end) < WHOLE_ROW:
            return False  # The time continues, so the clock has not changed.
    others = [other.skew for other in arrival.cursor.clocks.values()] if clock.skew is None else []
    skews = clock.stepped_skew, clock.earlier_skew, 0, *others
    return any(abs(at - row - skew) <= tolerance for skew in skews if skew is not None)


def _disputed(arrival: Arrival, index: int, at: float) -> Placement:
    """The index and the time name different rows. The rules run from the strongest evidence to the weakest."""
    end, row = arrival.end, _row_by_time(arrival, at)
    for stored in (index, row):
        if arrival.is_distinctive and arrival.is_resend_at(stored):
            return _once(arrival, stored)
    has_gone_back = refused_run(arrival, index) is not None
    if index >= end and not has_gone_back and _clock_bears_out(arrival, index, row):
        return _by_time(arrival, row)
    if index in (end, arrival.clock.backlog_end) and not has_gone_back and arrival.fit(index) == "free":
        return _by_index(arrival, index, at, agreed=False)
    if row == end:
        return _by_time(arrival, row)
    for earlier in arrival.earlier_offsets:
        if index - arrival.offset.index + earlier.offset.index == end and not earlier.by_operator:
            return returned(arrival, end, earlier.offset)
    if arrival.could_be_next(index) and not has_gone_back:
        # Frames were lost as well, so neither continues. The next frame shows whether the index does.
        return replace(_by_index(arrival, index, at, agreed=False), evidence="disputed")
    if arrival.could_be_next(row) or (row > end and (index < end or has_gone_back)):
        return _by_time(arrival, row)

    index_fits, time_fits = (_fills_a_gap(arrival, each) for each in (index, row))
    if time_fits and not index_fits:
        return _once(arrival, row)
    if has_gone_back or (index < end and arrival.fit(index) == "conflict"):
        return Placement(index, arrival.offset)  # It is refused there, as the first of a run or as one more.
    raise _ambiguous(arrival, index, row)


def _of_newcomer(arrival: Arrival, index: int, at: float) -> Placement:
    """With no frames of its own to continue, a gateway is most likely where the stream's others are."""
    end, rows = max(arrival.cursor.ends), len(arrival.bits)
    index_distance, time_distance = (max(start - end, end - start - rows, 0) for start in (index, at))
    nearer, farther = sorted([index_distance, time_distance])
    if nearer > MAX_AHEAD_S * arrival.config.rate_hz or farther < 4 * nearer:
        raise _ambiguous(arrival, index, round(at))
    if index_distance <= time_distance:
        return _by_index(arrival, index, at, agreed=False)
    return _by_time(arrival, round(at))


def _row_by_time(arrival: Arrival, at: float) -> int:
    """The row that a time stands for, allowing for the skew that the gateway's clock is known to have."""
    clock, end = arrival.clock, arrival.end
    rows = [at - skew for skew in (clock.skew or 0, clock.stepped_skew) if skew is not None]
    early, late = min(_tolerance(arrival, end), len(arrival.bits) / 2), clock.jitter
    if any(-max(early, WHOLE_ROW) < row - end < max(late, WHOLE_ROW) for row in rows):
        return end
    return round(next((row for row in (*rows, at) if arrival.could_be_next(row)), rows[0]))


def _clock_bears_out(arrival: Arrival, index: int, row: int) -> bool:
    """Whether the time has leapt as the server's clock says it should: over an outage, or to the present."""
    pace, rate_hz = arrival.pace, arrival.config.rate_hz
    leap_s, gap_s = (row - index) / rate_hz, (row - arrival.end) / rate_hz
    is_outage = leap_s > MAX_AHEAD_S and abs(gap_s - pace.silence_s) <= min(MAX_AHEAD_S, leap_s / 4)
    return is_outage or (leap_s > MAX_JUMP_DAYS * 86_400 and abs(pace.ahead_s(row)) < 86_400)


def _fills_a_gap(arrival: Arrival, row: int) -> bool:
    return arrival.cursor.first <= row < arrival.end and arrival.fit(row) == "free"


def _by_index(arrival: Arrival, index: int, at: float, agreed: bool) -> Placement:
    """The index places the frame. If it is the gateway's newest, its time is what the next one's is judged by."""
    found = Placement(index, arrival.offset, "confirmed" if agreed else "single")
    if index < arrival.end:
        return found
    clock, skew = arrival.clock, at - index
    change = min((abs(skew - known) for known in (clock.skew, clock.stepped_skew) if known is not None), default=0)
    if clock.skew is not None and clock.stepped_skew is None and max(change, clock.jitter) < _STILL_ROWS:
        return found
    is_step = change > max(_tolerance(arrival, index), _STEP_S * arrival.config.rate_hz)
    jitter = clock.jitter * _JITTER_DECAY
    if not is_step or clock.stepped_skew is not None:  # A clock that steps at every frame has that much jitter.
        jitter = max(jitter, min(change, 2 * clock.jitter + WHOLE_ROW))
    drift = int(abs(skew)).bit_length()
    reason = f"The time of {arrival.names} is {skew:+.0f} rows from the index, which places them."
    if change <= _tolerance(arrival, index):
        found.clock = replace(_with_skew(arrival, skew, index), stepped_skew=None, jitter=jitter)
        if drift > clock.logged_drift:
            found.clock = replace(found.clock, logged_drift=drift)
            found.news = ("drifting", reason) if clock.stepped_skew is None else None
    else:
        found.clock = replace(clock, stepped_skew=skew, jitter=jitter)
        found.news = ("stepped", reason) if is_step and clock.stepped_skew is None else None
    return found


def _with_skew(arrival: Arrival, skew: float, index: int) -> Clock:
    """A mean over some frames takes out the jitter. It follows a step at once, and drift closely enough."""
    clock = arrival.clock
    if clock.skew is None or abs(skew - clock.skew) > _tolerance(arrival, index):
        return replace(clock, skew=skew, earlier_skew=clock.skew)
    rows = index + len(arrival.bits) - arrival.end
    return replace(clock, skew=clock.skew + (skew - clock.skew) * min(_LEAST_WEIGHT + rows / DRIFT_ROWS, 1))


def _by_time(arrival: Arrival, row: int) -> Placement:
    """The time places the frame, and gives the offset of the count that its index belongs to."""
    found = _once(arrival, row)
    reason = f"The index of {arrival.names} began again at {arrival.frame.index}, which by its time is row {row}."
    clock = replace(arrival.clock, skew=arrival.row_of_time(arrival.offset) - row, stepped_skew=None)
    return replace(found, evidence="single", adopts=True, clock=clock, news=("restarted", reason))


def _once(arrival: Arrival, row: int) -> Placement:
    """A row for this frame alone."""
    assert arrival.frame.index is not None
    return Placement(row, ClockOffset(row - arrival.frame.index, arrival.offset.time_ms), "confirmed")


def _ambiguous(arrival: Arrival, index: int, row: int) -> Misplaced:
    return Misplaced(
        f"The frame's index gives row {index} and its time row {row}, and neither continues {arrival.names}, which "
        f"end at row {arrival.end}. Send only the one that is right, or PUT the stream's `clock`.",
        "ambiguous",
    )
