"""Fault isolation: leaving out each likely channel in turn, and asking whether the rest then agree."""

import math
from typing import NamedTuple

import numpy as np

from vsensor.engine import detector, residuals
from vsensor.engine.compiler import allocating, entry_point
from vsensor.engine.diagnosis import Diagnosis, diagnose
from vsensor.engine.fir import Filter, FilterBank
from vsensor.engine.offsets import restart_offsets
from vsensor.engine.parameters import INTERVAL, Parameters
from vsensor.engine.results import Flags, Floats, Records
from vsensor.engine.scratch import RESIDUAL
from vsensor.engine.state import STRONG_MOTION, State, Stored
from vsensor.engine.window import Window
from vsensor.models.card import Card

_CANDIDATES, _LEAST_RATIO = 8, 0.3  # At most so many channels are left out, each with at least this ratio.
_PERFECT = 0.02  # A ratio below this is no better.
_FEW_CHANNELS = 5  # Among more than this, the worst is worse by chance alone.
_CLEAN = 1 / 3  # The worst ratio among the rest that earns a score of 1. At a ratio of 1 the score is 0.
_MARGIN = 1  # The sum of the rest's log ratios must be this far below that without any other channel.
_TIE_SCORE = -0.5  # Where the rest agree without either of two, one of them could win a later interval by chance.
_SUSPECT_SCORE, _LEAST_SCORE = 2.5, -10
_FEW_HEALTHY = 3  # Two channels agree under many loads, so they can show only a plain fault of a third.


class Fault(NamedTuple):
    """A channel that has just become suspect."""

    column: int
    reason: str


class _Candidate(NamedTuple):
    """How the rest fare without one channel. Candidates sort from the best to the worst."""

    rest_disagree: bool
    misfit: float
    worst_ratio: float
    column: int
    implied: Floats  # What the rest imply of it, in the rows that are compared.


