"""Results as tables: the columns that `fill`, exports and the archive share, as CSV and as Parquet."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from vsensor.engine.results import HEALTHS, MEASURED, SOURCES, Integers, Results
from vsensor.models.card import Channel

SUFFIXES = ("", ".measured", ".estimate", ".sigma", ".source", ".health")
_CSV_CELLS = 2**14


class Heading(NamedTuple):
    channels: Sequence[Channel]
    rate_hz: float
    zoned: bool
    values_only: bool = False  # Each channel has only its best value, with nothing to say what that is.

    @property
    def suffixes(self) -> Sequence[str]:
        return SUFFIXES[:1] if self.values_only else SUFFIXES

    @property
    def shared(self) -> list[str]:
        """The columns before the channels'."""
        return ["time"] if self.values_only else ["time", "model"]


class Filled(NamedTuple):
    """A piece of a recording with its results. Its `times` are datetime64, numbers or text."""

    rows: Integers
    times: NDArray[Any]
    texts: NDArray[Any] | None
    results: Results
    version: str  # The model's.


def column_names(names: Iterable[str], shared: Iterable[str], suffixes: Sequence[str] = SUFFIXES) -> list[list[str]]:
    """Each channel's columns. One whose name is taken, as by a channel named `time`, gets an underscore."""
    taken, columns = set(shared), []
    for name in names:
        while not taken.isdisjoint(own := [name + suffix for suffix in suffixes]):
            name += "_"
        taken.update(own)
        columns.append(own)
    return columns


def arrow_columns(results: Results) -> Iterator[list[Any]]:
    """For each channel, an array for each of the `SUFFIXES`. NaN becomes null."""
    for value, measured, cells in results.by_channel():
        sent = arrow_numbers(measured)
        yield [
            sent if (cells["source"] == MEASURED).all() else arrow_numbers(value),  # One array then serves for both.
            sent,
            arrow_numbers(cells["estimate"]),
            arrow_numbers(cells["sigma"]),
            arrow_labels(cells["source"].view(np.int8), SOURCES),
            arrow_labels(cells["health"].view(np.int8), HEALTHS),
        ]


def arrow_numbers(values: NDArray[Any]) -> Any:
    import pyarrow as pa

    return pa.array(values, from_pandas=bool(np.isnan(values).any()))


def arrow_labels(codes: Integers, names: Any) -> Any:
    import pyarrow as pa

    return pa.DictionaryArray.from_arrays(codes, pa.array(list(names), pa.string()), safe=False)


def parquet_options(schema: Any, counters: list[str]) -> dict[str, Any]:
    """`counters` are the columns of integers that rise evenly."""
    import pyarrow as pa

    return {
        "use_dictionary": [field.name for field in schema if pa.types.is_dictionary(field.type)],
        "column_encoding": dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
        "write_statistics": counters,
        "write_page_checksum": True,
        "write_batch_size": 2**16,
    }


def stamps_of(times: NDArray[Any], texts: NDArray[Any] | None, zoned: bool) -> list[str]:
    if texts is not None:
        return list(texts)
    if times.dtype.kind != "M":
        return number_cells(times)
    unit: Any = "ns" if (times.astype("datetime64[us]") != times).any() else "us"
    return list(np.datetime_as_string(times, unit, "UTC" if zoned else "naive").tolist())


