"""The engine: samples in, labelled results out. Serving, `fill`, `evaluate` and training's scores all run it.

Each new row is checked at once. The result of a row comes `lookahead` rows later, from the filters, then from a
network if the model has one, and is then labelled. How the rows are cut into steps changes no result.
"""

import copy
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vsensor.engine import cnn, estimator
from vsensor.engine.fir import LANES, FilterBank
from vsensor.engine.labels import label
from vsensor.engine.monitor import Monitor, Reasons
from vsensor.engine.offsets import restart_offsets
from vsensor.engine.parameters import CONTEXT, INTERVAL, Parameters
from vsensor.engine.quality import GAP, UNUSABLE
from vsensor.engine.references import find_run, standardise
from vsensor.engine.results import CELL, Flags, Floats, Outcome, Override, Records
from vsensor.engine.signal_checks import check_signals
from vsensor.engine.state import State, Window
from vsensor.models.card import Card, Filters

PIECE_ROWS = 2048  # Longer inputs are cut, so that a step's arrays stay in the CPU's cache.


def least_history(filters: Filters) -> int:
    """The rows that finding faults needs before a result: a whole interval with its windows, and a check's context."""
    return max(filters.history + INTERVAL, CONTEXT)


class Unlabelled(NamedTuple):
    """A step's results as the filters left them."""

    state: State
    window: Window
    outcome: Outcome


