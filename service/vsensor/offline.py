"""`vsensor fill` from Python, for an array or a DataFrame. docs/files.md has examples."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vsensor.backfill import Backfill
from vsensor.engine.results import HEALTHS, SOURCES, Floats, Results
from vsensor.engine.step import Engine
from vsensor.errors import VsensorError
from vsensor.models import bundle
from vsensor.models.card import Card, Channel
from vsensor.recordings.filled import SUFFIXES, column_names
from vsensor.recordings.source import Reading, Source, blaming, exact, in_pieces, piece_rows
from vsensor.recordings.table import source_of

if TYPE_CHECKING:
    import pandas

__all__ = ["Model", "Result", "VsensorError", "load"]


@dataclass(frozen=True)
class Result:
    """The arrays are (row, channel), with one row for each that was given. NaN is "no number"."""

    channels: list[str]
    model: str  # The version.
    value: Floats  # The sample or the estimate, as `source` says.
    measured: Floats
    estimate: Floats
    sigma: Floats  # The standard error of `estimate`.
    source: NDArray[np.object_]
    health: NDArray[np.object_]
    index: Any = None  # That of the DataFrame that was given.

    def to_pandas(self) -> "pandas.DataFrame":
        """With the columns of `vsensor fill`."""
        import pandas

        arrays = self.value, self.measured, self.estimate, self.sigma, self.source, self.health
        columns: dict[str, Any] = {"model": self.model}
        for at, names in enumerate(column_names(self.channels, columns, SUFFIXES)):
            columns |= {name: array[:, at] for name, array in zip(names, arrays, strict=True)}
        return pandas.DataFrame(columns, self.index)


class Model:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.card: Card = engine.card

    def fill(
        self,
        data: "ArrayLike | pandas.DataFrame",
        channels: Sequence[str] | None = None,
        faulty: Collection[str] = (),
        rate_hz: float | None = None,
    ) -> Result:
        """Repair (row, channel) samples with NaN for a gap, replacing all of each `faulty` channel.

        A DataFrame is read as a file is: by its columns' names, and by the times in its index or in a column. An
        array has the model's channels, unless `channels` names its columns. A `rate_hz` is checked.
        """
        is_frame = hasattr(data, "columns")
        with blaming(path := Path("the DataFrame" if is_frame else "the array")):
            source = (
                _of_frame(path, data, rate_hz)
                if is_frame
                else _of_array(path, data, channels or self.card.names, rate_hz)
            )
        backfill = Backfill(self._engine, source, [faulty] if isinstance(faulty, str) else faulty)
        parts = [piece.results for piece, _ in backfill.pieces()]
        whole = Results(0, np.concatenate([p.measured for p in parts]), np.concatenate([p.cells for p in parts]))
        names, cells = [channel.name for channel in backfill.heading.channels], whole.cells
        numbers = whole.value, whole.measured, cells["estimate"].copy(), cells["sigma"].copy()
        labels = SOURCES[cells["source"]], HEALTHS[cells["health"]]
        return Result(names, self.card.version, *numbers, *labels, getattr(data, "index") if is_frame else None)  # noqa: B009


def load(folder: str | PathLike[str], device: Literal["cpu", "cuda", "webgpu"] = "cpu") -> Model:
    """The model in a bundle's folder."""
    return Model(bundle.load(Path(folder), device)[1])


def _of_array(path: Path, data: Any, names: Sequence[str], rate_hz: float | None) -> Source:
    values = np.ma.filled(exact(np.asanyarray(data)), np.nan)
    if values.shape[1:] != (len(names),):
        raise ValueError(f"its shape must be (rows, {len(names)}), not {values.shape}. `channels` names its columns.")
    return Source(path, [Channel(name=name, unit="") for name in names], rate_hz, in_pieces(values), len(values))


def _of_frame(path: Path, frame: Any, rate_hz: float | None) -> Source:
    import pyarrow as pa

    from vsensor.recordings.formats.parquet import arrow_table

    timed = frame.index.dtype.kind in "Mmf" or isinstance(frame.index.name, str)
    table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=timed)
    table = table.select(np.roll(range(table.num_columns), table.num_columns - frame.shape[1]).tolist())  # Index first.
    found = arrow_table(table.schema, lambda: iter(table.to_batches(piece_rows(table.num_columns))), len(table))
    return source_of(path, replace(found, rate_hz=rate_hz or found.rate_hz), Reading())
