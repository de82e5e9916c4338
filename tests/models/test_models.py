"""Bundles that appear, change and break under a running service."""

import shutil

import numpy as np
from numpy.testing import assert_array_equal

from support import Service, frame, save, until, vibration, vsensor
from vsensor.models import bundle

DATA = vibration(500, seed=1)


def test_a_stream_keeps_its_version_through_changes_and_restarts_until_a_put(models, redis_url, tmp_path, capfd):
    folder, versions = tmp_path / "models", [bundle.load(models / name)[0].card.version for name in ("rig", "patient")]
    folder.mkdir()
    options = "--models", folder, "--redis", redis_url, "--data", tmp_path / "data"

    def offered():
        return [(card["version"], bool(card["problem"])) for card in service.ok("GET", "models")]

    def send(start):
        assert service.ok("POST", "streams/pinned/samples", frame(DATA[start : start + 100], start))

    with Service(*options) as service:
        assert "none yet" in service.http.put("/v1/streams/pinned", json={"model": "m"}).text
        (folder / "m").mkdir()
        assert service.http.put("/v1/streams/pinned", json={"model": "m"}).json()["error"]["code"] == "broken_bundle"
        shutil.copytree(models / "rig", folder / "m", dirs_exist_ok=True)
        until(lambda: offered() == [(versions[0], False)])
        service.ok("PUT", "streams/pinned", {"model": "m"})
        send(0)

        shutil.copy(models / "patient" / "card.json", folder / "m")  # A copy that is half done.
        until(lambda: offered() == [(versions[0], True)])
        assert "changed or cut short" in capfd.readouterr().err
        send(100)
    with Service(*options) as service:
        assert offered() == [(versions[0], True)]
        shutil.copytree(models / "patient", folder / "m", dirs_exist_ok=True)
        until(lambda: offered() == [(versions[1], False)])
    with Service(*options) as service:
        send(200)
        assert service.ok("PUT", "streams/pinned", {"model": "m"})["version"] == versions[0]  # A gateway's start.
        assert service.ok("PUT", "streams/pinned", {"model": "m", "version": "latest"})["version"] == versions[1]
        shutil.rmtree(folder / "m")
        until(lambda: not offered())
        send(300)
        assert service.ok("GET", "models/m", version=versions[0])["lookahead"] == 2
        service.ok("PUT", "streams/pinned", {"model": "m", "version": versions[0]})
        assert service.ok("PUT", "streams/pinned", {"model": "m", "stale_seconds": 9})["version"] == versions[0]
        send(400)
        series = service.series("pinned", "a")
        for name, version in (
            ("m", "0" * 16),
            ("m", "../m"),
            ("../models/m", versions[0][::-1]),
            ("other", versions[0]),
        ):
            assert service.http.put("/v1/streams/pinned", json={"model": name, "version": version}).status_code == 404

    assert series["model"] == [versions[0]] * 298 + [versions[1]] * 94 + [versions[0]] * 106
    assert_array_equal(np.float32(series["value"]), DATA[:498, 0])
    assert None not in series["estimate"]
    assert [
        bundle.load(tmp_path / "data" / "models" / "m" / version)[0].card.version for version in versions
    ] == versions


def test_a_replica_without_the_version_says_so_and_swaps_in_no_other(service, stream, models, redis_url, tmp_path):
    shutil.copytree(models / "patient", tmp_path / "rig")
    with Service("--models", tmp_path / "rig", "--redis", redis_url, "--data", tmp_path / "data") as other:
        refusal = other.http.post(f"/v1/streams/{stream}/samples", json=frame(DATA[:100], 0))
        assert refusal.json()["error"]["code"] == "model_unavailable"


def test_a_move_that_would_turn_an_estimate_into_nulls_needs_force(models, redis_url, tmp_path):
    shutil.copytree(models / "rig", tmp_path / "models" / "m")
    data = DATA.copy()
    data[200:, :2] = np.nan
    with Service("--models", tmp_path / "models", "--redis", redis_url) as service:
        for name, samples in (("failing", data), ("healthy", DATA)):
            old = service.ok("PUT", f"streams/{name}", {"model": "m"})["version"]
            service.ok("POST", f"streams/{name}/samples", frame(samples[:300], 0))
        recording = save(tmp_path / "r.npz", vibration(6000))
        vsensor("train", recording, "--out", tmp_path / "models" / "m", "--kind", "linear", "--references", "a,b")
        latest = {"model": "m", "version": "latest"}
        assert service.ok("PUT", "streams/healthy", latest)["version"] != old
        refusal = service.http.put("/v1/streams/failing", json=latest)
        assert (refusal.status_code, "an estimate of 'a', 'b'" in refusal.json()["error"]["message"]) == (409, True)
        assert service.ok("POST", "streams/failing/samples", frame(data[300:400]))["channels"]["a"]["value"][-1]
        assert service.ok("PUT", "streams/failing", latest | {"force": True})["version"] != old
        assert service.ok("POST", "streams/failing/samples", frame(data[400:]))["channels"]["a"]["value"][-1] is None
