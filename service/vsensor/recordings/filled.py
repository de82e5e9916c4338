"""The CSV that `fill` writes."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import orjson

from vsensor.core.results import HEALTHS, SOURCES, Floats, Results
from vsensor.files import staged

SUFFIXES = ("", ".measured", ".estimate", ".sigma", ".source", ".health")
PIECE_ROWS = 4096


def write_filled(path: Path, names: Sequence[str], version: str, pieces: Iterable[tuple[list[str], Results]]) -> None:
    """Write rows that come in pieces, each with its time stamps."""
    with staged(path) as new, new.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time", "model", *(_as_text(name) + suffix for name in names for suffix in SUFFIXES)])
        for stamps, results in pieces:
            columns = [[f'"{stamp}"' if "," in stamp else stamp for stamp in stamps], [version] * len(stamps)]
            for at in range(len(names)):
                cells = results.cells[:, at]
                measured, estimate = as_cells(results.measured[:, at]), as_cells(cells["estimate"])
                best = np.choose(cells["source"], np.array([[""] * len(stamps), estimate, measured], object))
                labels = SOURCES[cells["source"]].tolist(), HEALTHS[cells["health"]].tolist()
                columns += [best.tolist(), measured, estimate, as_cells(cells["sigma"]), *labels]
            file.writelines(",".join(row) + "\r\n" for row in zip(*columns, strict=True))


def as_cells(values: Floats) -> list[str]:
    """The shortest digits that read back as the same number, and an empty cell for NaN."""
    text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text[1:-1].replace("null", "").split(",")


def _as_text(name: str) -> str:
    """A spreadsheet would run a name such as "=A1" as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
