"""The tests on each channel's own signal. A sample is tested once, as it enters the look-ahead."""

from collections.abc import Sequence

import numpy as np

from vsensor.core.health.holds import Holds
from vsensor.core.health.jumps import Jumps
from vsensor.core.health.markers import Markers
from vsensor.core.health.rails import Rails
from vsensor.core.health.scan import ABSURD, CONTEXT, GAP, JUMPED, UNUSABLE, Marks, Scan
from vsensor.core.offsets import Memory, record
from vsensor.core.windows import Extent, some, tiled
from vsensor.engine.results import Flags, Floats
from vsensor.models.card import Sensor


class Vitals:
    def __init__(self, sensors: Sequence[Sensor], std: Floats, history: int, lookahead: int) -> None:
        self._span, self._hindsight, channels = history + lookahead, min(lookahead, CONTEXT), len(sensors)
        self._markers, self._jumps, self._rails = Markers(sensors), Jumps(sensors), Rails(sensors)
        self._holds, self._quanta = Holds(sensors, std), np.array([sensor.quantum for sensor in sensors], np.float32)
        self.fresh = record(
            begun=0.0,
            grain=np.full(channels, np.inf, np.float32),  # The smallest step yet: a gateway may round coarsely.
            **{name: np.full(channels, value) for name, value in self._jumps.fresh.items()},
            **{name: np.full((2, channels), value) for name, value in self._rails.fresh.items()},
            marks=np.full((self._span, channels), GAP | UNUSABLE, np.uint8),
        )

    def __call__(self, samples: Floats, extent: Extent, trusted: Flags, memory: Memory) -> Marks:
        """The marks of (block, history + rows + lookahead, channel). A `trusted` channel may jump."""
        if some(memory["begun"] == 0):  # Test the rows that came before a stream's first result.
            new, span = np.flatnonzero(memory["begun"] == 0), self._span
            before = np.concatenate([np.full_like(samples[new, :span], np.nan), samples[new, :span]], axis=1)
            early = Extent(extent.start[new] - span, np.full(len(new), 2 * span), extent.first[new], extent.end[new])
            self._scan(before, early, trusted[new], begun := memory[new])
            memory[new], memory["begun"] = begun, 1
        return self._scan(samples, extent, trusted, memory)

    def _scan(self, samples: Floats, extent: Extent, trusted: Flags, memory: Memory) -> Marks:
        span, skipped = self._span, self._span - CONTEXT
        gaps = np.isnan(samples)
        marks = gaps * np.uint8(GAP | UNUSABLE)
        marks[:, :span] = np.where(gaps[:, :span], marks[:, :span], memory["marks"])
        recent = marks[:, skipped:]
        if (absurd := self._markers(samples[:, skipped:])) is not None:
            recent[:, CONTEXT:] |= absurd * np.uint8(ABSURD | UNUSABLE)

        blank, numbers = recent & (GAP | ABSURD) > 0, extent.start + skipped
        if some(numbers < extent.first) or some(extent.start + extent.length > extent.end):
            rows = numbers[:, None] + np.arange(recent.shape[1])
            blank |= ((rows < extent.first[:, None]) | (rows >= extent.end[:, None]))[..., None]
        values = samples[:, skipped:].copy()
        if some(unread := blank > gaps[:, skipped:]):
            values[unread] = np.nan
        steps = np.abs(values[:, CONTEXT:] - values[:, CONTEXT - 1 : -1])
        sound = values.copy()
        if some(jumped := recent & JUMPED > 0):
            sound[jumped] = np.nan
        quanta = self._known_quanta(steps, memory)
        scan = Scan(values, sound, recent, quanta, numbers, extent.length - skipped, self._hindsight)
        self._jumps(scan, steps, trusted, memory)
        self._holds(scan, steps)
        self._rails(scan, memory)
        memory["marks"] = marks[:, -span:]
        for block in (extent.length < marks.shape[1]).nonzero()[0]:
            memory["marks"][block] = marks[block, : extent.length[block]][-span:]
        return marks

    def _known_quanta(self, steps: Floats, memory: Memory) -> Floats:
        def known(grains: Floats, trained: Floats) -> Floats:
            return np.where(grains < np.inf, np.maximum(grains, trained), trained)

        grains = memory["grain"]
        quanta = tiled(known(grains, self._quanta), steps.shape[1])
        if some(finer := (steps < tiled(grains, steps.shape[1])) & (steps > 0)):
            changed = np.zeros(grains.shape, bool)
            changed[np.unravel_index(np.flatnonzero(finer), finer.shape)[::2]] = True
            blocks, columns = changed.nonzero()
            series = np.where(finer[blocks, :, columns], steps[blocks, :, columns], grains[blocks, columns, None])
            np.minimum.accumulate(series, axis=1, out=series)
            quanta[blocks, :, columns], grains[blocks, columns] = (
                known(series, self._quanta[columns, None]),
                series[:, -1],
            )
        return quanta
