"""A frame as it meets a stream, and the row that it is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vsensor.errors import VsensorError, listed
from vsensor.storage.clocks import Clock, ClockOffset, EarlierOffset
from vsensor.storage.records import Bits, Config, Cursor
from vsensor.streams.align.bits import Fit, checked_bits, fit_of
from vsensor.streams.align.pace import Pace
from vsensor.streams.frames import Evidence, Frame

# The stream's start and this frame's time may each be off by almost half a row.
WHOLE_ROW = 0.99
NO_OFFSET, _NEW_CLOCK = ClockOffset(), Clock()
News = tuple[str, str]  # What a `clock` event goes to, and its reason.


@dataclass(slots=True)
class Placement:
    index: int
    offset: ClockOffset
    evidence: Evidence = "single"
    skipped: int = 0  # First rows that are set aside.
    adopts: bool = False  # Whether `offset` is the gateway's from now on.
    clock: Clock | None = None  # The gateway's, if storing the frame changes it.
    news: News | None = None


class Arrival:
    """A gateway is known by the channels that it sends, and named after the first of them."""

    def __init__(self, frame: Frame, config: Config, cursor: Cursor, rows: Callable[[int, int, list[int]], Bits]):
        """`rows` gives the stream's rows from one to another as they stand, at least in some columns."""
        self.frame, self.config, self.cursor, self._rows = frame, config, cursor, rows
        self.is_whole = frame.channels == config.names
        if self.is_whole:
            self.columns, self.end = list(range(len(frame.channels))), max(cursor.ends)
        else:
            self.columns = [config.column(name) for name in frame.channels]
            self.end = max(cursor.ends[column] for column in self.columns)
        self.bits = checked_bits(frame, len(cursor.ends))
        self.gateway = config.names[min(self.columns)]
        self.clock = cursor.clocks.get(self.gateway, _NEW_CLOCK)  # As it was before this frame.
        self.offset = self._offset() if config.offsets else NO_OFFSET

    @property
    def earlier_offsets(self) -> list[EarlierOffset]:
        """The latest first."""
        return self.config.earlier_offsets.get(self.gateway, [])

    @property
    def is_newcomer(self) -> bool:
        """Whether its gateway has sent nothing before."""
        return self.end == self.config.origin

    @property
    def names(self) -> str:
        return listed(self.frame.channels)

    @cached_property
    def pace(self) -> Pace:
        return Pace(self.config, self.cursor)

    @cached_property
    def is_distinctive(self) -> bool:
        """Whether only a resend could equal stored rows. Dead sensors repeat themselves, and one sample may."""
        if len(self.bits) > 1:
            return bool((self.bits != self.bits[0]).any())
        return int(np.isfinite(self.frame.values).sum()) > 2

    def row_of_time(self, offset: ClockOffset) -> float:
        assert self.frame.time_ms is not None and self.config.start_ms is not None
        return (self.frame.time_ms + offset.time_ms - self.config.start_ms) * self.config.rate_hz / 1000

    def could_be_next(self, row: float) -> bool:
        """Whether a row follows the gateway's last, at once or after a gap that is no surprise."""
        return row == self.end or self.end < row <= self.pace.reach

    def shares(self, columns: list[int]) -> bool:
        return not set(columns).isdisjoint(self.columns)

    def fit(self, row: int, skipped: int = 0) -> Fit:
        """How the frame, less some first rows, would meet what is stored from a row on."""
        if row < 0:
            return "conflict"
        bits = self.bits[skipped:]
        return fit_of(self._rows(row, row + len(bits), self.columns)[:, self.columns], bits)

    def is_resend_at(self, row: int) -> bool:
        return self.cursor.first <= row < self.end and self.fit(row) == "same"

    def _offset(self) -> ClockOffset:
        offsets = {self.config.offsets.get(name, NO_OFFSET) for name in self.frame.channels}
        if len(offsets) > 1:
            message = "The frame's channels have different clock offsets. Give them the same one."
            raise VsensorError(message, "bad_frame")
        return offsets.pop()
