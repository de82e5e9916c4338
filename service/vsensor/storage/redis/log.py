"""A stream's log, which is a Redis stream. docs/storage.md describes the format.

A commit appends an entry for each chunk of rows that it touches, with the id REVISION-CHUNK, and last a head, with the
highest id of that revision. Redis takes no id below its last. So of two writers that saw the same revision, all of the
second one's entries are refused, and no script has to check that.
"""

from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import orjson

from vsensor.engine.results import CELL, PACKED_CELL, Records
from vsensor.storage.records import CHUNK_ROWS, Change, Cursor, Rows, Run, Span, Stream, pieces
from vsensor.storage.redis.keys import Keys
from vsensor.storage.redis.transactions import Call

_HEAD = 2**63
_SAMPLES, _CELLS, _STATE = b"samples", b"cells", b"state"
_ENTRY_BYTES = 700  # What an entry takes beyond its rows. Redis may keep a deleted head beside a small one.
_COMMIT = (files(__package__) / "commit.lua").read_bytes()


class Commit(NamedTuple):
    stream: Stream  # As the commit leaves it.
    call: Call
    size: int  # In bytes.


class Head(NamedTuple):
    revision: int
    configured: int
    open_spans: tuple[Span, ...]
    cursor: Cursor

    @classmethod
    def parse(cls, entry_id: bytes, fields: dict[bytes, bytes]) -> Head:
        head = orjson.loads(fields[b"head"])
        spans = tuple(Span(*span) for span in head["open_spans"])
        return cls(int(entry_id.partition(b"-")[0]), head["configured"], spans, Cursor.parse(head["cursor"]))


def head_id(revision: int) -> bytes:
    return b"%d-%d" % (revision, _HEAD)


def encoded_head(stream: Stream) -> bytes:
    spans = [*map(tuple, stream.open_spans)]
    return orjson.dumps({"configured": stream.configured, "open_spans": spans, "cursor": stream.cursor})


def span_member(span: Span) -> bytes:
    return b"%d %d %d %d" % span


def parsed_span(member: bytes) -> Span:
    return Span(*map(int, member.split()))


def encoded(change: Change, revision: int, epoch: int, manifest: str = "") -> Commit:
    """A new stream may begin with a `manifest`."""
    before, keys = change.before, Keys.named(change.name, change.config.id)
    entries = entries_of(change)
    sizes = {chunk: sum(map(len, fields)) + _ENTRY_BYTES for chunk, fields in entries.items()}
    open_spans, closed = _spans_after(before, revision, sizes, change.cursor.final)
    configured = before.configured if before and before.config is change.config else revision
    stream = Stream(change.name, revision, change.config, change.cursor, configured, open_spans, epoch)

    # A writer whose stream has been deleted must not make its log again.
    append = (b"XADD", keys.log, b"NOMKSTREAM") if before else (b"XADD", keys.log)
    commands = [(*append, b"%d-%d" % (revision, chunk), *entries[chunk]) for chunk in sorted(entries)]
    if before:
        commands.append((b"XDEL", keys.log, head_id(before.revision)))
    if closed or change.events or configured == revision:
        more = {
            "is_new": before is None,
            "config": change.config.model_dump_json() if configured == revision else "",
            "manifest": manifest,
            "events": [orjson.dumps(event).decode() for event in change.events],
            "spans": [span_member(span).decode() for span in closed],
        }
        commands.append(
            (b"EVAL", _COMMIT, b"%d" % len(keys), *keys, head_id(revision), encoded_head(stream), orjson.dumps(more))
        )
    else:
        commands.append((*append, head_id(revision), b"head", encoded_head(stream)))
    return Commit(stream, Call(keys.log, commands), sum(sizes.values()))


