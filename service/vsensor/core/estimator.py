"""Estimates and their variances from the filters, with what a stream remembers: gate, offsets and surprise.

The memory is updated on a fixed grid of absolute rows, from sums over the step just ended, and applies from the
next step. So how rows are cut into blocks changes nothing, and a step in which nothing is measured does nothing.
docs/adaptive.md explains the method.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vsensor.core.filters import Filter, FilterBank, Windows, alike
from vsensor.core.health.step import MISMATCH, SUSPECTS, Baseline, Verdicts
from vsensor.core.offsets import STEP, Memory, Offsets, record
from vsensor.core.windows import some, tiled, window_sums
from vsensor.engine.results import Flags, Floats, Integers
from vsensor.models.card import Filters

_TRUE = np.ones(1, bool)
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
        if some(flags):
            good &= ~flags[:, SUSPECTS]

        # Rows go in the order of their turns, so that each turn is a slice. A block has one step of the grid in each.
        turns = np.where(steps < 0, rows, steps - steps[:, :1]).astype(np.int16).ravel()
        order = turns.argsort(kind="stable")[: np.count_nonzero(steps >= 0)]
        ends = np.bincount(turns.take(order)).cumsum().tolist()
        owner, good = order // rows, good.take(order, 0)
        starts = order + owner * (length - rows) + reach.start

        filters: list[Filter] = []
        unsolved: list[int] = []
        which, outputs = np.empty(len(good), int), np.empty((len(good), self._experts * channels))
        for usable, at in alike(good & tiled(self.bank.references, len(good))).items():
            if (found := self.bank.get(usable, wait)) is None:
                unsolved += np.unique(owner[at]).tolist()
            which[at] = len(filters)
            filters.append(found or self.bank.blind)
            outputs[at] = windows.apply(starts[at], filters[-1].weights)

        def window_means(values: Floats) -> Floats:
            means: Floats = window_sums(values, taps).reshape(-1, channels).take(order, 0) / taps
            return means

        power = window_means(np.square(signals))
        if padded is not None:
            padded = padded.reshape(-1, 1).take(order, 0)
            good &= ~padded
        own = windows.signals.take(starts + self._settings.history, 0)
        mean = window_means(signals) if self._offsets else power
        whole = _Rows(owner, which, outputs, own, good.astype(float), power, mean, filters)
        steps_of, found_by_turn = steps.take(order), []
        for turn, at in enumerate(map(slice, [0, *ends], ends)):
            baselines = {b: to for (b, row), to in verdicts.baselines.items() if turns[b * rows + row] == turn}
            found_by_turn.append(self._step(whole.cut(at), steps_of[at], baselines, memory))
        value, swing, variance, level = map(list, zip(*found_by_turn, strict=True))

        places = np.zeros(blocks * rows, int)
        places[order] = np.arange(len(order))

        def in_place(parts: list[Floats]) -> Floats:
            return np.concatenate(parts).take(places, 0).reshape(blocks, rows, channels)

        if some(mismatch := flags[:, MISMATCH]) or padded is not None:
            wide, motion = np.concatenate(variance), np.concatenate(level)
            wide += mismatch[order, None] * (wide * (_MISMATCH_WIDTH**2 - 1) + _MISMATCH_ERROR**2 * motion)
            if padded is not None:  # Repeated rows are not what happened: they are noise as strong as the motion.
                wide += motion * (1 + whole.of("noise_gains")) * padded
            variance = [wide]
        known = np.array([found.determined for found in filters]).take(which.take(places), 0)
        values = in_place(value)
        swings = in_place(swing) if self._offsets else values
        return Estimates(values, swings, in_place(variance), known.reshape(values.shape), unsolved)

    def _step(
        self, part: "_Rows", steps: Integers, baselines: dict[int, Baseline], memory: Memory
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Rows that, for each block, lie in one step of the grid. Returns their value, swing, variance and level.

        The blocks that have `baselines` go back to them: what they followed was a sensor's bias.
        """
        block, offsets = part.block, self._offsets
        (firsts,) = np.concatenate([_TRUE, block[1:] != block[:-1]]).nonzero()
        present = block[firsts]
        due = firsts[memory["step"][present] != steps[firsts]]
        if len(due):
            memory.put(block[due], self._learn(memory.take(block[due]), steps[due], part, due))
        if offsets:
            for number, baseline in baselines.items():
                offsets.restart(memory[number], *baseline)

        outputs, power = part.outputs, part.power
        if offsets:
            shifts = memory["offset"].reshape(len(memory), -1).take(block, 0)
            outputs = outputs - part.of_blocks(memory["centre"], "static_gains") + shifts
            centre = memory["centre"].take(block, 0)
            power = np.maximum(power + centre * (centre - 2 * part.mean), 0)
        outputs = outputs.reshape(len(block), self._experts, -1)
        level, errors, other = part.through(power, "shares"), part.of("errors"), None
        if self._experts == 1:
            value, error = outputs[:, 0], errors[:, 0]
        else:
            gate = memory["gate"].take(block, 0)[:, None]
            value, error = (gate @ outputs)[:, 0], (gate @ errors)[:, 0]
            other = (gate @ np.square(outputs - value[:, None]))[:, 0]
        if offsets:
            unknown = offsets.variance(memory, block, part.of("unsupported"))
            other = unknown if other is None else other + unknown
        expected = self._gain * error * (self._floor + level)
        variance = expected * part.of_blocks(memory["surprise"], "shares", self._widen)
        if other is not None:
            variance += other * np.maximum(self._widen, 1)
            expected += other

        sums = {"count": part.good, "ratios": np.square(part.own - value) / expected * part.good}
        if other is not None:
            residuals = (part.own[:, None] - outputs) * part.good[:, None]
            sums |= {"residuals": residuals, "squares": np.square(residuals)}
        if offsets:
            sums["signals"] = part.own * part.good
        every = slice(None) if len(present) == len(memory) else present
        for name, terms in sums.items():
            memory[name][every] += np.add.reduceat(terms, firsts)
        return value, value - shifts[:, : value.shape[1]] if offsets else value, variance, level

    def _learn(self, memory: Memory, steps: Integers, part: "_Rows", rows: Integers) -> Memory:
        """Close a step. `rows` are the first of the next one."""
        count = memory["count"]
        share, divisor = count / STEP, np.maximum(count, 1)
        ratio = np.minimum(np.maximum(memory["ratios"] / divisor, _SURPRISE_RANGE[0]), _SURPRISE_RANGE[1])
        memory["surprise"] *= (ratio / memory["surprise"]) ** (_SURPRISE_RATE * share)
        if self._experts > 1 or self._offsets:
            means = memory["residuals"] / divisor[:, None]
            swings = np.maximum(memory["squares"] / divisor[:, None] - np.square(means), 0)
            if self._experts > 1:
                self._gate(memory, swings)
            if self._offsets:
                respond = partial(part.through, matrix="static_gains", rows=rows)
                unsupported = part.of("unsupported", rows)
                self._offsets.follow(memory, means, swings[:, 0], steps, part.good[rows] > 0, unsupported, respond)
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
    """Some rows of some blocks, in order. The arrays are (row, ...)."""

    block: Integers
    which: Integers  # Each row's place in `filters`.
    outputs: Floats
    own: Floats
    good: Floats  # 1 or 0.
    power: Floats
    mean: Floats
    filters: list[Filter]

    def cut(self, rows: slice) -> "_Rows":
        columns: list[Any] = [*(column[rows] for column in self[:-1]), self.filters]
        return _Rows(*columns)

    def of(self, field: str, rows: Integers | slice = slice(None)) -> Floats:
        """A field of each row's filter. If all rows have one filter it is given once, to be broadcast."""
        values = np.array([getattr(found, field) for found in self.filters])
        return values[self.which[rows]] if len(self.filters) > 1 else values

    def of_blocks(self, vectors: Floats, matrix: str, scale: Floats | float = 1) -> Floats:
        """`through`, for vectors that are given by block, and then scaled."""
        if len(self.filters) > 1:
            return self.through(vectors.take(self.block, 0), matrix) * scale
        product: Floats = vectors @ getattr(self.filters[0], matrix) * scale
        return product.take(self.block, 0)

    def through(self, vectors: Floats, matrix: str, rows: Integers | slice = slice(None)) -> Floats:
        """Multiply each row's vector by a matrix of that row's filter."""
        product: Floats = vectors @ getattr(self.filters[self.which[rows][0]], matrix)
        if len(self.filters) > 1:
            which = self.which[rows]
            for number in np.unique(which[which != which[0]]):
                product[which == number] = vectors[which == number] @ getattr(self.filters[number], matrix)
        return product
