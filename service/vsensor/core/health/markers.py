"""Values that no sensor measured: those outside a declared range, and loggers' markers."""

from collections.abc import Sequence

import numpy as np

from vsensor.core.health.scan import CONTEXT
from vsensor.core.windows import some, tiled, window_extremes
from vsensor.engine.results import Flags, Floats
from vsensor.models.card import Sensor

LARGEST = 1e20  # SCPI instruments send 9.9e37 for an overload, and other loggers float32's largest number.
_SIZES = np.array([999, 999.25, 6999, 7999, 9999, 99_999, 999_999, 1_000_000], np.float32)


def limits(ranges: Sequence[tuple[float, float] | None]) -> Floats:
    """(2, channel): the lowest and highest valid sample."""
    return np.array([valid or (-LARGEST, LARGEST) for valid in ranges]).clip(-LARGEST, LARGEST).T.astype(np.float32)


def looks_like_marker(samples: Floats) -> Flags:
    sizes = np.abs(samples)
    found: Flags = sizes >= _SIZES[0]
    if found.any():
        found[found] = np.isin(sizes[found], _SIZES)
    return found


class Markers:
    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self._low, self._high = limits([sensor.valid for sensor in sensors])
        self._seen = np.array([(sensor.low, sensor.high) for sensor in sensors]).T
        self._quanta = np.array([sensor.quantum for sensor in sensors])
        self._harmless = min(_SIZES[0], -self._low.max(), self._high.min())

    def __call__(self, samples: Floats) -> Flags | None:
        """Which rows of (block, CONTEXT + rows, channel), after the context, are absurd. None if plainly none is.

        A signal in counts may pass through -7999 honestly. So such a value is a marker only far from the samples
        before it, or, if there are none, from those of training.
        """
        new = samples[:, CONTEXT:]
        if not some(np.abs(new) >= self._harmless):
            return None
        absurd: Flags = (new < tiled(self._low, new.shape[1])) | (new > tiled(self._high, new.shape[1]))
        likely = looks_like_marker(new)
        if likely.any():
            believed = (samples >= self._low) & (samples <= self._high) & ~looks_like_marker(samples)
            high, low = window_extremes(np.where(believed, samples, np.nan)[:, 2:-1], CONTEXT - 2)
            low, high = np.where(np.isnan(low), self._seen[:, None, None], [low, high])
            room = high - low + 4 * self._quanta
            absurd |= likely & ((new < low - room) | (new > high + room))
        return absurd
