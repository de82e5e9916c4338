"""Time stamps as people and loggers write them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from dateutil.parser import parse
from numpy.typing import NDArray

from vsensor.engine.results import Integers
from vsensor.recordings.clock import Place
from vsensor.recordings.units import SECONDS, canonical

_DAY = 86_400 * 10**9
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\.?|\d{8}|(?=.*[a-z]{3})(?=.*\d)[a-z\d][a-z\d ,./-]*?\d"
_TIME = r"(\d\d?):(\d\d)(?::(\d\d))?(?:[.,:](\d+))? ?(?:([ap])\.?m\.?)? ?(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
_STAMP = re.compile(rf"(?:({_DATE})(?:$|[ T,_-]+))?(?:{_TIME})?", re.IGNORECASE)


class Moments(NamedTuple):
    """`ns` counts from 1970 if the stamps are `dated`."""

    ns: Integers
    dated: bool
    zoned: bool = True
    note: str = ""


def looks_like_stamp(cell: str) -> bool:
    if len(cell) > 60 or not (match := _STAMP.fullmatch(cell)) or cell.isdecimal() or not cell:
        return False
    for day_first in (True, False):
        with suppress(ValueError):
            return not match[1] or _day(match[1], day_first) is not None
    return False


def of_numbers(values: NDArray[Any], title: str, place: Place) -> Moments:
    """Numbers are seconds, unless the last word of `title` or an epoch's size gives another unit."""
    for at in np.flatnonzero(~(np.abs(values) < 9e18))[:1]:
        raise ValueError(f"{place(at)} has no time. Give each row one, or give --time-column none.")
    first, stated = int(values[0]), canonical(["", *re.findall(r"[^\W_]+", title)][-1]).lower()
    if "date" in title.lower() and 20_000 < first < 80_000:  # A spreadsheet's count of days.
        return Moments(np.rint((values - 25_569) * 86_400e6).astype(np.int64) * 1000, True, False)
    unit_s = SECONDS.get(stated) or 1000.0 ** -np.searchsorted([1e11, 1e14, 1e17], first)
    if np.abs(values).max() * unit_s > 9e9:
        raise ValueError(f"the time on {place(int(np.abs(values).argmax()))} is over 280 years. Check its unit.")
    unit, dated = round(unit_s * 1e9), first * unit_s > 1e8
    return Moments(first * unit + np.rint((values - first) * float(unit)).astype(np.int64), bool(dated))


def of_texts(stamps: Sequence[str], order: str | None, place: Place) -> Moments:
    import pyarrow as pa

    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # ISO 8601, which is quick.
            return Moments(
                pa.array(stamps).cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy(), True, bool(zone)
            )
    readings, failures = [], []
    for day_first in [order == "dmy"] if order else [True, False]:
        try:
            readings.append(np.array(_each(partial(_moment, day_first=day_first), stamps, place)))
        except ValueError as error:
            failures.append(error)
    if not readings:
        raise failures[0]
    first = _STAMP.fullmatch(stamps[0])
    assert first
    if not first[1]:  # A time of day starts again at midnight, and a spreadsheet's mm:ss.0 on the hour.
        lap = _DAY // 24 if first[5] and not first[4] else _DAY
        return Moments(readings[0] + lap * np.cumsum(np.diff(readings[0], prepend=0) < -lap / 2), False)
    # The order of day and month shows where the date changes: the wrong one adds a month.
    spans = [abs(reading[-1] - reading[0]) for reading in readings]
    if len({*spans}) == 1 and readings[0][0] != readings[-1][0] and "." not in first[1]:
        note = f"The start is unknown, since {first[1]!r} has two readings. Give --date-order dmy or mdy."
        return Moments(readings[0], False, note=note)
    return Moments(readings[int(np.argmin(spans))], True, bool(first[7]))


def _moment(stamp: str, day_first: bool) -> int:
    if not stamp or len(stamp) > 60 or not (match := _STAMP.fullmatch(stamp)):
        raise ValueError
    day, hours, minutes, seconds, fraction, half, zone = match.groups("")
    hour, minute, second = map(
        int, (0, hours, minutes) if fraction and not seconds else (hours or 0, minutes or 0, seconds or 0)
    )
    if half:
        hour = hour % 12 + 12 * (half.lower() == "p")
    if minute > 59 or second > 59:
        raise ValueError
    if offset := zone.replace(":", "")[1:] * (zone[:1] in ("+", "-")):
        minute -= int(f"{zone[0]}1") * (60 * int(offset[:2]) + int(offset[2:] or 0))
    within = ((hour * 60 + minute) * 60 + second) * 10**9 + int(fraction[:9].ljust(9, "0"))
    return within + (_day(day, day_first) * _DAY if day else 0)


@lru_cache(maxsize=64)
def _day(text: str, day_first: bool) -> int:
    """Days since 1970. Unlike dateutil, this never swaps day and month to make a date fit."""
    if re.search("[a-z]", text, re.IGNORECASE) or text.isdecimal():
        one, other = (parse(text, default=datetime(year, year - 1999, year - 1999)).date() for year in (2000, 2001))
        if one != other:
            raise ValueError
    else:
        first, second, third = map(int, re.findall(r"\d+", text))
        year = third if third > 99 else third + (2000 if third < 70 else 1900)
        one = date(
            *(first, second, third) if first > 31 else (year, second, first) if day_first else (year, first, second)
        )
    if not 1700 < one.year < 2250:
        raise ValueError
    return int((one - date(1970, 1, 1)).days)


def _each(convert: Callable[[str], int], stamps: Sequence[str], place: Place) -> list[int]:
    parsed = []
    for at, stamp in enumerate(stamps):
        try:
            parsed.append(convert(stamp))
        except ValueError, OverflowError:
            raise ValueError(
                f"{place(at)} has {stamp[:40]!r} for the time. Write seconds, or dates like 2024-05-31 14:00:00.010."
            ) from None
    return parsed
