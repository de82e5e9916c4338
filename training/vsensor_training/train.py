"""From recordings to a bundle."""

from collections.abc import Sequence
from dataclasses import replace

from vsensor.engine.step import least_history
from vsensor.models.bundle import Bundle
from vsensor.models.card import Filters, Network
from vsensor.recordings import Recording
from vsensor_training.dataset import HELD_OUT, assemble
from vsensor_training.evaluation.dropouts import affordable_rows, stretches
from vsensor_training.evaluation.scores import ChannelEvaluation, score_bundle
from vsensor_training.kinds.base import Kind, Progress

_SCORED_ROWS = 30_000


def train(
    recordings: Sequence[Recording], kind: Kind, progress: Progress = lambda stage, share: None
) -> tuple[Bundle, dict[str, ChannelEvaluation]]:
    """The bundle, and how each channel fared on the held-out rows."""
    ranges = {name: (low, high) for name, (low, high) in kind.range.items()}
    fitted = kind.fit(assemble(recordings, ranges), progress)
    card, dataset = fitted.served.card, fitted.dataset
    parts: list[Filters | Network] = [card.filters, *card.networks]
    history = max(least_history(card.filters), *(part.history for part in parts))
    card = card.model_copy(update={"history": history, "lookahead": max(part.lookahead for part in parts)})

    progress("held-out scores", 0)
    blind = replace(fitted.blind, card=card, graphs=fitted.served.graphs)
    engine = blind.engine()
    held_out = stretches(dataset, HELD_OUT, affordable_rows(engine, _SCORED_ROWS))
    evaluations = score_bundle(blind, engine, dataset.samples, held_out)
    card = card.model_copy(update={"scores": {name: each.score for name, each in evaluations.items()}})
    return replace(fitted.served, card=card), evaluations
