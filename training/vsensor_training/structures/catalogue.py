"""The structures by name."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vsensor.engine.results import Floats
from vsensor.errors import VsensorError
from vsensor.recordings import Recording, read
from vsensor_training.structures import beam, frame, plate, six_dof
from vsensor_training.structures.motions import synthetic_motion

_FRAME_SCALE = 0.2  # The paper's first load case, in which nothing yields.


def ground_motion(path: Path) -> tuple[Floats, float]:
    recording = read(path)
    return recording.data[:, 0], 1 / (recording.rate_hz or 1)


def ground_motions(rng: np.random.Generator, folder: Path | None) -> dict[str, tuple[Floats, float]]:
    """Accelerations in g and their steps in seconds, by name: a folder's PEER records, or else synthetic ones."""
    if folder is None:
        return {f"synthetic{number:02}": synthetic_motion(rng) for number in range(1, 16)}
    grounds = {path.stem: ground_motion(path) for path in sorted(folder.iterdir()) if path.suffix.lower() == ".at2"}
    if not grounds:
        raise VsensorError(f"{folder} holds no .AT2 file. Give a folder of PEER ground motions.")
    return grounds


def simulate(structure: str, seed: int, motions: Path | None = None, scale: float | None = None) -> Iterator[Recording]:
    """A structure's load cases, as recordings named train-*.npz and test-*.npz."""
    rng = np.random.default_rng(seed)
    if structure == "frame":
        grounds = ground_motions(rng, motions)
        cases, channels, rate_hz = (frame.load_cases(grounds, scale or _FRAME_SCALE), frame.CHANNELS, frame.RATE_HZ)
    elif motions or scale:
        raise VsensorError(f"--motions and --scale shake the frame's ground, and {structure} has none. Leave them out.")
    else:
        module = {"six-dof": six_dof, "plate": plate, "beam": beam}[structure]
        cases, channels, rate_hz = module.load_cases(rng), module.CHANNELS, module.RATE_HZ
    for name, samples in cases:
        yield Recording(Path(f"{name}.npz"), samples.astype(np.float32), channels, rate_hz)
