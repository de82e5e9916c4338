import logging.config
import multiprocessing
import os
import resource
import signal
import socket
import tempfile
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import platformdirs
import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from vsensor.api.app import create_app
from vsensor.api.counters import SHARED_FOLDER
from vsensor.api.protocols import uvicorn_options
from vsensor.cli.tokens import given_token
from vsensor.errors import VsensorError
from vsensor.files import make_folder
from vsensor.settings import LOGGING, SHIPPED_MODELS, Retention, Settings, is_loopback
from vsensor.storage.redis.connection import Redis
from vsensor.storage.redis.embedded import embedded_server


def run(arguments: Namespace) -> None:
    logging.config.dictConfig(LOGGING)
    data = arguments.data or platformdirs.user_data_path("vsensor")
    with prepared(arguments, arguments.models or SHIPPED_MODELS, data) as (settings, listener, url):
        app = create_app(settings)  # With several workers too, so that a fault is told once, and plainly.
        print(f"Serving on {url}; the live page is there, and the API's docs are at {url}/docs.", flush=True)
        options = uvicorn_options(settings.max_connections)
        if arguments.workers == 1:
            uvicorn.Server(uvicorn.Config(app, **options)).run([listener])
        else:
            del app
            config = uvicorn.Config(partial(_worker, settings), factory=True, workers=arguments.workers, **options)
            with tempfile.TemporaryDirectory(prefix="vsensor-metrics-") as os.environ[SHARED_FOLDER]:
                Multiprocess(config, sockets=[listener]).run()


@contextmanager
def prepared(arguments: Namespace, models: Path, data: Path) -> Iterator[tuple[Settings, socket.socket, str]]:
    """Check the tokens, take the port, and start Redis if none is given. Yields settings, socket and URL."""
    host, port, (write, read) = arguments.host, arguments.port, _tokens(arguments)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise VsensorError(f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port.") from error
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Or a peer that never reads would hold its unsent bytes for ever.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 60_000)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # A watcher takes two files. The usual limit is 1,024.
        wanted = max(soft, 3 * arguments.max_connections + 1024)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
    make_folder(data, 0o700)
    retention = Retention(
        arguments.retention, arguments.retention_mb, arguments.archive_days, arguments.archive_gb, arguments.min_free_mb
    )
    with listener, nullcontext(arguments.redis) if arguments.redis else embedded_server(data) as redis_url:
        with closing(Redis(redis_url)) as redis:
            redis.check()
        limits = arguments.cors_origins, arguments.max_streams, arguments.max_connections
        yield Settings(models, data, redis_url, write, read, retention, *limits, arguments.device), listener, url


def _tokens(arguments: Namespace) -> tuple[str | None, str | None]:
    write, read = (given_token(role, arguments.token_dir) for role in ("write", "read"))
    if write and write == read:
        raise VsensorError("The read token is the write token, so every reader could write. Give it its own.")
    causes = {
        "A read token alone would leave writing open": read,
        f"--host {arguments.host} is open to other machines": not is_loopback(arguments.host),
        "--cors-origins * is open to every web page": "*" in arguments.cors_origins,
    }
    for cause in [cause for cause, holds in causes.items() if holds and not write][:1]:
        raise VsensorError(f"{cause}, so it needs a write token. Set VSENSOR_WRITE_TOKEN.")
    return write, read


def _worker(settings: Settings) -> FastAPI:
    """A worker stops with its parent, however that ends, or it would keep the port."""

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow, daemon=True).start()
    return create_app(settings)
