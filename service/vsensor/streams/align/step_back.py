"""A clock or a count that has gone back for good.

Its frames are refused at first because they would overwrite samples. In time they pass the old end and find free
rows, but they are as misplaced as before. So the run of refused frames is followed, and stays refused.
"""

import zlib
from dataclasses import replace

from vsensor.errors import Conflict
from vsensor.storage.clocks import RefusedRun
from vsensor.streams.align.arrival import Arrival
from vsensor.streams.align.pace import DRIFT_ROWS, now_ms

_OPENING_ROWS = 8
_LOST_FRAMES = 3  # So many in a row may be missing from a run that is still among the stored rows.


class GoneBack(Conflict):
    def __init__(self, arrival: Arrival, run: RefusedRun) -> None:
        rows = run.end - run.start
        super().__init__(
            f"The frame follows others that were refused for beginning {rows} rows "
            f"({rows * 1000 / arrival.config.rate_hz:.10g} ms) before the end of {arrival.names}, so their clock or "
            "count has gone back. Stored samples are never overwritten. PUT the stream's `clock` with the true offset, "
            "which is 0 if this frame is right, and send the frames again.",
            "conflict",
        )


def refused_run(arrival: Arrival, row: int) -> RefusedRun | None:
    """The run that a frame at this row belongs to, if any."""
    run = _run_of(arrival)
    if run is None or run.frames < 1:
        return None
    if row != run.start and arrival.is_distinctive and _opening(arrival) == run.opening:
        return None  # The run is being sent again, with its index or time mended.
    length = run.stop - run.start
    leeway = 1 + length // DRIFT_ROWS
    if abs(row - (run.end + length)) <= leeway < run.end - run.start:
        return None  # It is where the run would have ended on the old clock, which is therefore back.
    if run.frames == 1:
        belongs = abs(row - run.stop) <= leeway and row != run.end
    elif row > run.end:
        belongs = row <= run.stop + arrival.pace.longest_gap(run.heard_ms)
    else:
        earliest = run.start if row == run.end else run.stop - leeway
        belongs = earliest <= row <= run.stop + _LOST_FRAMES * len(arrival.bits) + leeway
    return run if belongs else None


def follow(arrival: Arrival, row: int) -> None:
    """Note a frame that is refused at this row."""
    run, stop = _run_of(arrival), row + len(arrival.bits)
    if run and (refused_run(arrival, row) or abs(row - run.stop) <= 1):
        run = replace(run, stop=max(run.stop, stop), frames=min(run.frames + 1, 2), heard_ms=now_ms())
    elif run is None or run.frames < 2:
        # A backlog may run into one stray frame that was believed, and two of its frames may overlap that one.
        backlog_end = arrival.clock.backlog_end
        is_backlog = backlog_end is not None and abs(row - backlog_end) <= 1 and arrival.end - stop < stop - row
        run = RefusedRun(arrival.columns, arrival.end, row, stop, -1 if is_backlog else 1, _opening(arrival), now_ms())
    end_run(arrival)
    arrival.cursor.refused_runs = [*arrival.cursor.refused_runs, run]


def end_run(arrival: Arrival) -> None:
    cursor = arrival.cursor
    cursor.refused_runs = [run for run in cursor.refused_runs if not arrival.shares(run.columns)]


def _opening(arrival: Arrival) -> int:
    return zlib.crc32(arrival.bits[:_OPENING_ROWS].tobytes())


def _run_of(arrival: Arrival) -> RefusedRun | None:
    return next((run for run in arrival.cursor.refused_runs if arrival.shares(run.columns)), None)
