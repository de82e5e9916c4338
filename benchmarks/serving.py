"""The service beside its peers: CPU time a frame, of all server processes, with one channel failed.

The builds take turns, and every reply is checked against the engine run over the whole record. A turn is too short for
a file of the archive to be written, so that is timed apart, and added. Exits with 1 if a target is missed.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import uvloop

from builds import BUILDS, SERVICES, Case, server
from harness import COMMAND, spread
from load import archiving, drive
from training import RATE_HZ, record
from vsensor.models import bundle
from vsensor.settings import SHIPPED_MODELS
from vsensor_training.structures.catalogue import simulate

OURS, TAIL_MS, TURN_S = "binary socket", 15, 2
INTERFACES = ["JSON socket", "binary REST", "JSON REST", "line protocol"]


@dataclass
class Trial:
    rows: int
    targets: dict = field(default_factory=dict)  # By peer, how many times cheaper we should be.
    others: list = field(default_factory=list)  # Builds that are timed too.
    is_paced: bool = False  # Whether frames come in real time, and not as fast as they are answered.
    has_dropouts: bool = False  # Whether other channels keep failing and recovering.


@dataclass
class Workload:
    bundle: Path
    signals: np.ndarray
    failed: str
    trials: list
    streams: int = 32
    has_own_models: bool = True
    archives: dict = field(default_factory=dict)  # The archive's seconds a frame, by the server and the rows.


def copies(workload, folder):
    """Bundles that differ in their versions alone, so that no two streams share weights in memory."""
    loaded = bundle.load(workload.bundle)[0]
    names = [f"m{number:02}" for number in range(workload.streams if workload.has_own_models else 1)]
    for seed, name in enumerate(names):
        replace(loaded, card=loaded.card.model_copy(update={"seed": seed})).save(folder / name, lambda _: "")
    return names


def case_of(workload, models, trial, rows):
    engine, samples = bundle.load(workload.bundle)[1], np.resize(workload.signals, (rows, workload.signals.shape[1]))
    samples[:, column := engine.card.names.index(workload.failed)] = np.nan
    rng = np.random.default_rng(rows)
    for at in range(0, rows, 100) if trial.has_dropouts else ():
        samples[at : at + rng.integers(1, 200), rng.integers(samples.shape[1])] = np.nan
    return Case(models, engine.card, samples, workload.failed, engine.run_record(samples).value[:, column])


def measure(workload, models, trial, running, turns):
    """By build, each turn's CPU microseconds a frame and its 99th percentile of milliseconds to the reply."""
    names, streams, rows = [OURS, *trial.targets, *trial.others], workload.streams, trial.rows
    cases = dict.fromkeys(names, short := case_of(workload, models, trial, rows * (4 + 64 // streams)))
    whole = case_of(workload, models, replace(trial, has_dropouts=False), len(workload.signals))
    kinds = [kind for kind in SERVICES if kind in {BUILDS[name].server for name in names}]
    for kind in kinds:
        if (kind, rows) not in workload.archives:
            workload.archives[kind, rows] = archiving(running[kind], whole, rows)
    archives = {kind: workload.archives[kind, rows] for kind in kinds}
    found, period = {name: [] for name in names}, trial.is_paced * rows / short.card.rate_hz
    for turn in range(-2, turns):  # The first finds how many frames take the time, and the second solves their filters.
        for name in names:
            build, case = BUILDS[name], cases[name]
            messages = [build.encode(case, at, rows) for at in range(0, len(case.samples), rows)]
            cost, load, waits = uvloop.run(drive(build, running[build.server], case, streams, messages, period))
            if turn >= 0:
                found[name].append((1e6 * (cost + archives.get(build.server, 0)), 1e3 * np.percentile(waits, 99)))
            elif turn == -2:
                seconds = 5 * TURN_S if trial.is_paced else TURN_S
                frames = min(max(round(seconds * load / streams), 10), 50_000 // rows)
                cases[name] = case_of(workload, models, trial, rows * frames)
    print("  the archive's share:", ", ".join(f"{kind} {1e6 * cost:.0f} us" for kind, cost in archives.items()))
    return {name: tuple(zip(*some, strict=True)) for name, some in found.items()}


def run(title, workload, turns):
    """Prints a table for each trial, and yields the targets that are missed."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        models = copies(workload, folder)
        kinds = {BUILDS[name].server for trial in workload.trials for name in [OURS, *trial.targets, *trial.others]}
        running = {kind: stack.enter_context(server(kind, folder, workload.streams)) for kind in kinds}
        for trial in workload.trials:
            heading = (
                f"{title}, {trial.rows} rows" + ", in real time" * trial.is_paced + ", dropouts" * trial.has_dropouts
            )
            print(f"\n{heading}")
            found = measure(workload, models, trial, running, turns)
            ours, tails = found[OURS]
            for name, (costs, waits) in found.items():
                ratio = statistics.median(costs) / statistics.median(ours)
                tail = f"; p99 {spread(waits, 1)} ms" * trial.is_paced
                print(f"  {name:15}{spread(costs):>28} us{ratio:7.2f}x{tail}", flush=True)
                if ratio < trial.targets.get(name, 0):
                    yield f"{name} ({heading})"
            if trial.is_paced and statistics.median(tails) > TAIL_MS:
                yield f"the 99th percentile ({heading})"


def trained(folder, signals, rate_hz, kind):
    names = [f"ch{number}" for number in range(signals.shape[1])]
    np.savez(folder / "r.npz", data=signals, channels=names, fs=rate_hz)
    command = [*COMMAND, "train", folder / "r.npz", "--out", folder / "model", "--kind", kind]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return folder / "model"


def workload_of(part, structure, folder):
    if part in ("own", "interfaces"):
        if structure:
            model, signals = structure[0], np.float32(np.load(structure[1])["data"])
        else:
            model = trained(folder, signals := record(10), RATE_HZ, "adaptive")
        trials = [Trial(20, {"0.1.0": 10}), Trial(200, {"0.1.0": 10}), Trial(20, {"0.1.0": 6}, is_paced=True)]
        if part == "interfaces":
            trials = [
                *(Trial(rows, others=INTERFACES) for rows in (20, 200)),
                Trial(20, others=["0.1.0"], has_dropouts=True),
            ]
        return Workload(model, signals, bundle.load(model)[0].card.names[signals.shape[1] // 2], trials)

    beam, rng = next(simulate("beam", seed=2)).data, np.random.default_rng(0)
    if part == "66-channels":
        signals = np.float32(beam @ rng.normal(size=(7, 66)) + 0.1 * rng.normal(size=(len(beam), 66)))
        return Workload(trained(folder, signals, 200, "linear"), signals, "ch5", [Trial(20, others=["0.1.0"])])
    if part == "cwt-cnn":
        return Workload(
            SHIPPED_MODELS / "frame", next(simulate("frame", seed=2)).data, "CU_3", [Trial(20, others=["0.1.0"])]
        )
    trials, streams, has_own_models = {
        "own-network": ([Trial(20, {"Triton": 2})], 32, True),
        "one-network": (
            [Trial(20, {"Triton": 1.2}, ["plain", "echo"]), Trial(200, {"Triton": 0.75}, ["plain"])],
            32,
            False,
        ),
        "lone": ([Trial(20, {"Triton": 1.5})], 1, False),
    }[part]
    return Workload(SHIPPED_MODELS / "beam", beam, "loc06", trials, streams, has_own_models)


def main():
    parts = ["own", "own-network", "one-network", "lone", "interfaces", "66-channels", "cwt-cnn"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--turns", type=int, default=3)
    words = "for `own` and `interfaces`: a bundle, and an .npz file of its structure (default: training.py's)"
    parser.add_argument("--structure", nargs=2, type=Path, help=words)
    options, missed = parser.parse_args(), []
    print("CPU microseconds a frame: the median (lowest to highest), and its ratio to our binary socket's")
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            missed += run(part, workload_of(part, options.structure, Path(folder)), options.turns)
    sys.exit(f"Missed: {'; '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
