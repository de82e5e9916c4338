"""An expert for loads that training never saw: all the rows, with a ridge that is large and grows with the lag.

A filter that fits a few load cases exactly may amplify any other. Leaving out whole recordings shows whether it does.
"""

from dataclasses import replace

import numpy as np

from vsensor.engine.fir import solve
from vsensor.engine.results import Floats
from vsensor_training.dataset import HELD_OUT
from vsensor_training.fir.covariance import normalised, precision, window_covariance
from vsensor_training.fir.cross_validation import Choice, CrossValidation

_RIDGES = (1e-3, 1e-2, 1e-1)
_REACH = 2  # The lag at which the ridge has doubled.
_HISTORY, _MOST_LEFT_OUT = 15, 8
_WORTHWHILE = 0.5


def tapered(ridge: float, history: int, lookahead: int) -> Floats:
    """The ridge at each tap."""
    return ridge * (1 + (np.arange(-history, lookahead + 1) / _REACH) ** 2)


def regularised_ridge(cv: CrossValidation, choice: Choice) -> float:
    """The ridge that serves an unseen recording best, or 0 if the choice's own does nearly as well."""
    files, history = len(cv.dataset.spans), min(choice.history, _HISTORY)
    if files < 3:
        return 0
    weights = cv.weights(replace(choice, history=history)) * (cv.dataset.folds != HELD_OUT)
    owners = cv.dataset.recordings_of(np.arange(len(weights)))
    total = window_covariance(cv.signals, weights, history, cv.lookahead)
    ridges = {0.0: np.array(choice.ridge)} | {ridge: tapered(ridge, history, cv.lookahead) for ridge in _RIDGES}
    losses, channels = dict.fromkeys(ridges, 0.0), cv.signals.shape[1]
    left_out = np.unique(np.linspace(0, files - 1, _MOST_LEFT_OUT).astype(int))
    for file in left_out:
        own = window_covariance(cv.signals, weights * (owners == file), history, cv.lookahead)
        rest = normalised(total - own)
        for name, ridge in ridges.items():
            misses = solve(precision(rest, ridge), history, choice.references)[0]
            misses[history * channels : (history + 1) * channels] -= np.eye(channels)
            errors = (misses * (own.reshape(len(misses), -1) @ misses)).sum(axis=0)
            losses[name] += np.log(errors[cv.targets].clip(1e-300)).mean() / len(left_out)
    best = min(losses, key=losses.__getitem__)
    return best if losses[best] < losses[0] + np.log(_WORTHWHILE) else 0
