from argparse import Namespace
from collections.abc import Iterator

from vsensor.backfill import Backfill
from vsensor.cli import terminal
from vsensor.cli.opening import loaded, reading, tell_assumptions, tell_notes
from vsensor.cli.summary import Summary
from vsensor.errors import VsensorError, listed
from vsensor.files import staged
from vsensor.recordings import open_source
from vsensor.recordings.filled import Filled
from vsensor.recordings.writers import writer_for


def run(arguments: Namespace) -> None:
    out = arguments.out
    write = writer_for(out)
    _, engine = loaded(arguments)
    source = open_source(arguments.files, reading(arguments, engine.card.names))
    if out.exists() and any(map(out.samefile, source.files or [source.path])):
        raise VsensorError(f"--out is the input file, {out}, which is never overwritten. Choose another name.")
    backfill = Backfill(engine, source, arguments.faulty)
    summary = Summary(backfill.heading, engine.card.names)

    def pieces() -> Iterator[Filled]:
        task = progress.add_task("fill", total=source.rows)
        for piece, entries in backfill.pieces():
            summary.add(piece, entries)
            yield piece
            progress.advance(task, len(piece.rows))
        progress.update(task, completed=source.rows)

    with terminal.progress() as progress, staged(out) as new:
        write(new, backfill.heading, pieces())
    tell_notes(source)
    tell_assumptions(source, backfill.columns, engine.card.channels, engine.card.rate_hz, "the model")
    if backfill.extra:
        terminal.notice(f"The model does not know {listed(backfill.extra)}: copied with no estimate.")
    print(*summary.lines(backfill.last_entries), sep="\n")
    print(f"Wrote {summary.rows} rows to {out}.", *terminal.band_note(engine.card))
