"""The tests on each channel's own signal. A sample is tested once, as it enters the look-ahead."""

from collections.abc import Sequence

import numpy as np

from vsensor.core.card import Sensor
from vsensor.core.health.holds import Holds
from vsensor.core.health.jumps import Jumps
from vsensor.core.health.markers import Markers
from vsensor.core.health.rails import Rails
from vsensor.core.health.scan import ABSURD, CONTEXT, GAP, JUMPED, UNUSABLE, Marks, Scan
from vsensor.core.offsets import Memory, record
from vsensor.core.results import Flags, Floats
from vsensor.core.windows import Extent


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
        if not memory["begun"].all():  # Test the rows that came before a stream's first result.
            new, span = np.flatnonzero(memory["begun"] == 0), self._span
            before = np.concatenate([np.full_like(samples[new, :span], np.nan), samples[new, :span]], axis=1)
            early = Extent(extent.start[new] - span, np.full(len(new), 2 * span), extent.first[new], extent.end[new])
            self._scan(before, early, trusted[new], some := memory[new])
            memory[new], memory["begun"] = some, 1
        return self._scan(samples, extent, trusted, memory)

    def _scan(self, samples: Floats, extent: Extent, trusted: Flags, memory: Memory) -> Marks:
        span, skipped = self._span, self._span - CONTEXT
        gaps = np.isnan(samples)
        marks = gaps * np.uint8(GAP | UNUSABLE)
        marks[:, :span] = np.where(gaps[:, :span], marks[:, :span], memory["marks"])
        recent = marks[:, skipped:]
        recent[:, CONTEXT:] |= self._markers(samples[:, skipped:]) * np.uint8(ABSURD | UNUSABLE)

        blank, numbers = recent & (GAP | ABSURD) > 0, extent.start + skipped
        if (numbers < extent.first).any() or (extent.start + extent.length > extent.end).any():
            rows = numbers[:, None] + np.arange(recent.shape[1])
            blank |= ((rows < extent.first[:, None]) | (rows >= extent.end[:, None]))[..., None]
        values = np.where(blank, np.nan, samples[:, skipped:])
        steps = np.abs(values[:, CONTEXT:] - values[:, CONTEXT - 1 : -1])
        sound = np.where(recent & JUMPED > 0, np.nan, values)
        quanta = self._known_quanta(steps, memory)
        scan = Scan(values, sound, recent, quanta, numbers, extent.length - skipped, self._hindsight)
        self._jumps(scan, steps, trusted, memory)
        self._holds(scan, steps)
        self._rails(scan, memory)
        memory["marks"] = marks[:, -span:]
        for block in np.flatnonzero(extent.length < marks.shape[1]):
            memory["marks"][block] = marks[block, : extent.length[block]][-span:]
        return marks

    def _known_quanta(self, steps: Floats, memory: Memory) -> Floats:
        grains = memory["grain"][:, None].copy()
        if (finer := (steps > 0) & (steps < grains)).any():
            grains = np.minimum.accumulate(np.where(finer, steps, grains), axis=1)
            memory["grain"] = grains[:, -1]
        return np.broadcast_to(np.where(grains < np.inf, np.maximum(grains, self._quanta), self._quanta), steps.shape)
