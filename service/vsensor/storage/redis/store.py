"""Streams in Redis: commits and reads. docs/storage.md describes the format."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import orjson
import redis

from vsensor.engine.results import CELL
from vsensor.errors import Conflict, Unavailable
from vsensor.storage.records import ABSENT, CHUNK_ROWS, FORMAT, Change, Config, Rows, Stream
from vsensor.storage.redis import log
from vsensor.storage.redis.connection import Redis, Replies, reaching
from vsensor.storage.redis.keys import NAMES, Keys, key
from vsensor.storage.redis.manifest import Manifest, Manifests
from vsensor.storage.redis.migration import FORMATS, migrate

_READ_ATTEMPTS = 20
_CELLS_A_READ = 2**16  # More would hold up Redis's commits, and take fresh memory for each copy.
_MOVE_S = 0.1
_WATCH_MS = 1000  # Deleting a log does not wake those who wait on it, so they look again this often.
_REGISTER = b"""#!lua
if redis.call('SISMEMBER', KEYS[1], ARGV[1]) == 0 and redis.call('SCARD', KEYS[1]) >= tonumber(ARGV[2]) then
  return 0
end
return 1 + redis.call('SADD', KEYS[1], ARGV[1])"""
_NOTE = b"""#!lua
if cjson.decode(redis.call('HGET', KEYS[1], 'config') or '{}').id == ARGV[1] then
  redis.call('HSET', KEYS[1], unpack(ARGV, 2))
end"""
_DELETE = b"""#!lua flags=allow-oom
if cjson.decode(redis.call('HGET', KEYS[1], 'config') or '{}').id ~= ARGV[1] then
  return 0
end
if ARGV[2] == '1' and redis.call('HEXISTS', KEYS[1], 'manifest') == 1 then
  redis.call('SADD', KEYS[5], ARGV[1])
