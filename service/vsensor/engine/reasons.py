"""Why the detector changed a finding, in words for the log."""

import numpy as np

from vsensor.engine.isolation import Fault
from vsensor.engine.parameters import INTERVAL
from vsensor.engine.state import MISMATCH, STRONG_MOTION, State
from vsensor.models.card import Card


def reasons_for_changes(card: Card, state: State, before: bytes, fault: Fault | None) -> dict[tuple[int, int], str]:
    """As `Outcome.reasons`, for the findings that differ from `before` now that an interval is judged."""
    changed = np.flatnonzero(state.stored.findings != np.frombuffer(before, bool))
    return {(state.next_result, place): _reason(card, state, place, fault) for place in changed.tolist()}


def _reason(card: Card, state: State, place: int, fault: Fault | None) -> str:
    names, survey, findings = card.names, state.scratch.survey, state.stored.findings
    if fault and place == fault.column:
        return fault.reason
    if place < len(names):
        return f"It has agreed with its neighbours for {state.stored.channels['agreeing'][place] * INTERVAL:.0f} rows."
    alert = place - len(findings)
    if alert == STRONG_MOTION and findings[alert]:
        strongest = survey["strength"].argmax()
        return (
            f"The motion is beyond anything in training: {survey['strength'][strongest]:.1f} times as large on "
            f"{names[strongest]}. Estimates hold only if the structure still behaves as it did."
        )
    if alert == MISMATCH and findings[alert]:
        worst = [names[column] for column in np.argsort(-survey["mismatch"])[:3] if survey["mismatch"][column] > 1]
        return (
            f"The channels do not follow each other as they did in training, least of all {', '.join(worst)}, and "
            "no single sensor explains it. The structure or its load may have changed. Bands are widened."
        )
    if alert == MISMATCH and fault:
        return f"The other channels agree without {names[fault.column]}."
    return "It no longer holds."
