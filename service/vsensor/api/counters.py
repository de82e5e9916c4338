"""What each worker counts. With several, prometheus_client keeps the counts in files, and any worker sums them."""

import time
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # The variable that it reads as it is imported.
OWN = CollectorRegistry()
REFUSED = Counter("vsensor_refusals", "Frames and requests that were refused.", ["code"], registry=OWN)
_FRAMES = Counter("vsensor_frames", "Frames that were acknowledged, resends included.", registry=OWN)
_LATENCY = Histogram(
    "vsensor_frame_seconds",
    "From the arrival of a frame until it is stored and its reply is made.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5),
    registry=OWN,
)


def count_stored(arrivals: Sequence[float]) -> None:
    now = time.perf_counter()
    _FRAMES.inc(len(arrivals))
    for arrival in arrivals:
        _LATENCY.observe(now - arrival)
