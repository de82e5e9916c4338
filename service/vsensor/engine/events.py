"""The event log: when each fault or alert began and ended, and why.

A fault that keeps coming back is one episode. Its start is logged at once, and its end once it has stayed away for
clearly longer than it did in between. A spell is one unbroken run of rows with the fault.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from vsensor.engine.quality import FLATLINE, INVALID, NOT_CLIPPING, ON_RAIL
from vsensor.engine.results import ALERTS, CLIPPED, DISABLED, HEALTHS, MISSING, OK, STUCK, SUSPECT, Outcome
from vsensor.models.card import Card

_MEMORY_S = 300  # A fault that comes back after longer than this is a new one.
_CHANGES_LOGGED = 4  # A fault's third spell makes it intermittent.
_CLEARLY_LONGER, _LEAST_ROWS = 4, 64
_CLEAR, _RAISED = 0, 1


class Entry(NamedTuple):
    """A change from the row `row` on. `kind` is "health" or an alert, which has no channel."""

    row: int
    kind: str
    channel: str | None
    old: str
    new: str
    reason: str
    start: int | None = None  # If this ends an episode: its first row, and its number of spells.
    spells: int | None = None


@dataclass(slots=True)
class Episode:
    """One kind of fault of one channel, or one alert. It is remembered for a while after its end is logged."""

    column: int
    fault: int
    start: int | None  # Unknown for one that release 0.1.0 began.
    changed: int  # The row at which a spell last began or ended.
    spells: int = 0
    changes: int = 0  # With those of the episodes just before it.
    longest_spell: int = 0
    longest_pause: int = 0
    is_open: bool = False  # Its start is logged, and its end is not.
    is_intermittent: bool = False
    recovery: str = ""  # Why the last spell ended.


@dataclass(frozen=True, slots=True)
class Journal:
    """What the log must remember. `states` has each channel's health in the last row, then 1 or 0 for each alert."""

    states: list[int]
    episodes: list[Episode] = field(default_factory=list)
    quiet_until: int | None = None  # Before this row, only a change of state can change an episode.

    @classmethod
    def new(cls, channels: int) -> Journal:
        return cls([OK] * channels + [_CLEAR] * len(ALERTS))

    @property
    def alerts(self) -> list[str]:
        return [name for name, raised in zip(ALERTS, self.states[-len(ALERTS) :], strict=True) if raised]

    @property
    def recent_alerts(self) -> list[str]:
        """With those that have cleared lately: an alert may last only seconds."""
        columns = {episode.column for episode in self.episodes}
        return [name for column, name in enumerate(ALERTS, len(self.states) - len(ALERTS)) if column in columns]

    def condition(self, column: int) -> int:
        """A channel's lasting health: its fault, even between two spells. Of several, the one with the highest code."""
        if self.states[column] == DISABLED:
            return DISABLED
        return max((each.fault for each in self.episodes if each.column == column and each.is_open), default=OK)

    def after(self, outcome: Outcome, card: Card) -> tuple[Journal, list[Entry]]:
        """The journal at the end of the next rows, and what they add to the log."""
        states = np.concatenate([outcome.cells["health"], outcome.findings[:, -len(ALERTS) :]], axis=1)
        is_unchanged = states.tobytes() == bytes(self.states) * len(states)
        is_quiet = self.quiet_until is None or outcome.stop <= self.quiet_until
        is_clipping = any(episode.fault == CLIPPED and episode.is_open for episode in self.episodes)
        if is_unchanged and is_quiet and not (is_clipping and (outcome.quality & NOT_CLIPPING).any()):
            return self, []

        telling = states != np.vstack([self.states, states[:-1]])
        telling[:, : -len(ALERTS)] |= outcome.quality & NOT_CLIPPING > 0
        writer = _Writer(self, card)
        for at, column in np.argwhere(telling).tolist():
            writer.wait_until(outcome.index + at)
            writer.change(outcome, at, column, int(states[at, column]))
        writer.wait_until(outcome.stop)
        return writer.journal(), writer.entries

    def last_entries(self, card: Card) -> list[Entry]:
        """For a record that has no more rows: the end of each episode that is between two spells."""
        writer = _Writer(self, card)
        for episode in sorted(writer.episodes.values(), key=lambda episode: episode.changed):
            if episode.is_open and not writer.is_in_spell(episode):
                writer.close(episode)
        return writer.entries


