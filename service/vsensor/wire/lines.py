"""InfluxDB's line protocol: `measurement,tag=value field=1.5,other=2i 1717164000000000000`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vsensor.errors import TooLarge, VsensorError
from vsensor.streams.frames import Field, Points, Samples

TICKS_NS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_MAX_FIELDS, _MAX_BAD_LINES = 10_000, 1000
_KEY, _VALUE = r"(?:[^,= \\\n]|\\.)++", r'"(?:[^"\\]|\\[\s\S])*+"|[^, \r\n"]++'
_FIELD = re.compile(rf"({_KEY})=({_VALUE})")
_PAIR = rf"{_KEY}=(?:{_VALUE})"
_LINE = re.compile(rf"\s*+(?:#.*+|((?:[^ \\\n]|\\.)++) ++({_PAIR}(?:,{_PAIR})*+)(?: ++(-?\d{{1,19}}))? *+\r?)(?:\n|\Z)")
_REST = re.compile(r"\s*+.*+\n?")
_LABEL = re.compile(rf"(?:^|,{_KEY}=)((?:[^,\\]|\\.)++)")
_NUMBER = re.compile(r"[-+]?(?:\d++[iu]|(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?|(?i:nan))", re.ASCII)
_OPENING = re.compile(rb'\s*(?:#.*\s+)*+[^\s{\["\0](?:[^ \n\\\0]|\\.)*+ +(?:[^ =\n\\]|\\.)++=')


class _Column(NamedTuple):
    """One field's points."""

    places: list[int]  # Where their lines begin in the text.
    stamps: list[int]
    cells: list[str]


def is_lines(payload: bytes) -> bool:
    return not payload.startswith(b"VSF1") and _OPENING.match(payload, 0, 2**16) is not None


def decode(payload: bytes, tick_ns: int) -> Points:
    """A line that cannot be read is left out, and named in the `fault`."""
    tables, fault = _tables(payload.decode("utf-8-sig", "replace").rstrip(), tick_ns)
    if sum(map(len, tables)) > 100 * _MAX_FIELDS:
        raise TooLarge("The lines differ too much in their tags and fields. Split the write.", "too_large")
    columns: dict[tuple[str, str], _Column] = defaultdict(lambda: _Column([], [], []))
    for (series, *keys), rows in tables.items():
        places, stamps, *found = zip(*rows, strict=True)
        for key, cells in zip(keys, found, strict=True):
            column = columns[series, key]
            column.places.extend(places)
            column.stamps.extend(stamps)
            column.cells.extend(cells)
    if len(columns) > _MAX_FIELDS:
        raise TooLarge(f"The write has more than {_MAX_FIELDS} fields and tag sets. Split it.", "too_large")
    fields = {}
    for (series, key), column in columns.items():
        labels = [_unescaped(label) for label in _LABEL.findall(series)]
        fields[Field(series, (*labels[1:], *labels[:1]), _unescaped(key))] = _samples(key, column, tick_ns)
    return Points(fields, tick_ns, fault)


def _tables(text: str, tick_ns: int) -> tuple[dict[tuple[str, ...], list[tuple[Any, ...]]], str | None]:
    """A logger's lines have few layouts. For each series and keys: its lines' places, stamps and cells."""
    tables: dict[tuple[str, ...], list[tuple[Any, ...]]] = defaultdict(list)
    at, bad_lines, first_fault = 0, 0, None
    while at < len(text):
        line, fault = _LINE.match(text, at), None
        if line is None:
            fault = "is not line protocol, which is like `bridge ch01=0.12,ch02=0.3 1717164000000000000`"
        elif line[1]:
            keys, cells = _pairs(line[2])
            if not line[3] or not 0 <= (stamp := int(line[3])) * tick_ns < 2**63:
                fault = "needs a time stamp from 1970 to 2262. Check `precision`"
            elif len(keys) != len(cells):
                fault = "has a stray `=`"
            else:
                tables[line[1], *keys].append((at, stamp, *cells))
        whole = line or _REST.match(text, at)
        assert whole is not None
        if fault:
            bad_lines += 1
            start = whole.end() - len(whole[0].lstrip())
            first_fault = first_fault or f"Line {text.count(chr(10), 0, start) + 1} {fault}."
            if bad_lines > _MAX_BAD_LINES:
                raise VsensorError(f"{first_fault} {_MAX_BAD_LINES} more cannot be read either.", "bad_frame")
        at = whole.end()
    return tables, first_fault


def _pairs(text: str) -> tuple[Sequence[str], Sequence[str]]:
    if '"' in text or "\\" in text:
        keys, cells = zip(*_FIELD.findall(text), strict=True)
        return keys, cells
    parts = text.replace("=", ",").split(",")
    return parts[::2], parts[1::2]


def _samples(key: str, column: _Column, tick_ns: int) -> Samples:
    """A number in quotes is a number. Other text, a boolean, or what float32 cannot hold is left out."""
    places, stamps, cells = column
    numbers, is_text = cells, False
    if not all(map(_NUMBER.fullmatch, cells)):
        is_text = not any(map(_NUMBER.fullmatch, cells))
        bare = (cell.strip('" ') for cell in cells)
        numbers = [cell if _NUMBER.fullmatch(cell) else "inf" for cell in bare]
    with np.errstate(over="ignore"):
        values = np.array([cell.rstrip("iu") for cell in numbers], float).astype(np.float32)
    samples = Samples(np.array(stamps, np.int64) * tick_ns, values, is_text)
    if places == sorted(places) and not np.isinf(values).any():
        return samples
    fault, is_bad, order = None, np.isinf(values), np.argsort(places)
    for at in np.flatnonzero(is_bad)[:1]:
        why = "not a number" if numbers[at] == "inf" else "too large for float32"
        fault = f"The field {key[:80]!r} has {cells[at][:40]!r}, which is {why}."
    kept = order[~is_bad[order]]
    return Samples(samples.stamps[kept], values[kept], is_text, fault)


def _unescaped(text: str) -> str:
    return re.sub(r"\\([, =\\])", r"\1", text)
