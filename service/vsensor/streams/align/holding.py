"""Frames that lie too far ahead to be believed on their own word.

The first frame after a real gap looks just like one with a stray index or time. Believing a stray would make every
row before it final, and refusing a real one would lose it. So it waits in a file, and its gateway's next frame decides.
"""

import zlib
from dataclasses import replace

from vsensor.errors import Misplaced
from vsensor.storage.clocks import HeldFrame
from vsensor.storage.records import Config, Cursor
from vsensor.streams.align.arrival import Arrival, Placement
from vsensor.streams.align.bits import fit_of
from vsensor.streams.align.pace import Pace, now_ms
from vsensor.streams.frames import Frame
from vsensor.streams.transaction import Transaction

_MOST_WAITING = 2  # Of one gateway. A third that lies past them shows that its frames are simply far apart.
_MOST_REMEMBERED = 8  # Of one stream, that were set aside. The others stay in their files.


def must_wait(arrival: Arrival, found: Placement) -> bool:
    """Raises where the server's clock shows that no later frame could bear this one out."""
    if found.index <= arrival.end or found.evidence == "confirmed":
        return False
    if found.index <= arrival.pace.reach:
        return found.evidence == "disputed"
    if arrival.pace.rules_out(found.index):
        rows = found.index - arrival.end
        raise Misplaced(
            f"The frame falls {rows} rows past the end of {arrival.names}, which is "
            f"{arrival.pace.ahead_s(found.index):.0f} s in the server's future. Check its index, and give it its "
            "`time` too. If the count has jumped for good, PUT the stream's `clock`.",
            "future",
        )
    return True


def held_frame(arrival: Arrival, row: int) -> HeldFrame:
    """A resend gets the same file."""
    checksum = zlib.crc32(arrival.bits.tobytes(), zlib.crc32(repr(arrival.columns).encode()))
    return HeldFrame(arrival.columns, row, row + len(arrival.bits), f"{row:012}_{checksum:08x}.parquet", now_ms())


def hold(transaction: Transaction, arrival: Arrival, index: int) -> None:
    transaction.will_wait()
    frame, held = arrival.frame, held_frame(arrival, index)
    stated = {"rate_hz": transaction.config.rate_hz, "frame_index": frame.index, "frame_time_ms": frame.time_ms}
    path = transaction.storage.write_held(transaction.stream, held.file, frame.channels, frame.values, **stated)
    transaction.cursor.held = [*transaction.cursor.held, held]
    reason = (
        f"A frame for row {index} came while {arrival.names} ended at row {arrival.end}. It waits in the archive's "
        f"{path} until another follows it."
    )
    transaction.log(transaction.end, "clock", frame.channels, "held", reason)


def release(transaction: Transaction, frames: list[HeldFrame]) -> None:
    """Store held frames at their rows."""
    for held in frames:
        transaction.will_wait()
        transaction.cursor.held = [other for other in transaction.cursor.held if other != held]
        outcome = "cannot be read here"
        if found := transaction.storage.read_held(transaction.stream, held.file):
            arrival = Arrival(Frame(*found), transaction.config, transaction.cursor, transaction.rows)
            rows, outcome = transaction.rows(held.start, held.stop, arrival.columns), "would overwrite samples"
            if fit_of(rows[:, arrival.columns], arrival.bits) != "conflict":
                transaction.store(arrival, held.start, arrival.bits, rows)
                transaction.released.append(held.file)
                transaction.log(
                    held.start, "clock", found[0], "released", "The gap was real, so the held frame is stored."
                )
                continue
        transaction.log(
            transaction.end, "clock", (), "set_aside", f"The held frame {held.file} {outcome}, and stays in its file."
        )


def borne_out(arrival: Arrival, row: int, is_believed: bool) -> list[HeldFrame]:
    """The held frames that one at this row shows to be right, in order. `is_believed` is whether it needs no proof."""
    held = arrival.cursor.held
    own = [frame for frame in held if arrival.shares(frame.columns) and frame.stop <= row + 1]
    waiting = [frame for frame in own if not frame.set_aside and frame.start < row]
    # A frame that was set aside may have been a live one, sent before a backlog. Only its very next can show that.
    continued = [frame for frame in own if frame.set_aside and abs(row - frame.stop) <= 1]
    followed = any(row - frame.stop <= arrival.pace.longest_gap(frame.heard_ms) for frame in waiting)
    if not (is_believed or continued or followed or len(waiting) >= _MOST_WAITING):
        return []
    found = continued + waiting
    if found:  # After an outage that they shared, other gateways' frames wait at the same place.
        others = (frame for frame in held if not frame.set_aside and not arrival.shares(frame.columns))
        found += [frame for frame in others if abs(row - frame.start) <= arrival.pace.longest_gap(frame.heard_ms)]
    return sorted(found, key=lambda frame: frame.start)


def reached_by_backlog(arrival: Arrival, stop: int) -> list[HeldFrame]:
    """Those that a backlog leads up to, if the gateway's later frames have left their rows free."""
    held = (frame for frame in arrival.cursor.held if arrival.shares(frame.columns))
    return [frame for frame in held if abs(frame.start - stop) <= 1 and frame.stop <= arrival.end]


def contradict(arrival: Arrival, row: int, stop: int) -> list[HeldFrame]:
    """Set aside the gateway's frames that wait beyond its new rows `row` to `stop`, and return them.

    Those that cannot have been live frames before a backlog are forgotten too, and stay only as files.
    """
    cursor = arrival.cursor
    own = [frame for frame in cursor.held if arrival.shares(frame.columns)]
    found = [frame for frame in own if not frame.set_aside and row < frame.stop]
    disproved = [frame for frame in own if frame.start + 1 < stop and row + 1 < frame.stop]
    # A stray leaves a gap of its own length behind, or is sent again in its right place.
    disproved += [frame for frame in found if abs(row - arrival.end - (frame.stop - frame.start)) <= 1]
    disproved += [frame for frame in found if held_frame(arrival, frame.start).file == frame.file]
    kept = [frame for frame in cursor.held if frame not in disproved]
    aside = [replace(frame, set_aside=True) for frame in kept if frame.set_aside or frame in found]
    waiting = [frame for frame in kept if not frame.set_aside and frame not in found]
    cursor.held = aside[-_MOST_REMEMBERED:] + waiting
    return found


def overdue(config: Config, cursor: Cursor) -> list[HeldFrame]:
    """Those whose time has passed, and whose gateway has had nothing more to say, as after one last burst."""
    if not cursor.held:
        return []
    pace, now = Pace(config, cursor), now_ms()

    def is_overdue(frame: HeldFrame) -> bool:
        if not frame.set_aside:
            return now - frame.heard_ms > config.stale_seconds * 1000
        is_next = abs(frame.start - max(cursor.ends[column] for column in frame.columns)) <= 1
        return is_next and pace.silence_s > config.stale_seconds

    due = [frame for frame in cursor.held if pace.ahead_s(frame.start) <= 0 and is_overdue(frame)]
    return sorted(due, key=lambda frame: frame.start)
