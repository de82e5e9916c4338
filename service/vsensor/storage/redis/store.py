"""Streams in Redis: commits and reads. docs/storage.md describes the format."""

import itertools
import logging
import secrets
import struct
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from vsensor.engine.results import ALL, CELL, Selection
from vsensor.errors import Conflict, Unavailable
from vsensor.storage.records import CHUNK_ROWS, FORMAT, Bits, Change, Config, Cursor, Stream
from vsensor.storage.redis.connection import Call, Redis, reaching
from vsensor.storage.redis.keys import CELLS, NAMES, RAW, Keys, chunk_key
from vsensor.storage.redis.manifest import Manifest, Manifests
from vsensor.storage.redis.migration import migrate

logger = logging.getLogger(__name__)
_COMMIT = (files(__package__) / "commit.lua").read_bytes()
_COUNTS, _WRITE = struct.Struct("<II"), struct.Struct("<xIII")  # As commit.lua reads them.
_STATE = "revision", "config", "cursor", "memory"
_REGISTER = b"""#!lua
if redis.call('SISMEMBER', KEYS[1], ARGV[1]) == 0 and redis.call('SCARD', KEYS[1]) >= tonumber(ARGV[2]) then
  return 0
end
return 1 + redis.call('SADD', KEYS[1], ARGV[1])"""
_NOTE = b"""#!lua
if cjson.decode(redis.call('HGET', KEYS[1], 'config') or '{}').id == ARGV[1] then
  redis.call('HSET', KEYS[1], unpack(ARGV, 2))
end"""


class Committed(NamedTuple):
    stream: Stream
    chunks: int  # How many Redis now has of the stream, if the change made one, and else 0.


def pieces(start: int, stop: int, size: int = CHUNK_ROWS) -> Iterator[tuple[int, int, int]]:
    """Rows cut at the multiples of `size`: each piece's number, first row and end."""
    while start < stop:
        number = start // size
        end = min((number + 1) * size, stop)
        yield number, start, end
        start = end


