"""What the linear structures share: modal superposition, and the papers' low-pass filter."""

import numpy as np
from scipy import signal

from vsensor.engine.results import Floats

MARGIN = 500  # Rows simulated and dropped at each end, where a filter that runs both ways would ring.


def modal_accelerations(forces: Floats, omegas: Floats, dampings: Floats, rate_hz: float, method: str) -> Floats:
    """Solve q'' + 2 zeta omega q' + omega^2 q = force from rest, for q''. Both are (time, mode).

    `method` is "bilinear", which is Newmark's average acceleration (gamma 1/2, beta 1/4), or "foh", which is
    exact for a force that is linear between samples.
    """
    columns = []
    for force, omega, zeta in zip(forces.T, omegas / rate_hz, dampings, strict=True):
        numerator, denominator, _ = signal.cont2discrete(([1, 0, 0], [1, 2 * zeta * omega, omega**2]), 1, method)
        columns.append(signal.lfilter(numerator[0], denominator, force))
    return np.array(columns).T


def low_pass(samples: Floats, cutoff_hz: float, rate_hz: float) -> Floats:
    """An eighth-order Butterworth filter along time, run both ways so that it shifts no phase."""
    filtered: Floats = signal.sosfiltfilt(signal.butter(8, cutoff_hz, fs=rate_hz, output="sos"), samples, axis=0)
    return filtered
