"""`vsensor fill`, Parquet to Parquet, on training.py's 24 channels at 200 Hz with one of them dead.

Exits with 1 unless each length runs at SPEED times real time, and the longest takes no more memory than the shortest,
within the allocator's own MARGIN. Ten hours need 4 GB of disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import COMMAND, wide_model
from training import CHANNELS, RATE_HZ, record

SPEED, MARGIN = 500, 1.05


def write(path, hours):
    """In row groups of pyarrow's default size, as a user's file has them."""
    signal, rows = record(10), round(hours * 3600 * RATE_HZ)
    signal[:, 5] = np.nan
    times = np.datetime64("2024-05-31T14:00:00", "us") + np.arange(rows) * np.timedelta64(10**6 // RATE_HZ, "us")
    columns = {f"ch{n}": np.resize(signal[:, n], rows) for n in range(CHANNELS)}
    pq.write_table(pa.table({"time": times} | columns), path)


def measure(folder, model, hours):
    source, out = folder / "in.parquet", folder / "out.parquet"
    # In a child, since a process inherits its parent's peak.
    subprocess.run([sys.executable, __file__, "--write", source, "--hours", str(hours)], check=True)
    began = time.monotonic()
    with subprocess.Popen([*COMMAND, "fill", model, source, "--out", out], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds, peak = time.monotonic() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    assert status == 0 and pq.read_metadata(out).num_rows == pq.read_metadata(source).num_rows
    with pq.ParquetFile(out) as file:
        assert "virtual" in file.read_row_group(file.num_row_groups - 2, ["ch5.source"])[0].to_pylist()
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{hours:4g} h: {seconds:5.1f} s ({cpu:.1f} of CPU), {hours * 3600 / seconds:.0f} x real time, {peak:.0f} MB")
    return hours * 3600 / seconds, peak


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--hours", type=float, nargs="+", default=[1, 10])
parser.add_argument("--model", type=Path, help="a bundle of this structure (default: train one)")
parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
options = parser.parse_args()
if options.write:
    sys.exit(write(options.write, options.hours[0]))
with tempfile.TemporaryDirectory() as scratch:
    model = options.model or wide_model(Path(scratch))
    found = [measure(Path(scratch), model, hours) for hours in options.hours]
speeds, peaks = zip(*found, strict=True)
sys.exit(0 if min(speeds) >= SPEED and peaks[-1] <= MARGIN * peaks[0] else "A target was missed.")
