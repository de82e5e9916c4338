"""How long a dashboard waits for a year of 24 channels at 200 Hz, and what the archive takes of each sample.

A year's rows would fill 600 GB. So one real hour is sent and archived, and its last whole files, of rows and of each
level of rollups, are copied or linked into the places of a year's. The service then restores the stream from that
archive. Exits with 1 if a target is missed.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import pyarrow.parquet as pq

from harness import service, spread, wide_model
from soak import NAMES, RATE_HZ, rows_of
from vsensor.client import Client, Gateway
from vsensor.settings import Retention
from vsensor.storage.archive.description import descriptions
from vsensor.storage.archive.folder import Folder
from vsensor.storage.archive.rollups import FINEST, SIZES, Rollup, Rollups

TARGET_S, TARGET_BYTES, HOUR, START_MS = 1, 5, 3600 * RATE_HZ, 1_700_000_000_000


def send_an_hour(model, data):
    with service("--models", model, "--data", data) as (url, _):
        Client(url).call("PUT", "s", {"model": model.name})
        with Gateway(Client(url), "s", NAMES, ahead=2) as gateway:
            for at in range(0, HOUR, 2000):
                gateway.send(rows_of(0, at, at + 2000), at, START_MS + at * 1000 / RATE_HZ)
    rows = sum(pq.read_metadata(path).num_rows for path in data.glob("archive/s/*/rows/*"))
    sizes = {
        kind: sum(path.stat().st_size for path in data.glob(f"archive/s/*/{kind}/*")) for kind in ("rows", "rollups")
    }
    return {kind: size / rows / len(NAMES) for kind, size in sizes.items()}


def stretch_to_a_year(data):
    """Every file of rollups that a query of the whole year could choose is a real one, of the real size."""
    folder = Folder(data / "archive", data / "models", Retention(3600, 256))
    (found,) = descriptions(folder, "s")
    stream, size = found.stream, found.segment_rows
    end = 365 * 24 * HOUR // size * size
    rollups, sources = Rollups(folder, stream, size), [folder.rows_file(stream, size * n) for n in range(4)]
    pattern = rollups.read(FINEST, size).summaries
    for first in range(4 * size, end, size):
        (path := folder.rows_file(stream, first)).unlink(missing_ok=True)
        os.link(sources[first // size % 4], path)
    for level in SIZES:
        span = rollups.span(level)
        firsts = range(0, end - span + 1, span)
        for first in firsts if level == SIZES[-1] else [*firsts[:32], *firsts[-32:]]:
            summaries = pattern.take(range(span // level), axis=1, mode="wrap")
            segments = len(range(first - first % size, first + span, size))
            rollups._write(level, first, first, Rollup(summaries, segments))
    cursor = found.cursor.copy()
    cursor.final, cursor.ends = end, [end] * len(NAMES)
    found.model_copy(update={"cursor": cursor, "pending": bytes(4 * len(NAMES))}).write(folder)
    return end // size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a bundle of training.py's structure (default: train one)")
    with tempfile.TemporaryDirectory() as scratch:
        data, model = Path(scratch, "data"), parser.parse_args().model or wide_model(Path(scratch))
        sizes = send_an_hour(model, data)
        print(
            f"Bytes a sample, with one channel failed: {sizes['rows']:.2f} of rows, {sizes['rollups']:.2f} of rollups"
        )
        print(f"A year has {stretch_to_a_year(data):,} files of rows.")
        shutil.rmtree(data / "redis")
        with service("--models", model, "--data", data) as (url, _), httpx.Client(trust_env=False, timeout=60) as http:
            about, waits = http.get(f"{url}/v1/streams/s").json(), []
            for name in NAMES[:12]:  # No channel's summaries are in memory yet.
                began = time.perf_counter()
                rows = http.get(f"{url}/v1/streams/s/channels/{name}/series", params={"from": START_MS}).json()
                waits.append(time.perf_counter() - began)
                assert len(rows) > 1000 and sum(row["rows"] for row in rows) == about["final"]
                assert np.isfinite([row["max"] for row in rows]).all() and "missing" not in {r["source"] for r in rows}
    print(f"A year in {len(rows)} points: {spread(waits, 2)} s; the first took {waits[0]:.2f}")
    sys.exit(0 if np.median(waits) < TARGET_S and sizes["rows"] <= TARGET_BYTES else "A target was missed.")


if __name__ == "__main__":
    main()
