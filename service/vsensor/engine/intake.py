"""Taking in new rows: they are checked, standardised, and moved into the delay line."""

import math

import numpy as np

from vsensor.engine.compiler import Handle, allocating, compiled, entry_point
from vsensor.engine.fir import LANES
from vsensor.engine.parameters import Parameters
from vsensor.engine.quality import GAP, NOT_MOTION, UNUSABLE
from vsensor.engine.results import Floats, Records
from vsensor.engine.signal_checks import check_signals
from vsensor.engine.state import Stored
from vsensor.engine.window import Window

_LARGEST_SIGNAL = np.float32(1e15)  # Its square leaves room in a float32.


@entry_point
@allocating
def take_in(bound: Handle, rows: Floats) -> Window:
    parameters, stored, _, _ = bound.content
    stream, (kept, width) = stored.stream[0], stored.samples.shape
    length = kept + len(rows)
    window = Window(
        stream.next_row - kept,
        np.empty((length, width), np.float32),
        np.zeros((length, width), np.uint16),
        np.zeros((length + LANES // width + 1, width), np.float32),
        np.empty((width, length), np.float32),
        np.empty((width, length), np.int32),
    )
    _copy(stored.samples, window.samples[:kept])
    _copy(stored.quality, window.quality[:kept])
    _copy(rows, window.samples[kept:])
    if parameters.settings[0].finds_faults:
        check_signals(parameters, stored, window, kept, np.empty((width, len(rows)), np.float32))
    else:
        for at in range(kept, length):
            for column in range(width):
                window.quality[at, column] = GAP | UNUSABLE if math.isnan(window.samples[at, column]) else 0
    if len(rows):
        _standardise(parameters, stored, window)
    _copy(window.samples[len(rows) :], stored.samples)
    _copy(window.quality[len(rows) :], stored.quality)
    stream.next_row += len(rows)
    return window


@compiled
def _standardise(parameters: Parameters, stored: Stored, window: Window) -> None:
    """Fill the window's other arrays. Padding takes the signals of the nearest real row, and is as usable."""
    stream, length = stored.stream[0], len(window.samples)
    first, end = max(stream.first_row - window.start, 0), min(stream.end_row - window.start, length)
    for column, channel in enumerate(stored.channels):
        samples, quality = window.samples[first:end, column], window.quality[first:end, column]
        series, last_unusable = window.series[column], window.last_unusable[column]
        mean, scale = parameters.sensors[column].mean, 1 / parameters.sensors[column].std
        usable_from = channel.usable_from - window.start if channel.usable_from else 0
        if channel.disabled:
            usable_from = length

        real_series, real_last, last = series[first:end], last_unusable[first:end], -1
        for at in range(len(samples)):
            signal = np.float32(0 if quality[at] & NOT_MOTION else (samples[at] - mean) * scale)
            real_series[at] = signal if abs(signal) < _LARGEST_SIGNAL else _LARGEST_SIGNAL
            if quality[at] & UNUSABLE or first + at < usable_from:
                last = first + at
            real_last[at] = last
        for at in range(first):
            series[at] = series[first]
            last_unusable[at] = at if last_unusable[first] == first else -1
        for at in range(end, length):
            series[at] = series[end - 1]
            last_unusable[at] = at if last == end - 1 else last

        signals = window.signals[:, column]
        for at in range(length):
            signals[at] = series[at]


@compiled
def _copy(source: Records, target: Records) -> None:
    """Numba's own assignment of slices is slow to compile, and to run."""
    flat_source, flat_target = source.reshape(-1), target.reshape(-1)
    for at in range(len(flat_source)):
        flat_target[at] = flat_source[at]