@entry_point
@allocating
def _test_without(
    parameters: Parameters, stored: Stored, window: Window, found: Filter, first: int, rest: Flags, implied: Floats
) -> tuple[float, float]:
    """The residual test with fewer references: the worst ratio among the `rest`, and the sum of their log ratios.

    It fills (channel, probe) `implied` with what the references imply of each channel.
    """
    outputs = np.zeros((*found.errors.shape, INTERVAL), np.float32)
    tested: Records = np.zeros(len(rest), RESIDUAL)
    residuals.probe(parameters, found, window.signals, first - window.start, outputs)
    residuals.compare(found, window.series, first - window.start, outputs, tested)
    residuals.test(parameters, stored, found, first // INTERVAL, tested)
    judged, worst, misfit = 0, 0.0, 0.0
    for column, residual in enumerate(tested):
        for number, row in enumerate(residuals.PROBES):
            implied[column, number] = outputs[residual.expert, column, row]
        if rest[column] and found.targets[column].is_determined:
            judged += 1
            worst = max(worst, residual.total_ratio + _PERFECT)
            misfit += math.log(residual.total_ratio + _PERFECT)
    # With no channel left to judge, "the rest agree" says nothing.
    return worst / math.sqrt(max(judged / _FEW_CHANNELS, 1)) if judged else 1.0, misfit


class Isolation:
    """For the interval that the detector has just found a lasting disagreement in."""

    def __init__(self, card: Card, parameters: Parameters, bank: FilterBank, state: State, window: Window) -> None:
        self._card, self._parameters, self._bank, self._window = card, parameters, bank, window
        self._stored, self._scratch = state.stored, state.scratch
        self._first = state.next_result - INTERVAL

    def run(self, found: Filter) -> Fault | None:
        """Score the channels and end the interval. Returns the fault, if one has now stood out for long enough."""
        is_explained, fault = self._score(*self._best_to_leave_out(found.shares))
        detector.conclude(self._stored, self._scratch, found, not is_explained)
        return fault

    def warm_up(self) -> None:
        self._leave_out(0)  # No channel is healthy yet, so this solves nothing.
        detector.conclude(self._stored, self._scratch, self._bank.whole, False)

    def _best_to_leave_out(self, shares: Floats) -> tuple[float, _Candidate]:
        """With a score from -1 to 1 for how clearly the rest agree without it."""
        ratios = self._scratch.survey["ratio"]
        # A fault may show more in the channels that lean on the faulty one than in that one itself.
        ranked = np.argsort(-(ratios + shares @ ratios))
        best, *rivals = sorted(map(self._leave_out, ranked[ratios[ranked] > _LEAST_RATIO][:_CANDIDATES].tolist()))
        score = min(max(math.log(best.worst_ratio, _CLEAN), -1), 1)
        if score > 0 and rivals and not rivals[0].rest_disagree and rivals[0].misfit < best.misfit + _MARGIN:
            score = _TIE_SCORE
        return score, best

    def _leave_out(self, column: int) -> _Candidate:
        rest = self._scratch.survey["is_healthy"].copy()
        rest[column] = False
        found, implied = (
            self._bank[(rest & self._bank.references).tobytes()],
            np.empty((len(rest), len(residuals.PROBES))),
        )
        worst, misfit = _test_without(self._parameters, self._stored, self._window, found, self._first, rest, implied)
        return _Candidate(worst > 1, misfit, worst, column, implied[column])

    def _score(self, score: float, best: _Candidate) -> tuple[bool, Fault | None]:
        """Whether one sensor explains the disagreement, and its fault if it is now suspect."""
        column, scores = best.column, self._stored.channels["isolation_score"]
        if score <= 0:
            # An interval that no single sensor explains lowers every channel's score, so that a change in the
            # structure is not blamed on a sensor.
            scores[:] = np.maximum(scores + score, _LEAST_SCORE)
            return False, None
        if self._stored.channels["trusted"][column]:
            return False, None

        residual, ratio = self._scratch.residuals[column], self._scratch.survey["ratio"][column]
        bias = residual["bias"] if residual["bias_ratio"] >= ratio else None
        own = self._window.series[column, self._first - self._window.start + residuals.PROBES].astype(float)
        diagnosis = diagnose(
            own, best.implied, bias, ratio, self._card.scaling.std[column], self._card.channels[column].unit
        )
        if diagnosis is None:
            return True, None
        if self._may_be_the_structure(diagnosis):
            return False, None
        scores[column] += score * diagnosis.weight
        if scores[column] < _SUSPECT_SCORE:
            return True, None
        if bias is not None and self._card.filters.follow_steps:
            restart_offsets(self._stored, self._scratch.residuals["bias_variance"])
        return True, self._suspect(column, diagnosis)

    def _may_be_the_structure(self, diagnosis: Diagnosis) -> bool:
        is_plain = diagnosis.weight == 1
        # While it is shaken this hard, the structure is the likelier cause of all but a clean change of gain.
        if self._stored.findings[STRONG_MOTION] and (diagnosis.fixed_error or not is_plain):
            return True
        return not diagnosis.weight or (not is_plain and self._scratch.survey["is_healthy"].sum() <= _FEW_HEALTHY)

    def _suspect(self, column: int, diagnosis: Diagnosis) -> Fault:
        stream, channels = self._stored.stream, self._stored.channels
        self._stored.findings[column] = True
        channels["fixed_error"][column] = diagnosis.fixed_error
        channels["relative_error"][column] = diagnosis.relative_error
        channels["agreeing"][column] = 0
        channels["cusum"] = channels["isolation_score"] = 0
        stream["unexplained"] = stream["mismatch_left"] = 0
        if stream["began_in_strong_motion"][0]:
            return Fault(
                column, f"{diagnosis.reason} This came with strong motion, so it may be the structure that changed."
            )
        return Fault(column, diagnosis.reason)
