"""A frame and its reply, whatever form they travel in."""

from dataclasses import dataclass

from vsensor.core.results import MEASURED, Floats, Results

MAX_FRAME_BYTES = 8 * 2**20
MAX_FRAME_CELLS = 2_000_000  # Rows times the stream's channels, whether or not the frame has them all.
MAX_INDEX = 2**48
MAX_TIME_MS = 1e13  # The year 2286. A larger number is most likely microseconds or nanoseconds.
MAX_JUMP_DAYS = 366


@dataclass(slots=True)
class Frame:
    """`values` is float32 (time, channel), NaN for a null."""

    channels: tuple[str, ...]
    values: Floats
    index: int | None = None
    time_ms: float | None = None


@dataclass(slots=True)
class Reply:
    """`results` has all of the stream's `channels`."""

    stored: int
    channels: tuple[str, ...]
    results: Results

    def replaced(self) -> tuple[tuple[str, ...], Results]:
        """The channels that have a row which is not measured, and their results."""
        results = self.results
        columns = (results.cells["source"] != MEASURED).any(axis=0).nonzero()[0]
        names = tuple(self.channels[column] for column in columns.tolist())
        return names, Results(results.index, results.measured.take(columns, 1), results.cells.take(columns, 1))
