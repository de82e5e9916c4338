"""The service's own Redis: a real server, as a child that ends with its parent."""

import asyncio
import fcntl
import logging
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import platformdirs
import redis

from vsensor.errors import VsensorError
from vsensor.store.connection import connect

logger = logging.getLogger(__name__)
_LOCK_WAIT_S = 5  # The server of a service that was killed takes a moment to follow it.

# The shell becomes the server. Its helper waits for standard input to close, which happens however the
# parent ends, and then stops the server and removes the socket's folder.
_TETHER = 'exec 3<&0; folder=$1; shift; (read -r _ <&3; rm -rf "$folder"; kill 0) & exec "$@"'


def find_server() -> Path:
    """valkey-server or redis-server on PATH, or else conda-forge's valkey-server, installed once."""
    if found := shutil.which("valkey-server") or shutil.which("redis-server"):
        return Path(found)
    prefix = platformdirs.user_cache_path("vsensor", ensure_exists=True) / "valkey"
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            logger.warning("No Redis server is on PATH. Installing conda-forge's valkey-server in %s.", prefix)
            try:
                asyncio.run(_install(prefix))
            except Exception as error:  # rattler's errors share no narrower base.
                raise VsensorError(
                    f"Could not install valkey-server ({error}). Install it or redis-server, or give --redis URL."
                ) from error
            (prefix / "installed").touch()
    return prefix / "bin" / "valkey-server"


async def _install(prefix: Path) -> None:
    import rattler

    packages = await rattler.solve(["conda-forge"], ["valkey-server"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, prefix, show_progress=False)


@contextmanager
def embedded_server(data: Path) -> Iterator[str]:
    """Run a server whose files are in `data`, and yield its URL."""
    program, folder = find_server(), data.resolve() / "redis"
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        _claim(lock, data)
        private = tempfile.mkdtemp(prefix="vsensor-")
        options = {"port": 0, "unixsocket": f"{private}/redis.sock", "dir": folder, "save": "", "loglevel": "warning"}
        options |= {"appendonly": "yes", "appendfsync": "always"}  # On disk before the reply.
        arguments = [str(part) for name, value in options.items() for part in (f"--{name}", value)]
        with (folder / "log").open("wb") as log:
            server = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "sh", private, program, *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],  # The folder stays claimed for as long as the server lives.
                start_new_session=True,  # Ctrl-C must reach the service first, which has frames to finish.
            )
        with server:  # Leaving closes its standard input, and waits.
            url = f"unix://{private}/redis.sock"
            _await_ready(server, url, folder / "log")
            yield url


def _claim(lock: IO[str], data: Path) -> None:
    deadline = time.monotonic() + _LOCK_WAIT_S
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
    raise VsensorError(f"Another service is using {data}. Stop it, or give this one its own --data.")


def _await_ready(server: subprocess.Popen[bytes], url: str, log: Path) -> None:
    with connect(url) as client:
        while server.poll() is None:
            try:
                client.ping()
            except redis.ConnectionError:  # Not listening yet, or still loading its files.
                time.sleep(0.01)
            else:
                return
    last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
    raise VsensorError(f"The embedded Redis stopped at its start: {last_words} (see {log}).")
