"""Where a text file's samples begin, and which of the lines above them has the names."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from vsensor.recordings.cells import GAPS, is_number
from vsensor.recordings.columns import is_time_name, is_timelike
from vsensor.recordings.stamps import looks_like_stamp
from vsensor.recordings.units import bare, is_unit

Row = tuple[int, list[str]]  # With its line number.
_SETTLED = 8  # Rows that show that the samples have begun, and are no line of settings.


class Header(NamedTuple):
    """In a file with no header, each name is ""."""

    names: list[str]
    units: list[str]
    first_line: int  # Of the samples.


def is_value(cell: str) -> bool:
    return is_number(cell) or looks_like_stamp(cell)


def find_header(head: list[Row], stated_line: int | None) -> Header:
    """`head` is the file's first rows. Its last ones show what a row of samples is like."""
    rows = [(line, row) for line, row in head if any(row)]
    numbered = [row for _, row in rows if any(map(is_value, row))]
    if not numbered:
        raise ValueError("no line has numbers separated by commas, semicolons, tabs or spaces.")
    tail = numbered[-min(len(numbered) // 2 + 1, 30) :]
    width = Counter(map(len, reversed(tail))).most_common(1)[0][0]
    columns = list(zip(*(row for row in tail if len(row) == width), strict=True))
    numeric = [at for at, cells in enumerate(columns) if any(map(is_value, cells))]

    def is_samples(row: list[str]) -> bool:
        fits = [is_value(row[at]) or row[at].lower() in GAPS - {"-"} for at in numeric if at < len(row) and row[at]]
        return len(row) > max(numeric, default=0) and 2 * sum(fits) > len(fits) and not any(map(is_time_name, row))

    flags = [line > (stated_line or 0) and is_samples(row) for line, row in rows]
    starts = [at for at, flag in enumerate(flags) if flag] or [len(rows) - 1]
    start = next((at for at in starts if 3 * sum(run := flags[at : at + _SETTLED]) > 2 * len(run)), starts[0])
    above = rows[:start]
    if stated_line:
        candidates = [(line, row) for line, row in above if line == stated_line]
        if not candidates:
            raise ValueError(f"--header-line is {stated_line}, but that is no line of names above the samples.")
    elif rows[0][1][0] == "TOA5":
        candidates = above[1:2]
    else:
        candidates = [(line, row) for line, row in above if _could_name(row, numeric)]
    if not candidates:
        return Header([""] * width, [""] * width, rows[start][0])

    rising = [at for at in numeric if _rises(columns[at])]
    merits = [_merit(before, row, len(numeric), rising) for before, row in pairwise([(0, []), *candidates])]
    line, names = candidates[merits.index(max(merits))]
    names = [names[0].removeprefix("# "), *names[1:]]
    between = [(number, row) for number, row in above if number > line]
    while between and any(map(is_number, between[-1][1])) and not _is_units(between[-1][1]):
        between.pop()  # Samples with a fault, which reading them will name.
    units = [bare(unit) for unit in between[0][1]] if between and len(between[0][1]) >= len(numeric) else []
    first_line = next(number for number, _ in rows if number > (between[-1][0] if between else line))
    return Header(names, (units + [""] * len(names))[: len(names)], first_line)


def _could_name(row: list[str], numeric: list[int]) -> bool:
    """A title has too few cells, and a setting such as `Rate,100` has its value. An index column has no name."""
    cells = [cell for cell in row if cell]
    is_setting = len(cells) == 2 and is_value(cells[1]) and not (is_time_name(cells[0]) and cells[1].isdecimal())
    is_faulty = any(map(is_number, cells)) and not any(map(is_timelike, cells))
    return len(cells) >= max(len(numeric) - 1, min(len(numeric), 2)) and not is_setting and not is_faulty


def _merit(before: Row, row: Row, columns: int, rising: list[int]) -> tuple[bool, bool, int, bool, int]:
    """Of two rows alike, the second has units, unless the first reads like a title."""
    (line, names), cells = row, [cell for cell in row[1] if cell]
    distinct = len(set(cells)) > 0.6 * len(cells) and not _is_units(cells)
    timed = any(is_time_name(name) or (at in rising and is_timelike(name)) for at, name in enumerate(names))
    follows = (
        before[0] == line - 1 and len(before[1]) == len(names) and 2 * sum(" " in c for c in before[1]) <= len(names)
    )
    return distinct, distinct and timed, min(len(cells), columns), not follows, line


def _rises(cells: Sequence[str]) -> bool:
    try:
        return all(a < b for a, b in pairwise(float(cell.replace(",", ".")) for cell in cells))
    except ValueError:
        return looks_like_stamp(cells[0])


def _is_units(row: list[str]) -> bool:
    cells = [cell for cell in row if cell]
    return "t" not in cells and 2 * sum(is_unit(cell) or cell[0] in "[(-" for cell in cells) > len(cells)
