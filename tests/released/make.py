"""Writes the zip file that is named: what the release on PYTHONPATH stores of two small streams, and what it serves.

Run it once for each release, with that release's `service` and `training` folders and this `tests` on PYTHONPATH.
"""

import base64
import json
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from servers import Server
from support import Service, frame, until
from vsensor.settings import SHIPPED_MODELS
from vsensor_training.structures.catalogue import simulate

START = 1_717_164_000_000
NAMES = [f"dof{number}" for number in range(1, 7)]
DATA = next(simulate("six-dof", 1)).data[:5300].round()
DATA[5100:, 3] = np.nan


def send(start, stop, columns=slice(None), count=0):
    service.ok(
        "POST",
        "streams/old/samples",
        frame(DATA[start:stop, columns], start + count, NAMES[columns], time=START + start),
    )


def dump(client, key):
    """The command that makes the key again."""
    kind = client.type(key)
    if kind == b"hash":
        return [b"HSET", key, *(part for item in client.hgetall(key).items() for part in item)]
    if kind == b"zset":
        return [b"ZADD", key, *(part for number in client.zrange(key, 0, -1) for part in (number, number))]
    if kind == b"list":
        return [b"RPUSH", key, *client.lrange(key, 0, -1)]
    return [b"SADD", key, *client.smembers(key)] if kind == b"set" else [b"SET", key, client.get(key)]


with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch, "redis")) as redis:
    data = Path(scratch, "data")
    with Service(
        "--models", SHIPPED_MODELS / "six-dof", "--redis", redis.url, "--data", data, "--retention", 1
    ) as service:
        service.ok("PUT", "streams/old", {"model": "six-dof"})
        service.ok("PUT", "streams/patient", {"model": "six-dof", "wait_seconds": 30})
        send(0, 200)
        send(5000, 5100, count=-5000)  # After a gap, the count begins again.
        until(lambda: b'"trimmed":1024' in (redis.client.hget("vsensor:{old}:state", "ledger") or b""))
        send(5100, 5200, count=-5000)
        served = {name: service.series("old", name) for name in NAMES}
        expected = {"series": served, "events": service.ok("GET", "streams/old/events"), "next": DATA[5200:].tolist()}
    keys = [key for key in redis.client.scan_iter() if redis.client.ttl(key) < 0]
    commands = [[base64.b64encode(word).decode() for word in dump(redis.client, key)] for key in keys]
    with zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("redis.json", json.dumps(commands))
        archive.writestr("expected.json", json.dumps(expected))
        for path in filter(Path.is_file, data.rglob("*")):
            archive.write(path, path.relative_to(scratch))
