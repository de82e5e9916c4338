"""The summaries inside a file of rows, between its last page and its footer, where Parquet readers do not look.

So they are written, copied and deleted with their rows. docs/storage.md has the layout.
"""

import os
import zlib
from pathlib import Path

import numpy as np

from vsensor.core.summaries import SIZES, SUMMARY, Summaries


def write_summaries(path: Path, summaries: dict[int, Summaries]) -> None:
    with path.open("r+b") as file:
        file.seek(footer_at := _footer_at(file.fileno()))
        footer = file.read()
        file.seek(footer_at)
        for content in (channel.tobytes() for size in SIZES for channel in summaries[size]):
            file.write(content + _checksum(content))
        file.write(footer)


def read_summaries(path: Path, rows: int, channels: int, column: int, size: int) -> Summaries | None:
    """None if the file is gone, or has no whole summaries. `rows` is its span, gaps included."""
    lengths = [rows // each * SUMMARY.itemsize + 4 for each in SIZES[SIZES.index(size) :]]
    try:
        with path.open("rb", buffering=0) as file:
            at = _footer_at(file.fileno()) - channels * sum(lengths) + column * lengths[0]
            piece = os.pread(file.fileno(), lengths[0], at)
    except OSError:
        return None
    return np.frombuffer(piece[:-4], SUMMARY) if piece[-4:] == _checksum(piece[:-4]) else None


def _footer_at(descriptor: int) -> int:
    """A Parquet file ends with its footer, the footer's length and four letters."""
    end = os.fstat(descriptor).st_size - 8
    return end - int.from_bytes(os.pread(descriptor, 4, end), "little")


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "little")
