"""An export as bytes, a part at a time, and back."""

import io
import math
from collections.abc import Iterator
from itertools import chain
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from vsensor.engine.results import CELL, Results
from vsensor.errors import TooLarge
from vsensor.recordings import filled
from vsensor.recordings.filled import Filled, Heading
from vsensor.streams.queries.export import Export

MEDIA_TYPES = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "arrow": "application/vnd.apache.arrow.stream",
}
# What a Parquet writer holds for one channel: of each row of the group in hand, and of each group that it has written.
_ROW_BYTES, _GROUP_BYTES = 18, 5400
_MOST_PARQUET_BYTES = 2**29


def as_csv(export: Export) -> Iterator[bytes]:
    return (text.encode() for text in filled.csv_text(export.heading, export.pieces()))


def as_parquet(export: Export) -> Iterator[bytes]:
    """Its groups are of the size that takes the least memory, and each waits on disk until it is sent."""
    heading = export.heading
    group_rows = math.isqrt(export.most_rows * _GROUP_BYTES // _ROW_BYTES)
    if 2 * group_rows * _ROW_BYTES * len(heading.channels) > _MOST_PARQUET_BYTES:
        message = "The range is too long for the service to write as one Parquet file."
        raise TooLarge(f"{message} Narrow it, ask for format=arrow or csv, or use `vsensor export`.", "too_large")
    with TemporaryFile() as sink:
        with filled.parquet_writer(sink, _no_rows(heading).schema) as writer:
            for group in filled.row_groups(heading, export.pieces(), group_rows * len(heading.channels)):
                writer.write_table(group, len(group))
                del group
                yield from _taken(sink)
        yield from _taken(sink)


def as_arrow(export: Export) -> Iterator[bytes]:
    """Its last batch has no rows, by which a reader knows that it was not cut short."""
    import pyarrow as pa

    heading, sink = export.heading, io.BytesIO()
    last, options = _no_rows(heading), pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, last.schema, options=options) as writer:
        for table in chain((filled.arrow_table(heading, piece) for piece in export.pieces()), [last]):
            writer.write_batch(pa.record_batch([column.chunk(0) for column in table.columns], schema=table.schema))
            yield from _taken(sink)
    yield from _taken(sink)


ENCODERS = {"csv": as_csv, "parquet": as_parquet, "arrow": as_arrow}


def read_arrow(body: IO[bytes], heading: Heading) -> Iterator[Filled]:
    """What `as_arrow` wrote, with its rows counted from the first. Raises EOFError if it is not whole."""
    import pyarrow as pa

    width, each, start = len(heading.channels), len(filled.SUFFIXES), None
    for batch in pa.ipc.open_stream(body):
        if not len(batch):
            return
        times, versions, *columns = batch.columns
        measured, cells = np.empty((width, len(batch)), np.float32), np.empty((width, len(batch)), CELL)
        for at in range(width):
            filled.read_channel(columns[each * at + 1 : each * (at + 1)], measured[at], cells[at])
        moments = times.to_numpy()
        start = moments[0] if start is None else start
        rows = np.rint((moments - start) / np.timedelta64(1, "s") * heading.rate_hz).astype(np.int64)
        yield Filled(rows, moments, None, Results(0, measured.T, cells.T), versions[0].as_py())
    raise EOFError


def _no_rows(heading: Heading) -> Any:
    nothing = Filled(np.zeros(0, int), np.zeros(0, "datetime64[us]"), None, Results.blank(0, len(heading.channels)), "")
    return filled.arrow_table(heading, nothing)


def _taken(sink: IO[bytes]) -> Iterator[bytes]:
    """Hand on what has been written, and empty the file. Arrow's writers keep their own count of the position."""
    sink.seek(0)
    yield from iter(lambda: sink.read(2**18), b"")
    sink.seek(0)
    sink.truncate()
