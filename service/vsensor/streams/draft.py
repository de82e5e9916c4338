"""Applying frames to a stream, and deciding which rows they make final."""

import time
from functools import partial
from typing import NamedTuple

import numpy as np

from vsensor.archive.history import History
from vsensor.core.engine import Block, Engine, Track
from vsensor.core.windows import padded
from vsensor.errors import TooLarge, Unavailable, VsensorError
from vsensor.store.records import ABSENT, Bits, Change, Stream
from vsensor.streams.bits import Fit, checked_bits, conflict, fit_of
from vsensor.streams.events import clock_event, event
from vsensor.streams.frames import MAX_FRAME_CELLS, Frame, Points
from vsensor.streams.placing import Placement, place, remember
from vsensor.streams.points import frames_of

_STRIKES = 3  # Refusals in a row that are no longer one bad frame, and so are logged.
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


class Held(NamedTuple):
    """What a process keeps of a stream between frames."""

    stream: Stream
    window: Window
    engine: Engine
    strikes: dict[str, int]  # By a gateway's first channel.


class Draft:
    """Frames applied, in order, to a copy of a stream. Nothing is stored until its `change` is committed."""

    def __init__(self, stored: History, held: Held, may_wait: bool) -> None:
        stream, self.window, self.engine, self.strikes = held
        self._stored, self._stream, self._may_wait = stored, stream, may_wait
        self.cells = 0  # What the frames and their replies come to.
        self._history, self._lookahead = self.engine.card.history, self.engine.card.lookahead
        self._wait = round(stream.config.wait_seconds * stream.config.rate_hz)
        self._cursor = cursor = stream.cursor.copy()
        self._end, self._run_from, self._reply_from = max(cursor.ends), cursor.final, cursor.final
        self._blocks: list[Block] = []
        self.change = Change(stream.name, stream, stream.config, cursor, stream.memory)

    def add(self, message: Frame | Points) -> Receipt | VsensorError:
        """A refused frame leaves the rows as they were. Of points, whatever can be stored is."""
        cursor, before = self._cursor, self.cells
        self._reply_from = cursor.final
        if isinstance(message, Frame):
            outcome = self._tried(message)
            if not isinstance(outcome, int):
                return outcome
            self._settle()
            self.cells += max(cursor.final - self._reply_from - len(message.values), 0) * len(cursor.ends)
            return Receipt(outcome, min(self._reply_from, cursor.final), cursor.final)
        try:
            frames = frames_of(message, self.change.config)
        except VsensorError as error:
            return self._struck("", error)
        self.strikes.pop("", None)
        outcomes = [self._tried(frame) for frame in frames if self.cells - before < 2 * MAX_FRAME_CELLS]
        self._settle()  # Only now, or one channel's points would make rows final before the next one's are in.
        if len(outcomes) < len(frames):
            return TooLarge("The points and their gaps span too many rows. Split the write.", "too_large")
        refusal = next((outcome for outcome in outcomes if isinstance(outcome, VsensorError)), None)
        return refusal or Receipt(self._end, cursor.final, cursor.final)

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

    def _tried(self, frame: Frame) -> int | Receipt | VsensorError:
        try:
            outcome = self._put(frame)
        except Unavailable:
            raise
        except VsensorError as error:
            return self._struck(frame.channels[0], error) if error.code in ("conflict", "future") else error
        if self.strikes:
            self.strikes.pop(frame.channels[0], None)
        return outcome

    def _struck(self, gateway: str, error: VsensorError) -> VsensorError:
        """A logger may read no replies, so the log tells the operator."""
        if gateway == "" or gateway in self.change.config.columns:
            self.strikes[gateway] = self.strikes.get(gateway, 0) + 1
            if self.strikes[gateway] == _STRIKES:
                reason = f"{_STRIKES} frames in a row were refused. {error}"
                self.change.events.append(clock_event(self.change.config, self._cursor.final, (), "refused", reason))
        return error

    def _put(self, frame: Frame) -> int | Receipt:
        """Returns the gateway's `stored`, or for a resend its whole receipt."""
        config, cursor = self.change.config, self._cursor
        width = len(config.channels)
        columns = slice(None) if frame.channels == config.names else [config.column(name) for name in frame.channels]
        sent = columns if isinstance(columns, list) else range(width)
        bits = checked_bits(frame, width)
        found = place(frame, config, cursor, partial(self._compare, frame, bits))
        index, rows = found.index, bits[found.skipped :] if found.skipped else bits
        stop, bits, shift = index + len(rows), rows, 0 if frame.index is None else found.offset.index

        begun = config.start_ms is not None
        overlaps = begun and index < self._end
        self.cells += len(bits) * width
        if overlaps or isinstance(columns, list):
            rows = self._held(index, stop, frame.channels) if overlaps else np.full((len(bits), width), ABSENT)
            held = rows[:, columns]
            if overlaps and (fit := fit_of(held, bits)) == "conflict":
                raise conflict(frame, index, held, bits, max(cursor.ends[c] for c in sent) - index, config.rate_hz)
            if overlaps and fit == "same" and not found.news:
                start, stop = (min(max(row - self._lookahead, cursor.first), cursor.final) for row in (index, stop))
                return Receipt(min(cursor.ends[column] for column in sent) - shift, start, stop)
            rows[:, columns] = bits if frame.absent is None else np.where(bits == ABSENT, held, bits)

        if not begun:
            self._begin(found)
        elif index - self._end > self._wait + self._history + self._lookahead:
            if index - self._end > max(_MAX_REPLY_GAP, self._wait):
                self._reply_from = index - self._lookahead
            self._jump(index)
        if len(rows):
            self._write(index, rows)
        if frame.absent is not None:
            for column, tail in zip(sent, (bits == ABSENT)[::-1].argmin(axis=0) if len(bits) else (), strict=False):
                cursor.ends[column] = max(cursor.ends[column], stop - int(tail))
        elif isinstance(columns, slice) and stop == self._end:
            cursor.ends = [stop] * width
        else:
            for column in sent:
                cursor.ends[column] = max(cursor.ends[column], stop)
        cursor.first = min(cursor.first, index)
        if found.time_ms is not None:
            self._note_clock(frame, found)
        return (min(cursor.ends) if isinstance(columns, slice) else min(cursor.ends[c] for c in columns)) - shift

    def _settle(self) -> None:
        """A channel is waited for until it is `wait` rows behind, and from then on not at all."""
        cursor = self._cursor
        if self._end - (settled := min(cursor.ends)) >= self._wait:
            settled = min((end for end in cursor.ends if self._end - end < self._wait), default=self._end)
        if settled - self._lookahead > cursor.final:
            cursor.final, cursor.heard_ms = settled - self._lookahead, int(time.time() * 1000)

    def _note_clock(self, frame: Frame, found: Placement) -> None:
        config = self.change.config
        remember(frame, found, config, self._cursor)
        if found.news:
            self.change.events.append(clock_event(config, found.index, frame.channels, *found.news))
            if found.news[0] == "restarted":
                offsets = config.offsets | dict.fromkeys(frame.channels, found.offset)
                self.change.config = config.model_copy(update={"offsets": offsets})

    def _compare(self, frame: Frame, bits: Bits, index: int, skipped: int) -> Fit:
        columns = [self.change.config.column(name) for name in frame.channels]
        return fit_of(self._held(index, index + len(bits) - skipped, frame.channels)[:, columns], bits[skipped:])

    def _begin(self, found: Placement) -> None:
        config, index = self.change.config, found.index
        lead_ms = index * 1000 / config.rate_hz
        start_ms = round(time.time() * 1000 - lead_ms) if found.time_ms is None else found.time_ms - lead_ms
        self.change.config = config.model_copy(update={"start_ms": start_ms, "origin": index})
        self._cursor.first = self._cursor.final = self._run_from = self._reply_from = self._end = index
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
            self.cells += max(index - self._end, 0) * rows.shape[1]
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
