"""A three-storey steel frame that can yield, after "A dynamic strain prediction method for malfunction of
sensors in buildings subjected to seismic loads using CWT and CNN". docs/structures.md lists its properties.

Displacement-based Euler-Bernoulli elements with layered sections: the fibres' strains are a fixed matrix times
the displacements, and the restoring force is that matrix's transpose times the fibres' forces.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from vsensor.engine.results import Floats
from vsensor.errors import VsensorError
from vsensor.models.card import Channel

RATE_HZ = 100.0
CHANNELS = [Channel(name=name, unit="microstrain") for name in ("BR_3", "BL_3", "CU_3", "CD_1")]
MODULUS_PA, YIELD_PA, HARDENING = 200e9, 250e6, 0.02
_BAY_M = _STOREY_M = 0.5
_COLUMN_M, _BEAM_M, _JOINT_KG, _DAMPING = 0.003, 0.005, 0.25, 0.02
_COLUMN_NODES_M = (0.05, 0.1, 0.4, 0.45, 0.5)
_GAUGE_M, _LAYERS, _STEP_S, _G = 0.025, 10, 0.005, 9.81

Node = tuple[int, int]  # Left (0) or right (1), and the level counted from the base.
_HEIGHTS_M = [0.0, *(storey * _STOREY_M + height for storey in range(3) for height in _COLUMN_NODES_M)]
_TOP = len(_HEIGHTS_M) - 1
_FLOORS = range(len(_COLUMN_NODES_M), _TOP + 1, len(_COLUMN_NODES_M))
_DOFS = 2 * _TOP * 3


def _motion(node: Node) -> Floats:
    """(3, dof): picks a node's horizontal and vertical displacement and rotation. The bases are fixed."""
    side, level = node
    return np.eye(3, _DOFS, k=3 * (side * _TOP + level - 1)) * (level > 0)


def _chord(start: Node, end: Node) -> tuple[float, float, float]:
    """An element's length, and the cosine and sine of its direction."""
    run, rise = (end[0] - start[0]) * _BAY_M, _HEIGHTS_M[end[1]] - _HEIGHTS_M[start[1]]
    length = float(np.hypot(run, rise))
    return length, run / length, rise / length


def _strain(start: Node, end: Node, along: float, offset_m: float) -> Floats:
    """(dof,): the strain at a share `along` of an element, `offset_m` to the left of its axis."""
    length, cos, sin = _chord(start, end)
    to_local = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    (u1, v1, turn1), (u2, v2, turn2) = to_local @ _motion(start), to_local @ _motion(end)
    curvature = ((12 * along - 6) * (v1 - v2) / length + (6 * along - 4) * turn1 + (6 * along - 2) * turn2) / length
    strain: Floats = (u2 - u1) / length - offset_m * curvature
    return strain


class SteelFrame:
    def __init__(self) -> None:
        elements = [
            ((side, low), (side, high), _COLUMN_M) for side in (0, 1) for low, high in pairwise(range(_TOP + 1))
        ]
        elements += [((0, level), (1, level), _BEAM_M) for level in _FLOORS]
        fibres = [
            (_strain(start, end, (point + 1) / 2, layer * size), weight / 2 * _chord(start, end)[0] * size**2 / _LAYERS)
            for start, end, size in elements
            for point, weight in zip(*np.polynomial.legendre.leggauss(3), strict=True)
            for layer in (np.arange(_LAYERS) + 0.5) / _LAYERS - 0.5
        ]
        self._strains = np.array([strain for strain, _ in fibres])
        self._forces = self._strains.T * [volume for _, volume in fibres]
        self._stiffness = MODULUS_PA * self._forces @ self._strains
        self._mass = _JOINT_KG * np.sum([_motion((side, level))[0] for side in (0, 1) for level in _FLOORS], axis=0)
        roof, end = ((0, _TOP), (1, _TOP)), _GAUGE_M / _COLUMN_NODES_M[0]
        self._gauges = 1e6 * np.array(
            [
                _strain(*roof, 1 - _GAUGE_M / _BAY_M, _BEAM_M / 2),
                _strain(*roof, _GAUGE_M / _BAY_M, _BEAM_M / 2),
                _strain((0, _TOP - 1), (0, _TOP), 1 - end, _COLUMN_M / 2),
                _strain((0, 0), (0, 1), end, _COLUMN_M / 2),
            ]
        )
        flexibility = np.linalg.inv(self._stiffness) * np.sqrt(np.outer(self._mass, self._mass))
        self.omegas = np.linalg.eigvalsh(flexibility)[:-4:-1] ** -0.5
        first, _, third = self.omegas
        self._damping = 2 * _DAMPING / (first + third) * (first * third * np.diag(self._mass) + self._stiffness)

    def shake(self, ground_g: Floats, step_s: float) -> Floats:
        """(time, gauge) strains at RATE_HZ, by Newmark's average acceleration from rest and Newton's method."""
        times = np.arange(0, (len(ground_g) - 1) * step_s + _STEP_S / 2, _STEP_S)
        ground = _G * np.interp(times, np.arange(len(ground_g)) * step_s, ground_g)
        dynamic = 4 / _STEP_S**2 * np.diag(self._mass) + 2 / _STEP_S * self._damping
        elastic_inverse = np.linalg.inv(dynamic + self._stiffness)
        displacement, velocity, acceleration, restoring = np.zeros((4, _DOFS))
        strain, stress = np.zeros((2, len(self._strains)))
        readings = np.zeros((len(times), len(CHANNELS)))
        for step in range(1, len(times)):
            load = self._mass * (4 / _STEP_S * velocity + acceleration - ground[step]) + self._damping @ velocity
            move = elastic_inverse @ (load - restoring)
            for _ in range(100):
                new_strain = self._strains @ (displacement + move)
                simulate_dropout = stress + MODULUS_PA * (new_strain - strain)
                # With bilinear kinematic hardening, the stress stays between two lines of the post-yield slope.
                centre, reach = HARDENING * MODULUS_PA * new_strain, (1 - HARDENING) * YIELD_PA
                new_stress = np.minimum(np.maximum(simulate_dropout, centre - reach), centre + reach)
                restoring = self._forces @ new_stress
                residual = load - dynamic @ move - restoring
                if residual @ residual < 1e-14:
                    break
                moduli = np.where(new_stress == simulate_dropout, MODULUS_PA, HARDENING * MODULUS_PA)
                move = move + np.linalg.solve(dynamic + self._forces * moduli @ self._strains, residual)
            else:
                raise VsensorError(f"The frame's solution diverges at {times[step]:.2f} s. Lower --scale.")
            acceleration = 4 / _STEP_S**2 * move - 4 / _STEP_S * velocity - acceleration
            velocity = 2 / _STEP_S * move - velocity
            displacement, strain, stress = displacement + move, new_strain, new_stress
            readings[step] = self._gauges @ displacement
        return readings[:: round(1 / (RATE_HZ * _STEP_S))]


def load_cases(motions: Mapping[str, tuple[Floats, float]], scale: float) -> Iterator[tuple[str, Floats]]:
    """The response to each ground motion (in g, with its step in seconds). Every fifth is kept for testing."""
    frame = SteelFrame()
    for number, (name, (ground_g, step_s)) in enumerate(motions.items(), start=1):
        yield f"{'train' if number % 5 else 'test'}-{name}", frame.shake(scale * ground_g, step_s)
