"""Each channel's `excess`: its squared error over a step, divided by the most that training allows."""

from typing import NamedTuple

import numpy as np

from vsensor.core.filters import Filter, FilterBank, Windows
from vsensor.core.health.agreement import Comparison, compare
from vsensor.core.health.step import Step
from vsensor.core.offsets import USUAL_STEPS, DriftTables
from vsensor.engine.results import Flags, Floats, Integers
from vsensor.models.card import Filters

_LEAST_ERROR = 0.03  # Of the motion's RMS. Less is never a disagreement, however exact training was.
_LEAST_SHIFT, _FIRST_SHIFT = 0.1, 1.0  # Of training's RMS: from a stream's own baseline, and at first from training's.
_DRIFT_SIGMAS = 5
_TRUSTED_RATE = 0.25


class Hearing(NamedTuple):
    """Some streams' last steps under one set of references. The arrays are (block, channel)."""

    found: Filter
    seen: Comparison
    shift: Floats  # The mean error, from the stream's baseline.
    doubt: Floats  # The variance that the baseline brings to that.
    by_shift: Floats  # The excess of that alone.
    overall: Floats  # That, or the whole swing's.
    excess: Floats  # That, or the gain's.


class Hearings:
    """Means are judged against a `baseline`, which follows the channels far more slowly than the estimates do."""

    def __init__(self, settings: Filters, bank: FilterBank) -> None:
        self._settings, self._bank, laws = settings, bank, settings.laws
        tolerances = [[list(dict(tolerance).values()) for tolerance in law.tolerances] for law in laws]
        self._tolerances = np.array(tolerances).T[:, :, None]  # (field, kind of error, 1, channel)
        self._drift = DriftTables(laws) if any(law.drift.by_age for law in laws) else None
        # Where offsets drift, a new stream's may be anything.
        self._first_slack = np.inf if self._drift else _FIRST_SHIFT**2
        # `doubt` is the baseline's variance. It was followed for `age` steps, of weight `followed`, until `left_at`.
        self.fresh = dict.fromkeys(("baseline", "doubt", "followed", "age", "left_at"), np.zeros(len(laws)))

    def __call__(self, step: Step, block: int | None, references: Flags) -> Hearing | None:
        """Of one of the step's blocks, or all. If a new filter is not waited for, they are noted as unsolved."""
        these = slice(None) if block is None else slice(block, block + 1)
        found, state, ended = self._bank.get(key := references.tobytes(), step.wait), step.state[these], step.ended
        if found is None:
            step.unsolved += range(len(step.state))[these]
            return None
        if block is None and ended.alike and ended.compared is None:
            ended.compared = key, *self._compare(found, ended.windows, ended.starts, references)
        if block is None and ended.compared and ended.compared[0] == key:
            seen, allowed = ended.compared[1].of(step.at), ended.compared[2][:, step.at]
        else:
            seen, allowed = self._compare(found, ended.windows, ended.starts[step.at][these], references)

        baseline, new = state["baseline"], state["age"] == 0
        gains = found.static_gains.reshape(len(references), -1, len(references)).swapaxes(0, 1)  # By expert.
        chosen = (seen.expert, np.arange(len(state))) if len(gains) > 1 else 0
        shift = seen.shift - baseline + (baseline @ gains)[chosen]
        doubt = state["doubt"] + (state["doubt"] @ np.square(gains))[chosen]
        slack = np.where(new, self._first_slack, _LEAST_SHIFT**2) + 4 * doubt
        # What the neighbours share of a slow change is known no better than their vibration.
        slack += 9 * np.maximum(found.errors[0], 0.01) * (np.square(seen.mean - baseline) @ found.shares)
        if self._drift:
            ages = np.minimum(state["age"], USUAL_STEPS) + (step.numbers[these, None] - state["left_at"]) * ~new
            # The whole filter cancels the drift that channels share, and any other lets some of it through.
            own, alone = self._drift.at(ages, new)
            let_through = np.square(gains[0] - self._bank.whole.static_gains[:, : len(references)])
            slack += _DRIFT_SIGMAS**2 * (own + alone @ let_through)
        by_shift = np.square(shift) / (allowed[2] + slack)
        overall, by_gain = np.maximum(seen.swings / allowed[:2], by_shift)
        return Hearing(found, seen, shift, doubt, by_shift, overall, np.maximum(overall, by_gain))

    def _compare(
        self, found: Filter, windows: Windows, starts: Integers, references: Flags
    ) -> tuple[Comparison, Floats]:
        """With the (kind of error, step, channel) squared errors that are allowed. Neither depends on any state."""
        seen = compare(self._settings, found, windows, starts, references & found.determined)
        # Beyond training's levels of motion the more lenient guess holds: a noise floor below, a share above.
        floor, gain, bend, lowest, highest = self._tolerances
        level = np.minimum(np.maximum(seen.level, lowest), highest)
        allowed = (floor + level * (gain + level * bend)) * np.maximum(seen.level / highest, 1)
        return seen, np.maximum(allowed * (found.errors[0] / self._bank.whole.errors[0]), _LEAST_ERROR**2 * seen.level)

    @staticmethod
    def follow(step: Step, hearing: Hearing, means: Floats, witnesses: Flags, calm: Flags) -> None:
        """Move the baseline towards the step's `means`: at first as a plain mean, and slowly unless all is `calm`."""
        state, settled = step.state, witnesses & calm[:, None]
        # Strong motion hides a mean.
        weight = witnesses / (1 + hearing.seen.level.sum(axis=1, keepdims=True) / means.shape[1])
        state["followed"] += weight * settled
        state["age"] += settled
        rate = np.maximum(settled / np.maximum(state["followed"], 1e-9), 1 / USUAL_STEPS)
        rate = weight * np.maximum(rate, step.trusted * _TRUSTED_RATE)
        moves = rate * (means - state["baseline"])
        # The others' moves carry that of a failed channel.
        moves = np.where(witnesses, moves, moves @ hearing.found.static_gains[:, : means.shape[1]])
        state["baseline"] += moves
        state["doubt"] = np.square(1 - rate) * state["doubt"] + np.square(moves)
        np.copyto(state["left_at"], step.numbers[:, None], where=witnesses)
