import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support import SHARED, needs_shared, vsensor
from vsensor.recordings import read
from vsensor_training.structures import beam, plate, six_dof
from vsensor_training.structures.catalogue import ground_motion, simulate
from vsensor_training.structures.frame import SteelFrame


@pytest.mark.parametrize("fourth", [1, 0.5])
def test_six_dof_is_newmark_stepping_of_equation_16(fourth):
    forces, step = np.random.default_rng(0).normal(size=(300, 6)), 1e-3
    k = 1e5 * (np.diag([2, 2, 2, 2, 2, 1]) - np.eye(6, k=1) - np.eye(6, k=-1))  # Equation 19.
    k[2:4, 2:4] -= 1e5 * (1 - fourth) * np.array([[1, -1], [-1, 1]])
    m, c = six_dof.MASS, 2.5e-5 * k
    x, v, a = np.zeros((3, 6))
    for force, found in zip(forces, six_dof.accelerations(forces, [1, 1, 1, fourth, 1, 1]), strict=True):
        x, v = x + step * v + step**2 / 4 * a, v + step / 2 * a
        a = np.linalg.solve(m + step / 2 * c + step**2 / 4 * k, force - c @ v - k @ x)
        x, v = x + step**2 / 4 * a, v + step / 2 * a
        assert_allclose(found, a, atol=1e-9)


def test_the_beam_resonates_as_the_closed_form_says():
    # At its first frequency, 5.80 Hz, a unit force at x gives 2 sin(pi x / L) sin(pi y / L) / (2 zeta m) at y.
    omega = np.pi**2 * np.sqrt(206e9 * 5e-9 / (4.71 * 2**4))
    response = beam.accelerations(np.sin(omega * np.arange(60_000) / 2048), location=7)
    shape = np.sin(np.pi * (np.array([7, *beam.SENSORS]) - 1) / 13)
    assert_allclose(np.abs(response[-2000:]).max(axis=0), 2 * shape[0] * shape[1:] / (0.02 * 9.42), rtol=2e-3)


def test_the_plate_has_the_frequencies_of_a_square_cantilever():
    # Leissa, "Vibration of Plates", for a Poisson's ratio of 0.3. His are upper bounds from a Ritz solution.
    rigidity, mass = 72e9 * 0.005**3 / (12 * 0.91), 2690 * 0.005
    assert_allclose(plate.modes()[0][:5] * np.sqrt(mass / rigidity), [3.494, 8.547, 21.44, 27.46, 31.17], rtol=0.01)


def test_the_plate_is_clamped_along_its_first_nodes_and_resonates_with_unit_modal_masses():
    omegas, shapes = plate.modes()
    first = shapes[:, 0].reshape(21, 21)
    assert not shapes[:21].any()
    assert_allclose(first, first[:, ::-1], atol=1e-6)
    # The first mode is nearly a cantilever beam's, whose tip moves by 2 / sqrt(mass).
    assert abs(first[-1].mean()) == pytest.approx(2 / np.sqrt(2690 * 0.005), rel=0.01)
    response = plate.accelerations(np.sin(omegas[0] * np.arange(40_000) / 1000)[:, None], [431])
    expected = shapes[430, 0] * shapes[np.array(plate.SENSORS) - 1, 0] / 0.02
    assert_allclose(np.abs(response[-2000:]).max(axis=0), expected, rtol=0.01)


@pytest.mark.parametrize(("structure", "count"), [("six-dof", 6), ("plate", 20)])
def test_the_training_recording_is_the_sum_of_the_separate_load_cases(structure, count):
    total, *parts = (r.data for r in simulate(structure, seed=0) if r.path.name.startswith("train"))
    assert len(parts) == count
    assert_allclose(np.sum(parts, axis=0), total, atol=1e-5 * np.abs(total).max())


def test_the_frame_has_the_frequencies_of_its_opensees_model():
    assert_allclose(SteelFrame().omegas / (2 * np.pi), [1.481, 4.271, 6.396], atol=5e-4)


@needs_shared
@pytest.mark.parametrize(
    ("record", "scale", "peaks"),  # BL_3, CU_3 and CD_1 of an independent model of the frame. The last two yield.
    [
        ("NIS090", 0.2, [61.4, 284.7, 557.5]),
        ("RSN753_LOMAP_CLS000", 0.4, [97.6, 452.2, 770.3]),
        ("NIS090", 0.5, [153.0, 709.1, 1406.9]),
        ("NIS090", 0.8, [223.5, 1035.4, 2278.6]),
    ],
)
def test_the_frame_meets_its_check_values(record, scale, peaks):
    ground, step = ground_motion(SHARED / "ground-motions" / f"{record}.AT2")
    assert_allclose(np.abs(SteelFrame().shake(scale * ground, step)).max(axis=0)[1:], peaks, atol=0.06)


@needs_shared
def test_every_header_style_of_ground_motion_is_read():
    motions = {path.stem: ground_motion(path) for path in (SHARED / "ground-motions").iterdir()}
    found = [(len(motions[name][0]), motions[name][1]) for name in ("NIS090", "elCentro", "Rinaldi228")]
    assert found == [(4096, 0.01), (1559, 0.02), (1991, 0.01)]


def test_simulate_is_seeded(tmp_path):
    for folder, seed in (("first", 1), ("again", 1), ("other", 2)):
        vsensor("simulate", "six-dof", "--out", tmp_path / folder, "--seed", seed)
    first, again, other = (read(tmp_path / folder / "train-all.npz") for folder in ("first", "again", "other"))
    assert (first.data.shape, first.rate_hz) == ((20_000, 6), 1000)
    assert_array_equal(first.data, again.data)
    assert not np.allclose(first.data, other.data)


def test_simulate_takes_real_motions_and_refuses_a_cut_one(tmp_path):
    header, body = "a\nb\nc\nNPTS=  200, DT= .0100 SEC\n", "  .1000E+00 -.1000E+00\n"
    (tmp_path / "pulse.AT2").write_text(header + body * 100)
    vsensor("simulate", "frame", "--motions", tmp_path, "--out", tmp_path / "out")
    assert read(tmp_path / "out" / "train-pulse.npz").data.shape == (200, 4)
    (tmp_path / "short.at2").write_text(header + body * 60)
    error = vsensor("simulate", "frame", "--motions", tmp_path, "--out", tmp_path / "none", fails=True)
    assert "120 accelerations where its header says 200" in error
    assert not (tmp_path / "none").exists()
