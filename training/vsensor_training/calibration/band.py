"""The error band, from cross-validation."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from vsensor.engine.fir import shares, solve
from vsensor.engine.results import BAND_SIGMAS, Floats
from vsensor.engine.step import Engine
from vsensor.models.card import ErrorModel
from vsensor_training.calibration.peaks import Run, fit_peaks
from vsensor_training.calibration.tolerances import fit_tolerance, healthy_residuals
from vsensor_training.evaluation.dropouts import affordable_rows, rows_of, simulate_dropout, stretches
from vsensor_training.fir.cross_validation import CHOOSING, Choice, CrossValidation, training_sums
from vsensor_training.fir.tuning import validation_fits
from vsensor_training.windows import convolve

# At most 1, the training level, so that the band widens with the motion even if training saw one level only.
_FLOORS = np.geomspace(1e-6, 1, 13)
_ROWS_A_FOLD = 12_000


def fit_error_models(
    cv: CrossValidation, covariances: Sequence[Floats], choice: Choice, follows: bool
) -> list[ErrorModel]:
    """Each channel's error, and the floor and gain that make its residuals most likely given the level of motion."""
    residuals, levels, squares = [], [], np.square(cv.signals, dtype=np.float32)
    taps = choice.history + 1 + cv.lookahead
    for fold, fit in validation_fits(covariances, choice.ridge):
        weights, _ = solve(fit, choice.history, choice.references)
        residuals.append(cv.residuals(fold, weights, choice.history))
        levels.append(
            convolve(squares, cv.probe_rows(fold) - choice.history, np.tile(shares(weights) / taps, (taps, 1)))
        )
    # A model that follows offsets is of use even where it knows only the vibration.
    whole, vibration = cv.squared_nrmse(residuals)
    errors = np.minimum(whole, vibration) if follows else whole
    powers = training_sums(covariances, None)[choice.history, :, choice.history].diagonal() + choice.ridge
    models = []
    for misses, level, error, power in zip(
        np.concatenate(residuals).T, np.concatenate(levels).T, errors, powers, strict=True
    ):
        known = np.isfinite(misses)
        expected = _FLOORS[:, None] + np.append(level[known], 1)  # One row of prior, for a channel with none.
        scales = (np.append(misses[known] ** 2, error) / expected).mean(axis=1)
        best = np.argmin(np.log(scales) + np.log(expected).mean(axis=1))
        models.append(ErrorModel(error=error, power=power, floor=_FLOORS[best], gain=scales[best] / min(error, 1)))
    return models


def calibrate(
    cv: CrossValidation, engine_without: Callable[[int], Engine], with_peaks: bool
) -> list[dict[str, object]]:
    """Each channel's fields of `ErrorModel` that come from running the engine on folds that it was not fitted to."""
    dataset, residuals = cv.dataset, []
    ratios: list[list[Floats]] = [[] for _ in dataset.channels]
    runs: list[list[list[Run]]] = [[] for _ in dataset.channels]
    for fold in CHOOSING:
        engine = engine_without(fold)
        residuals.append(healthy_residuals(cv, engine, fold))
        some = stretches(dataset, fold, affordable_rows(engine, _ROWS_A_FOLD))
        truth, cuts = dataset.samples[rows_of(some)], np.cumsum([stop - start for _, start, stop in some])[:-1]
        # The estimates at a recording's ends, which are padded, may have peaks that nothing in the structure made.
        margin = engine.card.history + engine.card.lookahead
        inner = [span.start + margin <= start and stop <= span.stop - margin for span, start, stop in some]
        for column, std in enumerate(dataset.scaling.std):
            cells = simulate_dropout(engine, dataset.samples, some, [column], column)
            ratios[column].append(np.abs(cells["estimate"] - truth[:, column]) / cells["sigma"])
            both = np.array([cells["estimate"], truth[:, column]], float) / std
            runs[column].append([(run[0], run[1]) for run in compress(np.split(both, cuts, axis=1), inner)])
    return [
        {
            "widen": _widening(np.concatenate(ratios[column])),
            "tolerances": tuple(fit_tolerance(error, levels) for error in errors),
            "peaks": fit_peaks(runs[column]) if with_peaks else None,
        }
        for column, (*errors, levels) in enumerate(np.concatenate(residuals, axis=1).transpose(2, 0, 1))
    ]


def _widening(ratios: Floats) -> float:
    """The factor on a failed channel's variance at which its band holds 95%, from its errors over their sigmas."""
    known = ratios[np.isfinite(ratios)]
    return max(float(np.quantile(known, 0.95) / BAND_SIGMAS) ** 2, 1e-6) if len(known) else 1
