"""The estimates of healthy samples, which the archive leaves out, made again for whoever reads them."""

import threading
from contextlib import suppress
from functools import partial

import numpy as np
from cachetools import LRUCache

from vsensor.engine.results import ALL, OK, Flags, Floats, Results, Selection
from vsensor.errors import VsensorError
from vsensor.models.registry import Registry
from vsensor.storage.door import Storage
from vsensor.storage.history import History
from vsensor.storage.records import Stream, pieces
from vsensor.streams.rerun import Rerun, engine_of

_RECENT_S = 3600
SHORT_ROWS = 2**17  # A query of so few rows has the estimates at any age.
_FIELDS = "estimate", "sigma"
_REMEMBERED_BLOCKS = 2


class Estimates:
    """Safe to share between threads."""

    def __init__(self, storage: Storage, models: Registry) -> None:
        self.storage, self._models = storage, models
        self._blocks, self._lock = LRUCache[object, Floats](_REMEMBERED_BLOCKS), threading.Lock()

    def results(self, stream: Stream, start: int, stop: int, columns: Selection = ALL, since: int = 0) -> Results:
        return self.completed(self.storage, stream, self.storage.results(stream, start, stop, columns), columns, since)

    def completed(self, history: History, stream: Stream, results: Results, columns: Selection, since: int) -> Results:
        """In place, from the row `since` on. Without the model or an earlier file, they stay null."""
        config = stream.config
        start = max(results.index, since, config.checkpoints_from)
        if start >= results.stop or not _lacking(results.between(start, results.stop)).any():
            return results
        trimmed = min(self.storage.trimmed(stream), stream.cursor.final)
        for number, first, end in pieces(start, min(results.stop, trimmed), config.block_rows):
            part, origin = results.between(first, end), number * config.block_rows
            if (lacking := _lacking(part)).any():
                with suppress(VsensorError):
                    block = self._block(history, stream, origin, min(origin + config.block_rows, trimmed))
                    for field, values in zip(_FIELDS, block[:, first - origin : end - origin], strict=True):
                        np.copyto(part.cells[field], values if columns is None else values[:, columns], where=lacking)
        return results

    def _block(self, history: History, stream: Stream, start: int, stop: int) -> Floats:
        """(field, row, channel)"""
        config, cursor = stream.config, stream.cursor
        key = config.id, start, stop, cursor.late_frames, cursor.late, cursor.revising
        with self._lock:
            if (block := self._blocks.get(key)) is not None:
                return block
        block = np.full((len(_FIELDS), stop - start, len(config.channels)), np.nan, np.float32)
        first = max(start, cursor.first, config.checkpoints_from)
        rerun = Rerun(history, partial(engine_of, self._models), stream, first)
        for outcome in rerun.until(stream, stop):
            if outcome.stop > (row := max(outcome.index, start)):
                for values, field in zip(block, _FIELDS, strict=True):
                    values[row - start : outcome.stop - start] = outcome.cells[field][row - outcome.index :]
        with self._lock:
            self._blocks[key] = block
        return block


def estimated_since(stream: Stream, start: int, stop: int) -> int:
    """The row from which a query of these rows has every estimate."""
    return start if stop - start <= SHORT_ROWS else stream.cursor.final - round(_RECENT_S * stream.config.rate_hz)


def _lacking(results: Results) -> Flags:
    found: Flags = (results.cells["health"] == OK) & np.isnan(results.cells["estimate"])
    return found
