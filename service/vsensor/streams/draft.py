"""Placing frames on a stream's grid, and deciding which rows they make final."""

import time
from typing import NamedTuple

import numpy as np

from vsensor.archive.history import History
from vsensor.core.engine import Block, Engine, Track
from vsensor.core.windows import padded
from vsensor.errors import Conflict, TooLarge, VsensorError
from vsensor.store.records import ABSENT, NULL, Bits, Change, Cursor, Stream
from vsensor.streams.events import event
from vsensor.streams.frames import MAX_FRAME_CELLS, MAX_INDEX, MAX_JUMP_DAYS, MAX_TIME_MS, Frame

_MAX_REPLY_GAP = 10_000  # A reply lists the rows of a forward gap up to this long; past it, it begins after it.


class Window(NamedTuple):
    """The raw rows that the engine has yet to read: from `start` to the stream's end. Never changed in place."""

    start: int
    bits: Bits


class Receipt(NamedTuple):
    """What to reply to a frame: `stored`, and the results of rows `start` to `stop`."""

    stored: int
    start: int
    stop: int


class Draft:
    """Frames applied, in order, to a copy of a stream. Nothing is stored until its `change` is committed."""

    def __init__(self, stored: History, stream: Stream, window: Window, engine: Engine, may_wait: bool) -> None:
        self._stored, self._stream, self.window, self.engine, self._may_wait = stored, stream, window, engine, may_wait
        self.cells = 0  # What the frames and their replies come to.
        self._history, self._lookahead = engine.card.history, engine.card.lookahead
        self._wait = round(stream.config.wait_seconds * stream.config.rate_hz)
        cursor = stream.cursor
        self._cursor = Cursor(cursor.first, cursor.final, cursor.ends.copy(), cursor.journal)
        self._end = max(cursor.ends)
        self._run_from = cursor.final
        self._blocks: list[Block] = []
        self.change = Change(stream.name, stream, stream.config, self._cursor, stream.memory)

    def add(self, frame: Frame) -> Receipt:
        """Apply a frame, or raise and leave the draft as it was."""
        config, cursor = self.change.config, self._cursor
        width = len(config.channels)
        columns = slice(None) if frame.channels == config.names else [config.column(name) for name in frame.channels]
        bits = _checked_bits(frame, width)
        index = self._place(frame)
        stop = index + len(bits)

        begun = config.start_ms is not None
        overlaps = begun and index < self._end
        rows = bits
        self.cells += len(bits) * width
        if overlaps or isinstance(columns, list):
            rows = self._held(index, stop, frame.channels) if overlaps else np.full((len(bits), width), ABSENT)
            if overlaps and _is_resend(frame, index, rows[:, columns], bits):
                start, stop = (min(max(row - self._lookahead, cursor.first), cursor.final) for row in (index, stop))
                return Receipt(min(cursor.ends[config.columns[name]] for name in frame.channels), start, stop)
            rows[:, columns] = bits

        reply_from = cursor.final
        if not begun:
            self._begin(frame, index)
            reply_from = index
        elif index - self._end > self._wait + self._history + self._lookahead:
            if index - self._end > max(_MAX_REPLY_GAP, self._wait):
                reply_from = index - self._lookahead
            self._jump(index)
        self._write(index, rows)

        ends = cursor.ends
        if isinstance(columns, slice) and stop == self._end:
            cursor.ends, stored, settled = [stop] * width, stop, stop
        else:
            sent = columns if isinstance(columns, list) else range(width)
            for column in sent:
                ends[column] = max(ends[column], stop)
            stored = min(ends[column] for column in sent)
            # A channel is waited for until it is `wait` rows behind, and from then on not at all.
            settled = min((end for end in ends if self._end - end < self._wait), default=self._end)
        cursor.first, cursor.final = min(cursor.first, index), max(cursor.final, settled - self._lookahead)
        self.cells += max(cursor.final - reply_from - len(bits), 0) * width
        return Receipt(stored, min(reply_from, cursor.final), cursor.final)

    def track(self) -> Track:
        """What the engine must run, once every frame is added."""
        self._close_block(self._cursor.final)
        start = max(self._cursor.final - self._history, self.window.start)
        # A copy, so that a few rows do not keep a large frame in memory.
        self.window = Window(start, self.window.bits[start - self.window.start :].copy())
        return Track(self._blocks, self._stream.memory)

    def finish(self, track: Track) -> None:
        """Take what the engine found into the change."""
        self.change.memory = track.memory
        for part in track.results:
            self.change.cells.append((part.index, part.cells))
            self._cursor.journal, entries = self._cursor.journal.after(part, self.engine.card)
            self.change.events += [event(self.change.config, *entry) for entry in entries]

    def _place(self, frame: Frame) -> int:
        config, index = self.change.config, frame.index
        if frame.time_ms is not None and not 0 <= frame.time_ms <= MAX_TIME_MS:
            raise VsensorError(f"The frame's time, {frame.time_ms:g}, is not in epoch milliseconds.", "bad_frame")
        if index is None and frame.time_ms is not None and config.start_ms is not None:
            index = round((frame.time_ms - config.start_ms) * config.rate_hz / 1000)
        if index is None or index == self._end:
            return self._end
        days, first = MAX_JUMP_DAYS * 86_400 * config.rate_hz, self._cursor.first
        if not 0 <= index <= MAX_INDEX:
            cause = f"and a stream's rows run from 0, at its start, to {MAX_INDEX}"
        elif config.start_ms is None:
            cause = "so row 0 would be thousands of years ago" * (index * 1000 / config.rate_hz > 100 * MAX_TIME_MS)
        elif index - self._end > days:
            cause = f"more than {MAX_JUMP_DAYS} days past the stream's end at row {self._end}"
        elif first - index > days:
            cause = f"more than {MAX_JUMP_DAYS} days before the stream's first row, {first}"
        else:
            late = abs(config.start_ms + index * 1000 / config.rate_hz) > MAX_TIME_MS
            cause = "whose time is outside the years 1653 to 2286" * late
        if cause:
            raise VsensorError(f"The frame falls on row {index}, {cause}. Check its index or time.", "bad_frame")
        return index

    def _begin(self, frame: Frame, index: int) -> None:
        config = self.change.config
        lead_ms = index * 1000 / config.rate_hz
        start_ms = round(time.time() * 1000 - lead_ms) if frame.time_ms is None else frame.time_ms - lead_ms
        self.change.config = config.model_copy(update={"start_ms": start_ms, "origin": index})
        self._cursor.first = self._cursor.final = self._run_from = self._end = index
        self._cursor.ends = [index] * len(config.channels)
        self.window = Window(index, self.window.bits)

    def _jump(self, index: int) -> None:
        """Cross a gap that no window spans: finish the rows before it, and leave out the rest."""
        empty = np.full((self._history + self._lookahead + 1, len(self._cursor.ends)), ABSENT)
        self.window = Window(self.window.start, np.concatenate([self.window.bits, empty]))
        self._close_block(self._end + 1)  # One row of the gap, whose health is an event.
        self._run_from = self._cursor.final = index - self._lookahead
        self.window, self._end = Window(self._run_from - self._history, empty[1:]), index

    def _held(self, index: int, stop: int, channels: tuple[str, ...]) -> Bits:
        """A copy of the rows as they stand, at least in these channels."""
        stream, sources = self._stream, [Window(*run) for run in self.change.raw]
        if index >= self.window.start:
            rows, sources = np.full((stop - index, len(self._cursor.ends)), ABSENT), [self.window]
        elif all(stream.cursor.ends[stream.config.columns[name]] <= index for name in channels):
            rows = self._stored.store.rows(stream, index, stop, results=False)[0]  # A backlog: no file can have it.
        else:
            rows = self._stored.raw(stream, index, stop, self._may_wait)
        for source in sources:
            _paste(Window(index, rows), source)
        return rows

    def _write(self, index: int, rows: Bits) -> None:
        self.change.raw.append((index, rows))
        start, bits = self.window
        if index == self._end:
            self.window = Window(start, np.concatenate([bits, rows]))
        else:
            room = np.full((max(index + len(rows) - self._end, 0), rows.shape[1]), ABSENT)
            self.window = Window(start, np.concatenate([bits, room]))
            _paste(self.window, Window(index, rows))
        self._end = start + len(self.window.bits)

    def _close_block(self, stop: int) -> None:
        if stop > self._run_from:
            first = self._run_from - self._history - self.window.start
            samples = self.window.bits[max(first, 0) : stop + self._lookahead - self.window.start].view(np.float32)
            if first < 0:  # Only at the stream's origin.
                samples = padded(samples, -first, 0)
            config = self.change.config
            self._blocks.append(Block(self._run_from, samples, config.overrides, config.origin))


