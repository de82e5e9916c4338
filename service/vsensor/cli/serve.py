import logging.config
import multiprocessing
import os
import resource
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import platformdirs
import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from vsensor.api.app import create_app
from vsensor.api.connections import uvicorn_options
from vsensor.api.counters import SHARED_FOLDER
from vsensor.cli.tokens import given_token
from vsensor.errors import VsensorError
from vsensor.files import make_folder
from vsensor.settings import LOGGING, SHIPPED_MODELS, ServeOptions, ServiceOptions, Settings, is_loopback
from vsensor.storage.redis.connection import Redis
from vsensor.storage.redis.embedded import embedded_server


def run(options: ServeOptions) -> None:
    logging.config.dictConfig(LOGGING)
    data = options.data or platformdirs.user_data_path("vsensor")
    with prepared(options, options.models or SHIPPED_MODELS, data) as (settings, listener, url):
        app = create_app(settings)  # With several workers too, so that a fault is told once, and plainly.
        print(f"Serving on {url}; the live page is there, and the API's docs are at {url}/docs.", flush=True)
        server_options = uvicorn_options(options.max_connections)
        if options.workers == 1:
            uvicorn.Server(uvicorn.Config(app, **server_options)).run([listener])
        else:
            del app
            config = uvicorn.Config(partial(_worker, settings), factory=True, workers=options.workers, **server_options)
            with tempfile.TemporaryDirectory(prefix="vsensor-metrics-") as os.environ[SHARED_FOLDER]:
                Multiprocess(config, sockets=[listener]).run()


@contextmanager
def prepared(options: ServiceOptions, models: Path, data: Path) -> Iterator[tuple[Settings, socket.socket, str]]:
    """Check the tokens, take the port, and start Redis if none is given. Yields settings, socket and URL."""
    host, port, (write, read) = options.host, options.port, _tokens(options)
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
        wanted = max(soft, 3 * options.max_connections + 1024)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
    make_folder(data, 0o700)
    with listener, nullcontext(options.redis) if options.redis else embedded_server(data) as redis_url:
        with closing(Redis(redis_url)) as redis:
            redis.check()
        yield Settings(options, models, data, redis_url, write, read), listener, url


def _tokens(options: ServiceOptions) -> tuple[str | None, str | None]:
    write, read = (given_token(role, options.token_dir) for role in ("write", "read"))
    if write and write == read:
        raise VsensorError("The read token is the write token, so every reader could write. Give it its own.")
    causes = {
        "A read token alone would leave writing open": read,
        f"--host {options.host} is open to other machines": not is_loopback(options.host),
        "--cors-origins * is open to every web page": "*" in options.origins,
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
