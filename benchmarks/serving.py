"""Server CPU a frame, Redis included, on the beam network with one failed channel: the service beside `plain.py`.

Each client sends a frame and waits for its reply. The builds take turns, and every reply is checked against the
engine run over the whole record. Exits with 1 if the binary socket is not TARGET times cheaper at every size.
"""

import argparse
import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import redis
import uvloop
from websockets.asyncio.client import connect

from vsensor.client import Client
from vsensor.runtime import bundle
from vsensor.settings import SHIPPED_MODELS
from vsensor.store.embedded import embedded_server
from vsensor.streams.frames import Frame
from vsensor.wire import binary
from vsensor_training.structures.catalogue import simulate

TARGET = 6
MODEL, FAILED = SHIPPED_MODELS / "beam", "loc06"


@contextmanager
def server(layout=None):
    """Start the service, or a plain build, on its own Redis. Yields its port, and a reader of both CPU clocks."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as data, embedded_server(Path(data)) as url, redis.Redis.from_url(url) as store:
        if layout:
            command = [Path(__file__).with_name("plain.py"), MODEL, url, str(port), layout]
        else:
            command = ["-m", "vsensor", "serve", "--redis", url, "--data", data, "--port", str(port)]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        with subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL, env=environment) as process:
            try:
                while not any(c.status == "LISTEN" for c in psutil.Process(process.pid).net_connections()):
                    assert process.poll() is None, "the server did not start"
                    time.sleep(0.1)
                both = [psutil.Process(process.pid), psutil.Process(store.info()["process_id"])]
                yield port, lambda: sum(sum(one.cpu_times()[:4]) for one in both)
            finally:
                process.terminate()


def encode(names, values, index, is_binary):
    if is_binary:
        return binary.encode_frame(Frame(tuple(names), values, index))
    samples = {n: [None if v != v else v for v in column] for n, column in zip(names, values.T.tolist(), strict=True)}
    return json.dumps({"index": index, "samples": samples})


def estimates(reply):
    if isinstance(reply, bytes):
        return binary.decode_reply(reply).value[:, 0]
    return json.loads(reply)["channels"][FAILED]["value"]


async def measure(port, cpu_seconds, streams, frames):
    """CPU microseconds a frame, and each client's replies. The first frame warms up, and is not timed."""

    async def exchange(connection, some):
        replies = []
        for frame in some:
            await connection.send(frame)
            replies.append(await connection.recv())
        return replies

    urls = [f"ws://127.0.0.1:{port}/v1/streams/{stream}/ingest" for stream in streams]
    connections = [await connect(url, compression=None) for url in urls]
    firsts = await asyncio.gather(*(exchange(connection, frames[:1]) for connection in connections))
    before = cpu_seconds()
    rests = await asyncio.gather(*(exchange(connection, frames[1:]) for connection in connections))
    cost = (cpu_seconds() - before) * 1e6 / len(streams) / (len(frames) - 1)
    await asyncio.gather(*(connection.close() for connection in connections))
    return cost, [first + rest for first, rest in zip(firsts, rests, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--rows", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--frames", type=int, default=200, help="for each client in each turn")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()

    recording = next(simulate("beam", seed=2))
    column, met = recording.names.index(FAILED), True
    print(f"{options.clients} clients; CPU microseconds a frame, median (lowest to highest) of {options.turns} turns")
    with ExitStack() as stack:
        ours, plain, tuned = (stack.enter_context(server(layout)) for layout in (None, "channels", "rows"))
        client = Client(f"http://127.0.0.1:{ours[0]}", None)
        builds = {"plain": plain, "plain, tuned": tuned, "vsensor, JSON": ours, "vsensor, binary": ours}
        for rows in options.rows:
            samples = recording.data.take(range(rows * options.frames), axis=0, mode="wrap")
            samples[:, column] = np.nan
            expected = bundle.load(MODEL)[1].run_record(samples).value[:, column]
            costs = {build: [] for build in builds}
            for turn in range(options.turns):
                for build, (port, cpu_seconds) in builds.items():
                    starts = range(0, len(samples), rows)
                    frames = [encode(recording.names, samples[at : at + rows], at, "binary" in build) for at in starts]
                    streams = [f"r{rows}-t{turn}-c{number}" for number in range(options.clients)]
                    own = [] if "plain" in build else streams
                    for stream in own:
                        client.call("PUT", stream, {"model": MODEL.name})
                    cost, replies = uvloop.run(measure(port, cpu_seconds, streams, frames))
                    for stream in own:
                        client.call("DELETE", stream)
                    for some in replies:
                        found = np.concatenate([estimates(reply) for reply in some])
                        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * expected.std())
                    costs[build].append(cost)
            medians = {build: statistics.median(found) for build, found in costs.items()}
            for build, found in costs.items():
                spread = f"{medians[build]:6.0f} ({min(found):.0f} to {max(found):.0f})"
                ratio = medians[build] / medians["vsensor, binary"]
                print(f"{rows:5} rows  {build:16}{spread:24}{ratio:5.1f} times the binary socket", flush=True)
            met &= medians["plain"] >= TARGET * medians["vsensor, binary"]
    sys.exit(0 if met else f"The binary socket is not {TARGET} times cheaper than the plain build at every size.")


if __name__ == "__main__":
    main()
