"""The filters of a bundle, from the choice of their settings to their band."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from vsensor.core.card import Card, Filters, Law, Scaling
from vsensor.core.engine import Engine
from vsensor.core.results import Flags, Floats
from vsensor.runtime.bundle import Bundle
from vsensor_training import conditioning
from vsensor_training.calibration import calibrate, fit_laws
from vsensor_training.dataset import HELD_OUT, Dataset
from vsensor_training.drift import measure_drift
from vsensor_training.experts import ExpertFits, Experts, choose_experts, with_generalist
from vsensor_training.options import Options
from vsensor_training.problem import Choice, Problem, training_sums
from vsensor_training.tuning import tune, without_harmful_references

_LINEAR_HISTORY, _ADAPTIVE_HISTORY = 127, 511
_WEIGHTINGS = (0, 0.5)


@dataclass(frozen=True)
class Fitted:
    """`blind` is `served` fitted without the held-out fold."""

    served: Bundle
    blind: Bundle
    problem: Problem
    choice: Choice


def fit_filters(
    dataset: Dataset,
    options: Options,
    lookahead: int,
    references: Flags,
    targets: Sequence[int],
    longest: int | None,
    stage: Callable[[str], None],
) -> Fitted:
    """`longest` limits the history, and `stage` is told what comes next."""
    stage("linear filter")
    dataset, signals = conditioning.prepared(dataset, options.seed)
    band_hz = None if options.kind == "cwt-cnn" else options.band_hz

    def posed(detrend: bool, longest: int) -> Problem:
        return Problem(
            dataset, *conditioning.inputs_and_truth(dataset, signals, detrend, band_hz), lookahead, targets, longest
        )

    def assemble(choice: Choice, experts: Experts, laws: list[Law], scaling: Scaling, **more: object) -> Card:
        filters = Filters.model_validate(
            {"history": choice.history, "lookahead": lookahead, "ridge": choice.ridge, "weighting": choice.weighting}
            | {"references": np.array(dataset.names)[choice.references].tolist(), "laws": laws}
            | {"experts": experts.count, "sharpness": experts.sharpness, **more}
        )
        return Card(
            kind=options.kind,
            rate_hz=dataset.rate_hz,
            channels=dataset.channels,
            history=choice.history,
            lookahead=lookahead,
            band_hz=band_hz,
            scaling=scaling,
            sensors=dataset.sensors,
            filters=filters,
            seed=options.seed,
            training_files=dataset.files,
        )

    def bare_engine(choice: Choice, experts: Experts, precisions: Floats) -> Engine:
        """For standardised signals, with no band and no channel declined."""
        count = len(dataset.channels)
        laws, unit = [Law(error=1e-3, power=1, floor=1, gain=1)] * count, Scaling(mean=[0] * count, std=[1] * count)
        return Engine(assemble(choice, experts, laws, unit), precisions, [], watching=False)

    problem = posed(False, min(longest or _LINEAR_HISTORY, _LINEAR_HISTORY))
    choice, experts = tune(problem, references), Experts()
    fits = ExpertFits(problem, choice, experts)
    baselines = {fold: choice.filters(training_sums(fits.everything, fold)) for fold in (None, HELD_OUT)}
    following: dict[str, object] = {}
    if options.kind == "adaptive":
        stage("history, ridge and weighting")
        del fits, problem
        problem = posed(True, _ADAPTIVE_HISTORY)
        choice = tune(problem, references, _WEIGHTINGS, start=choice.history // 2)
        stage("references")
        choice = choice if options.references else without_harmful_references(problem, choice)
        stage("experts")
        choice, experts = choose_experts(problem, choice, bare_engine, options.seed)
        experts = with_generalist(problem, choice, experts)
        fits = ExpertFits(problem, choice, experts)

    stage("error band")
    laws = fit_laws(problem, fits.everything, choice, follows=options.kind == "adaptive")
    drift = measure_drift(problem, signals, choice)
    laws = [Law.model_validate(dict(law) | fields) for law, fields in zip(laws, drift.laws, strict=True)]
    if options.kind == "adaptive":
        following = {"follow_steps": drift.follow_steps, "drifts": drift.drifts}
    card = assemble(choice, experts, laws, dataset.scaling, **following)
    limits = calibrate(
        problem,
        lambda fold: Engine(card, fits.precisions(fold, experts.pooling), [], watching=False),
        with_peaks=options.kind == "adaptive" and not band_hz,
    )
    laws = [law.model_copy(update=fields) for law, fields in zip(laws, limits, strict=True)]
    card = assemble(choice, experts, laws, dataset.scaling, **following)
    served, blind = (Bundle(card, fits.precisions(fold, experts.pooling), baselines[fold]) for fold in baselines)
    return Fitted(served, blind, problem, choice)