end
return redis.call('UNLINK', unpack(KEYS, 1, 4))"""


class Committed(NamedTuple):
    stream: Stream
    size: int  # The bytes by which its log grew.


Outcome = Committed | Unavailable | None  # None if the stream had moved on.


class Store:
    """Every plain method blocks, and raises `Unavailable` when Redis cannot be used."""

    def __init__(self, url: str) -> None:
        self.redis = Redis(url)
        self.manifests = Manifests(self.redis)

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
        if self.redis.client.exists(key(name, "state")):  # Created meanwhile.
            self.register(name)

    def load(self, name: str) -> Stream | None:
        if isinstance(found := self.load_each([name])[name], Conflict):
            raise found
        return found

    @reaching()
    def load_each(self, names: Sequence[str]) -> dict[str, Stream | Conflict | None]:
        """A stream that cannot be read gives the error."""
        found: dict[str, Stream | Conflict | None] = {}
        for _ in range(_READ_ATTEMPTS):
            if waiting := [name for name in names if name not in found]:
                found |= self._try_to_load(waiting)
        return {name: found.get(name, _damaged(name)) for name in names}

    def commit(self, changes: Sequence[Change]) -> list[Outcome]:
        epoch, commits = self._encoded(changes)
        calls = [commit.call for commit in commits if commit]
        return _outcomes(commits, self.redis.transact(calls, epoch) if calls else [])

    async def commit_soon(self, changes: Sequence[Change]) -> list[Outcome]:
        """For one task of the event loop."""
        epoch, commits = self._encoded(changes)
        calls = [commit.call for commit in commits if commit]
        return _outcomes(commits, await self.redis.transact_soon(calls, epoch) if calls else [])

    def restore(self, change: Change, after: int, manifest: Manifest) -> None:
        """Create a stream that has been at the revision `after`."""
        self.register(change.name)
        revision = max(after + 1, _new_revision())
        manifest = manifest.model_copy(update={"described": revision - 1})
        commit = log.encoded(change, revision, self.redis.epoch, manifest.model_dump_json())
        if isinstance(refusal := _outcomes([commit], self.redis.transact([commit.call]))[0], Unavailable):
            raise refusal

    def delete(self, stream: Stream, for_good: bool) -> bool:
        """Whether it was still there. With `for_good`, it is among the `deleted` until its archive says so too."""
        keys = [*Keys.of(stream), key(stream.name, "deleted")]
        return bool(self.redis.run(_DELETE, keys, stream.config.id, int(for_good)))

    @reaching()
    def deleted(self, name: str) -> list[str]:
        """The ids of such streams of this name."""
        return [stream_id.decode() for stream_id in self.redis.client.smembers(key(name, "deleted"))]

    @reaching()
    def forget_deleted(self, name: str, stream_id: str) -> None:
        self.redis.client.srem(key(name, "deleted"), stream_id)

    @reaching()
    def rows(self, stream: Stream, start: int, stop: int) -> tuple[Rows, Manifest | None]:
        """The manifest is read last, so it shows any trim that these rows have suffered."""
        keys, shape = Keys.of(stream), (stop - start, len(stream.config.channels))
        rows = Rows(np.full(shape, ABSENT), np.zeros(shape, CELL), {})
        manifest, spans, _ = self.manifests.holdings(stream, start, stop)
        at_once = max(_CELLS_A_READ // CHUNK_ROWS // shape[1], 1)
        for number, group in groupby(spans, lambda span: span.chunk // at_once):
            pipeline = self.redis.client.pipeline(transaction=False)
            for first, last in log.id_ranges(group):
                pipeline.xrange(keys.log, first, last)
            *found, stored = pipeline.hget(keys.state, "manifest").execute()
            chunks = range(number * at_once, (number + 1) * at_once)
            log.paste((entry for entries in found for entry in entries), chunks, start, rows)
            manifest = Manifest.parse(stored)
        return rows, manifest

    @reaching()
    def events(self, stream: Stream, after: int | None, limit: int) -> tuple[range, list[dict[str, Any]]]:
        """The ids of the `limit` events that follow the id `after`, or else of the newest, and those in Redis."""
        events = Keys.of(stream).events
        while True:
            manifest = self.manifests.load(stream)
            gone = manifest.events_trimmed if manifest else 0
            total = gone + self.redis.client.llen(events)
            start = max(total - limit, 0) if after is None else after
            stop, kept = min(start + limit, total), max(start, gone)
            found = self.redis.client.lrange(events, kept - gone, stop - gone - 1) if kept < stop else []
            if self.manifests.load(stream) == manifest:
                return range(start + 1, stop + 1), [{"id": n} | orjson.loads(e) for n, e in enumerate(found, kept + 1)]

    @reaching()
    def notes(self, stream: Stream, topics: Sequence[str]) -> list[bytes | None]:
        return list(self.redis.client.hmget(Keys.of(stream).state, [f"note:{topic}" for topic in topics]))

    def note(self, stream: Stream, notes: Mapping[str, bytes]) -> None:
        """Keep something beside a stream, for as long as Redis has that."""
        fields = [part for topic, note in notes.items() for part in (f"note:{topic}".encode(), note)]
        self.redis.run(_NOTE, [Keys.of(stream).state], stream.config.id, *fields)

    @asynccontextmanager
    async def watching(self, stream: Stream) -> AsyncIterator[Callable[[int], Awaitable[None]]]:
        """Gives a function that returns when the stream may have gone past a revision."""
        own_log = Keys.of(stream).log
        client = await self.redis.follower(own_log)

        async def changed(revision: int) -> None:
            nonlocal client
            with reaching():
                with suppress(redis.ResponseError):
                    while not await client.xread({own_log: log.head_id(revision)}, count=1, block=_WATCH_MS):
                        if not await client.exists(own_log):
                            break
                    return
                await client.aclose()  # In a cluster, the slot has moved.
                await asyncio.sleep(_MOVE_S)
                client = await self.redis.follower(own_log)

        try:
            yield changed
        finally:
            await client.aclose()

    def _encoded(self, changes: Sequence[Change]) -> tuple[int, list[log.Commit | None]]:
        """None for a change of what an earlier process of Redis said. The log would take it even if it had less."""
        epoch, commits = self.redis.epoch, list[log.Commit | None]()
        for change in changes:
            if change.before is None:
                commits.append(log.encoded(change, _new_revision(), epoch))
            elif change.before.epoch == epoch:
                commits.append(log.encoded(change, change.before.revision + 1, epoch))
            else:
                commits.append(None)
        return epoch, commits

    def _try_to_load(self, names: Sequence[str]) -> dict[str, Stream | Conflict | None]:
        """It leaves out those that changed between its two reads."""
        pipeline = self.redis.client.pipeline(transaction=False)
        for name in names:
            pipeline.hmget(key(name, "state"), "config", "configured")
        found: dict[str, Stream | Conflict | None] = {}
        configs = {}
        for name, (stored, configured) in zip(names, pipeline.execute(), strict=True):
            try:
                if stored is None:
                    found[name] = None
                elif config := _config(name, stored):
                    configs[name] = config, int(configured)
                else:
                    migrate(self.redis, name)
            except Conflict as error:
                found[name] = error
            except ValueError, LookupError, TypeError:
                found[name] = _damaged(name)

        epoch = self.redis.epoch
        for name, (config, _) in configs.items():
            pipeline.xrevrange(Keys.named(name, config.id).log, count=1)
        for (name, (config, configured)), entries in zip(
            configs.items(), pipeline.execute(raise_on_error=False), strict=True
        ):
            if isinstance(entries, Exception) and "WRONGTYPE" not in str(entries):
                raise entries
            with suppress(ValueError, LookupError, TypeError):
                head = log.Head.parse(*entries[0])
                if head.configured == configured:
                    found[name] = Stream(name, head.revision, config, head.cursor, configured, head.open_spans, epoch)
        return found


def _new_revision() -> int:
    """The time in microseconds, so that a stream's revisions lie above those of every earlier one of its name."""
    return time.time_ns() // 1000


@lru_cache(maxsize=1024)
def _config(name: str, stored: bytes) -> Config | None:
    """None if it is in an earlier format."""
    fields = orjson.loads(stored)
    if fields["format"] in FORMATS:
        return None
    if fields["format"] != FORMAT:
        message = f"Stream {name!r} is in format {fields['format']}, and this release reads {FORMATS[0]} to {FORMAT}."
        raise Conflict(f"{message} Serve it with the release that wrote it.", "other_format")
    return Config.model_validate(fields)


def _damaged(name: str) -> Conflict:
    message = f"Redis has a damaged state for stream {name!r}. Delete its keys there, and the archive brings it back."
    return Conflict(message, "broken_stream")


def _outcomes(commits: Sequence[log.Commit | None], answered: Sequence[Replies]) -> list[Outcome]:
    answers = iter(answered)
    return [commit and _outcome(commit, next(answers)) for commit in commits]


def _outcome(commit: log.Commit, replies: Replies) -> Outcome:
    """The last reply is to the head."""
    if not isinstance(replies, list):
        return replies
    if isinstance(head := replies[-1], bytes):
        return Committed(commit.stream, commit.size)
    if head is None or "equal or smaller" in str(head):
        return None
    return Unavailable(f"Redis cannot store stream {commit.stream.name!r} ({head}). Try again.", "store_unavailable")
