"""Synthetic earthquakes."""

import numpy as np
from scipy import signal

from vsensor.engine.results import Floats

_RATE_HZ, _ROWS = 100, 4000


def synthetic_motion(rng: np.random.Generator) -> tuple[Floats, float]:
    """40 s of ground acceleration in g, and its step in seconds.

    White noise through a Kanai-Tajimi soil filter and a high-pass filter, under an envelope that rises and
    decays. The soil, the time of the peak and the peak itself (0.2 to 0.8 g) are drawn anew each time.
    """
    omega, zeta = 2 * np.pi * rng.uniform(1.5, 4), rng.uniform(0.3, 0.7)
    soil = signal.bilinear([2 * zeta * omega, omega**2], [1, 2 * zeta * omega, omega**2], _RATE_HZ)
    shaking = signal.lfilter(*soil, rng.standard_normal(_ROWS))
    shaking = signal.sosfilt(signal.butter(2, 0.25, "highpass", fs=_RATE_HZ, output="sos"), shaking)
    age = np.arange(_ROWS) / _RATE_HZ / rng.uniform(3, 7)
    shaking *= age**2 * np.exp(-2 * age)
    return shaking * rng.uniform(0.2, 0.8) / np.abs(shaking).max(), 1 / _RATE_HZ
