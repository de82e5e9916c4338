from argparse import Namespace
from dataclasses import fields, replace
from typing import Any

from vsensor.cli import terminal
from vsensor.cli.opening import recordings
from vsensor.errors import VsensorError
from vsensor.models.bundle import check_replaceable
from vsensor_training.evaluation import tables
from vsensor_training.evaluation.report import render
from vsensor_training.options import SCHEDULES, Options, ResponseShape, Schedule
from vsensor_training.train import train

_BASIS = "Each channel was failed in turn, on blocks of time that the fit did not see."


def run(arguments: Namespace) -> None:
    options = _options(arguments)
    check_replaceable(arguments.out)
    found = recordings(arguments)
    with terminal.progress() as progress:
        bundle, evaluations = train(found, options, progress)
    card = bundle.save(arguments.out, lambda card: render(card, evaluations, _BASIS))

    for file in card.training_files:
        if counts := ", ".join(f"{count} of {name}" for name, count in file.left_out.items()):
            print(f"{file.name}: left out as markers, out of range, dead or not `ok`: {counts}.")
    for network in card.networks:
        chosen = "" if options.references else " (chosen from the data)"
        band = f", wavelets {network.wavelet.low_hz:g} to {network.wavelet.high_hz:g} Hz" if network.wavelet else ""
        band = band if options.wavelets else ", no wavelets"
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
    print(_BASIS, *terminal.band_note(card))
    terminal.console().print(terminal.table(*tables.cover(card.scores)))
    print(f"Wrote {arguments.out}, version {card.version}.")


def _options(arguments: Namespace) -> Options:
    def given(names: list[str], applies: bool) -> dict[str, Any]:
        values = {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}
        if values and not applies:
            option = next(iter(values)).replace("_", "-")
            raise VsensorError(f"--{option} does not apply to --kind {kind}. Leave it out, or choose another kind.")
        return values

    kind = arguments.kind
    schedule = given([field.name for field in fields(Schedule)], kind in SCHEDULES)
    return Options(
        kind=kind,
        targets=arguments.target,
        references=arguments.references,
        rate_hz=arguments.rate,
        lookahead=arguments.lookahead,
        band_hz=given(["band"], kind != "response-cnn").get("band"),
        ranges=dict(arguments.range),
        wavelets=not given(["no_cwt"], kind == "cwt-cnn"),
        seed=arguments.seed,
        schedule=replace(SCHEDULES[kind], **schedule) if schedule else None,
        shape=ResponseShape(**given([field.name for field in fields(ResponseShape)], kind == "response-cnn")),
    )
