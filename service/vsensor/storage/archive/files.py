"""A stream's rows and events, to and from the archive's files."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from vsensor.engine.results import ALL, PACKED_CELL, Integers, Records, Results, Selection
from vsensor.errors import Conflict
from vsensor.recordings.filled import arrow_labels
from vsensor.recordings.formats import archived
from vsensor.storage.records import ABSENT, NULL, Bits, Stream

_TIMES = "time", "start"  # Of an event: milliseconds in the API, and microseconds in a file.


class RowFiles:
    """Keeps the last file that it read, since a resend, an export or a slow watcher reads one in small steps."""

    def __init__(self) -> None:
        self._last: tuple[object, tuple[Integers, Bits, Records]] | None = None

    def fill(self, path: Path, start: int, bits: Bits, cells: Records, columns: Selection = ALL) -> None:
        """Give rows from Redis, in place, the samples that a file has, and the results that they lack."""
        if (content := if_there(lambda: self._read(path, columns), path)) is None:
            return
        indexes, old_bits, old_cells = content
        found = slice(*np.searchsorted(indexes, (start, start + len(bits))))
        rows: Integers | slice = indexes[found] - start
        if found.stop - found.start == len(bits):
            rows = slice(None)
        bits[rows] = np.where(old_bits[found] == ABSENT, bits[rows], old_bits[found])
        packed = cells.view(PACKED_CELL)
        packed[rows] = np.where(cells["sigma"][rows] == 0, old_cells[found].view(PACKED_CELL), packed[rows])

    def _read(self, path: Path, columns: Selection) -> tuple[Integers, Bits, Records]:
        status = path.stat()
        key = path, status.st_ino, status.st_mtime_ns, columns
        if (last := self._last) and last[0] == key:
            return last[1]
        self._last = last = None  # Let go of the old file first.
        _, indexes, results, sent = archived.read_rows(path, columns)
        bits = results.measured.view(np.uint32)
        bits[np.isnan(results.measured)] = NULL
        bits[~sent] = ABSENT
        self._last = key, (indexes, bits, results.cells)
        return indexes, bits, results.cells


def if_there[Content](read: Callable[[], Content], path: Path) -> Content | None:
    """What is read of a file of rows, or None if there is none. Raises `Conflict` if it is damaged."""
    try:
        return read()
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise broken(path, error) from error


def read_checkpoints(path: Path) -> dict[int, bytes]:
    return if_there(lambda: archived.read_checkpoints(path), path) or {}


def end_of(path: Path) -> int:
    return if_there(lambda: archived.end_of(path), path) or 0


def checksum(path: Path) -> int | None:
    """None if there is no such file."""
    return if_there(lambda: zlib.crc32(path.read_bytes()), path)


def write_rows(path: Path, stream: Stream, whole: Results, stored: Integers, checkpoints: dict[int, bytes]) -> None:
    """A segment's file, which has the rows at the places `stored`, and the last checkpoint of each block."""
    config, indexes = stream.config, whole.index + stored
    results = whole.between(indexes[0], indexes[-1] + 1)
    if len(stored) < len(results.cells):
        cells = whole.cells.view(PACKED_CELL).take(stored, 0).view(whole.cells.dtype)
        results = Results(whole.index, whole.measured.take(stored, 0), cells)
    assert config.start_ms is not None
    about = archived.About(
        stream=stream.name, id=config.id, rate_hz=config.rate_hz, start_ms=config.start_ms, channels=config.channels
    )
    versions, codes = np.unique([span.version for span in config.models], return_inverse=True)
    models = arrow_labels(codes[config.model_places(indexes)].astype(np.int32), versions.tolist())
    kept = {*{(row - 1) // config.block_rows: row for row in sorted(checkpoints)}.values(), config.checkpoints_from}
    rows = archived.Rows(about, indexes, results, results.measured.view(np.uint32) != ABSENT)
    states = {row: state for row, state in checkpoints.items() if row in kept}
    archived.write_rows(path, rows, models, states, config.checkpoints_from)


def write_events(path: Path, events: list[dict[str, Any]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    kinds = {"id": pa.int64(), "time": pa.timestamp("us", "UTC"), "index": pa.int64()}
    kinds |= dict.fromkeys(["type", "channel", "from", "to", "reason"], pa.string())
    kinds |= {"start": kinds["time"], "count": pa.int64()}
    rows = [event | {key: round(event[key] * 1000) for key in _TIMES if key in event} for event in events]
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows, pa.schema(kinds)), path, write_page_checksum=True)


def read_events(path: Path) -> list[dict[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(path, page_checksum_verification=True).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise broken(path, error) from error
    schema = pa.schema(field.with_type(pa.int64()) if field.name in _TIMES else field for field in table.schema)
    events: list[dict[str, Any]] = table.cast(schema).to_pylist()
    for event in events:
        if event.get("start") is None:  # Only the end of a fault has these.
            event.pop("start", None)
            event.pop("count", None)
        for key in event.keys() & _TIMES:
            event[key] = event[key] / 1000 if event[key] % 1000 else event[key] // 1000
    return events


def broken(path: Path, cause: Exception) -> Conflict:
    name = Path(*path.parts[-4:])
    return Conflict(f"The archive's {name} cannot be read: {cause} Or move it away.", "broken_archive")
