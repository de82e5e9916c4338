"""Estimates and their variances from the filters, with what a stream remembers: gate, offsets and surprise.

The memory is updated on a fixed grid of absolute rows, from sums over the step just ended, and applies from the
next step. So how rows are cut into blocks changes nothing, and a step in which nothing is measured does nothing.
docs/adaptive.md explains the method.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vsensor.core.card import Filters
from vsensor.core.filters import Filter, FilterBank, Windows, alike
from vsensor.core.health.step import MISMATCH, SUSPECTS, Baseline, Verdicts
from vsensor.core.offsets import STEP, Memory, Offsets, record
from vsensor.core.results import Flags, Floats, Integers
from vsensor.core.windows import window_sums

_GATE_RATE = 0.5  # The weight of the newest step.
_EXACT, _HANDICAP = 3, 1.5  # Logs of ratios of squared errors.
_SURPRISE_RATE = 0.4
_SURPRISE_RANGE = (0.25, 1e6)  # Quiet neighbours prove less than noisy ones, so the band narrows only so far.
# The healthy channels show little of what a changed structure or load does at a failed one. So under a mismatch, sigma
# is multiplied, and a share of the motion's RMS is added.
_MISMATCH_WIDTH, _MISMATCH_ERROR = 2, 0.25


class Estimates(NamedTuple):
    """(block, row, channel) arrays. A block is `unsolved` if it met a set of failures that was not waited for."""

    value: Floats
    swing: Floats  # The value less its offset.
    variance: Floats
    known: Flags
    unsolved: list[int]


class Estimator:
    def __init__(self, settings: Filters, references: Flags, precisions: Floats) -> None:
        self.bank, self._settings = FilterBank(settings, references, precisions), settings
        self._experts, channels = precisions.shape[:2]
        self._floor, self._gain, self._widen = np.array([(law.floor, law.gain, law.widen) for law in settings.laws]).T
        # An expert that fitted its own load case all but exactly is for that load alone, so it must win clearly.
        fits = np.log(self.bank.whole.errors[:, references]).mean(axis=1)
        self._handicaps = np.clip(fits[0] - fits - _EXACT, 0, _HANDICAP)
        self._offsets = Offsets(settings, settings.follow_steps) if settings.follow_steps else None
        fields: dict[str, Any] = {"step": -1.0, "surprise": np.ones(channels)} | dict.fromkeys(
            ("count", "ratios"), np.zeros(channels)
        )
        if self._experts > 1:  # The gate starts at the first expert, which was fitted to everything.
            fields |= {"gate": np.eye(self._experts)[0], "misfit": np.zeros(self._experts)}
        if self._experts > 1 or self._offsets:
            fields |= dict.fromkeys(("squares", "residuals"), np.zeros((self._experts, channels)))
        if self._offsets:
            fields |= Offsets.fields(self._experts, channels)
        self.fresh = record(**fields)

    def __call__(
        self,
        windows: Windows,
        reach: slice,
        bad: Flags,
        steps: Integers,
        padded: Flags | None,
        verdicts: Verdicts,
        memory: Memory,
        wait: bool,
    ) -> Estimates:
        """Run blocks, and advance their `memory` in place.

        windows, bad: the blocks end to end, and as (block, row, channel); signals are zero where bad.
        reach: the rows of a block that the filters read.
        steps: (block, row), each row's step of the grid, or -1 past the block's end.
        padded: (block, row), the rows whose window reaches past an end of the record.
        """
        taps, (_, length, channels) = self._settings.history + 1 + self._settings.lookahead, bad.shape
        signals, bad = windows.signals.reshape(bad.shape)[:, reach], bad[:, reach]
        blocks, rows = steps.shape
        good = ~window_sums(bad, taps).reshape(-1, channels)
        flags = verdicts.flags.reshape(blocks * rows, -1)
        good &= ~flags[:, SUSPECTS]
        starts = (np.arange(blocks)[:, None] * length + np.arange(reach.start, reach.start + rows)).ravel()

        owner = np.arange(blocks).repeat(rows)
        filters: list[Filter] = []
        unsolved: list[int] = []
        which, outputs = np.empty(len(good), int), np.empty((len(good), self._experts * channels))
        for usable, some in alike(good & self.bank.references).items():
            if (found := self.bank.get(usable, wait)) is None:
                unsolved += np.unique(owner[some]).tolist()
            which[some] = len(filters)
            filters.append(found or self.bank.blind)
            outputs[some] = windows.apply(starts[some], filters[-1].weights)

        own = windows.signals[starts + self._settings.history]
        power = window_sums(np.square(signals), taps).reshape(-1, channels) / taps
        mean = window_sums(signals, taps).reshape(-1, channels) / taps if self._offsets else power
        if padded is not None:
            good &= ~padded.reshape(-1, 1)
        value, offset, variance = np.zeros((3, *own.shape))
        turns = steps - steps[:, :1]
        for turn in range(turns.max() + 1):
            taken = (turns == turn) & (steps >= 0)
            at = slice(None) if taken.all() else np.flatnonzero(taken)
            part = _Rows(owner[at], which[at], filters, outputs[at], own[at], good[at], power[at], mean[at])
            baselines = {block: to for (block, row), to in verdicts.baselines.items() if turns[block, row] == turn}
            value[at], offset[at], variance[at], level = self._step(part, steps.ravel()[at], baselines, memory)
            if (mismatch := flags[at, MISMATCH, None]).any():
                variance[at] += mismatch * (variance[at] * (_MISMATCH_WIDTH**2 - 1) + _MISMATCH_ERROR**2 * level)
            if padded is not None:  # Repeated rows are not what happened: they are noise as strong as the motion.
                variance[at] += level * (1 + part.of("noise_gains")) * padded.reshape(-1, 1)[at]
        known = np.array([found.determined for found in filters])[which]
        shape = (blocks, rows, channels)
        value, offset, variance = (array.reshape(shape) for array in (value, offset, variance))
        return Estimates(value, value - offset, variance, known.reshape(shape), unsolved)

    def _step(
        self, part: "_Rows", steps: Integers, baselines: dict[int, Baseline], memory: Memory
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Rows that, for each block, lie in one step of the grid. Returns their value, offset, variance and level.

        The blocks that have `baselines` go back to them: what they followed was a sensor's bias.
        """
        block, offsets = part.block, self._offsets
        firsts = np.flatnonzero(np.concatenate([[True], block[1:] != block[:-1]]))
        present = block[firsts]
        due = firsts[memory["step"][present] != steps[firsts]]
        if len(due):
            memory[block[due]] = self._learn(memory[block[due]], steps[due], part, due)
        if offsets:
            for number, baseline in baselines.items():
                offsets.restart(memory[number], *baseline)

        outputs, power = part.outputs, part.power
        if offsets:
            centre = memory["centre"][block]
            outputs = outputs - part.through(centre, "static_gains") + memory["offset"].reshape(len(memory), -1)[block]
            power = np.maximum(power + centre * (centre - 2 * part.mean), 0)
        outputs = outputs.reshape(len(block), self._experts, -1)
        level = part.through(power, "shares")
        errors = part.of("errors")
        if self._experts == 1:
            value, error, other = outputs[:, 0], errors[:, 0], np.zeros(1)
        else:
            gate = memory["gate"][block][:, None]
            value, error = (gate @ outputs)[:, 0], (gate @ errors)[:, 0]
            other = (gate @ np.square(outputs - value[:, None]))[:, 0]
        if offsets:
            other = other + offsets.variance(memory, block, part.of("unsupported"))
        motion = self._gain * error * (self._floor + level)
        surprise = part.through(memory["surprise"][block], "shares")
        variance = motion * surprise * self._widen + other * np.maximum(self._widen, 1)

        sums = {"count": part.good, "ratios": np.square(part.own - value) / (motion + other) * part.good}
        if offsets or self._experts > 1:
            residuals = (part.own[:, None] - outputs) * part.good[:, None]
            sums |= {"residuals": residuals, "squares": np.square(residuals)}
        if offsets:
            sums["signals"] = part.own * part.good
        for name, terms in sums.items():
            memory[name][present] += np.add.reduceat(terms, firsts, dtype=float)
        return value, memory["offset"][block, 0] if offsets else np.zeros(1), variance, level

    def _learn(self, memory: Memory, steps: Integers, part: "_Rows", rows: Integers) -> Memory:
        """Close a step. `rows` are the first of the next one."""
        count = memory["count"]
        share, divisor = count / STEP, np.maximum(count, 1)
        ratio = np.clip(memory["ratios"] / divisor, *_SURPRISE_RANGE)
        memory["surprise"] *= (ratio / memory["surprise"]) ** (_SURPRISE_RATE * share)
        if self._experts > 1 or self._offsets:
            means = memory["residuals"] / divisor[:, None]
            swings = np.maximum(memory["squares"] / divisor[:, None] - np.square(means), 0)
            if self._experts > 1:
                self._gate(memory, swings)
            if self._offsets:
                respond = partial(part.through, matrix="static_gains", rows=rows)
                unsupported = part.of("unsupported", rows)
                self._offsets.follow(memory, means, swings[:, 0], steps, part.good[rows], unsupported, respond)
        for name in {"count", "ratios", "squares", "residuals", "signals"}.intersection(memory.dtype.names or ()):
            memory[name] = 0
        memory["step"] = steps
        return memory

    def _gate(self, memory: Memory, swings: Floats) -> None:
        """Weigh the experts by the likelihood of the references' residuals, whatever their offsets and variances."""
        evidence = (np.maximum(memory["count"] - 1, 0) / STEP * self.bank.references)[:, None]
        total = evidence.sum(axis=2)
        misfit = (evidence * np.log(swings + 1e-30)).sum(axis=2) / np.maximum(total, 1e-9)
        memory["misfit"] += _GATE_RATE * evidence.max(axis=2) * (misfit - memory["misfit"])
        cost = memory["misfit"] + self._handicaps
        odds = np.exp(self._settings.sharpness * (cost.min(axis=1, keepdims=True) - cost))
        memory["gate"] = np.where(total > 0, odds / odds.sum(axis=1, keepdims=True), memory["gate"])


class _Rows(NamedTuple):
    """Some rows of some blocks, in order. The arrays after `filters` are (row, ...)."""

    block: Integers
    which: Integers  # Each row's place in `filters`.
    filters: list[Filter]
    outputs: Floats
    own: Floats
    good: Flags
    power: Floats
    mean: Floats

    def of(self, field: str, rows: Integers | slice = slice(None)) -> Floats:
        """A field of each row's filter. If all rows have one filter it is given once, to be broadcast."""
        values = np.array([getattr(found, field) for found in self.filters])
        return values[self.which[rows]] if len(self.filters) > 1 else values

    def through(self, vectors: Floats, matrix: str, rows: Integers | slice = slice(None)) -> Floats:
        """Multiply each row's vector by a matrix of that row's filter."""
        product: Floats = vectors @ getattr(self.filters[self.which[rows][0]], matrix)
        if len(self.filters) > 1:
            which = self.which[rows]
            for number in np.unique(which[which != which[0]]):
                product[which == number] = vectors[which == number] @ getattr(self.filters[number], matrix)
        return product
