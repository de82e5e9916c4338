"""What `fill` says that it found."""

from collections import Counter
from collections.abc import Callable, Iterator

from vsensor.core.card import Card
from vsensor.core.health.journal import Journal
from vsensor.core.results import MISSING, SUSPECT, VIRTUAL, Integers, Outcome

_EVENTS_EACH = 8  # For a channel or an alert. The file has every row's labels.


def summary(card: Card, outcome: Outcome, rows: Integers, time_of: Callable[[int], str]) -> Iterator[str]:
    """The events that a stream would log, then the shares of the written `rows` that were not plainly measured."""
    journal, entries = Journal.new(len(card.channels)).after(outcome, card)
    counts: Counter[str] = Counter()
    for entry in sorted([*entries, *journal.held_back(card)], key=lambda entry: entry.row):
        counts[subject := entry.channel or entry.kind] += 1
        if counts[subject] <= _EVENTS_EACH:
            yield f"{time_of(entry.row)}  {subject} {entry.new}. {entry.reason}"
    for subject, count in counts.items():
        if count > _EVENTS_EACH:
            yield f"{subject} has {count - _EVENTS_EACH} later events."
    for name, cells in zip(card.names, outcome.cells[rows].T, strict=True):
        virtual, missing = (cells["source"] == VIRTUAL).sum(), (cells["source"] == MISSING).sum()
        if (suspect := (cells["health"] == SUSPECT).sum()) or virtual or missing:
            share = f"{100 * virtual / len(rows):.3g}% virtual"
            yield f"{name}: {virtual} rows virtual, {missing} missing, {suspect} suspect ({share})"
    if not counts:
        yield "No fault was found: every sample is as measured."
