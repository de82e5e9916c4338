import math
import os
import sys
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import count, islice
from pathlib import Path

import uvicorn
from rich.live import Live

from vsensor.api.app import create_app
from vsensor.api.connections import uvicorn_options
from vsensor.cli import terminal
from vsensor.cli.serve import prepared
from vsensor.cli.tokens import given_token
from vsensor.client import Client
from vsensor.demo.rig import FAIL_AT_S, HEADINGS, TICK_S, Rig
from vsensor.settings import SHIPPED_MODELS, DemoOptions

_FAILING = {"six-dof": "dof4", "beam": "loc06", "frame": "CU_3"}


def run(options: DemoOptions) -> None:
    console = terminal.console()
    with nullcontext(options.url) if options.url else _own_service(options) as url:
        client = Client(url, given_token("write", options.token_dir))
        page = f"{url}/#stream=demo-beam&channel={_FAILING['beam']}"
        print(f"Each structure loses a sensor after {FAIL_AT_S} s. Ctrl-C stops the demo.")
        print(f"Watch it, and break others, at {page}", flush=True)
        rigs = [Rig(structure, sensor) for structure, sensor in _FAILING.items()]
        rows = (row for _ in count() for row in zip(*(rig.round(client) for rig in rigs), strict=True))
        ticks = math.ceil(options.seconds / TICK_S) if options.seconds else None
        due = time.monotonic()
        with Live(console=console, auto_refresh=False) as live:
            for tick, shown in enumerate(islice(rows, ticks)):
                if tick == 0 and options.browser == "yes":
                    _open(page)
                live.update(table := terminal.table(HEADINGS, shown), refresh=True)
                if not console.is_terminal and tick % 10 == 0:  # A log gets a table a second.
                    console.print(table)
                due += TICK_S
                time.sleep(max(due - time.monotonic(), 0))


def _open(page: str) -> None:
    """With no screen, `webbrowser` would start a text browser over the table."""
    if sys.platform == "darwin" or {"BROWSER", "DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        threading.Thread(target=webbrowser.open, args=[page], daemon=True).start()


@contextmanager
def _own_service(options: DemoOptions) -> Iterator[str]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        prepared(options, SHIPPED_MODELS, options.data or Path(scratch)) as (settings, listener, url),
    ):
        server = uvicorn.Server(uvicorn.Config(create_app(settings), **uvicorn_options(options.max_connections)))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
