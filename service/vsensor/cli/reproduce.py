import json
from pathlib import Path
from statistics import geometric_mean

from vsensor.cli import terminal
from vsensor.cli.commands import Shaking
from vsensor.errors import VsensorError
from vsensor.files import staged
from vsensor_training.evaluation import plots
from vsensor_training.papers import cwt, response
from vsensor_training.papers.study import Study, Traces, figures
from vsensor_training.papers.study import run as run_study


def run(name: str, options: Shaking, plot: Path, as_json: bool) -> None:
    if plot.exists() and plots.SHEET_MARK not in plot.read_bytes()[:100]:
        raise VsensorError(f"{plot} exists and is not one of vsensor's plots. Choose another --plot.")
    if name == "frame":
        study = cwt.frame(options.seed, options.motions)
    elif options.motions:
        raise VsensorError(f"--motions shakes the frame's ground, and {name} has none. Leave it out.")
    else:
        study = getattr(response, name.replace("-", "_"))(options.seed)
    with terminal.progress() as progress:
        traces = run_study(study, progress)
    tables = {measure: list(figures(study, traces, measure)) for measure in study.measures}
    (_print_json if as_json else _print_tables)(study, tables)
    with staged(plot) as new:
        new.write_text(_sheet(study, traces), encoding="utf-8")
    terminal.notice(f"Wrote {plot}.")


def _print_json(study: Study, tables: dict[str, list[dict[str, float]]]) -> None:
    main, *others = study.measures
    cases = [
        {"case": case.name, "published": None} | tables[main][at] | {measure: tables[measure][at] for measure in others}
        for at, case in enumerate(study.cases)
    ]
    print(json.dumps({"study": study.title, "measure": main, "cases": cases, "notes": study.notes}, indent=1))


def _print_tables(study: Study, tables: dict[str, list[dict[str, float]]]) -> None:
    for measure, rows in tables.items():
        names, columns, form = [case.name for case in study.cases], list(rows[0]), ".3g"
        if measure == "mse":
            means = {column: geometric_mean(row[column] for row in rows) for column in columns}
            names, rows, form = [*names, "geometric mean"], [*rows, means], ".2e"
        cells = ([format(row[column], form) if column in row else "-" for column in columns] for row in rows)
        print(f"{study.title}: {measure.upper()}")
        terminal.console().print(
            terminal.table(["case", *columns], ([n, *c] for n, c in zip(names, cells, strict=True)))
        )
    print(*study.notes, sep="\n")


def _sheet(study: Study, traces: Traces) -> str:
    """The cases that the paper plots, with its network beside ours."""
    panels = []
    for case in (case for case in study.cases if case.plotted):
        recording = case.recordings[0].only([case.target])
        for column in (next(iter(case.models)), "adaptive"):
            label = f"{case.name}: {column} ({recording.channels[0].unit})"
            panels.append((traces[case.name][column][0], recording.rate_hz or 1, label))
    return plots.sheet(panels, f"{study.title}. The truth is solid, the estimate dashed, and its 95% band shaded.")
