"""Finding regimes in which the channels follow each other differently, and keeping those that win when gated."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import kmeans2

from vsensor.engine.parameters import INTERVAL
from vsensor.engine.results import Floats, Integers
from vsensor.engine.step import Engine
from vsensor_training.dataset import HELD_OUT
from vsensor_training.evaluation.dropouts import Stretch, simulate_dropout
from vsensor_training.fir.covariance import normalised, precision, window_covariance
from vsensor_training.fir.cross_validation import (
    CHOOSING,
    MAX_WEIGHTS,
    WORTHWHILE,
    Choice,
    CrossValidation,
    training_sums,
)
from vsensor_training.fir.regularised import regularised_ridge, tapered
from vsensor_training.windows import convolve

_MAX_REGIMES, _MAX_FILES = 8, 32
_MAX_CELLS = 2000  # Regimes are assigned to cells of an interval or more.
_EXACT = 1e-8  # A squared NRMSE that no one needs bettered.
_SCREENING_HISTORY = 15
_POOLINGS = (0.1, 1e-4)  # How much of the first expert's covariance each of the others borrows.
_SHARPNESSES = (3.0, 10.0)


@dataclass(frozen=True)
class Experts:
    """The first expert is fitted to all rows. `regimes` gives each row's further one, counted from 0.

    `regularised` is the ridge of a last one, if there is any.
    """

    regimes: Integers = field(default_factory=lambda: np.zeros(0, int))
    pooling: float = 0
    sharpness: float = 0
    regularised: float = 0

    @property
    def count(self) -> int:
        return int(self.regimes.max(initial=-1)) + 2 + bool(self.regularised)


Assemble = Callable[[Choice, Experts, Floats], Engine]


class ExpertFits:
    """The experts' precisions, fitted without any one fold."""

    def __init__(self, cv: CrossValidation, choice: Choice, experts: Experts) -> None:
        self._ridge = choice.ridge
        self.everything = cv.covariances(choice)
        self._regimes = [cv.covariances(choice, experts.regimes == regime) for regime in np.unique(experts.regimes)]
        self._tapers = [tapered(experts.regularised, choice.history, cv.lookahead)] * bool(experts.regularised)

    def precisions(self, fold: int | None, pooling: float) -> Floats:
        pooled = training_sums(self.everything, fold)
        fits = np.empty((1 + len(self._regimes) + len(self._tapers), *(pooled.shape[1::-1] * 2)))
        fits[0] = precision(pooled, self._ridge)
        for fit, covariances in zip(fits[1:], self._regimes, strict=False):
            fit[:] = precision(normalised(training_sums(covariances, fold) + pooling * pooled), self._ridge)
        for taper in self._tapers:
            fits[-1] = precision(pooled, taper)
        return fits


def choose_experts(cv: CrossValidation, choice: Choice, assemble: Assemble, seed: int) -> tuple[Choice, Experts]:
    """Screen ways to split the rows with a short filter, then confirm the best with the longest that memory allows."""
    short = replace(choice, history=min(choice.history, _SCREENING_HISTORY))
    single = _best_gate(cv, short, Experts(), assemble)[0]
    if single < _EXACT:
        return choice, Experts()
    splits = (Experts(regimes) for regimes in _splits(cv, short, seed))
    screened = [
        _best_gate(cv, short, split, assemble, _POOLINGS[:1], _SHARPNESSES[:1])
        for split in splits
        if _fits_in_memory(cv, short.history, split)
    ]
    loss, experts = min(screened, key=lambda found: found[0] * _cost(found[1].count), default=(np.inf, Experts()))
    if loss > single:
        return choice, Experts()
    (loss, experts), gated = _best_gate(cv, short, experts, assemble, _POOLINGS, _SHARPNESSES), short
    if loss < WORTHWHILE * single and choice.history > short.history:
        history = max(h for h in cv.histories if h <= choice.history and _fits_in_memory(cv, h, experts))
        longer = replace(choice, history=history)
        found = _best_gate(cv, longer, experts, assemble, [experts.pooling], [experts.sharpness])[0]
        if found < loss:
            loss, gated = found, longer
        single = min(single, _best_gate(cv, choice, Experts(), assemble)[0])
    return (gated, experts) if loss < WORTHWHILE * single else (choice, Experts())


def with_regularised_expert(cv: CrossValidation, choice: Choice, experts: Experts) -> Experts:
    ridge = regularised_ridge(cv, choice)
    more = replace(experts, sharpness=experts.sharpness or _SHARPNESSES[-1], regularised=ridge)
    return more if ridge and _fits_in_memory(cv, choice.history, more) else experts


