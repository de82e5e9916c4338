"""An export of ten million rows in each form, from the archive and Redis, while another stream goes on live.

Exits with 1 unless each has exactly the samples that were sent, and adds under MOST_MB to the service. The peer is
pyarrow, reading the archive's files itself and writing their columns, which are fewer.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from harness import COMMAND, service, wide_model
from training import record
from vsensor.client import Client, Gateway
from vsensor.settings import SHIPPED_MODELS
from vsensor_training.structures.catalogue import simulate

MOST_MB, START_MS, FRAME_ROWS = 100, 1_717_164_000_000, 20_000


def sent(loop, start, stop):
    """No two turns of the loop are alike, so a row in the wrong place shows."""
    rows = np.arange(start, stop)
    return loop[rows % len(loop)] * np.float32(1 + rows // len(loop) * 1e-5)[:, None]


@contextmanager
def watched(client, process, names, loop):
    """Yields the service's memory and a live stream's seconds from frame to reply, as they are sampled."""
    memory, delays, done = [process.memory_info().rss], [], threading.Event()

    def live():
        with Gateway(client, "live", names, ahead=1) as gateway:
            index = gateway.stored()
            while not done.wait(0.05):
                began = time.monotonic()
                gateway.send(sent(loop, index, index + 20), index)
                delays.append(time.monotonic() - began)
                index += 20

    def sample():
        while not done.wait(0.005):
            memory.append(process.memory_info().rss)

    threads = [threading.Thread(target=work) for work in (live, sample)]
    for thread in threads:
        thread.start()
    try:
        yield memory, delays
    finally:
        done.set()
        for thread in threads:
            thread.join()


def check(path, names, loop, rows, rate_hz):
    columns, at = ["time", *(f"{name}.measured" for name in names)], 0
    if path.suffix == ".csv":
        kinds = {"time": pa.timestamp("us", "UTC")} | dict.fromkeys(columns[1:], pa.float32())
        convert = pa.csv.ConvertOptions(column_types=kinds, include_columns=columns)
        batches = pa.csv.open_csv(path, convert_options=convert)
    else:
        batches = pq.ParquetFile(path).iter_batches(columns=columns)
    for batch in batches:
        times, *samples = (column.to_numpy() for column in batch.columns)
        assert np.array_equal(np.transpose(samples), sent(loop, at, at + len(batch)))
        assert np.array_equal(times.view(int), START_MS * 1000 + np.arange(at, at + len(batch)) * 1e6 / rate_hz)
        at += len(batch)
    assert at == rows


def peer_seconds(files, out):
    began, writer = time.monotonic(), None
    for path in files:
        file = pq.ParquetFile(path)
        table = file.read([name for name in file.schema.names if not name.endswith(("index", ".sent", "_state"))])
        if writer is None:
            is_csv = out.suffix == ".csv"
            writer = pa.csv.CSVWriter(out, table.schema) if is_csv else pq.ParquetWriter(out, table.schema)
        writer.write_table(table)
    writer.close()
    return time.monotonic() - began


def archive_files(folder):
    return sorted(folder.glob("data/archive/long/*/rows/*"))


def archived_rows(folder):
    return sum(pq.read_metadata(file).num_rows for file in archive_files(folder))


def export(url, way, out):
    if way == "vsensor export":
        subprocess.run(
            [*COMMAND, "export", "--url", url, "--stream", "long", "--out", out], check=True, stdout=subprocess.DEVNULL
        )
        return
    with Client(url).download("long", "export", {"format": out.suffix[1:]}) as body, out.open("wb") as file:
        shutil.copyfileobj(body, file, 2**20)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=10_000_000)
parser.add_argument("--wide", action="store_true", help="training.py's 24 channels, which need 25 GB of disk, not 6")
options, added = parser.parse_args(), []
with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    model = wide_model(folder) if options.wide else SHIPPED_MODELS / "six-dof"
    loop = np.float32(record(10) if options.wide else next(simulate("six-dof", 1)).data)
    with service("--models", model, "--data", folder / "data") as (url, _):
        client = Client(url)
        client.call("PUT", "live", {"model": model.name})
        about = client.call("PUT", "long", {"model": model.name})
        names, rate_hz = [channel["name"] for channel in about["channels"]], about["rate_hz"]
        with Gateway(client, "long", names, ahead=4) as gateway:
            for at in range(0, options.rows + FRAME_ROWS, FRAME_ROWS):
                gateway.send(sent(loop, at, at + FRAME_ROWS), at, START_MS + at * 1000 / rate_hz)
        rows = client.call("GET", "long")["final"]
        while archived_rows(folder) < rows:  # Or the backlog's last files would be written during an export.
            time.sleep(1)

    for way, suffix in (("route", "csv"), ("route", "parquet"), ("vsensor export", "parquet")):
        out = folder / f"out.{suffix}"
        # A new process, whose memory is not that of the backlog. An export of one row makes it load pyarrow.
        with service("--models", model, "--data", folder / "data") as (url, (process, *_)):
            client = Client(url)
            with client.download("long", "export", {"format": "parquet", "to": START_MS, "channels": names[0]}) as body:
                body.read()
            with watched(client, process, names, loop) as (memory, delays):
                began = time.monotonic()
                export(url, way, out)
                seconds = time.monotonic() - began
        check(out, names, loop, rows, rate_hz)
        peer = peer_seconds(archive_files(folder), out)
        out.unlink()
        added.append((max(memory) - memory[0]) / 1e6)
        median, slow = np.percentile(delays, [50, 99]) * 1000
        print(
            f"{way}, {suffix}: {rows:,} rows of {len(names)} channels in {seconds:.0f} s, {peer / seconds:.2f} x the "
            f"peer's rate, {added[-1]:.0f} MB more. Live frames took {median:.0f} ms, and {slow:.0f} ms at p99.",
            flush=True,
        )
sys.exit(0 if max(added) < MOST_MB else "A target was missed.")
