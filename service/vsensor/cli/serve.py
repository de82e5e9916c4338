import socket
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import platformdirs
import uvicorn
from uvicorn.supervisors import Multiprocess

from vsensor.api.app import create_app
from vsensor.cli.tokens import given_token
from vsensor.errors import VsensorError
from vsensor.settings import SHIPPED_MODELS, Settings, is_loopback
from vsensor.store.embedded import embedded_server
from vsensor.streams.frames import MAX_FRAME_BYTES

UVICORN: dict[str, Any] = {
    "ws_per_message_deflate": False,  # It costs many times the CPU of the frame itself.
    "ws_max_size": MAX_FRAME_BYTES,
    "log_level": "warning",
    "access_log": False,
    "timeout_graceful_shutdown": 5,
}


def run(arguments: Namespace) -> None:
    data = arguments.data or platformdirs.user_data_path("vsensor")
    with prepared(arguments, arguments.models or SHIPPED_MODELS, data) as (settings, listener, url):
        app = create_app(settings)  # With several workers too, so that a fault is told once, and plainly.
        print(f"Serving on {url}; the API's docs are at {url}/docs.", flush=True)
        if arguments.workers == 1:
            uvicorn.Server(uvicorn.Config(app, **UVICORN)).run([listener])
        else:
            del app
            config = uvicorn.Config(partial(create_app, settings), factory=True, workers=arguments.workers, **UVICORN)
            Multiprocess(config, sockets=[listener]).run()


@contextmanager
def prepared(arguments: Namespace, models: Path, data: Path) -> Iterator[tuple[Settings, socket.socket, str]]:
    """Check the tokens, take the port, and start Redis if none is given. Yields settings, socket and URL."""
    host, port = arguments.host, arguments.port
    write, read = (given_token(role, arguments.token_dir) for role in ("write", "read"))
    if not write and (read or not is_loopback(host)):
        cause = "A read token alone would leave writing open" if read else f"--host {host} is open to other machines"
        raise VsensorError(f"{cause}, so it needs a write token. Set VSENSOR_WRITE_TOKEN.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise VsensorError(f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port.") from error
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    with listener, nullcontext(arguments.redis) if arguments.redis else embedded_server(data) as redis_url:
        yield Settings(models, redis_url, write, read), listener, url
