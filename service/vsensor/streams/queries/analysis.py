"""One channel's spectrum and scalogram over a range of time."""

from typing import Any

import numpy as np

from vsensor.analysis import spectra
from vsensor.engine.results import OUT_OF_RANGE, SOURCES, Results
from vsensor.errors import TooLarge
from vsensor.storage.records import Stream
from vsensor.streams.queries.estimates import Estimates
from vsensor.streams.queries.series import Columns, rows_between

MAX_ROWS, _DEFAULT_ROWS, _FEWEST_ROWS = 65_536, 4096, 16


def spectrum(estimates: Estimates, stream: Stream, channel: str, from_ms: float | None, to_ms: float | None) -> Columns:
    if (results := _results(estimates, stream, channel, from_ms, to_ms)) is None:
        return {}
    sent = np.where(results.cells["health"] == OUT_OF_RANGE, np.nan, results.measured)
    frequencies, densities = spectra.spectrum(np.hstack([sent, results.cells["estimate"]]).T, stream.config.rate_hz)
    return {"frequency": frequencies, "measured": densities[0], "estimate": densities[1]}


def scalogram(
    estimates: Estimates, stream: Stream, channel: str, from_ms: float | None, to_ms: float | None, max_points: int
) -> dict[str, Any]:
    if (results := _results(estimates, stream, channel, from_ms, to_ms)) is None:
        return {"frequency": [], "time": [], "source": [], "amplitude": []}
    firsts = np.arange(0, len(results.cells), -(-len(results.cells) // max_points))
    frequencies, amplitudes = spectra.scalogram(results.value[:, 0], stream.config.rate_hz, firsts)
    return {
        "frequency": frequencies,
        "time": stream.config.times_ms(results.index + firsts),
        "source": SOURCES[np.minimum.reduceat(results.cells["source"][:, 0], firsts)].tolist(),
        "amplitude": np.ascontiguousarray(amplitudes.clip(max=np.finfo(np.float32).max), np.float32),
    }


def _results(
    estimates: Estimates, stream: Stream, channel: str, from_ms: float | None, to_ms: float | None
) -> Results | None:
    column, (start, stop) = stream.config.column(channel), rows_between(stream, stream.cursor.first, from_ms, to_ms)
    if from_ms is None:
        start = max(start, stop - _DEFAULT_ROWS)
    if stop - start > MAX_ROWS:
        raise TooLarge(f"The range has more than {MAX_ROWS:,} rows. Narrow it.", "too_large")
    return estimates.results(stream, start, stop, (column,)) if stop - start >= _FEWEST_ROWS else None
