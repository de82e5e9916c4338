"""The engine: samples in, labelled results out. Serving, `fill`, `evaluate` and training's scores all run it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from vsensor.core.card import Card, Linear, Network
from vsensor.core.linear import LinearModel
from vsensor.core.networks import Graph, predict
from vsensor.core.results import CELL, DISABLED, MEASURED, MISSING, OK, VIRTUAL, Flags, Floats, Mode, Results
from vsensor.core.windows import padded, window_sums

_PIECE_ROWS = 2048
_STACK_ROWS = 8192  # Bounds the memory of one pass, however much is asked for at once.


@dataclass(frozen=True, slots=True)
class Override:
    """An operator's word on one channel. Its rows before `trusted_from` were disabled, so none is a reference."""

    column: int
    mode: Mode
    trusted_from: int = 0


@dataclass(slots=True)
class Block:
    """Rows from `index` on, with the model's history before and look-ahead after. NaN is a gap."""

    index: int
    samples: Floats
    overrides: Sequence[Override] = ()


class Engine:
    """A row's result depends on its window alone, so how rows are cut or batched cannot change it."""

    def __init__(self, card: Card, grams: Floats, graphs: Sequence[Graph]) -> None:
        self.card = card
        names = card.names
        self._span = card.history + card.lookahead
        self._mean, self._std = np.array(card.scaling.mean), np.array(card.scaling.std)
        self._linear = LinearModel(card.linear, np.isin(names, card.linear.references), grams)
        self._networks = [
            (network, graph, names.index(network.target), [names.index(name) for name in network.references])
            for network, graph in zip(card.networks, graphs, strict=True)
            if network.is_served
        ]

    def run_record(self, samples: Floats, disabled: Collection[int] = ()) -> Results:
        """Results for every row of a whole (time, channel) record, whose two ends are padded."""
        extended = padded(samples.astype(np.float32, copy=False), self.card.history, self.card.lookahead)
        return self.run([Block(0, extended, [Override(column, "virtual") for column in disabled])])[0]

    def run(self, blocks: Sequence[Block]) -> list[Results]:
        """Each block's results. Blocks of like size share one pass, and so one call of each graph."""
        span, history = self._span, self.card.history
        by_size: dict[int, list[tuple[Block, NDArray[np.void]]]] = defaultdict(list)
        results = []
        for block in blocks:
            rows = len(block.samples) - span
            cells = np.empty((rows, len(self._mean)), CELL)
            results.append(Results(block.index, block.samples[history : history + rows], cells))
            if rows <= _PIECE_ROWS:
                by_size[rows.bit_length()].append((block, cells))
                continue
            for at in range(0, rows, _PIECE_ROWS):
                piece = replace(block, index=block.index + at, samples=block.samples[at:][: _PIECE_ROWS + span])
                by_size[(len(piece.samples) - span).bit_length()].append((piece, cells[at : at + _PIECE_ROWS]))
        for bits, pieces in by_size.items():
            step = max(_STACK_ROWS >> bits, 1)
            for at in range(0, len(pieces), step):
                stack = pieces[at : at + step]
                for (_, cells), found in zip(stack, self._pass([piece for piece, _ in stack]), strict=True):
                    cells.view(np.uint8)[:] = found[: len(cells)].view(np.uint8)
        return results

    @np.errstate(over="ignore", invalid="ignore")
    def _pass(self, blocks: Sequence[Block]) -> NDArray[np.void]:
        history, length = self.card.history, max(len(block.samples) for block in blocks)
        samples = np.array(
            [b.samples if len(b.samples) == length else padded(b.samples, 0, length - len(b.samples)) for b in blocks]
        )
        bad = np.isnan(samples)
        present = ~bad[:, history : length - self.card.lookahead]
        for number, block in enumerate(blocks):
            for override in block.overrides:
                if override.mode == "virtual":
                    bad[number, :, override.column] = True
                elif override.trusted_from:
                    bad[number, : max(override.trusted_from - block.index + history, 0), override.column] = True

        signals = (samples - self._mean) / self._std
        signals[bad] = 0
        estimate, variance, known = self._estimate(signals, bad, blocks)
        values = (estimate * self._std + self._mean).astype(np.float32)
        sigmas = (np.sqrt(variance) * self._std).astype(np.float32)
        known &= np.isfinite(values) & np.isfinite(sigmas)
        values[~known] = sigmas[~known] = np.nan

        cells = np.empty(values.shape, CELL)
        cells["estimate"], cells["sigma"] = values, sigmas
        fallback = np.where(known, np.uint8(VIRTUAL), np.uint8(MISSING))
        cells["source"] = np.where(present, np.uint8(MEASURED), fallback)
        cells["health"] = np.where(present, np.uint8(OK), np.uint8(MISSING))
        for number, block in enumerate(blocks):
            for override in block.overrides:
                at = np.s_[number, :, override.column]
                if override.mode == "virtual":
                    cells["source"][at], cells["health"][at] = fallback[at], DISABLED
                elif override.mode == "measured":
                    cells["source"][at] = np.where(present[at], MEASURED, MISSING)
        return cells

    def _estimate(self, signals: Floats, bad: Flags, blocks: Sequence[Block]) -> tuple[Floats, Floats, Flags]:
        rows = self._rows_of(self.card.linear, signals.shape[1])
        estimate, variance, known = self._linear(signals[:, rows], bad[:, rows])
        indexes = np.array([block.index for block in blocks])
        for network, graph, target, references in self._networks:
            rows = self._rows_of(network, signals.shape[1])
            broken = np.logical_or.reduce([bad[:, rows, column] for column in references])
            fed = ~window_sums(broken.T, network.history + 1 + network.lookahead).T
            if fed.any():
                predicted = predict(network, graph, self.card.rate_hz, signals[:, rows, references], indexes)
                # The truth lies about the linear estimate, so the network's distance from that is error too.
                # This is what widens the band when strong motion saturates the network.
                variance[:, :, target] += np.where(fed, np.square(predicted - estimate[:, :, target]), 0)
                np.copyto(estimate[:, :, target], predicted, where=fed)
                known[:, :, target] |= fed
        return estimate, variance, known

    def _rows_of(self, part: Linear | Network, length: int) -> slice:
        """The rows of a block that one part of the model reads."""
        return slice(self.card.history - part.history, length - self.card.lookahead + part.lookahead)
