"""Parquet files, and tables in memory, through Arrow."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from vsensor.recordings.columns import Column
from vsensor.recordings.formats.archived import read_archived
from vsensor.recordings.reading import Reading
from vsensor.recordings.source import Source, parsing, piece_rows
from vsensor.recordings.table import Batch, Table, row_place, source_of


def read_parquet(path: Path, reading: Reading) -> Source:
    with path.open("rb") as raw, parsing("Parquet file"):
        schema, rows = (file := pyarrow.parquet.ParquetFile(raw)).schema_arrow, file.metadata.num_rows
    if b"vsensor" in (schema.metadata or {}):
        return read_archived([path], reading)

    def batches() -> Iterator[Any]:
        # With a buffer, a row group of any size is read bit by bit.
        options = {"buffer_size": 2**18, "pre_buffer": False, "page_checksum_verification": True}
        with parsing("Parquet file"), pyarrow.parquet.ParquetFile(path, **options) as file:
            yield from file.iter_batches(piece_rows(len(schema)), use_threads=False)

    return source_of(path, arrow_table(schema, batches, rows), reading)


def arrow_table(schema: Any, batches: Callable[[], Iterator[Any]], rows: int) -> Table:
    """A unit is in a column's metadata, and the rate in the table's, or in a DataFrame's `attrs`."""
    stated = {key.decode(): value for key, value in (schema.metadata or {}).items()}
    with suppress(KeyError, ValueError):
        stated |= json.loads(stated["PANDAS_ATTRS"])
    rate_hz = next((float(stated[key]) for key in ("rate_hz", "fs") if key in stated), None)
    units = [
        (field.metadata or {}).get(b"unit", (field.metadata or {}).get(b"units", b"")).decode() for field in schema
    ]

    def converted() -> Iterator[Batch]:
        row = 0
        for batch in filter(len, batches()):
            yield Batch([_column(column) for column in batch.columns], row_place(row))
            row += len(batch)

    zoned = any(pa.types.is_timestamp(field.type) and field.type.tz for field in schema)
    names = ["" if name == "__index_level_0__" else name for name in schema.names]
    return Table(names, units, converted, rows, rate_hz, zoned)


def _column(column: Any) -> Column:
    kind = column.type
    if pa.types.is_duration(kind):
        return np.asarray(column.to_numpy(False) / np.timedelta64(1, "s"))
    if pa.types.is_decimal(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        column = column.cast(pa.float64())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_timestamp(kind):
        return np.asarray(column.to_numpy(False))
    return ["" if cell is None else str(cell).strip() for cell in column.to_pylist()]
