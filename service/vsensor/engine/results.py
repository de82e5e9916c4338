"""What is known of each sample: the measurement, the estimate, and the labels that say which is served."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Integers = NDArray[np.integer[Any]]
Records = NDArray[Any]  # A structured array.
Mode = Literal["auto", "virtual", "measured"]
Selection = tuple[int, ...] | None  # Some of a stream's channels, by their places.
ALL: Selection = None

# The codes are stored and sent, so they never change. Zero is "missing" in both lists: memory that
# was never written claims nothing. Sources run from worst to best.
SOURCES = np.array(["missing", "virtual", "measured"], dtype=object)
MISSING, VIRTUAL, MEASURED = range(3)
HEALTHS = np.array(["missing", "ok", "disabled", "suspect", "stuck", "clipped", "out_of_range", "unchecked"], object)
OK, DISABLED, SUSPECT, STUCK, CLIPPED, OUT_OF_RANGE, UNCHECKED = range(1, 8)
BAND_SIGMAS = 1.96  # The 95% band.
ALERTS = ("model_mismatch", "strong_motion")  # What can hold of a whole stream.

_NAN = np.array(np.nan, np.float32)
CELL = np.dtype([("estimate", "<f4"), ("sigma", "<f4"), ("source", "u1"), ("health", "u1")])
PACKED_CELL = np.dtype(f"V{CELL.itemsize}")  # A view to copy cells by, since fields copy slowly.


def chosen[Item](items: Sequence[Item], columns: Selection) -> Sequence[Item]:
    """Of one item for each channel."""
    return items if columns is None else [items[column] for column in columns]


def served_value(source: Integers, estimate: Floats, measured: Floats) -> Floats:
    """The number that each source names."""
    value = np.where(source == MEASURED, measured, estimate)
    value[source == MISSING] = np.nan
    return value


@dataclass(slots=True)
class Results:
    """Consecutive rows from `index`. Both arrays are (time, channel), and NaN is "no number"."""

    index: int
    measured: Floats
    cells: Records

    @classmethod
    def blank(cls, rows: int, channels: int, index: int = 0) -> Results:
        """Rows of which nothing is known."""
        cell = np.array((np.nan, np.nan, MISSING, MISSING), CELL)
        return cls(index, np.full((rows, channels), _NAN), np.full((rows, channels), cell))

    @property
    def stop(self) -> int:
        return self.index + len(self.cells)

    @property
    def value(self) -> Floats:
        return served_value(self.cells["source"], self.cells["estimate"], self.measured)

    @property
    def value_sigma(self) -> Floats:
        """The error of `value`, which is known only where that is the estimate."""
        return np.where(self.cells["source"] == VIRTUAL, self.cells["sigma"], _NAN)

    def by_channel(self) -> Iterator[tuple[Floats, Floats, dict[str, NDArray[Any]]]]:
        """Each one's value, measurements and cells' fields, as contiguous arrays."""
        for measured, cells in zip(self.measured.T, self.cells.view(PACKED_CELL).T, strict=True):
            measured, cells = np.ascontiguousarray(measured), np.ascontiguousarray(cells).view(CELL)
            fields = {name: np.ascontiguousarray(cells[name]) for name in CELL.names or ()}
            yield served_value(fields["source"], fields["estimate"], measured), measured, fields

    def between(self, start: int, stop: int) -> Results:
        rows = slice(start - self.index, stop - self.index)
        return Results(start, self.measured[rows], self.cells[rows])


@dataclass(slots=True)
class Outcome(Results):
    """Results as the engine gives them, with the grounds for their labels, which are not stored."""

    quality: NDArray[np.uint16]  # (time, channel): what each sample's own signal showed.
    findings: Flags  # (time, channel + alert): which channels disagree with their neighbours, and which alerts hold.
    reasons: dict[tuple[int, int], str]  # By the row at which one of those changes, and its place among them.

    def since(self, row: int) -> Outcome:
        rows = slice(row - self.index, None)
        return Outcome(
            row, self.measured[rows], self.cells[rows], self.quality[rows], self.findings[rows], self.reasons
        )

    @classmethod
    def joined(cls, parts: Sequence[Outcome]) -> Outcome:
        return cls(
            parts[0].index,
            np.concatenate([part.measured for part in parts]),
            np.concatenate([part.cells.view(PACKED_CELL) for part in parts]).view(CELL),
            np.concatenate([part.quality for part in parts]),
            np.concatenate([part.findings for part in parts]),
            {place: reason for part in parts for place, reason in part.reasons.items()},
        )


@dataclass(frozen=True, slots=True)
class Override:
    """An operator's mode for one channel. Its rows before `trusted_from` were disabled, so none is a reference."""

    column: int
    mode: Mode
    trusted_from: int = 0
