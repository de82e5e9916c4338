"""Several filters, weighed by how well each explains the references, with followed offsets: docs/adaptive.md."""

from typing import TYPE_CHECKING

from vsensor_training.kinds.base import Progress
from vsensor_training.kinds.linear import Linear

if TYPE_CHECKING:
    from vsensor_training.dataset import Dataset
    from vsensor_training.fir.fitting import Fitted

_LONGEST_HISTORY = 511
_WEIGHTINGS = (0, 0.5)


class Adaptive(Linear):
    name = "adaptive"

    def fit(self, dataset: Dataset, progress: Progress) -> Fitted:
        from vsensor_training.fir.experts import choose_experts, with_regularised_expert
        from vsensor_training.fir.tuning import tune, without_harmful_references

        fit = self._linear_fit(dataset, progress)
        progress("history, ridge and weighting", 0)
        cv = fit.pose(detrend=True, longest_history=_LONGEST_HISTORY)
        choice = tune(cv, fit.references, _WEIGHTINGS, start=fit.choice.history // 2)
        if not self.references:
            progress("references", 0)
            choice = without_harmful_references(cv, choice)
        progress("experts", 0)
        choice, experts = choose_experts(cv, choice, fit.bare_engine, self.seed)
        fit.settle(choice, with_regularised_expert(cv, choice, experts))
        return fit.calibrated(follows_offsets=True, corrects_peaks=not self.band)
