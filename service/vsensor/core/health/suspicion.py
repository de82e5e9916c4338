"""Which channel to suspect, and when to take it back. The end of each step of the grid decides for the next one."""

from itertools import pairwise

import numpy as np

from vsensor.core.filters import FilterBank, Windows, alike
from vsensor.core.health.alerts import Alerts
from vsensor.core.health.diagnosis import diagnose
from vsensor.core.health.hearing import Hearing, Hearings
from vsensor.core.health.inquiry import inquire
from vsensor.core.health.scan import UNSOUND, Marks
from vsensor.core.health.step import STRONG, SUSPECTS, Ended, Step, Verdicts
from vsensor.core.offsets import STEP, USUAL_STEPS, Memory, record
from vsensor.core.windows import Extent, some
from vsensor.engine.results import ALERTS, Flags, Floats
from vsensor.models.card import Card

_STRIKES = 1.5  # The sum of a channel's log excesses, each counting at most 1, that opens an inquiry.
_VOTES, _MOST_DEBT = 2.5, 10  # The debt keeps a changed structure from getting a sensor blamed by chance.
_FORGIVEN = 0.9  # What a step in which all agree leaves of the votes.
_FEW_WITNESSES = 3  # Two channels agree under many loads, so they convict a third only of a plain fault.
_AGREEING_STEPS, _MOST_RELAPSES = 8, 5  # Each relapse doubles the steps.


