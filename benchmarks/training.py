"""Time and peak memory of `vsensor train` with no options, on 24 channels at 200 Hz.

The structure has 60 lightly damped modes, so that a long history pays, and 2% noise. Exits with 1 if ten minutes
take longer than TARGET_S, or a hundred take more than TARGET_BYTES.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from vsensor_training.structures.modal import modal_accelerations

TARGET_S, TARGET_BYTES = 120, 2e9
RATE_HZ, CHANNELS, MODES = 200, 24, 60


def record(minutes):
    rng, rows = np.random.default_rng(0), minutes * 60 * RATE_HZ
    loads = rng.normal(size=(3, MODES))[np.arange(rows) // (50 * RATE_HZ) % 3]
    forces = loads * rng.normal(size=(rows, 1))
    omegas = 2 * np.pi * np.geomspace(1.5, 60, MODES)
    motion = modal_accelerations(forces, omegas, np.full(MODES, 0.01), RATE_HZ, "foh") @ rng.normal(
        size=(MODES, CHANNELS)
    )
    return (motion + 0.02 * motion.std() * rng.normal(size=motion.shape)).astype(np.float32)


def train(minutes):
    """Seconds and peak bytes."""
    with tempfile.TemporaryDirectory() as folder:
        # In a child, since a process inherits its parent's peak.
        subprocess.run([sys.executable, __file__, path := Path(folder, "r.npz"), str(minutes)], check=True)
        began = time.monotonic()
        command = [sys.executable, "-m", "vsensor", "train", path, "--out", Path(folder, "model")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            chosen = process.stdout.read().partition(";")[0]
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
    seconds, peak = time.monotonic() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{minutes:3} minutes: {seconds:4.0f} s, {peak / 1e9:.2f} GB. {chosen}", flush=True)
    return seconds, peak


def save(path, minutes):
    np.savez(path, data=record(minutes), channels=[f"ch{n}" for n in range(CHANNELS)], fs=RATE_HZ)


if __name__ == "__main__" and len(sys.argv) > 1:
    save(sys.argv[1], int(sys.argv[2]))
elif __name__ == "__main__":
    (seconds, _), (_, peak) = train(10), train(100)
    sys.exit(0 if seconds <= TARGET_S and peak <= TARGET_BYTES else "A target was missed.")
