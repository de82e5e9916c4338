from pathlib import Path
from typing import Any

from vsensor.cli import terminal
from vsensor.offline import HELD_OUT_BASIS, train
from vsensor_training.evaluation import tables


def run(files: list[Path], out: Path, options: dict[str, Any]) -> None:
    with terminal.progress() as progress:
        card = train(files, out, progress=progress, **options).card

    for file in card.training_files:
        if counts := ", ".join(f"{count} of {name}" for name, count in file.left_out.items()):
            print(f"{file.name}: left out as markers, out of range, dead or not `ok`: {counts}.")
    for network in card.networks:
        chosen = "" if "references" in options else " (chosen from the data)"
        band = f", wavelets {network.wavelet.low_hz:g} to {network.wavelet.high_hz:g} Hz" if network.wavelet else ""
        band = ", no wavelets" if options.get("no_cwt") else band
        print(
            f"{card.kind} for {network.target}: references {', '.join(network.references)}{chosen}{band}; "
            f"{network.steps_run} steps; the graph matches Keras to {network.export_error:.1e} of the RMS."
        )
        if not network.is_served:
            print(f"  It did not learn (held-out NRMSE {network.held_out_nrmse:.2f}), so the linear filter is served.")
    filters = card.filters
    print(
        f"Filters: history {filters.history}, look-ahead {filters.lookahead}, ridge {filters.ridge:g}, "
        f"experts {filters.experts}; references {', '.join(filters.references)}, whichever are healthy."
    )
    print(HELD_OUT_BASIS, *terminal.band_note(card))
    terminal.console().print(terminal.table(*tables.cover(card.scores)))
    print(f"Wrote {out}, version {card.version}.")
