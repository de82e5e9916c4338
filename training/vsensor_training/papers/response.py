"""The studies of "A Data-Driven Response Virtual Sensor Technique with Partial Vibration Measurements Using
Convolutional Neural Network"."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vsensor.engine.results import Floats
from vsensor.recordings import Recording
from vsensor_training.kinds.response_cnn import ResponseCnn
from vsensor_training.papers.study import Case, Study, TrainingRun, filters
from vsensor_training.structures import beam as beam_model
from vsensor_training.structures.catalogue import simulate

_TRAINING, _VALIDATION = slice(15_000), slice(15_000, 19_000)
_TESTING = slice(900, 19_900)  # The paper's 19,000 rows, where no model's window reaches past the recording.

_TABLE_4 = [2.75e-5, 2.00e-5, 3.48e-5, 1.03e-4, 4.25e-4, 1.10e-4]
_TABLE_7 = [3.70e-6, 1.50e-6, 4.75e-6, 1.41e-5, 2.82e-6, 7.85e-7, 3.07e-6, 3.78e-6, 7.70e-6, 1.08e-5]
_TABLE_12 = {  # By the shaker's location: the network, and the modal sensor.
    3: (1.18e-5, 1.24e-4),
    5: (7.92e-6, 3.28e-4),
    7: (1.88e-5, 3.59e-3),
    9: (1.51e-5, 4.83e-3),
    11: (7.43e-6, 7.85e-3),
    2: (4.76e-4, 2.17e-3),
    4: (7.48e-4, 3.35e-3),
    6: (3.90e-4, 3.97e-3),
    8: (2.21e-3, 5.18e-3),
    10: (4.18e-3, 2.68e-3),
    12: (4.46e-3, 6.55e-4),
    13: (1.40e-3, 3.83e-3),
}
_TABLE_13 = {
    "tanh": [5.56e-6, 4.37e-6, 7.70e-6, 7.84e-6, 5.23e-6],
    "sigmoid": [3.24e-5, 3.25e-5, 6.32e-5, 4.67e-5, 3.65e-5],
    "relu": [4.62e-6, 8.93e-6, 5.31e-6, 9.33e-6, 4.61e-6],
}

_SIX_DOF = ResponseCnn(
    target=["dof4"], references=["dof1", "dof3", "dof5"], steps=100_000, window=15, kernel1=6, filters=10
)
_PLATE = ResponseCnn(target=["node352"], references=["node117", "node253", "node421"], steps=500_000)
_BEAM = ResponseCnn(
    target=["loc06"],
    references=["loc03", "loc05", "loc07", "loc09", "loc11", "loc13"],
    steps=40_000,
    batch_size=150,
    window=40,
    kernel1=20,
    kernel2=8,
    filters=40,
    hidden=10,
)
_ACTIVATION_STEPS, _ACTIVATION_RUNS = 8_000, 5


def six_dof(seed: int) -> Study:
    return _superposed("six-dof", 1, _TABLE_4, _SIX_DOF.model_copy(update={"seed": seed}), 100_000, plotted=(2, 5))


def plate(seed: int) -> Study:
    return _superposed("plate", 2, _TABLE_7, _PLATE.model_copy(update={"seed": seed}), 500_000, plotted=(2, 8, 10))


def beam(seed: int) -> Study:
    training, tests = _simulated("beam", seed)
    options, taught = _BEAM.model_copy(update={"seed": seed}), _cut(training, _TRAINING)
    models = {"response-cnn": [TrainingRun(taught, options)]} | filters(taught, taught, options)
    cases = [
        Case(
            f"3-{number}",
            [tests[location - 2]],
            "loc06",
            {"mse": {"published": network, "published-modal": modal}},
            models,
            {"modal": _modal_sensor},
            _TESTING,
            plotted=number in (2, 8),
        )
        for number, (location, (network, modal)) in enumerate(_TABLE_12.items(), start=1)
    ]
    notes = [
        "The beam is simulated, and the published figures are from a laboratory one.",
        "Cases 3-6 to 3-12 put the shaker where training did not.",
        _steps_note(options, 2_000_000),
    ]
    return Study("The beam (Table 12)", ["mse"], cases, notes, _peak(training, options))


def activations(seed: int) -> Study:
    training, _ = _simulated("beam", seed)
    options, taught = _BEAM.model_copy(update={"steps": _ACTIVATION_STEPS, "seed": seed}), _cut(training, _TRAINING)
    ours, cases = filters(taught, taught, options), []
    for activation, published in _TABLE_13.items():
        seeds = ((seed + run) % 2**32 for run in range(_ACTIVATION_RUNS))
        models = {
            "response-cnn": [
                TrainingRun(taught, options.model_copy(update={"activation": activation, "seed": each}))
                for each in seeds
            ]
        } | ours
        for recording, location, figure in zip(training, range(3, 12, 2), published, strict=True):
            name, figures = f"{activation}, location {location}", {"mse": {"published": figure}}
            cases.append(Case(name, [recording], "loc06", figures, models, rows=_VALIDATION, plotted=location == 7))
    notes = [
        f"Validation errors on the simulated beam, as means of {_ACTIVATION_RUNS} runs.",
        _steps_note(options, 2_000_000),
    ]
    return Study("Activation functions (Table 13)", ["mse"], cases, notes, _peak(training, options))


def _superposed(
    structure: str, family: int, published: Sequence[float], options: ResponseCnn, steps: int, plotted: Sequence[int]
) -> Study:
    """A structure whose training recording is the sum of several load cases."""
    training, tests = _simulated(structure, options.seed)
    total, *parts = _cut(training, _TRAINING)
    models = {"response-cnn": [TrainingRun([total], options)]} | filters([total], parts, options)
    cases = [
        Case(
            f"{family}-{n}",
            [test],
            options.target[0],
            {"mse": {"published": figure}},
            models,
            {},
            _TESTING,
            n in plotted,
        )
        for n, (test, figure) in enumerate(zip(tests, published, strict=True), start=1)
    ]
    notes = [
        f"adaptive learns from the {len(parts)} load cases one by one, and the others from their sum.",
        _steps_note(options, steps),
    ]
    title = {"six-dof": "Six masses (Table 4)", "plate": "The plate (Table 7)"}[structure]
    return Study(title, ["mse"], cases, notes, _peak(training[:1], options))


def _simulated(structure: str, seed: int) -> tuple[list[Recording], list[Recording]]:
    recordings = list(simulate(structure, seed))
    training = [recording for recording in recordings if recording.path.name.startswith("train")]
    return training, recordings[len(training) :]


def _cut(recordings: Sequence[Recording], rows: slice) -> list[Recording]:
    return [replace(recording, data=recording.data[rows]) for recording in recordings]


def _peak(recordings: Sequence[Recording], options: ResponseCnn) -> float:
    """The paper divides all signals by the largest value of the target and references in the training load case."""
    names = [*options.references, *options.target]
    return max(float(np.abs(recording.only(names).data).max()) for recording in recordings)


def _steps_note(options: ResponseCnn, published: int) -> str:
    return f"The network takes at most {options.steps:,} steps, and the paper's took {published:,}."


def _modal_sensor(recording: Recording) -> Floats:
    """Least squares on the six lowest modes."""
    locations = [int(name.removeprefix("loc")) for name in (*_BEAM.references, *_BEAM.target)]
    shapes = beam_model.mode_shapes(locations)[:, :6]
    estimate: Floats = recording.only(_BEAM.references).data @ np.linalg.pinv(shapes[:-1]).T @ shapes[-1]
    return estimate
