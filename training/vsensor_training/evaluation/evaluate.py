"""Scoring a bundle on whole recordings."""

import logging
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from vsensor.engine.results import OK, SUSPECT, Floats
from vsensor.engine.step import Engine, pieces
from vsensor.errors import listed
from vsensor.models.bundle import Bundle
from vsensor.recordings import Recording
from vsensor.recordings.matching import arranged, columns_of, tell_assumptions
from vsensor_training.evaluation.scores import ChannelEvaluation, score_bundle

logger = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    channels: dict[str, ChannelEvaluation]
    is_held_out: bool | None  # Of samples in memory it is not known whether they are part of a training file.
    basis: str  # What was scored, in words.


def evaluate(bundle: Bundle, engine: Engine, recordings: Sequence[Recording]) -> Evaluation:
    parts = [_sound_samples(engine, recording.trusted()) for recording in recordings]
    edges = accumulate(map(len, parts), initial=0)
    whole = [(slice(start, stop), start, stop) for start, stop in pairwise(edges)]
    channels = score_bundle(bundle, engine, np.concatenate(parts), whole)

    basis = f"Each channel was failed in turn for the whole of {', '.join(each.path.name for each in recordings)}."
    if seen := [each.path.name for each in recordings if each.is_among(bundle.card.training_files)]:
        return Evaluation(
            channels, False, f"{basis} These are not held-out scores: the model was trained on {', '.join(seen)}."
        )
    if any(recording.is_in_memory for recording in recordings):
        return Evaluation(
            channels, None, f"{basis} They are held-out scores only if the model was not trained on these rows."
        )
    return Evaluation(channels, True, basis)


def _sound_samples(engine: Engine, recording: Recording) -> Floats:
    """In the model's order, with a gap for each sample that the engine finds dead."""
    card, state = engine.card, engine.start()
    columns = columns_of(recording, card.channels, card.rate_hz, "the model")
    tell_assumptions(recording, columns, card.channels, card.rate_hz, "the model")
    samples = arranged(recording.data, card.names, columns)
    parts = [engine.step(state, piece).cells["health"].copy() for piece in pieces(samples)]
    health = np.concatenate([*parts, engine.end(state).cells["health"]])
    dead = (health != OK) & (health != SUSPECT) & ~np.isnan(samples)
    for faulty, verdict in ((dead, "dead, and not scored"), (health == SUSPECT, "suspect, yet scored as true")):
        if faulty.any():
            names = listed(np.array(card.names)[faulty.any(axis=0)].tolist())
            logger.warning("%s has %d samples of %s that are %s.", recording.path, faulty.sum(), names, verdict)
    return np.where(dead, np.nan, samples)
