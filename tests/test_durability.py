import os
import signal
import socket
import subprocess
import time

import numpy as np
import psutil
import pytest
import redis
from numpy.testing import assert_array_equal

from support import Service, ask, frame, vibration, vsensor
from vsensor.store.embedded import find_server

DATA = vibration(400)


def post(service, start, stop):
    return service.http.post("/v1/streams/s/samples", json=frame(DATA[start:stop], start))


def assert_holds(service, rows):
    assert service.ok("GET", "streams/s")["stored"] == rows
    assert_array_equal(np.float32(service.series("s", "a")["value"]), DATA[: rows - 2, 0])


@pytest.mark.parametrize("how", ["terminate", "kill the service", "kill both"])
def test_acknowledged_rows_survive_and_no_server_is_left(models, tmp_path, how):
    options = "--models", models, "--data", tmp_path / "a folder"
    with Service(*options) as service:
        service.ok("PUT", "streams/s", {"model": "rig"})
        children = psutil.Process(service.process.pid).children(recursive=True)
        assert post(service, 0, 200).is_success
        if how == "kill both":
            children[0].kill()
        service.process.send_signal(signal.SIGTERM if how == "terminate" else signal.SIGKILL)
        assert service.process.wait(20) == (0 if how == "terminate" else -signal.SIGKILL)
    with Service(*options) as service:
        assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
        assert post(service, 200, 400).is_success
        assert_holds(service, 400)


def test_two_services_share_neither_a_data_folder_nor_a_port(tmp_path):
    with Service("--data", tmp_path) as service:
        assert "Another service is using" in vsensor("serve", "--data", tmp_path, "--port", 0, fails=True)
        port = service.url.rpartition(":")[2]
        assert "already in use" in vsensor("serve", "--data", tmp_path, env={"VSENSOR_PORT": port}, fails=True)


@pytest.fixture
def own_redis(tmp_path):
    """Starts, or starts again, a server that the test may harm."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--port", str(port), "--bind", "127.0.0.1", "--appendonly", "yes", "--appendfsync", "always"]
    servers = []

    def start():
        servers.append(subprocess.Popen([find_server(), *options], cwd=tmp_path, stdout=subprocess.DEVNULL))
        client = redis.Redis(host="127.0.0.1", port=port)
        for _ in range(100):
            try:
                client.ping()
                break
            except redis.ConnectionError:
                time.sleep(0.05)
        return f"redis://127.0.0.1:{port}", client

    yield start
    for server in servers:
        server.kill()
        server.wait()


def test_frames_are_refused_while_redis_is_away_or_full_and_service_resumes(models, own_redis):
    url, client = own_redis()
    with Service("--models", models, "--redis", url) as service, service.socket("s") as gateway:
        service.ok("PUT", "streams/s", {"model": "rig"})
        assert post(service, 0, 100).is_success
        os.kill(client.info()["process_id"], signal.SIGKILL)
        assert ask(gateway, frame(DATA[100:200], 100))["error"]["code"] == "store_unavailable"
        statuses = [service.http.get(path).status_code for path in ("/healthz", "/readyz", "/v1/streams/s/latest")]
        assert statuses == [200, 503, 503]

        _, client = own_redis()
        assert ask(gateway, frame(DATA[100:200], 100))["stored"] == 200
        client.config_set("maxmemory", 1)
        refusal = post(service, 200, 300)
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
        assert "maxmemory" in service.http.get("/readyz").json()["error"]["message"]
        assert_holds(service, 200)

        client.config_set("maxmemory", 0)
        assert post(service, 200, 300).is_success
        assert_holds(service, 300)


def test_a_redis_that_would_evict_rows_is_refused(own_redis):
    url, client = own_redis()
    client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    assert "noeviction" in vsensor("serve", "--redis", url, "--port", 0, fails=True)
