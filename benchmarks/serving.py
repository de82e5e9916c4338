"""The service beside its peers: CPU time a frame, of all server processes, with one channel failed.

The builds take turns, and every reply is checked against the engine run over the whole record. A turn is too short for
a file of the archive to be written, so that is timed apart, and added. Exits with 1 if a target is missed.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import uvloop

from builds import BUILDS, Case, server, windows
from harness import COMMAND, spread
from load import archiving, drive
from vsensor.models import bundle
from vsensor.models.sessions import open_graph
from vsensor.settings import SHIPPED_MODELS
from vsensor_training.structures.catalogue import simulate

TARGETS, INTERFACES, TAIL_MS = {"Triton": 2, "plain": 20}, 3, 10
BEAM, OURS = SHIPPED_MODELS / "beam", "binary socket"
PARTS = ["targets", "sizes", "kinds", "channels"]
missed = []


def case_of(model, signals, failed, rows):
    engine, samples = bundle.load(model)[1], np.resize(signals, (rows, signals.shape[1]))
    samples[:, column := engine.card.names.index(failed)] = np.nan
    return Case(model, engine.card, samples, failed, engine.run_record(samples).value[:, column])


def messages(name, case, rows):
    return [BUILDS[name].encode(case, at, rows) for at in range(0, len(case.samples), rows)]


def compare(model, signals, failed, names, streams, sizes, turns, seconds):
    """Prints a table for each size. Yields the size, the median costs, the highest loads, and the running servers."""
    with ExitStack() as stack:
        running = {
            kind: stack.enter_context(server(kind, model, streams)) for kind in {BUILDS[n].server for n in names}
        }
        a_row = archiving(running["vsensor"], case_of(model, signals, failed, len(signals)), min(turns, 3))
        for rows in sizes:
            found, trials = {name: [] for name in names}, {}
            for turn in range(turns + 1):  # The first warms up, and finds how many frames take the time.
                for name in names:
                    case = trials.get(name) or case_of(model, signals, failed, rows * (4 + 64 // streams))
                    build = BUILDS[name]
                    cost, load, _ = uvloop.run(
                        drive(build, running[build.server], case, streams, messages(name, case, rows))
                    )
                    if turn:
                        found[name].append((cost * 1e6, load))
                    else:
                        frames = min(max(round(seconds * load / streams), 4), 60_000 // rows)
                        trials[name] = case_of(model, signals, failed, rows * frames)
            archive = rows * statistics.median(a_row) * 1e6
            costs = {n: [cost + archive * (BUILDS[n].server == "vsensor") for cost, _ in found[n]] for n in names}
            medians = {name: statistics.median(some) for name, some in costs.items()}
            print(f"\n{model.name}, {streams} streams, {rows} rows; ours include {archive:,.0f} us for the archive")
            for name in names:
                print(f"  {name:15}{spread(costs[name]):>30} us{medians[name] / medians[OURS]:7.2f}x", flush=True)
            yield rows, medians, statistics.median(load for _, load in found[OURS]), running


def bare_inference(case, rows):
    graph, batch = (
        open_graph((BEAM / "network-0.onnx").read_bytes()),
        windows(case, len(case.samples) // 2, rows).repeat(32, axis=0),
    )
    graph(batch)
    began = time.thread_time()
    for _ in range(100):
        graph(batch)
    return (time.thread_time() - began) / 100 / 32 * 1e6


def targets(beam, options):
    for rows, costs, load, running in compare(BEAM, beam, "loc06", BUILDS, 32, [20, 200], options.turns, 2):
        case = case_of(BEAM, beam, "loc06", rows * round(load / 2 / 32 * 4))
        print(f"  the limit: the echo, and {bare_inference(case, rows):.0f} us of bare inference in batches of 32")
        for streams, period in ((32, 32 / (load / 2)), (1, 0.02)):
            sent = messages(OURS, case, rows)
            turns = [drive(BUILDS[OURS], running["vsensor"], case, streams, sent, period) for _ in range(options.turns)]
            middles, tails = 1000 * np.array([np.percentile(uvloop.run(turn)[2], [50, 99]) for turn in turns]).T
            title = f"{streams} at {streams / period:.0f} frames a second"
            print(f"  {title} wait {spread(middles, 1)} ms, and at p99 {spread(tails, 1)}")
            missed.extend([f"p99 of {streams} at {rows} rows"] * int(np.median(tails) > TAIL_MS))
        missed.extend(f"{name} at {rows} rows" for name, times in TARGETS.items() if costs[name] < times * costs[OURS])
        ours = (name for name in BUILDS if BUILDS[name].server == "vsensor")
        missed.extend(f"{name} at {rows} rows" for name in ours if costs[name] > INTERFACES * costs[OURS])


def trained(folder, name, kind, signals, names, rate_hz):
    np.savez(folder / "r.npz", data=signals, channels=names, fs=rate_hz)
    command = [*COMMAND, "train", folder / "r.npz", "--out", folder / name, "--kind", kind]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return folder / name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--turns", type=int, default=5, help="of the targets; the other parts have three")
    options, beam = parser.parse_args(), next(simulate("beam", seed=2))
    print("CPU microseconds a frame: the median (lowest to highest), and its ratio to our binary socket's")
    if "targets" in options.parts:
        targets(beam.data, options)
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        if "sizes" in options.parts:
            runs += [
                (BEAM, beam.data, "loc06", [OURS, "Triton"], streams, [1, 20, 200, 2000]) for streams in (1, 32, 256)
            ]
        if "kinds" in options.parts:
            runs.append((SHIPPED_MODELS / "frame", next(simulate("frame", seed=2)).data, "CU_3", [OURS], 32, [20, 200]))
            for kind in ("linear", "adaptive"):
                model = trained(
                    Path(scratch), kind, kind, next(simulate("beam", seed=3)).data, beam.names, beam.rate_hz
                )
                runs.append((model, beam.data, "loc06", [OURS], 32, [20, 200]))
        for width in (24, 240) if "channels" in options.parts else ():
            rng = np.random.default_rng(0)
            signals = np.float32(
                beam.data @ rng.normal(size=(7, width)) + 0.1 * rng.normal(size=(len(beam.data), width))
            )
            model = trained(Path(scratch), f"{width}-channels", "linear", signals, list(map(str, range(width))), 200)
            runs.append((model, signals, "5", [OURS], 32, [20]))
        for run in runs:
            list(compare(*run, 3, 1))
    sys.exit(f"Missed: {', '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
