"""Where a GPU overtakes one CPU core on the shipped networks: `python benchmarks/devices.py cuda`.

A call is what the engine makes for the frames of several streams on one model. It includes the copies to and from the
device, and the wavelet maps, which stay on the CPU.
"""

import statistics
import sys
import timeit
from functools import partial

import numpy as np

from vsensor.engine.cnn import Request, disagreement, predict
from vsensor.models import bundle
from vsensor.models.sessions import open_graph
from vsensor.settings import SHIPPED_MODELS

SIZES = [(1, 20), (1, 200), (8, 20), (32, 20), (8, 200), (32, 200), (1, 8192)]  # Streams, and rows in each frame.


def microseconds(calls):
    """The median time of each, taken in turns."""
    turns = [[timeit.timeit(call, number=10) / 10 for call in calls] for _ in range(15)]
    return [1e6 * statistics.median(times) for times in zip(*turns, strict=True)]


def main(device):
    rng = np.random.default_rng(0)
    for name in ("six-dof", "beam", "frame"):
        loaded, _ = bundle.load(SHIPPED_MODELS / name, device)
        network, rate_hz = loaded.card.networks[0], loaded.card.rate_hz
        graphs = [open_graph(loaded.graphs[0], each) for each in ("cpu", device)]
        print(f"{name}: differs from the CPU by {disagreement(network, rate_hz, *graphs):.1e} of the largest output")
        for streams, rows in SIZES:
            shape = network.history + rows + network.lookahead, len(network.references)
            requests = [Request(0, rng.normal(size=shape)) for _ in range(streams)]
            cpu, gpu = microseconds([partial(predict, network, graph, rate_hz, requests) for graph in graphs])
            print(f"  {streams:2} x {rows:4} rows: cpu {cpu:6.0f} µs, {device} {gpu:6.0f} µs, {cpu / gpu:5.2f}x")


if __name__ == "__main__":
    main(sys.argv[1])
