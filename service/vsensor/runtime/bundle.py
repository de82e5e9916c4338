"""A bundle: the folder that training writes and everything else reads."""

import hashlib
import io
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from vsensor.core.card import FORMAT, Card
from vsensor.core.engine import Engine
from vsensor.core.results import Floats
from vsensor.errors import VsensorError, first_fault, listed
from vsensor.files import staged
from vsensor.runtime.sessions import open_graph

CARD, GRAMS, GRAPH, REPORT = "card.json", "grams.npy", "network-{}.onnx", "report.html"
_OURS = re.compile(r"card\.json|grams\.npy|network-\d+\.onnx|report\.html")


@dataclass(frozen=True)
class Bundle:
    """`grams` is as `LinearModel` takes it, and there is one graph for each of the card's networks."""

    card: Card
    grams: Floats
    graphs: Sequence[bytes]

    def engine(self) -> Engine:
        return Engine(self.card, self.grams, [open_graph(graph) for graph in self.graphs])

    def save(self, folder: Path, report: str) -> Card:
        """Write the folder whole, in place of any bundle there, and return the card with its version."""
        check_replaceable(folder)
        arrays = io.BytesIO()
        np.save(arrays, self.grams[:, *np.triu_indices(self.grams.shape[1])])
        files = {GRAMS: arrays.getvalue()} | {GRAPH.format(n): graph for n, graph in enumerate(self.graphs)}
        fields = self.card.model_dump(mode="json")
        fields["version"] = _version(fields, files.values())
        files |= {CARD: (json.dumps(fields, indent=1) + "\n").encode(), REPORT: report.encode()}
        with staged(folder) as new:
            new.mkdir()
            for name, content in files.items():
                (new / name).write_bytes(content)
        return Card.model_validate(fields)


def check_replaceable(folder: Path) -> None:
    """Refuse to write a bundle over anything but a bundle."""
    others = sorted(p.name for p in folder.iterdir() if not _OURS.fullmatch(p.name)) if folder.exists() else []
    if others:
        raise VsensorError(
            f"{folder} holds files that are no part of a bundle ({listed(others)}). Choose a new folder."
        )


def load(folder: Path) -> Engine:
    """The engine of the bundle in `folder`, checked against its version and run once."""
    try:
        engine = _read(folder).engine()
        engine.run_record(np.array([engine.card.scaling.mean]))
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        cause = first_fault(error.errors()) if isinstance(error, ValidationError) else str(error)
        if isinstance(error, OSError):
            cause = f"{Path(error.filename).name}: {error.strerror}"
        raise VsensorError(
            f"Cannot load the bundle {folder}: {cause}. Copy it again whole, or train it again.", "broken_bundle"
        ) from error
    return engine


def _read(folder: Path) -> Bundle:
    try:
        fields = dict(json.loads((folder / CARD).read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{CARD} is not a JSON object ({error})") from error
    if fields.get("format") != FORMAT:
        raise ValueError(f"its format is {fields.get('format')!r}, and this release reads format {FORMAT}")
    card = Card.model_validate(fields)
    names = [GRAMS, *(GRAPH.format(number) for number in range(len(card.networks)))]
    arrays, *graphs = contents = [(folder / name).read_bytes() for name in names]
    if _version(fields, contents) != card.version:
        raise ValueError(f"one of {', '.join([CARD, *names])} was changed or cut short after training")
    size = len(card.channels) * (card.linear.history + 1 + card.linear.lookahead)
    rows, columns = np.triu_indices(size)
    triangles = np.load(io.BytesIO(arrays), allow_pickle=False)
    grams = np.empty((len(triangles), size, size))
    grams[:, rows, columns] = grams[:, columns, rows] = triangles
    return Bundle(card, grams, graphs)


def _version(fields: dict[str, Any], contents: Iterable[bytes]) -> str:
    digest = hashlib.sha256(json.dumps(fields | {"version": ""}, sort_keys=True).encode())
    for content in contents:
        digest.update(content)
    return digest.hexdigest()[:16]
