"""Moving a stream that an earlier release stored, as a string for each chunk, into a log.

Each step is atomic, and the stream is in its old format until the last. So it may be broken off, or run twice at once.
"""

from typing import Any

import numpy as np
import orjson

from vsensor.engine.results import ALERTS, CELL, OK
from vsensor.storage.records import CHUNK_ROWS, FORMAT, Change, Checkpoint, Config, Cursor, Run, Span, Stream
from vsensor.storage.redis import log
from vsensor.storage.redis.connection import Redis
from vsensor.storage.redis.keys import Keys, key
from vsensor.storage.redis.manifest import Manifest

FORMATS = range(2, FORMAT)
_DEFAULT_WAIT_S = 2  # Format 2 does not say whether an operator chose the wait, so any other is taken for chosen.
_ROWS_REVISION, _HEAD_REVISION = 1, 2
# KEYS has the log, its spans, the old list of chunks, and one chunk's two strings. ARGV has its number, span and entry.
_MOVE_CHUNK = b"""#!lua flags=allow-oom
if redis.call('ZSCORE', KEYS[3], ARGV[1]) then
  redis.call('XADD', KEYS[1], unpack(ARGV, 3))
  redis.call('ZADD', KEYS[2], ARGV[1], ARGV[2])
  redis.call('ZREM', KEYS[3], ARGV[1])
  redis.call('UNLINK', KEYS[4], KEYS[5])
end"""
# KEYS has the stream's four, then the old marks. ARGV has the config, its revision, the manifest, and the head's id and
# content. If there is a checkpoint, its chunk, span and entry follow.
_FINISH = b"""#!lua flags=allow-oom
if redis.call('HEXISTS', KEYS[1], 'revision') == 1 then
  if ARGV[6] then
    redis.call('XADD', KEYS[3], unpack(ARGV, 8))
    redis.call('ZADD', KEYS[4], ARGV[6], ARGV[7])
  end
  redis.call('XADD', KEYS[3], ARGV[4], 'head', ARGV[5])
  redis.call('HDEL', KEYS[1], 'revision', 'cursor', 'memory', 'ledger')
  redis.call('HSET', KEYS[1], 'config', ARGV[1], 'configured', ARGV[2])
  if ARGV[3] ~= '' then
    redis.call('HSET', KEYS[1], 'manifest', ARGV[3])
  end
  redis.call('UNLINK', KEYS[5])
end"""


def migrate(redis: Redis, name: str) -> None:
    """The engine migrates its own state, when it next reads that."""
    fields, moving, memory, ledger = redis.client.hmget(key(name, "state"), "config", "cursor", "memory", "ledger")
    if fields is None or orjson.loads(fields)["format"] not in FORMATS:
        return
    config, cursor = _converted(orjson.loads(fields), orjson.loads(moving))
    keys, chunks, width = Keys.named(name, config.id), key(name, "chunks"), len(config.channels)
    for chunk in map(int, redis.client.zrange(chunks, 0, -1)):
        strings = [key(name, f"{config.id}:{kind}:{chunk}") for kind in ("raw", "cells")]
        inverted, cells = map(redis.client.get, strings)
        change, start = Change(name, None, config, cursor), chunk * CHUNK_ROWS
        change.runs = [Run(start, ~np.frombuffer(inverted or bytes(4 * width), np.uint32).reshape(-1, width))]
        change.cells = [(start, np.frombuffer(cells or b"", CELL).reshape(-1, width))]
        redis.run(_MOVE_CHUNK, [keys.log, keys.spans, chunks, *strings], *_entry(change, _ROWS_REVISION))

    last = Change(name, None, config, cursor, checkpoint=Checkpoint(cursor.final, memory) if memory else None)
    manifest = Manifest.parse(ledger)
    redis.run(
        _FINISH,
        [*keys, key(name, "saved")],
        config.model_dump_json(),
        _HEAD_REVISION,
        manifest.model_dump_json() if manifest else "",
        log.head_id(_HEAD_REVISION),
        log.encoded_head(Stream(name, _HEAD_REVISION, config, cursor, _HEAD_REVISION)),
        *_entry(last, _HEAD_REVISION),
    )


def _entry(change: Change, revision: int) -> list[Any]:
    """The chunk, span, id and fields of a change's only entry. Empty if it has none."""
    for chunk, fields in log.entries_of(change).items():
        span = Span(chunk, revision, revision, sum(map(len, fields)))
        return [chunk, log.span_member(span), f"{revision}-{chunk}", *fields]
    return []


def _converted(config: dict[str, Any], cursor: dict[str, Any]) -> tuple[Config, Cursor]:
    if config["format"] < 3:
        _add_clocks(config, cursor)
    if config["format"] < 4:
        _split_episodes(cursor["journal"], cursor["final"])
    modes = [(0, override) for override in config.pop("overrides")]
    config |= {"format": FORMAT, "modes": modes, "checkpoints_from": cursor["final"]}
    return Config.model_validate(config), Cursor.parse(cursor | {"checkpoint": cursor["final"]})


def _split_episodes(journal: dict[str, Any], final: int) -> None:
    """A channel had one episode for all its faults, and only while it kept changing. Its start was not kept."""
    old = {episode["column"]: episode for episode in journal["episodes"]}
    journal["episodes"], journal["quiet_until"] = [], final
    for column, state in enumerate(journal["states"]):
        sound = OK if column < len(journal["states"]) - len(ALERTS) else 0
        episode = old.get(column, {"logged": state, "row": final, "changes": 0, "reason": ""})
        for fault in {state, episode["logged"]} - {sound}:
            fields = {"column": column, "fault": fault, "start": None, "changed": episode["row"], "is_open": True}
            fields |= {"changes": episode["changes"], "is_intermittent": fault != state, "recovery": episode["reason"]}
            journal["episodes"].append(fields)


def _add_clocks(config: dict[str, Any], cursor: dict[str, Any]) -> None:
    config["learns_wait"] = config["wait_seconds"] == _DEFAULT_WAIT_S
    slips, drifts = cursor.pop("slips"), cursor.pop("drifts")
    cursor["clocks"] = {
        gateway: {"slip": slips.get(gateway), "logged_drift": drifts.get(gateway, 0)} for gateway in slips | drifts
    }
