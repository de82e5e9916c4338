"""The engine beside that of release 0.1.0, in turns: alone on one stream, then in `fill` and `evaluate`.

The engine alone runs on the bundle and the recording that are given, with one channel dead. The commands run on an
hour of training.py's 24 channels. It needs the repository's history. Exits with 1 if a median misses its target.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from harness import COMMAND, release, spread, wide_model
from training import CHANNELS, RATE_HZ, record

TARGETS = {"20 rows": 20, "200 rows": 12, "fill": 3.5, "evaluate": 6}


def time_frames(bundle, recording):
    """CPU microseconds for a frame of each size, by whichever release is on the path."""
    samples = np.load(recording)["data"].astype(np.float32)
    samples[:, samples.shape[1] // 2] = np.nan
    run = _steps if Path(sys.modules["vsensor"].__path__[0], "engine").is_dir() else _tracks
    found = {}
    for rows in (20, 200):
        starts = range(0, len(samples) - rows, rows)
        frames = run(bundle, samples, rows, starts)
        frames()  # Solves the filters.
        began, count = time.process_time(), 0
        while time.process_time() - began < 1:
            frames()
            count += len(starts)
        found[f"{rows} rows"] = (time.process_time() - began) / count * 1e6
    return found


def _steps(bundle, samples, rows, starts):
    from vsensor.models.bundle import load

    engine = load(bundle)[1]

    def frames():
        state = engine.start()
        for start in starts:
            engine.step(state, samples[start : start + rows])

    return frames


def _tracks(bundle, samples, rows, starts):
    from vsensor.core.engine import Block, Track
    from vsensor.runtime.bundle import load

    engine = load(bundle)[1]
    padded, span = engine.record_block(samples).samples, engine.card.history + engine.card.lookahead

    def frames():
        memory = b""
        for start in starts:
            engine.run([track := Track([Block(start, padded[start : start + rows + span])], memory)])
            memory = track.memory

    return frames


def time_command(environment, *words):
    began = time.monotonic()
    subprocess.run([*COMMAND, *words], env=environment, check=True, capture_output=True)
    return time.monotonic() - began


def measure(environment, folder, commands):
    child = [sys.executable, __file__, "--child", options.bundle, options.recording]
    found = json.loads(subprocess.check_output(child, env=environment | {"OPENBLAS_NUM_THREADS": "1"}))
    if "fill" in commands:
        found["fill"] = time_command(
            environment, "fill", model, folder / "hour.npz", "--faulty", "ch5", "--out", folder / "out.parquet"
        )
    if "evaluate" in commands:
        found["evaluate"] = time_command(
            environment, "evaluate", model, folder / "hour.npz", "--report", folder / "report.html"
        )
    return found


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bundle", type=Path)
parser.add_argument("recording", type=Path, help="an .npz file of the bundle's structure")
parser.add_argument("--model", type=Path, help="a bundle of training.py's structure (default: train one)")
parser.add_argument("--commands", nargs="*", default=["fill", "evaluate"])
parser.add_argument("--turns", type=int, default=3)
parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
options = parser.parse_args()
if options.child:
    __import__("vsensor")
    sys.exit(print(json.dumps(time_frames(options.bundle, options.recording))))
with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    if options.commands:
        model = options.model or wide_model(folder)
        np.savez(
            folder / "hour.npz",
            data=np.tile(record(10), (6, 1)),
            channels=[f"ch{n}" for n in range(CHANNELS)],
            fs=RATE_HZ,
        )
    builds = release(folder / "release"), dict(os.environ)
    turns = [[measure(environment, folder, options.commands) for environment in builds] for _ in range(options.turns)]
met = True
for title in turns[0][0]:
    old, new = ([turn[build][title] for turn in turns] for build in range(2))
    ratios, unit = np.divide(old, new).tolist(), "µs" if "rows" in title else "s"
    print(
        f"{title:9} 0.1.0: {spread(old, 1)} {unit}; now: {spread(new, 1)}; {spread(ratios, 1)} x, of {TARGETS[title]}"
    )
    met &= statistics.median(ratios) >= TARGETS[title]
sys.exit(0 if met else "A target was missed.")