class Engine:
    """One model, ready to run. All that belongs to a stream is in its `State`, so streams and threads may share it."""

    def __init__(self, card: Card, precisions: Floats, graphs: Sequence[cnn.Graph], finds_faults: bool = True) -> None:
        """Training tries its candidates without finding faults, since their thresholds are fitted last."""
        if finds_faults and card.history < least_history(card.filters):
            raise ValueError("the history is too short to find faults with")
        self.card, self._finds_faults = card, finds_faults
        self.bank = FilterBank(card.filters, np.isin(card.names, card.filters.references), precisions)
        self.parameters = Parameters.of(card, self.bank.handicaps(), self.bank.whole.shares)
        self._cnns = [
            cnn.Cnn(card, network, graph)
            for network, graph in zip(card.networks, graphs, strict=True)
            if network.is_served
        ]

    @cached_property
    def without_solving(self) -> "Engine":
        """The same engine, but a set of failures that is new raises `MustWait`, and leaves the state spoilt."""
        engine = copy.copy(self)
        engine.bank = self.bank.without_solving()
        return engine

    def start(self, first_row: int = 0, first_result: int | None = None, overrides: Sequence[Override] = ()) -> State:
        """A new stream's state. If its results begin later than its rows, it takes those from `state.next_row` on."""
        state = State.new(self.card, first_row, first_row if first_result is None else first_result)
        state.set_modes(overrides)
        return state

    def step(self, state: State, rows: Floats) -> Outcome:
        """Advance the state by the next (row, channel) samples, with NaN for a gap, and give the results now due."""
        if len(rows) > PIECE_ROWS:
            return Outcome.joined([self.step(state, piece) for piece in pieces(rows)])
        return self.finish([self.begin(state, rows)])[0]

    def end(self, state: State) -> Outcome:
        """The last results of a record that has no more rows."""
        state.stored.stream["end_row"] = state.next_row
        return self.step(state, np.full((self.card.lookahead, len(self.card.channels)), np.nan, np.float32))

    def run_record(self, samples: Floats, disabled: Collection[int] = ()) -> Outcome:
        state = self.start(overrides=[Override(column, "virtual") for column in disabled])
        return Outcome.joined([self.step(state, samples), self.end(state)])

    def warm_up(self) -> None:
        """Run every compiled loop and every graph once, so that no stream waits for that."""
        rows = self.card.history + self.card.lookahead + 2 * INTERVAL
        at_rest = np.tile(self.card.scaling.mean, (rows, 1))
        at_rest[-INTERVAL - self.card.lookahead - 2] = np.nan  # An interval with a gap is tested by other loops.
        self.run_record(at_rest)

    def begin(self, state: State, rows: Floats) -> Unlabelled:
        """The first half of `step`. Several streams' second halves, taken together, share the networks' calls."""
        window, index = self._take_in(state, rows), state.next_result
        count = max(state.next_row - self.card.lookahead - index, 0)
        due = slice(index - window.start, index - window.start + count)
        cells = np.empty((count, rows.shape[1]), CELL)
        findings = np.empty((count, len(state.stored.findings)), bool)
        reasons: Reasons = {}
        self._estimate(state, window, index, cells, findings, reasons)
        state.stored.stream["next_result"] = index + count
        return Unlabelled(
            state, window, Outcome(index, window.samples[due], cells, window.quality[due], findings, reasons)
        )

    def finish(self, steps: Sequence[Unlabelled]) -> list[Outcome]:
        for network in self._cnns:
            self._run_network(network, steps)
        for state, _, outcome in steps:
            label(state.stored.channels, outcome.measured, outcome.quality, outcome.findings, outcome.cells)
        return [step.outcome for step in steps]

    def _take_in(self, state: State, rows: Floats) -> Window:
        """Check the new rows, and move the delay line on."""
        kept, width = state.samples.shape
        samples = np.concatenate([state.samples, rows], dtype=np.float32)
        quality = np.empty(samples.shape, np.uint16)
        quality[:kept] = state.quality
        signals = np.zeros((len(samples) + LANES // width + 1, width), np.float32)
        window = Window(state.next_row - kept, samples, quality, signals)
        if self._finds_faults:
            check_signals(self.parameters, state.stored, window, kept)
        else:
            quality[kept:] = np.isnan(rows) * np.uint16(GAP | UNUSABLE)
        if len(rows):
            standardise(self.parameters, state.stored, window)
        state.samples[:] = samples[len(rows) :]
        state.quality[:] = quality[len(rows) :]
        state.stored.stream["next_row"] = window.start + len(samples)
        return window

    def _estimate(
        self, state: State, window: Window, index: int, cells: Records, findings: Flags, reasons: Reasons
    ) -> None:
        """Go through the rows in runs that share one filter. Between two runs, an interval may end."""
        parameters, stored = self.parameters, state.stored
        healthy = np.empty(len(stored.channels), bool)
        row, stop = index, index + len(cells)
        while row < stop:
            baselines = None
            if self._ends_interval(state, row):
                baselines = Monitor(self.card, parameters, self.bank).end_interval(state, window, row, reasons)
            end = find_run(parameters, stored, window, row, stop, healthy)
            references = (healthy & self.bank.references).tobytes()
            found = self.bank[references]
            if stored.stream["interval"][0] != row // INTERVAL:
                estimator.learn(parameters, stored, found, healthy, row)
            if baselines and self.card.filters.follow_steps:
                restart_offsets(stored, *baselines)

            run = slice(row - index, end - index)
            estimator.estimate(parameters, stored, window, found, healthy, row, state.fir_outputs, cells[run])
            findings[run] = stored.findings
            is_kept = row % INTERVAL == 0 or references == state.fir_references
            state.fir_references = references if is_kept else None
            row = end

    def _ends_interval(self, state: State, row: int) -> bool:
        """Whether an interval that can be judged lies just before the row: one whose windows have no padding."""
        if row % INTERVAL or not self._finds_faults:
            return False
        stream, filters = state.stored.stream[0], self.card.filters
        return bool(
            row - INTERVAL - filters.history >= stream["first_row"] and row + filters.lookahead <= stream["end_row"]
        )

    def _run_network(self, network: cnn.Cnn, steps: Sequence[Unlabelled]) -> None:
        requests, answered = [], []
        for state, window, outcome in steps:
            if (
                len(outcome.cells)
                and (fed := network.fed_rows(state.stored, window, outcome.index, outcome.findings)).any()
            ):
                requests.append(network.request(window, outcome.index, len(fed)))
                answered.append((fed, outcome.cells))
        estimates = cnn.predict(network.network, network.graph, self.card.rate_hz, requests)
        for predicted, (fed, cells) in zip(estimates, answered, strict=True):
            cnn.put_estimates(self.parameters.sensors, network.target, predicted, fed, cells)


def pieces(rows: Floats) -> Iterator[Floats]:
    return (rows[at : at + PIECE_ROWS] for at in range(0, len(rows), PIECE_ROWS))
