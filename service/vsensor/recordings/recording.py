"""A recording in memory, and how it is matched to a model's channels."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from vsensor.core.card import Channel, Span, TrainingFile
from vsensor.core.results import Flags, Floats, Integers
from vsensor.errors import VsensorError, listed

_SAME_RATE = 1e-4  # Rates this close differ only by how they were rounded.


@dataclass(frozen=True)
class Recording:
    """`data` is (time, channel) on an even grid, with NaN for a gap. What the file does not state is None or "".

    A file with time stamps may skip rows of the grid: `stamps` holds them as written, and `stamped_rows` the
    row of each. A file of results says which samples are `sound`: those that were found `ok`.
    """

    path: Path
    data: Floats
    channels: list[Channel]
    rate_hz: float | None
    stamps: list[str] | None = None
    stamped_rows: Integers | None = None
    sound: Flags | None = None
    span: Span | None = None
    files: Sequence[Path] = ()  # Those that were joined, if any.

    def __post_init__(self) -> None:
        if not self.data.size:
            raise ValueError("there are no samples.")
        if odd := [name for name in self.names if not name or not name.isprintable()]:
            raise ValueError(f"a channel's name must be printable and not empty, unlike {listed(odd)}.")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"more than one channel is named {listed(repeated)}. Give each its own name.")
        if self.rate_hz is not None and not 0 < self.rate_hz < math.inf:
            raise ValueError(f"the sample rate must be a positive number, not {self.rate_hz:g}.")
        for row, column in np.argwhere(np.abs(self.data) > np.finfo(np.float32).max)[:1]:
            raise ValueError(
                f"sample {row} of {self.names[column]!r} is {self.data[row, column]:g}, which float32 cannot hold. "
                "Write NaN for a gap."
            )

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    def only(self, names: Sequence[str]) -> "Recording":
        columns = [self.names.index(name) for name in names]
        return replace(self, data=self.data[:, columns], channels=[self.channels[column] for column in columns])

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for path in self.files or [self.path]:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def is_among(self, known: Sequence[TrainingFile]) -> bool:
        """An archive's file is written again when late samples come, so it is known by its rows and not its hash."""
        if own := self.span:
            spans = (file.span for file in known if file.span and file.span.id == own.id)
            return any(span.first < own.end and own.first < span.end for span in spans)
        return self.sha256() in {file.sha256 for file in known}

    def trusted(self) -> "Recording":
        """With a gap for each sample that the file says was not `ok`."""
        return self if self.sound is None else replace(self, data=np.where(self.sound, self.data, np.nan), sound=None)

    def columns_of(self, channels: Sequence[Channel], rate_hz: float, owner: str) -> dict[str, int]:
        """The column of each of `owner`'s channels that this recording has. Another rate or unit is refused."""
        if self.rate_hz is not None and not math.isclose(self.rate_hz, rate_hz, rel_tol=_SAME_RATE):
            raise VsensorError(
                f"{self.path} is sampled at {self.rate_hz:g} Hz, but {owner} at {rate_hz:g} Hz. "
                f"Resample it to {rate_hz:g} Hz."
            )
        names, wanted = self.names, {channel.name for channel in channels}
        spare = {name.casefold(): column for column, name in enumerate(names) if name not in wanted}
        columns = {}
        for channel in channels:
            column = names.index(channel.name) if channel.name in names else spare.pop(channel.name.casefold(), None)
            if column is None:
                continue
            unit = self.channels[column].unit
            if unit and channel.unit and unit != channel.unit:
                raise VsensorError(
                    f"{self.path} has {channel.name!r} in {unit!r}, but {owner} has it in {channel.unit!r}. "
                    f"Convert it to {channel.unit!r}."
                )
            columns[channel.name] = column
        if not columns:
            raise VsensorError(
                f"{self.path} has the channels {listed(names)}, and none of those of {owner}: "
                f"{listed(channel.name for channel in channels)}."
            )
        return columns

    def arranged(self, names: Sequence[str], columns: dict[str, int], dtype: DTypeLike = np.float32) -> Floats:
        """(time, name), by default as the service would hold it. A channel without a column is a gap."""
        samples = np.full((len(self.data), len(names)), np.nan, dtype)
        samples[:, [names.index(name) for name in columns]] = self.data[:, list(columns.values())]
        return samples
