"""Choosing one filter's history, ridge, weighting and references by cross-validation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from vsensor.engine.fir import solve
from vsensor.engine.results import Flags, Floats
from vsensor_training.fir.covariance import precision
from vsensor_training.fir.cross_validation import (
    CHOOSING,
    MAX_WEIGHTS,
    WORTHWHILE,
    Choice,
    CrossValidation,
    training_sums,
)

_RIDGES = (1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)


def validation_fits(covariances: Sequence[Floats], ridge: float) -> Iterator[tuple[int, Floats]]:
    return ((fold, precision(training_sums(covariances, fold), ridge)) for fold in CHOOSING)


def validated(cv: CrossValidation, covariances: Sequence[Floats], choice: Choice) -> list[Floats]:
    """Each choosing fold's residuals, from a fit that did not see it."""
    return [cv.residuals(fold, choice.filters(training_sums(covariances, fold)), choice.history) for fold in CHOOSING]


def tune(cv: CrossValidation, references: Flags, weightings: Sequence[float] = (0,), start: int = 0) -> Choice:
    """Lengthen the history from `start` while that pays, with the weighting that does best there."""
    histories = [history for history in cv.histories if history >= min(start, cv.histories[-1])]
    candidates = (_with_best_ridge(cv, Choice(histories[0], 1e-5, power, references)) for power in weightings)
    loss, best = min(candidates, key=lambda found: found[0] / (WORTHWHILE if found[1].weighting else 1))
    latest, latest_loss = best, loss
    for history in histories[1:]:
        before, (latest_loss, latest) = latest_loss, _with_best_ridge(cv, replace(latest, history=history))
        if latest_loss < WORTHWHILE * loss:
            loss, best = latest_loss, latest
        elif latest_loss > before and (history >= 63 or history * len(references) > MAX_WEIGHTS / 4):
            break
    return best


def without_harmful_references(cv: CrossValidation, choice: Choice) -> Choice:
    """Drop the channels without which the others do better, such as one that misbehaved in part of the data.

    One that is merely of no help is kept, since it may be the backup when another fails.
    """
    short = replace(choice, history=min(choice.history, 7))
    fits, columns = list(validation_fits(cv.covariances(short), short.ridge)), np.arange(len(choice.references))

    def errors(references: Flags) -> Floats:
        residuals = [cv.residuals(fold, solve(fit, short.history, references)[0], short.history) for fold, fit in fits]
        logs: Floats = np.log(cv.squared_nrmse(residuals)).mean(axis=0)
        return logs

    references, now = choice.references, errors(choice.references)
    for column in np.flatnonzero(references):
        others = [target for target in cv.targets if target != column]
        fewer = references & (columns != column)
        if others and fewer.sum() >= 2:
            found = errors(fewer)
            if (found - now)[others].mean() < np.log(WORTHWHILE) and (found - now)[others].max() < -np.log(WORTHWHILE):
                references, now = fewer, found
    return replace(choice, references=references)


def _with_best_ridge(cv: CrossValidation, choice: Choice) -> tuple[float, Choice]:
    """Walk along the ridges from the choice's while the loss falls."""
    covariances, at = cv.covariances(choice), _RIDGES.index(choice.ridge)
    loss = cv.loss(validated(cv, covariances, choice))
    for step in (1, -1):
        start = at
        while 0 <= at + step < len(_RIDGES):
            found = cv.loss(validated(cv, covariances, replace(choice, ridge=_RIDGES[at + step])))
            if found >= loss * (1 if step > 0 else 0.995):
                break
            loss, at = found, at + step
        if at != start:
            break
    return loss, replace(choice, ridge=_RIDGES[at])
