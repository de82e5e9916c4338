"""Redis's side of the archive: what has been saved, where, and what has been trimmed."""

from bisect import bisect_right
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from vsensor.storage.records import CHUNK_ROWS, Span, Stream
from vsensor.storage.redis.connection import Redis, reaching
from vsensor.storage.redis.keys import Keys
from vsensor.storage.redis.log import parsed_span, span_member

_RELEASE = (files(__package__) / "release.lua").read_bytes()
_HOLD = b"#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], '', 'PX', unpack(ARGV))"


class Saved(NamedTuple):
    """A segment's file, as it was written."""

    revision: int
    checksum: int


class Manifest(BaseModel):
    """A segment is the rows of one file. A home is the id of the archive folder that has the rows from one on."""

    model_config = ConfigDict(frozen=True)

    segment_rows: int
    homes: list[tuple[int, str]]
    trimmed: int = 0  # From this row on, Redis has everything.
    saved: dict[int, Saved] = {}  # By the first rows of the segments that Redis still has.
    described: int = 0  # The revision of the stream's description in the archive.
    events_saved: int = 0
    events_trimmed: int = 0

    def home_of(self, row: int) -> str:
        return self.homes[bisect_right(self.homes, row, key=lambda home: home[0]) - 1][1]

    def segment_of(self, span: Span) -> int:
        """The first row of that one."""
        return span.chunk * CHUNK_ROWS // self.segment_rows * self.segment_rows

    def unsaved(self, spans: Sequence[Span]) -> set[int]:
        """The segments of which Redis has more than their files do."""
        last = {self.segment_of(span): span.last for span in sorted(spans, key=lambda span: span.last)}
        return {first for first in last if first not in self.saved or self.saved[first].revision < last[first]}

    @classmethod
    def parse(cls, stored: bytes | None) -> Manifest | None:
        return cls.model_validate_json(stored) if stored else None


class Holdings(NamedTuple):
    """What Redis has of a stream. The spans are in the order of their chunks."""

    manifest: Manifest | None
    spans: list[Span]
    events: int


class Overtaken(Exception):
    """The stream was deleted, or another process changed its manifest."""


class Manifests:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    @reaching()
    def load(self, stream: Stream) -> Manifest | None:
        """None until the archive has something of the stream."""
        return Manifest.parse(self._redis.client.hget(Keys.of(stream).state, "manifest"))

    @reaching()
    def holdings(self, stream: Stream, start: int = 0, stop: int = 2**62) -> Holdings:
        """With the spans of the chunks among some rows."""
        keys, pipeline = Keys.of(stream), self._redis.client.pipeline(transaction=False)
        low, high = start // CHUNK_ROWS, (stop - 1) // CHUNK_ROWS
        # The manifest is read after the spans, so it shows any trim that they have suffered.
        pipeline.zrangebyscore(keys.spans, low, high).hget(keys.state, "manifest").llen(keys.events)
        members, manifest, events = pipeline.execute()
        spans = [*map(parsed_span, members), *(span for span in stream.open_spans if low <= span.chunk <= high)]
        return Holdings(Manifest.parse(manifest), sorted(spans), events)

    def replace(self, stream: Stream, old: Manifest | None, new: Manifest, trimmed: Sequence[Span] = ()) -> None:
        manifests = old.model_dump_json() if old else "", new.model_dump_json()
        dropped = new.events_trimmed - old.events_trimmed if old else 0
        spans = map(span_member, trimmed)
        if not self._redis.run(_RELEASE, Keys.of(stream), stream.config.id, *manifests, dropped, *spans):
            raise Overtaken

    @reaching()
    def hold(self, lease: str, seconds: float, if_free: bool = False) -> bool:
        condition = ["NX"] if if_free else []
        return bool(self._redis.client.eval(_HOLD, 1, f"vsensor:{lease}", int(seconds * 1000) + 1, *condition))

    @reaching()
    def is_held(self, lease: str) -> bool:
        return bool(self._redis.client.exists(f"vsensor:{lease}"))