class Suspicion:
    def __init__(self, card: Card, bank: FilterBank) -> None:
        self._card, self._references, channels = card, bank.references, len(card.channels)
        self._hear, self._alerts = Hearings(card.filters, bank), Alerts(card)
        self._reach = np.arange(-card.filters.history, STEP + card.filters.lookahead)[:, None]
        self.fresh = record(
            **self._hear.fresh,
            **self._alerts.fresh,
            # `fixed` and `relative` are those of a suspect's diagnosis.
            **dict.fromkeys(("strikes", "votes", "agreed", "relapses", "fixed", "relative"), np.zeros(channels)),
            shaken=False,  # Whether the present disagreement came with strong motion.
            flags=np.zeros(channels + len(ALERTS), bool),
        )

    def __call__(
        self, windows: Windows, bad: Flags, marks: Marks, extent: Extent, trusted: Flags, memory: Memory, wait: bool
    ) -> Verdicts:
        """The arrays are (block, history + rows + lookahead, channel). A `trusted` channel is never blamed."""
        history, (_, length, channels) = self._card.history, bad.shape
        span = history + self._card.lookahead
        memory["flags"][:, SUSPECTS] &= ~trusted
        verdicts = Verdicts(memory["flags"][:, None].repeat(length - span, axis=1))
        # Each step that ends among the results, in order of time: its block, and the row at which the next one begins.
        places = -(extent.start + history) % STEP + np.arange(0, length - span, STEP)[:, None]
        begun = extent.start + history + places - STEP
        real = (begun + self._reach[0] >= extent.first) & (begun + self._reach[-1] < extent.end)
        turns, blocks = (real & (places < extent.length - span)).nonzero()
        if not len(blocks):
            return verdicts
        rows, numbers = places[turns, blocks], begun[turns, blocks] // STEP
        starts = blocks * length + history + rows - STEP
        usable = ~bad.reshape(-1, channels).take(starts + self._reach, 0).any(axis=0)
        samples = windows.signals.take(inside := starts + np.arange(STEP)[:, None], 0)
        sound = ~(marks.reshape(-1, channels).take(inside, 0) & UNSOUND).any(axis=0)
        ranges, means = samples.max(axis=0) - samples.min(axis=0), samples.sum(axis=0) / STEP
        ended, ends = Ended(windows, starts, len(alike(usable)) == 1), np.bincount(turns).cumsum().tolist()
        for first, end in pairwise(sorted({0, *ends})):
            for group in alike(usable[first:end] & ~memory["flags"][blocks[first:end], SUSPECTS]).values():
                at = slice(first, end) if isinstance(group, slice) else first + group
                own = blocks[at]
                state, before = memory.take(own), memory["flags"][own]
                step = Step(ended, at, numbers[at], usable[at], trusted[own], state, wait)
                self._alerts.feel(step, ranges[at], sound[at])
                self._judge(step, means[at])
                if some(changed := state["flags"] != before):
                    for one in changed.any(axis=1).nonzero()[0].tolist():
                        verdicts.flags[own[one], rows[at][one] :] = state["flags"][one]
                for (one, flag), reason in step.reasons.items():
                    verdicts.reasons[own[one], rows[at][one], flag % verdicts.flags.shape[2]] = reason
                verdicts.baselines |= {(own[one], rows[at][one]): kept for one, kept in step.baselines.items()}
                verdicts.unsolved += [int(own[one]) for one in step.unsolved]
                memory.put(own, state)
        return verdicts

    def _judge(self, step: Step, means: Floats) -> None:
        """All the step's blocks have the same witnesses."""
        state = step.state
        witnesses = step.usable & ~state["flags"][:, SUSPECTS]
        if (hearing := self._hear(step, None, witnesses[0] & self._references)) is None:
            return
        judged = step.usable & hearing.found.determined
        excess = hearing.excess * (judged & witnesses)
        calm, unexplained = excess.max(axis=1) <= 1, np.zeros(len(state), bool)
        if some(judged > witnesses):
            self._take_back(step, hearing, judged & ~witnesses)
        if some(~calm) or some(state["strikes"]):
            strikes = state["strikes"] + np.log(excess.clip(1 / np.e, np.e)) * judged
            state["strikes"] = strikes.clip(0, 2 * _STRIKES)
            for at in np.flatnonzero(((strikes >= _STRIKES) & (excess > 1)).any(axis=1)).tolist():
                unexplained[at] = not self._explain(step, at, hearing, excess[at], witnesses[at])
            state["shaken"] = (state["flags"][:, STRONG] | state["shaken"]) & state["strikes"].any(axis=1)
        if some(state["votes"]):
            state["votes"] *= np.where(judged & calm[:, None], _FORGIVEN, 1)
        if some(state["relapses"]):
            state["relapses"] *= 1 - witnesses / USUAL_STEPS
        self._alerts.weigh(step, unexplained, judged, excess)
        self._hear.follow(step, hearing, means, witnesses, calm)

    def _explain(self, step: Step, at: int, hearing: Hearing, excess: Floats, witnesses: Flags) -> bool:
        """Whether one sensor explains a block's disagreement. With enough votes, it is suspect."""
        state = step.state[at]
        vote, culprit, without = inquire(
            excess, hearing.found.shares, witnesses, lambda rest: self._hear(step, at, rest & self._references)
        )
        if vote < 0:
            state["votes"] = np.maximum(state["votes"] + vote, -_MOST_DEBT)
        if culprit is None or without is None or step.trusted[at, culprit]:
            return False
        shift = hearing.shift[at, culprit] if hearing.by_shift[at, culprit] >= excess[culprit] else None
        own, implied = without.seen.own[0, :, culprit], without.seen.implied[0, :, culprit]
        unit, std = self._card.channels[culprit].unit, self._card.scaling.std[culprit]
        if (found := diagnose(own, implied, shift, excess[culprit], std, unit)) is None:
            return True
        # While it is shaken this hard, a structure is the likelier cause of all but a clean change of gain.
        shaken = state["flags"][STRONG] and (found.fixed or found.weight < 1)
        if shaken or not found.weight or (found.weight < 1 and witnesses.sum() <= _FEW_WITNESSES):
            return False
        state["votes"][culprit] += vote * found.weight
        if state["votes"][culprit] >= _VOTES:
            doubt = " This came with strong motion, so it may be the structure that changed." * bool(state["shaken"])
            state["flags"][culprit], step.reasons[at, culprit] = True, found.reason + doubt
            state["fixed"][culprit], state["relative"][culprit] = found.fixed, found.relative
            state["strikes"] = state["votes"] = state["agreed"][culprit] = 0
            self._alerts.explain(step, at, culprit)
            if shift is not None:
                step.baselines[at] = state["baseline"].copy(), hearing.doubt[at]
        return True

    def _take_back(self, step: Step, hearing: Hearing, judged: Flags) -> None:
        """A step counts for a suspect only if its fault would have shown: at rest, a lost gain does not."""
        state, agrees = step.state, hearing.excess < 1
        miss = hearing.seen.swings[0] + np.square(hearing.shift) * (hearing.by_shift >= hearing.excess)
        mended = judged & agrees & (4 * miss < state["fixed"] + state["relative"] * hearing.seen.power)
        state["agreed"] = (state["agreed"] + mended) * (agrees | ~judged)
        for at, column in np.argwhere(judged & (state["agreed"] >= _AGREEING_STEPS * 2 ** state["relapses"])).tolist():
            rows = int(state["agreed"][at, column]) * STEP
            state["flags"][at, column] = False
            state["relapses"][at, column] = min(state["relapses"][at, column] + 1, _MOST_RELAPSES)
            step.reasons[at, column] = f"It has agreed with its neighbours for {rows} rows."
