"""Streams in Redis: keys, commits and reads. docs/storage.md describes the format."""

import hashlib
import itertools
import secrets
from collections.abc import AsyncGenerator, Iterator, Sequence
from importlib.resources import files
from typing import Any

import numpy as np
import orjson
import redis
from numpy.typing import NDArray

from vsensor.core.results import CELL, MEASURED, MISSING, OK, Results
from vsensor.errors import Conflict, Unavailable
from vsensor.store.connection import check_server, connect, notices, reaching, unavailable
from vsensor.store.records import FORMAT, Bits, Change, Config, Cursor, Stream

CHUNK_ROWS = 1024
_SCRIPT = (files(__package__) / "commit.lua").read_bytes()
_SCRIPT_SHA = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest()
_NAMES = "vsensor:streams"


def _key(name: str, part: str) -> str:
    """The braces put all of a stream's keys in one slot of a cluster."""
    return f"vsensor:{{{name}}}:{part}"


def _chunk_key(name: str, config: Config, kind: str, number: int) -> str:
    # With the id in the key, a reader of a deleted stream cannot meet the rows of a new one of that name.
    return _key(name, f"{config.id}:{kind}:{number}")


def _pieces(start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Rows cut at chunk boundaries: the chunk's number, and the piece's first row and end."""
    while start < stop:
        number = start // CHUNK_ROWS
        end = min((number + 1) * CHUNK_ROWS, stop)
        yield number, start, end
        start = end


class Store:
    """Every method blocks, and raises `Unavailable` when Redis cannot be used."""

    def __init__(self, url: str) -> None:
        self._url, self._redis = url, connect(url)
        prefix = secrets.token_bytes(8)
        self._revisions = (b"%s%d" % (prefix.hex().encode(), number) for number in itertools.count())

    def check(self) -> None:
        check_server(self._redis)

    @reaching()
    def probe(self) -> None:
        """Write something, which a full or read-only Redis refuses."""
        self._redis.set("vsensor:probe", "", px=1000)

    def close(self) -> None:
        self._redis.close()

    @reaching()
    def names(self) -> list[str]:
        """Every stream's name, and perhaps that of one being created or deleted."""
        return sorted(name.decode() for name in self._redis.smembers(_NAMES))

    @reaching()
    def register(self, name: str) -> None:
        self._redis.sadd(_NAMES, name)

    @reaching()
    def load(self, name: str) -> Stream | None:
        revision, config, cursor = self._redis.hmget(_key(name, "state"), "revision", "config", "cursor")
        if revision is None:
            return None
        fields = orjson.loads(config)
        if fields["format"] != FORMAT:
            message = f"Stream {name!r} is in format {fields['format']}, and this release reads {FORMAT}. Upgrade."
            raise Conflict(message, "newer_format")
        return Stream(name, revision, Config.model_validate(fields), Cursor(**orjson.loads(cursor)))

    @reaching()
    def commit(self, changes: Sequence[Change]) -> list[Stream | Unavailable | None]:
        """One round trip. For each change: the stream after it, or None if the stream had moved on."""
        pipeline, streams = self._redis.pipeline(transaction=False), []
        for change in changes:
            before, config = change.before, change.config
            keys = [_key(change.name, "state"), _key(change.name, "chunks"), _key(change.name, "events")]
            writes: list[bytes] = []
            # Raw bits are stored inverted, so that the zeros in a new chunk read as ABSENT.
            for kind, runs in (("raw", [(index, ~bits) for index, bits in change.raw]), ("cells", change.cells)):
                for index, rows in runs:
                    size = rows.nbytes // len(rows)
                    for number, start, stop in _pieces(index, index + len(rows)):
                        keys.append(_chunk_key(change.name, config, kind, number))
                        place = b"%d %d %d" % (number, CHUNK_ROWS * size, start % CHUNK_ROWS * size)
                        writes += place, rows[start - index : stop - index].tobytes()
            old = before.revision if before else b""
            same_config = before is not None and config is before.config
            new = old if same_config and not writes else next(self._revisions)
            pipeline.execute_command(
                "EVALSHA",
                _SCRIPT_SHA,
                len(keys),
                *keys,
                old,
                new,
                orjson.dumps(change.cursor),
                b"" if same_config else orjson.dumps({"format": FORMAT} | config.model_dump()),
                b"\n".join(map(orjson.dumps, change.events)),
                *writes,
            )
            streams.append(Stream(change.name, new, config, change.cursor))
        replies = pipeline.execute(raise_on_error=False)
        outcomes: list[Stream | Unavailable | None] = []
        for stream, reply in zip(streams, replies, strict=True):
            if isinstance(reply, redis.exceptions.NoScriptError):  # Scripts are lost when Redis restarts.
                self._redis.script_load(_SCRIPT)
            elif isinstance(reply, redis.RedisError):
                outcomes.append(unavailable(reply))
                continue
            outcomes.append(stream if reply == 1 else None)
        return outcomes

    def raw(self, stream: Stream, start: int, stop: int) -> Bits:
        """(time, channel), ABSENT where nothing is stored."""
        return ~self._rows(stream, start, stop, raw=np.dtype("<u4"))[0]

    def results(self, stream: Stream, start: int, stop: int) -> Results:
        """Final rows as they are served now: what the engine found, and any sample that has come since."""
        inverted, cells = self._rows(stream, start, stop, raw=np.dtype("<u4"), cells=CELL)
        measured = (~inverted).view(np.float32)
        never_run = cells["sigma"] == 0
        cells["estimate"][never_run] = cells["sigma"][never_run] = np.nan
        late = (cells["health"] == MISSING) & ~np.isnan(measured)
        cells["source"][late], cells["health"][late] = MEASURED, OK
        return Results(start, measured, cells)

    @reaching()
    def stored_runs(self, stream: Stream, start: int, stop: int, most: int = -1) -> list[tuple[int, int]]:
        """The pieces of rows start to stop that lie in a stored chunk. All other rows are missing."""
        chunks = _key(stream.name, "chunks")
        numbers = self._redis.zrangebyscore(chunks, start // CHUNK_ROWS, (stop - 1) // CHUNK_ROWS, 0, most)
        runs = ((max(start, n * CHUNK_ROWS), min(stop, (n + 1) * CHUNK_ROWS)) for n in map(int, numbers))
        return [run for run in runs if run[0] < run[1]]

    @reaching()
    def events(self, name: str, after: int | None, limit: int) -> list[dict[str, Any]]:
        """The `limit` events that follow the id `after`, or else the newest. Ids count from 1."""
        key = _key(name, "events")
        start = max(self._redis.llen(key) - limit, 0) if after is None else after
        found = self._redis.lrange(key, start, start + limit - 1)
        return [{"id": number} | orjson.loads(event) for number, event in enumerate(found, start + 1)]

    @reaching()
    def delete(self, name: str) -> None:
        state, chunks = _key(name, "state"), _key(name, "chunks")

        def remove(transaction: Any) -> None:
            stream = self.load(name)
            numbers = map(int, transaction.zrange(chunks, 0, -1))
            data = [_chunk_key(name, stream.config, k, n) for n in numbers for k in ("raw", "cells")] if stream else []
            transaction.multi()
            transaction.unlink(state, chunks, _key(name, "events"), *data)
            transaction.publish(state, "")

        self._redis.transaction(remove, chunks)
        self._redis.srem(_NAMES, name)
        if self._redis.exists(state):  # Created again meanwhile.
            self.register(name)

    def commits(self, name: str) -> AsyncGenerator[None]:
        """Yields at once, and then whenever any replica may have changed the stream."""
        return notices(self._url, _key(name, "state"))

    @reaching()
    def _rows(self, stream: Stream, start: int, stop: int, **kinds: np.dtype[Any]) -> list[NDArray[Any]]:
        arrays = [np.zeros((stop - start, len(stream.config.channels)), dtype) for dtype in kinds.values()]
        pipeline, targets = self._redis.pipeline(transaction=False), []
        for kind, array in zip(kinds, arrays, strict=True):
            size = array.itemsize * array.shape[1]
            for number, first, end in _pieces(start, stop):
                offset = first % CHUNK_ROWS * size
                key = _chunk_key(stream.name, stream.config, kind, number)
                pipeline.getrange(key, offset, offset + (end - first) * size - 1)
                targets.append(array[first - start : end - start].view(np.uint8).ravel())
        for target, found in zip(targets, pipeline.execute(), strict=True):
            target[: len(found)] = np.frombuffer(found, np.uint8)
        return arrays
