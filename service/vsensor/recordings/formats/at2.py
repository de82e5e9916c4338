"""Ground motions in PEER's AT2 format: four lines of header, then accelerations in g."""

import re
from pathlib import Path

import numpy as np

from vsensor.models.card import Channel
from vsensor.recordings.clock import plainest
from vsensor.recordings.reading import Reading
from vsensor.recordings.source import Source, in_pieces

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[Ee][-+]?\d+)?"


def read_at2(path: Path, _: Reading) -> Source:
    """One channel, named as the file."""
    lines = path.read_text(encoding="latin-1").splitlines()
    # Both of PEER's header styles give the count first: "NPTS= 1991, DT= .01 SEC" and "4096 0.01 NPTS, DT".
    header = re.findall(_NUMBER, lines[3]) if len(lines) > 4 and "NPTS" in lines[3].upper() else []
    if len(header) < 2 or not 0 < float(header[1]) <= 1:
        raise ValueError("this is not in PEER's AT2 format: its fourth line must give NPTS and DT.")
    count, body = int(float(header[0])), "\n".join(lines[4:])
    if stray := re.sub(_NUMBER, " ", body).split():
        raise ValueError(f"it has {stray[0][:40]!r} among its accelerations, which is not a number.")
    values = np.array(re.findall(_NUMBER, body), dtype=float)
    if not 1 < count <= len(values):
        raise ValueError(f"it has {len(values)} accelerations where its header says {count}. Copy it again.")
    channel = Channel(name=path.stem, unit="g")
    return Source(path, [channel], plainest(float(header[1]), 1e-9), in_pieces(values[:count, None]), count)
