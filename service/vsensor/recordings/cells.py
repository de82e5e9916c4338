"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from vsensor.engine.results import Floats
from vsensor.recordings.clock import Place

GAPS = {"", "nan", "-nan", "na", "n/a", "#n/a", "#nv", "null", "none", "-", "--"}
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(?:\d[\d.,' \xa0\u202f\u2019]*|[.,]\d+)(?:[eEdD][-+]?\d+)?")
_SPACERS = dict.fromkeys(map(ord, "' \xa0\u202f\u2019")) | {0x2212: "-", ord("d"): "e", ord("D"): "e"}
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[^{mark}\d]\d*)?") for mark in ".,"}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def decimal_mark(cells: Iterable[str], fallback: str | None) -> str | None:
    """The mark of the first number that can be read only one way. `1,234` and `1.234` can be read in two."""
    seen = set()
    for cell in cells:
        if (marks := re.findall("[.,]", cell)) and is_number(cell):
            if marks[1:]:
                return str(marks[-1]) if marks[0] != marks[-1] else ".,".replace(marks[0], "")
            if not _GROUPED[marks[0]].fullmatch(cell.translate(_SPACERS)):
                return str(marks[0])
            seen.add(marks[0])
    return "." if "," not in seen else None if "." in seen else fallback


def numbers(name: str, cells: Sequence[str], mark: str | None, place: Place) -> Floats:
    with suppress(ValueError):  # The quick way, for cells that are all plain.
        joined = "\n".join(cells)
        if "_" not in joined and not (mark == "," and "." in joined):
            return np.array(joined.replace(",", ".").split("\n") if mark == "," else cells, float).reshape(len(cells))
    values = np.empty(len(cells))
    for at, cell in enumerate(cells):
        text, other = cell.translate(_SPACERS), "." if mark == "," else ","
        try:
            if cell.lower() in GAPS or cell.lower().lstrip("+-") == "inf":
                values[at] = np.nan if cell.lower() in GAPS else float(cell)
                continue
            if not is_number(cell):
                raise ValueError
            if other in text and not (mark and _GROUPED[other].fullmatch(text)):
                cause = "where the comma may separate thousands" if mark is None else "unlike the other numbers"
                raise LookupError(f"{cause}. Give --decimal point or --decimal comma, and use one mark throughout")
            values[at] = float(text.replace(other, "").replace(",", "."))
        except (ValueError, LookupError) as error:
            cause = str(error) if isinstance(error, LookupError) else "which is not a number. Leave a gap's cell empty"
            raise ValueError(f"{place(at)} has {cell[:40]!r} for {name!r}, {cause}.") from None
    return values
