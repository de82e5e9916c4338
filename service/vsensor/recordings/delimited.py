"""CSV: a header of names, perhaps a row of units, then a row for each sample."""

import csv
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vsensor.core.card import Channel
from vsensor.core.results import Floats
from vsensor.errors import listed
from vsensor.recordings import clock
from vsensor.recordings.recording import Recording

Table = list[tuple[int, list[str]]]  # Each row with its line number.
logger = logging.getLogger(__name__)

_GAPS = {"", "nan", "na", "n/a", "#n/a", "null", "none"}
_COUNTERS = {"index", "row", "record", "sample"}
_NUMERIC = re.compile(r"[-+]?[.,]?\d[\d\s.,:/+eETZ-]*")  # A number or a time stamp, as opposed to a word.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_delimited(path: Path) -> Recording:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise ValueError(f"this is not UTF-8 text ({error.reason} at byte {error.start}). Save it as UTF-8.") from error
    delimiter = _delimiter(lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        table = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if row]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not CSV ({error}).") from error
    names, units, body = _split_header(table)
    timed = next((at for at, name in enumerate(names) if clock.is_time_column(name)), None)
    while not any(body[-1][1]):
        body.pop()
    if timed is not None:  # Without time stamps, a row of empty cells is a gap that holds its place.
        body = [(line, row) for line, row in body if any(row)]
    for line, row in body:
        if len(row) < len(names) or any(row[len(names) :]):
            raise ValueError(f"line {line} has {len(row)} cells, but the header names {len(names)}.")
    numbers = [line for line, _ in body]
    columns = list(zip(*(row for _, row in body), strict=False))

    kept = [at for at, name in enumerate(names) if at != timed and not _is_padding(name, columns[at])]
    # What `fill` wrote has estimates among its values. Only the measurements are read, with their health.
    filled = [name.removesuffix(".measured") for name in names if name.endswith(".measured")]
    if filled := [name for name in filled if f"{name}.health" in names]:
        kept = [names.index(f"{name}.measured") for name in filled]
    if remarks := [at for at in kept if _is_remarks(columns[at])]:
        logger.warning("%s: left out %s, which holds text.", path, listed(names[at] for at in remarks))
        kept = [at for at in kept if at not in remarks]
    channels = [Channel(name=names[at].removesuffix(".measured" * bool(filled)), unit=units[at]) for at in kept]
    data = np.array([_numbers(names[at], columns[at], numbers, delimiter) for at in kept]).T
    sound = np.array([columns[names.index(f"{name}.health")] for name in filled]).T == "ok" if filled else None
    if timed is None:
        return Recording(path, data, channels, None, sound=sound)
    stamps = list(columns[timed])
    rate_hz, rows = clock.grid(clock.seconds(f"{names[timed]} {units[timed]}", stamps, numbers), numbers)
    sound = None if sound is None else clock.on_grid(rows, sound, False)
    return Recording(path, clock.on_grid(rows, data, np.nan), channels, rate_hz, stamps, rows, sound)


def _delimiter(lines: Sequence[str]) -> str:
    """What splits a line of samples. The comma is tried last, since it may be the decimal mark."""
    sample = next((line for line in reversed(lines) if re.search(r"\d.*[\t;|,]|[\t;|,].*\d", line)), "")
    for delimiter in "\t;|,":
        if delimiter in sample:
            return delimiter
    raise ValueError("no line has numbers separated by commas, semicolons or tabs.")


def _split_header(table: Table) -> tuple[list[str], list[str], Table]:
    """Names, units and the rows of samples. A title is told from the header by having fewer cells."""
    start = next((at for at, (_, row) in enumerate(table) if _is_samples(row)), None)
    if start is None:
        raise ValueError("no line is mostly numbers. Remove the columns of text.")
    above = [at for at, (_, row) in enumerate(table[:start]) if any(row)]
    widths = [sum(map(bool, table[at][1])) for at in above]
    if max(widths, default=0) < 2:
        raise ValueError(f"there is no header above line {table[start][0]}. Add a row of channel names.")
    last = table[above[-1]][1]
    if len(above) > 1 and widths[-2] >= widths[-1] and len(names := table[above[-2]][1]) == len(last):
        if any(_NUMERIC.fullmatch(cell) for cell in last):  # No units, but samples with a fault.
            return names, [""] * len(names), table[above[-2] + 1 :]
        return names, [unit.strip("[]()") for unit in last], table[above[-1] + 1 :]
    return last, [""] * len(last), table[above[-1] + 1 :]


def _is_samples(row: list[str]) -> bool:
    fits = [cell.lower() in _GAPS or bool(_NUMERIC.fullmatch(cell)) for cell in row if cell]
    return len(row) > 1 and 2 * sum(fits) > len(fits) and not any(map(clock.is_time_column, row))


def _is_remarks(cells: Sequence[str]) -> bool:
    """A column with words in it and no number."""
    return not any(map(_NUMERIC.match, cells)) and any(cell.lower() not in _GAPS for cell in cells)


def _is_padding(name: str, cells: Sequence[str]) -> bool:
    """An empty column with no name, or one that only counts the rows."""
    if name and name.lower() not in _COUNTERS:
        return False
    counts = all(cell.isdecimal() for cell in cells) and bool((np.diff(np.array(cells, float)) > 0).all())
    return counts or not (name or any(cells))


def _numbers(name: str, cells: Sequence[str], lines: Sequence[int], delimiter: str) -> Floats:
    try:
        return np.array(cells, dtype=float)
    except ValueError:
        pass
    commas = [cell for cell in cells if "," in cell]
    if commas and (any("." in cell for cell in cells) or (delimiter != ";" and all(map(_GROUPED.fullmatch, commas)))):
        raise ValueError(
            f"line {lines[cells.index(commas[0])]} has {commas[0][:40]!r} for {name!r}, where the comma may "
            "separate thousands. Save the numbers without thousands separators."
        )
    values = np.empty(len(cells))
    for at, cell in enumerate(cells):
        try:
            values[at] = np.nan if cell.lower() in _GAPS else float(cell.replace(",", "."))
        except ValueError:
            raise ValueError(
                f"line {lines[at]} has {cell[:40]!r} for {name!r}, which is not a number. Leave a gap's cell empty."
            ) from None
    return values
