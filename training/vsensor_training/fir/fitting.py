"""The filters of a bundle, from the choice of their settings to their band."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vsensor.engine.results import Floats
from vsensor.engine.step import Engine
from vsensor.models.bundle import Bundle
from vsensor.models.card import Card, ErrorModel, Filters, Scaling
from vsensor_training.calibration.band import calibrate, fit_error_models
from vsensor_training.calibration.drift import measure_drift
from vsensor_training.dataset import HELD_OUT, Dataset
from vsensor_training.fir import conditioning
from vsensor_training.fir.cross_validation import Choice, CrossValidation, default_lookahead, training_sums
from vsensor_training.fir.experts import ExpertFits, Experts
from vsensor_training.fir.tuning import tune
from vsensor_training.kinds.base import Kind, Progress

_LINEAR_HISTORY = 127


@dataclass(frozen=True)
class Fitted:
    served: Bundle
    blind: Bundle  # Its filters, fitted without the held-out fold.
    dataset: Dataset  # As it was fitted to.


def lookahead_of(kind: Kind, dataset: Dataset) -> int:
    return default_lookahead(len(dataset.channels)) if kind.lookahead is None else kind.lookahead


class FilterFit:
    """It begins as the plain linear filter, which is also the bundle's baseline. A kind may `settle` on another."""

    cv: CrossValidation
    _fits: ExpertFits

    def __init__(
        self,
        kind: Kind,
        dataset: Dataset,
        references: Sequence[int],
        progress: Progress,
        band_hz: tuple[float, float] | None = None,
        longest_history: int = 0,
    ) -> None:
        """With no `references`, every channel that moves is one."""
        self._kind, self._progress, self._band_hz = kind, progress, band_hz
        self._targets, self._lookahead = kind.targets_in(dataset), lookahead_of(kind, dataset)
        self.references = np.isin(np.arange(len(dataset.channels)), references) if references else dataset.moving
        progress("linear filter", 0)
        self._dataset, self._signals = conditioning.prepared(dataset, kind.seed)
        self.pose(detrend=False, longest_history=min(longest_history or _LINEAR_HISTORY, _LINEAR_HISTORY))
        self.settle(tune(self.cv, self.references), Experts())
        self._baselines = {
            fold: self.choice.filters(training_sums(self._fits.everything, fold)) for fold in (None, HELD_OUT)
        }

    def pose(self, detrend: bool, longest_history: int) -> CrossValidation:
        """Say what the filters are fitted to."""
        if hasattr(self, "_fits"):
            del self.cv, self._fits  # Their memory is needed for the next.
        inputs, truth = conditioning.inputs_and_truth(self._dataset, self._signals, detrend, self._band_hz)
        self.cv = CrossValidation(self._dataset, inputs, truth, self._lookahead, self._targets, longest_history)
        return self.cv

    def settle(self, choice: Choice, experts: Experts) -> None:
        self.choice, self._experts = choice, experts
        self._fits = ExpertFits(self.cv, choice, experts)

    def bare_engine(self, choice: Choice, experts: Experts, precisions: Floats) -> Engine:
        """For standardised signals, with no band and no channel declined."""
        count = len(self._dataset.channels)
        models = [ErrorModel(error=1e-3, power=1, floor=1, gain=1)] * count
        card = self._card(choice, experts, models, Scaling(mean=[0] * count, std=[1] * count))
        return Engine(card, precisions, [], finds_faults=False)

    def calibrated(self, follows_offsets: bool = False, corrects_peaks: bool = False) -> Fitted:
        self._progress("error band", 0)
        drift = measure_drift(self.cv, self._signals, self.choice)
        following = {"follow_steps": drift.follow_steps, "drifts": drift.drifts} if follows_offsets else {}
        models = fit_error_models(self.cv, self._fits.everything, self.choice, follows_offsets)
        models = [
            ErrorModel.model_validate(dict(model) | more) for model, more in zip(models, drift.fields, strict=True)
        ]
        card = self._card(self.choice, self._experts, models, self._dataset.scaling, **following)

        limits = calibrate(
            self.cv, lambda fold: Engine(card, self._precisions(fold), [], finds_faults=False), corrects_peaks
        )
        models = [model.model_copy(update=more) for model, more in zip(models, limits, strict=True)]
        card = self._card(self.choice, self._experts, models, self._dataset.scaling, **following)
        served, blind = (Bundle(card, self._precisions(fold), baseline) for fold, baseline in self._baselines.items())
        return Fitted(served, blind, self._dataset)

    def _precisions(self, left_out: int | None) -> Floats:
        return self._fits.precisions(left_out, self._experts.pooling)

    def _card(
        self, choice: Choice, experts: Experts, models: list[ErrorModel], scaling: Scaling, **more: object
    ) -> Card:
        dataset = self._dataset
        filters = {
            "history": choice.history,
            "lookahead": self._lookahead,
            "ridge": choice.ridge,
            "weighting": choice.weighting,
            "references": np.array(dataset.names)[choice.references].tolist(),
            "experts": experts.count,
            "sharpness": experts.sharpness,
            "laws": models,
        }
        return Card(
            kind=self._kind.name,
            rate_hz=dataset.rate_hz,
            channels=dataset.channels,
            history=choice.history,
            lookahead=self._lookahead,
            band_hz=self._band_hz,
            scaling=scaling,
            sensors=dataset.sensors,
            filters=Filters.model_validate(filters | more),
            seed=self._kind.seed,
            training_files=dataset.files,
        )
