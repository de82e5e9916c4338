"""The papers' two networks. Their graphs take and give standardised signals, as float32."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vsensor.engine.compiler import compiled, entry_point
from vsensor.engine.results import VIRTUAL, Flags, Floats, Integers, Outcome, Records
from vsensor.engine.wavelets import WINDOW, wavelet_maps
from vsensor.engine.window import Window
from vsensor.models.card import Card, Network

Graph = Callable[[Floats], Floats]
_ROWS_A_CALL = 8192  # Bounds a graph's memory.


class Request(NamedTuple):
    """For the rows from `first` on. `references` is (row, reference), with the network's history and look-ahead."""

    first: int
    references: Floats


class Cnn:
    """A network that is served. Its estimate takes the place of the filter's wherever all its references are good."""

    def __init__(self, card: Card, network: Network, graph: Graph) -> None:
        self._network, self.graph, self._rate_hz = network, graph, card.rate_hz
        self._target = card.names.index(network.target)
        self._references = np.array([card.names.index(name) for name in network.references])
        self._mean, self._std = card.scaling.mean[self._target], card.scaling.std[self._target]

    def estimate(self, steps: Sequence[tuple[Window, Outcome]]) -> None:
        """Put its estimates into the cells of several streams' steps."""
        history, lookahead = self._network.history, self._network.lookahead
        requests, waiting = [], []
        for window, outcome in steps:
            at, fed = outcome.index - window.start, np.empty(len(outcome.cells), bool)
            if _find_fed_rows(window, self._references, at - history, at + lookahead, outcome.findings, fed):
                read = window.signals[at - history : at + len(fed) + lookahead]
                requests.append(Request(outcome.index, read.take(self._references, axis=1)))
                waiting.append((fed, outcome.cells))
        estimates = predict(self._network, self.graph, self._rate_hz, requests)
        for predicted, (fed, cells) in zip(estimates, waiting, strict=True):
            _put_estimates(np.ascontiguousarray(predicted), self._mean, self._std, fed, self._target, cells)


def predict(network: Network, graph: Graph, rate_hz: float, requests: Sequence[Request]) -> list[Floats]:
    """Each request's estimates. Requests of one length share calls of the graph, which has a cost for each call."""
    by_length = defaultdict(list)
    for number, request in enumerate(requests):
        by_length[len(request.references)].append(number)
    found: dict[int, Floats] = {}
    for length, numbers in by_length.items():
        step = max(_ROWS_A_CALL // (length - network.history - network.lookahead), 1)
        for at in range(0, len(numbers), step):
            batch = numbers[at : at + step]
            references = np.array([requests[number].references for number in batch], np.float32)
            indexes = np.array([requests[number].first for number in batch])
            found.update(zip(batch, _predict(network, graph, rate_hz, references, indexes), strict=True))
    return [found[number] for number in range(len(requests))]


def _predict(network: Network, graph: Graph, rate_hz: float, references: Floats, indexes: Integers) -> Floats:
    """(request, row, reference) to (request, row)."""
    if network.wavelet is None:
        return graph(np.ascontiguousarray(references.transpose(0, 2, 1)[:, :, None]))[:, 0, 0]
    rows = references.shape[1] - network.history - network.lookahead
    # Windows begin at multiples of their length, so the first may begin before the request does.
    phases = (indexes % WINDOW)[:, None]
    needed = np.arange(0, rows + WINDOW - 1, WINDOW) < phases + rows
    requests, windows = np.nonzero(needed)
    starts = requests * references.shape[1] + network.history - phases[requests, 0] + windows * WINDOW
    outputs = np.empty((*needed.shape, WINDOW), np.float32)
    outputs[needed] = graph(wavelet_maps(network.wavelet, rate_hz, references.reshape(-1, 2), starts))
    return np.take_along_axis(outputs.reshape(len(indexes), -1), phases + np.arange(rows), axis=1)


def disagreement(network: Network, rate_hz: float, expected: Graph, found: Graph) -> float:
    """The largest difference on noise, as a share of the largest output. A GPU chooses its kernels by the size."""
    rng = np.random.default_rng(0)
    requests = [
        Request(index, rng.normal(size=(network.history + rows + network.lookahead, len(network.references))))
        for count, rows in ((1, 1), (32, 20), (3, 333))
        for index in range(count)
    ]
    right, given = (np.concatenate(predict(network, graph, rate_hz, requests)) for graph in (expected, found))
    return float(np.abs(given - right).max() / max(np.abs(right).max(), 1e-30))


@entry_point
@compiled
def _find_fed_rows(window: Window, references: Integers, oldest: int, newest: int, findings: Flags, fed: Flags) -> bool:
    """Set in which rows every reference is good, and say if there is one. The first reads `oldest` to `newest`."""
    any_fed = False
    for row in range(len(fed)):
        fed[row] = True
        for column in references:
            fed[row] &= window.last_unusable[column, newest + row] < oldest + row and not findings[row, column]
        any_fed |= fed[row]
    return any_fed


@entry_point
@compiled
def _put_estimates(predicted: Floats, mean: float, std: float, fed: Flags, column: int, cells: Records) -> None:
    for row in range(len(cells)):
        if fed[row]:
            cell, value = cells[row, column], predicted[row] * std + mean
            # The truth lies about the filter's estimate, so the network's distance from that is error too. This is
            # what widens the band when strong motion saturates the network.
            cell.sigma = np.hypot(cell.sigma, value - cell.estimate)
            cell.estimate = value
            cell.source = VIRTUAL
