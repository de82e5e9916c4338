"""What the benchmarks share: a running service, and a model of training.py's structure."""

import io
import os
import re
import statistics
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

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


def release(folder):
    """The environment in which `COMMAND` is release 0.1.0, whose source is put into `folder`."""
    source = subprocess.check_output(["git", "archive", "3efd257"], cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(source)) as archive:
        archive.extractall(folder, filter="data")
    needs = "rainflow", "uvicorn==0.58.*"  # What it needs and the present release does not.
    install = [sys.executable, "-m", "pip", "install", "-qq", "--no-deps", "--target", folder / "needs", *needs]
    subprocess.run(install, check=True)
    paths = (str(folder / part) for part in ("service", "training", "needs"))
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
