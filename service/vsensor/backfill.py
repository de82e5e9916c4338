"""The engine over a recording, piece by piece, with one result for each of the recording's rows."""

from collections.abc import Collection, Iterator

import numpy as np

from vsensor.core.engine import Block, Engine, Override, Track
from vsensor.core.health.journal import Entry, Journal
from vsensor.core.windows import padded
from vsensor.engine.results import MEASURED, OK, Floats, Results
from vsensor.errors import VsensorError, listed
from vsensor.recordings.filled import Filled, Heading
from vsensor.recordings.matching import arranged, columns_of
from vsensor.recordings.source import Piece, Source, on_rows, piece_rows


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
        card, entries = self._engine.card, list[Entry]()
        memory, journal = b"", Journal.new(len(card.channels))
        window, held, end, final = np.zeros((0, len(card.names)), np.float32), list[Piece](), 0, 0
        for piece, samples in self._stretches():
            is_last = samples is None
            if samples is None:
                window = padded(window, 0, card.lookahead)
            else:
                window = np.concatenate([window, samples]) if end else padded(samples, card.history, 0)
                end += len(samples)
            held = [Piece.joined([*held, piece])]
            if (stop := end if is_last else end - card.lookahead) <= final:
                continue
            block = Block(final, window, self._overrides, end=end if is_last else 2**62)
            self._engine.run([track := Track([block], memory)])
            memory, outcome, window = track.memory, track.results[0], window[stop - final :]
            journal, logged = journal.after(outcome, card)
            entries += logged
            count, final = int(np.searchsorted(held[0].rows, stop)), stop
            ready, held = held[0].part(slice(count)), [held[0].part(slice(count, None))]
            if count:
                yield self._filled(ready, outcome), entries
                entries = []
        self.last_entries = entries + journal.held_back(card)

    def _stretches(self) -> Iterator[tuple[Piece, Floats | None]]:
        """Consecutive rows of the grid, with the recording's rows among them. A long gap comes in parts."""
        names, end = self._engine.card.names, 0
        for piece in self._source.pieces():
            for start in range(end, end := int(piece.rows[-1]) + 1, step := 2 * piece_rows(len(names))):
                stop = min(start + step, end)
                part = piece.part(slice(*np.searchsorted(piece.rows, (start, stop))))
                yield part, on_rows(part.rows - start, arranged(part.values, names, self.columns), stop - start)
        yield piece.part(slice(0)), None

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