def csv_text(heading: Heading, pieces: Iterable[Filled]) -> Iterator[str]:
    """The header, and then some rows at a time."""
    names = column_names((_as_text(channel.name) for channel in heading.channels), heading.shared, heading.suffixes)
    csv.writer(header := io.StringIO()).writerow([*heading.shared, *chain.from_iterable(names)])
    yield header.getvalue()
    step = max(_CSV_CELLS // len(names), 1)
    for piece in pieces:
        for rows in (slice(at, at + step) for at in range(0, len(piece.rows), step)):
            stamps = stamps_of(piece.times[rows], None if piece.texts is None else piece.texts[rows], heading.zoned)
            columns = [stamps if piece.texts is None else [f'"{text}"' if "," in text else text for text in stamps]]
            columns += [[piece.version] * len(stamps)] * (not heading.values_only)
            for values, cells in zip(piece.results.measured[rows].T, piece.results.cells[rows].T, strict=True):
                columns += _csv_columns(values, cells)[: len(heading.suffixes)]
            yield "\r\n".join(map(",".join, zip(*columns, strict=True))) + "\r\n"


def _csv_columns(values: NDArray[Any], cells: NDArray[np.void]) -> list[list[str]]:
    """One channel's cells for each of the `SUFFIXES`."""
    best = measured = number_cells(values)
    estimate, source = number_cells(cells["estimate"]), cells["source"]
    if (source != MEASURED).any():
        best = np.choose(source, np.array([[""] * len(measured), estimate, measured], object)).tolist()
    labels = SOURCES[source].tolist(), HEALTHS[cells["health"]].tolist()
    return [best, measured, estimate, number_cells(cells["sigma"]), *labels]


def arrow_table(heading: Heading, piece: Filled) -> Any:
    import pyarrow as pa

    times = pa.array(piece.times)
    if piece.times.dtype.kind == "M" and heading.zoned:
        times = times.view(pa.timestamp(times.type.unit, "UTC"))
    columns = [times, arrow_labels(np.zeros(len(times), np.int8), [piece.version])][: len(heading.shared)]
    fields = [pa.field(name, column.type) for name, column in zip(heading.shared, columns, strict=True)]
    titles = column_names((channel.name for channel in heading.channels), heading.shared, heading.suffixes)
    for channel, names, arrays in zip(heading.channels, titles, arrow_columns(piece.results), strict=True):
        for name, array in zip(names, arrays, strict=False):
            fields.append(pa.field(name, array.type, metadata={"unit": channel.unit}))
            columns.append(array)
    return pa.table(columns, schema=pa.schema(fields, {"rate_hz": str(heading.rate_hz)}))


def row_groups(heading: Heading, pieces: Iterable[Filled], cells: int) -> Iterator[Any]:
    """Arrow tables of at least so many cells, but for the last. A writer keeps a record of each until its end."""
    import pyarrow as pa

    group, rows = [], 0
    for piece in pieces:
        group.append(arrow_table(heading, piece))
        if (rows := rows + len(piece.rows)) * len(heading.channels) >= cells:
            yield pa.concat_tables(group)
            group, rows = [], 0
    if group:
        yield pa.concat_tables(group)


def parquet_writer(sink: Any, schema: Any) -> Any:
    """For the tables of `row_groups`."""
    import pyarrow as pa
    import pyarrow.parquet

    counters = ["time"] if pa.types.is_timestamp(kind := schema.field(0).type) or pa.types.is_integer(kind) else []
    return pyarrow.parquet.ParquetWriter(sink, schema, compression="zstd", **parquet_options(schema, counters))


def _label_codes(column: Any, names: NDArray[Any]) -> Integers:
    """The places in `names` of an Arrow column's labels. A file has its own order of them."""
    known = names.tolist()
    order = np.array([known.index(name) for name in column.dictionary.to_pylist()], np.uint8)
    codes: Integers = order[column.indices.to_numpy()]
    return codes


def read_channel(columns: Sequence[Any], measured: NDArray[Any], cells: NDArray[np.void]) -> None:
    """Fill one channel's arrays from its Arrow columns for the `SUFFIXES` after the first."""
    *numbers, source, health = columns
    measured[:], cells["estimate"], cells["sigma"] = (column.to_numpy(False) for column in numbers)
    cells["source"], cells["health"] = _label_codes(source, SOURCES), _label_codes(health, HEALTHS)


def number_cells(values: ArrayLike) -> list[str]:
    """The shortest digits that read back as the same number, and an empty cell for NaN."""
    text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text[1:-1].replace("null", "").split(",") if text != "[]" else []


def _as_text(name: str) -> str:
    """A spreadsheet would run a name such as "=A1" as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