def _cost(experts: int) -> float:
    """Each expert costs as much as the first, so each must earn its place: past the usual number, by more.

    Many are had only one a file, and those look better than they are, since a file's folds are alike.
    """
    return 1.01**experts * 1.08 ** max(experts - 1 - _MAX_REGIMES, 0)


def _fits_in_memory(cv: CrossValidation, history: int, experts: Experts) -> bool:
    return experts.count * (len(cv.dataset.channels) * (history + 1 + cv.lookahead)) ** 2 <= MAX_WEIGHTS * MAX_WEIGHTS


def _best_gate(
    cv: CrossValidation,
    choice: Choice,
    experts: Experts,
    assemble: Assemble,
    poolings: Sequence[float] = (0,),
    sharpnesses: Sequence[float] = (0,),
) -> tuple[float, Experts]:
    """The cross-validated loss of the engine itself, with the pooling and sharpness that do best."""
    fits = ExpertFits(cv, choice, experts)
    residuals: dict[tuple[float, float], list[Floats]] = {}
    for fold in CHOOSING:
        probed, truth = _probe_stretches(cv, fold), cv.truth[cv.probe_rows(fold)]
        for pooling in poolings:
            precisions = fits.precisions(fold, pooling)
            for sharpness in sharpnesses:
                engine = assemble(choice, replace(experts, sharpness=sharpness), precisions)
                estimates = simulate_dropout(engine, cv.signals, probed, [])["estimate"]
                residuals.setdefault((pooling, sharpness), []).append(estimates - truth)
    loss, best = min((cv.loss(found), settings) for settings, found in residuals.items())
    return loss, Experts(experts.regimes, *best)


def _probe_stretches(cv: CrossValidation, fold: int) -> list[Stretch]:
    probes, spans = cv.probes[fold], cv.dataset.spans
    runs = np.split(probes, np.flatnonzero(np.diff(probes) != INTERVAL) + 1)
    return [(next(span for span in spans if run[0] < span.stop), int(run[0]), int(run[-1]) + INTERVAL) for run in runs]


def _splits(cv: CrossValidation, choice: Choice, seed: int) -> Iterator[Integers]:
    """Each row's regime: by recording, by level of motion, and by which channels the one filter misses."""
    rows, files = len(cv.signals), len(cv.dataset.spans)
    length = max(INTERVAL, rows // _MAX_CELLS)
    whole, starts = cv.whole(choice.history), np.arange(0, rows, length)
    weights = cv.weights(choice) * (cv.dataset.folds != HELD_OUT)
    probed = np.minimum(starts[:, None] + np.arange(0, INTERVAL, 3), rows - 1)
    probed = np.where(whole[probed], probed, whole.argmax())

    def spread(labels: Integers) -> Integers:
        return np.unique(labels, return_inverse=True)[1].repeat(length)[:rows]

    def misfit(chosen: Floats, pooled: Floats | int = 0) -> tuple[Floats, Floats]:
        """The covariance of some rows, and the smoothed (cell, channel) log errors of its filter."""
        covariance = normalised(
            normalised(window_covariance(cv.signals, chosen, choice.history, cv.lookahead)) + pooled
        )
        filters = choice.filters(covariance)
        misses = convolve(cv.signals, probed.ravel() - choice.history, filters) - cv.signals[probed.ravel()]
        errors = misses.reshape(*probed.shape, -1).var(axis=1)[:, choice.references]
        return covariance, ndimage.uniform_filter1d(np.log(errors + 1e-14), 5, axis=0)

    def refined(labels: Integers) -> Integers:
        """Give each cell to the expert that explains it best, and fit again."""
        for _ in range(4):
            scores = [
                misfit(weights * (spread(labels) == k), 0.01 * pooled)[1].mean(axis=1) for k in range(len(set(labels)))
            ]
            labels = np.argmin(scores, axis=0)
        return spread(labels)

    pooled, errors = misfit(weights)
    if 1 < files <= _MAX_FILES:
        yield cv.dataset.recordings_of(np.arange(rows))
    levels = cv.levels[starts]
    order = np.argsort(levels)
    mass = np.cumsum(levels[order] ** 0.3)
    yield spread((4 * (mass - mass[0]) / mass[-1]).astype(int)[np.argsort(order)])
    for count in (2, 4, _MAX_REGIMES):
        if len(starts) >= 16 * count:
            with warnings.catch_warnings(action="ignore"):  # A cluster that ends up empty is simply not used.
                labels = kmeans2(errors - errors.mean(axis=1, keepdims=True), count, minit="++", rng=seed)[1]
            yield refined(labels)
