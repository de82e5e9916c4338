"""Faults to put into healthy signals, and the log that results."""

import numpy as np
from hypothesis import strategies as st

from vsensor.engine.events import Journal
from vsensor.engine.results import HEALTHS

# Each takes a channel's rows from the fault's first on, and its healthy mean and standard deviation.
FAULTS = {
    "missing": lambda x, mean, std: np.nan,
    "stuck": lambda x, mean, std: x[0],
    "clipped": lambda x, mean, std: x.clip(mean - 1.5 * std, mean + 1.5 * std),
    "overload": lambda x, mean, std: 9.9e37,
    "marker": lambda x, mean, std: np.where(np.arange(len(x)) % 50 < 3, -1_000_000, x),
    "jump": lambda x, mean, std: x + 3000 * std * (np.arange(len(x)) % 70 < 9),
    "gain": lambda x, mean, std: mean + 0.4 * (x - mean),
    "polarity": lambda x, mean, std: 2 * mean - x,
    "bias": lambda x, mean, std: x + 2 * std,
    "drift": lambda x, mean, std: x + std * np.arange(len(x)) / 500,
    "noise": lambda x, mean, std: x + std * np.random.default_rng(0).normal(size=len(x)),
    "loose": lambda x, mean, std: np.roll(x, 3),
    "blow": lambda x, mean, std: x + 300 * (x - mean) * 0.98 ** np.arange(len(x)),
}
HARMS = st.lists(
    st.tuples(st.sampled_from(list(FAULTS)), st.integers(0, 3), st.integers(0, 2000), st.integers(1, 1200)),
    min_size=1,
    max_size=3,
)


def harmed(healthy, harms):
    """`harms` lists each fault's name, column, first row and length."""
    samples = healthy.copy()
    for fault, column, start, length in harms:
        rows = np.s_[start : start + length, column]
        samples[rows] = FAULTS[fault](healthy[rows], healthy[:, column].mean(), healthy[:, column].std())
    return samples


def events(engine, *outcomes):
    journal, log = Journal.new(len(engine.card.channels)), []
    for outcome in outcomes:
        journal, entries = journal.after(outcome, engine.card)
        log += entries
    return log


def health(outcome):
    return HEALTHS[outcome.cells["health"]]
