"""Which channels may be read, and their signals as the filters and networks read them."""

import numpy as np

from vsensor.engine.compiler import Record, compiled
from vsensor.engine.parameters import INTERVAL, Parameters
from vsensor.engine.quality import GAP, NOT_MOTION, UNUSABLE
from vsensor.engine.results import Flags
from vsensor.engine.state import Stored, Window

_LARGEST_SIGNAL = 1e25  # Leaves a filter's float32 sums room not to overflow.


@compiled
def standardise(parameters: Parameters, stored: Stored, window: Window) -> None:
    """Fill the window's `signals`, and make its padding as usable as the rows that it repeats."""
    stream, samples, quality, signals = stored.stream[0], window.samples, window.quality, window.signals
    means, scales = np.empty((2, len(parameters.sensors)))
    for column, sensor in enumerate(parameters.sensors):
        means[column] = sensor.mean
        scales[column] = 1 / sensor.std
    first, last = stream.first_row - window.start, stream.end_row - 1 - window.start
    for at in range(len(samples)):
        real = min(max(at, first), last)
        for column in range(len(means)):
            signal = (samples[real, column] - means[column]) * scales[column]
            signal = min(max(signal, -_LARGEST_SIGNAL), _LARGEST_SIGNAL)
            signals[at, column] = 0 if quality[real, column] & NOT_MOTION else signal
        if at != real:
            for column in range(len(means)):
                quality[at, column] = GAP | quality[real, column] & UNUSABLE


@compiled
def last_unusable(channel: Record, window: Window, column: int, first: int, last: int) -> int:
    """The last of the rows `first` to `last` in which a channel may not be read, or else the row before those."""
    if channel.disabled:
        return last
    for row in range(last, first - 1, -1):
        if window.quality[row - window.start, column] & UNUSABLE or 0 < channel.usable_from > row:
            return row
    return first - 1


@compiled
def find_run(parameters: Parameters, stored: Stored, window: Window, row: int, stop: int, healthy: Flags) -> int:
    """The end of the rows from `row` on that share one filter: they lie in one interval, with the same `healthy`.

    That is set to the channels which are not suspect, and usable throughout each of those rows' windows.
    """
    settings, stream = parameters.settings[0], stored.stream[0]
    history, lookahead = settings.fir_history, settings.fir_lookahead
    stop = min(stop, row - row % INTERVAL + INTERVAL)
    for edge in (stream.first_row + history, stream.end_row - lookahead):  # Where windows meet the padding.
        if row < edge:
            stop = min(stop, edge)
    for column, channel in enumerate(stored.channels):
        unusable = last_unusable(channel, window, column, row - history, row + lookahead)
        healthy[column] = unusable < row - history and not stored.findings[column]
        if channel.disabled or stored.findings[column]:
            continue
        for later in range(row + 1, stop):
            newest = later + lookahead
            if window.quality[newest - window.start, column] & UNUSABLE or 0 < channel.usable_from > newest:
                unusable = newest
            if (unusable < later - history) != healthy[column]:
                stop = later
                break
    return stop
