"""The cantilever plate in section 4.2 of the same paper as `six_dof`, as 20 by 20 Kirchhoff elements.

Nodes 1 to 441 run row by row, and the first row is clamped.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import skfem
from scipy.sparse.linalg import eigsh
from skfem.helpers import dd, ddot, trace

from vsensor.engine.results import Floats
from vsensor.models.card import Channel
from vsensor_training.structures.modal import MARGIN, low_pass, modal_accelerations

RATE_HZ = 1000.0
SENSORS = [117, 253, 352, 421]
CHANNELS = [Channel(name=f"node{node}", unit="m/s2") for node in SENSORS]
TRAINING_NODES = [127, 132, 137, 142, 147, 232, 237, 242, 247, 252, 337, 342, 347, 352, 357, 421, 426, 431, 436, 440]
TEST_NODES = [[132], [247], [337], [426], [85], [185], [285], [385], [185, 274, 350], [33, 93, 153, 213, 373]]
_POISSON, _THICKNESS_M, _SIDE_NODES = 0.3, 0.005, 21
RIGIDITY_NM, MASS_KG_M2 = 72e9 * _THICKNESS_M**3 / (12 * (1 - _POISSON**2)), 2690 * _THICKNESS_M
_MODES, _DAMPING = 60, 0.01  # The last mode is near 800 Hz, far above the filter.
_FORCE_N = 10**0.05  # The standard deviation of 1 dBW white noise.
_ROWS = 20_000


@cache
def modes() -> tuple[Floats, Floats]:
    """The angular frequencies, and the (node, mode) deflections at unit modal mass."""
    side = np.linspace(0, 1, _SIDE_NODES)
    mesh = skfem.MeshQuad.init_tensor(side, side)
    basis = skfem.Basis(mesh, skfem.ElementQuadBFS(), intorder=6)

    def bending(u: Any, v: Any, _: Any) -> Any:
        return RIGIDITY_NM * ((1 - _POISSON) * ddot(dd(u), dd(v)) + _POISSON * trace(dd(u)) * trace(dd(v)))

    stiffness = skfem.BilinearForm(bending).assemble(basis)
    mass = skfem.BilinearForm(lambda u, v, _: MASS_KG_M2 * u * v).assemble(basis)
    free = np.setdiff1d(np.arange(basis.N), basis.nodal_dofs[:, mesh.p[1] == 0])
    shapes = np.zeros((basis.N, _MODES))
    squares, shapes[free] = eigsh(stiffness[free][:, free], _MODES, mass[free][:, free], 0, v0=np.cos(free))
    return np.sqrt(squares), shapes[basis.nodal_dofs[0, np.lexsort(mesh.p)]]


def accelerations(forces: Floats, nodes: Sequence[int]) -> Floats:
    """(time, node) forces to (time, sensor) accelerations."""
    omegas, shapes = modes()
    loads = forces @ shapes[np.array(nodes) - 1]
    modal = modal_accelerations(loads, omegas, np.full(_MODES, _DAMPING), RATE_HZ, "bilinear")
    response: Floats = modal @ shapes[np.array(SENSORS) - 1].T
    return response


def load_cases(rng: np.random.Generator) -> Iterator[tuple[str, Floats]]:
    """Twenty nodes shaken at once and each alone for training, then the ten load cases of Table 6."""

    def shaken(nodes: Sequence[int]) -> Floats:
        forces = rng.normal(0, _FORCE_N, (_ROWS + 2 * MARGIN, len(nodes)))
        return low_pass(accelerations(forces, nodes), 100, RATE_HZ)[MARGIN:-MARGIN]

    parts = {f"train-node{node}": shaken([node]) for node in TRAINING_NODES}
    yield "train-all", np.sum(list(parts.values()), axis=0)
    yield from parts.items()
    for number, nodes in enumerate(TEST_NODES, start=1):
        yield f"test-case{number:02}", shaken(nodes)
