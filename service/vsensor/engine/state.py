"""All that the engine remembers of one stream. It is stored: a change of these dtypes needs a new FORMAT."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vsensor.engine.compiler import Handle
from vsensor.engine.fir import Filter
from vsensor.engine.parameters import PEAK_REACH, RAIL_HORIZONS
from vsensor.engine.quality import GAP, UNUSABLE, Quality
from vsensor.engine.results import ALERTS, Flags, Floats, Override, Records
from vsensor.engine.scratch import Scratch
from vsensor.models.card import Card

FORMAT = b"state 2\0"
MISMATCH, STRONG_MOTION = -2, -1  # The alerts' places in `findings`.

STREAM = np.dtype(
    [
        ("format", "S8"),
        ("first_row", "<i8"),  # The rows outside these two are padding: copies of the nearest real row.
        ("end_row", "<i8"),
        ("next_row", "<i8"),  # The next to be given.
        ("next_result", "<i8"),
        ("interval", "<i8"),  # The number of the one that the estimator's sums are of, or -1 at first.
        ("unexplained", "<f8"),  # The evidence for `model_mismatch`.
        ("mismatch_left", "<i8"),  # The quiet intervals until each alert is cleared.
        ("strong_motion_left", "<i8"),
        ("began_in_strong_motion", "?"),  # Of the present disagreement.
    ],
    align=True,
)
CHANNEL = np.dtype(
    [
        # The operator's mode.
        ("disabled", "?"),
        ("trusted", "?"),
        ("usable_from", "<i8"),  # Its rows before this one were disabled.
        # signal_checks.py
        ("reading", "<f4"),  # The last, or NaN before the first.
        ("reading_row", "<i8"),
        ("smallest_step", "<f4"),
        ("quantum", "<f4"),  # That, or training's if it is larger: a gateway may round more coarsely.
        ("held_since", "<i8"),  # The row of the first reading with the present value.
        ("repeated", "<i8"),  # The readings since, whatever gaps lay between.
        ("step_into_hold", "<f4"),
        ("is_flatline", "?"),
        ("level_before_jump", "<f8"),  # NaN unless the channel is away from it.
        ("jump_row", "<i8"),
        ("jumped_in_gap", "?"),  # If so, the new level may be honest.
        ("honest_steps", "<i8"),  # Those since the jump that look like motion.
        ("rings_until", "<i8"),  # Before this row the structure rings from a blow, and nothing is a jump.
        # labels.py
        ("stuck_on_rail", "?"),
        # estimator.py. The first three are sums over the present interval's healthy rows.
        ("count", "<f8"),
        ("signal_sum", "<f8"),
        ("error_ratio_sum", "<f8"),  # Of the squared error over its expected value.
        ("inflation", "<f8"),  # That ratio, smoothed.
        # offsets.py
        ("centre", "<f8"),  # The level that the filters take for its zero.
        ("offset_weight", "<f8"),  # Of all the intervals in which its offset was followed.
        ("offset_left_at", "<f8"),  # The interval since which it was not.
        ("offset_variance", "<f8"),
        # residuals.py. The baseline is like the centre, but far slower, so that a bias shows against it.
        ("baseline", "<f8"),
        ("baseline_variance", "<f8"),
        ("baseline_weight", "<f8"),
        ("baseline_age", "<f8"),  # The intervals in which it was followed.
        ("baseline_left_at", "<f8"),
        # detector.py and isolation.py
        ("cusum", "<f8"),
        ("isolation_score", "<f8"),
        ("agreeing", "<f8"),  # The intervals in a row in which a suspect channel has agreed.
        ("back_off", "<f8"),  # How many times the number that it needs of those is doubled.
        ("fixed_error", "<f8"),  # These two are of a suspect channel's `Diagnosis`.
        ("relative_error", "<f8"),
    ],
    align=True,
)
# clipping.py: a value that may be a rail.
CANDIDATE = np.dtype(
    [
        ("value", "<f4"),
        ("hit_row", "<i8"),  # When a sample last lay on it.
        ("flanks", "<f4"),  # The sum of the two samples beside that one.
        ("hits", "<i4"),
        ("novelty", "<f4"),  # How much the flanks differ from hit to hit.
        ("evidence", "<f4"),
    ],
    align=True,
)
EXPERT = np.dtype([("gate", "<f8"), ("misfit", "<f8")])
# Of one expert's filter for one channel.
OUTPUT = np.dtype(
    [
        ("offset", "<f8"),
        ("unusual_offset", "<f8"),  # The part of the offset that is not its long-term mean.
        ("residual_sum", "<f8"),
        ("square_sum", "<f8"),
    ]
)


class Stored(NamedTuple):
    stream: Records  # One record.
    channels: Records
    rails: Floats  # (channel, side), the lower one negated. NaN while none is proven.
    candidates: Records  # (channel, side, horizon)
    experts: Records
    outputs: Records  # (expert, channel)
    peaks: Floats  # (slot, row % length): how far each recent estimate was beyond its threshold.
    findings: Flags  # Whether each channel is suspect, and then whether each of the ALERTS is raised.
    samples: Floats  # (row, channel). These two are the delay line: the last rows that were given.
    quality: Quality


@dataclass(slots=True)
class State:
    stored: Stored
    scratch: Scratch
    filter: Filter | None = None  # The one that was used last.
    bound: Handle | None = None  # These three and the model's parameters, as the compiled loops take them.

    @classmethod
    def new(cls, card: Card, first_row: int, first_result: int) -> State:
        channels, experts = len(card.channels), card.filters.experts
        delay_line = card.history + card.lookahead, channels
        stored = Stored(
            stream=np.zeros(1, STREAM),
            channels=np.zeros(channels, CHANNEL),
            rails=np.full((channels, 2), np.nan, np.float32),
            candidates=np.zeros((channels, 2, len(RAIL_HORIZONS)), CANDIDATE),
            experts=np.zeros(experts, EXPERT),
            outputs=np.zeros((experts, channels), OUTPUT),
            peaks=np.zeros((sum(bool(model.peaks) for model in card.filters.laws), PEAK_REACH + 1)),
            findings=np.zeros(channels + len(ALERTS), bool),
            samples=np.full(delay_line, np.nan, np.float32),
            quality=np.full(delay_line, GAP | UNUSABLE, np.uint16),
        )
        stored.stream["format"] = FORMAT
        stored.stream["first_row"] = first_row
        stored.stream["end_row"] = 2**62
        stored.stream["next_row"] = max(first_result - card.history, first_row)
        stored.stream["next_result"] = first_result
        stored.stream["interval"] = -1
        stored.channels["reading"] = np.nan
        stored.channels["quantum"] = [sensor.quantum for sensor in card.sensors]
        stored.channels["smallest_step"] = np.inf
        stored.channels["level_before_jump"] = np.nan
        stored.channels["inflation"] = 1
        stored.candidates["value"] = -np.inf
        stored.experts["gate"][0] = 1  # The first expert was fitted to everything.
        return cls(stored, Scratch.new(experts, channels))

    @classmethod
    def from_bytes(cls, card: Card, content: bytes) -> State:
        state = cls.new(card, 0, 0)
        if not content.startswith(FORMAT) or len(content) != len(bytes(state)):
            raise ValueError("the engine's state does not have the layout of the stream's model")
        at = 0
        for array in state.stored:
            array[:] = np.frombuffer(content, array.dtype, array.size, at).reshape(array.shape)
            at += array.nbytes
        return state

    def __bytes__(self) -> bytes:
        return b"".join([array.tobytes() for array in self.stored])

    @property
    def next_row(self) -> int:
        return int(self.stored.stream["next_row"].item())

    @property
    def next_result(self) -> int:
        return int(self.stored.stream["next_result"].item())

    def set_modes(self, overrides: Iterable[Override]) -> None:
        for override in overrides:
            channel = self.stored.channels[override.column]
            channel["disabled"] = override.mode == "virtual"
            channel["trusted"] = override.mode == "measured"
            channel["usable_from"] = override.trusted_from
            if channel["trusted"]:
                channel["level_before_jump"] = np.nan
                self.stored.findings[override.column] = False

    def skip(self, next_row: int, next_result: int) -> None:
        """Pass over a gap that is longer than the delay line, and give no results for it."""
        self.stored.stream["next_row"] = next_row
        self.stored.stream["next_result"] = next_result
        self.stored.peaks[:] = 0
        self.stored.samples[:] = np.nan
        self.stored.quality[:] = GAP | UNUSABLE
