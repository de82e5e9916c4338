"""How long a dashboard waits, while 32 of soak.py's streams are fed live by two gateways each.

One of them has a history, with a spike of one sample in its last hour. Exits with 1 unless that hour comes in 2,000
points within TARGET_MS at the 95th percentile, with the spike in every answer.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

from harness import service, wide_model
from soak import HALVES, NAMES, RATE_HZ, rows_of, send
from vsensor.client import Client, Gateway

TARGET_MS, STREAMS, SPIKE, HOUR = 50, 32, 12_345, 3600 * RATE_HZ
SERIES = "/v1/streams/s0/channels/ch3/series"


def feed(url, history):
    with ThreadPoolExecutor(2 * STREAMS) as pool:
        for stream in range(STREAMS):
            for half in HALVES:
                pool.submit(send, url, stream, half, 0 if stream else history, history + HOUR, True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=1, help="of history, at 0.3 GB of disk each (default: 1)")
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--model", type=Path, help="a bundle of this structure (default: train one)")
    options = parser.parse_args()
    history = options.hours * HOUR
    with tempfile.TemporaryDirectory() as folder:
        model = options.model or wide_model(Path(folder))
        with (
            service("--models", model, "--data", folder) as (url, _),
            httpx.Client(base_url=url, trust_env=False) as http,
        ):
            for stream in range(STREAMS):
                Client(url).call("PUT", f"s{stream}", {"model": model.name})
            with Gateway(Client(url), "s0", NAMES, ahead=2) as gateway:
                for at in range(0, history, 2000):
                    rows = rows_of(0, at, at + 2000)
                    if at == history - HOUR // 2:
                        rows[777, 3] = SPIKE
                    gateway.send(rows, at)
            (feeder := multiprocessing.Process(target=feed, args=(url, history), daemon=True)).start()
            time.sleep(5)

            def timed(title, path, seconds=None, calls=options.calls // 5, **query):
                waits, answers = [], []
                for _ in range(calls):
                    span = {"from": http.get("/v1/streams/s0").json()["to"] - 1000 * seconds} if seconds else {}
                    began = time.perf_counter()
                    answers.append(http.get(path, params=query | span).raise_for_status())
                    waits.append(1000 * (time.perf_counter() - began))
                    time.sleep(0.1)
                median, tail = np.percentile(waits, [50, 95])
                print(f"{title:34}{waits[0]:7.1f}{median:8.1f}{tail:7.1f}", flush=True)
                return tail, answers

            print(f"{'Milliseconds':34}  first  median    p95")
            tail, answers = timed("series, the last hour", SERIES, 3600, options.calls)
            spiked = all(max(row["max"] for row in answer.json()) == SPIKE for answer in answers)
            print(f"  {len(answers[-1].json())} points; the spike is {'in every one' if spiked else 'LOST'}")
            for seconds in sorted({5, 60, 300, 600, 3600 * options.hours} - {3600}):
                timed(f"series, the last {seconds} s", SERIES, seconds)
            timed("series, 100,000 rows as CSV", SERIES, 499, 10, format="csv", max_points=100_000)
            for route in ("spectrum", "scalogram"):
                timed(f"{route}, 4,096 rows", SERIES.replace("series", route))
                timed(f"{route}, 64,000 rows", SERIES.replace("series", route), 320, 10)
            for path in ("/v1/streams/s0/latest", "/v1/streams/s0/events", "/v1/streams", "/v1/models", "/metrics"):
                timed(path, path)
            streams = http.get("/v1/streams").json()
            assert all(time.time() - stream["received"] / 1000 < 2 for stream in streams), "a stream was not being fed"
            feeder.kill()
    sys.exit(0 if tail <= TARGET_MS and spiked else "The target was missed.")


if __name__ == "__main__":
    main()
