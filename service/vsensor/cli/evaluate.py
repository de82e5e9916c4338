import json
from pathlib import Path

from vsensor.cli import terminal
from vsensor.offline import load
from vsensor.recordings import Reading
from vsensor.settings import Device
from vsensor_training.evaluation import tables


def run(bundle: Path, device: Device, files: list[Path], reading: Reading, report: Path, as_json: bool) -> None:
    model = load(bundle, device)
    card, found = model.card, model.evaluation(files, reading, report)
    scores = {name: channel.score for name, channel in found.channels.items()}
    if as_json:
        about = {"model": card.version, "kind": card.kind, "band_hz": card.band_hz, "held_out": found.is_held_out}
        print(json.dumps(about | {"channels": {name: score.model_dump() for name, score in scores.items()}}, indent=1))
    else:
        print(found.basis, *terminal.band_note(card))
        terminal.console().print(terminal.table(*tables.accuracy(card, scores)))
    terminal.notice(f"Wrote {report}.")
