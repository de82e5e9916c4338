"""What the benchmarks share: a running service, and a model of training.py's structure."""

import re
import statistics
import subprocess
import sys
from contextlib import contextmanager

import psutil

from training import save

COMMAND = [sys.executable, "-m", "vsensor"]


def wide_model(folder):
    save(folder / "r.npz", 10)
    subprocess.run(
        [*COMMAND, "train", folder / "r.npz", "--out", folder / "model"], check=True, stdout=subprocess.DEVNULL
    )
    return folder / "model"


@contextmanager
def service(*options):
    """Yields its URL, and its process and its Redis's."""
    command = [*COMMAND, "serve", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, parent = re.search(r"http://[\d.:]+", process.stdout.readline())[0], psutil.Process(process.pid)
            yield url, [parent, *parent.children()]
        finally:
            process.terminate()


def spread(found, decimals=0):
    low, median, high = (f"{pick(found):,.{decimals}f}" for pick in (min, statistics.median, max))
    return f"{median} ({low} to {high})"
