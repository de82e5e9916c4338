"""A stream's stored state. docs/storage.md describes the format."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, TypeAdapter

from vsensor.engine.events import Journal
from vsensor.engine.results import Floats, Integers, Mode, Override, Records
from vsensor.errors import NotFound, listed
from vsensor.models.card import Card, Channel
from vsensor.storage.clocks import Clock, ClockOffset, EarlierOffset, HeldFrame, RefusedRun

FORMAT = 5
CHUNK_ROWS = 1024
STALE_S = 15  # Telegraf sends every 10 s.
_EARLIER_OFFSETS = 4
_BLOCK_CELLS = 2**19

# Raw samples are handled as their float32 bits, since two NaNs have meanings of their own.
Bits = NDArray[np.uint32]
ABSENT = np.uint32(0xFFFFFFFF)  # Nothing was sent for the cell. It can still be filled.
NULL = np.uint32(0x7FC00000)  # A null was sent: a definite gap.


class ModelSpan(BaseModel):
    """The model of the rows from `index` on."""

    index: int
    name: str
    version: str
    band_hz: tuple[float, float] | None
    valid: list[tuple[float, float] | None]  # Each channel's declared range, by which a late sample is judged.

    @classmethod
    def of(cls, index: int, name: str, card: Card) -> ModelSpan:
        valid = [sensor.valid for sensor in card.sensors]
        return cls(index=index, name=name, version=card.version, band_hz=card.band_hz, valid=valid)


class FieldBinding(BaseModel):
    """The field of line protocol that a channel's samples come from, as in `accel,sensor=a value`."""

    field: str
    by_operator: bool = False


class Config(BaseModel):
    """What seldom changes. Treat it as immutable."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    id: str
    channels: list[Channel]
    rate_hz: float
    wait_seconds: float
    learns_wait: bool = True  # Whether the wait grows past `wait_seconds` where the gateways need that.
    models: list[ModelSpan]
    modes: list[tuple[int, Override]] = []  # Each change of a channel's mode, with the row from which it applies.
    # These three are by channel.
    offsets: dict[str, ClockOffset] = {}
    earlier_offsets: dict[str, list[EarlierOffset]] = {}
    fields: dict[str, FieldBinding] = {}
    stale_seconds: float = STALE_S
    start_ms: float | None = None  # The time of row 0. None until the first frame.
    began_ms: int = 0  # When the first frame came, by the server's clock.
    origin: int = 0  # The first frame's first row, where the engine starts.
    checkpoints_from: int = 0  # Release 0.1.0 stored the rows before this one, so the engine cannot run them again.

    @cached_property
    def columns(self) -> dict[str, int]:
        return {channel.name: column for column, channel in enumerate(self.channels)}

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    @cached_property
    def block_rows(self) -> int:
        """Whole chunks that are few enough to hold in memory."""
        return max(_BLOCK_CELLS // CHUNK_ROWS // len(self.channels), 1) * CHUNK_ROWS

    def column(self, name: str) -> int:
        if name not in self.columns:
            message = f"The stream has no channel {listed([name])}. Its channels are {listed(self.names, 40)}."
            raise NotFound(message, "unknown_channel")
        return self.columns[name]

    def overrides_at(self, row: int) -> list[Override]:
        return list({override.column: override for since, override in self.modes if since <= row}.values())

    def mode(self, column: int) -> Mode:
        return next((override.mode for _, override in reversed(self.modes) if override.column == column), "auto")

    def with_offset(self, names: Iterable[str], offset: ClockOffset, row: int, by_operator: bool) -> Config:
        """With a new offset for some channels' frames from a row on."""
        offsets, earlier = self.offsets.copy(), self.earlier_offsets.copy()
        for name in names:
            old, known = offsets.get(name, ClockOffset()), earlier.get(name, [])
            if old == offset:
                continue
            if known and known[0].offset == offset and not by_operator:
                earlier[name] = known[1:]  # The offset in between was a stray frame's.
            else:
                earlier[name] = [EarlierOffset(old, row, by_operator), *known][:_EARLIER_OFFSETS]
            offsets[name] = offset
        return self.model_copy(update={"offsets": offsets, "earlier_offsets": earlier})

    def model_at(self, index: int) -> ModelSpan:
        return self.models[bisect_right(self.models, index, key=lambda span: span.index) - 1]

    def model_places(self, indexes: Integers) -> Integers:
        """`model_at` for many rows, as places in `models`."""
        return np.searchsorted([span.index for span in self.models], indexes, "right") - 1

    def times_ms(self, indexes: Integers | list[int]) -> list[Any]:
        """Epoch milliseconds of rows of a stream that has begun: integers, unless the rate needs a fraction."""
        assert self.start_ms is not None
        times: Floats = self.start_ms + np.asarray(indexes) * 1000 / self.rate_hz
        return list((times if (times % 1).any() else times.astype(np.int64)).tolist())


