"""The engine over a recording, piece by piece, with one result for each of the recording's rows."""

import logging
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from vsensor.engine.events import Entry, Journal
from vsensor.engine.results import MEASURED, OK, Outcome, Override, Results
from vsensor.engine.step import Engine
from vsensor.errors import VsensorError, listed
from vsensor.recordings.filled import Filled, Heading
from vsensor.recordings.matching import arranged, columns_of, tell_assumptions
from vsensor.recordings.source import Piece, Source, on_rows, piece_rows, tell_notes

logger = logging.getLogger(__name__)


class Backfill:
    """The model's channels come first. The recording's others are copied, with no estimate."""

    def __init__(self, engine: Engine, source: Source, faulty: Collection[str]) -> None:
        card = engine.card
        if unknown := [name for name in faulty if name not in card.names]:
            raise VsensorError(
                f"--faulty names {listed(unknown)}, but the model's channels are {listed(card.names, 40)}."
            )
        self._engine, self._source = engine, source
        self.columns = columns_of(source, card.channels, card.rate_hz, "the model")
        self.extra = {name: at for at, name in enumerate(source.names) if at not in self.columns.values()}
        channels = [*card.channels, *(source.channels[at] for at in self.extra.values())]
        self.heading = Heading(channels, card.rate_hz, source.zoned)
        self._overrides = [Override(card.names.index(name), "virtual") for name in faulty]
        self.last_entries: list[Entry] = []  # Those that are left when the recording has ended.

    def pieces(self) -> Iterator[tuple[Filled, list[Entry]]]:
        """Each piece, with the events that a stream would have logged by its end."""
        card, entries, waiting = self._engine.card, list[Entry](), list[Piece]()
        journal = Journal.new(len(card.channels))
        for piece, outcome in _prefetched(self._outcomes()):
            journal, logged = journal.after(outcome, card)
            entries += logged
            # A row's result comes a look-ahead after the row itself.
            rows = Piece.joined([*waiting, piece])
            count = int(np.searchsorted(rows.rows, outcome.stop))
            waiting = [rows.part(slice(count, None))]
            if count:
                yield self._filled(rows.part(slice(count)), outcome), entries
                entries = []
        self.last_entries = entries + journal.last_entries(card)

    def tell_assumptions(self) -> None:
        """Once the pieces have been read."""
        card = self._engine.card
        tell_notes(self._source)
        tell_assumptions(self._source, self.columns, card.channels, card.rate_hz, "the model")
        if self.extra:
            logger.warning("The model does not know %s: copied with no estimate.", listed(self.extra))

    def _outcomes(self) -> Iterator[tuple[Piece, Outcome]]:
        """The recording's rows in pieces, each with the results that it makes due. A long gap comes in parts."""
        names, state = self._engine.card.names, self._engine.start(overrides=self._overrides)
        for piece in self._source.pieces():
            end = int(piece.rows[-1]) + 1
            while (start := state.next_row) < end:
                stop = min(start + 2 * piece_rows(len(names)), end)
                part = piece.part(slice(*np.searchsorted(piece.rows, (start, stop))))
                samples = on_rows(part.rows - start, arranged(part.values, names, self.columns), stop - start)
                yield part, self._engine.step(state, samples)
        yield piece.part(slice(0)), self._engine.end(state)

    def _filled(self, piece: Piece, outcome: Results) -> Filled:
        # The file's own numbers are written back, and not their float32 copies.
        names, rate_hz, start = (
            [channel.name for channel in self.heading.channels],
            self.heading.rate_hz,
            self._source.start_ns,
        )
        measured, cells = arranged(piece.values, names, self.columns | self.extra, piece.values.dtype), outcome.cells
        if len(piece.rows) < len(cells):
            cells = cells.take(piece.rows - outcome.index, axis=0)
        if self.extra:
            copied = Results.blank(len(cells), len(self.extra)).cells
            present = ~np.isnan(measured[:, -len(self.extra) :])
            copied["source"][present], copied["health"][present] = MEASURED, OK
            cells = np.hstack([cells, copied])
        times = piece.texts if piece.times is None else piece.times
        if times is None:
            times = piece.rows / rate_hz
            if start is not None:
                times = ((start + 500) // 1000 + np.rint(times * 1e6).astype(np.int64)).astype("datetime64[us]")
        return Filled(piece.rows, times, piece.texts, Results(0, measured, cells), self._engine.card.version)


def _prefetched(items: Iterator[tuple[Piece, Outcome]]) -> Iterator[tuple[Piece, Outcome]]:
    """A thread reads and runs the next piece while the caller writes this one."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
