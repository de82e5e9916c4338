"""What a release stored opens whole, and its streams go on. tests/released/make.py wrote the files."""

import base64
import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from servers import Server
from support import ROOT, Service, frame, regimes
from vsensor.offline import load
from vsensor.recordings import read


@pytest.fixture
def released(tmp_path):
    """The service on what 0.1.0 left, its Redis, and what 0.1.0 served."""
    zipfile.ZipFile(ROOT / "tests" / "released" / "0.1.0.zip").extractall(tmp_path)
    commands, expected = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("redis", "expected"))
    (tmp_path / "none").mkdir()
    with Server(tmp_path / "redis") as redis:
        for command in commands:
            redis(*map(base64.b64decode, command))
        with Service("--models", tmp_path / "none", "--redis", redis.url, "--data", tmp_path / "data") as service:
            yield service, redis, expected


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
    assert json.loads(redis.client.hget("vsensor:{old}:state", "config"))["format"] == 4
    served = service.export("old")
    whole = np.concatenate([sent, later])
    assert_array_equal(served[[f"{name}.measured" for name in names]], whole)
    (kept,) = tmp_path.glob("data/models/six-dof/*")
    assert_allclose(served["dof4"][-200:], load(kept).fill(whole).value[-200:, 3], rtol=1e-4, atol=0.1)
    assert_array_equal(read(min(tmp_path.glob("data/archive/old/*/rows/*"))).data[:200], sent[:200])
