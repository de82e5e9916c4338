import json
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from websockets.exceptions import ConnectionClosed

from servers import Cluster, Server
from support import ENVIRONMENT, NAMES, Service, ask, frame, save, until, vibration, vsensor
from vsensor.client import Client, Gateway, Refused, Unavailable, VsensorError

DATA = vibration(400)


def post(service, start, stop):
    return service.http.post("/v1/streams/s/samples", json=frame(DATA[start:stop], start))


def assert_holds(service, rows):
    assert service.ok("GET", "streams/s")["stored"] == rows
    assert_array_equal(np.float32(service.series("s", "a")["value"]), DATA[: rows - 2, 0])


def alive(processes):
    return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(("how", "workers"), [("terminate", 1), ("kill the service", 2), ("kill both", 1)])
def test_acknowledged_rows_survive_and_no_process_is_left(models, tmp_path, how, workers):
    options = "--models", models / "rig", "--data", tmp_path / "a folder"
    with Service(*options, "--workers", workers) as service:
        service.ok("PUT", "streams/s", {"model": "rig"})
        children = psutil.Process(service.process.pid).children(recursive=True)
        assert post(service, 0, 200).is_success
        if how == "kill both":
            children[0].kill()
        service.process.send_signal(signal.SIGTERM if how == "terminate" else signal.SIGKILL)
        assert service.process.wait(20) == (0 if how == "terminate" else -signal.SIGKILL)
    with Service(*options) as service:
        until(lambda: not alive(children), psutil.NoSuchProcess, 10)
        assert post(service, 200, 400).is_success
        assert_holds(service, 400)


def test_an_embedded_server_that_dies_is_started_again(models, tmp_path):
    with Service("--models", models / "rig", "--data", tmp_path) as service:
        service.ok("PUT", "streams/s", {"model": "rig"})
        parent, seen = psutil.Process(service.process.pid), []
        for start, how in ((0, signal.SIGKILL), (100, signal.SIGTERM), (200, signal.SIGKILL)):
            until(lambda start=start: post(service, start, start + 100).is_success)
            seen += parent.children(recursive=True)
            (server,) = parent.children()
            server.send_signal(how)
            server.wait(10)
        until(lambda: service.http.get("/readyz").is_success)
        assert_holds(service, 300)
        seen += parent.children(recursive=True)
    until(lambda: not alive(seen), psutil.NoSuchProcess, 10)


def test_sigterm_answers_the_frames_in_hand(models, tmp_path):
    with Server(tmp_path / "redis") as server, Service("--models", models / "rig", "--redis", server.url) as service:
        service.ok("PUT", "streams/s", {"model": "rig"})
        with service.socket("s") as gateway, service.socket("s", "live") as watcher:
            server("CLIENT", "PAUSE", 700, "WRITE")
            for start in range(0, 400, 10):
                gateway.send(json.dumps(frame(DATA[start : start + 10], start)))
            time.sleep(0.2)
            service.process.terminate()
            assert [json.loads(gateway.recv(10))["stored"] for _ in range(40)] == list(range(10, 401, 10))
            for socket in (gateway, watcher):
                with pytest.raises(ConnectionClosed, match="1012"):
                    while True:
                        socket.recv(10)
        assert service.process.wait(10) == 0


def test_two_services_share_neither_a_data_folder_nor_a_port(tmp_path):
    with Service("--data", tmp_path) as service:
        assert "Another service is using" in vsensor("serve", "--data", tmp_path, "--port", 0, fails=True)
        port = service.url.rpartition(":")[2]
        assert "already in use" in vsensor("serve", "--data", tmp_path, env={"VSENSOR_PORT": port}, fails=True)


@pytest.fixture
def fragile(models, tmp_path):
    """A Redis that may be harmed, and a service on it with the stream `s`."""
    with Server(tmp_path / "redis") as server, Service("--models", models / "rig", "--redis", server.url) as service:
        service.ok("PUT", "streams/s", {"model": "rig"})
        yield server, service


