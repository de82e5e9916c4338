"""The numerical study of "A dynamic strain prediction method for malfunction of sensors in buildings subjected to
seismic loads using CWT and CNN"."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vsensor.engine.results import Floats
from vsensor.errors import VsensorError
from vsensor.recordings import Recording
from vsensor_training.kinds.cwt_cnn import CwtCnn
from vsensor_training.papers.study import Case, Study, TrainingRun, filters
from vsensor_training.structures.catalogue import ground_motions
from vsensor_training.structures.frame import CHANNELS, RATE_HZ, SteelFrame

Motions = Mapping[str, tuple[Floats, float]]

# PEER's names for the records, up to the first underscore. The first is also load case 2's.
_TRAINING = ["NIS090", *(f"RSN{n}" for n in (6, 15, 20, 30, 95, 125, 140, 149, 181, 288, 503, 595, 724, 879, 1084))]
_TRAINING += ["RSN1162", "RSN1512"]
_TESTING = ["RSN77", "RSN753"]
_BASE_PEAK = 557.5  # CD_1's, in microstrain, under NIS090 at 0.2.

# By load case and test scale: the RMSE and MAE with CWT, and without.
_PUBLISHED = {
    (1, 0.25): ((30.759, 15.4924), (27.219, 14.0695)),
    (1, 0.3): ((64.3108, 38.7584), (97.612, 59.9739)),
    (1, 0.35): ((94.7972, 63.7563), (171.355, 142.8577)),
    (1, 0.4): ((159.839, 103.0434), (248.013, 198.0642)),
    (2, 0.8): ((53.0034, 36.4224),),
}
_STEPS = 25_000
_MEASURES = ("rmse", "mae")


def frame(seed: int, folder: Path | None) -> Study:
    motions, structure = ground_motions(np.random.default_rng(seed), folder), SteelFrame()
    training, testing, note = _roles(motions)

    def shaken(names: Sequence[str], scales: Sequence[float]) -> list[Recording]:
        loads = ((name, *motions[name], scale) for name in names for scale in scales)
        return [
            Recording(Path(name), structure.shake(scale * ground, step).astype(np.float32), CHANNELS, RATE_HZ)
            for name, ground, step, scale in loads
        ]

    taught = {1: shaken(training, [0.2])}
    # Whatever load case 2's motion is, it is made to yield the frame as NIS090 does.
    strength = round(_BASE_PEAK / float(np.abs(taught[1][0].only(["CD_1"]).data).max()), 2)
    taught[2] = shaken(training[:1], strength * np.array([0.3, 0.4, 0.5, 0.6, 0.7]))
    tests = {
        (case, scale): shaken(testing, [scale]) if case == 1 else shaken(training[:1], [strength * scale])
        for case, scale in _PUBLISHED
    }
    cases = []
    for target in ("CU_3", "CD_1"):
        options = CwtCnn(target=[target], references=["BR_3", "BL_3"], seed=seed, steps=_STEPS)
        models = {
            case: {
                "cwt-cnn": [TrainingRun(given, options)],
                "cnn-no-cwt": [TrainingRun(given, options.model_copy(update={"no_cwt": True}))],
            }
            | filters(given, given, options)
            for case, given in taught.items()
        }
        for (case, scale), figures in _PUBLISHED.items():
            published = {
                measure: dict(zip(("published", "published-no-cwt"), values, strict=False))
                for measure, values in zip(_MEASURES, zip(*figures, strict=True), strict=True)
                if target == "CU_3"
            }
            name = f"{target}, case {case}, scale {scale:g}"
            cases.append(Case(name, tests[case, scale], target, published, models[case], plotted=scale in (0.3, 0.8)))
    notes = [
        note,
        "The paper does not give its frame's properties or amplitudes, so its figures are not like for like.",
        "CD_1, where the frame yields in load case 2, is not in the paper.",
        f"The networks take at most {_STEPS:,} Adam steps, and the paper's took 500 epochs of plain descent.",
    ]
    return Study("The frame, in microstrain", _MEASURES, cases, notes)


def _roles(motions: Motions) -> tuple[list[str], list[str], str]:
    """The motions to train on and to test on, and a note that says which they are."""
    by_record = {name.partition("_")[0].upper(): name for name in motions}
    if by_record.keys() >= {*_TRAINING, *_TESTING}:
        note = "The ground motions are the 20 PEER records of docs/papers.md."
        return [by_record[record] for record in _TRAINING], [by_record[record] for record in _TESTING], note
    if len(motions) < 2:
        raise VsensorError("--motions has one record, and the study needs one to train on and one to test on.")
    testing = list(motions)[min(len(motions), 5) - 1 :: 5]
    training = [name for name in motions if name not in testing]
    note = f"Of {len(motions)} ground motions, {', '.join(testing)} are tested on, and {training[0]} is load case 2's."
    return training, testing, note
