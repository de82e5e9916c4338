"""Choosing a network's references from the data."""

import numpy as np

from vsensor.core.results import Flags
from vsensor_training.dataset import HELD_OUT
from vsensor_training.linear import Folds

_WORTHWHILE = 0.95  # A further reference must bring the error below this share of the last.
_RIDGE = 1e-4  # A network resolves less than a filter can, so it gains nothing from faint traces.


def choose_references(folds: Folds, target: int, candidates: Flags, lags: range, counts: range) -> list[int]:
    """Add, one at a time, the channel that most helps a linear filter over `lags` on rows it was not fitted to.

    `lags` are the rows that the network sees, counted from the target's; `counts` how many references it takes.
    """
    channels = len(candidates)
    taps = [folds.history + lag for lag in lags if -folds.history <= lag <= folds.lookahead]
    splits = folds.splits()

    def error(columns: list[int]) -> float:
        chosen = [tap * channels + column for tap in taps for column in columns] + [folds.history * channels + target]
        total, square = 0.0, np.ix_(chosen, chosen)
        for fold, gram in splits:
            inputs, products = gram[square][:-1, :-1], gram[square][:-1, -1]
            residual = np.append(np.linalg.solve(inputs + _RIDGE * np.eye(len(inputs)), products), -1)
            total += residual @ folds.sums[fold][square] @ residual
        return float(total / folds.counts[:HELD_OUT].sum())

    chosen: list[int] = []
    left, best = [int(column) for column in np.flatnonzero(candidates) if column != target], np.inf
    while left and len(chosen) < counts[-1]:
        lowest, column = min((error([*chosen, column]), column) for column in left)
        if len(chosen) >= counts[0] and lowest > _WORTHWHILE * best:
            break
        chosen.append(column)
        left.remove(column)
        best = lowest
    return chosen
