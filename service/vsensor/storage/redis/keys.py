"""The names of a stream's keys. docs/storage.md says what each holds."""

from functools import lru_cache
from typing import NamedTuple

from vsensor.storage.records import Stream

NAMES = b"vsensor:streams"


def key(name: str, part: str) -> bytes:
    """The braces put all of a stream's keys in one slot of a cluster."""
    return f"vsensor:{{{name}}}:{part}".encode()


class Keys(NamedTuple):
    """In the order in which the scripts take them."""

    state: bytes
    events: bytes
    log: bytes
    spans: bytes

    @classmethod
    @lru_cache(maxsize=4096)
    def named(cls, name: str, stream_id: str) -> Keys:
        """With the id in a key, whoever knew a deleted stream cannot meet the rows of a new one of that name."""
        return cls(*(key(name, part) for part in ("state", "events", f"{stream_id}:log", f"{stream_id}:spans")))

    @classmethod
    def of(cls, stream: Stream) -> Keys:
        return cls.named(stream.name, stream.config.id)
