"""A stream's state from the `memory` that release 0.1.0 stored: one C struct, whose fields depended on the model."""

from typing import Any

import numpy as np

from vsensor.engine.parameters import PEAK_REACH
from vsensor.engine.quality import FLATLINE, GAP, NO_READING, UNUSABLE
from vsensor.engine.results import ALERTS, Floats
from vsensor.engine.state import State
from vsensor.models.card import Card

# Each part's fields in their order, with the name that each has now.
_ESTIMATOR = {"surprise": "inflation", "count": "count", "ratios": "error_ratio_sum"}
_EXPERT_SUMS = {"squares": "square_sum", "residuals": "residual_sum"}
_OFFSETS = {"centre": "centre", "signals": "signal_sum", "followed": "offset_weight"}
_OFFSETS |= {"age_from": "offset_left_at", "doubt": "offset_variance"}
_EXPERT_OFFSETS = {"offset": "offset", "unusual": "unusual_offset"}
_JUMPS = {"anchor": "level_before_jump", "jumped_at": "jump_row", "wild": "honest_steps", "lively_until": "rings_until"}
_BASELINES = {"baseline": "baseline", "doubt": "baseline_variance", "followed": "baseline_weight"}
_BASELINES |= {"age": "baseline_age", "left_at": "baseline_left_at"}
_ALERTS = {"unexplained": "unexplained", "mismatch_steps": "mismatch_left", "strong_steps": "strong_motion_left"}
_DETECTOR = {"strikes": "cusum", "votes": "isolation_score", "agreed": "agreeing", "relapses": "back_off"}
_DETECTOR |= {"fixed": "fixed_error", "relative": "relative_error"}
_RAILS = "rail", "top", "evidence", "flanks", "hit_row"  # Only a proven rail is kept.


def from_memory(card: Card, memory: bytes, first_row: int, next_result: int, samples: Floats) -> State:
    """The memory had no delay line, so `samples` are the stream's last rows up to the end of the look-ahead."""
    state = State.new(card, first_row, next_result)
    stored, (old,) = state.stored, np.frombuffer(memory, _layout(card, state))
    for part, array, names in (
        ("estimator", stored.stream, {"step": "interval"}),
        ("estimator", stored.channels, _ESTIMATOR | _OFFSETS),
        ("estimator", stored.experts, {"gate": "gate", "misfit": "misfit"}),
        ("estimator", stored.outputs, _EXPERT_SUMS | _EXPERT_OFFSETS),
        ("vitals", stored.channels, {"grain": "smallest_step"} | _JUMPS),
        ("suspicion", stored.channels, _BASELINES | _DETECTOR),
        ("suspicion", stored.stream, _ALERTS | {"shaken": "began_in_strong_motion"}),
    ):
        for name in names.keys() & old[part].dtype.names:
            array[names[name]] = old[part][name]
    stored.stream["next_row"] = next_result + card.lookahead
    stored.channels["stuck_on_rail"] = old["adrift"]
    stored.rails[:] = old["vitals"]["rail"].T
    stored.findings[:] = old["suspicion"]["flags"]
    if old["peaks"]["stop"] == next_result:
        stored.peaks[:, np.arange(next_result - PEAK_REACH, next_result) % (PEAK_REACH + 1)] = old["peaks"]["recent"].T

    stored.samples[-len(samples) :] = samples
    stored.quality[:] = np.where(np.isnan(stored.samples), GAP | UNUSABLE, old["vitals"]["marks"])
    channels, has_reading = stored.channels, state.stored.quality[-1] & NO_READING == 0
    channels["quantum"] = np.maximum(channels["quantum"], np.nan_to_num(channels["smallest_step"], posinf=0))
    channels["reading"] = np.where(has_reading, samples[-1], np.nan)
    channels["reading_row"] = state.next_row - 1
    channels["repeated"] = (samples[-2::-1] == samples[-1]).cumprod(axis=0).sum(axis=0)
    channels["held_since"] = channels["reading_row"] - channels["repeated"]
    channels["is_flatline"] = state.stored.quality[-1] & FLATLINE
    return state


def _layout(card: Card, state: State) -> np.dtype[np.void]:
    experts, channels = state.stored.outputs.shape

    def floats(names: Any, *shape: int) -> list[Any]:
        return [(name, "<f8", shape) for name in names]

    estimator = floats(["step"]) + floats(_ESTIMATOR, channels)
    if experts > 1:
        estimator += floats(["gate", "misfit"], experts)
    if experts > 1 or card.filters.follow_steps:
        estimator += floats(_EXPERT_SUMS, experts, channels)
    if card.filters.follow_steps:
        estimator += floats(_OFFSETS, channels) + floats(_EXPERT_OFFSETS, experts, channels)
    peaks = [("stop", "<i8"), ("recent", "<f8", (PEAK_REACH, len(state.stored.peaks)))]
    vitals = [("begun", "<f8"), ("grain", "<f4", (channels,)), *floats(_JUMPS, channels), *floats(_RAILS, 2, channels)]
    vitals += [("marks", "u1", state.stored.quality.shape)]
    suspicion = floats(_BASELINES, channels) + floats(_ALERTS) + floats(_DETECTOR, channels)
    suspicion += [("shaken", "?"), ("flags", "?", (channels + len(ALERTS),))]
    parts = [("estimator", estimator), ("peaks", peaks), ("vitals", vitals), ("suspicion", suspicion)]
    return np.dtype([*parts, ("adrift", "?", (channels,))], align=True)
