"""One stream's trouble reaches no other, and never passes for the gateway's fault."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from servers import Server
from support import NAMES, Service, frame, vibration
from vsensor.client import Client, Gateway, Unavailable

DATA = vibration(600, seed=1)
STREAMS = [f"s{number}" for number in range(6)]


def send_together(server, service, frames):
    """Each stream's replies. Redis is paused meanwhile, so that the frames meet in one batch."""
    sockets = {name: service.socket(name).__enter__() for name in frames}
    server("CLIENT", "PAUSE", 300, "WRITE")
    for name, bodies in frames.items():
        for body in bodies:
            sockets[name].send(json.dumps(body))
    replies = {name: [json.loads(sockets[name].recv(10)) for _ in bodies] for name, bodies in frames.items()}
    for socket in sockets.values():
        socket.close()
    return replies


def outcomes(replies):
    return [reply.get("stored") or (reply["error"]["code"], reply["error"].get("retryable")) for reply in replies]


@pytest.mark.parametrize("damage", ["checkpoint", "config", "key"])
def test_a_stream_whose_stored_state_is_damaged_fails_alone_and_keeps_its_frames(models, tmp_path, capfd, damage):
    with Server(tmp_path / "redis") as server, Service("--models", models / "rig", "--redis", server.url) as service:
        for name in STREAMS:
            service.ok("PUT", f"streams/{name}", {"model": "rig"})
            service.ok("POST", f"streams/{name}/samples", frame(DATA[:100], 0))
        service.ok("PUT", "streams/s3", {"model": "rig"})  # Its next frame must read it from Redis.
        whole = {key: server.client.dump(key) for key in server.client.keys("vsensor:{s3}:*")}
        (log,) = [key for key in whole if key.endswith(b":log")]
        if damage == "config":
            server.client.hset("vsensor:{s3}:state", "config", "x")
        else:
            entries = server.client.xrange(log)
            server.client.delete(log)
            for entry_id, fields in entries if damage == "checkpoint" else ():
                cut = {name: content[:20] for name, content in fields.items() if b"state" in name}
                server.client.xadd(log, fields | cut, entry_id)
            server.client.set(log, "not a stream", nx=True)

        frames = {name: [frame(DATA[100:200], 100), frame(DATA[200:300], 200)] for name in STREAMS}
        found = {name: outcomes(replies) for name, replies in send_together(server, service, frames).items()}
        code = {"checkpoint": "internal", "config": "broken_stream", "key": "broken_stream"}[damage]
        assert found == {name: [200, 300] for name in STREAMS} | {"s3": [(code, True)] * 2}
        assert {"s0", "s5"} <= {stream["name"] for stream in service.ok("GET", "streams")}
        assert "'s3'" in capfd.readouterr().err

        for key, content in whole.items():
            server.client.restore(key, 0, content, replace=True)
        assert outcomes(send_together(server, service, frames)["s3"]) == [200, 300]
        for name in STREAMS:
            assert_array_equal(np.float32(service.series(name, "a")["value"]), DATA[:298, 0])


@pytest.mark.parametrize("damage", ["absent", "cut short"])
def test_a_stream_without_its_model_is_not_ready_is_logged_and_its_client_keeps_the_frames(
    models, tmp_path, capfd, damage
):
    folder, options = tmp_path / "models", ("--models", tmp_path / "models", "--data", tmp_path / "data")
    shutil.copytree(models / "rig", folder / "m")
    with Service(*options) as service:
        version = service.ok("PUT", "streams/s", {"model": "m"})["version"]
    shutil.copytree(models / "patient", folder / "m", dirs_exist_ok=True)
    kept = tmp_path / "data" / "models" / "m" / version
    shutil.rmtree(tmp_path / "data" / "archive" / ".models", ignore_errors=True)
    shutil.rmtree(kept) if damage == "absent" else (kept / "precisions.npy").write_bytes(b"")

    with Service(*options) as service, Gateway(Client(service.url), "s", NAMES, patience=0.3, ahead=1) as gateway:
        ready = service.http.get("/readyz")
        assert (ready.status_code, ready.json()["error"]["code"]) == (503, "model_unavailable")
        assert service.ok("PUT", "streams/s", {"model": "m"})["version"] == version
        with pytest.raises(Unavailable, match=version):
            gateway.send(DATA[:100], 0)
        assert capfd.readouterr().err.count("which this replica cannot load") == 1
        service.ok("PUT", "streams/other", {"model": "m"})
        assert service.ok("POST", "streams/other/samples", frame(DATA[:100], 0))["stored"] == 100

        if damage == "absent":
            service.ok("PUT", "streams/s", {"model": "m", "version": "latest"})
        else:
            shutil.copytree(models / "rig", kept, dirs_exist_ok=True)
        assert service.http.get("/readyz").is_success
        assert [reply.stored for reply in gateway.send(DATA[100:200], 100)] == [100, 200]


def test_a_redis_user_with_no_right_to_channels_stores_watches_and_deletes(models, tmp_path):
    with Server(tmp_path / "redis") as server:
        server("ACL", "SETUSER", "plain", "on", ">secret", "~*", "+@all")
        url = server.url.replace("//", "//plain:secret@")
        with Service("--models", models / "rig", env={"VSENSOR_REDIS": url}) as service:
            service.ok("PUT", "streams/s", {"model": "rig"})
            with service.socket("s", "live") as watcher:
                for start in (0, 100):
                    assert service.ok("POST", "streams/s/samples", frame(DATA[start : start + 100]))
                    assert json.loads(watcher.recv(5))["index"] == max(start - 2, 0)
            assert service.ok("GET", "streams/s")["stored"] == 200
            service.ok("DELETE", "streams/s")