def _paste(target: Window, source: Window) -> None:
    """Copy the rows that the two share."""
    start = max(target.start, source.start)
    into, rows = target.bits[start - target.start :], source.bits[start - source.start :]
    into[: len(rows)] = rows[: len(into)]


def _checked_bits(frame: Frame, width: int) -> Bits:
    values = frame.values
    if len(values) * width > MAX_FRAME_CELLS:
        raise TooLarge(
            f"The frame has {len(values)} rows, and one for this stream may have {MAX_FRAME_CELLS // width}. Split it.",
            "too_large",
        )
    if 1 in np.isinf(values).tobytes():  # Far quicker than any() on a small frame.
        row, column = np.argwhere(np.isinf(values))[0]
        raise VsensorError(
            f"Sample {row} of {frame.channels[column]!r} is infinite or too large for float32. Send a null for a gap.",
            "bad_frame",
        )
    bits = values.view(np.uint32).copy()
    np.putmask(bits, np.isnan(values), NULL)
    return bits


def _is_resend(frame: Frame, index: int, held: Bits, bits: Bits) -> bool:
    """Whether every cell is already stored. A cell that is stored with another value is refused."""
    # The two zeros are one number, and JSON may drop the sign of one.
    same = (held == bits) | (held.view(np.float32) == bits.view(np.float32))
    for row, column in np.argwhere(~same & (held != ABSENT))[:1]:
        old, new = (
            str(cell).replace("nan", "null") for cell in (held.view(np.float32)[row, column], frame.values[row, column])
        )
        raise Conflict(
            f"Row {index + row} of {frame.channels[column]!r} is stored as {old}, and the frame has {new}. "
            "Stored samples are never overwritten: check the frame's index or time.",
            "conflict",
        )
    return bool(same.all())
