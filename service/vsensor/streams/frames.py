"""A frame and its reply, whatever form they travel in."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vsensor.engine.results import MEASURED, VIRTUAL, Flags, Floats, Integers, Results

MAX_FRAME_BYTES = 8 * 2**20
MAX_FRAME_CELLS = 2_000_000  # Rows times the stream's channels, whether or not the frame has them all.
MAX_INDEX = 2**48
MAX_TIME_MS = 1e13  # The year 2286. A larger number is most likely microseconds or nanoseconds.
MAX_JUMP_DAYS = 366
LONG_GAP_ROWS = 10_000  # A reply or an export lists the rows of a gap up to this long, and passes over a longer one.
MAX_AHEAD_S = 60  # By which a gateway's clock may lead the server's.
# Whether a second index or time bears a frame's place out, there is no second one, or it speaks against it.
Evidence = Literal["confirmed", "single", "disputed"]


@dataclass(slots=True)
class Frame:
    """`values` is float32 (time, channel), NaN for a null."""

    channels: tuple[str, ...]
    values: Floats
    index: int | None = None
    time_ms: float | None = None
    span_ms: float | None = None  # From the first row's stamp to the last's, where each row has one.
    absent: Flags | None = None  # The cells for which nothing was sent.
    evidence: Evidence = "single"  # For its time. Line protocol gives each row its own stamp.


class Field(NamedTuple):
    series: str  # The measurement and its tags, as they were written.
    labels: tuple[str, ...]  # The tags' values, then the measurement.
    key: str

    @property
    def text(self) -> str:
        return f"{self.series} {self.key}"


class Samples(NamedTuple):
    """One field's numbers, in the order of their lines."""

    stamps: Integers  # Epoch nanoseconds.
    values: Floats
    is_text: bool = False  # Whether none was written as a plain number.
    fault: str | None = None  # What is wrong with the first point that is left out.


class Points(NamedTuple):
    """A write of line protocol."""

    fields: dict[Field, Samples]
    tick_ns: int
    fault: str | None = None  # What is wrong with the first line that is left out.


@dataclass(slots=True)
class Reply:
    """`results` has all of the stream's `channels`."""

    stored: int
    channels: tuple[str, ...]
    results: Results

    def replaced(self) -> tuple[tuple[str, ...], Floats, Floats, NDArray[np.uint8]]:
        """The channels that have a row which is not measured, and their (time, channel) value, sigma and source."""
        results = self.results
        sources, width = results.cells["source"].tobytes(), len(self.channels)
        measured = bytes([MEASURED]) * len(results.cells)
        columns = [column for column in range(width) if sources[column::width] != measured]
        names, cells = tuple([self.channels[column] for column in columns]), results.cells.take(columns, 1)
        source = cells["source"]
        if source.tobytes().count(VIRTUAL) == source.size:  # As it is for nearly every frame, with nothing to choose.
            return names, cells["estimate"], cells["sigma"], source
        chosen = Results(results.index, results.measured.take(columns, 1), cells)
        return names, chosen.value, chosen.value_sigma, source
