"""Feeding the papers' two networks. Their graphs take and give standardised signals, as float32."""

from collections.abc import Callable

import numpy as np

from vsensor.core.filters import windows_of
from vsensor.engine.results import Floats, Integers
from vsensor.engine.wavelets import WINDOW, morse_bands
from vsensor.models.card import Network, Wavelet

Graph = Callable[[Floats], Floats]
_MAPS_AT_ONCE = 32  # Keeps the transform's intermediate products in the CPU's cache.


def wavelet_maps(wavelet: Wavelet, rate_hz: float, references: Floats, blocks: Integers, starts: Integers) -> Floats:
    """The (window, WINDOW, 2 + band) inputs of `cwt-cnn`, for the windows at rows `starts` of `blocks`.

    references: (block, time, 2). The bands are those of the first.
    """
    bands = morse_bands(wavelet, rate_hz)
    first, length = np.ascontiguousarray(references[:, :, 0], np.float32).reshape(-1, 1), references.shape[1]
    segments, places = windows_of(first, bands.length), blocks * length + starts
    maps = np.empty((len(starts), WINDOW, 2 + wavelet.bands), np.float32)
    maps[:, :, :2] = references.reshape(-1, 2).take(places[:, None] + np.arange(WINDOW), 0)
    for at in range(0, len(starts), _MAPS_AT_ONCE):
        some = slice(at, at + _MAPS_AT_ONCE)
        maps[some, :, 2:] = bands(segments[places[some] - wavelet.past])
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


def disagreement(network: Network, rate_hz: float, expected: Graph, found: Graph) -> float:
    """The largest difference on noise, as a share of the largest output. A GPU chooses its kernels by the size."""
    rng, outputs = np.random.default_rng(0), []
    for blocks, rows in ((1, 1), (32, 20), (3, 333)):
        references = rng.normal(size=(blocks, network.history + rows + network.lookahead, len(network.references)))
        both = [predict(network, graph, rate_hz, references, np.arange(blocks)) for graph in (expected, found)]
        outputs.append(np.reshape(both, (2, -1)))
    right, given = np.hstack(outputs)
    return float(np.abs(given - right).max() / max(np.abs(right).max(), 1e-30))