def test_frames_are_refused_while_redis_is_away_or_full_and_service_resumes(fragile):
    server, service = fragile
    with service.socket("s") as gateway:
        assert post(service, 0, 100).is_success
        server.kill()
        error = ask(gateway, frame(DATA[100:150], 100))["error"]
        assert (error["code"], error["retryable"]) == ("store_unavailable", True)
        statuses = [service.http.get(path).status_code for path in ("/healthz", "/readyz", "/v1/streams/s/latest")]
        assert statuses == [200, 503, 503]

        server.start()
        # This one was on its way already. Stored, it would make the refused rows a gap.
        assert "sent again first" in ask(gateway, frame(DATA[150:200], 150))["error"]["message"]
        assert [ask(gateway, frame(DATA[at : at + 50], at))["stored"] for at in (100, 150)] == [150, 200]
        server.client.config_set("maxmemory", 1)
        refusal = post(service, 200, 300)
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
        assert "maxmemory" in service.http.get("/readyz").json()["error"]["message"]
        assert_holds(service, 200)

        server.client.config_set("maxmemory", 0)
        assert post(service, 200, 300).is_success
        assert_holds(service, 300)

    server.client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    assert "noeviction" in vsensor("serve", "--redis", server.url, "--port", 0, fails=True)


@pytest.mark.parametrize("rows", [1500, 9000], ids=["on the event loop", "in a thread"])
def test_a_commit_of_several_entries_goes_on_after_redis_was_paused(fragile, rows):
    server, service = fragile
    assert post(service, 0, 100).is_success
    server("CLIENT", "PAUSE", 300, "WRITE")
    assert service.ok("POST", "streams/s/samples", frame(vibration(rows).round(), 100))["stored"] == 100 + rows


def test_the_client_keeps_a_frame_until_it_is_acknowledged_or_refused_for_good(fragile):
    server, service = fragile
    with Gateway(Client(service.url), "s", NAMES, patience=0.2, ahead=1) as gateway:
        assert [reply.stored for reply in gateway.send(DATA[:100], 0)] == [100]
        with pytest.raises(Refused, match="never overwritten") as refusal:
            gateway.send(DATA[:10], 50)
        assert (refusal.value.code, refusal.value.frame.index) == ("conflict", 50)
        with pytest.raises(VsensorError, match="stored twice"):
            gateway.send(DATA[100:200])
        server.kill()
        with pytest.raises(Unavailable, match="Redis"):
            gateway.send(DATA[100:200], 100)
        server.start()
        assert [reply.stored for reply in gateway.send(DATA[200:300], 200)] == [200, 300]
        assert gateway.stored() == 300
    assert_holds(service, 300)


def test_replay_outlives_the_service_and_a_second_run_does_not_wait_for_stored_rows(models, tmp_path):
    options, path = ("--models", models / "rig", "--data", tmp_path), save(tmp_path / "r.npz", DATA)
    with Service(*options) as service:
        words = ["replay", str(path), "--url", service.url, "--stream", "s", "--model", "rig"]
        replay = subprocess.Popen([sys.executable, "-m", "vsensor", *words, "--speed", "2"], env=ENVIRONMENT)
        until(lambda: 0 < service.http.get("/v1/streams/s").json().get("stored", 0) < 400)
        service.process.kill()
    with Service(*options, "--port", service.port) as service:
        assert replay.wait(60) == 0
        assert_holds(service, 400)
        assert "up to row 400" in vsensor(*words, "--speed", 1e-6)
        save(path, DATA + 1)
        assert "never overwritten" in vsensor(*words, fails=True)


def test_a_cluster_acknowledges_only_what_its_replica_has_and_a_watcher_follows_the_slot(models, tmp_path):
    with Cluster(tmp_path) as cluster, Service("--models", models / "rig", "--redis", cluster.url) as service:
        service.ok("PUT", "streams/s", {"model": "rig"})
        assert service.http.get("/readyz").is_success
        with service.socket("s", "live") as watcher:
            for start in (0, 100):
                assert post(service, start, start + 100).is_success
                assert json.loads(watcher.recv(5))["index"] == max(start - 2, 0)
                cluster.migrate("s")
        replica = cluster.shard("s")[2].process
        replica.send_signal(signal.SIGSTOP)
        # The second is a resend of what the primary has, and is no safer for that.
        assert ["not confirmed" in post(service, 200, 300).text for _ in range(2)] == [True, True]
        replica.send_signal(signal.SIGCONT)
        until(lambda: post(service, 200, 300).is_success)
        assert_holds(service, 300)
        service.ok("DELETE", "streams/s")
        assert service.ok("GET", "streams") == []
