"""`vsensor --help`, and the service with its shipped models and its own Redis until it is ready.

Exits with 1 if a median misses its target.
"""

import statistics
import subprocess
import sys
import tempfile
import time

import httpx

from harness import COMMAND, service, spread

TARGETS = {"--help, seconds": 0.3, "ready, seconds": 3, "ready, MB with Redis": 300}


def measure(http):
    began = time.monotonic()
    subprocess.run([*COMMAND, "--help"], check=True, stdout=subprocess.DEVNULL)
    helped = time.monotonic()
    with tempfile.TemporaryDirectory() as data, service("--data", data) as (url, processes):
        http.get(f"{url}/readyz").raise_for_status()
        return helped - began, time.monotonic() - helped, sum(process.memory_info().rss for process in processes) / 1e6


with httpx.Client(trust_env=False) as client:
    turns = [measure(client) for _ in range(7)]
met = True
for (title, target), found in zip(TARGETS.items(), zip(*turns, strict=True), strict=True):
    print(f"{title:22}{spread(found, 2)}; the target is {target}")
    met &= statistics.median(found) <= target
sys.exit(0 if met else "A target was missed.")
