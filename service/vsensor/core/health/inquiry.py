"""Leaving out each likely channel in turn, and asking whether the rest then agree."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vsensor.core.health.hearing import Hearing
from vsensor.engine.results import Flags, Floats

_CANDIDATES, _LIKELY = 8, 0.3  # At most so many, each of at least this excess.
_PERFECT = 0.02  # An excess below this is no better.
_FEW = 5  # Among more channels than this, the worst is worse by chance alone.
_CLEARER = 1  # The sum of the rest's log excesses must be this far below any rival's.
_CLEAN = 1 / 3  # The worst excess among the rest that earns a whole vote. At 1 it earns none.
_TIED = -0.5  # Where the rest agree without either of two, one of them may win a later step by chance.


class Finding(NamedTuple):
    """With no `culprit`, the vote counts against every channel."""

    vote: float
    culprit: int | None = None
    without: Hearing | None = None  # By the expert that suits the rest.


def inquire(excess: Floats, shares: Floats, witnesses: Flags, hear: Callable[[Flags], Hearing | None]) -> Finding:
    """`hear` judges one stream's step from some of its `witnesses`."""
    # A fault may show more in the channels that lean on the faulty one than in that one itself.
    ranked = np.argsort(-(excess + shares @ excess))
    scores, hearings = [], {}
    for column in ranked[excess[ranked] > _LIKELY][:_CANDIDATES].tolist():
        rest = witnesses & (np.arange(len(excess)) != column)
        if (without := hear(rest)) is None:
            return Finding(0)
        hearings[column] = without
        left = without.overall[0, rest & without.found.determined] + _PERFECT
        worst = left.max(initial=_PERFECT) / max(len(left) / _FEW, 1) ** 0.5
        # With no channel left to judge, "the rest agree" says nothing.
        scores.append((worst > 1, np.log(left).sum(), worst if len(left) else 1, column))
    (_, discord, worst, culprit), *rivals = sorted(scores)
    vote = max(min(math.log(worst, _CLEAN), 1), -1)
    if vote <= 0:
        return Finding(vote)
    if rivals and rivals[0][:2] < (False, discord + _CLEARER):
        return Finding(_TIED)
    return Finding(vote, culprit, hearings[culprit])
