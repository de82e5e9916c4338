"""Every final row of a range, a piece at a time."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vsensor.engine.results import Integers, Results, Selection, chosen
from vsensor.errors import NotFound
from vsensor.recordings.filled import Filled, Heading
from vsensor.recordings.formats.archived import times_us
from vsensor.storage.records import CHUNK_ROWS, Stream, pieces
from vsensor.streams.frames import LONG_GAP_ROWS
from vsensor.streams.queries.estimates import Estimates, estimated_since
from vsensor.streams.queries.series import rows_between

_PIECE_CELLS = 2**17


class Export:
    """The rows that were final when it was made. Whatever makes it refuse is raised then, or while it is read."""

    def __init__(
        self, estimates: Estimates, stream: Stream, channels: Sequence[str], from_ms: float | None, to_ms: float | None
    ) -> None:
        config = stream.config
        self._estimates, self._history, self._stream = estimates, estimates.storage.reader(), stream
        self._columns: Selection = tuple(map(config.column, dict.fromkeys(channels))) or None
        self.heading = Heading(chosen(config.channels, self._columns), config.rate_hz, zoned=True)
        self.start, self.stop = rows_between(stream, stream.cursor.first, from_ms, to_ms)
        runs = self._history.runs(stream, self.start, self.stop)
        self.most_rows = sum(stop - start for start, stop in runs)  # But for short gaps between runs.
        self._piece_rows = max(_PIECE_CELLS // CHUNK_ROWS // len(config.channels), 1) * CHUNK_ROWS

    def file_name(self) -> str:
        """Without its suffix. It has the times of the first row and the last."""
        stamps = []
        if self.start < self.stop:
            moments = self._times(np.array([self.start, self.stop - 1]))
            stamps = [stamp.replace(":", "") for stamp in np.datetime_as_string(moments, "s", "UTC")]
        lone = [self.heading.channels[0].name] if len(self.heading.channels) == 1 else []
        return "_".join([self._stream.name, *lone, *stamps])

    def pieces(self) -> Iterator[Filled]:
        """Each is of one model's rows."""
        config = self._stream.config
        for results in self._results():
            changes = {span.index for span in config.models if results.index < span.index < results.stop}
            for start, stop in pairwise(sorted({results.index, *changes, results.stop})):
                rows = np.arange(start, stop)
                version = config.model_at(start).version
                yield Filled(rows, self._times(rows), None, results.between(start, stop), version)

    def _times(self, rows: Integers) -> NDArray[np.datetime64]:
        config = self._stream.config
        assert config.start_ms is not None
        return times_us(config.start_ms, config.rate_hz, rows).astype("datetime64[us]")

    def _results(self) -> Iterator[Results]:
        """A short gap is there as missing rows, and a long outage is left out."""
        end = self.start
        for results in self._stored():
            yield from self._gap(end, results.index)
            yield results
            end = results.stop
        self._check_not_deleted()
        yield from self._gap(end, self.stop)

    def _gap(self, start: int, stop: int) -> Iterator[Results]:
        if stop - start <= LONG_GAP_ROWS:
            for _, first, end in pieces(start, stop, self._piece_rows):
                yield Results.blank(end - first, len(self.heading.channels), first)

    def _stored(self) -> Iterator[Results]:
        since = estimated_since(self._stream, self.start, self.stop)
        for results in self._history.stored(self._stream, self.start, self.stop, self._columns):
            self._check_not_deleted()
            yield self._estimates.completed(self._history, self._stream, results, self._columns, since)

    def _check_not_deleted(self) -> None:
        """The rows of a deleted stream would read as an outage."""
        found = self._estimates.storage.load(self._stream.name)
        if found is None or found.config.id != self._stream.config.id:
            raise NotFound(f"The stream {self._stream.name!r} was deleted during its export.", "unknown_stream")
