"""How often and how soon each fault is found: python benchmarks/detection.py BUNDLE TEST_FOLDER [BUNDLE FOLDER]...

Each fault is put into every channel of every test recording in turn, from the row by which a fifth of the channel's
energy has passed. Clipping is of the largest 3% of samples, throughout. Faults that only neighbours can show are tried
where the bundle's held-out NRMSE is at most 0.3. A fault is found if half of its samples are marked (for a dead
sensor, nine in ten replaced), no other channel is replaced, and no other is marked for a fifth of the time.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from vsensor.engine.results import ALERTS, MEASURED, OK
from vsensor.models.bundle import load
from vsensor.recordings import read

DEAD = ("missing", "stuck", "clipped", "marker")
PREDICTABLE = 0.3


def faults(signal, rng):
    """Each fault's name, and the signal as it reads from the fault's first row on."""
    centre, size = np.median(signal), signal.std()
    motion, rows = signal - centre, np.arange(len(signal))
    first = np.searchsorted(np.cumsum(motion**2), np.sum(motion**2) / 5)
    rail = np.quantile(np.abs(motion), 0.97)
    # A mount that has worked loose passes the motion through a resonance of its own, here at the strongest frequency.
    turn = max(np.abs(np.fft.rfft(np.diff(motion))).argmax() * 2 * np.pi / len(signal), 0.05)
    mount = [1, -2 * np.exp(-turn / 4) * np.cos(turn), np.exp(-turn / 2)]
    readings = {
        "missing": np.nan,
        "stuck": signal[first - 1],
        "marker": np.where(rows % 500 < 5, -7999, signal),
        "jump": signal + 1000 * np.abs(motion).max() * (rows % 500 < 5),
        "gain 0.4": centre + 0.4 * motion,
        "gain 0.8": centre + 0.8 * motion,
        "polarity": centre - motion,
        "bias": signal + 2 * size,
        "drift": signal + 8 * size * (rows - first) / (len(signal) - first),
        "noise": signal + size * rng.standard_normal(len(signal)),
        "loose mount": centre + lfilter([sum(mount)], mount, motion),
    }
    yield "clipped", signal.clip(centre - rail, centre + rail)
    for name, reading in readings.items():
        yield name, np.where(rows >= first, reading, signal).astype(np.float32)


def main():
    rng, delays, tries = np.random.default_rng(0), defaultdict(list), defaultdict(int)
    for bundle, folder in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        engine = load(Path(bundle))[1]
        for path in sorted(Path(folder).glob("*.npz")):
            samples = read(path).data
            healthy = engine.run_record(samples)
            alerts = dict(zip(ALERTS, healthy.findings[:, -len(ALERTS) :].mean(axis=0).round(3).tolist(), strict=True))
            print(f"{path.name}, healthy: {(healthy.cells['health'] != OK).mean():.2%} marked, {alerts}", flush=True)
            for column, score in enumerate(engine.card.scores.values()):
                for name, reading in faults(samples[:, column], rng):
                    if name in (*DEAD, "jump") or (score.nrmse or 1) <= PREDICTABLE:
                        tries[name] += 1
                        delays[name] += trial(engine, samples, column, reading, name in DEAD)
    print("fault        found      delay in rows: median, nine in ten")
    for name, count in tries.items():
        median, most = np.quantile(delays[name] or [np.nan], [0.5, 0.9])
        print(f"{name:12} {len(delays[name]):3} of {count:3} {median:6.0f} {most:6.0f}")


def trial(engine, samples, column, reading, dead):
    """The wrong samples before the first that is marked, in a list, or an empty list if the fault is not found."""
    faulty = samples.copy()
    faulty[:, column] = reading
    cells = engine.run_record(faulty).cells[reading != samples[:, column]]
    replaced, marked = cells["source"] != MEASURED, cells["health"] != OK
    own = (replaced if dead else marked)[:, column]
    wronged = np.delete(replaced, column, axis=1).any() or np.delete(marked, column, axis=1).mean(axis=0).max() >= 0.2
    return [own.argmax()] if own.mean() >= (0.9 if dead else 0.5) and not wronged else []


if __name__ == "__main__":
    main()
