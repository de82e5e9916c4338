"""Recordings on disk: one reader for each format, behind one `read`."""

from collections.abc import Sequence
from pathlib import Path

from vsensor.errors import VsensorError
from vsensor.recordings.delimited import read_delimited
from vsensor.recordings.npz import read_npz
from vsensor.recordings.parquet import joined, read_archive
from vsensor.recordings.recording import Recording

__all__ = ["Recording", "read", "read_all"]

_READERS = {".npz": read_npz, ".parquet": read_archive} | dict.fromkeys([".csv", ".tsv", ".txt"], read_delimited)


def read(path: Path) -> Recording:
    """A folder of the archive's files is one recording."""
    reader = _read_folder if path.is_dir() else _READERS.get(path.suffix.lower())
    if reader is None:
        raise VsensorError(f"{path} is not a recording that can be read. Give files that end in {', '.join(_READERS)}.")
    try:
        return reader(path)
    except ValueError as error:
        raise VsensorError(f"{path}: {error}") from error


def read_all(paths: Sequence[Path]) -> list[Recording]:
    """Files of the archive that follow each other are joined: where one ends says nothing of the signal."""
    runs: list[list[Recording]] = []
    for recording in (read(file) for path in paths for file in (_files_in(path) if path.is_dir() else [path])):
        before, span = runs[-1][-1].span if runs else None, recording.span
        if before and span and (before.id, before.end) == (span.id, span.first):
            runs[-1].append(recording)
        else:
            runs.append([recording])
    return [joined(run, run[0].path) if run[1:] else run[0] for run in runs]


def _read_folder(folder: Path) -> Recording:
    return joined([read(path) for path in _files_in(folder)], folder)


def _files_in(folder: Path) -> list[Path]:
    if files := sorted(folder.glob("*.parquet")):
        return files
    raise VsensorError(f"{folder} is a folder with no .parquet file. Give files, or a `rows` folder of the archive.")
