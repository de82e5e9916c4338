"""What the commands show. Results go to standard output, and progress and notices to standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TaskID, TextColumn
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


@contextmanager
def progress() -> Iterator[Callable[[str, float], None]]:
    """Yields a function that shows a stage, and the share of it that is done: 0 if that is not known."""
    errors = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
    with Progress(*columns, console=errors, disable=not errors.is_terminal, transient=True) as bars:
        tasks: dict[str, TaskID] = {}

        def show(stage: str, share: float) -> None:
            if stage not in tasks:
                for task in tasks.values():
                    bars.update(task, total=1, completed=1)
                tasks[stage] = bars.add_task(stage, total=None)
            bars.update(tasks[stage], total=1 if share else None, completed=share)

        yield show


def band_note(card: Card) -> list[str]:
    return ["This model estimates only {:g} to {:g} Hz.".format(*card.band_hz)] if card.band_hz else []


def notice(message: str) -> None:
    print(message, file=sys.stderr)