class Store:
    """Every method blocks, and raises `Unavailable` when Redis cannot be used."""

    def __init__(self, url: str) -> None:
        self.redis = Redis(url)
        self.manifests = Manifests(self.redis)
        # All batchers commit through one store. Threads may share a counter, but not a generator.
        self._process, self._count = secrets.token_hex(8).encode(), itertools.count()
        self._unreadable: set[str] = set()

    @reaching()
    def names(self) -> list[str]:
        """Every stream's name, and perhaps that of one being created or deleted."""
        return sorted(name.decode() for name in self.redis.client.smembers(NAMES))

    def register(self, name: str, most: int = 2**31) -> bool:
        """List a name, unless `most` others are."""
        return bool(self.redis.run(_REGISTER, [NAMES], name, most))

    @reaching()
    def unregister(self, name: str) -> None:
        self.redis.client.srem(NAMES, name)
        if self.redis.client.exists(Keys.of(name).state):  # Created meanwhile.
            self.register(name)

    @reaching()
    def load(self, name: str) -> Stream | None:
        return _parsed(name, *self.redis.client.hmget(Keys.of(name).state, *_STATE))

    @reaching()
    def load_all(self) -> list[Stream]:
        """Without the engine's memory, so not to be committed. One that cannot be read is logged and left out."""
        names, pipeline, streams = self.names(), self.redis.client.pipeline(transaction=False), []
        for name in names:
            pipeline.hmget(Keys.of(name).state, *_STATE[:-1])
        for name, state in zip(names, pipeline.execute(), strict=True):
            try:
                streams.append(_parsed(name, *state))
            except Conflict as error:
                if name not in self._unreadable:
                    logger.error(str(error))
                self._unreadable.add(name)
        return [stream for stream in streams if stream]

    def commit(self, changes: Sequence[Change]) -> list[Committed | Unavailable | None]:
        """For each change: what came of it, or None if the stream had moved on.

        One server gets all in one script call. A pipeline would reach it in parts, and each part be synced to disk.
        """
        if not changes:
            return []
        streams, keys, arguments = zip(*map(self._encode, changes), strict=True)
        calls: list[Call] = [([key for some in keys for key in some], [b"".join(arguments)])]
        if self.redis.is_cluster:
            calls = [(some, [argument]) for some, argument in zip(keys, arguments, strict=True)]
        replies = self.redis.run_each(_COMMIT, calls)
        counts = [count for reply in replies for count in (reply if isinstance(reply, list) else [reply])]
        return [_committed(stream, count) for stream, count in zip(streams, counts, strict=True)]

    @reaching()
    def rows(
        self, stream: Stream, start: int, stop: int, columns: Selection = ALL, results: bool = True
    ) -> tuple[Bits, NDArray[np.void], Manifest | None]:
        """(time, channel) raw rows and results. Where Redis has nothing, these are ABSENT and zero bytes.

        The manifest is read last, so it shows any trim that these rows have suffered.
        """
        width = len(stream.config.channels)
        shape = stop - start, width if columns is None else len(columns)
        inverted, cells = np.zeros(shape, np.uint32), np.zeros(shape if results else (0, shape[1]), CELL)
        pipeline, targets = self.redis.client.pipeline(transaction=False), []
        for kind, array in ((RAW, inverted), (CELLS, cells)):
            size = array.itemsize * width
            for number, first, end in pieces(start, start + len(array)):
                offset = first % CHUNK_ROWS * size
                pipeline.getrange(chunk_key(stream, kind, number), offset, offset + (end - first) * size - 1)
                targets.append(array[first - start : end - start].view(f"V{array.itemsize}"))  # Fields copy slowly.
        *contents, manifest = pipeline.hget(Keys.of(stream.name).state, "ledger").execute()
        for target, content in zip(targets, contents, strict=True):
            if content:
                rows = np.frombuffer(content, target.dtype).reshape(-1, width)
                target[:] = rows if columns is None else rows.take(columns, axis=1)
        return ~inverted, cells, Manifest.parse(manifest)

    @reaching()
    def chunks(self, name: str, start: int, stop: int, most: int = -1) -> list[int]:
        """The numbers of the chunks that Redis has among some rows."""
        bounds = start // CHUNK_ROWS, (stop - 1) // CHUNK_ROWS
        return list(map(int, self.redis.client.zrangebyscore(Keys.of(name).chunks, *bounds, 0, most)))

    @reaching()
    def fills(self, stream: Stream, numbers: Sequence[int]) -> list[int]:
        """For each chunk, a number that rises with every sample: the set bits, of which an empty cell has none."""
        pipeline = self.redis.client.pipeline(transaction=False)
        for number in numbers:
            pipeline.bitcount(chunk_key(stream, RAW, number))
        return list(pipeline.execute())

    @reaching()
    def events(self, name: str, after: int | None, limit: int) -> tuple[range, list[dict[str, Any]]]:
        """The ids of the `limit` events that follow the id `after`, or else of the newest, and those in Redis."""
        keys = Keys.of(name)
        while True:
            manifest = self.manifests.load(name)
            gone = manifest.events_trimmed if manifest else 0
            total = gone + self.redis.client.llen(keys.events)
            start = max(total - limit, 0) if after is None else after
            stop, kept = min(start + limit, total), max(start, gone)
            found = self.redis.client.lrange(keys.events, kept - gone, stop - gone - 1) if kept < stop else []
            if self.manifests.load(name) == manifest:
                return range(start + 1, stop + 1), [{"id": n} | orjson.loads(e) for n, e in enumerate(found, kept + 1)]

    @reaching()
    def notes(self, name: str, keys: Sequence[str]) -> list[bytes | None]:
        return list(self.redis.client.hmget(Keys.of(name).state, [f"note:{key}" for key in keys]))

    def note(self, stream: Stream, notes: Mapping[str, bytes]) -> None:
        """Keep something beside a stream, for as long as that lasts."""
        fields = [part for key, note in notes.items() for part in (f"note:{key}".encode(), note)]
        self.redis.run(_NOTE, [Keys.of(stream.name).state], stream.config.id, *fields)

    def commits(self, name: str) -> AsyncGenerator[None]:
        """Yields at once, and then whenever any replica may have changed the stream."""
        return self.redis.notices(Keys.of(name).state)

    def _encode(self, change: Change) -> tuple[Stream, list[bytes], bytes]:
        """The stream as the change would leave it, and the script's keys and argument."""
        before, config = change.before, change.config
        old = before.revision if before else b""
        same_config = before is not None and config is before.config
        same = same_config and not (change.raw or change.cells or change.events)
        same = same and before is not None and change.cursor == before.cursor
        if config.format != FORMAT and not same:
            config, same_config = config.model_copy(update={"format": FORMAT}), False
        new = old if same else b"%b%d" % (self._process, next(self._count))
        stream = Stream(change.name, new, config, change.cursor, change.memory)
        keys = list(Keys.of(change.name))
        writes: list[bytes] = []
        # Raw bits are stored inverted, so that the zeros in a new chunk read as ABSENT.
        for kind, runs in ((RAW, [(index, ~bits) for index, bits in change.raw]), (CELLS, change.cells)):
            for index, rows in runs:
                content, size = rows.tobytes(), rows.nbytes // len(rows)
                for number, start, stop in pieces(index, index + len(rows)):
                    keys.append(chunk_key(stream, kind, number))
                    place = _WRITE.pack(CHUNK_ROWS * size, start % CHUNK_ROWS * size, (stop - start) * size)
                    writes += b"%d" % number, place, content[(start - index) * size : (stop - index) * size]
        stored_config = b"" if same_config else orjson.dumps(config.model_dump())
        events = b"\n".join(map(orjson.dumps, change.events))
        head = b"\0".join([old, new, orjson.dumps(change.cursor), stored_config, events, b""])
        counts = _COUNTS.pack(len(writes) // 3, len(change.memory))
        return stream, keys, b"".join([head, counts, change.memory, *writes])


def _committed(stream: Stream, reply: int | bytes | Unavailable) -> Committed | Unavailable | None:
    """By commit.lua's reply for one change."""
    if isinstance(reply, bytes):
        message = f"Redis cannot store stream {stream.name!r} ({reply.decode(errors='replace')}). Try again."
        return Unavailable(message, "store_unavailable")
    if isinstance(reply, Unavailable):
        return reply
    return Committed(stream, reply - 1) if reply else None


def _parsed(name: str, revision: bytes | None, config: bytes, cursor: bytes, memory: bytes = b"") -> Stream | None:
    if revision is None:
        return None
    try:
        fields, moving = orjson.loads(config), orjson.loads(cursor)
        if fields["format"] not in range(2, FORMAT + 1):
            message = f"Stream {name!r} is in format {fields['format']}, and this release reads 2 to {FORMAT}."
            raise Conflict(f"{message} Serve it with the release that wrote it.", "other_format")
        migrate(fields, moving)
        return Stream(name, revision, Config.model_validate(fields), Cursor.parse(moving), memory)
    except (ValueError, LookupError, TypeError) as error:
        message = f"Redis has a damaged state for stream {name!r}. Restore it from a backup."
        raise Conflict(message, "broken_stream") from error
