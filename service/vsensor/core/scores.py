"""Estimates against measurements."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from vsensor.core.card import Card, Score
from vsensor.core.results import Floats

BAND_SIGMAS = 1.96  # The 95% band.
SCORE_HEADINGS = ["Channel", "NRMSE", "RMSE", "Peak error", "Unit", "95% band holds", "Rows estimated"]


def score_channels(names: Sequence[str], measured: Floats, cells: NDArray[np.void]) -> dict[str, Score]:
    """Score (time, channel) results. No estimate reads its own channel, so each is a test of that one failing."""
    return {name: _score(measured[:, at].astype(float), cells[:, at]) for at, name in enumerate(names)}


def score_rows(card: Card, scores: Mapping[str, Score]) -> list[list[str]]:
    """The scores as people read them, under SCORE_HEADINGS."""
    rows = []
    for channel in card.channels:
        if score := scores.get(channel.name):
            errors = ["-" if e is None else f"{e:.3g}" for e in (score.nrmse, score.rmse, score.peak_error)]
            coverage = "-" if score.coverage is None else f"{score.coverage:.1%}"
            estimated = f"{score.estimated:.0%}" if score.estimated else "cannot be reconstructed"
            rows.append([channel.name, *errors, channel.unit, coverage, estimated if score.rows else "no samples"])
    return rows


def _score(truth: Floats, cells: NDArray[np.void]) -> Score:
    rows = int(np.isfinite(truth).sum())
    error = cells["estimate"] - truth
    scored = np.isfinite(error)
    if not scored.any():
        return Score(rows=rows, estimated=0)
    size, spread = np.abs(error[scored]), truth[scored].std()
    rmse = np.sqrt(np.mean(size**2))
    return Score(
        rows=rows,
        estimated=scored.sum() / rows,
        nrmse=rmse / spread if spread else None,
        rmse=rmse,
        peak_error=size.max(),
        coverage=np.mean(size <= BAND_SIGMAS * cells["sigma"][scored]),
    )
