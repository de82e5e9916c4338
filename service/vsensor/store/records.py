"""A stream's stored state. docs/storage.md describes the format."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from vsensor.core.card import Card, Channel
from vsensor.core.engine import Override
from vsensor.core.health.journal import Episode, Journal
from vsensor.core.results import Floats, Integers, Mode
from vsensor.errors import NotFound, listed

FORMAT = 2
CHUNK_ROWS = 1024
STALE_S = 15  # Telegraf sends every 10 s.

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
    def of(cls, index: int, name: str, card: Card) -> "ModelSpan":
        valid = [sensor.valid for sensor in card.sensors]
        return cls(index=index, name=name, version=card.version, band_hz=card.band_hz, valid=valid)


@dataclass(frozen=True)
class Offset:
    """What is added to the index and the time of one gateway's frames."""

    index: int = 0
    time_ms: float = 0


class Config(BaseModel):
    """What changes only at the first frame or by an operator's word. Treat it as immutable."""

    model_config = ConfigDict(frozen=True)

    id: str
    channels: list[Channel]
    rate_hz: float
    wait_seconds: float
    models: list[ModelSpan]
    overrides: list[Override] = []
    offsets: dict[str, Offset] = {}  # By channel.
    stale_seconds: float = STALE_S
    start_ms: float | None = None  # The time of row 0. None until the first frame.
    origin: int = 0  # The first frame's first row, where the engine starts.

    @cached_property
    def columns(self) -> dict[str, int]:
        return {channel.name: column for column, channel in enumerate(self.channels)}

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def column(self, name: str) -> int:
        if name not in self.columns:
            message = f"The stream has no channel {listed([name])}. Its channels are {listed(self.names, 40)}."
            raise NotFound(message, "unknown_channel")
        return self.columns[name]

    def mode(self, column: int) -> Mode:
        return next((override.mode for override in self.overrides if override.column == column), "auto")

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


@dataclass(slots=True)
class Cursor:
    """What every frame moves. `ends` changes in place; the other collections are replaced."""

    first: int  # The lowest row stored.
    final: int  # Rows before this one have their results.
    ends: list[int]  # One past each channel's last row.
    journal: Journal  # As of the last final row.
    heard_ms: int | None = None  # When `final` last moved, by the server's clock.
    stamps: list[float | None] = field(default_factory=list)  # The time that each channel's last row came with.
    # By a gateway's first channel: the time of its last frame that lost rows, and how many; and its logged drift.
    slips: dict[str, tuple[float, int]] = field(default_factory=dict)
    drifts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> "Cursor":
        states, episodes = fields["journal"]["states"], fields["journal"]["episodes"]
        fields["journal"] = Journal(states, [Episode(**episode) for episode in episodes])
        return cls(**fields)

    def copy(self) -> "Cursor":
        ends = self.ends.copy()
        return Cursor(self.first, self.final, ends, self.journal, self.heard_ms, self.stamps, self.slips, self.drifts)


class Stream(NamedTuple):
    """`revision` is unique to one commit, so it vouches for the stream's identity as well."""

    name: str
    revision: bytes
    config: Config
    cursor: Cursor
    memory: bytes  # The engine's, after the last final row.


@dataclass(slots=True)
class Change:
    """One atomic step from `before` (None to create the stream). `raw` and `cells` are (first row, rows)."""

    name: str
    before: Stream | None
    config: Config
    cursor: Cursor
    memory: bytes
    raw: list[tuple[int, Bits]] = field(default_factory=list)
    cells: list[tuple[int, NDArray[np.void]]] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)
