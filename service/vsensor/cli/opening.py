"""Opening files for a command, and saying what had to be assumed."""

from argparse import Namespace
from collections.abc import Collection, Sequence
from dataclasses import fields

from vsensor.cli.terminal import notice
from vsensor.engine.step import Engine
from vsensor.errors import listed
from vsensor.models.bundle import Bundle, load
from vsensor.models.card import Channel
from vsensor.recordings import Reading, Recording, Source, open_sources


def reading(arguments: Namespace, wanted: Collection[str] = ()) -> Reading:
    given = {field.name: getattr(arguments, field.name) for field in fields(Reading) if field.name != "wanted"}
    return Reading(**given, wanted=wanted)


def recordings(arguments: Namespace, wanted: Collection[str] = ()) -> list[Recording]:
    sources = open_sources(arguments.files, reading(arguments, wanted))
    found = [Recording.of(source) for source in sources]
    for source in sources:
        tell_notes(source)
    return found


def tell_notes(source: Source) -> None:
    """Once its rows have been read, since the end of a file may add one."""
    if unread := [
        name for name, why in source.left_out.items() if why not in ("is the time", "counts the rows", "is empty")
    ]:
        notice(f"{source.path}: left out {listed(unread)}. `vsensor inspect` says why.")
    for note in source.notes:
        notice(f"{source.path}: {note}")


def tell_assumptions(
    file: Source | Recording, columns: Collection[str], channels: Sequence[Channel], rate_hz: float, owner: str
) -> None:
    if file.rate_hz is None:
        notice(f"{file.path} states no sample rate, so it is taken to be that of {owner}, {rate_hz:g} Hz.")
    if absent := [channel.name for channel in channels if channel.name not in columns]:
        notice(f"{file.path} has no samples of {listed(absent)}.")


def loaded(arguments: Namespace) -> tuple[Bundle, Engine]:
    bundle, engine = load(arguments.bundle, arguments.device)
    if arguments.device != "cpu" and not bundle.graphs:
        notice(f"This {bundle.card.kind} model has no network, so all of it runs on the CPU.")
    return bundle, engine
