"""Ground motions in PEER's AT2 format: four lines of header, then accelerations in g."""

import re
from pathlib import Path

import numpy as np

from vsensor.core.results import Floats
from vsensor.errors import VsensorError

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[Ee][-+]?\d+)?"


def read_at2(path: Path) -> tuple[Floats, float]:
    """The accelerations in g, and their step in seconds."""
    lines = path.read_text(encoding="latin-1").splitlines()
    # Both of PEER's header styles give the count first: "NPTS= 1991, DT= .01 SEC" and "4096 0.01 NPTS, DT".
    header = re.findall(_NUMBER, lines[3]) if len(lines) > 4 and "NPTS" in lines[3].upper() else []
    if len(header) < 2 or not 0 < float(header[1]) <= 1:
        raise VsensorError(f"{path} is not in PEER's AT2 format: its fourth line must give NPTS and DT.")
    count, body = int(float(header[0])), "\n".join(lines[4:])
    if stray := re.sub(_NUMBER, " ", body).split():
        raise VsensorError(f"{path} has {stray[0][:40]!r} among its accelerations, which is not a number.")
    values = np.array(re.findall(_NUMBER, body), dtype=float)
    if not 1 < count <= len(values):
        raise VsensorError(f"{path} has {len(values)} accelerations where its header says {count}. Copy it again.")
    return values[:count], float(header[1])
