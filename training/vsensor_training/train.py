"""From recordings to a bundle."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from rich.progress import Progress

from vsensor.core.card import Card, Linear, Network
from vsensor.core.scores import score_channels
from vsensor.errors import VsensorError, listed
from vsensor.recordings import Recording
from vsensor.runtime.bundle import Bundle
from vsensor_training.dataset import HELD_OUT, Dataset, assemble
from vsensor_training.linear import default_lookahead, fit_linear
from vsensor_training.options import SCHEDULES, Options
from vsensor_training.references import choose_references

if TYPE_CHECKING:
    from vsensor_training.networks.design import Design


def train(recordings: Sequence[Recording], options: Options, progress: Progress) -> Bundle:
    dataset = assemble(recordings, options.rate_hz)
    named_targets = dataset.columns(options.targets, "--target")
    references = dataset.columns(options.references, "--references")
    lookahead = options.lookahead
    if lookahead is None:
        lookahead = 0 if options.kind == "response-cnn" else default_lookahead(len(dataset.channels))
    moving = np.flatnonzero(dataset.moving).tolist()
    targets = named_targets or [column for column in moving if column not in references] or moving

    design, usable = None, dataset.moving
    if options.kind != "linear":
        design = _design(options, dataset, lookahead, targets, references)
    elif references:
        usable = np.isin(np.arange(len(usable)), references)

    task = progress.add_task("linear filter", total=None)
    # As a fallback, the filter looks no further back than the network that it stands in for.
    linear, grams, folds = fit_linear(dataset, lookahead, usable, targets, design.history if design else None)
    progress.update(task, total=1, completed=1)

    networks, graphs = [], []
    if design is not None:
        from vsensor_training.networks.fitting import fit_network

        schedule = options.schedule or SCHEDULES[options.kind]
        for target in targets:
            task = progress.add_task(f"{options.kind} for {dataset.names[target]}", total=schedule.steps)
            inputs = references or choose_references(folds, target, usable, design.lags, design.reference_counts)
            network, graph = fit_network(
                design, dataset, target, inputs, schedule, options.seed, partial(progress.advance, task)
            )
            progress.update(task, total=network.steps_run)
            networks.append(network)
            graphs.append(graph)

    parts: list[Linear | Network] = [linear, *networks]
    card = Card(
        kind=options.kind,
        rate_hz=dataset.rate_hz,
        channels=dataset.channels,
        history=max(part.history for part in parts),
        lookahead=max(part.lookahead for part in parts),
        scaling=dataset.scaling,
        linear=linear,
        networks=networks,
        seed=options.seed,
        training_files=dataset.files,
    )
    return _scored(Bundle(card, grams, graphs), dataset)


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
        return CwtCnn(dataset.rate_hz, options.band_hz, lookahead)
    return ResponseCnn(options.shape, lookahead)


def _scored(bundle: Bundle, dataset: Dataset) -> Bundle:
    """Add the scores of the held-out rows, as the engine serves them from a fit that never saw them."""
    engine = replace(bundle, grams=bundle.grams[[2, 1, 2]]).engine()
    measured, cells = [], []
    for span in dataset.spans:
        results, held_out = engine.run_record(dataset.samples[span]), dataset.folds[span] == HELD_OUT
        measured.append(results.measured[held_out])
        cells.append(results.cells[held_out])
    scores = score_channels(dataset.names, np.concatenate(measured), np.concatenate(cells))
    return replace(bundle, card=bundle.card.model_copy(update={"scores": scores}))
