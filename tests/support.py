"""Helpers that drive the product as a user does."""

import csv
import io
import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from websockets.sync.client import connect

from vsensor.models import bundle
from vsensor.models.registry import Registry
from vsensor.settings import Retention
from vsensor.storage.door import Storage
from vsensor.streams.cache import Cache
from vsensor.streams.ingest import Ingest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared recordings are absent")
NAMES = ["a", "b", "c", "d"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("VSENSOR_")} | {
    "BROWSER": "true"
}


def vsensor(*words, env=None, fails=False):
    """Run the command. A success returns its output, and an expected failure its one line."""
    command = [sys.executable, "-m", "vsensor", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT | (env or {}), timeout=400)
    assert bool(done.returncode) == fails, done.stderr
    if fails:
        assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr if fails else done.stdout


def until(condition, passing=(), seconds=60):
    """Wait for a true value and return it. The exceptions in `passing` count as false."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(passing):
            if found := condition():
                return found
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)


def vibration(rows, seed=0):
    """Four sensors on two modes, with offsets and a little noise."""
    rng = np.random.default_rng(seed)
    poles = [[1, -1.9, 0.97], [1, -1.5, 0.95]]
    modes = np.column_stack([lfilter([1], pole, rng.normal(size=rows)) for pole in poles])
    shapes = np.array([[1, 0.8, 0.5, -0.3], [0.4, -1, 1.5, 2]])
    return (modes @ shapes + [0, 50, -5, 0] + 0.05 * rng.normal(size=(rows, 4))).astype(np.float32)


def regimes(rows, seed=0):
    """Every 1000 rows the load moves, and with it the way in which the sensors follow each other."""
    rng = np.random.default_rng(seed)
    modes = np.column_stack([lfilter([1], pole, rng.normal(size=rows)) for pole in ([1, -1.7, 0.95], [1, -1.2, 0.95])])
    one, other = modes @ [[1, 0.8, 0.5, -0.3], [0.4, -1, 1.5, 2]], modes @ [[1, -0.6, 1.2, 0.7], [1.5, 1, -0.5, 0.4]]
    moved = np.arange(rows)[:, None] // 1000 % 2 == 1
    return (np.where(moved, other, one) + 0.05 * rng.normal(size=(rows, 4))).astype(np.float32)


def wander(rows, seed=0):
    """Drift that no two sensors share."""
    return np.random.default_rng(seed + 100).normal(scale=0.02, size=(rows, 4)).cumsum(axis=0).astype(np.float32)


def save(path, data, channels=NAMES, fs=100.0, unit="g"):
    np.savez(path, data=data, channels=channels, fs=fs, units=[unit] * len(channels))
    return path


def trained(folder, *records, options=(), channels=None):
    names = channels or [f"ch{n}" for n in range(records[0].shape[1])]
    paths = [save(folder / f"{number}.npz", record, names) for number, record in enumerate(records)]
    vsensor("train", *paths, "--out", folder / "model", *options)
    return bundle.load(folder / "model")[1]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def numbers(cells):
    return np.array([np.nan if cell in ("", None) else float(cell) for cell in cells])


def frame(data, index=None, names=NAMES, **more):
    samples = {n: [None if v != v else v for v in column] for n, column in zip(names, data.T.tolist(), strict=True)}
    return {"samples": samples, **more} | ({} if index is None else {"index": index})


class Service:
    """`vsensor serve` on a free port."""

    def __init__(self, *options, env=None, program=(sys.executable, "-m", "vsensor")):
        url = options[options.index("--redis") + 1] if "--redis" in options else (env or {}).get("VSENSOR_REDIS")
        env = {"VSENSOR_DATA": str(data_of(url))} | (env or {})
        command = [*program, "serve", "--port", "0", *map(str, options)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT | env)
        self.port = int(re.search(r":(\d+);", self.process.stdout.readline())[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.communicate(timeout=30)

    def ok(self, method, path, body=None, **params):
        response = self.http.request(method, f"/v1/{path}", json=body, params=params)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def series(self, stream, channel, **params):
        """The series as columns."""
        rows = self.ok("GET", f"streams/{stream}/channels/{channel}/series", **{"max_points": 100_000} | params)
        return {key: [row[key] for row in rows] for key in (rows[0] if rows else ())}

    def events(self, stream, kind):
        """What each of a stream's events of one type goes to."""
        found = self.ok("GET", f"streams/{stream}/events", limit=10_000)
        return [event["to"] for event in found if event["type"] == kind]

    def export(self, stream, **params):
        """Every row, as a DataFrame."""
        response = self.http.get(f"/v1/streams/{stream}/export", params={"format": "parquet"} | params)
        return pd.read_parquet(io.BytesIO(response.raise_for_status().content))

    def socket(self, stream, route="ingest", **options):
        return connect(f"ws{self.url[4:]}/v1/streams/{stream}/{route}", proxy=None, **options)


class ShiftedService(Service):
    """One whose wall clock a test sets, so that a live gateway's hours take no time."""

    def __init__(self, folder, *options):
        self._shift = np.memmap(folder / "shift", np.float64, "w+", shape=1)
        super().__init__(*options, program=[sys.executable, ROOT / "tests" / "shifted_clock.py", folder / "shift"])

    def set_clock(self, epoch_ms):
        self._shift[0] = epoch_ms / 1000 - time.time()


def service_parts(models, redis_url, data, seconds=3600, megabytes=256, **limits):
    """The storage and the registry, with no thread running: a test moves rows to the archive when it chooses."""
    storage = Storage(redis_url, data, Retention(seconds, megabytes, **limits))
    return storage, Registry(models, storage.model_folders)


def replica(storage, models):
    return Ingest(storage, Cache(storage, models))


def data_of(redis_url):
    """An archive brings its streams back into whichever Redis it meets, so each Redis has its own."""
    return Path(ENVIRONMENT["VSENSOR_DATA"], re.sub(r"\W", "", redis_url) if redis_url else secrets.token_hex(4))


def ask(socket, message):
    socket.send(json.dumps(message))
    return json.loads(socket.recv(30))


def assert_equals_fill(series, filled, channel):
    """Every served row is what `fill` wrote, to float32 rounding."""
    count = len(series["value"])
    scale = np.nanmax(np.abs(numbers(filled[channel])))
    for key in ("value", "measured", "estimate", "sigma"):
        column = filled[channel if key == "value" else f"{channel}.{key}"]
        np.testing.assert_allclose(numbers(series[key]), numbers(column[:count]), rtol=1e-5, atol=2e-6 * scale)
    for key in ("source", "health"):
        assert series[key] == filled[f"{channel}.{key}"][:count]
    assert series["model"] == filled["model"][:count]
