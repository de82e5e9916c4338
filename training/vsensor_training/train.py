"""From recordings to a bundle."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from rich.progress import Progress

from vsensor.engine.step import least_history
from vsensor.errors import VsensorError, listed
from vsensor.models.bundle import Bundle
from vsensor.models.card import Filters, Network
from vsensor.recordings import Recording
from vsensor_training.dataset import HELD_OUT, Dataset, assemble
from vsensor_training.evaluation.dropouts import affordable_rows, stretches
from vsensor_training.evaluation.scores import ChannelEvaluation, score_bundle
from vsensor_training.fir.cross_validation import default_lookahead
from vsensor_training.fir.fitting import fit_filters
from vsensor_training.networks.references import choose_references
from vsensor_training.options import SCHEDULES, Options

if TYPE_CHECKING:
    from vsensor_training.networks.design import Design

_SCORED_ROWS = 30_000


def train(
    recordings: Sequence[Recording], options: Options, progress: Progress
) -> tuple[Bundle, dict[str, ChannelEvaluation]]:
    """The bundle, and how each channel fared on the held-out rows."""
    dataset = assemble(recordings, options.rate_hz, options.ranges)
    named_targets = dataset.columns(options.targets, "--target")
    references = dataset.columns(options.references, "--references")
    lookahead = options.lookahead
    if lookahead is None:
        lookahead = 0 if options.kind == "response-cnn" else default_lookahead(len(dataset.channels))
    moving = np.flatnonzero(dataset.moving).tolist()
    targets = named_targets or [column for column in moving if column not in references] or moving
    if options.band_hz and not options.band_hz[0] < options.band_hz[1] < dataset.rate_hz / 2:
        raise VsensorError(f"--band must rise from LO to HI and end below half the rate, {dataset.rate_hz / 2:g} Hz.")

    design, usable = None, dataset.moving
    if options.kind in SCHEDULES:
        design = _design(options, dataset, lookahead, targets, references)
    elif references:
        usable = np.isin(np.arange(len(usable)), references)

    stages = progress.add_task("", total=6 if options.kind == "adaptive" else 3, completed=-1)

    def stage(description: str) -> None:
        progress.update(stages, description=description, advance=1)

    # As a fallback, the filter looks no further back than the network that it stands in for.
    fitted = fit_filters(dataset, options, lookahead, usable, targets, design.history if design else None, stage)
    dataset, networks, graphs = fitted.cv.dataset, [], []
    if design is not None:
        from vsensor_training.networks.fitting import fit_network

        schedule = options.schedule or SCHEDULES[options.kind]
        for target in targets:
            task = progress.add_task(f"{options.kind} for {dataset.names[target]}", total=schedule.steps)
            inputs = references or choose_references(
                fitted.cv, fitted.choice, target, design.lags, design.reference_counts
            )
            advance = partial(progress.advance, task)
            network, graph = fit_network(design, dataset, target, inputs, schedule, options.seed, advance)
            progress.update(task, total=network.steps_run)
            networks.append(network)
            graphs.append(graph)

    stage("held-out scores")
    parts: list[Filters | Network] = [fitted.served.card.filters, *networks]
    history = max(least_history(fitted.served.card.filters), *(part.history for part in parts))
    reach = {"history": history, "lookahead": max(part.lookahead for part in parts)}
    card = fitted.served.card.model_copy(update={"networks": networks, **reach})
    blind = replace(fitted.blind, card=card, graphs=graphs)
    engine = blind.engine()
    evaluations = score_bundle(
        blind, engine, dataset.samples, stretches(dataset, HELD_OUT, affordable_rows(engine, _SCORED_ROWS))
    )
    stage("done")
    card = card.model_copy(update={"scores": {name: evaluation.score for name, evaluation in evaluations.items()}})
    return replace(fitted.served, card=card, graphs=graphs), evaluations


def _design(options: Options, dataset: Dataset, lookahead: int, targets: list[int], references: list[int]) -> "Design":
    if both := [dataset.names[column] for column in targets if column in references]:
        raise VsensorError(f"{listed(both)} cannot be both a network's target and its reference. Name it once.")
    if options.kind == "cwt-cnn" and (len(references) not in (0, 2) or dataset.moving.sum() < 3):
        raise VsensorError("cwt-cnn takes exactly two references. Name two, or none to have them chosen.")
    try:
        from vsensor_training.networks.cwt_cnn import CwtCnn
        from vsensor_training.networks.response_cnn import ResponseCnn
    except ModuleNotFoundError as error:
        raise VsensorError(
            f"Training {options.kind} needs {error.name}, which is not installed. "
            "Install the train extra: pip install '.[train]' in a checkout."
        ) from error
    if options.kind == "cwt-cnn":
        return CwtCnn(dataset.rate_hz, options.band_hz, lookahead, options.wavelets)
    return ResponseCnn(options.shape, lookahead)
