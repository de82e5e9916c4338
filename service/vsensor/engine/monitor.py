"""What happens at the end of each interval: the residual test, the detector and isolation, and their reasons."""

from functools import partial
from typing import NamedTuple

import numpy as np

from vsensor.engine import detector, residuals
from vsensor.engine.fir import Filter, FilterBank
from vsensor.engine.isolation import Comparison, Fault, isolate
from vsensor.engine.parameters import INTERVAL, Parameters
from vsensor.engine.results import Flags, Floats, Records
from vsensor.engine.state import MISMATCH, STRONG_MOTION, State, Stored, Window
from vsensor.models.card import Card

Reasons = dict[tuple[int, int], str]  # By the row at which one of the `findings` changes, and its place among them.


class Monitor(NamedTuple):
    card: Card
    parameters: Parameters
    bank: FilterBank

    def end_interval(self, state: State, window: Window, row: int, reasons: Reasons) -> tuple[Floats, Floats] | None:
        """Judge the interval before `row`. If it shows a bias, give the baselines and their variances."""
        stored, first = state.stored, row - INTERVAL
        before = stored.findings.tobytes()
        survey, references = detector.survey(self.parameters, stored, window, first)
        found = self.bank[references.tobytes()]
        if references.tobytes() == state.fir_references:
            outputs = state.fir_outputs.take(residuals.PROBES, axis=0)
        else:
            outputs = residuals.probe(self.parameters, found, window.signals, first - window.start)
        interval = detector.Interval(first // INTERVAL, survey, self._test(stored, window, first, found, outputs)[0])

        is_explained, fault, baselines = True, None, None
        if detector.detect(stored, found, interval):
            compare = partial(self._compare, stored, window, first)
            is_explained, fault = isolate(self.card, stored, found, interval, compare)
        if fault and fault.is_bias:
            baselines = stored.channels["baseline"].copy(), interval.residuals["bias_variance"]
        detector.conclude(stored, found, interval, not is_explained)

        if stored.findings.tobytes() != before:
            for place in np.flatnonzero(stored.findings != np.frombuffer(before, bool)).tolist():
                reasons[row, place] = self._reason(stored, survey, place, fault)
        return baselines

    def _test(self, stored: Stored, window: Window, first: int, found: Filter, outputs: Floats) -> tuple[Records, int]:
        compared, expert = residuals.compare(found, window.signals, first - window.start, outputs)
        residuals.test(self.parameters, stored, found, expert, first // INTERVAL, compared)
        return compared, expert

    def _compare(self, stored: Stored, window: Window, first: int, channels: Flags) -> Comparison:
        found = self.bank[(channels & self.bank.references).tobytes()]
        outputs = residuals.probe(self.parameters, found, window.signals, first - window.start)
        tested, expert = self._test(stored, window, first, found, outputs)
        own = window.signals[first - window.start + residuals.PROBES]
        return Comparison(found, tested, own.astype(float), outputs[:, expert].astype(float))

    def _reason(self, stored: Stored, survey: Records, place: int, fault: Fault | None) -> str:
        names, is_set = self.card.names, stored.findings[place]
        alert = place - len(stored.findings)
        if fault and place == fault.column:
            return fault.reason
        if place < len(names):
            return f"It has agreed with its neighbours for {stored.channels['agreeing'][place] * INTERVAL:.0f} rows."
        if alert == STRONG_MOTION and is_set:
            strongest = survey["strength"].argmax()
            return (
                f"The motion is beyond anything in training: {survey['strength'][strongest]:.1f} times as large on "
                f"{names[strongest]}. Estimates hold only if the structure still behaves as it did."
            )
        if alert == MISMATCH and is_set:
            worst = [names[column] for column in np.argsort(-survey["mismatch"])[:3] if survey["mismatch"][column] > 1]
            return (
                f"The channels do not follow each other as they did in training, least of all {', '.join(worst)}, and "
                "no single sensor explains it. The structure or its load may have changed. Bands are widened."
            )
        if alert == MISMATCH and fault:
            return f"The other channels agree without {names[fault.column]}."
        return "It no longer holds."
