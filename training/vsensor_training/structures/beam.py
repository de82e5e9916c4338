"""A simply supported Euler-Bernoulli beam, after the experiment in section 5 of the same paper as `six_dof`.

Locations 1 to 14 are evenly spaced from support to support.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from vsensor.engine.results import Floats
from vsensor.models.card import Channel
from vsensor_training.structures.modal import MARGIN, low_pass, modal_accelerations

RATE_HZ = 2048.0
SENSORS = [3, 5, 6, 7, 9, 11, 13]
CHANNELS = [Channel(name=f"loc{location:02}", unit="m/s2") for location in SENSORS]
LENGTH_M, MASS_KG = 2.0, 9.42
RIGIDITY_NM2 = 206e9 * 0.06 * 0.01**3 / 12
_MODES = np.arange(1, 16)
_OMEGAS = (_MODES * np.pi / LENGTH_M) ** 2 * np.sqrt(RIGIDITY_NM2 * LENGTH_M / MASS_KG)
_DAMPING, _NOISE, _FORCE_N, _CUTOFF_HZ = 0.01, 0.005, 10.0, 256
_ROWS = 20_480


def mode_shapes(locations: Sequence[int]) -> Floats:
    """(location, mode), at unit modal mass."""
    shapes: Floats = np.sqrt(2 / MASS_KG) * np.sin(np.outer(np.array(locations) - 1, _MODES) * np.pi / 13)
    return shapes


def accelerations(force: Floats, location: int) -> Floats:
    """(time,) force at one location to (time, sensor) accelerations."""
    shapes = mode_shapes([location, *SENSORS])
    modal = modal_accelerations(np.outer(force, shapes[0]), _OMEGAS, np.full(len(_MODES), _DAMPING), RATE_HZ, "foh")
    response: Floats = modal @ shapes[1:].T
    return response


def load_cases(rng: np.random.Generator) -> Iterator[tuple[str, Floats]]:
    """The shaker at five locations for training, then at each of the twelve that move."""
    for split, locations in (("train", range(3, 12, 2)), ("test", range(2, 14))):
        for location in locations:
            force = low_pass(rng.normal(0, _FORCE_N, _ROWS + 2 * MARGIN), _CUTOFF_HZ, RATE_HZ)
            clean = accelerations(force, location)
            noisy = clean + _NOISE * clean.std(axis=0) * rng.standard_normal(clean.shape)
            yield f"{split}-loc{location:02}", low_pass(noisy, _CUTOFF_HZ, RATE_HZ)[MARGIN:-MARGIN]
