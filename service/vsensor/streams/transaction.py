"""Rows written into a copy of a stream, and which rows they make final."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vsensor.engine.results import Flags, Outcome
from vsensor.engine.step import Unlabelled, pieces
from vsensor.errors import MustWait
from vsensor.storage.door import Storage
from vsensor.storage.events import event, gateway_event
from vsensor.storage.records import ABSENT, NULL, Bits, Change, Checkpoint, Config, Run
from vsensor.streams.align.arrival import Arrival
from vsensor.streams.align.pace import now_ms
from vsensor.streams.align.waiting import wait_rows
from vsensor.streams.cache import Cached, Patience
from vsensor.streams.frames import LONG_GAP_ROWS

_CHECKPOINT_ROWS = 2048  # About so many are replayed to take a stream over.


class Receipt(NamedTuple):
    """What to reply to a frame: `stored`, and the results of rows `start` to `stop`."""

    stored: int
    start: int
    stop: int


class Transaction:
    """Nothing is stored until its `change` is committed."""

    def __init__(self, storage: Storage, cached: Cached, patience: Patience) -> None:
        stream, self.pending, self.engine, self.state = cached
        self.storage, self.stream, self._patience = storage, stream, patience
        self.cursor = cursor = stream.cursor.copy()
        self.change = Change(stream.name, stream, stream.config, cursor)
        self.cells = 0  # What the frames and their replies come to.
        self.end = max(cursor.ends)
        self.released: list[str] = []  # The files of held frames to delete once the change is committed.
        self._history, self._lookahead = self.engine.card.history, self.engine.card.lookahead
        self._reply_from = cursor.final
        self._steps: list[Unlabelled] = []

    @property
    def config(self) -> Config:
        return self.change.config

    def will_wait(self) -> None:
        """Before anything is read or written."""
        if self._patience is Patience.NONE:
            raise MustWait

    def reconfigure(self, **updates: Any) -> None:
        self.change.config = self.config.model_copy(update=updates)

    def log(self, row: int, kind: str, channels: tuple[str, ...], new: str, reason: str) -> None:
        self.change.events.append(gateway_event(self.config, row, kind, channels, new, reason))

    def begin(self, index: int, time_ms: float | None) -> None:
        """The first frame dates the stream."""
        lead_ms, now = index * 1000 / self.config.rate_hz, now_ms()
        start_ms = round(now - lead_ms) if time_ms is None else time_ms - lead_ms
        self.reconfigure(start_ms=start_ms, began_ms=now, origin=index)
        self.cursor.first = self.cursor.final = self._reply_from = self.end = index
        self.cursor.ends = [index] * len(self.config.channels)
        self.pending = Run(index, self.pending.bits)

    def rows(self, start: int, stop: int, columns: list[int]) -> Bits:
        """A copy of the rows as they stand, at least in these columns."""
        stream, runs = self.stream, [self.pending] if start >= self.pending.start else self.change.runs
        if start >= self.pending.start or all(stream.cursor.ends[column] <= start for column in columns):
            rows = np.full((stop - start, len(self.cursor.ends)), ABSENT)
        else:
            self.will_wait()
            rows = self.storage.raw(stream, start, stop)
        for run in runs:
            run.paste(start, rows)
        return rows

    def store(self, arrival: Arrival, index: int, bits: Bits, rows: Bits | None) -> None:
        """Write a frame's cells from a row on. `rows` are the stream's own there, if it has any."""
        cursor, stop = self.cursor, index + len(bits)
        if not len(bits):
            return
        if rows is not None:
            self._note_late(index, (rows[:, arrival.columns] == ABSENT) & (bits != ABSENT) & (bits != NULL))
        has_every_cell = arrival.is_whole and rows is None and arrival.frame.absent is None
        self._write(Run(index, bits, None if has_every_cell else arrival.columns))
        if arrival.frame.absent is not None:
            for column, unsent in zip(arrival.columns, (bits == ABSENT)[::-1].argmin(axis=0), strict=True):
                cursor.ends[column] = max(cursor.ends[column], stop - int(unsent))
        elif arrival.is_whole and stop == self.end:
            cursor.ends = [stop] * len(cursor.ends)
        else:
            for column in arrival.columns:
                cursor.ends[column] = max(cursor.ends[column], stop)

    def lowest_end(self, arrival: Arrival) -> int:
        ends = self.cursor.ends
        return min(ends) if arrival.is_whole else min(ends[column] for column in arrival.columns)

    def settle(self, stored: int) -> Receipt:
        """Make rows final, and give the receipt for those that no earlier one has.

        A channel is waited for until it is `wait` rows behind, and from then on not at all.
        """
        cursor, settled = self.cursor, min(self.cursor.ends)
        if settled < self.end and self.end - settled >= (wait := wait_rows(self.config, cursor)):
            settled = min((end for end in cursor.ends if self.end - end < wait), default=self.end)
        if settled - self._lookahead > cursor.final:
            cursor.final, cursor.heard_ms = settled - self._lookahead, now_ms()
        start, self._reply_from = min(self._reply_from, cursor.final), cursor.final
        return Receipt(stored, start, cursor.final)

    def old_receipt(self, stored: int, index: int, stop: int) -> Receipt:
        """For a resend of rows `index` to `stop`: those that it made final when it first came."""
        self.will_wait()
        first, final = self.cursor.first, self.cursor.final
        start, stop = (min(max(row - self._lookahead, first), final) for row in (index, stop))
        return Receipt(stored, start, stop)

    def run_filters(self) -> list[Unlabelled]:
        """Once every frame is added, give the engine the rows that make results final. Returns all its steps."""
        self._run_until(self.cursor.final)
        return self._steps

    def finish(self, outcomes: Sequence[Outcome]) -> None:
        """Take what the engine found into the change."""
        cursor = self.cursor
        for outcome in outcomes:
            if outcome.index < self.stream.cursor.final:  # After a restore, the engine may begin a little behind.
                outcome = outcome.since(self.stream.cursor.final)
            if len(outcome.cells):
                self.change.cells.append((outcome.index, outcome.cells))
                cursor.journal, entries = cursor.journal.after(outcome, self.engine.card)
                self.change.events += [event(self.config, *entry) for entry in entries]
        is_first = cursor.checkpoint <= self.config.models[-1].index
        if self.state and self.change.cells and (is_first or cursor.final - cursor.checkpoint >= _CHECKPOINT_ROWS):
            cursor.checkpoint = cursor.final
            self.change.checkpoint = Checkpoint(cursor.final, bytes(self.state))

    def _note_late(self, index: int, is_new: Flags) -> None:
        """Of the cells from a row on, some have a new sample."""
        passed = max(self.pending.start, self.stream.cursor.final) - index
        if passed > 0 and len(rows := np.flatnonzero(is_new[:passed].any(axis=1))):
            cursor, row = self.cursor, index + int(rows[0])
            cursor.late = row if cursor.late is None else min(cursor.late, row)
            cursor.late_frames += 1

    def _write(self, run: Run) -> None:
        index, stop, width = run.start, run.start + len(run.bits), len(self.cursor.ends)
        if (gap := index - self.end) > 0:
            wait = wait_rows(self.config, self.cursor)
            if gap > wait + self._history + self._lookahead:
                if gap > max(LONG_GAP_ROWS, wait):
                    self._reply_from = index - self._lookahead
                self._jump(index)
        self.cursor.first = min(self.cursor.first, index)
        self.change.runs.append(run)
        start, bits, _ = self.pending
        if index == self.end and run.columns is None:
            self.pending = Run(start, np.concatenate([bits, run.bits]))
        elif stop > start:
            self.cells += max(index - self.end, 0) * width
            self.pending = Run(start, np.concatenate([bits, np.full((max(stop - self.end, 0), width), ABSENT)]))
            run.paste(start, self.pending.bits)
        self.end = start + len(self.pending.bits)

    def _jump(self, index: int) -> None:
        """Cross a gap that no window spans: finish the rows before it, and leave out the rest."""
        self.will_wait()
        gap = np.full((self._lookahead + 1, len(self.cursor.ends)), ABSENT)
        self.pending = Run(self.pending.start, np.concatenate([self.pending.bits, gap]))
        self._run_until(self.end + 1)  # One row of the gap, whose health is an event.
        assert self.state is not None
        self.cursor.final = index - self._lookahead
        self.state.skip(index, self.cursor.final)
        self.pending, self.end = Run(index, gap[:0]), index

    def _run_until(self, final: int) -> None:
        """Give the engine the rows that it needs for the results before `final`."""
        config, engine = self.config, self._patience.fitted(self.engine)
        first_result = self.state.next_result if self.state else max(self.stream.cursor.final, config.origin)
        if final <= first_result:
            return
        self.state = self.state or engine.start(config.origin, first_result, config.overrides_at(first_result))
        count = final + self._lookahead - self.pending.start
        rows = self.pending.bits[:count].view(np.float32)
        self._steps += [engine.begin(self.state, piece) for piece in pieces(rows)]
        # A copy, so that a few rows do not keep a large frame in memory.
        self.pending = Run(self.state.next_row, self.pending.bits[count:].copy())