def entries_of(change: Change) -> dict[int, list[bytes]]:
    """By chunk, the names and values of an entry's fields. A name begins with its place, since names must differ."""
    entries: dict[int, list[bytes]] = {}

    def add(kind: bytes, start: int, rows: Records, columns: bytes = b"") -> None:
        for chunk, first, end in pieces(start, start + len(rows)):
            fields = entries.setdefault(chunk, [])
            name = b"%d %b %d %b" % (len(fields) // 2, kind, first, columns)
            fields += name, rows[first - start : end - start].tobytes()

    for start, bits, columns in change.runs:
        add(_SAMPLES, start, bits, b"" if columns is None else bytes(columns).hex().encode())
    for start, cells in change.cells:
        add(_CELLS, start, cells)
    if change.checkpoint:  # It is kept with the last row whose results it has given.
        add(_STATE, change.checkpoint.row - 1, np.frombuffer(change.checkpoint.state, np.uint8)[None])
    return entries


def _spans_after(
    before: Stream | None, revision: int, sizes: dict[int, int], final: int
) -> tuple[tuple[Span, ...], list[Span]]:
    """The spans that stay open, and those that this commit closes.

    A reader fetches all that lies within a span. So a backlog, or a commit with no rows, closes every one.
    """
    spans = {span.chunk: span for span in before.open_spans} if before else {}
    for chunk, size in sizes.items():
        old = spans.get(chunk)
        spans[chunk] = Span(chunk, old.first if old else revision, revision, size + (old.size if old else 0))
    if not (before and sizes and min(sizes) >= before.cursor.final // CHUNK_ROWS):
        return (), list(spans.values())
    if min(spans) >= final // CHUNK_ROWS:
        return tuple(spans.values()), []
    closed = [spans.pop(chunk) for chunk in list(spans) if chunk < final // CHUNK_ROWS]
    return tuple(spans.values()), closed


def id_ranges(spans: Iterable[Span]) -> list[tuple[bytes, bytes]]:
    """The first and last ids of runs of entries that cover some spans, in order and each entry once."""
    ranges: list[list[tuple[int, int]]] = []
    for first, last in sorted(((span.first, span.chunk), (span.last, span.chunk)) for span in spans):
        if ranges and first <= ranges[-1][1]:
            ranges[-1][1] = max(ranges[-1][1], last)
        else:
            ranges.append([first, last])
    return [(b"%d-%d" % first, b"%d-%d" % last) for first, last in ranges]


def paste(entries: Iterable[tuple[bytes, dict[bytes, bytes]]], chunks: range, start: int, rows: Rows) -> None:
    """Apply some chunks' entries, in order, to the rows from `start` on. Later results take the place of earlier."""
    stop, width = start + len(rows.bits), rows.bits.shape[1]
    own = (fields for entry_id, fields in entries if int(entry_id.partition(b"-")[2]) in chunks)
    for kind, first, columns, content in _joined_fields(own, width):
        if kind == _SAMPLES:
            bits = np.frombuffer(content, np.uint32).reshape(-1, len(columns) or width)
            Run(first, bits, list(columns) or None).paste(start, rows.bits)
        elif kind == _CELLS:
            cells = np.frombuffer(content, PACKED_CELL).reshape(-1, width)
            low, high = max(first, start), min(first + len(cells), stop)
            if low < high:
                rows.cells.view(PACKED_CELL)[low - start : high - start] = cells[low - first : high - first]
                for row in [row for row in rows.checkpoints if low < row <= high]:
                    del rows.checkpoints[row]
        elif start <= first < stop:
            rows.checkpoints[first + 1] = content


def _joined_fields(entries: Iterable[dict[bytes, bytes]], width: int) -> Iterator[tuple[bytes, int, bytes, bytes]]:
    """Each one's kind, first row, columns and content. Those that follow each other are joined."""
    found: list[tuple[bytes, int, bytes, list[bytes]]] = []
    growing: dict[tuple[bytes, bytes], Any] = {}  # By kind and columns: the next row, and the parts before it.
    for fields in entries:
        for name, content in fields.items():
            _, kind, row, columns = name.split(b" ")
            first, (end, parts) = int(row), growing.get((kind, columns), (None, None))
            if first != end or kind == _STATE:
                found.append((kind, first, columns, parts := []))
            parts.append(content)
            row_bytes = CELL.itemsize * width if kind == _CELLS else 4 * (len(columns) // 2 or width)
            growing[kind, columns] = first + len(content) // row_bytes, parts
    for kind, first, columns, parts in found:
        yield kind, first, bytes.fromhex(columns.decode()), b"".join(parts)
