"""Runs of rows, each reduced to what a plot needs: its lowest and highest sample, its mean and its worst label."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vsensor.engine.results import (
    DISABLED,
    HEALTHS,
    MEASURED,
    MISSING,
    UNCHECKED,
    Floats,
    Integers,
    Results,
    served_value,
)

Summaries = NDArray[np.void]
SIZES = FINE, COARSE = 32, 1024  # The rows of the summaries that are kept.
# `model` is a place in the stream's list of models. These layouts are stored: docs/storage.md.
_SAMPLE = np.dtype([("measured", "<f4"), ("estimate", "<f4"), ("sigma", "<f4"), ("source", "u1"), ("model", "<u2")])
SUMMARY = np.dtype([("low", _SAMPLE), ("high", _SAMPLE), ("mean", "<f4"), ("count", "<u4"), ("worst", "u1")])
PACKED_SUMMARY = np.dtype(f"V{SUMMARY.itemsize}")  # A view to copy by, since fields copy slowly.
_HEALTH_BITS = 3
# A health's rank is its code, but `unchecked` lies between `ok` and `suspect`: in the place of `disabled`, which no
# measured sample is.
_RANKS = np.array([DISABLED if code == UNCHECKED else code for code in range(len(HEALTHS))], np.uint8)
UNSTORED = np.array((*[(np.nan, np.nan, np.nan, MISSING, 0)] * 2, 0, 0, MEASURED << _HEALTH_BITS), SUMMARY)


def summarise(results: Results, size: int, model_places: Callable[[Integers], Integers]) -> Summaries:
    """(channel, run), of each `size` rows. Where a run has no value, both samples are its first."""
    rows, width = results.cells.shape
    found, firsts = np.empty((width, rows // size), SUMMARY), np.arange(0, rows, size)
    for runs, (value, measured, cells) in zip(found, results.by_channel(), strict=True):
        whole = not (gaps := np.isnan(value)).any()
        for side, pick, gap in (("low", np.argmin, np.inf), ("high", np.argmax, -np.inf)):
            at = firsts + pick((value if whole else np.where(gaps, gap, value)).reshape(-1, size), axis=1)
            runs[side]["measured"] = measured[at]
            runs[side]["model"] = model_places(results.index + at)
            for field in ("estimate", "sigma", "source"):
                runs[side][field] = cells[field][at]
        runs["count"] = size if whole else np.add.reduceat(~gaps, firsts, dtype=int)
        sums = (value if whole else np.where(gaps, 0, value)).reshape(-1, size).astype(float) @ np.ones(size)
        runs["mean"] = sums / runs["count"].clip(1)
        ranks = (MEASURED - cells["source"]) << _HEALTH_BITS | _RANKS.take(cells["health"])
        runs["worst"] = np.maximum.reduceat(ranks, firsts)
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


def at_each_size(results: Results, model_places: Callable[[Integers], Integers]) -> dict[int, Summaries]:
    """The (channel, run) summaries that are kept of whole chunks."""
    fine = summarise(results, FINE, model_places)
    coarse = merge(fine.ravel(), np.arange(0, fine.size, COARSE // FINE))
    return {FINE: fine, COARSE: coarse.reshape(len(fine), -1)}


def joined(parts: Sequence[Summaries]) -> Summaries:
    return np.concatenate([part.view(PACKED_SUMMARY) for part in parts]).view(SUMMARY)


def value_of(samples: NDArray[np.void]) -> Floats:
    return served_value(samples["source"], samples["estimate"], samples["measured"])


def labels_of(summaries: Summaries) -> tuple[NDArray[Any], NDArray[Any]]:
    """The codes of each one's worst source, and of the health that goes with it."""
    source, rank = MEASURED - (summaries["worst"] >> _HEALTH_BITS), summaries["worst"] % 2**_HEALTH_BITS
    return source, np.where((source == MEASURED) & (rank == DISABLED), UNCHECKED, rank)
