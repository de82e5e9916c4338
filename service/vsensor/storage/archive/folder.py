"""The archive's folder: its identity, its files' names, its locks and its disk."""

import fcntl
import logging
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vsensor.errors import Unavailable
from vsensor.files import make_folder, publish, staged
from vsensor.settings import Retention
from vsensor.storage.records import Stream

EVENTS_A_FILE = 1000
MODELS = ".models"
_ROOM_CHECK_S = 0.1
_FEW_SEGMENTS = 128  # Looking for so many files is quicker than listing a year's.
logger = logging.getLogger(__name__)


class Room(NamedTuple):
    """Bytes of the disk. Frames are refused when less than `reserve` is free."""

    size: float
    free: float
    reserve: float


class Folder:
    """Replicas that see the same ids share the folder. One that lacks a stream's home never takes its rows for gaps."""

    def __init__(self, root: Path, models: Path, retention: Retention) -> None:
        """`models` is where the registry keeps each version that it has offered."""
        self.root, self._models, self._retention = root, models, retention
        make_folder(root / ".ids")
        if not self.ids():
            (root / ".new").touch()
            with suppress(FileNotFoundError):  # A replica that starts at the same moment has taken it.
                publish(root / ".new", root / ".ids" / secrets.token_hex(4))
        self.id = min(self.ids())
        self._checked, self._shortage = -_ROOM_CHECK_S, ""

    def ids(self) -> list[str]:
        return [path.name for path in self.root.glob(".ids/*")]

    def has(self, home: str) -> bool:
        return home == self.id or (self.root / ".ids" / home).exists()

    def keep_identity(self) -> None:
        """For a folder that is emptied while it is served."""
        if not (mark := self.root / ".ids" / self.id).exists():
            logger.error("The archive %s was emptied. Rows that only it had now read as missing.", self.root)
            make_folder(mark.parent)
            mark.touch()

    def of(self, stream: Stream) -> Path:
        return self.root / stream.name / stream.config.id

    def rows_file(self, stream: Stream, first: int) -> Path:
        """That of the segment which begins at row `first`."""
        moment = str(np.datetime64(int(stream.config.times_ms([first])[0] // 1000), "s"))
        return self.of(stream) / "rows" / f"{moment.replace(':', '')}Z_{first:012}.parquet"

    def events_file(self, stream: Stream, number: int) -> Path:
        return self.of(stream) / "events" / f"{number * EVENTS_A_FILE + 1:012}.parquet"

    def rollup_file(self, stream: Stream, size: int, first: int) -> Path:
        """That of the summaries of `size` rows from the row `first` on."""
        return self.of(stream) / "rollups" / f"{size:06}_{first:012}.parquet"

    def held_file(self, stream: Stream, name: str) -> Path:
        return self.of(stream) / "held" / name

    def segments(self, stream: Stream, size: int, start: int = 0, stop: int = 2**62) -> list[int]:
        """The first rows of those, of `size` rows each, that have a file and reach into some rows."""
        firsts = range(start - start % size, stop, size)
        if len(firsts) <= _FEW_SEGMENTS:
            return [first for first in firsts if self.rows_file(stream, first).exists()]
        folder = self.of(stream) / "rows"
        names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 - a year has 100,000, and paths are slow.
        tails = (name.rpartition("_")[2].removesuffix(".parquet") for name in names)
        return sorted(first for first in map(int, filter(str.isdecimal, tails)) if start - size < first < stop)

    def keep_model(self, name: str, version: str) -> None:
        """Copy a bundle that a stream runs on from the registry's folder, if it is there."""
        source, copy = self._models / name / version, self.root / MODELS / name / version
        if source.is_dir() and not copy.exists():
            with staged(copy) as new:
                shutil.copytree(source, new)

    @contextmanager
    def locked(self, name: str, wait: bool = True) -> Iterator[None]:
        """Held while a stream's files change. A lease could lapse in mid-write; this ends only with its holder.

        Without `wait`, raises BlockingIOError if another has it.
        """
        make_folder(self.root / ".locks")
        with (self.root / ".locks" / name).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            yield

    @contextmanager
    def writing(self, stream: Stream, destination: Path) -> Iterator[Path]:
        """For the holder of the lock. One name serves each write, so crashes leave at most one partial file."""
        partial = self.of(stream) / ".partial"
        make_folder(destination.parent)
        try:
            yield partial
            publish(partial, destination)
        finally:
            partial.unlink(missing_ok=True)

    def room(self) -> Room:
        total, _, free = shutil.disk_usage(self.root)
        return Room(total, free, self._retention.reserve_bytes(total))

    def check_room(self) -> None:
        """Frames stop while there is still room for what Redis has acknowledged."""
        if time.monotonic() - self._checked >= _ROOM_CHECK_S:
            try:
                self.keep_identity()
                _, free, reserve = self.room()
                found = f"is full: {free / 1e6:.0f} MB are free, and {reserve / 1e6:.0f} must be" * (free < reserve)
            except OSError as error:
                found = f"cannot be used: {error.strerror}"
            self._checked, self._shortage = time.monotonic(), found
        if self._shortage:
            raise Unavailable(f"The disk of --data {self._shortage}. Make room there, and try again.", "disk_full")

    def prune(self) -> None:
        """Delete the files that were written longest ago, as far as the user's limits ask."""
        days, gigabytes = self._retention.archive_days, self._retention.archive_gb
        if days is None and gigabytes is None:
            return
        files = []
        for path in self.root.glob("*/*/*/*.parquet"):
            with suppress(FileNotFoundError):
                files.append(((status := path.stat()).st_mtime, status.st_size, str(path)))
        size = sum(file[1] for file in files)
        for written, length, name in sorted(files):
            if (days and time.time() - written > days * 86_400) or (gigabytes and size > gigabytes * 1e9):
                Path(name).unlink(missing_ok=True)
                size -= length
