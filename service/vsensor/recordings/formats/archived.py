"""The archive's Parquet files of rows. docs/storage.md describes the columns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from vsensor.engine.results import (
    ALL,
    CELL,
    HEALTHS,
    MEASURED,
    OK,
    PACKED_CELL,
    SOURCES,
    Flags,
    Integers,
    Records,
    Results,
    Selection,
    chosen,
)
from vsensor.models.card import Channel, Span
from vsensor.recordings.filled import SUFFIXES, arrow_labels, arrow_numbers, column_names, parquet_options, read_channel
from vsensor.recordings.reading import Reading
from vsensor.recordings.source import MAX_SKIPPED_ROWS, Piece, Source, parsing

FORMAT = 4  # The earlier ones have every estimate, a column of best values for each channel, and no checkpoints.
_BATCH_ROWS = 2**15
_SHARED = ["time", "index", "model"]
_STATE = "engine_state"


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
        """Each channel's: measured, estimate, sigma, source, health and sent."""
        names = column_names((channel.name for channel in self.channels), _SHARED, (*SUFFIXES, ".sent"))
        return [own[1:] for own in names]


class Rows(NamedTuple):
    """`sent` tells a null that was sent from a cell for which nothing was."""

    about: About
    indexes: Integers
    results: Results
    sent: Flags


def write_rows(path: Path, rows: Rows, models: Any, checkpoints: Mapping[int, bytes], derivable_from: int = 0) -> None:
    """`models` is the column of versions. From the row `derivable_from` on, a healthy sample's estimate is left out."""
    import pyarrow as pa
    import pyarrow.parquet

    about, indexes, results, sent = rows
    times = pa.array(about.times_us(indexes), pa.timestamp("us", "UTC"))
    table = dict(zip(_SHARED, [times, indexes, models], strict=True))
    is_derivable = indexes >= derivable_from
    is_sound = (results.cells["health"] == OK).all(axis=0) & is_derivable[0]
    # Nearly all channels are sound throughout, and share these columns.
    of_sound = _result_columns(np.full(len(indexes), np.array((0, 0, MEASURED, OK), CELL)), is_derivable)
    for at, (names, measured) in enumerate(zip(about.columns(), results.measured.T.copy(), strict=True)):
        if is_sound[at]:
            columns = [pa.array(measured), *of_sound, pa.repeat(True, len(indexes))]
        else:
            cells = results.cells.view(PACKED_CELL)[:, at].copy().view(CELL)
            columns = [arrow_numbers(measured), *_result_columns(cells, is_derivable), sent[:, at].copy()]
        table |= zip(names, columns, strict=True)
    has_state = np.isin(indexes + 1, list(checkpoints))
    states = pa.array([checkpoints[index + 1] for index in indexes[has_state].tolist()], pa.binary())
    table[_STATE] = states.take(pa.array(has_state.cumsum() - 1, mask=~has_state))

    whole = pa.table(table)
    fields = [field.with_nullable(field.type in ("float", "binary")) for field in whole.schema]  # It is quicker so.
    whole = pa.table(whole.columns, schema=pa.schema(fields, {"vsensor": about.model_dump_json()}))
    options = parquet_options(whole.schema, _SHARED[:2])
    options["column_encoding"] |= {field.name: "BYTE_STREAM_SPLIT" for field in whole.schema if field.type == "float"}
    options["column_encoding"] |= {field.name: "RLE" for field in whole.schema if field.type == "bool"}
    pyarrow.parquet.write_table(whole, path, len(indexes), compression="lz4", **options)


def _result_columns(cells: Records, is_derivable: Flags) -> list[Any]:
    """One channel's estimate, sigma, source and health."""
    left_out = is_derivable & (cells["health"] == OK)
    numbers = [arrow_numbers(np.where(left_out, np.nan, cells[field])) for field in ("estimate", "sigma")]
    sources, healths = cells["source"].astype(np.int8), cells["health"].astype(np.int8)
    return [*numbers, arrow_labels(sources, SOURCES), arrow_labels(healths, HEALTHS)]


def read_checkpoints(path: Path) -> dict[int, bytes]:
    """The engine's states, by the row that follows each."""
    with _opened(path) as (file, _):
        if _STATE not in file.schema_arrow.names:
            return {}
        table = file.read(["index", _STATE], use_threads=False).drop_null()
    return {row["index"] + 1: row[_STATE] for row in table.to_pylist()}


def end_of(path: Path) -> int:
    """One past a file's last row."""
    with _opened(path) as (file, _):
        return int(file.metadata.row_group(0).column(_SHARED.index("index")).statistics.max) + 1


def read_rows(path: Path, channels: Selection = ALL) -> Rows:
    """Raises ValueError for a file that is damaged or is not the archive's."""
    with _opened(path) as (file, about):
        wanted = chosen(about.columns(), channels)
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
    if len(set(ids)) > 1 or any(map(int.__gt__, ends, firsts[1:], strict=False)):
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
