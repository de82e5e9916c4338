"""InfluxDB's line protocol: `measurement,tag=value field=1.5,other=2i 1717164000000000000`."""

import re
from collections import defaultdict
from itertools import filterfalse, islice

import numpy as np

from vsensor.core.results import Floats, Integers
from vsensor.errors import TooLarge, VsensorError
from vsensor.streams.frames import Field, Points

TICKS_NS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_MAX_FIELDS = 10_000
_KEY, _VALUE = r"(?:[^,= \\\n]|\\.)++", r'"(?:[^"\\]|\\[\s\S])*+"|[^, \r\n"]++'
_FIELD = re.compile(rf"({_KEY})=({_VALUE})")
_PAIR = rf"{_KEY}=(?:{_VALUE})"
_LINE = re.compile(rf"\s*+(?:#.*+|((?:[^ \\\n]|\\.)++) ++({_PAIR}(?:,{_PAIR})*+)(?: ++(-?\d{{1,19}}))? *+\r?)(?:\n|\Z)")
_LABEL = re.compile(rf"(?:^|,{_KEY}=)((?:[^,\\]|\\.)++)")
_NUMBER = re.compile(r"[-+]?(?:\d++[iu]|(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?|nan|NaN)", re.ASCII)
_OTHER = re.compile(r'".*|[tTfF]|true|True|TRUE|false|False|FALSE', re.DOTALL)
_OPENING = re.compile(rb'\s*(?:#.*\s+)*+[^\s{\["\0](?:[^ \n\\\0]|\\.)*+ +(?:[^ =\n\\]|\\.)++=')


def is_lines(payload: bytes) -> bool:
    return not payload.startswith(b"VSF1") and _OPENING.match(payload, 0, 2**16) is not None


def decode(payload: bytes, tick_ns: int) -> Points:
    """Text and booleans are passed over."""
    text = payload.decode(errors="replace").rstrip()
    # A logger's lines have few layouts, so the values of each layout are gathered as a table.
    tables: dict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)
    at = 0
    while at < len(text):
        if not (line := _LINE.match(text, at)):
            raise _bad(text, at, "is not line protocol, which is like `bridge ch01=0.12,ch02=0.3 1717164000000000000`")
        if line[1]:
            if not line[3] or not 0 <= int(line[3]) * tick_ns < 2**63:
                raise _bad(text, at, "needs a time stamp from 1970 to 2262. Check `precision`")
            if '"' in line[2] or "\\" in line[2]:
                keys, values = zip(*_FIELD.findall(line[2]), strict=True)
            else:
                parts = tuple(line[2].replace("=", ",").split(","))
                keys, values = parts[::2], parts[1::2]
            if len(keys) != len(values):
                raise _bad(text, at, "has a stray `=`")
            tables[line[1], *keys].append((line[3], *values))
        at = line.end()
    if sum(map(len, tables)) > 100 * _MAX_FIELDS:
        raise TooLarge("The lines differ too much in their tags and fields. Split the write.", "too_large")
    columns: dict[tuple[str, str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for (series, *names), rows in tables.items():
        stamps, *found = zip(*rows, strict=True)
        for key, cells in zip(names, found, strict=True):
            columns[series, key][0].extend(stamps)
            columns[series, key][1].extend(cells)
    if len(columns) > _MAX_FIELDS:
        raise TooLarge(f"The write has more than {_MAX_FIELDS} fields and tag sets. Split it.", "too_large")
    fields: dict[Field, tuple[Integers, Floats]] = {}
    for (series, key), (times, texts) in columns.items():
        if (numbers := _numbers(key, texts)) is not None:
            labels = [_unescaped(label) for label in _LABEL.findall(series)]
            field = Field(series, (*labels[1:], *labels[:1]), _unescaped(key))
            fields[field] = np.array(times, np.int64) * tick_ns, numbers
    return Points(fields, tick_ns)


def _numbers(key: str, cells: list[str]) -> Floats | None:
    if all(map(_OTHER.fullmatch, cells)):
        return None
    for cell in islice(filterfalse(_NUMBER.fullmatch, cells), 1):
        raise VsensorError(f"The field {key[:80]!r} has {cell[:40]!r}, which is not a number.", "bad_frame")
    with np.errstate(over="ignore"):
        return np.array([cell.rstrip("iu") for cell in cells], float).astype(np.float32)


def _unescaped(text: str) -> str:
    return re.sub(r"\\([, =\\])", r"\1", text)


def _bad(text: str, at: int, fault: str) -> VsensorError:
    at = len(text) - len(text[at:].lstrip())
    return VsensorError(f"Line {text.count(chr(10), 0, at) + 1} {fault}.", "bad_frame")
