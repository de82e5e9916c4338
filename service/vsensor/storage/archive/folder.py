"""The archive's folder: its identity, its files' names, its locks and its disk."""

import fcntl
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
from vsensor.files import make_folder, publish
from vsensor.settings import Retention
from vsensor.storage.records import Stream

EVENTS_A_FILE = 1000
_ROOM_CHECK_S = 0.1


class Room(NamedTuple):
    """Bytes of the disk. Frames are refused when less than `reserve` is free."""

    size: float
    free: float
    reserve: float


class Folder:
    """Replicas that see the same ids share the folder. One that lacks a stream's home never takes its rows for gaps."""

    def __init__(self, root: Path, retention: Retention) -> None:
        self.root, self._retention = root, retention
        make_folder(root / ".ids")
        if not self.ids():
            (root / ".new").touch()
            with suppress(FileNotFoundError):  # A replica that starts at the same moment has taken it.
                publish(root / ".new", root / ".ids" / secrets.token_hex(4))
        self.id = min(self.ids())
        self._checked, self._shortage = -_ROOM_CHECK_S, ""

    def ids(self) -> list[str]:
        return [path.name for path in (self.root / ".ids").iterdir()]

    def has(self, home: str) -> bool:
        return (self.root / ".ids" / home).exists()

    def rows_file(self, stream: Stream, first: int) -> Path:
        """That of the segment which begins at row `first`."""
        moment = str(np.datetime64(int(stream.config.times_ms([first])[0] // 1000), "s"))
        return self._of(stream) / "rows" / f"{moment.replace(':', '')}Z_{first:012}.parquet"

    def events_file(self, stream: Stream, number: int) -> Path:
        return self._of(stream) / "events" / f"{number * EVENTS_A_FILE + 1:012}.parquet"

    def held_file(self, stream: Stream, name: str) -> Path:
        return self._of(stream) / "held" / name

    def segments(self, stream: Stream) -> list[int]:
        """The first rows of those that have a file."""
        folder = self._of(stream) / "rows"
        names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 - a year has 100,000, and paths are slow.
        tails = (name.rpartition("_")[2].removesuffix(".parquet") for name in names)
        return sorted(int(tail) for tail in tails if tail.isdecimal())

    @contextmanager
    def locked(self, stream: Stream, wait: bool = True) -> Iterator[None]:
        """Held while a stream's files change. A lease could lapse in mid-write; this ends only with its holder.

        Without `wait`, raises BlockingIOError if another has it.
        """
        make_folder(self.root / ".locks")
        with (self.root / ".locks" / stream.name).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            yield

    @contextmanager
    def writing(self, destination: Path) -> Iterator[Path]:
        """For the holder of the lock. One name serves each write, so crashes leave at most one partial file."""
        partial = destination.parents[1] / ".partial"
        make_folder(destination.parent)
        try:
            yield partial
            publish(partial, destination)
        finally:
            partial.unlink(missing_ok=True)

    def purge(self, stream: Stream) -> None:
        with self.locked(stream), suppress(FileNotFoundError):
            shutil.rmtree(self._of(stream))

    def room(self) -> Room:
        total, _, free = shutil.disk_usage(self.root)
        return Room(total, free, self._retention.reserve_bytes(total))

    def check_room(self) -> None:
        """Frames stop while there is still room for what Redis has acknowledged."""
        if time.monotonic() - self._checked >= _ROOM_CHECK_S:
            try:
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

    def _of(self, stream: Stream) -> Path:
        return self.root / stream.name / stream.config.id
