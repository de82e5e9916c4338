"""CSV and its kin, Campbell's TOA5 among them: titles, a header of names, perhaps units, then a row for each sample."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import dropwhile, islice, takewhile, zip_longest
from pathlib import Path

from charset_normalizer import from_bytes

from vsensor.recordings.cells import GAPS
from vsensor.recordings.columns import is_timelike
from vsensor.recordings.header import Row, find_header, is_value
from vsensor.recordings.reading import Reading
from vsensor.recordings.source import Source, piece_rows
from vsensor.recordings.stamps import looks_like_stamp
from vsensor.recordings.table import Batch, Table, source_of

_HEAD_BYTES, _HEAD_LINES, _FOOTER_LINES = 2**18, 600, 10
_REMARKS = ("comment", "note", "remark")  # A last column that rows may leave off.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_ONE_NUMBER = re.compile(r"\s*(-?\d+(,\d+)?([eE][-+]?\d+)?)?\s*")
_HAS_DIGIT = re.compile(r"\d").search
_STRAY = dict.fromkeys([0, 0x1A, 0xFEFF])  # Loggers leave NULs and DOS's end mark, and Windows a byte-order mark.


def text_lines(path: Path, reading: Reading) -> Iterator[str]:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).rstrip(bytes(range(128, 256)))  # Not cut inside a character.
    fitting = [
        name for match in from_bytes(head, threshold=1, cp_isolation=_ENCODINGS) for name in match.could_be_from_charset
    ]
    if not (encoding := reading.encoding or min(fitting, key=_ENCODINGS.index, default=None)):
        raise ValueError("this is not text in UTF-8, UTF-16 or Windows-1252. If it is text, give --encoding.")
    with path.open(encoding=encoding, errors="replace") as text:
        yield from (
            line.translate(_STRAY) if not line.isascii() or "\0" in line or "\x1a" in line else line for line in text
        )


def read_delimited(path: Path, reading: Reading) -> Source:
    lines = list(islice(text_lines(path, reading), _HEAD_LINES + (reading.header_line or 0)))
    delimiter = max("\t;|, ", key=lambda delimiter: _fit(lines, delimiter))
    if reading.decimal != "point" and lines and "," not in lines[0] and all(map(_ONE_NUMBER.fullmatch, lines[1:])):
        delimiter = "\t"  # One column, with decimal commas.
    head = list(_rows(lines, delimiter))
    is_toa5 = bool(head) and head[0][1][0] == "TOA5"
    names, units, first = find_header(head, reading.header_line)
    header = {tuple(row) for line, row in head if line < first and any(row)}  # A logger repeats it when it restarts.
    body = [row for line, row in head if line >= first]
    notes = [] if any(names) else ["No header was found, so the columns are named by place. See --header-line."]
    # Without time stamps, a row of empty cells is a gap that holds its place.
    stamped = any(map(is_timelike, names)) or any(map(looks_like_stamp, body[0]))
    filled = len(list(dropwhile(lambda name: not name, reversed(names)))) or len(names)
    usual = Counter(map(len, body)).most_common(1)[0][0]
    widths = range(filled - (usual == filled - 1 and names[usual].lower().startswith(_REMARKS)), len(names) + 1)

    def batches() -> Iterator[Batch]:
        every = _rows(text_lines(path, reading), delimiter)
        if is_toa5:  # INF is its mark for an overflow.
            every = ((n, ["" if cell in ("INF", "-INF") else cell for cell in row]) for n, row in every)
        kept = ((n, row) for n, row in every if n >= first and tuple(row) not in header and (any(row) or not stamped))
        rows = _body(kept, widths, notes)
        while some := list(islice(rows, piece_rows(len(names)))):
            numbers, cells = zip(*some, strict=True)
            columns = list(islice(zip_longest(*cells, fillvalue=""), len(names)))
            yield Batch(columns + [("",) * len(some)] * (len(names) - len(columns)), partial(_line, numbers))

    texts = _quoted_text(lines[first - 1 : -1] or lines[-1:]) if is_toa5 else []
    estimate = round(path.stat().st_size / len("".join(lines)) * len(lines))
    table = Table(
        names, units, batches, estimate, lone_comma="," if delimiter == ";" else None, texts=texts, notes=notes
    )
    return source_of(path, table, reading)


def _quoted_text(lines: list[str]) -> list[int]:
    """A Campbell logger quotes only text, NAN, and the decimal numbers that it was given as text."""
    with suppress(ValueError, csv.Error):  # A spreadsheet that saves the file again drops the quotes.
        columns = zip(*csv.reader(lines, quoting=csv.QUOTE_NONNUMERIC), strict=False)
        quoted = [[cell for cell in column if isinstance(cell, str) and cell != "NAN"] for column in columns]
        return [at for at, cells in enumerate(quoted) if cells and all(map(str.isdecimal, cells))]
    return []


def _line(numbers: Sequence[int], at: int) -> str:
    return f"line {numbers[at]}"


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(
        (line.strip().lstrip("# ") for line in lines) if delimiter == " " else lines,
        delimiter=delimiter,
        skipinitialspace=True,
    )
    try:
        yield from ((reader.line_num, [cell.strip() for cell in row]) for row in reader if row)
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not CSV ({error}).") from error


def _fit(lines: list[str], delimiter: str) -> float:
    """The digits of the last lines that this delimiter leaves in values. A comma or a space may be part of a value."""
    with suppress(ValueError):
        rows = [row for _, row in _rows([line for line in lines if line.strip()][-20:], delimiter)]
        values = [len(re.sub(r"\W", "", cell)) for row in rows if row[1:] for cell in row if is_value(cell)]
        return sum(values) * (0.5 if delimiter in ", " else 1) * (0.9 if delimiter == " " else 1)
    return 0


def _body(rows: Iterator[Row], widths: range, notes: list[str]) -> Iterator[Row]:
    """The rows of samples, without the file's untidy end: empty rows, a footer, or a last line that is cut short."""

    def fits(cells: list[str]) -> bool:
        return len(cells) >= widths[0] and not any(cells[widths[-1] :])

    def checked(some: list[Row]) -> list[Row]:
        for line, cells in some:
            if any(cells) and not fits(cells):
                raise ValueError(f"line {line} has {len(cells)} cells, but the header names {widths[-1]}.")
        return some

    held: list[Row] = []
    for row in rows:
        held.append(row)
        if fits(row[1]) and any(map(_HAS_DIGIT, row[1])):
            yield from checked(held)
            held.clear()
    while held and not any(held[-1][1]):
        held.pop()
    gaps = list(takewhile(lambda row: fits(row[1]) and all(cell.lower() in GAPS for cell in row[1]), held))
    yield from gaps
    if end := [row for row in held[len(gaps) :] if any(row[1])]:
        checked(end if len(end) > _FOOTER_LINES else [row for row in end if len(row[1]) > widths[-1]])
        notes[:] = dict.fromkeys(
            [*notes, f"From line {end[0][0]} on it is cut short or has no samples, and is not read."]
        )
