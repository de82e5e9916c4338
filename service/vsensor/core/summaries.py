"""Runs of rows, each reduced to what a plot needs: its lowest and highest sample, its mean and its worst label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vsensor.core.results import MEASURED, MISSING, Floats, Integers, Results, served_value

Summaries = NDArray[np.void]
SIZES = FINE, COARSE = 32, 1024  # The rows of the summaries that are kept.
# `model` is a place in the stream's list of models. These layouts are stored: docs/storage.md.
_SAMPLE = np.dtype([("measured", "<f4"), ("estimate", "<f4"), ("sigma", "<f4"), ("source", "u1"), ("model", "<u2")])
SUMMARY = np.dtype([("low", _SAMPLE), ("high", _SAMPLE), ("mean", "<f4"), ("count", "<u4"), ("worst", "u1")])
_HEALTH_BITS = 3
UNSTORED = np.array((*[(np.nan, np.nan, np.nan, MISSING, 0)] * 2, 0, 0, MEASURED << _HEALTH_BITS), SUMMARY)


def summarise(results: Results, size: int, model_starts: Sequence[int]) -> Summaries:
    """(channel, run), of each `size` rows. Where a run has no value, both samples are its first."""
    cells, width = results.cells, results.cells.shape[1]
    value = np.ascontiguousarray(results.value.T).reshape(width, -1, size)
    gaps, found = np.isnan(value), np.empty(value.shape[:2], SUMMARY)
    firsts, columns = np.arange(0, len(cells), size), np.arange(width)[:, None]
    for side, pick, gap in (("low", np.argmin, np.inf), ("high", np.argmax, -np.inf)):
        rows = firsts + pick(np.where(gaps, gap, value), axis=2)
        found[side]["measured"] = results.measured[rows, columns]
        found[side]["model"] = np.searchsorted(model_starts, results.index + rows, "right") - 1
        for field in ("estimate", "sigma", "source"):
            found[side][field] = cells[field][rows, columns]
    found["count"] = size - gaps.sum(axis=2)
    found["mean"] = np.where(gaps, 0, value).sum(axis=2, dtype=float) / found["count"].clip(1)
    badness = (MEASURED - cells["source"]) << _HEALTH_BITS | cells["health"]
    found["worst"] = badness.reshape(-1, size, width).max(axis=1).T
    return found


def merge(parts: Summaries, firsts: Integers) -> Summaries:
    """Join consecutive summaries into the groups that begin at `firsts`."""
    if len(firsts) == len(parts):
        return parts
    found, lengths = np.empty(len(firsts), SUMMARY), np.diff(firsts, append=len(parts))
    for side, sign in (("low", -1), ("high", 1)):
        heights = np.fmax(sign * value_of(parts[side]), -np.inf)
        tops = np.flatnonzero(heights == np.maximum.reduceat(heights, firsts).repeat(lengths))
        found[side] = parts[side][tops[np.searchsorted(tops, firsts)]]
    found["count"] = np.add.reduceat(parts["count"], firsts)
    found["mean"] = np.add.reduceat(parts["mean"] * parts["count"].astype(float), firsts) / found["count"].clip(1)
    found["worst"] = np.maximum.reduceat(parts["worst"].copy(), firsts)
    return found


def at_each_size(results: Results, model_starts: Sequence[int]) -> dict[int, Summaries]:
    """The (channel, run) summaries that are kept of whole chunks."""
    fine = summarise(results, FINE, model_starts)
    coarse = merge(fine.ravel(), np.arange(0, fine.size, COARSE // FINE))
    return {FINE: fine, COARSE: coarse.reshape(len(fine), -1)}


def joined(parts: Sequence[Summaries]) -> Summaries:
    """As bytes, since NumPy joins records field by field."""
    return np.frombuffer(bytearray().join([part.tobytes() for part in parts]), SUMMARY)


def value_of(samples: NDArray[np.void]) -> Floats:
    return served_value(samples["source"], samples["estimate"], samples["measured"])


def labels_of(summaries: Summaries) -> tuple[NDArray[Any], NDArray[Any]]:
    """The codes of each one's worst source, and of the health that goes with it."""
    return MEASURED - (summaries["worst"] >> _HEALTH_BITS), summaries["worst"] % 2**_HEALTH_BITS
