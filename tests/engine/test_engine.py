import re
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from harm import HARMS, events, harmed
from support import regimes, save, trained, vibration, vsensor, wander
from vsensor.engine.results import DISABLED, MEASURED, MISSING, VIRTUAL, Outcome
from vsensor.engine.state import State
from vsensor.engine.step import Engine
from vsensor.models import bundle
from vsensor.settings import SHIPPED_MODELS
from vsensor_training.structures.catalogue import simulate
from vsensor_training.structures.frame import SteelFrame
from vsensor_training.structures.motions import synthetic_motion


@cache
def shipped(structure):
    return bundle.load(SHIPPED_MODELS / structure)[1], next(simulate(structure, seed=5)).data[:2600]


@pytest.fixture(scope="module")
def rig(models):
    return bundle.load(models / "patient")[1]


@pytest.fixture(scope="module")
def gated(models):
    return bundle.load(models / "gated")[1]


@pytest.fixture(scope="module")
def farsighted(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("farsighted"), vibration(6000), options=["--lookahead", 100])


@pytest.fixture(scope="module")
def yielding(tmp_path_factory):
    """A model of the frame shaken past yield, and a recording that is stronger still."""
    ground, step = synthetic_motion(np.random.default_rng(0))
    scale = 557.5 / 0.2 / np.abs(SteelFrame().shake(0.01 * ground, step)[:, 3] / 0.01).max()
    *taught, test = (SteelFrame().shake(scale * n / 10 * ground, step).astype(np.float32) for n in range(3, 9))
    return trained(tmp_path_factory.mktemp("yielding"), *taught, options=["--references", "ch0,ch1"]), test[:2600]


def nrmse(estimate, truth):
    return np.sqrt(np.mean((estimate - truth) ** 2)) / truth.std()


@pytest.mark.parametrize("model", ["six-dof", "beam", "frame", "gated", "farsighted", "yielding"])
@given(cuts=st.sets(st.integers(1, 2599), max_size=30), harms=HARMS)
def test_cutting_sharing_and_storing_change_nothing(gated, farsighted, yielding, model, cuts, harms):
    own = {"gated": (gated, regimes(2600, 1) + wander(2600, 1)), "farsighted": (farsighted, vibration(2600, 1))}
    engine, samples = (own | {"yielding": yielding}).get(model) or shipped(model)
    samples, singles = harmed(samples, harms), range(harms[0][2], harms[0][2] + 24)
    whole, state, other, parts = engine.run_record(samples), engine.start(), engine.start(), []
    for start, stop in pairwise(sorted({0, *cuts, *singles, len(samples)})):
        if start % 3 == 0:
            state = State.from_bytes(engine.card, bytes(state))
        parts += engine.finish(
            [engine.begin(other, samples[::-1][start:stop]), engine.begin(state, samples[start:stop])]
        )[1:]
    parts.append(engine.end(state))
    cut = Outcome.joined(parts).cells
    assert_array_equal(cut[["source", "health"]], whole.cells[["source", "health"]])
    assert events(engine, *parts) == events(engine, whole)
    for field in ("estimate", "sigma"):
        assert_allclose(
            cut[field], whole.cells[field], rtol=1e-5, atol=4e-6 * np.nanmax(np.abs(whole.cells["estimate"]))
        )


@pytest.mark.parametrize(("structure", "limit"), [("six-dof", 0.15), ("beam", 0.01), ("frame", 0.25)])
def test_each_shipped_network_estimates_a_recording_it_never_saw(structure, limit):
    engine, samples = shipped(structure)
    (network,) = engine.card.networks
    target = engine.card.names.index(network.target)
    assert network.is_served
    assert nrmse(engine.run_record(samples, [target]).value[50:, target], samples[50:, target]) < limit


def test_peaks_past_yield_are_corrected_and_nothing_else(yielding):
    engine, truth = yielding
    filters = engine.card.filters
    assert [bool(law.peaks) for law in filters.laws] == [False, False, False, True]
    laws = [law.model_copy(update={"peaks": None}) for law in filters.laws]
    card = engine.card.model_copy(update={"filters": filters.model_copy(update={"laws": laws})})
    plain = Engine(card, engine.bank.precisions, [])
    with_peaks, without = (one.run_record(truth, [3]).value[:, 3] for one in (engine, plain))
    changed = with_peaks != without
    assert 0 < changed.mean() < 0.25
    assert np.std((with_peaks - truth[:, 3])[changed]) < 0.8 * np.std((without - truth[:, 3])[changed])


def test_no_linear_estimate_reads_its_own_channel(rig):
    samples = vibration(500, seed=1)
    healthy = rig.run_record(samples).cells[:, 2]
    samples[:, 2] = np.nan
    failed = rig.run_record(samples).cells[:, 2]
    assert_allclose(failed["estimate"], healthy["estimate"], atol=1e-5)
    assert (healthy["source"] == MEASURED).all()
    assert (failed["source"] == VIRTUAL).all()


