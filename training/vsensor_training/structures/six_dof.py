"""The chain of six masses in "A Data-Driven Response Virtual Sensor Technique ...", section 4.1."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh

from vsensor.engine.results import Floats
from vsensor.models.card import Channel
from vsensor_training.structures.modal import MARGIN, low_pass, modal_accelerations

RATE_HZ = 1000.0
CHANNELS = [Channel(name=f"dof{number}", unit="m/s2") for number in range(1, 7)]
MASS = np.diag([0.2, 0.1, 0.3, 0.5, 0.2, 0.3])
_STRETCH = np.eye(6) - np.eye(6, k=-1)  # Each spring's extension, from the displacements.
_SPRING_N_M, _DAMPER_NS_M = 1e5, 2.5
_FORCE_N = 1e4  # The standard deviation of 80 dBW white noise.
_ROWS = 20_000


def accelerations(forces: Floats, springs: ArrayLike = 1) -> Floats:
    """(time, mass) forces to accelerations. `springs` scales each spring with its damper, so that modes decouple."""
    squares, shapes = eigh(_SPRING_N_M * _STRETCH.T * np.asarray(springs) @ _STRETCH, MASS)
    omegas = np.sqrt(squares)
    dampings = _DAMPER_NS_M / _SPRING_N_M * omegas / 2
    response: Floats = modal_accelerations(forces @ shapes, omegas, dampings, RATE_HZ, "bilinear") @ shapes.T
    return response


def load_cases(rng: np.random.Generator, springs: ArrayLike = 1) -> Iterator[tuple[str, Floats]]:
    """All masses shaken at once for training, and each one's share of that. Then each alone, anew."""

    def shaken(forces: Floats) -> Floats:
        return low_pass(accelerations(forces, springs), 100, RATE_HZ)[MARGIN:-MARGIN]

    training, *tests = rng.normal(0, _FORCE_N, (7, _ROWS + 2 * MARGIN, 6))
    yield "train-all", shaken(training)
    for split, forces in (("train", [training] * 6), ("test", tests)):
        for mass in range(6):
            yield f"{split}-dof{mass + 1}", shaken(forces[mass] * np.eye(6)[mass])
