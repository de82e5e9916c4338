"""What can hold of a whole stream: motion beyond training, and disagreement that no single sensor explains."""

import numpy as np

from vsensor.core.health.step import MISMATCH, STRONG, SUSPECTS, Step
from vsensor.core.windows import some
from vsensor.engine.results import Flags, Floats
from vsensor.models.card import Card

_STRONGER = 1.5  # Times the largest range in training, on two channels.
_UNEXPLAINED = 6  # Steps with an excess of 4. A larger one counts for up to 1.5, and a step without for -0.5.
_QUIET_STEPS = 16  # These end an alert.


class Alerts:
    def __init__(self, card: Card) -> None:
        self._names = card.names
        self._sweeps = np.array([sensor.sweep or np.inf for sensor in card.sensors]) / card.scaling.std
        self.fresh = dict.fromkeys(("unexplained", "mismatch_steps", "strong_steps"), 0.0)

    def feel(self, step: Step, ranges: Floats, sound: Flags) -> None:
        """`ranges` is each channel's over the step, which counts where all its samples are `sound`."""
        state, flags = step.state, step.state["flags"]
        sizes = ranges / self._sweeps * (sound & ~flags[:, SUSPECTS])
        if not (some(sizes > _STRONGER) or some(flags[:, STRONG])):
            return
        strong = (sizes > _STRONGER).sum(axis=1) >= 2
        for at in np.flatnonzero(strong & ~flags[:, STRONG]).tolist():
            step.reasons[at, STRONG] = (
                f"The motion is beyond anything in training: {sizes[at].max():.1f} times as large on "
                f"{self._names[sizes[at].argmax()]}. Estimates hold only if the structure still behaves as it did."
            )
        state["strong_steps"] = np.where(strong, _QUIET_STEPS, np.maximum(state["strong_steps"] - sound.any(axis=1), 0))
        flags[:, STRONG] = state["strong_steps"] > 0

    def weigh(self, step: Step, unexplained: Flags, judged: Flags, excess: Floats) -> None:
        """`unexplained` is the blocks in which channels disagree, and leaving out none of them ends it."""
        state, flags = step.state, step.state["flags"]
        if not (some(unexplained) or some(state["unexplained"]) or some(flags[:, MISMATCH])):
            return
        heard = judged.any(axis=1)
        weight = np.where(unexplained, np.log2(excess.max(axis=1).clip(1, 8)) / 2, -0.5 * heard)
        state["unexplained"] = (state["unexplained"] + weight).clip(0, _UNEXPLAINED)
        lasts = unexplained & (flags[:, MISMATCH] | (state["unexplained"] == _UNEXPLAINED))
        for at in np.flatnonzero(lasts & ~flags[:, MISMATCH]).tolist():
            names = [self._names[column] for column in np.argsort(-excess[at])[:3] if excess[at, column] > 1]
            step.reasons[at, MISMATCH] = (
                f"The channels do not follow each other as they did in training, least of all {', '.join(names)}, and "
                "no single sensor explains it. The structure or its load may have changed. Bands are widened."
            )
        state["mismatch_steps"] = np.where(lasts, _QUIET_STEPS, np.maximum(state["mismatch_steps"] - heard, 0))
        flags[:, MISMATCH] = state["mismatch_steps"] > 0

    def explain(self, step: Step, at: int, column: int) -> None:
        """End a block's mismatch, now that one channel is found to be its cause."""
        step.state["unexplained"][at] = step.state["mismatch_steps"][at] = 0
        step.reasons[at, MISMATCH] = f"The other channels agree without {self._names[column]}."
