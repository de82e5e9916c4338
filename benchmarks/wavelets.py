"""The wavelet bands of one `cwt-cnn` window: ours beside ssqueezepy's transform of the same samples, on one core.

Tuned, ssqueezepy has a cached wavelet and no padding. Both are checked against the direct convolution. Exits with 1
unless a batch of ours is TARGET times cheaper than its best figure.
"""

import os

os.environ |= {"OPENBLAS_NUM_THREADS": "1", "SSQ_PARALLEL": "0"}

import statistics
import sys
import time

import numpy as np
import ssqueezepy
from numpy.lib.stride_tricks import sliding_window_view

from harness import spread
from vsensor.engine.wavelets import WINDOW, morse_kernels, wavelet_maps
from vsensor.models.card import Wavelet

bytes(30 * 2**20)  # Once glibc has freed so large a block it keeps smaller ones, so neither pays for page faults.
TARGET, RATE_HZ, BATCH = 100, 100, 32
WAVELET = Wavelet(low_hz=1, high_hz=10, past=476, future=16)
LENGTH = WAVELET.past + WINDOW + WAVELET.future  # 512, which suits an FFT.
SIGNALS = np.random.default_rng(0).normal(size=(BATCH, LENGTH, 2)).astype(np.float32)
MORSE = ssqueezepy.Wavelet(("gmw", {"beta": 20, "gamma": 3, "norm": "bandpass", "dtype": "float32"}))
SCALES = ((20 / 3) ** (1 / 3) * RATE_HZ / (2 * np.pi * np.geomspace(1, 10, 110)))[::-1].astype(np.float32)


def banded(magnitudes):
    """(window, row, frequency) to (window, row, band)."""
    return magnitudes[..., :108].reshape(*magnitudes.shape[:2], 18, 6).mean(axis=3)


def ours(count):
    return wavelet_maps(WAVELET, RATE_HZ, SIGNALS.reshape(-1, 2), np.arange(count) * SIGNALS.shape[1] + WAVELET.past)[
        ..., 2:
    ]


def theirs(count, first=WAVELET.past):
    found = ssqueezepy.cwt(SIGNALS[:count, :, 0], MORSE, scales=SCALES, padtype=None, cache_wavelet=True)[0]
    return banded(np.abs(found[:, ::-1, first : first + WINDOW]).swapaxes(1, 2))


def untuned(count):
    return ssqueezepy.cwt(SIGNALS[:count, :, 0], ("gmw", {"beta": 20, "gamma": 3, "norm": "bandpass"}), scales=SCALES)


def direct(wavelet):
    windows = sliding_window_view(SIGNALS[..., 0], wavelet.past + 1 + wavelet.future, axis=1)
    return banded(np.abs(windows @ morse_kernels(wavelet, RATE_HZ)))


np.testing.assert_allclose(ours(BATCH), direct(WAVELET), atol=1e-5)
# At a window's end its transform wraps round, where ours is cut. So its numbers are checked in the middle.
middle = direct(WAVELET.model_copy(update={"past": 246, "future": 246}))
np.testing.assert_allclose(theirs(BATCH, 246)[..., 6:], middle[..., 6:], atol=2e-3)

BUILDS = {
    "ssqueezepy, by default": (untuned, 1),
    "ssqueezepy, tuned": (theirs, 1),
    "ssqueezepy, tuned, a batch": (theirs, BATCH),
    "vsensor": (ours, 1),
    "vsensor, a batch": (ours, BATCH),
}
costs = {title: [] for title in BUILDS}
for _ in range(9):
    for title, (build, count) in BUILDS.items():
        began, calls = time.process_time(), 0
        while time.process_time() - began < 0.2:
            build(count)
            calls += 1
        costs[title].append((time.process_time() - began) / calls / count * 1e6)
ratios = {
    title: statistics.median(found) / statistics.median(costs["vsensor, a batch"]) for title, found in costs.items()
}
for title, found in costs.items():
    print(f"{title:28}{spread(found, 1):28} us a window: {ratios[title]:.1f} times our batch")
sys.exit(0 if min(ratio for title, ratio in ratios.items() if "ssq" in title) >= TARGET else "The target was missed.")
