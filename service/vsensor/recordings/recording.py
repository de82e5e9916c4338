"""A whole recording in memory, as training and scoring take it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vsensor.engine.results import Flags, Floats
from vsensor.models.card import Channel, Span, TrainingFile
from vsensor.recordings.source import Piece, Source, on_rows


@dataclass(frozen=True)
class Recording:
    """`data` is (time, channel) on an even grid, with NaN for a gap. The other fields are those of a `Source`."""

    path: Path
    data: Floats
    channels: list[Channel]
    rate_hz: float | None
    rate_doubt: float = 0
    sound: Flags | None = None
    span: Span | None = None
    files: Sequence[Path] = ()
    is_in_memory: bool = False

    @classmethod
    def of(cls, source: Source) -> Recording:
        whole = Piece.joined([piece._replace(times=None, texts=None) for piece in source.pieces()])
        length = whole.rows[-1] + 1
        data = on_rows(whole.rows, whole.values, length)
        sound = None if whole.sound is None else on_rows(whole.rows, whole.sound, length, False)
        about = source.rate_hz, source.rate_doubt
        return cls(source.path, data, source.channels, *about, sound, source.span, source.files, source.is_in_memory)

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    def only(self, names: Sequence[str]) -> Recording:
        columns = [self.names.index(name) for name in names]
        return replace(self, data=self.data[:, columns], channels=[self.channels[column] for column in columns])

    def sha256(self) -> str:
        if self.is_in_memory:
            return hashlib.sha256(np.ascontiguousarray(self.data).data).hexdigest()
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

    def trusted(self) -> Recording:
        """With a gap for each sample that the file says was not `ok`."""
        return self if self.sound is None else replace(self, data=np.where(self.sound, self.data, np.nan), sound=None)
