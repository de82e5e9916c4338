"""Fault isolation: leaving out each likely channel in turn, and asking whether the rest then agree."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vsensor.engine.detector import Interval
from vsensor.engine.diagnosis import diagnose
from vsensor.engine.fir import Filter
from vsensor.engine.results import Flags, Floats, Records
from vsensor.engine.state import STRONG_MOTION, Stored
from vsensor.models.card import Card

_CANDIDATES, _LEAST_RATIO = 8, 0.3  # At most so many channels are left out, each with at least this ratio.
_PERFECT = 0.02  # A ratio below this is no better.
_FEW_CHANNELS = 5  # Among more than this, the worst is worse by chance alone.
_CLEAN = 1 / 3  # The worst ratio among the rest that earns a score of 1. At a ratio of 1 the score is 0.
_MARGIN = 1  # The sum of the rest's log ratios must be this far below that without any other channel.
_TIE_SCORE = -0.5  # Where the rest agree without either of two, one of them could win a later interval by chance.
_SUSPECT_SCORE, _LEAST_SCORE = 2.5, -10
_FEW_HEALTHY = 3  # Two channels agree under many loads, so they can show only a plain fault of a third.


class Comparison(NamedTuple):
    """One interval under one set of references."""

    found: Filter
    residuals: Records
    own: Floats  # (probe, channel)
    implied: Floats


class Fault(NamedTuple):
    """A channel that has just become suspect."""

    column: int
    reason: str
    is_bias: bool


class _Candidate(NamedTuple):
    """How the rest fare without one channel. Candidates sort from the best to the worst."""

    rest_disagree: bool
    misfit: float
    worst_ratio: float
    column: int


def isolate(
    card: Card, stored: Stored, found: Filter, interval: Interval, compare: Callable[[Flags], Comparison]
) -> tuple[bool, Fault | None]:
    """Whether one sensor explains an interval's disagreement, and its fault if that has now been so for long enough.

    `compare` tests the interval with only some channels as references.
    """
    ratios, healthy, scores = (
        interval.survey["ratio"],
        interval.survey["is_healthy"],
        stored.channels["isolation_score"],
    )
    score, column, without = _best_to_leave_out(ratios, found.shares, healthy, compare)
    if score <= 0:
        # An interval that no single sensor explains lowers every channel's score, so that a change in the structure
        # is not blamed on a sensor.
        scores[:] = np.maximum(scores + score, _LEAST_SCORE)
        return False, None
    channel, residual = stored.channels[column], interval.residuals[column]
    if channel["trusted"]:
        return False, None

    bias = residual["bias"] if residual["bias_ratio"] >= ratios[column] else None
    unit, std = card.channels[column].unit, card.scaling.std[column]
    diagnosis = diagnose(without.own[:, column], without.implied[:, column], bias, ratios[column], std, unit)
    if diagnosis is None:
        return True, None
    is_plain = diagnosis.weight == 1
    # While it is shaken this hard, the structure is the likelier cause of all but a clean change of gain.
    if stored.findings[STRONG_MOTION] and (diagnosis.fixed_error or not is_plain):
        return False, None
    if not diagnosis.weight or (not is_plain and healthy.sum() <= _FEW_HEALTHY):
        return False, None
    scores[column] += score * diagnosis.weight
    if scores[column] < _SUSPECT_SCORE:
        return True, None

    stored.findings[column] = True
    channel["fixed_error"] = diagnosis.fixed_error
    channel["relative_error"] = diagnosis.relative_error
    channel["agreeing"] = 0
    stored.channels["cusum"] = scores[:] = 0
    stored.stream["unexplained"] = stored.stream["mismatch_left"] = 0
    reason = diagnosis.reason
    if stored.stream["began_in_strong_motion"][0]:
        reason += " This came with strong motion, so it may be the structure that changed."
    return True, Fault(column, reason, bias is not None)


def _best_to_leave_out(
    ratios: Floats, shares: Floats, healthy: Flags, compare: Callable[[Flags], Comparison]
) -> tuple[float, int, Comparison]:
    """A score from -1 to 1 for how clearly the rest agree without one channel, that channel, and the comparison."""
    # A fault may show more in the channels that lean on the faulty one than in that one itself.
    ranked = np.argsort(-(ratios + shares @ ratios))
    candidates, comparisons = [], {}
    for column in ranked[ratios[ranked] > _LEAST_RATIO][:_CANDIDATES].tolist():
        rest = healthy.copy()
        rest[column] = False
        without = comparisons[column] = compare(rest)
        left = without.residuals["total_ratio"][rest & without.found.targets["is_determined"]] + _PERFECT
        # With no channel left to judge, "the rest agree" says nothing.
        worst = left.max() / math.sqrt(max(len(left) / _FEW_CHANNELS, 1)) if len(left) else 1
        candidates.append(_Candidate(worst > 1, np.log(left).sum(), worst, column))
    best, *rivals = sorted(candidates)
    score = min(max(math.log(best.worst_ratio, _CLEAN), -1), 1)
    if score > 0 and rivals and not rivals[0].rest_disagree and rivals[0].misfit < best.misfit + _MARGIN:
        score = _TIE_SCORE
    return score, best.column, comparisons[best.column]
