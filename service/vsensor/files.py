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
        publish(new, destination)


def publish(new: Path, destination: Path) -> None:
    """Sync a file or a folder of files to disk, and only then give it its name.

    A full disk may show no sooner than in the sync, so what is at `destination` stays until that has succeeded.
    """
    for path in [*(new.iterdir() if new.is_dir() else []), new]:
        _sync(path)
    if new.is_dir() and destination.is_dir():
        _replace_folder(new, destination)
    else:
        new.replace(destination)
    _sync(destination.parent)


def _replace_folder(new: Path, destination: Path) -> None:
    """A rename cannot replace a folder that has files, so the old one steps aside, and returns if the new one fails."""
    old = new.with_name("old")
    try:
        destination.rename(old)
        new.rename(destination)
    finally:
        if not destination.exists():
            old.rename(destination)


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
