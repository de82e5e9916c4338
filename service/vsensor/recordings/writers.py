"""Results as a file, in the format that its suffix names."""

import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vsensor.engine.results import CELL, HEALTHS, SOURCES
from vsensor.errors import VsensorError, listed
from vsensor.recordings.filled import Filled, Heading, column_names, csv_text, parquet_writer, row_groups

Writer = Callable[[Path, Heading, Iterable[Filled]], None]
_GROUP_CELLS = 2**22
_MAT_ARRAY_BYTES = 2**31  # MATLAB's limit for a variable in a file of version 5 to 7.
_TDMS_GROUP = "vsensor"


class _Spooled(NamedTuple):
    """An array that lies in a file."""

    file: IO[bytes]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


def writer_for(path: Path) -> Writer:
    writers = {".csv": _write_csv, ".parquet": _write_parquet, ".npz": _write_npz, ".tdms": _write_tdms}
    writers[".mat"] = _write_mat
    if (writer := writers.get(path.suffix.lower())) is None:
        raise VsensorError(f"--out must end in one of {listed(writers)}, unlike {path}.")
    return writer


def _write_csv(path: Path, heading: Heading, pieces: Iterable[Filled]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(csv_text(heading, pieces))


def _write_parquet(path: Path, heading: Heading, pieces: Iterable[Filled]) -> None:
    """A thread compresses one row group while the next is computed."""
    groups = row_groups(heading, pieces, _GROUP_CELLS)
    group = next(groups)
    with parquet_writer(path, group.schema) as writer, ThreadPoolExecutor(1) as thread:
        writing = thread.submit(writer.write_table, group, len(group))
        for group in groups:
            writing.result()
            writing = thread.submit(writer.write_table, group, len(group))
        writing.result()


def _write_npz(path: Path, heading: Heading, pieces: Iterable[Filled]) -> None:
    with _arrays(path.parent, heading, pieces) as (small, large):
        with path.open("wb") as file:
            np.savez(file, **small)
        with zipfile.ZipFile(path, "a") as archive:
            for key, array in large.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                    np.lib.format.write_array_header_1_0(member, header)
                    shutil.copyfileobj(array.file, member)


def _write_mat(path: Path, heading: Heading, pieces: Iterable[Filled]) -> None:
    """The arrays of an .npz, with dates as epoch seconds, and lists of names as cell arrays."""
    from scipy.io import savemat

    with _arrays(path.parent, heading, pieces) as (small, large), path.open("wb") as file:
        variables = {key: np.array(value, object) if _is_names(value) else value for key, value in small.items()}
        for key, spooled in large.items():
            array = np.memmap(spooled.file, spooled.dtype, "r", shape=spooled.shape)
            if array.nbytes >= _MAT_ARRAY_BYTES:
                raise VsensorError("A MAT file holds 2 GB an array. Ask for fewer rows or channels, or use .parquet.")
            is_dated = array.dtype.kind == "M"
            variables[key] = (array - np.datetime64(0, "s")) / np.timedelta64(1, "s") if is_dated else array
        savemat(file, variables, oned_as="column")


def _is_names(value: object) -> bool:
    return isinstance(value, list) and isinstance(value[0], str)


@contextmanager
def _arrays(
    folder: Path, heading: Heading, pieces: Iterable[Filled]
) -> Iterator[tuple[dict[str, Any], dict[str, _Spooled]]]:
    """What describes the rows, and the arrays with a row for each. Those wait in files until their length is known."""
    with ExitStack() as stack:
        large, versions, version_starts, rows = dict[str, _Spooled](), list[str](), list[int](), 0
        for piece in pieces:
            if versions[-1:] != [piece.version]:
                versions.append(piece.version)
                version_starts.append(rows)
            rows += len(piece.rows)
            for key, array in _row_arrays(heading, piece).items():
                file = large[key].file if key in large else stack.enter_context(TemporaryFile(dir=folder))
                file.write(array.tobytes())
                large[key] = _Spooled(file, array.dtype, (rows, *array.shape[1:]))
        for spooled in large.values():
            spooled.file.seek(0)
        small: dict[str, Any] = {
            "channels": [channel.name for channel in heading.channels],
            "units": [channel.unit for channel in heading.channels],
            "fs": heading.rate_hz,
        }
        if not heading.values_only:
            small |= {"source_names": SOURCES.tolist(), "health_names": HEALTHS.tolist()}
            small |= {"model": versions[0]} if len(versions) == 1 else {"model": versions, "model_from": version_starts}
        yield small, large


def _row_arrays(heading: Heading, piece: Filled) -> dict[str, NDArray[Any]]:
    results, times = piece.results, piece.times.astype("U60") if piece.times.dtype == object else piece.times
    arrays = {"time": times, "index": piece.rows, "data": results.value}
    if not heading.values_only:
        arrays |= {"measured": results.measured} | {key: results.cells[key] for key in CELL.names or ()}
    return arrays


def _write_tdms(path: Path, heading: Heading, pieces: Iterable[Filled]) -> None:
    """One group, with a channel for each column. Dated rows with no gap between them are waveforms too."""
    from nptdms import ChannelObject, TdmsWriter

    titles = column_names((channel.name for channel in heading.channels), heading.shared, heading.suffixes)
    pieces = iter(pieces)
    first, rows = next(pieces), 0
    with TdmsWriter(path) as writer:
        for piece in chain([first], pieces):
            rows += len(piece.rows)
            shared = piece.times, np.full(len(piece.rows), piece.version)
            columns = dict(zip(heading.shared, shared, strict=False))
            for names, (value, measured, cells) in zip(titles, piece.results.by_channel(), strict=True):
                labels = SOURCES[cells["source"]], HEALTHS[cells["health"]]
                columns |= zip(names, (value, measured, cells["estimate"], cells["sigma"], *labels), strict=False)
            writer.write_segment([ChannelObject(_TDMS_GROUP, name, column) for name, column in columns.items()])

        waveform = {"wf_start_time": first.times[0], "wf_start_offset": 0.0, "wf_increment": 1 / heading.rate_hz}
        is_waveform = first.times.dtype.kind == "M" and piece.rows[-1] - first.rows[0] + 1 == rows
        for channel, names in zip(heading.channels, titles, strict=True):
            properties = {"unit_string": channel.unit} | (waveform | {"wf_samples": rows} if is_waveform else {})
            writer.write_segment([ChannelObject(_TDMS_GROUP, name, properties=properties) for name in names[:4]])
