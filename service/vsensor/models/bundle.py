"""A bundle: the folder that training writes and everything else reads."""

import hashlib
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from vsensor.engine.cnn import disagreement
from vsensor.engine.results import Floats
from vsensor.engine.step import Engine
from vsensor.errors import VsensorError, first_fault, listed
from vsensor.files import staged
from vsensor.models.card import FORMAT, Card
from vsensor.models.graphs import check_graph
from vsensor.models.sessions import check_device, open_graph

CARD, REPORT = "card.json", "report.html"
_PRECISIONS, _BASELINE, _GRAPH = "precisions.npy", "baseline.npy", "network-{}.onnx"
_DEVICE_TOLERANCE = 1e-4
_MAX_FILE_BYTES = 2**28
_OURS = re.compile(r"card\.json|report\.html|(precisions|baseline)\.npy|network-\d+\.onnx")


@dataclass(frozen=True)
class Bundle:
    """`precisions` stacks the experts, and there is one graph for each of the card's networks.

    `baseline` is the plain linear filter that reports compare with: (taps * channel, target), with the same
    look-ahead as the card's filters.
    """

    card: Card
    precisions: Floats
    baseline: Floats
    graphs: Sequence[bytes] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)  # As they were read, if it was loaded.

    def engine(self, device: str = "cpu") -> Engine:
        graphs = [open_graph(graph) for graph in self.graphs]
        if device != "cpu":
            on_cpu, graphs = graphs, [open_graph(graph, device) for graph in self.graphs]
            for network, expected, found in zip(self.card.networks, on_cpu, graphs, strict=True):
                if not (miss := disagreement(network, self.card.rate_hz, expected, found)) <= _DEVICE_TOLERANCE:
                    raise VsensorError(
                        f"On {device}, the network for {listed([network.target])} differs from the CPU by {miss:.2g} "
                        "of its largest output, so it is refused. Use --device cpu, or another driver.",
                        "wrong_device",
                    )
        return Engine(self.card, self.precisions, graphs)

    def save(self, folder: Path, report: Callable[[Card], str]) -> Card:
        """Write the folder whole, in place of any bundle there, and return the card with its version."""
        check_replaceable(folder)
        size = math.prod(self.precisions.shape[1:3])
        triangles = self.precisions.reshape(-1, size, size)[:, np.tri(size, dtype=bool)]
        files = {_PRECISIONS: _npy(triangles), _BASELINE: _npy(self.baseline)}
        files |= {_GRAPH.format(number): graph for number, graph in enumerate(self.graphs)}
        fields = self.card.model_dump(mode="json")
        fields["version"] = _version(fields, files.values())
        card = Card.model_validate(fields)
        files |= {CARD: (json.dumps(fields, indent=1) + "\n").encode(), REPORT: report(card).encode()}
        with staged(folder) as new:
            new.mkdir()
            for name, content in files.items():
                (new / name).write_bytes(content)
        return card


def check_replaceable(folder: Path) -> None:
    """Refuse to write a bundle over anything but a bundle."""
    others = sorted(p.name for p in folder.iterdir() if not _OURS.fullmatch(p.name)) if folder.exists() else []
    if others:
        raise VsensorError(
            f"{folder} holds files that are no part of a bundle ({listed(others)}). Choose a new folder."
        )


def load(folder: Path, device: str = "cpu") -> tuple[Bundle, Engine]:
    """The bundle in `folder`, checked against its version, and its engine, which has been run once."""
    check_device(device)
    try:
        bundle = _read(folder)
        engine = bundle.engine(device)
        engine.warm_up()
    except VsensorError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        cause = first_fault(error.errors()) if isinstance(error, ValidationError) else str(error)
        if isinstance(error, OSError) and error.filename:
            cause = f"{Path(error.filename).name}: {error.strerror}"
        raise VsensorError(
            f"Cannot load the bundle {folder}: {cause}. Copy it again whole, or train it again.", "broken_bundle"
        ) from error
    return bundle, engine


def _read(folder: Path) -> Bundle:
    files = {CARD: _inside(folder, CARD)}
    try:
        fields = dict(json.loads(files[CARD]))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{CARD} is not a JSON object ({error})") from error
    if fields.get("format") != FORMAT:
        raise ValueError(f"its format is {fields.get('format')!r}, and this release reads format {FORMAT}")
    card = Card.model_validate(fields)
    names = [_PRECISIONS, _BASELINE, *(_GRAPH.format(number) for number in range(len(card.networks)))]
    contents = [_inside(folder, name) for name in names]
    if _version(fields, contents) != card.version:
        raise ValueError(f"one of {', '.join([CARD, *names])} was changed or cut short after training")
    triangles, baseline = (np.load(io.BytesIO(content), allow_pickle=False) for content in contents[:2])
    shape = (len(card.channels), card.filters.history + 1 + card.filters.lookahead)
    if triangles.shape != (card.filters.experts, math.prod(shape) * (math.prod(shape) + 1) // 2):
        raise ValueError(f"{_PRECISIONS} does not have the size that the card gives")
    for graph in contents[2:]:
        check_graph(graph)
    files |= zip(names, contents, strict=True)
    with suppress(FileNotFoundError):
        files[REPORT] = _inside(folder, REPORT)
    lower = np.tri(math.prod(shape), dtype=bool)
    precisions = np.empty((len(triangles), *lower.shape))
    for precision, triangle in zip(precisions, triangles, strict=True):
        precision[lower] = precision.T[lower] = triangle
    return Bundle(card, precisions.reshape(card.filters.experts, *shape, *shape), baseline, contents[2:], files)


def _inside(folder: Path, name: str) -> bytes:
    """A link could lead anywhere, and a pipe or a device might never end."""
    path, status = (folder / name).resolve(), (folder / name).stat()
    if not (path.is_relative_to(folder.resolve()) and path.is_file()):
        raise ValueError(f"{name} is not a plain file inside the folder")
    if status.st_size > _MAX_FILE_BYTES:
        raise ValueError(f"{name} is larger than {_MAX_FILE_BYTES >> 20} MiB")
    return path.read_bytes()


def _npy(array: Floats) -> bytes:
    np.save(content := io.BytesIO(), np.ascontiguousarray(array))
    return content.getvalue()


def _version(fields: dict[str, Any], contents: Iterable[bytes]) -> str:
    digest = hashlib.sha256(json.dumps(fields | {"version": ""}, sort_keys=True).encode())
    for content in contents:
        digest.update(content)
    return digest.hexdigest()[:16]