@dataclass(frozen=True, slots=True)
class Revising:
    """A pass of the engine over late rows. It has revised the results from `start` up to `reached`."""

    token: str  # By which a pass knows that another has taken its place.
    start: int
    reached: int


@dataclass(slots=True)
class Cursor:
    """What every frame moves. `ends` changes in place; the other collections are replaced."""

    first: int  # The lowest row stored.
    final: int  # Rows before this one have their results.
    ends: list[int]  # One past each channel's last row.
    journal: Journal  # As of the last final row.
    heard_ms: int | None = None  # When `final` last moved, by the server's clock.
    stamps: list[float | None] = field(default_factory=list)  # Each channel's last, of the frames placed by time.
    lag: tuple[int, int] | None = None  # The rows by which a gateway was behind, and the stream's end at the time.
    clocks: dict[str, Clock] = field(default_factory=dict)  # By a gateway's first channel.
    refusals: dict[str, int] = field(default_factory=dict)  # Likewise: how many frames in a row were refused.
    refused_runs: list[RefusedRun] = field(default_factory=list)
    held: list[HeldFrame] = field(default_factory=list)
    # By channel, the fields of line protocol that name it and are not bound to it, with the last stamp of each.
    sightings: dict[str, dict[str, int]] = field(default_factory=dict)
    checkpoint: int = -1  # The row at which the engine's state was last stored.
    late: int | None = None  # The lowest row that got a sample after the engine had passed it, and is not yet revised.
    late_frames: int = 0  # How many such frames there have ever been.
    revising: Revising | None = None

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Cursor:
        return _CURSOR.validate_python(fields)

    def copy(self) -> Cursor:
        return Cursor(
            *(self.first, self.final, self.ends.copy(), self.journal, self.heard_ms, self.stamps, self.lag),
            *(self.clocks, self.refusals, self.refused_runs, self.held, self.sightings),
            *(self.checkpoint, self.late, self.late_frames, self.revising),
        )


_CURSOR = TypeAdapter(Cursor)


class Run(NamedTuple):
    """(row, channel) samples from `start` on. With `columns`, they are of those channels, and some may be ABSENT."""

    start: int
    bits: Bits
    columns: list[int] | None = None

    def paste(self, start: int, rows: Bits) -> None:
        """Into those that they share with whole rows from `start` on."""
        first = max(start, self.start)
        target, bits = rows[first - start :], self.bits[first - self.start :]
        target, bits = target[: len(bits)], bits[: len(target)]
        if self.columns is None:
            target[:] = bits
        else:
            target[:, self.columns] = np.where(bits == ABSENT, target[:, self.columns], bits)


class Checkpoint(NamedTuple):
    """The engine's state once it has given the results before `row`."""

    row: int
    state: bytes


class Rows(NamedTuple):
    """(row, channel) samples and results, which are ABSENT and zero bytes where nothing is stored."""

    bits: Bits
    cells: Records
    checkpoints: dict[int, bytes]  # By their rows.


class Span(NamedTuple):
    """The revisions among which a stream's log has entries for one chunk, and the bytes that those take."""

    chunk: int
    first: int
    last: int
    size: int


class Stream(NamedTuple):
    """As one commit left it. Each commit raises `revision` by one."""

    name: str
    revision: int
    config: Config
    cursor: Cursor
    configured: int = 0  # The revision that last changed `config`.
    open_spans: tuple[Span, ...] = ()  # Those that may still grow, and are not in the log's index yet.
    epoch: int = 0  # That of the connection to Redis, when the stream was read.


@dataclass(slots=True)
class Change:
    """One atomic step from `before`, which is None to create the stream. `cells` are (first row, rows)."""

    name: str
    before: Stream | None
    config: Config
    cursor: Cursor
    runs: list[Run] = field(default_factory=list)
    cells: list[tuple[int, Records]] = field(default_factory=list)
    checkpoint: Checkpoint | None = None
    events: list[dict[str, Any]] = field(default_factory=list)


def pieces(start: int, stop: int, size: int = CHUNK_ROWS) -> Iterator[tuple[int, int, int]]:
    """Rows cut at the multiples of `size`: each piece's number, first row and end."""
    while start < stop:
        number = start // size
        end = min((number + 1) * size, stop)
        yield number, start, end
        start = end
