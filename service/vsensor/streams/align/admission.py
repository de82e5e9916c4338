"""What becomes of a frame: it is stored, known for a resend, held until the next one bears it out, or refused."""

import numpy as np

from vsensor.errors import Misplaced, TooLarge, Unavailable, VsensorError
from vsensor.storage.records import ABSENT, Bits
from vsensor.streams.align import holding, refusals, step_back
from vsensor.streams.align.arrival import Arrival, Placement
from vsensor.streams.align.bits import clashes, conflict, fit_of
from vsensor.streams.align.placement import check_first_row, place, remember
from vsensor.streams.align.points import frames_of, set_aside
from vsensor.streams.align.waiting import learn_lag, wait_rows
from vsensor.streams.frames import MAX_FRAME_CELLS, Frame, Points
from vsensor.streams.transaction import Receipt, Transaction

_REPEATED_ROWS = 2  # A write of line protocol that clashes with more stored rows than this has gone back in time.


def admit(transaction: Transaction, message: Frame | Points) -> Receipt | VsensorError:
    """A refused frame leaves the rows as they were. Of points, whatever can be stored is."""
    if isinstance(message, Points):
        return _admit_points(transaction, message)
    outcome = _tried(transaction, message)
    if not isinstance(outcome, int):
        return outcome
    receipt = transaction.settle(outcome)
    transaction.cells += max(receipt.stop - receipt.start - len(message.values), 0) * len(transaction.cursor.ends)
    return receipt


def _admit_points(transaction: Transaction, points: Points) -> Receipt | VsensorError:
    if not (points.fields or points.fault):  # An empty write is how the service itself looks at a quiet stream.
        holding.release(transaction, holding.overdue(transaction.config, transaction.cursor))
    cells, written = transaction.cells, len(transaction.change.runs)
    frames, faults, notes = frames_of(points, transaction)
    if faults:
        refusals.count(transaction, refusals.POINTS, faults[0], at_once=True)
    elif frames:
        refusals.forget(transaction, refusals.POINTS)
    outcomes = [_tried(transaction, frame) for frame in frames if transaction.cells - cells < 2 * MAX_FRAME_CELLS]
    # Only now, or one channel's points would make rows final before the next one's are in.
    final = transaction.settle(transaction.end).stop
    if len(transaction.change.runs) > written:  # A resend has had its events.
        for channel, reason in notes:
            transaction.log(transaction.end, "points", (channel,), "set_aside", reason)
    if len(outcomes) < len(frames):
        return TooLarge("The points and their gaps span too many rows. Split the write.", "too_large")
    faults += [outcome for outcome in outcomes if isinstance(outcome, VsensorError)]
    return faults[0] if faults else Receipt(transaction.end, final, final)


def _tried(transaction: Transaction, frame: Frame) -> int | Receipt | VsensorError:
    try:
        arrival = Arrival(frame, transaction.config, transaction.cursor, transaction.rows)
    except VsensorError as error:
        return error
    try:
        outcome = _put(transaction, arrival)
    except Unavailable:
        raise
    except VsensorError as error:
        refusals.count(transaction, arrival.gateway, error, at_once=isinstance(error, Misplaced | step_back.GoneBack))
        return error
    refusals.forget(transaction, arrival.gateway)
    return outcome


