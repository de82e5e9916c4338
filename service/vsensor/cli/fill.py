from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from vsensor.cli import terminal
from vsensor.cli.matching import matched
from vsensor.cli.summary import summary
from vsensor.core.results import MEASURED, OK, Results
from vsensor.errors import VsensorError, listed
from vsensor.recordings import read
from vsensor.recordings.filled import PIECE_ROWS, as_cells, write_filled
from vsensor.runtime import bundle


def run(arguments: Namespace) -> None:
    out = arguments.out
    if out.suffix.lower() != ".csv":
        raise VsensorError(f"fill writes CSV, so --out must end in .csv, unlike {out}.")
    if out.exists() and out.samefile(arguments.file):
        raise VsensorError(f"--out is the input file, {out}, which is never overwritten. Choose another name.")
    _, engine = bundle.load(arguments.bundle)
    card, names = engine.card, engine.card.names
    if unknown := [name for name in arguments.faulty if name not in names]:
        raise VsensorError(f"--faulty names {listed(unknown)}, but the model's channels are {listed(names, 40)}.")
    recording = read(arguments.file)
    columns = matched(recording, card.channels, card.rate_hz, "the model")
    results = engine.run_record(recording.arranged(names, columns), [names.index(name) for name in arguments.faulty])

    extra = {name: column for column, name in enumerate(recording.names) if column not in columns.values()}
    if extra:
        terminal.notice(f"The model does not know {listed(extra)}: copied with no estimate.")
    all_names = [*names, *extra]
    # The file's own numbers are written back, and not their float32 copies.
    measured = recording.arranged(all_names, columns | extra, recording.data.dtype)
    rows = np.arange(len(measured)) if recording.stamped_rows is None else recording.stamped_rows

    def pieces() -> Iterator[tuple[list[str], Results]]:
        for at in progress.track(range(0, len(rows), PIECE_ROWS), description="fill"):
            some = rows[at : at + PIECE_ROWS]
            copied = Results.blank(len(some), len(extra)).cells
            present = ~np.isnan(measured[some, len(names) :])
            copied["source"][present], copied["health"][present] = MEASURED, OK
            stamps = recording.stamps[at : at + PIECE_ROWS] if recording.stamps else as_cells(some / card.rate_hz)
            yield stamps, Results(at, measured[some], np.hstack([results.cells[some], copied]))

    def time_of(row: int) -> str:
        if recording.stamps:
            return recording.stamps[min(int(np.searchsorted(rows, row)), len(rows) - 1)]
        return f"{row / card.rate_hz:.10g} s"

    with terminal.progress() as progress:
        write_filled(out, all_names, card.version, pieces())
    print(*summary(card, results, rows, time_of), sep="\n")
    print(f"Wrote {len(rows)} rows to {out}.", *terminal.band_note(card))
