"""The engine: samples in, labelled results out. Serving, `fill`, `evaluate` and training's scores all run it."""

from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vsensor.core.estimator import Estimates, Estimator
from vsensor.core.filters import Windows
from vsensor.core.health.labels import label, on_rails
from vsensor.core.health.scan import CONTEXT, GAP, UNSOUND, UNUSABLE
from vsensor.core.health.step import SUSPECTS, Verdicts
from vsensor.core.health.suspicion import Suspicion
from vsensor.core.health.vitals import Vitals
from vsensor.core.networks import Graph, predict
from vsensor.core.offsets import STEP, Memory, record
from vsensor.core.peaks import Peaks
from vsensor.core.windows import Extent, padded, some, tiled, window_sums
from vsensor.engine.results import ALERTS, CELL, Flags, Floats, Integers, Mode, Outcome
from vsensor.models.card import Card, Filters, Network

_SHORTEST_PIECE, _LONGEST_PIECE = 256, 2048
_STACK_ROWS = 8192  # Bounds the memory of one pass, however much is asked for at once.


@dataclass(frozen=True, slots=True)
class Override:
    """An operator's word on one channel. Its rows before `trusted_from` were disabled, so none is a reference."""

    column: int
    mode: Mode
    trusted_from: int = 0


@dataclass(slots=True)
class Block:
    """Rows from `index` on, with the model's history before and look-ahead after. NaN is a gap.

    Samples outside rows `first` to `end` are padding.
    """

    index: int
    samples: Floats
    overrides: Sequence[Override] = ()
    first: int = 0
    end: int = 2**62


@dataclass(slots=True)
class Track:
    """One stream's blocks, in order. A run sets `results`, one for each block, and advances `memory`."""

    blocks: Sequence[Block]
    memory: bytes = b""
    results: list[Outcome] = field(default_factory=list)
    unsolved: bool = False  # The run did not wait for a filter that this track needs, so the rest is void.


_Piece = tuple[Track, Block, Outcome, int]  # A block short enough for one pass, and where its results go.
_PENDING = np.empty((0, 0), CELL), np.empty((0, 0), np.uint8), np.empty((0, 0), bool)


def watched_history(filters: Filters) -> int:
    """The history that finding faults needs: a whole step with its windows, and each test's context."""
    return max(filters.history + STEP, CONTEXT)


