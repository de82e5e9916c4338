"""Following each channel's offset while it is healthy, and saying how much of it is unknown once it is not.

An estimate is offset + filter(references - centres). Arrays are (block, channel), or (block, expert, channel).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vsensor.engine.results import Flags, Floats, Integers
from vsensor.models.card import Drift, ErrorModel, Filters

STEP = 64  # The rows in a step of the grid on which a stream's memory is updated.
Memory = NDArray[np.void]

USUAL_STEPS = 2048  # An offset's usual value is its mean over this long.
_AGES = 48  # Doublings of a step that a table of drift covers.


def record(**fields: ArrayLike) -> Memory:
    """One stream's memory, or a part of it, from its fields' first values."""
    arrays = {name: np.asarray(value) for name, value in fields.items()}
    fresh = np.zeros((), np.dtype([(name, array.dtype, array.shape) for name, array in arrays.items()], align=True))
    for name, array in arrays.items():
        fresh[name] = array
    return fresh


class DriftTables:
    def __init__(self, laws: Sequence[ErrorModel]) -> None:
        both = [[law.drift for law in laws], [law.drift_alone for law in laws]]
        self._tables = np.array([[_extended(drift) for drift in drifts] for drifts in both])
        self._unknown = np.array([[drift.unknown for drift in drifts] for drifts in both])[:, None]

    def at(self, ages: Floats, never_followed: Flags) -> tuple[Floats, Floats]:
        """The variance of offsets after `ages` steps: with the channels that share their drift, and without."""
        octave = np.log2(ages + 1)
        whole, columns = octave.astype(int), np.arange(ages.shape[1])
        low, high = self._tables[:, columns, whole], self._tables[:, columns, whole + 1]
        usual, alone = low + (high - low) * (octave - whole) + self._unknown * never_followed
        return usual, alone


class Offsets:
    def __init__(self, settings: Filters, follow_steps: int) -> None:
        laws, self._least, self._drifts = settings.laws, 1 / follow_steps, settings.drifts
        self._shared = np.array([law.shares_drift for law in laws])
        self._reversion = np.array([law.reversion for law in laws])
        self._drift = DriftTables(laws)

    @staticmethod
    def fields(experts: int, channels: int) -> dict[str, Any]:
        each = dict.fromkeys(("centre", "signals", "followed", "age_from", "doubt"), np.zeros(channels))
        return each | dict.fromkeys(("offset", "unusual"), np.zeros((experts, channels)))

    def follow(
        self,
        memory: Memory,
        means: Floats,
        swing: Floats,
        steps: Integers,
        good: Flags,
        unsupported: Floats,
        respond: Callable[[Floats], Floats],
    ) -> None:
        """Close a step in which the residuals had these `means`, and the first expert's this variance.

        The other arguments describe the first row of the step that follows. `respond` gives its filters' response to
        a change of the centres.
        """
        count, closed = memory["count"], memory["step"][:, None]
        healthy = count > 0
        # A step whose residual swings widely, as in an earthquake or at a spike, says little about an offset.
        weight = count / STEP / (1 + swing)
        memory["followed"] += weight
        at_first = 1 / np.maximum(memory["followed"], 1e-3)  # A plain mean, until there is enough to forget.
        rate = weight * np.maximum(self._least, at_first)
        memory["age_from"] = np.where(closed < 0, steps[:, None], np.where(healthy, closed + 1, memory["age_from"]))
        memory["doubt"] = np.square(1 - rate) * memory["doubt"] + np.square(rate * means[:, 0])

        centre_rate = rate if self._drifts else weight * self._least
        moves = centre_rate * (memory["signals"] / np.maximum(count, 1) - memory["centre"]) * good
        # Adding the filters' response to the move leaves the estimates as they were. A failed channel is denied it
        # if its neighbours' drift is not its own, or if most of those that share it have failed too.
        implied, shared = respond(moves).reshape(means.shape), (self._shared & (unsupported < 0.5))[:, None]
        own = rate[:, None] * means + implied * (healthy[:, None] & ~shared)
        memory["offset"] += own + implied * shared
        memory["centre"] += np.where(healthy, moves, (implied * shared)[:, 0])

        memory["unusual"] += own
        memory["unusual"] *= 1 - (weight * np.maximum(1 / USUAL_STEPS, at_first))[:, None]
        fading = memory["unusual"] * (1 - (1 - self._reversion) ** (steps[:, None] - closed - healthy))[:, None]
        memory["offset"] -= fading
        memory["unusual"] -= fading

    def variance(self, memory: Memory, block: Integers, unsupported: Floats) -> Floats:
        """(row, channel): what is not known of each offset, given the time since it was last followed."""
        usual, alone = self._drift.at(memory["step"][:, None] - memory["age_from"], memory["followed"] == 0)
        variance: Floats = (usual + memory["doubt"])[block] + unsupported**2 * np.maximum(alone - usual, 0)[block]
        return variance

    @staticmethod
    def restart(memory: np.void, baseline: Floats, doubt: Floats) -> None:
        """Put one stream's offsets back to a slower mean of its signals, which is older and has its own `doubt`."""
        memory["offset"], memory["centre"], memory["doubt"], memory["unusual"] = baseline, baseline, doubt, 0
        memory["age_from"] -= np.minimum(memory["followed"], USUAL_STEPS)


def _extended(drift: Drift) -> Floats:
    """Past what training saw, drift grows as it last did: from as slowly as a random walk to as fast as a trend."""
    table = drift.by_age
    if len(table) < 2:
        return np.zeros(_AGES)
    growth = np.clip(table[-1] / table[-2], 2, 4)
    return np.concatenate([table, table[-1] * growth ** np.arange(1, _AGES - len(table) + 1)])
