"""What `fill` says that it found."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from vsensor.engine.events import Entry
from vsensor.engine.results import MISSING, SUSPECT, VIRTUAL
from vsensor.recordings.filled import Filled, Heading, stamps_of

_EVENTS_EACH = 8  # For a channel or an alert. The file has every row's labels.


class Summary:
    def __init__(self, heading: Heading, names: Sequence[str]) -> None:
        self._heading, self._names, self.rows = heading, names, 0
        self._shares = np.zeros((3, len(names)), int)
        self._counts: Counter[str] = Counter()
        self._events: list[tuple[int, str]] = []

    def add(self, piece: Filled, entries: Sequence[Entry]) -> None:
        self._piece, self.rows = piece, self.rows + len(piece.rows)
        source, health = (piece.results.cells[key][:, : len(self._names)] for key in ("source", "health"))
        self._shares += [
            np.count_nonzero(found, 0) for found in (source == VIRTUAL, source == MISSING, health == SUSPECT)
        ]
        self._log(entries)

    def lines(self, entries: Sequence[Entry]) -> Iterator[str]:
        """The events that a stream would log, then the shares of rows that were not plainly measured."""
        self._log(entries)
        yield from (line for _, line in sorted(self._events, key=lambda event: event[0]))
        for subject, count in self._counts.items():
            if count > _EVENTS_EACH:
                yield f"{subject} has {count - _EVENTS_EACH} later events."
        for name, (virtual, missing, suspect) in zip(self._names, self._shares.T, strict=True):
            if virtual or missing or suspect:
                share = f"{100 * virtual / self.rows:.3g}% virtual"
                yield f"{name}: {virtual} rows virtual, {missing} missing, {suspect} suspect ({share})"
        if not self._counts:
            yield "No fault was found: every sample is as measured."

    def _log(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._counts[subject := entry.channel or entry.kind] += 1
            if self._counts[subject] <= _EVENTS_EACH:
                self._events.append((entry.row, f"{self._time_of(entry.row)}  {subject} {entry.new}. {entry.reason}"))

    def _time_of(self, row: int) -> str:
        """The row's stamp, if it has one in this piece."""
        rows, times, texts, *_ = self._piece
        at = slice(found := int(np.searchsorted(rows, row)), found + 1)
        if row not in rows[at] or (texts is None and times.dtype.kind != "M"):
            return f"{row / self._heading.rate_hz:.10g} s"
        return stamps_of(times[at], None if texts is None else texts[at], self._heading.zoned)[0]
