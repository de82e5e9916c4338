"""From a column of time stamps to a sample rate and a row for each stamp."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from vsensor.core.results import Floats, Integers

T = TypeVar("T")

_UNITS = {"": 1.0, "s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_UNITS |= {"min": 60.0, "h": 3600.0, "utc": 1.0}
_NAME = re.compile(
    rf"(?:t|time|time[ _]?stamp|date[ _/]?time|date|seconds)(?:[\s_(\[/]+({'|'.join(_UNITS)}))?[\s)\]]*", re.I
)
_DATE = re.compile(r"(?:(\d{1,4})[-/.](\d\d?)[-/.](\d{1,4})[ T]+)?(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?) ?([ap]m)?", re.I)
_MAX_SKIPPED_ROWS = 10_000_000


def is_time_column(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def seconds(title: str, stamps: Sequence[str], lines: Sequence[int]) -> Floats:
    """Seconds since the first stamp. Numbers are seconds, unless `title` or an epoch's size gives another unit."""
    if ":" not in stamps[0]:
        values = np.array(_each(_finite, stamps, lines))
        stated = re.findall(r"[^\W_]+", title.lower())[-1]
        epoch_unit = 1000.0 ** -np.searchsorted([1e11, 1e14, 1e17], values[0])
        elapsed: Floats = (values - values[0]) * (_UNITS[stated] if stated in _UNITS.keys() - {"utc"} else epoch_unit)
        return elapsed
    with suppress(ValueError, TypeError):
        return _elapsed([datetime.fromisoformat(stamp) for stamp in stamps])
    readings, failures = [], []
    for day_first in (True, False):
        try:
            readings.append(_elapsed(_each(partial(_date, day_first=day_first), stamps, lines)))
        except ValueError as error:
            failures.append(error)
    if not readings:
        raise failures[0]
    # Day and month matter only where the date changes, and there the wrong order adds a month.
    return min(readings, key=lambda reading: abs(reading[-1]))


def grid(elapsed: Floats, lines: Sequence[int]) -> tuple[float | None, Integers]:
    """The rate in Hz, and each stamp's row. Rows that the stamps skip are gaps."""
    if len(elapsed) == 1:
        return None, np.zeros(1, int)
    steps = np.diff(elapsed)
    for at in np.flatnonzero(~(steps > 0))[:1]:
        raise ValueError(
            f"the time on line {lines[at + 1]} is not after the one before. Sort the rows, or if the stamps are too "
            "coarse for the sample rate, remove their column."
        )
    rows = np.arange(len(elapsed))
    step, offset = np.polyfit(rows, elapsed, 1)
    # Stamps that are only rounded stay near a straight line. So do those with a gap or two in their middle.
    if np.abs(elapsed - offset - rows * step).max() > step / 2 or 0 < np.count_nonzero(steps > 1.75 * step) < 4:
        usual = np.quantile(steps, 0.5, method="lower")
        counts = steps / steps[np.abs(steps - usual) < usual / 2].mean()
        for at in np.flatnonzero((counts < 0.5) | (counts.cumsum() - rows[1:] > _MAX_SKIPPED_ROWS))[:1]:
            raise ValueError(
                f"the time on line {lines[at + 1]} is {steps[at]:g} s after the one before, where the usual step is "
                f"{usual:g} s. Resample to an even rate, or split the file there."
            )
        rows = np.concatenate([[0], np.rint(counts).astype(int).cumsum()])
        step = elapsed[-1] / rows[-1]
    # The stamps fix the rate only as well as they are rounded: take the plainest number that fits them.
    doubt = (2 * np.abs(elapsed - rows * step).max() + 1e-6) / elapsed[-1]
    candidates = (float(f"{1 / step:.{digits}g}") for digits in range(1, 18))
    return next(rate for rate in candidates if abs(rate * step - 1) <= doubt), rows


def on_grid(rows: Integers, values: NDArray[Any], blank: float) -> NDArray[Any]:
    """(stamp, channel) values at their rows, and `blank` in the rows between."""
    if rows[-1] - len(rows) > _MAX_SKIPPED_ROWS:
        raise ValueError(f"more than {_MAX_SKIPPED_ROWS:,} rows are skipped. Give the parts one at a time.")
    gridded = np.full((rows[-1] + 1, *values.shape[1:]), blank, values.dtype)
    gridded[rows] = values
    return gridded


def _finite(stamp: str) -> float:
    if not math.isfinite(value := float(stamp.replace(",", "."))):
        raise ValueError
    return value


def _date(stamp: str, day_first: bool) -> datetime:
    match = _DATE.fullmatch(stamp)
    if match is None:
        raise ValueError
    first, second, third, hour, minute = (int(part or 1) for part in match.groups()[:5])
    day, month = (first, second) if day_first else (second, first)
    date = (first, second, third) if first > 31 else (third, month, day)
    if match[7]:
        hour = hour % 12 + 12 * (match[7].lower() == "pm")
    whole, micro = divmod(round(float(match[6].replace(",", ".")) * 1e6), 1_000_000)
    return datetime(*date, hour, minute, whole, micro)


def _elapsed(moments: Sequence[datetime]) -> Floats:
    return np.array([(moment - moments[0]).total_seconds() for moment in moments])


def _each(parse: Callable[[str], T], stamps: Sequence[str], lines: Sequence[int]) -> list[T]:
    parsed = []
    for line, stamp in zip(lines, stamps, strict=True):
        try:
            parsed.append(parse(stamp))
        except ValueError:
            raise ValueError(
                f"line {line} has {stamp[:40]!r} for the time. Write seconds, or dates like 2024-05-31 14:00:00.010."
            ) from None
    return parsed
