"""Output that appears whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder to; it replaces `destination` if the block succeeds."""
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".vsensor-", dir=destination.parent) as scratch:
        new = Path(scratch, "new")
        yield new
        if new.is_dir() and destination.is_dir():
            destination.rename(Path(scratch, "old"))  # A rename cannot replace a folder that has files.
        new.replace(destination)
