"""How far each channel is from what the others imply, over one step of the grid."""

from typing import NamedTuple

import numpy as np

from vsensor.core.filters import Filter, Windows
from vsensor.core.offsets import STEP
from vsensor.engine.results import Flags, Floats, Integers
from vsensor.models.card import Filters

# Half of a step's rows are compared, at no even spacing, which would hide some frequencies.
PROBES = np.array([row + bin(row).count("1") % 2 for row in range(0, STEP, 2)])


class Comparison(NamedTuple):
    """Of standardised signals, by the expert that suits each step best. Arrays are (step, ..., channel)."""

    own: Floats  # (step, probe, channel)
    implied: Floats
    expert: Integers  # (step,)
    swings: Floats  # (2, step, channel): the variance of their difference, and the part of it that is a wrong gain.
    shift: Floats  # Its mean.
    mean: Floats  # Of `own`.
    power: Floats  # The variance of `implied`.
    level: Floats  # How strong the motion about each channel is, as a variance.

    def of(self, steps: Integers | slice) -> "Comparison":
        own, implied, expert, swings, *rest = self
        return Comparison(own[steps], implied[steps], expert[steps], swings[:, steps], *(part[steps] for part in rest))


def compare(settings: Filters, found: Filter, windows: Windows, starts: Integers, witnesses: Flags) -> Comparison:
    """The steps at rows `starts`. The `witnesses`' errors choose the expert."""
    rows, each = starts + PROBES[:, None], np.arange(len(starts))  # NumPy sums quickest along the first axis.
    own = windows.signals.take(rows, 0)
    outputs = windows.apply(rows.ravel() - settings.history, found.weights).reshape(*rows.shape, -1, own.shape[2])
    swings, shifts = _moments(own[:, :, None] - outputs)
    if outputs.shape[2] == 1:
        expert, implied = np.zeros(len(starts), int), outputs[:, :, 0]
    else:
        expert = (np.log(swings + 1e-30) @ witnesses).argmin(axis=1)
        implied = outputs[:, each, expert]
    swing, power, (own_power, mean) = swings[each, expert], _moments(implied)[0] + 1e-30, _moments(own)
    by_gain = np.square(own_power - power - swing) / (4 * power)  # The law of cosines.
    level, both = (power + own_power @ found.shares) / 2, np.array([swing, by_gain])
    return Comparison(
        own.swapaxes(0, 1), implied.swapaxes(0, 1), expert, both, shifts[each, expert], mean, power, level
    )


def _moments(values: Floats) -> tuple[Floats, Floats]:
    """The variance and the mean along the first axis. NumPy's own are slow on small arrays."""
    mean = np.add.reduce(values) / len(values)
    return np.add.reduce(np.square(values - mean)) / len(values), mean
