"""What a release stored opens whole, and its streams go on. released/make.py wrote the files."""

import base64
import json
import zipfile

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from servers import Server
from support import ROOT, Service, frame
from vsensor.offline import load
from vsensor.recordings import read


def test_the_bundle_redis_data_and_archive_of_0_1_0(tmp_path):
    zipfile.ZipFile(ROOT / "tests" / "released" / "0.1.0.zip").extractall(tmp_path)
    commands, expected = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("redis", "expected"))
    names, later = list(expected["series"]), np.float32(expected["next"])
    sent = np.array([expected["series"][name]["measured"] for name in names], np.float32).T
    (tmp_path / "none").mkdir()
    with Server(tmp_path / "redis") as redis:
        for command in commands:
            redis(*map(base64.b64decode, command))
        with Service("--models", tmp_path / "none", "--redis", redis.url, "--data", tmp_path / "data") as service:
            assert service.http.get("/readyz").is_success
            assert {name: service.series("old", name) for name in names} == expected["series"]
            assert service.ok("GET", "streams/old/events") == expected["events"]
            assert [stream["learned_wait_seconds"] for stream in service.ok("GET", "streams")] == [2, None]

            assert service.ok("POST", "streams/old/samples", frame(later, 200, names))["stored"] == 300
            assert json.loads(redis.client.hget("vsensor:{old}:state", "config"))["format"] == 4
            served = service.export("old")
    whole = np.concatenate([sent, later])
    assert_array_equal(served[[f"{name}.measured" for name in names]], whole)
    (kept,) = tmp_path.glob("data/models/six-dof/*")
    assert_allclose(served["dof4"][-200:], load(kept).fill(whole).value[-200:, 3], rtol=1e-4, atol=0.1)
    assert_array_equal(read(min(tmp_path.glob("data/archive/old/*/rows/*"))).data[:200], sent[:200])
