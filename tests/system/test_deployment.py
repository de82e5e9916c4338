"""The compose file's scripts, run here on folders in place of its volumes, and a container's memory."""

import os
import shlex
import subprocess
import sys

import psutil
import pytest
import redis
import yaml

from servers import free_port
from support import ENVIRONMENT, ROOT, Service, until
from vsensor.storage.redis.embedded import find_server
from vsensor.storage.redis.memory import memory_bytes

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def as_run(words, replacements):
    """As Compose gives them to a container, with other paths."""
    for old, new in {"$$": "$", **replacements}.items():
        words = [word.replace(old, str(new)) for word in words]
    return words


def program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def test_compose_publishes_on_loopback_only_and_keeps_rows_on_disk():
    assert {port.split(":")[0] for service in SERVICES.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert "--appendonly yes --appendfsync always" in " ".join(SERVICES["redis"]["command"])
    assert SERVICES["redis"]["volumes"] == ["redis:/data", "redis-secret:/redis-secret"]


def test_redis_has_a_password_of_its_own_that_the_service_gets_and_no_command_line_shows(tmp_path):
    port, secret, passwords = free_port(), tmp_path / "password", set()
    paths = {"/redis-secret": tmp_path, "10001": os.getuid(), "${VSENSOR_REDIS_MEMORY:-2gb}": "1gb"}
    paths |= {"redis:6379": f"127.0.0.1:{port}", "exec vsensor": f"exec {shlex.quote(sys.executable)} -m vsensor"}
    server = shlex.quote(str(find_server()))
    program(tmp_path, "docker-entrypoint.sh", f'shift; exec {server} --port {port} --bind 127.0.0.1 "$@"')
    env = ENVIRONMENT | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = as_run(SERVICES["redis"]["entrypoint"] + SERVICES["redis"]["command"], paths)
    for _ in range(2):
        process = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.DEVNULL)
        try:
            passwords.add(password := until(secret.read_text, FileNotFoundError))
            until(redis.Redis("127.0.0.1", port, password=password).ping, redis.ConnectionError)
            with pytest.raises(redis.AuthenticationError):
                redis.Redis("127.0.0.1", port).ping()
            with Service(program=as_run(SERVICES["vsensor"]["entrypoint"], paths)) as service:
                assert service.http.get("/readyz").is_success
                assert password not in str([psutil.Process(each.pid).cmdline() for each in (process, service.process)])
        finally:
            process.terminate()
            process.wait()
    assert (list(map(len, passwords)), secret.stat().st_mode & 0o777) == ([64], 0o600)


@pytest.mark.parametrize("has_database", [False, True])
def test_grafanas_admin_has_a_password_that_is_no_token(tmp_path, has_database):
    program(tmp_path, "run.sh", 'echo "$GF_SECURITY_ADMIN_PASSWORD" "$VSENSOR_READ_TOKEN"')
    program(tmp_path, "grafana", "cat >> reset")
    (tmp_path / "read").write_text("reader\n")
    if has_database:
        (tmp_path / "grafana.db").touch()
    paths = {"/var/lib/grafana": tmp_path, "/tokens": tmp_path, "/run.sh": tmp_path / "run.sh"}
    command, env = as_run(SERVICES["grafana"]["entrypoint"], paths), {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    first, second = (subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split() for _ in range(2))
    assert first == second == [(tmp_path / "admin-password").read_text(), "reader"]
    assert len(first[0]) == 32
    assert [path.read_text() for path in tmp_path.glob("reset")] == first[:1] * has_database


@pytest.mark.parametrize(
    ("memberships", "limits", "expected"),
    [
        ("0::/", {"memory.max": 2**29}, 2**29),
        ("0::/site/vsensor", {"site/memory.max": 2**28, "site/vsensor/memory.max": "max"}, 2**28),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 2**27}, 2**27),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, psutil.virtual_memory().total),
    ],
)
def test_the_embedded_redis_is_sized_by_the_least_limit_of_its_control_groups(tmp_path, memberships, limits, expected):
    files = {"proc/self/cgroup": memberships} | {f"sys/fs/cgroup/{name}": size for name, size in limits.items()}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert memory_bytes(tmp_path) == expected
