"""Output that appears whole or not at all, and stays after a power cut."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder to; it replaces `destination` if the block succeeds."""
    destination = destination.resolve()
    make_folder(destination.parent)
    with tempfile.TemporaryDirectory(prefix=".vsensor-", dir=destination.parent) as scratch:
        new = Path(scratch, "new")
        yield new
        if new.is_dir() and destination.is_dir():
            destination.rename(Path(scratch, "old"))  # A rename cannot replace a folder that has files.
        publish(new, destination)


def publish(new: Path, destination: Path) -> None:
    """Sync a file or a folder of files to disk, and only then give it its name."""
    for path in [*(new.iterdir() if new.is_dir() else []), new]:
        _sync(path)
    new.replace(destination)
    _sync(destination.parent)


def make_folder(folder: Path, mode: int = 0o777) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode, exist_ok=True)
        _sync(folder.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
