"""Recordings on disk: one reader for each format, behind `open_sources`. docs/files.md has the rules."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from vsensor.errors import VsensorError, listed
from vsensor.recordings.joining import join, periods
from vsensor.recordings.matching import same_rate
from vsensor.recordings.reading import Reading
from vsensor.recordings.recording import Recording
from vsensor.recordings.source import Source, blaming

__all__ = ["Reading", "Recording", "Source", "open_source", "open_sources", "read"]

# Each reader is `read_NAME` in the module `formats.NAME`, which is imported only for a file of its format.
_FORMATS = {name: name for name in ("npz", "parquet", "tdms", "lvm", "uff", "mseed", "mat", "at2")}
_FORMATS |= {"unv": "uff", "pq": "parquet"} | dict.fromkeys(["csv", "tsv", "txt", "dat", "asc", "prn"], "delimited")
_MINISEED = re.compile(rb"[\d \0]{6}[DRQM][ \0]|MS\x03")  # Its files are often named by their day, with no suffix.
_PLAIN = Reading()


def open_source(paths: Sequence[Path], reading: Reading = _PLAIN) -> Source:
    """Files, or folders of them, as one recording."""
    return join(_open_each(paths, reading), reading)


def open_sources(paths: Sequence[Path], reading: Reading = _PLAIN) -> list[Source]:
    """One recording for each period."""
    return [join(sources, reading) for sources in periods(_open_each(paths, reading))]


def read(path: Path, reading: Reading = _PLAIN) -> Recording:
    return Recording.of(open_source([path], reading))


def _open_each(paths: Sequence[Path], reading: Reading) -> list[Source]:
    return [_open(file, reading) for path in paths for file in (_files_in(path) if path.is_dir() else [path])]


def _files_in(folder: Path) -> list[Path]:
    if files := [path for path in sorted(folder.iterdir()) if path.is_file() and not path.name.startswith(".")]:
        return files
    raise VsensorError(f"{folder} is a folder with no file in it. In the archive, give a stream's `rows` folder.")


def _open(path: Path, reading: Reading) -> Source:
    with path.open("rb") as file:
        name = _FORMATS.get(path.suffix.lower()[1:]) or ("mseed" if _MINISEED.match(file.read(8)) else None)
    if name is None:
        raise VsensorError(
            f"{path} is not a recording that can be read. Give miniSEED, or a {listed(_FORMATS, 20)} file."
        )
    with blaming(path):
        source: Source = getattr(import_module(f"{__name__}.formats.{name}"), f"read_{name}")(path, reading)
    return with_rate(source, reading)


def with_rate(source: Source, reading: Reading) -> Source:
    stated = None if reading.time_column == "none" else source.rate_hz
    if reading.rate and stated and not same_rate(reading.rate, stated, source.rate_doubt):
        raise VsensorError(
            f"{source.path} is sampled at {source.rate_hz:g} Hz, but --rate is {reading.rate:g} Hz. Leave --rate "
            "out, or if its time stamps mislead, give --time-column none."
        )
    return replace(source, rate_hz=reading.rate or source.rate_hz)
