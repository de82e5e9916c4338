"""What a release stored opens whole, and its streams go on. tests/released/make.py wrote the files."""

import base64
import itertools
import json
import shutil
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from servers import Server
from support import ROOT, Service, frame, regimes, service_parts
from vsensor.offline import load
from vsensor.recordings import read
from vsensor.storage.redis.connection import Redis


@pytest.fixture
def left(tmp_path):
    """The Redis that 0.1.0 left, and what it served. Its --data is `data`."""
    zipfile.ZipFile(ROOT / "tests" / "released" / "0.1.0.zip").extractall(tmp_path)
    commands, expected = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("redis", "expected"))
    (tmp_path / "none").mkdir()
    with Server(tmp_path / "redis") as redis:
        for command in commands:
            redis(*map(base64.b64decode, command))
        yield redis, expected


@pytest.fixture
def released(left, tmp_path):
    with Service("--models", tmp_path / "none", "--redis", left[0].url, "--data", tmp_path / "data") as service:
        yield service, *left


@pytest.mark.parametrize("steps", range(1, 4))
def test_a_migration_that_is_broken_off_goes_on_at_the_next_start(left, tmp_path, monkeypatch, steps):
    (redis, expected), run, calls = left, Redis.run, itertools.count()

    def dying(*arguments):
        if next(calls) == steps:
            raise KeyboardInterrupt
        return run(*arguments)

    monkeypatch.setattr(Redis, "run", dying)
    with pytest.raises(KeyboardInterrupt):
        service_parts(tmp_path / "none", redis.url, tmp_path / "data")[0].load_all()
    monkeypatch.undo()
    storage, _ = service_parts(tmp_path / "none", redis.url, tmp_path / "data")
    stream = storage.load_all()[0]
    results = storage.results(stream, 0, stream.cursor.final)
    for column, series in enumerate(expected["series"].values()):
        assert_array_equal(results.value[:, column], np.array(series["value"], np.float32))
        assert_array_equal(results.cells["estimate"][:, column], np.array(series["estimate"], np.float32))
    assert {key.rpartition(b":")[2] for key in redis.client.keys("*{*")} == {b"state", b"events", b"log", b"spans"}


def test_an_old_archive_gains_rollups_and_a_description_and_keeps_its_estimates(left, tmp_path):
    (redis, expected), parts = left, (tmp_path / "none", left[0].url, tmp_path / "data")
    storage, _ = service_parts(*parts)
    storage.scheduler.visit("old", everything=True)
    storage.scheduler.mend(60)
    rows, rollups = (list(tmp_path.glob(f"data/archive/old/*/{kind}/*")) for kind in ("rows", "rollups"))
    assert len(rows) == len(rollups) >= 3
    redis("FLUSHALL")
    shutil.rmtree(tmp_path / "data" / "models")
    with Service("--models", tmp_path / "none", "--redis", redis.url, "--data", tmp_path / "data") as service:
        assert {name: service.series("old", name) for name in expected["series"]} == expected["series"]
        later = frame(np.float32(expected["next"]), 200, list(expected["series"]))
        assert service.ok("POST", "streams/old/samples", later)["stored"] == 300


def test_a_failed_channel_keeps_its_followed_offsets_and_its_episode(released, tmp_path):
    service, _, expected = released
    card = load(next(tmp_path.glob("data/models/gated/*"))).card
    assert card.filters.experts > 1 and card.filters.follow_steps
    reply = service.ok("POST", "streams/shifted/samples", expected["shifted"]["frame"])["channels"]["c"]
    right = expected["shifted"]["reply"]["channels"]["c"]
    assert np.mean(right["value"]) > 5 * card.scaling.std[2]  # Nothing but the offsets could have put it there.
    assert_allclose(reply["value"], right["value"], rtol=0, atol=1e-4 * card.scaling.std[2])
    assert_allclose(reply["sigma"], right["sigma"], rtol=1e-3)

    assert service.ok("GET", "streams/shifted")["channels"][2]["condition"] == "missing"
    service.ok("POST", "streams/shifted/samples", frame(regimes(10) + np.array([40, -25, 60, 10]), 1700))
    assert service.events("shifted", "health") == ["missing", "ok"]


def test_the_bundle_redis_data_and_archive_of_0_1_0(released, tmp_path):
    service, redis, expected = released
    names, later = list(expected["series"]), np.float32(expected["next"])
    sent = np.array([expected["series"][name]["measured"] for name in names], np.float32).T
    assert service.http.get("/readyz").is_success
    assert {name: service.series("old", name) for name in names} == expected["series"]
    assert service.ok("GET", "streams/old/events") == expected["events"]
    assert [stream["learned_wait_seconds"] for stream in service.ok("GET", "streams")] == [2, None, 2]

    assert service.ok("POST", "streams/old/samples", frame(later, 200, names))["stored"] == 300
    assert json.loads(redis.client.hget("vsensor:{old}:state", "config"))["format"] == 5
    served = service.export("old")
    whole = np.concatenate([sent, later])
    assert_array_equal(served[[f"{name}.measured" for name in names]], whole)
    (kept,) = tmp_path.glob("data/models/six-dof/*")
    assert_allclose(served["dof4"][-200:], load(kept).fill(whole).value[-200:, 3], rtol=1e-4, atol=0.1)
    assert_array_equal(read(min(tmp_path.glob("data/archive/old/*/rows/*"))).data[:200], sent[:200])
