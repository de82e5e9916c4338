"""The archive's Parquet files of rows. docs/storage.md describes the columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from vsensor.engine.results import ALL, CELL, OK, Flags, Integers, Results, Selection, chosen
from vsensor.models.card import Channel, Span
from vsensor.recordings.filled import SUFFIXES, arrow_columns, arrow_labels, column_names, parquet_options, read_channel
from vsensor.recordings.reading import Reading
from vsensor.recordings.source import MAX_SKIPPED_ROWS, Piece, Source, parsing

FORMAT = 3  # The earlier formats have the same columns.
_BATCH_ROWS = 2**15
_SHARED = ["time", "index", "model"]


def times_us(start_ms: float, rate_hz: float, indexes: Integers) -> Integers:
    """Epoch microseconds of a stream's rows."""
    return np.rint((start_ms + indexes / rate_hz * 1000) * 1000).astype(np.int64)


class About(BaseModel):
    """A file's metadata, under the key `vsensor`."""

    format: int = FORMAT
    stream: str
    id: str
    rate_hz: float
    start_ms: float
    channels: list[Channel]

    def times_us(self, indexes: Integers) -> Integers:
        return times_us(self.start_ms, self.rate_hz, indexes)

    def columns(self) -> list[list[str]]:
        return column_names((channel.name for channel in self.channels), _SHARED, (*SUFFIXES, ".sent"))


class Rows(NamedTuple):
    """`sent` tells a null that was sent from a cell for which nothing was."""

    about: About
    indexes: Integers
    results: Results
    sent: Flags


def write_rows(path: Path, rows: Rows, versions: Sequence[str], version_of_row: Integers) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    about, indexes, results, sent = rows
    times = pa.array(about.times_us(indexes), pa.timestamp("us", "UTC"))
    table = dict(zip(_SHARED, [times, indexes, arrow_labels(version_of_row.astype(np.int32), versions)], strict=True))
    for names, columns, flags in zip(about.columns(), arrow_columns(results), sent.T, strict=True):
        table |= zip(names, [*columns, np.ascontiguousarray(flags)], strict=True)
    whole = pa.table(table, metadata={"vsensor": about.model_dump_json()})
    options = parquet_options(whole.schema, _SHARED[:2])
    pyarrow.parquet.write_table(whole, path, len(indexes), compression="zstd", **options)


def read_rows(path: Path, channels: Selection = ALL) -> Rows:
    """Raises ValueError for a file that is damaged or is not the archive's."""
    with _opened(path) as (file, about):
        wanted = [names[1:] for names in chosen(about.columns(), channels)]
        shape = len(wanted), file.metadata.num_rows
        indexes = np.empty(shape[1], np.int64)
        measured, cells, sent = np.empty(shape, np.float32), np.empty(shape, CELL), np.empty(shape, bool)
        for rows, (column,) in _batches(file, ["index"]):
            indexes[rows] = column.to_numpy()
        for at, names in enumerate(wanted):
            for rows, (*columns, flags) in _batches(file, names):
                read_channel(columns, measured[at, rows], cells[at, rows])
                sent[at, rows] = flags.to_numpy(False)
    return Rows(about, indexes, Results(0, measured.T, cells.T), sent.T)


def _batches(file: Any, names: list[str]) -> Iterator[tuple[slice, list[Any]]]:
    """A few columns, some rows at a time, so that the file is never in memory twice."""
    start = 0
    for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
        yield slice(start, start := start + len(batch)), batch.columns


def read_archived(paths: Sequence[Path], reading: Reading) -> Source:
    """What the sensors sent, from some of one stream's files."""
    found = []
    for path in paths:
        with _opened(path) as (file, about):
            indexes = file.read(["index"])["index"].to_numpy()
        found.append((int(indexes[0]), int(indexes[-1]) + 1, len(indexes), about.id, path))
    firsts, ends, counts, ids, files = zip(*sorted(found), strict=True)
    if len(set(ids)) > 1 or any(map(int.__gt__, ends, firsts[1:])):
        raise ValueError("the files are of more than one stream, or repeat rows. Give each stream's files apart.")
    if ends[-1] - firsts[0] - sum(counts) > MAX_SKIPPED_ROWS:
        raise ValueError(f"the files lie more than {MAX_SKIPPED_ROWS:,} rows apart. Give each period on its own.")
    kept = [at for at, channel in enumerate(about.channels) if channel.name not in reading.leave_out]

    def read() -> Iterator[Piece]:
        for _, indexes, results, _ in map(read_rows, files):
            times, sound = about.times_us(indexes).astype("datetime64[us]"), results.cells["health"][:, kept] == OK
            yield Piece(indexes - firsts[0], results.measured[:, kept], times, None, sound)

    channels, start = [about.channels[at] for at in kept], int(about.times_us(np.array(firsts[0]))) * 1000
    span = Span(id=about.id, first=firsts[0], end=ends[-1])
    return Source(files[0], channels, about.rate_hz, read, sum(counts), start, span=span, files=files)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, About]]:
    import pyarrow.parquet

    with path.open("rb") as raw:
        with parsing("file of the archive"):
            file = pyarrow.parquet.ParquetFile(
                raw, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
            )
            about = About.model_validate_json(file.schema_arrow.metadata[b"vsensor"])
        if about.format not in range(1, FORMAT + 1):
            raise ValueError(f"its format is {about.format}, and this release reads 1 to {FORMAT}.")
        with parsing("file of the archive"):
            yield file, about
