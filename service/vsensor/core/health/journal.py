"""Changes of health and alerts, with their reasons, and no flood from one that keeps changing."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from vsensor.core.health.scan import ABSURD, HELD, HIGH, LOW
from vsensor.engine.results import ALERTS, DISABLED, HEALTHS, MISSING, OK, SUSPECT, Outcome
from vsensor.models.card import Card

_STEADY_MINUTES = 5
_FREE_CHANGES = 4
_ALERT_STATES = np.array(["clear", "raised"], dtype=object)


class Entry(NamedTuple):
    """A change from row `row` on. `kind` is "health" or an alert, which has no channel."""

    row: int
    kind: str
    channel: str | None
    old: str
    new: str
    reason: str


@dataclass(slots=True)
class Episode:
    """A run of changes with no steady stretch between them. `row` and `reason` are those of the last."""

    column: int
    logged: int  # The state that the log ends on.
    row: int = 0
    reason: str = ""
    changes: int = 0
    unlogged: int = 0
    kinds: int = 0  # A bit for each state that was logged.


@dataclass(frozen=True, slots=True)
class Journal:
    """`states` has each channel's health in the last row, then 1 or 0 for each alert."""

    states: list[int]
    episodes: list[Episode] = field(default_factory=list)

    @classmethod
    def new(cls, channels: int) -> "Journal":
        return cls([OK] * channels + [0] * len(ALERTS))

    @property
    def alerts(self) -> list[str]:
        return [name for name, raised in zip(ALERTS, self.states[-len(ALERTS) :], strict=True) if raised]

    @property
    def recent_alerts(self) -> list[str]:
        """With those that have cleared and not been steady since: an alert may last only seconds."""
        lately = {episode.column - len(self.states) for episode in self.episodes}
        return [name for at, name in enumerate(ALERTS, -len(ALERTS)) if self.states[at] or at in lately]

    def after(self, outcome: Outcome, card: Card) -> tuple["Journal", list[Entry]]:
        """The journal at the end of the next rows, and what they add to the log."""
        health, alerts = outcome.cells["health"], outcome.flags[:, -len(ALERTS) :]
        steady, last = _STEADY_MINUTES * 60 * card.rate_hz, bytes(self.states)
        unchanged = last[: -len(ALERTS)] * len(health), last[-len(ALERTS) :] * len(health)
        # The first episode is the stalest.
        waiting = not self.episodes or outcome.stop - 1 - self.episodes[0].row < steady
        if waiting and (health.tobytes(), alerts.tobytes()) == unchanged:
            return self, []
        states = np.concatenate([health, alerts], axis=1)
        writer = _Writer(self, card)
        for at, column in np.argwhere(states != np.vstack([self.states, states[:-1]])).tolist():
            writer.settle(outcome.index + at - steady)
            writer.change(outcome, at, column, int(states[at, column]))
        writer.settle(outcome.stop - 1 - steady)
        return Journal(writer.states, list(writer.episodes.values())), writer.entries

    def held_back(self, card: Card) -> list[Entry]:
        """What is not logged yet, for a record that has ended."""
        writer = _Writer(self, card)
        writer.settle(np.inf)
        return writer.entries


class _Writer:
    def __init__(self, journal: Journal, card: Card) -> None:
        self._card, self.states = card, journal.states.copy()
        self.episodes = {episode.column: replace(episode) for episode in journal.episodes}  # The stalest first.
        self.entries: list[Entry] = []

    def change(self, outcome: Outcome, at: int, column: int, new: int) -> None:
        old, self.states[column] = self.states[column], new
        episode = self.episodes[column] = self.episodes.pop(column, Episode(column, old))
        episode.row, episode.reason = outcome.index + at, _reason(outcome, self._card, at, column, new)
        episode.changes += 1
        if DISABLED in (old, new) or episode.changes <= _FREE_CHANGES or not episode.kinds >> new & 1:
            self._log(episode)
        elif episode.changes == _FREE_CHANGES + 1:
            self._log(episode, f"It keeps changing: the log waits until it is steady for {_STEADY_MINUTES} minutes.")
        else:
            episode.unlogged += 1

    def settle(self, until: float) -> None:
        """End the episodes that have had no change after a row."""
        while self.episodes and (episode := next(iter(self.episodes.values()))).row <= until:
            del self.episodes[episode.column]
            if episode.unlogged:
                self._log(episode, f"This was the last of {episode.changes} changes.")

    def _log(self, episode: Episode, *notes: str) -> None:
        column, new, channels = episode.column, self.states[episode.column], self._card.channels
        if column < len(channels):
            kind, channel, names = "health", channels[column].name, HEALTHS
        else:
            kind, channel, names = ALERTS[column - len(channels)], None, _ALERT_STATES
        reason = " ".join([episode.reason, *notes])
        self.entries.append(Entry(episode.row, kind, channel, names[episode.logged], names[new], reason))
        episode.logged, episode.kinds, episode.unlogged = new, episode.kinds | 1 << new, 0


def _reason(outcome: Outcome, card: Card, at: int, column: int, new: int) -> str:
    verdict = outcome.reasons.get((outcome.index + at, column))
    if column >= len(card.channels):
        return verdict or "It no longer holds."
    if new in (MISSING, DISABLED):
        return "Its samples are null or have stopped coming." if new == MISSING else "An operator set it to virtual."
    if new == OK:
        return verdict or "Its samples are being used again."
    marks, valid = outcome.marks[at, column], card.sensors[column].valid
    value = outcome.measured[at, column]
    shown = f"{value:.7g} {card.channels[column].unit}".strip()
    if marks & ABSURD and valid and not valid[0] <= value <= valid[1]:
        reason = f"It reads {shown}, outside its declared range of {valid[0]:.7g} to {valid[1]:.7g}."
    elif marks & ABSURD:
        reason = f"It reads {value:.7g}, a logger's marker for no reading."
    elif marks & (HIGH | LOW):
        reason = f"Its peaks are cut off at {shown}."
    elif marks & HELD:
        reason = f"It stays at exactly {shown} although the structure was moving."
    elif outcome.flags[at, column]:
        return verdict or "It has not yet agreed with its neighbours again."
    else:
        return f"It jumped to {shown} in one row, which no motion could do."
    return f"{reason} An operator set it to measured, so it is not replaced." if new == SUSPECT else reason
