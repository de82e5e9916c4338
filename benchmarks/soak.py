"""Memory and completeness over a long run, and the figures for sizing a site.

Each stream is training.py's structure, with one sensor dead, sent by two gateways of twelve channels. It runs live,
far past a short retention. Then one gateway is away for two hours and sends its backlog, and then both do. After each
phase, every final row must be in the archive once, and the last ones in Redis. Once the backlogs are revised, some
streams' labels and estimates must be those of the engine over all their rows. Exits with 1 if memory was not flat.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import httpx
import numpy as np
import pyarrow.parquet as pq

from harness import service, wide_model
from training import CHANNELS, RATE_HZ, record
from vsensor.client import Client, Gateway
from vsensor.engine.results import HEALTHS
from vsensor.models import bundle

GROWTH = 1.15  # The most that the peak of a phase's last third may be of its middle third's.
NAMES = [f"ch{n}" for n in range(CHANNELS)]
HALVES = slice(0, CHANNELS // 2), slice(CHANNELS // 2, CHANNELS)
SIGNAL = record(10)[:119_993]
SIGNAL[:, 5] = np.nan


def rows_of(stream, start, stop):
    """No two streams have the same rows, and the loop's length is no multiple of a chunk or a frame."""
    return SIGNAL.take(range(start + 1000 * stream, stop + 1000 * stream), axis=0, mode="wrap")


def send(url, stream, half, start, stop, paced):
    step, began = (20 if paced else 2000), time.monotonic() + stream % 10 / 100
    with Gateway(Client(url), f"s{stream}", NAMES[half], patience=0, ahead=2) as gateway:
        for at in range(start, stop, step):
            if paced:
                time.sleep(max(began + (at - start) / RATE_HZ - time.monotonic(), 0))
            gateway.send(rows_of(stream, at, min(at + step, stop))[:, half], at)


def verify(url, data, stream, start, stop):
    """The values of rows `start` to `stop`, and that no file repeats or skips a row."""
    end = 0
    for path in sorted(data.glob(f"archive/s{stream}/*/rows/*.parquet")):
        with pq.ParquetFile(path) as file:
            index = file.read(["index"])["index"].to_numpy()
            np.testing.assert_array_equal(index, np.arange(end, end := end + len(index)))
            if end > start:
                found = np.column_stack([column.to_numpy() for column in file.read([f"{n}.measured" for n in NAMES])])
                assert np.array_equal(found, rows_of(stream, index[0], end), equal_nan=True), path
    with httpx.Client(base_url=f"{url}/v1/streams/", trust_env=False, timeout=60) as http:
        about = http.get(f"s{stream}").json()
        assert {channel["stored"] for channel in about["channels"]} == {stop} and about["final"] >= stop - 16
        assert end == about["final"]
        query = {"from": about["start"] + (end - 1000) * 1000 / RATE_HZ}
        for name, sent in zip(NAMES, rows_of(stream, end - 1000, end).T, strict=True):
            served = http.get(f"s{stream}/channels/{name}/series", params=query).json()
            np.testing.assert_array_equal(np.array([row["measured"] for row in served], np.float32), sent)


def verify_results(model, data, stream):
    engine = bundle.load(model)[1]
    state = engine.start()
    for path in sorted(data.glob(f"archive/s{stream}/*/rows/*.parquet")):
        table = pq.read_table(path)
        end = table["index"][-1].as_py() + 1
        cells = engine.step(state, rows_of(stream, state.next_row, end + engine.card.lookahead)).cells
        for name, own in zip(NAMES, cells.T, strict=True):
            assert table[f"{name}.health"].to_pylist() == HEALTHS[own["health"]].tolist(), (path, name)
        np.testing.assert_allclose(table["ch5.estimate"], cells["estimate"][:, 5], atol=1e-4 * np.nanstd(SIGNAL))


def await_revisions(url, streams):
    began = time.monotonic()
    with httpx.Client(base_url=f"{url}/v1/streams/", trust_env=False, timeout=60) as http:
        for stream in streams:
            since = http.get(f"s{stream}").json()["to"] - 1000
            while (
                http.get(f"s{stream}/channels/ch20/series", params={"from": since}).json()[0]["health"] == "unchecked"
            ):
                time.sleep(1)
    print(f"  revised {time.monotonic() - began:.0f} s after its end", flush=True)


def watch(title, processes, gateways, samples):
    """Run the gateways, and print what they cost. Returns whether memory was flat."""
    memory, began, spent = [], time.monotonic(), [-sum(process.cpu_times()[:4]) for process in processes]
    with ThreadPoolExecutor(len(gateways)) as pool:
        sending = [pool.submit(send, *gateway) for gateway in gateways]
        while wait(sending, 0.5).not_done:
            memory.append([process.memory_info().rss / 1e6 for process in processes])
    for gateway in sending:
        gateway.result()
    seconds, cpu = time.monotonic() - began, np.add(spent, [sum(process.cpu_times()[:4]) for process in processes])
    peaks = np.array([third.max(axis=0) for third in np.array_split(np.array(memory), 3)])
    print(f"{title}: {seconds:.0f} s, {cpu.sum() / samples * 1e9:.0f} ns of CPU a sample")
    for name, thirds, used in zip(("service", "Redis"), peaks.T, cpu, strict=True):
        print(f"  {name}: {used / seconds:.3f} cores; peak MB in each third {thirds.round()}", flush=True)
    return (peaks[2] <= GROWTH * peaks[1]).all()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=32)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--hours", type=float, default=2, help="of each backlog, which takes 2.5 GB of disk an hour")
    parser.add_argument("--retention", default="120")
    parser.add_argument("--model", type=Path, help="a bundle of this structure (default: train one)")
    options = parser.parse_args()
    live, backlog = round(options.minutes * 60 * RATE_HZ), round(options.hours * 3600 * RATE_HZ)
    streams, flat = range(options.streams), True
    phases = [
        ("live", 0, live, HALVES),
        ("one gateway away", live, live + backlog, HALVES[:1]),
        ("its backlog", live, live + backlog, HALVES[1:]),
        ("a backlog from both", live + backlog, live + 2 * backlog, HALVES),
    ]
    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder, "data"), options.model or wide_model(Path(folder))
        with service("--models", model, "--data", data, "--retention", options.retention) as (url, processes):
            for stream in streams:
                Client(url).call("PUT", f"s{stream}", {"model": model.name})
            for title, start, stop, halves in [phase for phase in phases if phase[1] < phase[2]]:
                gateways = [(url, s, half, start, stop, title == "live") for s in streams for half in halves]
                flat &= watch(title, processes, gateways, len(gateways) * (stop - start) * CHANNELS / 2)
                if title == "its backlog":
                    await_revisions(url, streams)
                if HALVES[1] in halves:
                    time.sleep(min(float(options.retention), 60) + 20)  # Until the last files are written.
                    for stream in streams:
                        verify(url, data, stream, start, stop)
                    for stream in streams[::8]:
                        verify_results(model, data, stream)
                    files = list(data.glob("archive/*/*/rows/*.parquet"))
                    rows = sum(pq.read_metadata(file).num_rows for file in files)
                    size = sum(file.stat().st_size for file in files) / rows / CHANNELS
                    print(f"  every row is there once; {rows} are in {len(files)} files, {size:.1f} bytes a sample")
    sys.exit(0 if flat else "Memory was not flat.")


if __name__ == "__main__":
    main()
