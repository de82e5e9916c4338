from collections.abc import Iterator
from pathlib import Path

from vsensor.cli import terminal
from vsensor.cli.summary import Summary
from vsensor.errors import VsensorError
from vsensor.files import staged
from vsensor.offline import load
from vsensor.recordings import Reading, open_source
from vsensor.recordings.filled import Filled
from vsensor.recordings.writers import writer_for
from vsensor.settings import Device


def run(bundle: Path, device: Device, files: list[Path], reading: Reading, out: Path, faulty: list[str]) -> None:
    write, model = writer_for(out), load(bundle, device)
    source = open_source(files, reading.wanting(model.card.names))
    if out.exists() and any(map(out.samefile, source.files or [source.path])):
        raise VsensorError(f"--out is the input file, {out}, which is never overwritten. Choose another name.")
    backfill = model.backfill(source, faulty)
    summary = Summary(backfill.heading, model.card.names)

    def pieces() -> Iterator[Filled]:
        for piece, entries in backfill.pieces():
            summary.add(piece, entries)
            yield piece
            progress("fill", summary.rows / source.rows)

    with terminal.progress() as progress, staged(out) as new:
        write(new, backfill.heading, pieces())
    backfill.tell_assumptions()
    print(*summary.lines(backfill.last_entries), sep="\n")
    print(f"Wrote {summary.rows} rows to {out}.", *terminal.band_note(model.card))
