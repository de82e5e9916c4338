"""Rows written into a copy of a stream, and which rows they make final."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vsensor.engine.results import Outcome
from vsensor.engine.state import State
from vsensor.engine.step import Engine, Unlabelled, pieces
from vsensor.storage.history import History
from vsensor.storage.records import ABSENT, Bits, Change, Config, Stream
from vsensor.streams.align.arrival import Arrival
from vsensor.streams.align.pace import now_ms
from vsensor.streams.align.waiting import wait_rows
from vsensor.streams.events import event, gateway_event
from vsensor.streams.frames import LONG_GAP_ROWS


class PendingRows(NamedTuple):
    """The raw rows that the engine has yet to read: from `start` to the stream's end. Never changed in place."""

    start: int
    bits: Bits


class Receipt(NamedTuple):
    """What to reply to a frame: `stored`, and the results of rows `start` to `stop`."""

    stored: int
    start: int
    stop: int


class Cached(NamedTuple):
    """What a process keeps of a stream between frames."""

    stream: Stream
    pending: PendingRows
    engine: Engine
    state: State | None  # None until the engine has had a row. It is advanced in place.


class Transaction:
    """Nothing is stored until its `change` is committed."""

    def __init__(self, stored: History, cached: Cached, may_wait: bool) -> None:
        """Without `may_wait`, the need of a file raises `MustWait`."""
        stream, self.pending, self.engine, self.state = cached
        self.stored, self.stream, self.may_wait = stored, stream, may_wait
        self.cursor = cursor = stream.cursor.copy()
        self.change = Change(stream.name, stream, stream.config, cursor, stream.memory)
        self.cells = 0  # What the frames and their replies come to.
        self.end = max(cursor.ends)
        self.obsolete: list[Path] = []  # Files to delete once the change is committed.
        self._history, self._lookahead = self.engine.card.history, self.engine.card.lookahead
        self._reply_from = cursor.final
        self._steps: list[Unlabelled] = []

    @property
    def config(self) -> Config:
        return self.change.config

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
        self.pending = PendingRows(index, self.pending.bits)

    def rows(self, start: int, stop: int, columns: list[int]) -> Bits:
        """A copy of the rows as they stand, at least in these columns."""
        stream, sources = self.stream, [PendingRows(*run) for run in self.change.raw]
        if start >= self.pending.start:
            rows, sources = np.full((stop - start, len(self.cursor.ends)), ABSENT), [self.pending]
        elif all(stream.cursor.ends[column] <= start for column in columns):
            rows = self.stored.store.rows(stream, start, stop, results=False)[0]  # A backlog: no file can have it.
        else:
            rows = self.stored.raw(stream, start, stop, self.may_wait)
        for source in sources:
            _paste(PendingRows(start, rows), source)
        return rows

    def store(self, arrival: Arrival, index: int, bits: Bits, rows: Bits | None) -> None:
        """Write a frame's cells from a row on. `rows` are the stream's own there, if it has any."""
        cursor, stop = self.cursor, index + len(bits)
        if not len(bits):
            return
        if rows is None and arrival.is_whole:
            self._write(index, bits)
        else:
            rows = np.full((len(bits), len(cursor.ends)), ABSENT) if rows is None else rows
            rows[:, arrival.columns] = np.where(bits == ABSENT, rows[:, arrival.columns], bits)
            self._write(index, rows)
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
        first, final = self.cursor.first, self.cursor.final
        start, stop = (min(max(row - self._lookahead, first), final) for row in (index, stop))
        return Receipt(stored, start, stop)

    def run_filters(self) -> list[Unlabelled]:
        """Once every frame is added, give the engine the rows that make results final. Returns all its steps."""
        self._run_until(self.cursor.final)
        return self._steps

    def finish(self, outcomes: Sequence[Outcome]) -> None:
        """Take what the engine found into the change."""
        if self.state is not None and outcomes:
            self.change.memory = bytes(self.state)
        for outcome in outcomes:
            if len(outcome.cells):
                self.change.cells.append((outcome.index, outcome.cells))
                self.cursor.journal, entries = self.cursor.journal.after(outcome, self.engine.card)
                self.change.events += [event(self.config, *entry) for entry in entries]

    def _write(self, index: int, rows: Bits) -> None:
        if (gap := index - self.end) > 0:
            wait = wait_rows(self.config, self.cursor)
            if gap > wait + self._history + self._lookahead:
                if gap > max(LONG_GAP_ROWS, wait):
                    self._reply_from = index - self._lookahead
                self._jump(index)
        self.cursor.first = min(self.cursor.first, index)
        self.change.raw.append((index, rows))
        start, bits = self.pending
        if index == self.end:
            self.pending = PendingRows(start, np.concatenate([bits, rows]))
        else:
            self.cells += max(index - self.end, 0) * rows.shape[1]
            room = np.full((max(index + len(rows) - self.end, 0), rows.shape[1]), ABSENT)
            self.pending = PendingRows(start, np.concatenate([bits, room]))
            _paste(self.pending, PendingRows(index, rows))
        self.end = start + len(self.pending.bits)

    def _jump(self, index: int) -> None:
        """Cross a gap that no window spans: finish the rows before it, and leave out the rest."""
        gap = np.full((self._lookahead + 1, len(self.cursor.ends)), ABSENT)
        self.pending = PendingRows(self.pending.start, np.concatenate([self.pending.bits, gap]))
        self._run_until(self.end + 1)  # One row of the gap, whose health is an event.
        assert self.state is not None
        self.cursor.final = index - self._lookahead
        self.state.skip(index, self.cursor.final)
        self.pending, self.end = PendingRows(index, gap[:0]), index

    def _run_until(self, final: int) -> None:
        """Give the engine the rows that it needs for the results before `final`."""
        first_result = self.state.next_result if self.state else max(self.stream.cursor.final, self.config.origin)
        if final <= first_result:
            return
        self.state = self.state or self.engine.start(self.config.origin, first_result, self.config.overrides)
        count = final + self._lookahead - self.pending.start
        rows = self.pending.bits[:count].view(np.float32)
        self._steps += [self.engine.begin(self.state, piece) for piece in pieces(rows)]
        # A copy, so that a few rows do not keep a large frame in memory.
        self.pending = PendingRows(self.state.next_row, self.pending.bits[count:].copy())


def _paste(target: PendingRows, source: PendingRows) -> None:
    """Copy the rows that the two share."""
    start = max(target.start, source.start)
    into, rows = target.bits[start - target.start :], source.bits[start - source.start :]
    into[: len(rows)] = rows[: len(into)]
