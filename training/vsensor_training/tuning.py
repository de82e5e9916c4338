"""Choosing one filter's history, ridge, weighting and references by cross-validation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from vsensor.core.filters import solve
from vsensor.core.results import Flags, Floats
from vsensor_training.grams import precision
from vsensor_training.problem import CHOOSING, MAX_WEIGHTS, WORTHWHILE, Choice, Problem, training_sums

_RIDGES = (1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)


def validation_fits(grams: Sequence[Floats], ridge: float) -> Iterator[tuple[int, Floats]]:
    return ((fold, precision(training_sums(grams, fold), ridge)) for fold in CHOOSING)


def validated(problem: Problem, grams: Sequence[Floats], choice: Choice) -> list[Floats]:
    """Each choosing fold's residuals, from a fit that did not see it."""
    return [problem.residuals(fold, choice.filters(training_sums(grams, fold)), choice.history) for fold in CHOOSING]


def tune(problem: Problem, references: Flags, weightings: Sequence[float] = (0,), start: int = 0) -> Choice:
    """Lengthen the history from `start` while that pays, with the weighting that does best there."""
    histories = [history for history in problem.histories if history >= min(start, problem.histories[-1])]
    candidates = (_with_best_ridge(problem, Choice(histories[0], 1e-5, power, references)) for power in weightings)
    loss, best = min(candidates, key=lambda found: found[0] / (WORTHWHILE if found[1].weighting else 1))
    latest, latest_loss = best, loss
    for history in histories[1:]:
        before, (latest_loss, latest) = latest_loss, _with_best_ridge(problem, replace(latest, history=history))
        if latest_loss < WORTHWHILE * loss:
            loss, best = latest_loss, latest
        elif latest_loss > before and (history >= 63 or history * len(references) > MAX_WEIGHTS / 4):
            break
    return best


def without_harmful_references(problem: Problem, choice: Choice) -> Choice:
    """Drop the channels without which the others do better, such as one that misbehaved in part of the data.

    One that is merely of no help is kept, since it may be the backup when another fails.
    """
    short = replace(choice, history=min(choice.history, 7))
    fits, columns = list(validation_fits(problem.grams(short), short.ridge)), np.arange(len(choice.references))

    def errors(references: Flags) -> Floats:
        residuals = [
            problem.residuals(fold, solve(fit, short.history, references)[0], short.history) for fold, fit in fits
        ]
        logs: Floats = np.log(problem.squared_nrmse(residuals)).mean(axis=0)
        return logs

    references, now = choice.references, errors(choice.references)
    for column in np.flatnonzero(references):
        others = [target for target in problem.targets if target != column]
        fewer = references & (columns != column)
        if others and fewer.sum() >= 2:
            found = errors(fewer)
            if (found - now)[others].mean() < np.log(WORTHWHILE) and (found - now)[others].max() < -np.log(WORTHWHILE):
                references, now = fewer, found
    return replace(choice, references=references)


def _with_best_ridge(problem: Problem, choice: Choice) -> tuple[float, Choice]:
    """Walk along the ridges from the choice's while the loss falls."""
    grams, at = problem.grams(choice), _RIDGES.index(choice.ridge)
    loss = problem.loss(validated(problem, grams, choice))
    for step in (1, -1):
        start = at
        while 0 <= at + step < len(_RIDGES):
            found = problem.loss(validated(problem, grams, replace(choice, ridge=_RIDGES[at + step])))
            if found >= loss * (1 if step > 0 else 0.995):
                break
            loss, at = found, at + step
        if at != start:
            break
    return loss, replace(choice, ridge=_RIDGES[at])
