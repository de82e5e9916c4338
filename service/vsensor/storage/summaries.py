"""Runs of rows, each reduced to its lowest and highest sample, its mean, and its labels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vsensor.engine.compiler import compiled
from vsensor.engine.results import (
    CELL,
    DISABLED,
    HEALTHS,
    MEASURED,
    MISSING,
    PACKED_CELL,
    UNCHECKED,
    VIRTUAL,
    Floats,
    Integers,
    Records,
    Results,
    served_value,
)

Summaries = NDArray[np.void]
# `model` is a place in the stream's list of models.
_SAMPLE = np.dtype([("measured", "<f4"), ("estimate", "<f4"), ("sigma", "<f4"), ("source", "u1"), ("model", "<u2")])
SUMMARY = np.dtype(
    [
        ("low", _SAMPLE),
        ("high", _SAMPLE),
        ("mean", "<f4"),
        ("count", "<i8"),  # The rows that have a value.
        ("worst", "u1"),
        ("labels", "<u4", len(HEALTHS)),  # The rows of each health.
    ]
)
PACKED_SUMMARY = np.dtype(f"V{SUMMARY.itemsize}")  # A view to copy by, since fields copy slowly.
_HEALTH_BITS = 3
UNSTORED = np.array((*[(np.nan, np.nan, np.nan, MISSING, 0)] * 2, 0, 0, MEASURED << _HEALTH_BITS, 0), SUMMARY)
_TALLY = np.dtype([("low_at", "i8"), ("high_at", "i8"), ("sum", "f8"), ("count", "i8")])


def summarise(results: Results, size: int, model_places: Callable[[Integers], Integers]) -> Summaries:
    """(channel, run), of each `size` rows. Where a run has no value, both samples are its first."""
    measured, cells = np.ascontiguousarray(results.measured), np.ascontiguousarray(results.cells)
    shape = len(cells) // size, cells.shape[1]
    tallies, worst, labels = np.zeros(shape, _TALLY), np.zeros(shape, np.uint8), np.zeros((*shape, len(HEALTHS)), "u4")
    _tally(measured, cells, size, tallies, worst, labels)

    found, columns = np.empty(shape[::-1], SUMMARY), np.arange(shape[1])[:, None]
    for side in ("low", "high"):
        at = tallies[f"{side}_at"].T + size * np.arange(shape[0])
        picked = cells.view(PACKED_CELL)[at, columns].view(CELL)
        found[side]["measured"] = measured[at, columns]
        found[side]["model"] = model_places(results.index + at)
        for field in ("estimate", "sigma", "source"):
            found[side][field] = picked[field]
    found["mean"] = (tallies["sum"] / tallies["count"].clip(1)).T
    found["count"], found["worst"], found["labels"] = tallies["count"].T, worst.T, labels.swapaxes(0, 1)
    return found


def warm_up() -> None:
    """Compile its loop."""
    summarise(Results.blank(2, 2), 2, np.zeros_like)


@compiled
def _tally(measured: Floats, cells: Records, size: int, tallies: Records, worst: Integers, labels: Integers) -> None:
    for run in range(len(tallies)):
        for column in range(cells.shape[1]):
            tally, rank = tallies[run, column], 0
            low, high, total, count = math.inf, -math.inf, 0.0, 0
            for at in range(size):
                cell = cells[run * size + at, column]
                labels[run, column, cell.health] += 1
                # A health's rank is its code, but `unchecked` lies between `ok` and `suspect`: in the place of
                # `disabled`, which no measured sample is.
                health_rank = DISABLED if cell.health == UNCHECKED else cell.health
                rank = max(rank, (MEASURED - cell.source) << _HEALTH_BITS | health_rank)
                if cell.source == MISSING:
                    continue
                value = cell.estimate if cell.source == VIRTUAL else measured[run * size + at, column]
                total += value
                count += 1
                if value < low:
                    low, tally.low_at = value, at
                if value > high:
                    high, tally.high_at = value, at
            tally.sum, tally.count, worst[run, column] = total, count, rank


def merge(parts: Summaries, firsts: Integers) -> Summaries:
    """Join consecutive summaries into the groups that begin at `firsts`."""
    if len(firsts) == len(parts):
        return parts
    found, lengths = np.empty(len(firsts), SUMMARY), np.diff(firsts, append=len(parts))
    for side, sign in (("low", -1), ("high", 1)):
        heights = np.fmax(sign * value_of(parts[side]), -np.inf)
        tops = np.flatnonzero(heights == np.maximum.reduceat(heights, firsts).repeat(lengths))
        found[side] = parts[side][tops[np.searchsorted(tops, firsts)]]
    for field in ("count", "labels"):
        found[field] = np.add.reduceat(parts[field].copy(), firsts)
    found["mean"] = np.add.reduceat(parts["mean"] * parts["count"].astype(float), firsts) / found["count"].clip(1)
    found["worst"] = np.maximum.reduceat(parts["worst"].copy(), firsts)
    return found


def coarser(summaries: Summaries, factor: int) -> Summaries:
    """Of (channel, run) summaries, each `factor` runs as one."""
    return merge(summaries.ravel(), np.arange(0, summaries.size, factor)).reshape(len(summaries), -1)


def unstored(shape: int | tuple[int, int]) -> Summaries:
    return np.full(shape, UNSTORED.view(PACKED_SUMMARY)).view(SUMMARY)


def joined(parts: Sequence[Summaries]) -> Summaries:
    return np.concatenate([part.view(PACKED_SUMMARY) for part in parts]).view(SUMMARY)


def value_of(samples: NDArray[np.void]) -> Floats:
    return served_value(samples["source"], samples["estimate"], samples["measured"])


def labels_of(summaries: Summaries) -> tuple[NDArray[Any], NDArray[Any]]:
    """The codes of each one's worst source, and of the health that goes with it."""
    source, rank = MEASURED - (summaries["worst"] >> _HEALTH_BITS), summaries["worst"] % 2**_HEALTH_BITS
    return source, np.where((source == MEASURED) & (rank == DISABLED), UNCHECKED, rank)