def _put(transaction: Transaction, arrival: Arrival, is_borne_out: bool = False) -> int | Receipt:
    """Returns the gateway's `stored`, or the whole receipt of a frame that makes no row final."""
    frame, cursor, found = arrival.frame, transaction.cursor, place(arrival)
    index, bits = found.index, arrival.bits[found.skipped :]
    shift = 0 if frame.index is None else found.offset.index  # `stored` is in the gateway's own count.
    transaction.cells += len(bits) * len(cursor.ends)
    if transaction.config.start_ms is None:
        transaction.begin(index, None if frame.time_ms is None else frame.time_ms + found.offset.time_ms)
        arrival.config, arrival.end = transaction.config, index

    rows = transaction.rows(index, index + len(bits), arrival.columns) if index < transaction.end else None
    new_cells = _new_cells(transaction, arrival, found, bits, rows)
    if new_cells is None:
        return transaction.old_receipt(transaction.lowest_end(arrival) - shift, index, index + len(bits))

    must_wait = not is_borne_out and holding.must_wait(arrival, found)
    if cursor.held and not is_borne_out:
        if held := holding.borne_out(arrival, index, is_believed=not must_wait):
            holding.release(transaction, held)
            return _put(transaction, Arrival(frame, transaction.config, cursor, transaction.rows), is_borne_out=True)
        if must_wait and any(holding.held_frame(arrival, index).file == other.file for other in cursor.held):
            return Receipt(index + len(bits) - shift, cursor.final, cursor.final)
    if cursor.held:
        for other in holding.contradict(arrival, index, index + len(bits)):
            reason = f"{arrival.names} went on at row {index}, so the frame for row {other.start} stays in its file."
            transaction.log(transaction.end, "clock", frame.channels, "set_aside", reason)
    if must_wait:
        holding.hold(transaction, arrival, index)
        return Receipt(index + len(bits) - shift, cursor.final, cursor.final)

    _note(transaction, arrival, found)
    transaction.store(arrival, index, new_cells, rows)
    if cursor.held:
        holding.release(transaction, holding.reached_by_backlog(arrival, index + len(bits)))
    return transaction.lowest_end(arrival) - shift


def _new_cells(
    transaction: Transaction, arrival: Arrival, found: Placement, bits: Bits, rows: Bits | None
) -> Bits | None:
    """The cells to store, or None for a resend. `rows` are the stream's at that place, if it has any there."""
    index, frame = found.index, arrival.frame
    stored = None if rows is None else rows[:, arrival.columns]
    fit = "free" if stored is None else fit_of(stored, bits)
    if fit == "same" and not found.news:
        return None
    if transaction.cursor.refused_runs and not found.adopts and (run := step_back.refused_run(arrival, index)):
        step_back.follow(arrival, index)
        raise step_back.GoneBack(arrival, run)
    if stored is not None and fit == "conflict":
        clashing = clashes(stored, bits)
        if frame.span_ms is None or clashing.any(axis=1).sum() > min(_REPEATED_ROWS, len(bits) - 1):
            step_back.follow(arrival, index)
            raise conflict(frame, index, stored, bits, arrival.end - index, transaction.config.rate_hz)
        kept = np.where(clashing, ABSENT, bits)
        if fit_of(stored, kept) == "same":
            return None
        for at in np.flatnonzero(clashing.any(axis=0)):
            values = bits.view(np.float32)[clashing[:, at], at]
            transaction.log(index, "points", (frame.channels[at],), "set_aside", set_aside(values))
        return kept
    if index < arrival.end:
        check_first_row(arrival, found)
    return bits


def _note(transaction: Transaction, arrival: Arrival, found: Placement) -> None:
    """What a frame that is about to be stored teaches about its gateway."""
    remember(arrival, found)
    if found.news:
        transaction.log(found.index, "clock", arrival.frame.channels, *found.news)
    if found.adopts:
        transaction.change.config = transaction.config.with_offset(
            arrival.frame.channels, found.offset, found.index, False
        )
    if found.index + len(arrival.bits) - found.skipped > arrival.end:  # It is no backlog.
        if transaction.cursor.refused_runs:
            step_back.end_run(arrival)
        if found.index < transaction.end:
            _learn_wait(transaction, arrival, max(found.index, transaction.lowest_end(arrival)))


def _learn_wait(transaction: Transaction, arrival: Arrival, first_new_row: int) -> None:
    config, cursor, behind = transaction.config, transaction.cursor, transaction.end - first_new_row
    before = wait_rows(config, cursor)
    learn_lag(config, cursor, behind)
    if before <= behind < (after := wait_rows(config, cursor)):
        lag_s, wait_s = behind / config.rate_hz, after / config.rate_hz
        reason = f"{arrival.names} came {lag_s:g} s behind the others, so rows now wait for up to {wait_s:g} s."
        transaction.log(first_new_row, "clock", arrival.frame.channels, "late", reason)
