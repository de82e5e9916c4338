"""Choosing a network's references from the data."""

import numpy as np

from vsensor_training.fir.cross_validation import CHOOSING, Choice, CrossValidation, training_sums

_WORTHWHILE = 0.95  # A further reference must bring the error below this share of the last.
_RIDGE = 1e-4  # A network resolves less than a filter can, so it gains nothing from faint traces.


def choose_references(cv: CrossValidation, choice: Choice, target: int, lags: range, counts: range) -> list[int]:
    """Add, one at a time, the channel that most helps a linear filter over `lags` on rows it was not fitted to.

    `lags` are the rows that the network sees, counted from the target's; `counts` how many references it takes.
    """
    channels, covariances = len(choice.references), cv.covariances(choice)
    size = channels * len(covariances[0])
    taps = [choice.history + lag for lag in lags if -choice.history <= lag <= cv.lookahead]
    splits = [
        (training_sums(covariances, fold).reshape(size, -1), covariances[fold].reshape(size, -1)) for fold in CHOOSING
    ]

    def error(columns: list[int]) -> float:
        chosen = [tap * channels + column for tap in taps for column in columns] + [choice.history * channels + target]
        total, square = 0.0, np.ix_(chosen, chosen)
        for fitted, scored in splits:
            inputs, products = fitted[square][:-1, :-1], fitted[square][:-1, -1]
            residual = np.append(np.linalg.solve(inputs + _RIDGE * np.eye(len(inputs)), products), -1)
            total += residual @ scored[square] @ residual
        return total

    chosen: list[int] = []
    left, best = [int(column) for column in np.flatnonzero(choice.references) if column != target], np.inf
    while left and len(chosen) < counts[-1]:
        lowest, column = min((error([*chosen, column]), column) for column in left)
        if len(chosen) >= counts[0] and lowest > _WORTHWHILE * best:
            break
        chosen.append(column)
        left.remove(column)
        best = lowest
    return chosen
