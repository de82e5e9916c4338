"""The engine: samples in, labelled results out. Serving, `fill`, `evaluate` and training's scores all run it.

Each new row is checked at once. The result of a row comes `lookahead` rows later, from the filters, then from a
network if the model has one, and is then labelled. How the rows are cut into steps changes no result.
"""

import copy
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vsensor.engine import loop
from vsensor.engine.cnn import Cnn, Graph
from vsensor.engine.compiler import Handle
from vsensor.engine.fir import Filter, FilterBank
from vsensor.engine.intake import take_in
from vsensor.engine.isolation import Isolation
from vsensor.engine.labels import label
from vsensor.engine.parameters import CONTEXT, INTERVAL, Parameters
from vsensor.engine.reasons import reasons_for_changes
from vsensor.engine.results import CELL, Floats, Outcome, Override
from vsensor.engine.state import State
from vsensor.engine.window import Window
from vsensor.models.card import Card, Filters

PIECE_ROWS = 1024  # Longer inputs are cut, so that a step's arrays stay in the CPU's cache.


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

    def __init__(self, card: Card, precisions: Floats, graphs: Sequence[Graph], finds_faults: bool = True) -> None:
        """Training tries its candidates without finding faults, since their thresholds are fitted last."""
        if finds_faults and card.history < least_history(card.filters):
            raise ValueError("the history is too short to find faults with")
        self.card = card
        self.bank = FilterBank(card.filters, np.isin(card.names, card.filters.references), precisions)
        self.parameters = Parameters.of(card, finds_faults, self.bank.handicaps(), self.bank.whole.shares)
        networks = zip(card.networks, graphs, strict=True)
        self._cnns = [Cnn(card, network, graph) for network, graph in networks if network.is_served]

    @cached_property
    def without_solving(self) -> Engine:
        """The same engine, but a set of failures that is new raises `MustWait`, and the state must be thrown away."""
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
        return self.step(state, np.full((self.card.lookahead, len(self.card.channels)), np.nan))

    def run_record(self, samples: Floats, disabled: Collection[int] = ()) -> Outcome:
        state = self.start(overrides=[Override(column, "virtual") for column in disabled])
        return Outcome.joined([self.step(state, samples), self.end(state)])

    def warm_up(self) -> None:
        """Compile every loop and run every graph once, so that no stream waits for that."""
        state = self.start()
        at_rest = np.tile(self.card.scaling.mean, (self.card.lookahead + INTERVAL, 1))
        step = self.begin(state, at_rest)
        self.finish([step])
        Isolation(self.card, self.parameters, self.bank, state, step.window).warm_up()

    def begin(self, state: State, rows: Floats) -> Unlabelled:
        """The first half of `step`. Several streams' second halves, taken together, share the networks' calls."""
        stored, index = state.stored, state.next_result
        if rows.shape[1:] != stored.channels.shape:  # The compiled loops check no bounds.
            raise ValueError(f"the model has {len(stored.channels)} channels, and the rows' shape is {rows.shape}")
        bound = state.bound or self._bind(state, self.bank.whole)
        window = take_in(bound, np.array(rows, np.float32, order="C"))
        at = index - window.start
        count = max(len(window.samples) - self.card.lookahead - at, 0)
        cells = np.empty((count, len(stored.channels)), CELL)
        findings = np.empty((count, len(stored.findings)), bool)
        outcome = Outcome(index, window.samples[at : at + count], cells, window.quality[at : at + count], findings, {})

        while True:
            before = stored.findings.tobytes()
            need = loop.advance(bound, window, index, cells, findings)
            if need == loop.DONE:
                return Unlabelled(state, window, outcome)
            if need == loop.NEEDS_FILTER:
                bound = self._bind(state, self.bank[state.scratch.references.tobytes()])
                continue
            fault = None
            if need == loop.NEEDS_ISOLATION:
                fault = Isolation(self.card, self.parameters, self.bank, state, window).run(
                    state.filter or self.bank.whole
                )
            outcome.reasons |= reasons_for_changes(self.card, state, before, fault)

    def finish(self, steps: Sequence[Unlabelled]) -> list[Outcome]:
        for cnn in self._cnns:
            cnn.estimate([(window, outcome) for _, window, outcome in steps])
        for state, _, outcome in steps:
            label(state.stored.channels, outcome.measured, outcome.quality, outcome.findings, outcome.cells)
        return [step.outcome for step in steps]

    def _bind(self, state: State, found: Filter) -> Handle:
        state.filter, state.bound = found, loop.bind(self.parameters, state.stored, state.scratch, found)
        return state.bound


def pieces(rows: Floats) -> Iterator[Floats]:
    return (rows[at : at + PIECE_ROWS] for at in range(0, len(rows), PIECE_ROWS))
