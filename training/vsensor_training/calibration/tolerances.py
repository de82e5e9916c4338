"""How far a healthy channel strays from its neighbours, which sets the threshold for suspecting it."""

from itertools import product

import numpy as np

from vsensor.engine.fir import LANES
from vsensor.engine.parameters import INTERVAL
from vsensor.engine.residuals import compare, probe
from vsensor.engine.results import Floats
from vsensor.engine.scratch import RESIDUAL
from vsensor.engine.step import Engine
from vsensor.models.card import Tolerance
from vsensor_training.fir.cross_validation import CrossValidation

_SHAPED_ON, _SCALED_ON = 0.9, 0.97  # Quantiles of the healthy intervals' errors.
_MARGIN = 2.5  # A new recording differs from training more than training's own folds do.
_FEW_INTERVALS = 20  # With so few, the margin doubles.


def healthy_residuals(cv: CrossValidation, engine: Engine, fold: int) -> Floats:
    """(4, interval, channel): the three errors that have tolerances, and the level, in a fold left out of the fit."""
    found, filters, dataset = engine.bank.whole, engine.card.filters, cv.dataset
    residuals = np.zeros((len(cv.probes[fold]), len(dataset.channels)), RESIDUAL)
    outputs = np.zeros((*found.errors.shape, INTERVAL), np.float32)
    for first, interval in zip(cv.probes[fold], residuals, strict=True):
        rows = slice(first - filters.history, first + INTERVAL + filters.lookahead)
        signals = (dataset.samples[rows] - dataset.scaling.mean) / dataset.scaling.std
        signals = np.where(np.isnan(signals), cv.signals[rows], signals)
        signals = np.pad(signals, ((0, LANES), (0, 0))).astype(np.float32, order="C")
        probe(engine.parameters, found, signals, filters.history, outputs)
        compare(found, signals.T.copy(), filters.history, outputs, interval)
    # Drift is allowed for apart, so the mean's error is taken from one interval to the next.
    mean_errors = np.square(np.diff(residuals["mean"], axis=0, prepend=residuals["mean"][-1:])) / 2
    return np.array([residuals["variance"], residuals["gain_error"], mean_errors, residuals["level"]])


def fit_tolerance(errors: Floats, levels: Floats) -> Tolerance:
    """The curve that best follows an upper quantile of the errors, on a log scale."""
    lowest, highest = np.quantile(levels + 1e-30, [0.02, 1]).tolist()
    levels, corners = levels.clip(lowest, highest), np.geomspace(lowest / 10, highest * 10, 15)
    floors, knees = np.array([pair for pair in product(corners, [*corners, np.inf]) if pair[0] < pair[1]]).T[..., None]
    ratios = np.log(errors + 1e-30) - np.log(floors + levels + levels**2 / knees)
    misses = ratios - np.quantile(ratios, _SHAPED_ON, axis=1, keepdims=True)
    best = np.maximum(_SHAPED_ON * misses, (_SHAPED_ON - 1) * misses).sum(axis=1).argmin()
    gain = float(np.exp(np.quantile(ratios[best], _SCALED_ON))) * _MARGIN * (1 + _FEW_INTERVALS / len(errors))
    floor, bend = gain * floors[best, 0], gain / knees[best, 0]
    return Tolerance(floor=floor, gain=gain, bend=bend, lowest=lowest, highest=highest)
