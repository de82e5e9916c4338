"""A stream's rows and events, to and from the archive's files."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vsensor.engine.results import ALL, PACKED_CELL, Integers, Results, Selection
from vsensor.errors import Conflict
from vsensor.recordings.formats import archived
from vsensor.storage.archive.rollups import write_summaries
from vsensor.storage.records import ABSENT, NULL, Bits, Stream

Cells = NDArray[np.void]
_TIMES = "time", "start"  # Of an event: milliseconds in the API, and microseconds in a file.


class RowFiles:
    """Keeps the last file that it read, since a resend, an export or a slow watcher reads one in small steps."""

    def __init__(self) -> None:
        self._last: tuple[object, tuple[Integers, Bits, Cells]] | None = None

    def fill(self, path: Path, start: int, bits: Bits, cells: Cells, columns: Selection = ALL) -> None:
        """Give rows from Redis, in place, whatever they lack and a file has. `cells` may have no rows."""
        try:
            indexes, old_bits, old_cells = self._read(path, columns)
        except FileNotFoundError:
            return
        except ValueError as error:
            raise _broken(path, error) from error
        found = slice(*np.searchsorted(indexes, (start, start + len(bits))))
        rows: Integers | slice = indexes[found] - start
        if found.stop - found.start == len(bits):
            rows = slice(None)
        bits[rows] = np.where(bits[rows] == ABSENT, old_bits[found], bits[rows])
        if len(cells):
            packed = cells.view(PACKED_CELL)
            packed[rows] = np.where(cells["sigma"][rows] == 0, old_cells[found].view(PACKED_CELL), packed[rows])

    def _read(self, path: Path, columns: Selection) -> tuple[Integers, Bits, Cells]:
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


def write_rows(path: Path, stream: Stream, whole: Results, stored: Integers) -> None:
    """A segment's file, which has the rows at the places `stored`."""
    config, results, indexes = stream.config, whole, whole.index + stored
    if len(stored) < len(whole.cells):
        results = Results(whole.index, whole.measured.take(stored, 0), whole.cells.take(stored, 0))
    assert config.start_ms is not None
    about = archived.About(
        stream=stream.name, id=config.id, rate_hz=config.rate_hz, start_ms=config.start_ms, channels=config.channels
    )
    versions, codes = np.unique([span.version for span in config.models], return_inverse=True)
    rows = archived.Rows(about, indexes, results, results.measured.view(np.uint32) != ABSENT)
    archived.write_rows(path, rows, versions.tolist(), codes[config.model_places(indexes)])
    write_summaries(path, whole, stored, config.model_places)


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
        raise _broken(path, error) from error
    schema = pa.schema(field.with_type(pa.int64()) if field.name in _TIMES else field for field in table.schema)
    events: list[dict[str, Any]] = table.cast(schema).to_pylist()
    for event in events:
        if event.get("start") is None:  # Only the end of a fault has these.
            event.pop("start", None)
            event.pop("count", None)
        for key in event.keys() & _TIMES:
            event[key] = event[key] / 1000 if event[key] % 1000 else event[key] // 1000
    return events


def _broken(path: Path, cause: Exception) -> Conflict:
    name = Path(*path.parts[-4:])
    return Conflict(f"The archive's {name} cannot be read: {cause} Or move it away.", "broken_archive")
