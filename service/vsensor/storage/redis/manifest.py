"""Redis's side of the archive: what has been saved, where, and what has been trimmed."""

from bisect import bisect_right
from collections.abc import Sequence
from importlib.resources import files
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from vsensor.storage.records import Stream
from vsensor.storage.redis.connection import Redis, reaching
from vsensor.storage.redis.keys import Keys, with_chunks

Stage = Literal["begin", "confirm", "trim"]
_RELEASE = (files(__package__) / "release.lua").read_bytes()
_HOLD = b"#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], '', 'PX', unpack(ARGV))"


class Manifest(BaseModel):
    """A segment is the rows of one file. A home is the id of the archive folder that has the rows from one on."""

    model_config = ConfigDict(frozen=True)

    segment_rows: int
    homes: list[tuple[int, str]]
    trimmed: int = 0  # From this row on, Redis has everything.
    events_saved: int = 0
    events_trimmed: int = 0

    def home_of(self, row: int) -> str:
        return self.homes[bisect_right(self.homes, row, key=lambda home: home[0]) - 1][1]

    @classmethod
    def parse(cls, stored: bytes | None) -> "Manifest | None":
        return cls.model_validate_json(stored) if stored else None


class Holdings(NamedTuple):
    """What Redis has of a stream. A chunk's mark is the home that has a copy of it as it stands, or else ""."""

    manifest: Manifest | None
    marks: dict[int, str]
    events: int


class Overtaken(Exception):
    """The stream was deleted, or another process changed its manifest."""


class Manifests:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    @reaching()
    def load(self, name: str) -> Manifest | None:
        """None until something has been archived."""
        return Manifest.parse(self._redis.client.hget(Keys.of(name).state, "ledger"))

    @reaching()
    def holdings(self, name: str) -> Holdings:
        keys, pipeline = Keys.of(name), self._redis.client.pipeline(transaction=False)
        pipeline.hget(keys.state, "ledger").zrange(keys.chunks, 0, -1).hgetall(keys.saved).llen(keys.events)
        manifest, numbers, marks, events = pipeline.execute()
        return Holdings(Manifest.parse(manifest), {int(n): marks.get(n, b"").decode() for n in numbers}, events)

    def step(
        self, step: Stage, stream: Stream, old: Manifest | None, new: Manifest, numbers: Sequence[int], mark: str
    ) -> None:
        """Replace the manifest, and take one of release.lua's steps with some chunks."""
        manifests = old.model_dump_json() if old else "", new.model_dump_json()
        dropped = new.events_trimmed - old.events_trimmed if old else 0
        keys = with_chunks(stream, numbers)
        if not self._redis.run(_RELEASE, keys, step, stream.config.id, *manifests, mark, dropped, *numbers):
            raise Overtaken

    def delete(self, stream: Stream) -> bool:
        """Whether its keys were deleted. They are not if its chunks changed meanwhile."""
        keys = with_chunks(stream, numbers := list(self.holdings(stream.name).marks))
        return bool(self._redis.run(_RELEASE, keys, "delete", stream.config.id, "", "", "", 0, *numbers))

    @reaching()
    def hold(self, lease: str, seconds: float, if_free: bool = False) -> bool:
        condition = ["NX"] if if_free else []
        return bool(self._redis.client.eval(_HOLD, 1, f"vsensor:{lease}", int(seconds * 1000) + 1, *condition))

    @reaching()
    def is_held(self, lease: str) -> bool:
        return bool(self._redis.client.exists(f"vsensor:{lease}"))
