"""Recordings on disk: one reader for each format, behind one `read`."""

from pathlib import Path

from vsensor.errors import VsensorError
from vsensor.recordings.delimited import read_delimited
from vsensor.recordings.npz import read_npz
from vsensor.recordings.recording import Recording

__all__ = ["Recording", "read"]

_READERS = {".npz": read_npz, ".csv": read_delimited, ".tsv": read_delimited, ".txt": read_delimited}


def read(path: Path) -> Recording:
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise VsensorError(f"{path} is not a recording that can be read. Give files that end in {', '.join(_READERS)}.")
    try:
        return reader(path)
    except ValueError as error:
        raise VsensorError(f"{path}: {error}") from error
