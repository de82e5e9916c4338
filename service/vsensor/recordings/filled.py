"""Results as files: the columns that `fill` and the archive share, and `fill`'s three writers."""

import csv
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from vsensor.core.card import Channel
from vsensor.core.results import CELL, HEALTHS, SOURCES, Integers, Results

SUFFIXES = ("", ".measured", ".estimate", ".sigma", ".source", ".health")
_CSV_ROWS = 4096
_GROUP_CELLS = 2**22  # The writer holds some kilobytes for each channel of each row group until its end.


class Heading(NamedTuple):
    channels: Sequence[Channel]
    version: str
    rate_hz: float
    zoned: bool


class Filled(NamedTuple):
    """A piece of a recording with its results. Its `times` are datetime64, numbers or text."""

    rows: Integers
    times: NDArray[Any]
    texts: NDArray[Any] | None
    results: Results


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
    import pyarrow as pa

    for value, measured, cells in results.by_channel():
        numbers = value, measured, cells["estimate"], cells["sigma"]
        yield [
            *(pa.array(column, from_pandas=bool(np.isnan(column).any())) for column in numbers),
            arrow_labels(cells["source"].view(np.int8), SOURCES),
            arrow_labels(cells["health"].view(np.int8), HEALTHS),
        ]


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


def stamps_of(piece: Filled, zoned: bool) -> list[str]:
    if piece.texts is not None:
        return list(piece.texts)
    if piece.times.dtype.kind != "M":
        return number_cells(piece.times)
    unit: Any = "ns" if (piece.times.astype("datetime64[us]") != piece.times).any() else "us"
    return list(np.datetime_as_string(piece.times, unit, "UTC" if zoned else "naive").tolist())


def write_csv(path: Path, heading: Heading, pieces: Iterable[Filled]) -> None:
    names = column_names((_as_text(channel.name) for channel in heading.channels), ["time", "model"])
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow(["time", "model", *(name for own in names for name in own)])
        for piece in pieces:
            all_stamps = [f'"{stamp}"' if "," in stamp else stamp for stamp in stamps_of(piece, heading.zoned)]
            for rows in (slice(at, at + _CSV_ROWS) for at in range(0, len(all_stamps), _CSV_ROWS)):
                columns = [stamps := all_stamps[rows], [heading.version] * len(stamps)]
                for values, cells in zip(piece.results.measured[rows].T, piece.results.cells[rows].T, strict=True):
                    measured, estimate = number_cells(values), number_cells(cells["estimate"])
                    best = np.choose(cells["source"], np.array([[""] * len(stamps), estimate, measured], object))
                    labels = SOURCES[cells["source"]].tolist(), HEALTHS[cells["health"]].tolist()
                    columns += [best.tolist(), measured, estimate, number_cells(cells["sigma"]), *labels]
                file.writelines(",".join(row) + "\r\n" for row in zip(*columns, strict=True))


def write_parquet(path: Path, heading: Heading, pieces: Iterable[Filled]) -> None:
    """A thread compresses one row group while the next is computed."""
    import pyarrow as pa
    import pyarrow.parquet

    tables = (_arrow_table(heading, piece) for piece in pieces)
    group = [next(tables)]
    schema = group[0].schema
    counters = ["time"] if pa.types.is_timestamp(kind := schema.field(0).type) or pa.types.is_integer(kind) else []
    options = parquet_options(schema, counters)
    with (
        pyarrow.parquet.ParquetWriter(path, schema, compression="zstd", **options) as writer,
        ThreadPoolExecutor(1) as thread,
    ):
        writing = thread.submit(int)
        for table in chain(tables, [None]):
            if table is None or sum(map(len, group)) * len(heading.channels) >= _GROUP_CELLS:
                writing.result()
                writing = thread.submit(writer.write_table, pa.concat_tables(group), sum(map(len, group)))
                group = []
            group.append(table)
        writing.result()


def _arrow_table(heading: Heading, piece: Filled) -> Any:
    import pyarrow as pa

    times = pa.array(piece.times)
    if piece.times.dtype.kind == "M" and heading.zoned:
        times = times.view(pa.timestamp(times.type.unit, "UTC"))
    columns = [times, arrow_labels(np.zeros(len(times), np.int8), [heading.version])]
    fields = [pa.field("time", times.type), pa.field("model", columns[1].type)]
    titles = column_names((channel.name for channel in heading.channels), ["time", "model"])
    for channel, names, arrays in zip(heading.channels, titles, arrow_columns(piece.results), strict=True):
        fields += [
            pa.field(name, a.type, metadata={"unit": channel.unit}) for name, a in zip(names, arrays, strict=True)
        ]
        columns += arrays
    return pa.table(columns, schema=pa.schema(fields, {"rate_hz": str(heading.rate_hz)}))


def write_npz(path: Path, heading: Heading, pieces: Iterable[Filled]) -> None:
    """An array's header gives its length, so each is spooled to a file until that is known."""
    with ExitStack() as stack:
        spools, last, rows = dict[str, Any](), dict[str, NDArray[Any]](), 0
        for piece in pieces:
            results, cells, rows = piece.results, piece.results.cells, rows + len(piece.rows)
            times = piece.times.astype("U60") if piece.times.dtype == object else piece.times
            last = {"time": times, "index": piece.rows, "data": results.value, "measured": results.measured}
            last |= {key: cells[key] for key in CELL.names or ()}
            for key, array in last.items():
                spool = spools.get(key) or spools.setdefault(key, stack.enter_context(TemporaryFile(dir=path.parent)))
                spool.write(array.tobytes())
        np.savez(
            stack.enter_context(path.open("wb", buffering=0)),
            channels=[channel.name for channel in heading.channels],
            units=[channel.unit for channel in heading.channels],
            fs=heading.rate_hz,
            model=heading.version,
            source_names=SOURCES.astype(str),
            health_names=HEALTHS.astype(str),
        )
        archive = stack.enter_context(zipfile.ZipFile(path, "a"))
        for key, array in last.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": (rows, *array.shape[1:])}
                np.lib.format.write_array_header_1_0(member, header)
                spools[key].seek(0)
                shutil.copyfileobj(spools[key], member)


WRITERS: dict[str, Callable[[Path, Heading, Iterable[Filled]], None]] = {
    ".csv": write_csv,
    ".parquet": write_parquet,
    ".npz": write_npz,
}


def number_cells(values: ArrayLike) -> list[str]:
    """The shortest digits that read back as the same number, and an empty cell for NaN."""
    text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text[1:-1].replace("null", "").split(",") if text != "[]" else []


def _as_text(name: str) -> str:
    """A spreadsheet would run a name such as "=A1" as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
