"""Sensors that read a looped recording, and break on request."""

from collections.abc import Mapping

import numpy as np

from vsensor.engine.results import Floats

_GAIN, _DRIFT_ROWS, _MOST_DRIFT = 0.4, 400, 5  # The drift is a standard deviation in that many rows.


class Sensors:
    def __init__(self, loop: Floats) -> None:
        self._loop, self._std = loop, loop.std(axis=0)
        self._since: dict[tuple[int, str], int] = {}

    def read(self, start: int, stop: int, faults: Mapping[int, str]) -> Floats:
        """(row, channel) samples. `faults` is by column, and one begins at the first read that has it."""
        rows = np.arange(start, stop)
        samples: Floats = self._loop[rows % len(self._loop)]
        self._since = {fault: self._since.get(fault, start) for fault in faults.items()}
        for (column, fault), since in self._since.items():
            truth, std = samples[:, column], self._std[column]
            samples[:, column] = {
                "cut": np.nan,
                "stuck": self._loop[since % len(self._loop), column],
                "clipped": truth.clip(-std, std),
                "gain": _GAIN * truth,
                "drift": truth + std * np.minimum((rows - since) / _DRIFT_ROWS, _MOST_DRIFT),
            }[fault]
        return samples
