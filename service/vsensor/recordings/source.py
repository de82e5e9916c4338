"""A file as it was understood, whatever its format, and its rows in pieces."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vsensor.engine.results import Flags, Floats, Integers
from vsensor.errors import VsensorError, listed
from vsensor.models.card import Channel, Span

logger = logging.getLogger(__name__)
PIECE_CELLS = 2**19
MAX_SKIPPED_ROWS = 10_000_000


class Piece(NamedTuple):
    """Consecutive rows of a file. Its stamps may skip `rows` of the grid."""

    rows: Integers
    values: Floats  # (row, channel), with the file's own precision, and NaN for a gap.
    times: NDArray[Any] | None = None  # The stamps as datetime64 or as numbers.
    texts: NDArray[Any] | None = None  # The stamps as they were written.
    sound: Flags | None = None  # In a file of results, the samples that were `ok`.

    def part(self, rows: slice) -> Piece:
        return Piece._make(None if array is None else array[rows] for array in self)

    @classmethod
    def joined(cls, pieces: Sequence[Piece]) -> Piece:
        return cls._make(None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*pieces, strict=True))


@dataclass(frozen=True)
class Source:
    """What a file does not state is None or "". `read` starts again from the first row each time that it is called."""

    path: Path
    channels: list[Channel]
    rate_hz: float | None
    read: Callable[[], Iterator[Piece]]
    rows: int  # Of a text file, an estimate.
    start_ns: int | None = None  # Since 1970. A time with no zone counts as UTC.
    zoned: bool = True
    rate_doubt: float = 0  # How far rounding in the file leaves the rate open, as a share of it.
    left_out: dict[str, str] = field(default_factory=dict)  # Columns, and why.
    notes: list[str] = field(default_factory=list)  # What was assumed or mended.
    first_rows: dict[str, int] = field(default_factory=dict)  # Of the channels that begin late.
    span: Span | None = None
    files: Sequence[Path] = ()  # Those that were joined, if any.
    is_in_memory: bool = False  # Then `path` is only its name.

    def __post_init__(self) -> None:
        if not (self.channels and self.rows):
            causes = "".join(f" {listed([name])} {why}." for name, why in list(self.left_out.items())[:3])
            raise ValueError(f"there are no samples.{causes}")
        if odd := [name for name in self.names if not name or not name.isprintable()]:
            raise ValueError(f"a channel's name must be printable and not empty, unlike {listed(odd)}.")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"more than one channel is named {listed(repeated)}. Give each its own name.")
        if self.rate_hz is not None and not 0 < self.rate_hz < math.inf:
            raise ValueError(f"the sample rate must be a positive number, not {self.rate_hz:g}.")

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    def pieces(self) -> Iterator[Piece]:
        with blaming(self.path):
            for piece in self.read():
                for row, column in np.argwhere(np.abs(piece.values) > np.finfo(np.float32).max)[:1]:
                    raise ValueError(
                        f"sample {piece.rows[row]} of {self.names[column]!r} is {piece.values[row, column]:g}, which "
                        "float32 cannot hold. Write NaN for a gap."
                    )
                yield piece


def tell_notes(source: Source) -> None:
    """Once its rows have been read, since the end of a file may add one."""
    expected = "is the time", "counts the rows", "is empty"
    if unread := [name for name, why in source.left_out.items() if why not in expected]:
        logger.warning("%s: left out %s. `vsensor inspect` says why.", source.path, listed(unread))
    for note in source.notes:
        logger.warning("%s: %s", source.path, note)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Readers raise ValueError, and this says of which file."""
    try:
        yield
    except ValueError as error:
        raise VsensorError(f"{path}: {error}") from error


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Around a library's parser, which may fail in any way on a damaged file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"this is not a whole {what} ({str(error)[:200].strip('. ')}). Copy it again.") from error


def piece_rows(width: int) -> int:
    return max(PIECE_CELLS // max(width, 1), 4096)


def in_pieces(
    values: Floats, rows: Integers | None = None, sound: Flags | None = None
) -> Callable[[], Iterator[Piece]]:
    """For a file that is read whole."""
    whole, step = (
        Piece(np.arange(len(values)) if rows is None else rows, values, sound=sound),
        piece_rows(values.shape[1]),
    )
    return lambda: (whole.part(slice(at, at + step)) for at in range(0, len(values), step))


def exact(values: NDArray[Any]) -> Floats:
    """As floats that keep every digit."""
    return values if values.dtype == np.float32 else values.astype(float)


def on_rows(rows: Integers, values: NDArray[Any], length: int, blank: float = np.nan) -> NDArray[Any]:
    """Values at their rows of a grid, and `blank` in the rows that are skipped."""
    if len(values) >= length:
        return values
    spread = np.full((length, *values.shape[1:]), blank, values.dtype)
    spread[rows] = values
    return spread
