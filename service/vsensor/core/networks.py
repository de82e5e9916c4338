"""Feeding the papers' two networks. Their graphs take and give standardised signals, as float32."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vsensor.core.card import Network, Wavelet
from vsensor.core.results import Floats, Integers
from vsensor.core.wavelets import WINDOW, morse_bands

Graph = Callable[[Floats], Floats]
_MAPS_AT_ONCE = 64  # Keeps the transform's intermediate products in the CPU's cache.


def wavelet_maps(wavelet: Wavelet, rate_hz: float, references: Floats, blocks: Integers, starts: Integers) -> Floats:
    """The (window, WINDOW, 2 + band) inputs of `cwt-cnn`, for the windows at rows `starts` of `blocks`.

    references: (block, time, 2). The bands are those of the first.
    """
    bands = morse_bands(wavelet, rate_hz)
    segments = sliding_window_view(references[:, :, 0], bands.length, axis=1)
    maps = np.empty((len(starts), WINDOW, 2 + wavelet.bands), np.float32)
    maps[:, :, :2] = references[blocks[:, None], starts[:, None] + np.arange(WINDOW)]
    for at in range(0, len(starts), _MAPS_AT_ONCE):
        some = slice(at, at + _MAPS_AT_ONCE)
        maps[some, :, 2:] = bands(segments[blocks[some], starts[some] - wavelet.past])
    return maps


def predict(network: Network, graph: Graph, rate_hz: float, references: Floats, indexes: Integers) -> Floats:
    """(block, history + rows + lookahead, reference) to (block, rows), for blocks that begin at `indexes`."""
    if network.wavelet is None:
        return graph(np.ascontiguousarray(references.transpose(0, 2, 1)[:, :, None], np.float32))[:, 0, 0]
    rows = references.shape[1] - network.history - network.lookahead
    # Windows sit on the stream's row grid, so the first may begin before the block does.
    phases = (indexes % WINDOW)[:, None]
    needed = np.arange(0, rows + WINDOW - 1, WINDOW) < phases + rows
    blocks, windows = np.nonzero(needed)
    starts = network.history - phases[blocks, 0] + windows * WINDOW
    outputs = np.empty((*needed.shape, WINDOW), np.float32)
    outputs[needed] = graph(wavelet_maps(network.wavelet, rate_hz, references, blocks, starts))
    return np.take_along_axis(outputs.reshape(len(indexes), -1), phases + np.arange(rows), axis=1)
