"""The names of a stream's keys. docs/storage.md says what each holds."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from vsensor.storage.records import Stream

NAMES = b"vsensor:streams"
RAW, CELLS = b"raw", b"cells"


class Keys(NamedTuple):
    state: bytes
    chunks: bytes
    events: bytes
    saved: bytes

    @classmethod
    @lru_cache(maxsize=4096)
    def of(cls, name: str) -> "Keys":
        """The braces put all of a stream's keys in one slot of a cluster."""
        prefix = b"vsensor:{%b}:" % name.encode()
        return cls(prefix + b"state", prefix + b"chunks", prefix + b"events", prefix + b"saved")


def chunk_key(stream: Stream, kind: bytes, number: int) -> bytes:
    # With the id in the key, a reader of a deleted stream cannot meet the rows of a new one of that name.
    return b"vsensor:{%b}:%b:%b:%d" % (stream.name.encode(), stream.config.id.encode(), kind, number)


def with_chunks(stream: Stream, numbers: Iterable[int]) -> list[bytes]:
    """The stream's four keys, then two for each chunk, as the scripts take them."""
    return [*Keys.of(stream.name), *(chunk_key(stream, kind, number) for number in numbers for kind in (RAW, CELLS))]
