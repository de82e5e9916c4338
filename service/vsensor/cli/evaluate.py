import json
from argparse import Namespace
from itertools import accumulate, pairwise

import numpy as np

from vsensor.cli import terminal
from vsensor.cli.opening import loaded, recordings, tell_assumptions
from vsensor.engine.results import OK, SUSPECT
from vsensor.errors import VsensorError, listed
from vsensor.files import staged
from vsensor.recordings import Recording
from vsensor.recordings.matching import arranged, columns_of
from vsensor_training.evaluation import report, tables
from vsensor_training.evaluation.scores import score_bundle


def run(arguments: Namespace) -> None:
    if arguments.report.exists() and not arguments.report.read_bytes().startswith(report.HEAD.encode()):
        raise VsensorError(f"{arguments.report} exists and is not one of vsensor's reports. Choose another --report.")
    bundle, engine = loaded(arguments)
    card, parts, seen = bundle.card, [], []
    for recording in map(Recording.trusted, recordings(arguments, card.names)):
        path, columns = recording.path, columns_of(recording, card.channels, card.rate_hz, "the model")
        tell_assumptions(recording, columns, card.channels, card.rate_hz, "the model")
        samples = arranged(recording.data, card.names, columns)
        health = engine.run_record(samples).cells["health"]
        dead = (health != OK) & (health != SUSPECT) & ~np.isnan(samples)
        for faulty, verdict in ((dead, "dead, and not scored"), (health == SUSPECT, "suspect, yet scored as true")):
            if faulty.any():
                names = listed(np.array(card.names)[faulty.any(axis=0)].tolist())
                terminal.notice(f"{path} has {faulty.sum()} samples of {names} that are {verdict}.")
        parts.append(np.where(dead, np.nan, samples))
        if recording.is_among(card.training_files):
            seen.append(path.name)
    whole_files = [
        (slice(start, stop), start, stop) for start, stop in pairwise(accumulate(map(len, parts), initial=0))
    ]
    evaluations = score_bundle(bundle, engine, np.concatenate(parts), whole_files)
    scores = {name: evaluation.score for name, evaluation in evaluations.items()}

    basis = f"Each channel was failed in turn for the whole of {', '.join(path.name for path in arguments.files)}."
    if seen:
        basis += f" These are not held-out scores: the model was trained on {', '.join(seen)}."
    with staged(arguments.report) as new:
        new.write_text(report.render(card, evaluations, basis), encoding="utf-8")
    if arguments.json:
        about = {"model": card.version, "kind": card.kind, "band_hz": card.band_hz, "held_out": not seen}
        print(json.dumps(about | {"channels": {name: score.model_dump() for name, score in scores.items()}}, indent=1))
    else:
        print(basis, *terminal.band_note(card))
        terminal.console().print(terminal.table(*tables.accuracy(card, scores)))
    terminal.notice(f"Wrote {arguments.report}.")
