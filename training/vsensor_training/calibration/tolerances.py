"""How far a healthy channel strays from its neighbours, which sets the threshold for suspecting it."""

from itertools import product

import numpy as np

from vsensor.core.engine import Engine
from vsensor.core.filters import Windows
from vsensor.core.health.agreement import compare
from vsensor.core.offsets import STEP
from vsensor.engine.results import Floats
from vsensor.models.card import Tolerance
from vsensor_training.fir.cross_validation import CrossValidation

_SHAPED_ON, _SCALED_ON = 0.9, 0.97  # Quantiles of the healthy steps' errors.
_MARGIN = 2.5  # A new recording differs from training more than training's own folds do.
_FEW_STEPS = 20  # With so few, the margin doubles.


def healthy_steps(cv: CrossValidation, engine: Engine, fold: int) -> Floats:
    """(4, step, channel): the three errors that have tolerances, and the level, in a fold left out of the fit."""
    bank, filters, dataset = engine.estimator.bank, engine.card.filters, cv.dataset
    rows = cv.probes[fold][:, None] + np.arange(-filters.history, STEP + filters.lookahead)
    signals = (dataset.samples[rows.ravel()] - dataset.scaling.mean) / dataset.scaling.std
    signals = np.ascontiguousarray(np.where(np.isnan(signals), cv.signals[rows.ravel()], signals))
    starts = np.arange(len(rows)) * rows.shape[1] + filters.history
    seen = compare(filters, bank.whole, Windows(signals), starts, bank.references & bank.whole.determined)
    # Drift is allowed for apart, so the mean's error is taken from one step to the next.
    return np.array([*seen.swings, np.square(np.diff(seen.shift, axis=0, prepend=seen.shift[-1:])) / 2, seen.level])


def fit_tolerance(swings: Floats, levels: Floats) -> Tolerance:
    """The curve that best follows an upper quantile of the errors, on a log scale."""
    lowest, highest = np.quantile(levels + 1e-30, [0.02, 1]).tolist()
    levels, corners = levels.clip(lowest, highest), np.geomspace(lowest / 10, highest * 10, 15)
    floors, knees = np.array([pair for pair in product(corners, [*corners, np.inf]) if pair[0] < pair[1]]).T[..., None]
    ratios = np.log(swings + 1e-30) - np.log(floors + levels + levels**2 / knees)
    misses = ratios - np.quantile(ratios, _SHAPED_ON, axis=1, keepdims=True)
    best = np.maximum(_SHAPED_ON * misses, (_SHAPED_ON - 1) * misses).sum(axis=1).argmin()
    gain = float(np.exp(np.quantile(ratios[best], _SCALED_ON))) * _MARGIN * (1 + _FEW_STEPS / len(swings))
    floor, bend = gain * floors[best, 0], gain / knees[best, 0]
    return Tolerance(floor=floor, gain=gain, bend=bend, lowest=lowest, highest=highest)
