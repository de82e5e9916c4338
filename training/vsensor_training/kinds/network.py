"""What the kinds with a network for each target share. Their linear filter stands in when a reference fails."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from pydantic import PositiveFloat, PositiveInt

from vsensor.errors import VsensorError, listed
from vsensor_training.kinds.base import Kind, Progress
from vsensor_training.networks.design import Design, Schedule

if TYPE_CHECKING:
    from vsensor_training.dataset import Dataset
    from vsensor_training.fir.fitting import Fitted


class NetworkKind(Kind):
    """A subclass gives the first three their defaults."""

    steps: PositiveInt
    """At most this many."""
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    """At the first step."""
    patience: PositiveInt | None = None
    """Stop after this many steps with no gain. By default, a quarter of the steps."""

    @abstractmethod
    def design(self, dataset: Dataset, lookahead: int) -> Design: ...

    def fit(self, dataset: Dataset, progress: Progress) -> Fitted:
        from vsensor_training.fir.fitting import FilterFit, lookahead_of
        from vsensor_training.networks.references import choose_references

        targets, references = self.targets_in(dataset), self.references_in(dataset)
        if both := [dataset.names[column] for column in targets if column in references]:
            raise VsensorError(f"{listed(both)} cannot be both a network's target and its reference. Name it once.")
        design = self.design(dataset, lookahead_of(self, dataset))
        try:
            from vsensor_training.networks.fitting import fit_network
        except ModuleNotFoundError as error:
            raise VsensorError(
                f"Training {self.name} needs {error.name}, which is not installed. "
                "Install the train extra: pip install '.[train]' in a checkout."
            ) from error

        # The filter may read every channel, but looks no further back than the network that it stands in for.
        fit = FilterFit(self, dataset, [], progress, longest_history=design.history)
        fitted, networks, graphs = fit.calibrated(), [], []
        schedule = Schedule(self.steps, self.batch_size, self.learning_rate, self.patience)
        for target in targets:
            inputs = references or choose_references(fit.cv, fit.choice, target, design.lags, design.reference_counts)
            advance = partial(progress, f"{self.name} for {dataset.names[target]}")
            network, graph = fit_network(design, fitted.dataset, target, inputs, schedule, self.seed, advance)
            networks.append(network)
            graphs.append(graph)
        card = fitted.served.card.model_copy(update={"networks": networks})
        return replace(fitted, served=replace(fitted.served, card=card, graphs=graphs))