class _Writer:
    def __init__(self, journal: Journal, card: Card) -> None:
        self._card, self._states = card, journal.states.copy()
        self._memory_rows = math.ceil(_MEMORY_S * card.rate_hz)
        self._quiet_until = math.inf if journal.quiet_until is None else journal.quiet_until
        self.episodes = {(episode.column, episode.fault): replace(episode) for episode in journal.episodes}
        self.entries: list[Entry] = []

    def journal(self) -> Journal:
        quiet_until = None if self._quiet_until == math.inf else int(self._quiet_until)
        return Journal(self._states, list(self.episodes.values()), quiet_until)

    def is_in_spell(self, episode: Episode) -> bool:
        return self._states[episode.column] == episode.fault

    def change(self, outcome: Outcome, at: int, column: int, new: int) -> None:
        row, old = outcome.index + at, self._states[column]
        self._states[column] = new
        ended = []
        if new != old and (episode := self._end_spell(outcome, row, column, old)) and not episode.is_intermittent:
            ended.append(episode)
        clipping = self.episodes.get((column, CLIPPED))
        if clipping and clipping.is_open and outcome.quality[at, column] & NOT_CLIPPING:
            clipping.recovery = "It is stuck on its rail." if new == STUCK else "Its signal has gone past the rail."
            ended.append(clipping)
        is_new_fault = new not in (old, self._sound(column)) and self._begin_spell(outcome, row, column, old, new)
        for episode in ended:
            if is_new_fault and episode.fault == old and episode.spells == 1:
                episode.is_open = episode.is_intermittent = False  # The new fault's entry says that this one ended.
            else:
                self.close(episode)

    def wait_until(self, row: int) -> None:
        """Do what falls due before a row, in the order of time."""
        while self._quiet_until < row:
            episode = min(self.episodes.values(), key=self._due, default=None)
            self._quiet_until = self._due(episode) if episode else math.inf
            if episode is None or self._quiet_until >= row:
                return
            if not episode.is_open:
                del self.episodes[episode.column, episode.fault]
            elif not self.is_in_spell(episode):
                self.close(episode)
            elif episode.is_intermittent:
                episode.is_intermittent = False
                reason = f"It no longer comes and goes, but lasts. This is spell {episode.spells}."
                self._log(episode.changed, episode.column, self._sound(episode.column), episode.fault, reason)
            else:
                episode.changes = 0

    def close(self, episode: Episode) -> None:
        episode.is_open = episode.is_intermittent = False
        column, reason = episode.column, episode.recovery
        if episode.spells > 1 and episode.start is not None:
            seconds = (episode.changed - episode.start) / self._card.rate_hz
            reason += f" The fault came {episode.spells} times in {seconds:.6g} s."
        left = self.journal().condition(column) if column < len(self._card.channels) else _CLEAR
        self._log(episode.changed, column, episode.fault, left, reason, episode.start, episode.spells)

    def _begin_spell(self, outcome: Outcome, row: int, column: int, old: int, fault: int) -> bool:
        """Whether that begins an episode."""
        episode = self.episodes.setdefault((column, fault), Episode(column, fault, row, row))
        episode.longest_pause = max(episode.longest_pause, row - episode.changed)
        begins = not episode.is_open
        if begins:
            episode.start, episode.spells, episode.is_open = row, 0, True
            # A clipped sensor is right between its peaks, so its first spell does not end its fault.
            episode.is_intermittent = fault == CLIPPED or (episode.changes >= _CHANGES_LOGGED and fault != DISABLED)
            reason = _reason(outcome, self._card, row - outcome.index, column, fault)
            if episode.is_intermittent and fault != CLIPPED:
                reason += " It comes and goes, so only its end is logged."
            self._log(row, column, old, fault, reason)
        episode.spells += 1
        self._note_change(episode, row)
        return begins

    def _end_spell(self, outcome: Outcome, row: int, column: int, fault: int) -> Episode | None:
        if episode := self.episodes.get((column, fault)):
            episode.longest_spell = max(episode.longest_spell, row - episode.changed)
            episode.recovery = outcome.reasons.get((row, column), "Its samples are being used again.")
            self._note_change(episode, row)
        return episode

    def _note_change(self, episode: Episode, row: int) -> None:
        episode.changed = row
        episode.changes += 1
        self._quiet_until = min(self._quiet_until, self._due(episode))

    def _due(self, episode: Episode) -> float:
        """The row by which the present spell or pause has lasted so long that something must be done."""
        if episode.is_intermittent and episode.fault != CLIPPED:
            longest = episode.longest_spell if self.is_in_spell(episode) else episode.longest_pause
            return episode.changed + min(max(_CLEARLY_LONGER * longest, _LEAST_ROWS), self._memory_rows)
        return episode.changed + self._memory_rows if episode.changes else math.inf

    def _sound(self, column: int) -> int:
        return OK if column < len(self._card.channels) else _CLEAR

    def _log(self, row: int, column: int, old: int, new: int, reason: str, *episode: int | None) -> None:
        channels = self._card.channels
        if column < len(channels):
            self.entries.append(
                Entry(row, "health", channels[column].name, HEALTHS[old], HEALTHS[new], reason, *episode)
            )
        else:
            states = ("clear", "raised")
            self.entries.append(
                Entry(row, ALERTS[column - len(channels)], None, states[old], states[new], reason, *episode)
            )


def _reason(outcome: Outcome, card: Card, at: int, column: int, fault: int) -> str:
    finding = outcome.reasons.get((outcome.index + at, column))
    if column >= len(card.channels):
        return finding or "It still holds."
    if fault == MISSING:
        return "Its samples are null or have stopped coming."
    if fault == DISABLED:
        return "An operator set it to virtual."
    flags, value, valid = outcome.quality[at, column], outcome.measured[at, column], card.sensors[column].valid
    shown = f"{value:.7g} {card.channels[column].unit}".strip()
    if flags & INVALID and valid and not valid[0] <= value <= valid[1]:
        reason = f"It reads {shown}, outside its declared range of {valid[0]:.7g} to {valid[1]:.7g}."
    elif flags & INVALID:
        reason = f"It reads {value:.7g}, a logger's marker for no reading."
    elif flags & ON_RAIL:
        reason = f"Its peaks are cut off at {shown}."
    elif flags & FLATLINE:
        reason = f"It stays at exactly {shown} although the structure was moving."
    elif outcome.findings[at, column]:
        return finding or "It has not yet agreed with its neighbours again."
    else:
        return f"It jumped to {shown} in one row, which no motion could do."
    return f"{reason} An operator set it to measured, so it is not replaced." if fault == SUSPECT else reason
