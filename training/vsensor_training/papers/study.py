"""What a study is made of, and running one."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vsensor.engine.results import Floats
from vsensor.errors import VsensorError
from vsensor.recordings import Recording
from vsensor_training.evaluation.plots import Trace
from vsensor_training.kinds import KINDS
from vsensor_training.kinds.base import Kind, Progress
from vsensor_training.train import train

_WORKERS = 4  # At most. Each may hold TensorFlow, and a gigabyte.


@dataclass(frozen=True, eq=False)
class TrainingRun:
    """One run of `train`, for one target. Cases that share this object share the run."""

    recordings: Sequence[Recording]
    options: Kind


@dataclass(frozen=True)
class Case:
    """A row of a table. A column with several models, such as several seeds, shows their mean."""

    name: str
    recordings: Sequence[Recording]
    target: str
    published: Mapping[str, Mapping[str, float]]  # By measure, then by column.
    models: Mapping[str, Sequence[TrainingRun]]
    others: Mapping[str, Callable[[Recording], Floats]] = field(default_factory=dict)  # Methods that need no training.
    rows: slice = field(default_factory=lambda: slice(None))  # Those of each recording that are scored.
    plotted: bool = False


@dataclass(frozen=True)
class Study:
    """The first of the `measures` is the main one. Errors are divided by `scale`."""

    title: str
    measures: Sequence[str]
    cases: Sequence[Case]
    notes: Sequence[str]
    scale: float = 1


Traces = dict[str, dict[str, list[Trace]]]  # By case and column.
_MEASURES: dict[str, Callable[[Floats], Any]] = {
    "mse": lambda errors: np.mean(errors**2),
    "rmse": lambda errors: np.sqrt(np.mean(errors**2)),
    "mae": lambda errors: np.mean(np.abs(errors)),
}


def filters(
    recordings: Sequence[Recording], separate: Sequence[Recording], options: Kind
) -> dict[str, list[TrainingRun]]:
    """Our two kinds, with and without look-ahead, on a network's target and references.

    `adaptive` learns from the `separate` load cases of which a paper's training recording may be the sum.
    """
    kinds = {"linear": recordings, "adaptive": separate}
    shared = options.model_dump(include={"target", "references", "seed"})
    return {
        f"{kind}{suffix}": [TrainingRun(given, KINDS[kind](**shared, lookahead=lookahead))]
        for kind, given in kinds.items()
        for suffix, lookahead in (("", None), ("-no-lookahead", 0))
    }


def run(study: Study, progress: Progress = lambda stage, share: None) -> Traces:
    uses: dict[TrainingRun, list[tuple[Case, str]]] = {}
    traces: Traces = {case.name: {} for case in study.cases}
    for case in study.cases:
        for column, models in case.models.items():
            traces[case.name][column] = []
            for model in models:
                uses.setdefault(model, []).append((case, column))
        for column, method in case.others.items():
            estimate = np.concatenate([method(recording)[case.rows] for recording in case.recordings])
            traces[case.name][column] = [Trace(_truth(case), estimate, np.zeros_like(estimate))]
    tests = [[(case.recordings, case.rows) for case, _ in cases] for cases in uses.values()]
    with _workers() as pool:
        found = pool.map(_served, uses, tests)
        for done, (cases, served) in enumerate(zip(uses.values(), found, strict=True), start=1):
            progress(study.title, done / len(uses))
            for (case, column), (estimate, sigma) in zip(cases, served, strict=True):
                traces[case.name][column].append(Trace(_truth(case), estimate, sigma))
    return traces


def figures(study: Study, traces: Traces, measure: str) -> Iterator[dict[str, float]]:
    """Each case's row. Where a model gives no estimate, it is scored as if it had given zero."""
    for case in study.cases:
        ours = {
            column: float(np.mean([_MEASURES[measure](_errors(trace) / study.scale) for trace in some]))
            for column, some in traces[case.name].items()
        }
        yield dict(case.published.get(measure, {})) | ours


def _errors(trace: Trace) -> Floats:
    errors: Floats = np.nan_to_num(trace.estimate).astype(float) - trace.truth
    return errors


def _truth(case: Case) -> Floats:
    return np.concatenate([r.data[case.rows, r.names.index(case.target)] for r in case.recordings])


@contextmanager
def _workers() -> Iterator[ProcessPoolExecutor]:
    """Processes that end at once when the command does, whatever they are in the middle of."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # So that a fit's result does not depend on the number of cores.
    count, context = min(os.cpu_count() or 1, _WORKERS), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        try:
            yield pool
        except BaseException as error:
            for child in multiprocessing.active_children():
                child.terminate()
            if isinstance(error, BrokenProcessPool):
                raise VsensorError("A training process was killed, most likely for lack of memory.") from error
            raise


def _served(model: TrainingRun, tests: Sequence[tuple[Sequence[Recording], slice]]) -> list[tuple[Floats, Floats]]:
    """Train on the target and its references alone, then give its estimates and sigmas in each test, failed."""
    names = [*model.options.references, *model.options.target]
    recordings = [replace(recording.only(names), is_in_memory=True) for recording in model.recordings]
    engine = train(recordings, model.options)[0].engine()
    target = len(names) - 1
    cells = (
        np.concatenate([engine.run_record(r.only(names).data, [target]).cells[rows, target] for r in some])
        for some, rows in tests
    )
    return [(found["estimate"], found["sigma"]) for found in cells]
