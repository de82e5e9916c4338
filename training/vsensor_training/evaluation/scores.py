"""Scoring a bundle: each channel is failed in turn, and what the engine serves is compared with what was measured."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from pylife.stress.rainflow import FourPointDetector, LoopValueRecorder

from vsensor.engine.fir import solve
from vsensor.engine.results import BAND_SIGMAS, Floats
from vsensor.engine.step import Engine
from vsensor.models.bundle import Bundle
from vsensor.models.card import Score
from vsensor_training.evaluation.dropouts import Stretch, rows_of, simulate_dropout
from vsensor_training.fir.conditioning import in_band
from vsensor_training.windows import convolve

WOHLER_EXPONENT = 3  # The slope of welded steel's S-N curve.
_MOST_THREADS = 4  # Each holds a few copies of one channel.


class ChannelEvaluation(NamedTuple):
    """One channel's score, and the (time,) signals behind it, within the model's band if it has one."""

    score: Score
    truth: Floats
    estimate: Floats
    sigma: Floats


def score_bundle(
    bundle: Bundle, engine: Engine, samples: Floats, some: Sequence[Stretch]
) -> dict[str, ChannelEvaluation]:
    card, rows = bundle.card, rows_of(some)
    measured, baseline, neighbours = samples[rows], _baseline(bundle, samples, some), _neighbours(engine)
    # A recording's first and last rows are estimated from padding, which says nothing of a running stream.
    inner = np.zeros(len(samples), bool)
    for span, _, _ in some:
        inner[span][card.filters.history : span.stop - span.start - card.filters.lookahead] = True
    measured[~inner[rows]] = np.nan
    cuts = np.cumsum([stop - start for _, start, stop in some])[:-1]

    def banded(values: Floats) -> Floats:
        if card.band_hz is None:
            return values.astype(float)
        return np.concatenate([in_band(part, card.band_hz, card.rate_hz) for part in np.split(values, cuts)])

    def evaluate(column: int) -> ChannelEvaluation:
        cells, own = simulate_dropout(engine, samples, some, [column], column), measured[:, column].copy()
        truth, estimate = banded(own), banded(cells["estimate"])
        scored, count = np.isfinite(estimate - truth), np.isfinite(own).sum()
        score = Score(rows=count, estimated=scored.sum() / max(count, 1))
        if scored.any() and (spread := truth[scored].std()):
            rmse, peak = _errors(estimate - truth)
            linear_rmse, linear_peak = _errors(np.where(scored, banded(baseline[:, column]) - truth, np.nan))
            both_failed = [column, *neighbours[column][:1]]
            backup = banded(simulate_dropout(engine, samples, some, both_failed, column)["estimate"])
            has_backup = 2 * np.isfinite(backup - truth).sum() > scored.sum()
            inside = np.abs(cells["estimate"] - own) <= BAND_SIGMAS * cells["sigma"]
            figures = {
                "nrmse": rmse / spread,
                "rmse": rmse,
                "peak_error": peak,
                "coverage": inside[scored].mean(),
                "rms_ratio": estimate[scored].std() / spread,
                "damage_ratio": damage(estimate[scored]) / damage(truth[scored]),
                "linear_nrmse": linear_rmse / spread,
                "linear_peak_error": linear_peak,
                "backup_nrmse": _errors(backup - truth)[0] / spread if has_backup else np.nan,
            }
            known = {key: float(value) for key, value in figures.items() if np.isfinite(value)}
            score = score.model_copy(update=known | {"leans_on": [card.names[at] for at in neighbours[column]]})
        return ChannelEvaluation(score, truth, estimate, cells["sigma"].copy())

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:  # The engine's loops free the GIL.
        return dict(zip(card.names, threads.map(evaluate, range(len(card.names))), strict=True))


def damage(values: Floats) -> float:
    """Miner's sum of rainflow cycles, up to the material's constant. What closes no cycle counts as half cycles."""
    cycles = LoopValueRecorder()
    residue = FourPointDetector(cycles).process(values).residuals
    closed, half = np.abs(cycles.values_to - cycles.values_from), np.abs(np.diff(residue))
    return float((closed**WOHLER_EXPONENT).sum() + (half**WOHLER_EXPONENT).sum() / 2)


def _errors(misses: Floats) -> tuple[float, float]:
    """The RMS and the largest size of those that are known."""
    sizes = np.abs(misses[np.isfinite(misses)])
    return (float(np.sqrt(np.mean(sizes**2))), float(sizes.max())) if len(sizes) else (np.nan, np.nan)


def _baseline(bundle: Bundle, samples: Floats, some: Sequence[Stretch]) -> Floats:
    """The plain linear filter's (row, channel) estimates. A gap in a channel that it reads leaves a gap."""
    card, lookahead = bundle.card, bundle.card.filters.lookahead
    mean, std, parts = np.array(card.scaling.mean), np.array(card.scaling.std), []
    history = len(bundle.baseline) // len(mean) - 1 - lookahead
    for span, start, stop in some:
        signals = (samples[np.arange(start - history, stop + lookahead).clip(span.start, span.stop - 1)] - mean) / std
        parts.append(convolve(np.nan_to_num(signals), np.arange(stop - start), bundle.baseline))
        if (gaps := np.isnan(signals)).any():
            parts[-1][convolve(gaps.astype(float), np.arange(stop - start), np.abs(bundle.baseline)) > 0] = np.nan
    estimates: Floats = np.concatenate(parts) * std + mean
    return estimates


def _neighbours(engine: Engine) -> list[list[int]]:
    """For each channel, the three references whose loss would cost it most, the worst loss first."""
    card, bank = engine.card, engine.bank
    columns = np.arange(len(card.channels))
    losses = np.full((len(columns), len(columns)), -np.inf)
    for column in np.flatnonzero(bank.references):
        losses[:, column] = solve(bank.precisions[0], card.filters.history, bank.references & (columns != column))[1]
    np.fill_diagonal(losses, -np.inf)
    for network in card.networks:
        if network.is_served:
            losses[card.names.index(network.target), ~np.isin(card.names, network.references)] = -np.inf
    return [[int(at) for at in np.argsort(-row)[:3] if np.isfinite(row[at])] for row in losses]
