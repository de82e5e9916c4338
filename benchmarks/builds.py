"""The servers that serving.py times, and how a client talks to each."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import redis

from harness import COMMAND, release
from peers import triton
from vsensor.storage.redis.embedded import embedded_server
from vsensor.streams.frames import Frame
from vsensor.wire import binary

SERVICES = "vsensor", "0.1.0"
START_MS = 1_717_164_000_000
PEERS = Path(__file__).with_name("peers")


class Case(NamedTuple):
    """A recording in which one channel has failed, and the engine's estimate of that over the whole."""

    models: list  # The bundles' names. Streams take them in turn.
    card: object
    samples: np.ndarray
    failed: str
    expected: np.ndarray


class Build(NamedTuple):
    server: str
    path: str  # A socket's, unless it has `headers`.
    encode: Callable  # (case, first row, rows) to a message.
    estimates: Callable | None  # (case, reply) to the failed channel's values.
    headers: Callable | None = None


@contextmanager
def server(kind, models, streams):
    """On a folder of bundles. Yields its port, a reader of the CPU seconds of all its processes, and its folder."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as stack:
        folder, environment, roots = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}, []
        bundles = sorted(models.iterdir())
        if kind == "triton":
            command, environment = triton.command(bundles, folder, port, streams)
        elif kind == "echo":
            command = [sys.executable, PEERS / "echo.py", port]
        elif kind in SERVICES:
            command = [*COMMAND, "serve", "--models", models, "--data", folder, "--port", port]
            environment = release(folder / "release") if kind == "0.1.0" else {}
        else:
            with redis.Redis.from_url(url := stack.enter_context(embedded_server(folder))) as store:
                roots.append(psutil.Process(store.info()["process_id"]))
            command = [sys.executable, PEERS / "plain.py", bundles[0], url, port]
        environment = os.environ | environment | {"OPENBLAS_NUM_THREADS": "1"}
        process = stack.enter_context(
            subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL, env=environment)
        )
        stack.callback(process.terminate)
        while not any(found.status == "LISTEN" for found in psutil.Process(process.pid).net_connections()):
            assert process.poll() is None, f"{kind} did not start"
            time.sleep(0.1)
        yield port, lambda: sum(map(_cpu_seconds, [psutil.Process(process.pid), *roots])), folder


def _cpu_seconds(process):
    """Its own time is read from its clock, which is finer than the system's ticks."""
    try:
        own = time.clock_gettime((~process.pid << 3) | 2)
        return own + sum(process.cpu_times()[2:4]) + sum(map(_cpu_seconds, process.children()))
    except psutil.NoSuchProcess, OSError:  # Redis rewrites its files in a child, whose time passes to it.
        return 0


def _binary(case, at, rows):
    return binary.encode_frame(Frame(tuple(case.card.names), case.samples[at : at + rows], at))


def _json(case, at, rows):
    """With float32's own digits, as a gateway has them."""
    columns = zip(case.card.names, case.samples[at : at + rows].T.astype(str).tolist(), strict=True)
    samples = ",".join(f'"{name}":[{",".join(values).replace("nan", "null")}]' for name, values in columns)
    return f'{{"index":{at},"samples":{{{samples}}}}}'


def _lines(case, at, rows):
    """A dead channel has no field."""
    lines = []
    for row, values in enumerate(case.samples[at : at + rows].astype(str).tolist(), at):
        fields = ",".join(
            f"{name}={value}" for name, value in zip(case.card.names, values, strict=True) if value != "nan"
        )
        lines.append(f"rig {fields} {START_MS * 10**6 + round(row * 1e9 / case.card.rate_hz)}")
    return "\n".join(lines)


def _from_binary(case, reply):
    found = binary.decode_reply(reply)
    return found.value[:, found.channels.index(case.failed)] if len(found.value) else []


def _from_json(case, reply):
    return np.array(json.loads(reply)["channels"].get(case.failed, {"value": []})["value"], float)


def windows(case, at, rows):
    """What the graph takes. Triton keeps nothing, so its client resends the history, and does the scaling too."""
    network, scaling = case.card.networks[0], case.card.scaling
    columns = [case.card.names.index(name) for name in network.references]
    signals = case.samples[np.arange(at - network.history, at + rows - 1).clip(0)]
    return np.ascontiguousarray(((signals - scaling.mean) / scaling.std)[:, columns].T[None, :, None], np.float32)


def _tensor(case, at, rows):
    """KServe's protocol with Triton's binary extension."""
    tensor = windows(case, at, rows)
    about = {"name": "references", "shape": tensor.shape, "datatype": "FP32"}
    inputs = [about | {"parameters": {"binary_data_size": tensor.nbytes}}]
    return json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode() + tensor.tobytes()


def _from_tensor(case, reply):
    about, end = json.JSONDecoder().raw_decode(reply.decode("latin-1"))
    column, values = case.card.names.index(case.failed), np.frombuffer(reply[end:], np.float32)
    return (
        values.reshape(about["outputs"][0]["shape"][-1]) * case.card.scaling.std[column]
        + case.card.scaling.mean[column]
    )


_SOCKET, _REST = "/v1/streams/{stream}/ingest", "/v1/streams/{stream}/samples"
BUILDS = {
    "binary socket": Build("vsensor", _SOCKET, _binary, _from_binary),
    "JSON socket": Build("vsensor", _SOCKET, _json, _from_json),
    "binary REST": Build("vsensor", _REST, _binary, _from_binary, lambda _: "Content-Type: application/octet-stream"),
    "JSON REST": Build("vsensor", _REST, _json, _from_json, lambda _: "Content-Type: application/json"),
    "line protocol": Build("vsensor", "/api/v2/write?bucket={stream}", _lines, None, lambda _: "Accept: */*"),
    "0.1.0": Build("0.1.0", _SOCKET, _binary, _from_binary),
    "Triton": Build(
        "triton",
        "/v2/models/{model}/infer",
        _tensor,
        _from_tensor,
        lambda body: f"Inference-Header-Content-Length: {body.index(b'true}}') + 6}",
    ),
    "plain": Build("plain", _SOCKET, _json, _from_json),
    "echo": Build("echo", "/", _binary, None),
}
