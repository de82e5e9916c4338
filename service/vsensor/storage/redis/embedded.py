"""The service's own Redis: a real server, as a child that is started again if it dies, and ends with its parent."""

import asyncio
import fcntl
import logging
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import platformdirs
import redis

from vsensor.errors import VsensorError
from vsensor.files import make_folder
from vsensor.storage.redis.connection import connect
from vsensor.storage.redis.memory import memory_bytes

_Server = subprocess.Popen[bytes]
logger = logging.getLogger(__name__)
_LOCK_WAIT_S = 5  # The server of a service that was killed takes a moment to follow it.
_LONGEST_PAUSE_S = 2  # Between the starts of a server that keeps dying.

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
    make_folder(folder, 0o700)
    with (folder / "lock").open("w") as lock:
        _claim(lock, data)
        private, (tether, holder), stopping = tempfile.mkdtemp(prefix="vsensor-"), os.pipe(), threading.Event()
        options = {"port": 0, "unixsocket": f"{private}/redis.sock", "dir": folder, "save": "", "loglevel": "warning"}
        options |= {"appendonly": "yes", "appendfsync": "always"}  # On disk before the reply.
        options |= {"rdbcompression": "no"}  # Samples are noise to it, and it doubles the cost of storing them.
        options |= {"maxmemory": memory_bytes() // 2}
        arguments = [str(part) for name, value in options.items() for part in (f"--{name}", value)]

        def start() -> _Server:
            for rewrite in folder.glob("temp-*"):  # What a crash left of a rewrite of the append-only file.
                rewrite.unlink()
            _set_aside_if_unlisted(folder / "appendonlydir")
            with (folder / "log").open("wb") as log:
                return subprocess.Popen(
                    ["/bin/sh", "-c", _TETHER, "sh", private, program, *arguments],
                    stdin=tether,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock.fileno()],  # The folder stays claimed for as long as the server lives.
                    start_new_session=True,  # Ctrl-C must reach the service first, which has frames to finish.
                )

        server, url = start(), f"unix://{private}/redis.sock"
        supervisor = threading.Thread(target=_supervise, args=(server, start, stopping, url, folder / "log"))
        try:
            _await_ready(server, url, folder / "log")
            supervisor.start()
            yield url
        finally:
            stopping.set()
            os.close(holder)
            supervisor.join() if supervisor.ident else server.wait()
            os.close(tether)
            shutil.rmtree(private, ignore_errors=True)


def _supervise(server: _Server, start: Callable[[], _Server], stopping: threading.Event, url: str, log: Path) -> None:
    pause = 0.0
    while True:
        began, status = time.monotonic(), server.wait()
        if stopping.is_set():
            return
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # Its helper, and any child that was rewriting its files.
        cause = _last_words(log) if status > 0 else f"signal {-status}" if status else "it was told to"
        logger.error("The embedded Redis stopped (%s), and is being started again.", cause)
        pause = min(2 * pause + 0.1, _LONGEST_PAUSE_S) if time.monotonic() - began < _LONGEST_PAUSE_S else 0
        while not stopping.wait(pause):
            with suppress(OSError):
                server = start()
                break
            pause = _LONGEST_PAUSE_S
        with suppress(VsensorError):  # The next turn says why it stopped.
            _await_ready(server, url, log)


def _set_aside_if_unlisted(files: Path) -> None:
    """Without its manifest, Redis would start empty in silence, and write over these."""
    if any(files.glob("*.aof")) and not any(files.glob("*.manifest")):
        files.rename(aside := files.with_name(f"unlisted-{time.time_ns()}"))
        logger.error(
            "The embedded Redis has lost the manifest of its files, so it starts empty, and streams come back from "
            "the archive. The files are kept in %s.",
            aside,
        )


def _last_words(log: Path) -> str:
    with suppress(OSError):
        return log.read_text(errors="replace").strip().rpartition("\n")[2]
    return "its log is gone"


def _claim(lock: IO[str], data: Path) -> None:
    deadline = time.monotonic() + _LOCK_WAIT_S
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
    raise VsensorError(f"Another service is using {data}. Stop it, or give this one its own --data.")


def _await_ready(server: _Server, url: str, log: Path) -> None:
    with connect(url) as client:
        while server.poll() is None:
            try:
                client.ping()
            except redis.ConnectionError:  # Not listening yet, or still loading its files.
                time.sleep(0.01)
            else:
                return _tell_of_loss(log)
    raise VsensorError(f"The embedded Redis stopped at its start: {_last_words(log)} (see {log}).")


def _tell_of_loss(log: Path) -> None:
    if "Truncating the AOF" in log.read_text(errors="replace"):
        logger.error(
            "The embedded Redis's append-only file was cut short. A crash in mid-write does that, and loses nothing "
            "that was acknowledged. If the file was copied or damaged, rows are lost: check each stream's `stored`."
        )