class Engine:
    """How rows are cut into blocks, or batched with other streams, changes no result."""

    def __init__(self, card: Card, precisions: Floats, graphs: Sequence[Graph], watching: bool = True) -> None:
        """Training tries its candidates without `watching` for faults, since their thresholds come last."""
        self.card = card
        names = card.names
        self.estimator = Estimator(card.filters, np.isin(names, card.filters.references), precisions)
        self._peaks = Peaks(card.filters.laws)
        self._span = card.history + card.lookahead
        self._mean, self._std = np.array(card.scaling.mean), np.array(card.scaling.std)
        self._networks = [
            (network, graph, names.index(network.target), [names.index(name) for name in network.references])
            for network, graph in zip(card.networks, graphs, strict=True)
            if network.is_served
        ]
        self._watch, parts = None, {"estimator": self.estimator.fresh, "peaks": self._peaks.fresh}
        if watching:
            if card.history < watched_history(card.filters):
                raise ValueError("the history is too short to find faults with")
            vitals = Vitals(card.sensors, self._std, card.history, card.lookahead)
            self._watch = vitals, Suspicion(card, self.estimator.bank)
            parts |= {"vitals": vitals.fresh, "suspicion": self._watch[1].fresh}
        self._fresh = record(
            **parts, adrift=np.zeros(len(names), bool)
        )  # This layout is stored with each stream: docs/storage.md.

    def record_block(self, samples: Floats, disabled: Collection[int] = ()) -> Block:
        """A whole (time, channel) record, padded at both ends."""
        extended = padded(samples.astype(np.float32, copy=False), self.card.history, self.card.lookahead)
        return Block(0, extended, [Override(column, "virtual") for column in disabled], end=len(samples))

    def run_record(self, samples: Floats, disabled: Collection[int] = ()) -> Outcome:
        self.run([track := Track([self.record_block(samples, disabled)])])
        return track.results[0]

    def run(self, tracks: Sequence[Track], wait: bool = True) -> None:
        """Blocks of like size share one pass, and so one call of each graph.

        A set of failures that is new costs a solve. Without `wait`, its track is marked `unsolved` instead.
        """
        # A pass has a cost for each step of its longest piece, so short pieces of many tracks beat long ones of few.
        longest = min(max(_STACK_ROWS // max(len(tracks), 1), _SHORTEST_PIECE), _LONGEST_PIECE)
        queues = [queue for track in tracks if (queue := self._pieces(track, longest))]
        while queues:
            by_size: dict[int, list[_Piece]] = defaultdict(list)
            for queue in queues:
                by_size[(len(queue[0][1].samples) - self._span).bit_length()].append(queue.popleft())
            for pieces in by_size.values():
                step = _STACK_ROWS // (max(len(piece[1].samples) for piece in pieces) - self._span)
                for at in range(0, len(pieces), step):
                    self._pass(pieces[at : at + step], wait)
            queues = [queue for queue in queues if queue and not queue[0][0].unsolved]

    def _pieces(self, track: Track, longest: int) -> deque[_Piece]:
        pieces: deque[_Piece] = deque()
        for block in track.blocks:
            rows = len(block.samples) - self._span
            measured = block.samples[self.card.history : self.card.history + rows]
            results = Outcome(block.index, measured, *_PENDING, {})
            track.results.append(results)
            if rows <= longest:
                pieces.append((track, block, results, 0))
                continue
            results.cells, results.marks = np.empty(measured.shape, CELL), np.empty(measured.shape, np.uint8)
            results.flags = np.empty((rows, measured.shape[1] + len(ALERTS)), bool)
            for at in range(0, rows, longest):
                piece = replace(block, index=block.index + at, samples=block.samples[at:][: longest + self._span])
                pieces.append((track, piece, results, at))
        return pieces

    @np.errstate(over="ignore", invalid="ignore")
    def _pass(self, pieces: Sequence[_Piece], wait: bool) -> None:
        tracks, blocks, _, _ = zip(*pieces, strict=True)
        history, rows = self.card.history, max(len(block.samples) for block in blocks) - self._span
        samples = np.full((len(blocks), rows + self._span, len(self._mean)), np.nan, np.float32)
        for number, block in enumerate(blocks):
            samples[number, : len(block.samples)] = block.samples
        extent = Extent(*np.array([(b.index - history, len(b.samples), b.first, b.end) for b in blocks]).T)
        memory = np.frombuffer(bytearray().join([t.memory or self._fresh.tobytes() for t in tracks]), self._fresh.dtype)
        overrides = [(number, override) for number, block in enumerate(blocks) for override in block.overrides]
        disabled, trusted = np.zeros((2, len(blocks), len(self._mean)), bool)
        for number, override in overrides:
            if override.mode != "auto":
                (disabled if override.mode == "virtual" else trusted)[number, override.column] = True

        if self._watch:
            marks = self._watch[0](samples, extent, trusted, memory["vitals"])
        else:
            marks = np.isnan(samples) * np.uint8(GAP | UNUSABLE)
        bad = marks >= UNUSABLE
        for number, override in overrides:
            distrusted = None if override.mode == "virtual" else override.trusted_from - extent.start[number]
            if distrusted is None or (override.trusted_from and distrusted > 0):
                bad[number, :distrusted, override.column] = True
        mean, std = tiled(self._mean, rows + self._span), tiled(self._std, rows + self._span)
        windows = Windows(samples.reshape(-1, len(self._mean)))
        signals = windows.signals.reshape(samples.shape)
        signals -= mean
        signals /= std
        np.putmask(signals, unsound := marks & UNSOUND > 0, 0)
        if self._watch:
            verdicts = self._watch[1](windows, bad, marks, extent, trusted, memory["suspicion"], wait)
        else:
            verdicts = Verdicts(np.zeros((len(blocks), rows, len(self._mean) + len(ALERTS)), bool))
        if some(doubted := bad > unsound):
            signals[doubted] = 0

        estimates = self._estimate(windows, bad, extent, verdicts, memory, wait)
        values = (estimates.value * std[:rows] + mean[:rows]).astype(np.float32)
        sigmas = (np.sqrt(estimates.variance) * std[:rows]).astype(np.float32)
        if some(unknown := ~(estimates.known & np.isfinite(values) & np.isfinite(sigmas))):
            values[unknown] = sigmas[unknown] = np.nan
        samples, marks = samples[:, history : history + rows], marks[:, history : history + rows]
        on_rails(marks, samples, values, sigmas, extent.length - self._span, memory["adrift"])
        cells = label(marks, verdicts.flags[..., SUSPECTS], disabled, trusted, values, sigmas)

        packed = memory.tobytes()
        for number, (track, block, results, start) in enumerate(pieces):
            track.memory = packed[number * memory.itemsize : (number + 1) * memory.itemsize]
            count = len(block.samples) - self._span
            found = cells[number, :count], marks[number, :count], verdicts.flags[number, :count]
            if count == len(results.measured):
                results.cells, results.marks, results.flags = found
            else:  # As bytes, since fields are copied slowly.
                for whole, part in zip((results.cells, results.marks, results.flags), found, strict=True):
                    whole[start : start + count].view(np.uint8)[:] = part.view(np.uint8)
        for (number, row, column), reason in verdicts.reasons.items():
            pieces[number][2].reasons[blocks[number].index + row, column] = reason
        for number in (*estimates.unsolved, *verdicts.unsolved):
            tracks[number].unsolved = True

    def _estimate(
        self, windows: Windows, bad: Flags, extent: Extent, verdicts: Verdicts, memory: Memory, wait: bool
    ) -> Estimates:
        filters, length = self.card.filters, bad.shape[1]
        indexes, places = extent.start + self.card.history, np.arange(length - self._span)
        numbers = indexes[:, None] + places
        steps = np.where(places < extent.length[:, None] - self._span, numbers // STEP, -1)
        first, end = extent.first[:, None] + filters.history, extent.end[:, None] - filters.lookahead
        outside, rows = (numbers < first) | (numbers >= end), self._rows_of(filters, length)
        estimates = self.estimator(
            windows,
            rows,
            bad,
            steps,
            outside if some(outside) else None,
            verdicts,
            memory["estimator"],
            wait,
        )
        if columns := self._peaks.columns:
            swings = np.where(estimates.known[..., columns], estimates.swing[..., columns], 0)
            corrections = self._peaks(swings, indexes, extent.length - self._span, memory["peaks"])
            estimates.value[..., columns] += corrections
            estimates.variance[..., columns] += np.square(corrections / 2)  # Training has few peaks to learn from.
        signals = windows.signals.reshape(bad.shape)
        self._apply_networks(signals, bad, verdicts.flags[..., SUSPECTS], indexes, estimates)
        return estimates

    def _apply_networks(
        self, signals: Floats, bad: Flags, suspect: Flags, indexes: Integers, estimates: Estimates
    ) -> None:
        """Put each network's estimate in place of the filter's, wherever all its references are good."""
        for network, graph, target, references in self._networks:
            rows = self._rows_of(network, signals.shape[1])
            broken = np.logical_or.reduce([bad[:, rows, column] for column in references])
            fed = np.ones(suspect.shape[:2], bool)
            if some(broken):
                fed = ~window_sums(broken.T, network.history + 1 + network.lookahead).T
            if some(suspect):
                fed &= ~suspect[:, :, references].any(axis=2)
            if some(fed):
                predicted = predict(network, graph, self.card.rate_hz, signals[:, rows, references], indexes)
                # The truth lies about the linear estimate, so the network's distance from that is error too.
                # This is what widens the band when strong motion saturates the network.
                value = estimates.value[:, :, target]
                estimates.variance[:, :, target] += np.where(fed, np.square(predicted - value), 0)
                np.copyto(value, predicted, where=fed)
                estimates.known[:, :, target] |= fed

    def _rows_of(self, part: Filters | Network, length: int) -> slice:
        """The rows of a block that one part of the model reads."""
        return slice(self.card.history - part.history, length - self.card.lookahead + part.lookahead)
