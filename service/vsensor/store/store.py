"""Streams in Redis: keys, commits and reads. docs/storage.md describes the format."""

import itertools
import secrets
import struct
from collections.abc import AsyncGenerator, Iterator, Sequence
from importlib.resources import files
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from vsensor.core.health.labels import label_late
from vsensor.core.results import CELL, Results
from vsensor.errors import Conflict
from vsensor.store.connection import check_server, connect, notices, reaching
from vsensor.store.records import FORMAT, Bits, Change, Config, Cursor, Stream

CHUNK_ROWS = 1024
_SCRIPT = (files(__package__) / "commit.lua").read_bytes()
_COUNTS, _WRITE = struct.Struct("<II"), struct.Struct("<dIII")  # As commit.lua reads them.
_NAMES = "vsensor:streams"
_STATE, _CHUNKS, _EVENTS, _RAW, _CELLS = b"state", b"chunks", b"events", b"raw", b"cells"
_DTYPES: dict[bytes, np.dtype[Any]] = {_RAW: np.dtype("<u4"), _CELLS: CELL}


def _prefix(name: str) -> bytes:
    """The braces put all of a stream's keys in one slot of a cluster."""
    return b"vsensor:{%b}:" % name.encode()


def _chunk_key(prefix: bytes, config: Config, kind: bytes, number: int) -> bytes:
    # With the id in the key, a reader of a deleted stream cannot meet the rows of a new one of that name.
    return b"%b%b:%b:%d" % (prefix, config.id.encode(), kind, number)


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
        self._commit = self._redis.register_script(_SCRIPT)  # It loads the script again whenever Redis has lost it.
        # Both lanes commit through one store. Threads may share a counter, but not a generator.
        self._process, self._count = secrets.token_hex(8).encode(), itertools.count()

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
        state = self._redis.hmget(_prefix(name) + _STATE, "revision", "config", "cursor", "memory")
        revision, config, cursor, memory = state
        if revision is None:
            return None
        fields = orjson.loads(config)
        if fields["format"] != FORMAT:
            message = f"Stream {name!r} is in format {fields['format']}, and this release reads {FORMAT}."
            raise Conflict(f"{message} Serve it with the release that wrote it.", "other_format")
        return Stream(name, revision, Config.model_validate(fields), Cursor.parse(orjson.loads(cursor)), memory)

    @reaching()
    def commit(self, changes: Sequence[Change]) -> list[Stream | None]:
        """For each change: the stream after it, or None if the stream had moved on.

        All go in one script call. A pipeline of calls would reach Redis in parts, and each part be synced to disk.
        """
        keys: list[bytes] = []
        arguments: list[bytes] = []
        streams = []
        for change in changes:
            name, before, config = change.name, change.before, change.config
            prefix = _prefix(name)
            keys += prefix + _STATE, prefix + _CHUNKS, prefix + _EVENTS
            writes: list[bytes] = []
            # Raw bits are stored inverted, so that the zeros in a new chunk read as ABSENT.
            for kind, runs in ((_RAW, [(index, ~bits) for index, bits in change.raw]), (_CELLS, change.cells)):
                for index, rows in runs:
                    content, size = rows.tobytes(), rows.nbytes // len(rows)
                    for number, start, stop in _pieces(index, index + len(rows)):
                        keys.append(_chunk_key(prefix, config, kind, number))
                        place = _WRITE.pack(number, CHUNK_ROWS * size, start % CHUNK_ROWS * size, (stop - start) * size)
                        writes += place, content[(start - index) * size : (stop - index) * size]
            old = before.revision if before else b""
            same_config = before is not None and config is before.config
            new = old if same_config and not writes else b"%b%d" % (self._process, next(self._count))
            stored_config = b"" if same_config else orjson.dumps({"format": FORMAT} | config.model_dump())
            events = b"\n".join(map(orjson.dumps, change.events))
            head = b"\0".join([old, new, orjson.dumps(change.cursor), stored_config, events, b""])
            arguments += head, _COUNTS.pack(len(writes) // 2, len(change.memory)), change.memory, *writes
            streams.append(Stream(name, new, config, change.cursor, change.memory))
        done = self._commit(keys, [b"".join(arguments)]) if changes else []
        return [stream if committed else None for stream, committed in zip(streams, done, strict=True)]

    def raw(self, stream: Stream, start: int, stop: int) -> Bits:
        """(time, channel), ABSENT where nothing is stored."""
        return ~self._rows(stream, start, stop, _RAW)[0]

    def results(self, stream: Stream, start: int, stop: int) -> Results:
        """Final rows as they are served now: what the engine found, and any sample that has come since."""
        inverted, cells = self._rows(stream, start, stop, _RAW, _CELLS)
        measured = (~inverted).view(np.float32)
        never_run = cells["sigma"] == 0
        cells["estimate"][never_run] = cells["sigma"][never_run] = np.nan
        results = Results(start, measured, cells)
        edges = sorted({start, stop, *(span.index for span in stream.config.models if start < span.index < stop)})
        for first, end in itertools.pairwise(edges):
            label_late(results.between(first, end), stream.config.model_at(first).valid)
        return results

    @reaching()
    def stored_runs(self, stream: Stream, start: int, stop: int, most: int = -1) -> list[tuple[int, int]]:
        """The pieces of rows start to stop that lie in a stored chunk. All other rows are missing."""
        chunks = _prefix(stream.name) + _CHUNKS
        numbers = self._redis.zrangebyscore(chunks, start // CHUNK_ROWS, (stop - 1) // CHUNK_ROWS, 0, most)
        runs = ((max(start, n * CHUNK_ROWS), min(stop, (n + 1) * CHUNK_ROWS)) for n in map(int, numbers))
        return [run for run in runs if run[0] < run[1]]

    @reaching()
    def events(self, name: str, after: int | None, limit: int) -> list[dict[str, Any]]:
        """The `limit` events that follow the id `after`, or else the newest. Ids count from 1."""
        key = _prefix(name) + _EVENTS
        start = max(self._redis.llen(key) - limit, 0) if after is None else after
        found = self._redis.lrange(key, start, start + limit - 1)
        return [{"id": number} | orjson.loads(event) for number, event in enumerate(found, start + 1)]

    @reaching()
    def delete(self, name: str) -> None:
        state, chunks = _prefix(name) + _STATE, _prefix(name) + _CHUNKS

        def remove(transaction: Any) -> None:
            stream = self.load(name)
            numbers = map(int, transaction.zrange(chunks, 0, -1))
            data = [_chunk_key(_prefix(name), stream.config, k, n) for n in numbers for k in _DTYPES] if stream else []
            transaction.multi()
            transaction.unlink(state, chunks, _prefix(name) + _EVENTS, *data)
            transaction.publish(state, "")

        self._redis.transaction(remove, chunks)
        self._redis.srem(_NAMES, name)
        if self._redis.exists(state):  # Created again meanwhile.
            self.register(name)

    def commits(self, name: str) -> AsyncGenerator[None]:
        """Yields at once, and then whenever any replica may have changed the stream."""
        return notices(self._url, _prefix(name) + _STATE)

    @reaching()
    def _rows(self, stream: Stream, start: int, stop: int, *kinds: bytes) -> list[NDArray[Any]]:
        arrays = [np.zeros((stop - start, len(stream.config.channels)), _DTYPES[kind]) for kind in kinds]
        pipeline, targets = self._redis.pipeline(transaction=False), []
        for kind, array in zip(kinds, arrays, strict=True):
            size = array.itemsize * array.shape[1]
            for number, first, end in _pieces(start, stop):
                offset = first % CHUNK_ROWS * size
                key = _chunk_key(_prefix(stream.name), stream.config, kind, number)
                pipeline.getrange(key, offset, offset + (end - first) * size - 1)
                targets.append(array[first - start : end - start].view(np.uint8).ravel())
        for target, found in zip(targets, pipeline.execute(), strict=True):
            target[: len(found)] = np.frombuffer(found, np.uint8)
        return arrays