def test_the_filter_stands_in_for_a_network_whose_reference_fails():
    engine, truth = shipped("six-dof")
    samples = truth.copy()
    samples[:, 3] = samples[1000:1200, 2] = np.nan
    results = engine.run_record(samples)
    whole = bundle.load(SHIPPED_MODELS / "six-dof")[0]
    without_network = replace(whole, card=whole.card.model_copy(update={"networks": []}), graphs=[])
    linear = without_network.engine().run_record(samples).value[:, 3]
    from_filter = np.flatnonzero(results.value[:, 3] == linear)
    assert from_filter.tolist() == list(range(1001, 1215))  # The network reads rows t - 15 to t - 1.
    assert nrmse(linear[1001:1215], truth[1001:1215, 3]) < 0.4


def test_the_band_holds_and_follows_the_motion_and_the_failures(rig):
    truth = vibration(6000, seed=2)
    one, two = (rig.run_record(truth, failed).cells[:, 0] for failed in ([0], [0, 1]))
    for cells in (one, two):
        assert 0.92 < np.mean(np.abs(cells["estimate"] - truth[:, 0]) < 1.96 * cells["sigma"]) < 0.98
    assert np.median(two["sigma"]) > 1.1 * np.median(one["sigma"])
    strong = rig.run_record(20 * (truth - truth.mean(axis=0)) + truth.mean(axis=0)).cells[:, 0]
    assert np.median(strong["sigma"]) > 5 * np.median(one["sigma"])


def test_the_band_widens_when_the_references_stop_agreeing():
    engine, _ = shipped("beam")
    cases = {case.path.stem: case.data[:5000] for case in simulate("beam", seed=5)}
    trained, unseen = (
        engine.run_record(cases[name], [5]).cells["sigma"][500:, 5] for name in ("test-loc07", "test-loc08")
    )
    assert np.median(unseen) > 5 * np.median(trained)


def test_the_band_holds_when_the_load_moves_to_where_training_never_had_it():
    engine, _ = shipped("beam")
    samples = next(case.data for case in simulate("beam", seed=5) if case.path.stem == "test-loc08")[:5000]
    cells = engine.run_record(samples, [2]).cells[500:, 2]
    assert nrmse(cells["estimate"], samples[500:, 2]) > 0.2
    assert np.mean(np.abs(cells["estimate"] - samples[500:, 2]) < 1.96 * cells["sigma"]) > 0.8


def test_the_band_covers_the_padded_start_of_a_structure_in_motion():
    engine, samples = shipped("beam")
    for failed in ([2], [2, 1]):
        cells = engine.run_record(samples, failed).cells[:40, 2]
        assert np.mean(np.abs(cells["estimate"] - samples[:40, 2]) < 1.96 * cells["sigma"]) > 0.9


def test_the_band_of_a_saturated_network_still_holds():
    engine, samples = shipped("frame")
    cells = engine.run_record(10 * samples).cells[:, 2]
    error = np.abs(cells["estimate"] - 10 * samples[:, 2])
    assert error.max() > samples[:, 2].max()
    assert np.mean(error < 1.96 * cells["sigma"]) > 0.95


def test_with_nothing_to_estimate_from_a_value_is_missing(rig):
    samples = vibration(300)
    samples[100:110] = np.nan
    results = rig.run_record(samples, disabled=[1])
    assert (results.cells["source"][100:110] == MISSING).all()
    assert np.isnan(results.value[100:110]).all()
    assert (results.cells["health"][:, 1] == DISABLED).all()
    assert np.isnan(results.value[99, 1])
    assert results.measured[99, 1] == samples[99, 1]


def test_unrelated_and_constant_channels_are_not_estimated(tmp_path):
    samples = np.column_stack([vibration(4000), np.random.default_rng(1).normal(size=4000), np.full(4000, 7)])
    recording = save(tmp_path / "r.npz", samples, [*"abcd", "noise", "still"])
    table = vsensor("train", recording, "--out", tmp_path / "m")
    assert re.search(r"^noise +no backup: cannot be reconstructed.*\nstill +no signal to judge by", table, re.MULTILINE)
    results = bundle.load(tmp_path / "m")[1].run_record(samples, disabled=[0, 4, 5])
    assert results.cells["source"][2000].tolist() == [VIRTUAL, MEASURED, MEASURED, MEASURED, MISSING, MISSING]


@pytest.mark.parametrize("structure", ["six-dof", "frame"])
def test_an_absurd_sample_yields_no_infinity(structure):
    engine, samples = shipped(structure)
    spiked = samples.copy()
    spiked[700, 0] = 3e38
    cells = engine.run_record(spiked).cells
    assert not np.isinf([cells["estimate"], cells["sigma"]]).any()
    assert_allclose(cells["estimate"][2000:], engine.run_record(samples).cells["estimate"][2000:], rtol=1e-4, atol=1e-3)
