"""The filters of a bundle, from the choice of their settings to their band."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from vsensor.engine.results import Flags, Floats
from vsensor.engine.step import Engine
from vsensor.models.bundle import Bundle
from vsensor.models.card import Card, ErrorModel, Filters, Scaling
from vsensor_training.calibration.band import calibrate, fit_laws
from vsensor_training.calibration.drift import measure_drift
from vsensor_training.dataset import HELD_OUT, Dataset
from vsensor_training.fir import conditioning
from vsensor_training.fir.cross_validation import Choice, CrossValidation, training_sums
from vsensor_training.fir.experts import ExpertFits, Experts, choose_experts, with_regularised_expert
from vsensor_training.fir.tuning import tune, without_harmful_references
from vsensor_training.options import Options

_LINEAR_HISTORY, _ADAPTIVE_HISTORY = 127, 511
_WEIGHTINGS = (0, 0.5)


@dataclass(frozen=True)
class Fitted:
    """`blind` is `served` fitted without the held-out fold."""

    served: Bundle
    blind: Bundle
    cv: CrossValidation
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

    def posed(detrend: bool, longest: int) -> CrossValidation:
        return CrossValidation(
            dataset, *conditioning.inputs_and_truth(dataset, signals, detrend, band_hz), lookahead, targets, longest
        )

    def assemble(choice: Choice, experts: Experts, laws: list[ErrorModel], scaling: Scaling, **more: object) -> Card:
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
        laws, unit = (
            [ErrorModel(error=1e-3, power=1, floor=1, gain=1)] * count,
            Scaling(mean=[0] * count, std=[1] * count),
        )
        return Engine(assemble(choice, experts, laws, unit), precisions, [], finds_faults=False)

    cv = posed(False, min(longest or _LINEAR_HISTORY, _LINEAR_HISTORY))
    choice, experts = tune(cv, references), Experts()
    fits = ExpertFits(cv, choice, experts)
    baselines = {fold: choice.filters(training_sums(fits.everything, fold)) for fold in (None, HELD_OUT)}
    following: dict[str, object] = {}
    if options.kind == "adaptive":
        stage("history, ridge and weighting")
        del fits, cv
        cv = posed(True, _ADAPTIVE_HISTORY)
        choice = tune(cv, references, _WEIGHTINGS, start=choice.history // 2)
        stage("references")
        choice = choice if options.references else without_harmful_references(cv, choice)
        stage("experts")
        choice, experts = choose_experts(cv, choice, bare_engine, options.seed)
        experts = with_regularised_expert(cv, choice, experts)
        fits = ExpertFits(cv, choice, experts)

    stage("error band")
    laws = fit_laws(cv, fits.everything, choice, follows=options.kind == "adaptive")
    drift = measure_drift(cv, signals, choice)
    laws = [ErrorModel.model_validate(dict(law) | fields) for law, fields in zip(laws, drift.laws, strict=True)]
    if options.kind == "adaptive":
        following = {"follow_steps": drift.follow_steps, "drifts": drift.drifts}
    card = assemble(choice, experts, laws, dataset.scaling, **following)
    limits = calibrate(
        cv,
        lambda fold: Engine(card, fits.precisions(fold, experts.pooling), [], finds_faults=False),
        with_peaks=options.kind == "adaptive" and not band_hz,
    )
    laws = [law.model_copy(update=fields) for law, fields in zip(laws, limits, strict=True)]
    card = assemble(choice, experts, laws, dataset.scaling, **following)
    served, blind = (Bundle(card, fits.precisions(fold, experts.pooling), baselines[fold]) for fold in baselines)
    return Fitted(served, blind, cv, choice)
