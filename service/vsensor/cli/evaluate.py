import json
from argparse import Namespace

import numpy as np

from vsensor.cli import terminal
from vsensor.cli.matching import matched
from vsensor.core.scores import SCORE_HEADINGS, score_channels, score_rows
from vsensor.recordings import read
from vsensor.runtime import bundle


def run(arguments: Namespace) -> None:
    engine = bundle.load(arguments.bundle)
    card, parts, seen = engine.card, [], []
    for path in arguments.files:
        recording = read(path)
        columns = matched(recording, card.channels, card.rate_hz, "the model")
        parts.append(engine.run_record(recording.arranged(card.names, columns)))
        if recording.sha256() in {file.sha256 for file in card.training_files}:
            seen.append(str(path))
    measured, cells = np.concatenate([p.measured for p in parts]), np.concatenate([p.cells for p in parts])
    scores = score_channels(card.names, measured, cells)
    if arguments.json:
        channels = {name: score.model_dump() for name, score in scores.items()}
        print(
            json.dumps({"model": card.version, "kind": card.kind, "held_out": not seen, "channels": channels}, indent=1)
        )
        return
    terminal.console().print(terminal.table(SCORE_HEADINGS, score_rows(card, scores)))
    if seen:
        print(f"These are not held-out scores: the model was trained on {', '.join(seen)}.")
