"""Writes a zip file of what a release stores of some small streams, and of what it serves.

Run it once for each release, with `tests` on PYTHONPATH: make.py CHECKOUT_OF_THE_RELEASE FILE.zip
"""

import base64
import json
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from servers import Server
from support import Service, frame, regimes, save, until, vsensor, wander
from vsensor.settings import SHIPPED_MODELS
from vsensor_training.structures.catalogue import simulate

START = 1_717_164_000_000
NAMES = [f"dof{number}" for number in range(1, 7)]
DATA = next(simulate("six-dof", 1)).data[:5300].round()
DATA[5100:, 3] = np.nan
# A level that training never saw, which the offsets have followed by the time that `c` fails.
SHIFTED = (regimes(1700, 1) + wander(1700, 1) + [40, -25, 60, 10]).round(2)
SHIFTED[1200:, 2] = np.nan
RELEASE = {"PYTHONPATH": f"{sys.argv[1]}/service:{sys.argv[1]}/training"}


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
    data, models = Path(scratch, "data"), Path(scratch, "models")
    shutil.copytree(SHIPPED_MODELS / "six-dof", models / "six-dof")
    drifting = save(Path(scratch, "drifting.npz"), regimes(24_000) + wander(24_000))
    vsensor("train", drifting, "--out", models / "gated", "--lookahead", 2, env=RELEASE)
    with (
        Service("--models", models, "--redis", redis.url, "--data", data, "--retention", 1, env=RELEASE) as service,
        zipfile.ZipFile(sys.argv[2], "w", zipfile.ZIP_LZMA) as archive,
    ):
        service.ok("PUT", "streams/old", {"model": "six-dof"})
        service.ok("PUT", "streams/patient", {"model": "six-dof", "wait_seconds": 30})
        service.ok("PUT", "streams/shifted", {"model": "gated"})
        service.ok("POST", "streams/shifted/samples", frame(SHIFTED[:1401], 0, time=START))
        send(0, 200)
        send(5000, 5100, count=-5000)  # After a gap, the count begins again.
        until(lambda: b'"trimmed":1024' in (redis.client.hget("vsensor:{old}:state", "ledger") or b""))
        send(5100, 5200, count=-5000)
        served = {name: service.series("old", name) for name in NAMES}
        expected = {"series": served, "events": service.ok("GET", "streams/old/events"), "next": DATA[5200:].tolist()}

        keys = [key for key in redis.client.scan_iter() if redis.client.ttl(key) < 0]
        commands = [[base64.b64encode(word).decode() for word in dump(redis.client, key)] for key in keys]
        archive.writestr("redis.json", json.dumps(commands))
        for path in data.rglob("*"):
            if path.is_file() and path.name != "report.html":
                archive.write(path, path.relative_to(scratch))

        # What the release itself goes on to serve.
        later = frame(SHIFTED[1401:], 1401)
        expected["shifted"] = {"frame": later, "reply": service.ok("POST", "streams/shifted/samples", later)}
        archive.writestr("expected.json", json.dumps(expected))
