"""The archive's Parquet files of rows. docs/storage.md describes the columns."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from vsensor.core.card import Channel, Span
from vsensor.core.results import CELL, HEALTHS, OK, SOURCES, Flags, Integers, Results
from vsensor.recordings.clock import on_grid
from vsensor.recordings.filled import SUFFIXES
from vsensor.recordings.recording import Recording

FORMAT = 1
_SHARED, _SUFFIXES = ["time", "index", "model"], (*SUFFIXES, ".sent")


class About(BaseModel):
    """A file's metadata, under the key `vsensor`."""

    format: int = FORMAT
    stream: str
    id: str
    rate_hz: float
    start_ms: float
    channels: list[Channel]

    def times_us(self, indexes: Integers) -> Integers:
        return np.rint((self.start_ms + indexes / self.rate_hz * 1000) * 1000).astype(np.int64)

    def columns(self) -> list[list[str]]:
        """Each channel's columns. One whose name is taken, as by a channel named `time`, gets an underscore."""
        taken, columns = set(_SHARED), []
        for channel in self.channels:
            name = channel.name
            while not taken.isdisjoint(names := [name + suffix for suffix in _SUFFIXES]):
                name += "_"
            taken.update(names)
            columns.append(names)
        return columns


class Rows(NamedTuple):
    """`sent` tells a null that was sent from a cell for which nothing was."""

    about: About
    indexes: Integers
    results: Results
    sent: Flags


def write_rows(path: Path, rows: Rows, versions: Sequence[str], version_of_row: Integers) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    def labels(codes: Integers, names: Any) -> Any:
        return pa.DictionaryArray.from_arrays(codes, pa.array(list(names), pa.string()), safe=False)

    about, indexes, results, sent = rows
    times = pa.array(about.times_us(indexes), pa.timestamp("us", "UTC"))
    table = dict(zip(_SHARED, [times, indexes, labels(version_of_row.astype(np.int32), versions)], strict=True))
    for at, names in enumerate(about.columns()):
        one = Results(
            0, results.measured[:, at].copy(), results.cells.view(f"V{CELL.itemsize}")[:, at].copy().view(CELL)
        )
        numbers = [one.value, one.measured, one.cells["estimate"], one.cells["sigma"]]
        columns = [pa.array(np.ascontiguousarray(column), from_pandas=True) for column in numbers]  # NaN becomes null.
        columns += [
            labels(one.cells[key].astype(np.int8), of) for key, of in (("source", SOURCES), ("health", HEALTHS))
        ]
        table |= zip(names, [*columns, np.ascontiguousarray(sent[:, at])], strict=True)
    whole = pa.table(table, metadata={"vsensor": about.model_dump_json()})
    pyarrow.parquet.write_table(
        whole,
        path,
        row_group_size=len(indexes),
        compression="zstd",
        use_dictionary=[field.name for field in whole.schema if pa.types.is_dictionary(field.type)],
        column_encoding=dict.fromkeys(_SHARED[:2], "DELTA_BINARY_PACKED"),
        write_statistics=_SHARED[:2],
        write_page_checksum=True,
    )


def read_rows(path: Path, channels: slice = slice(None)) -> Rows:
    """Raises ValueError for a file that is damaged or is not the archive's."""
    import pyarrow as pa
    import pyarrow.parquet

    with path.open("rb") as source:
        try:
            file = pyarrow.parquet.ParquetFile(source, page_checksum_verification=True)
            if (stated := (file.schema_arrow.metadata or {}).get(b"vsensor")) is None:
                raise ValueError("this Parquet file is not one of the archive's files of rows.")
            about = About.model_validate_json(stated)
            if about.format != FORMAT:
                raise ValueError(f"its format is {about.format}, and this release reads format {FORMAT}.")
            wanted = [names[1:] for names in about.columns()[channels]]
            table = file.read(["index", *(name for names in wanted for name in names)], use_threads=False)
            shape = len(wanted), len(table)
            measured, cells, sent = np.empty(shape, np.float32), np.empty(shape, CELL), np.empty(shape, bool)
            for at, names in enumerate(wanted):
                *numbers, source_column, health_column, sent_column = (table[name] for name in names)
                measured[at], cells["estimate"][at], cells["sigma"][at] = (column.to_numpy() for column in numbers)
                cells["source"][at], cells["health"][at] = (
                    _codes(source_column, SOURCES),
                    _codes(health_column, HEALTHS),
                )
                sent[at] = sent_column.to_numpy()
        except (pa.ArrowException, OSError, KeyError) as error:
            raise ValueError(f"this is not a whole Parquet file ({str(error).rstrip('.')}).") from error
    return Rows(about, table["index"].to_numpy(), Results(0, measured.T, cells.T), sent.T)


def read_archive(path: Path) -> Recording:
    """What the sensors sent."""
    about, indexes, results, _ = read_rows(path)
    rows, span = indexes - indexes[0], Span(id=about.id, first=indexes[0], end=indexes[-1] + 1)
    stamps = np.datetime_as_string(about.times_us(indexes).astype("datetime64[us]"), timezone="UTC").tolist()
    data, sound = on_grid(rows, results.measured, np.nan), on_grid(rows, results.cells["health"] == OK, False)
    return Recording(path, data, about.channels, about.rate_hz, stamps, rows, sound, span)


def joined(parts: Sequence[Recording], path: Path) -> Recording:
    """One recording of the archive's files, which are given in order."""
    spans, numbers, stamps, sound = [], [], [], []
    for part in parts:
        assert part.span and part.stamps and part.stamped_rows is not None and part.sound is not None
        spans.append(part.span)
        numbers.append(part.span.first + part.stamped_rows)
        stamps += part.stamps
        sound.append(part.sound[part.stamped_rows])
    if any(a.id != b.id or a.end > b.first for a, b in pairwise(spans)):
        raise ValueError("the files are of more than one stream, or repeat rows. Give each stream's files apart.")
    rows, span = np.concatenate(numbers) - spans[0].first, Span(id=spans[0].id, first=spans[0].first, end=spans[-1].end)
    data = on_grid(rows, np.concatenate([part.data[part.stamped_rows] for part in parts]), np.nan)
    ok, files = on_grid(rows, np.concatenate(sound), False), [part.path for part in parts]
    return Recording(path, data, parts[0].channels, parts[0].rate_hz, stamps, rows, ok, span, files)


def _codes(column: Any, names: NDArray[Any]) -> Integers:
    """The file has its own order of the labels."""
    array, known = column.combine_chunks(), names.tolist()
    order = np.array([known.index(name) for name in array.dictionary.to_pylist()], np.uint8)
    codes: Integers = order[array.indices.to_numpy()]
    return codes
