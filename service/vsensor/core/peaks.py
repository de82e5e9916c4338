"""What a linear filter misses at large peaks, as where steel yields: a dead zone on its output, then a convolution.

Its input is the channel's own estimate, so it serves for any set of failures, and it does nothing in lesser motion.
"""

from collections.abc import Sequence

import numpy as np

from vsensor.core.offsets import Memory, record
from vsensor.engine.results import Floats, Integers
from vsensor.models.card import ErrorModel

REACH = 64  # The most rows back that it reads.


def beyond(swings: Floats, thresholds: Floats | float) -> Floats:
    excess: Floats = swings - np.clip(swings, -thresholds, thresholds)
    return excess


class Peaks:
    def __init__(self, laws: Sequence[ErrorModel]) -> None:
        self.columns = [column for column, law in enumerate(laws) if law.peaks]
        self._laws = [law.peaks for law in laws if law.peaks]
        self._thresholds = np.array([law.threshold for law in self._laws])
        self.fresh = record(stop=0, recent=np.zeros((REACH, len(self.columns))))

    def __call__(self, swings: Floats, indexes: Integers, counts: Integers, memory: Memory) -> Floats:
        """The corrections for (block, row, column), from estimates about their offsets, which are zero if unknown."""
        recent = memory["recent"] * (memory["stop"] == indexes)[:, None, None]  # A gap may have been skipped.
        excess = np.concatenate([recent, beyond(swings, self._thresholds)], axis=1)
        memory["recent"] = excess[np.arange(len(counts))[:, None], counts[:, None] + np.arange(REACH)]
        memory["stop"] = indexes + counts
        corrections = np.zeros_like(swings)
        for at in np.flatnonzero(excess.any(axis=(0, 1))):
            for tap, weight in enumerate(self._laws[at].weights):
                corrections[..., at] += (
                    weight * excess[:, REACH - tap * self._laws[at].stride :, at][:, : swings.shape[1]]
                )
        return corrections
