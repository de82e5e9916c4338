"""What the commands show. Results go to standard output, and progress and notices to standard error."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import Progress, TextColumn
from rich.table import Table
from rich.text import Text

from vsensor.models.card import Card


def console() -> Console:
    """A pipe has no width, so nothing is cut short there."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 1000)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    shown = Table(box=None, pad_edge=False, collapse_padding=True)
    for heading in headings:
        shown.add_column(heading, overflow="fold")
    for row in rows:
        shown.add_row(*map(Text, row))
    return shown


def progress() -> Progress:
    errors = Console(stderr=True)
    description = TextColumn("{task.description}", markup=False)
    return Progress(description, *Progress.get_default_columns()[1:], console=errors, disable=not errors.is_terminal)


def band_note(card: Card) -> list[str]:
    return ["This model estimates only {:g} to {:g} Hz.".format(*card.band_hz)] if card.band_hz else []


def notice(message: str) -> None:
    print(message, file=sys.stderr)
