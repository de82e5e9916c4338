"""InfluxDB's line protocol: `measurement,tag=value field=1.5,other=2i 1717164000000000000`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from vsensor.engine.results import Integers
from vsensor.errors import TooLarge, VsensorError
from vsensor.streams.frames import Field, Points, Samples

TICKS_NS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_MAX_FIELDS, _MAX_BAD_LINES = 10_000, 1000
_KEY, _VALUE = r"(?:[^,= \\\n]++|\\.)++", r'"(?:[^"\\]|\\[\s\S])*+"|[^, \r\n"]++'
_FIELD = re.compile(rf"({_KEY})=({_VALUE})")
_PAIR = rf"{_KEY}=(?:{_VALUE})"
_LINE = re.compile(
    rf"\s*+(?:#.*+|((?:[^ \\\n]++|\\.)++) ++({_PAIR}(?:,{_PAIR})*+)(?: ++(-?\d{{1,19}}))? *+\r?)(?:\n|\Z)"
)
_REST = re.compile(r"\s*+.*+\n?")
_LABEL = re.compile(rf"(?:^|,{_KEY}=)((?:[^,\\]|\\.)++)")
_NUMBER = re.compile(r"[-+]?(?:\d++[iu]|(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?|(?i:nan))", re.ASCII)
_DECIMALS = re.compile(r"[-+.0-9eE]*+")  # Of these characters, `float` takes just what `_NUMBER` does.
_OPENING = re.compile(rb'\s*(?:#.*\s+)*+[^\s{\["\0](?:[^ \n\\\0]|\\.)*+ +(?:[^ =\n\\]|\\.)++=')


class _Column(NamedTuple):
    """Some of one field's points."""

    places: Sequence[int]  # Where their lines begin in the text.
    stamps: Integers  # In nanoseconds. The fields of a layout share this array, so that it is judged once.
    cells: Sequence[str]


def is_lines(payload: bytes) -> bool:
    return not payload.startswith(b"VSF1") and _OPENING.match(payload, 0, 2**16) is not None


def decode(payload: bytes, tick_ns: int) -> Points:
    """A line that cannot be read is left out, and named in the `fault`."""
    tables, fault = _tables(payload.decode("utf-8-sig", "replace").rstrip(), tick_ns)
    if sum(map(len, tables)) > 100 * _MAX_FIELDS:
        raise TooLarge("The lines differ too much in their tags and fields. Split the write.", "too_large")
    columns: dict[tuple[str, str], list[_Column]] = defaultdict(list)
    for (series, *keys), rows in tables.items():
        places, ticks, *found = zip(*rows, strict=True)
        stamps = np.array(ticks, np.int64) * tick_ns
        for key, cells in zip(keys, found, strict=True):
            columns[series, key].append(_Column(places, stamps, cells))
    if len(columns) > _MAX_FIELDS:
        raise TooLarge(f"The write has more than {_MAX_FIELDS} fields and tag sets. Split it.", "too_large")
    with np.errstate(over="ignore"):
        fields = {_field(*name): _samples(name[1], *_joined(parts)) for name, parts in columns.items()}
    return Points(fields, tick_ns, fault)


def _field(series: str, key: str) -> Field:
    labels = [_unescaped(label) for label in _LABEL.findall(series)]
    return Field(series, (*labels[1:], *labels[:1]), _unescaped(key))


def _joined(parts: list[_Column]) -> tuple[Integers, Sequence[str]]:
    """Their stamps and cells, in the order of their lines."""
    if len(parts) == 1:
        return parts[0].stamps, parts[0].cells
    places, cells = [place for part in parts for place in part.places], [cell for part in parts for cell in part.cells]
    order = np.argsort(places, kind="stable")
    stamps = np.concatenate([part.stamps for part in parts])
    return stamps[order], [cells[at] for at in order.tolist()]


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


def _samples(key: str, stamps: Integers, cells: Sequence[str]) -> Samples:
    """A number in quotes is a number. Other text, a boolean, or what float32 cannot hold is left out."""
    numbers, values, is_text = cells, None, False
    if _DECIMALS.fullmatch("".join(cells)):
        with suppress(ValueError):
            values = np.fromiter(map(float, cells), np.float32, len(cells))
    if values is None:
        is_text = not any(map(_NUMBER.fullmatch, cells))
        bare = (cell.strip('" ') for cell in cells)
        numbers = [cell if _NUMBER.fullmatch(cell) else "inf" for cell in bare]
        values = np.array([cell.rstrip("iu") for cell in numbers], float).astype(np.float32)
    is_bad = np.isinf(values)
    if not np.count_nonzero(is_bad):
        return Samples(stamps, values, is_text)
    at = int(is_bad.argmax())
    why = "not a number" if numbers[at] == "inf" else "too large for float32"
    fault = f"The field {key[:80]!r} has {cells[at][:40]!r}, which is {why}."
    return Samples(stamps[~is_bad], values[~is_bad], is_text, fault)


def _unescaped(text: str) -> str:
    return re.sub(r"\\([, =\\])", r"\1", text) if "\\" in text else text
