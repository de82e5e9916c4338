"""Sensors that are alive but wrong, and structures that have changed."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
from scipy.signal.windows import tukey

from harm import events, harmed, health
from support import rms, trained, vibration, wander
from vsensor.engine.results import MEASURED
from vsensor.models import bundle
from vsensor.settings import SHIPPED_MODELS
from vsensor_training.structures import six_dof
from vsensor_training.structures.catalogue import simulate

REASONS = {
    "gain": "It reads 0.4\N{MULTIPLICATION SIGN} what its neighbours imply.",
    "polarity": "its polarity is flipped",
    "bias": "above what its neighbours imply",
    "drift": "above what its neighbours imply",
    "noise": "It carries noise of",
    "loose": "a loose mount",
}


@pytest.fixture(scope="module")
def rig(models):
    return bundle.load(models / "rig")[1]


@cache
def shipped(structure):
    return bundle.load(SHIPPED_MODELS / structure)[1]


@pytest.mark.parametrize("model", ["rig", "patient"])
@pytest.mark.parametrize("fault", REASONS)
def test_the_one_wrong_channel_is_named_and_no_longer_harms_the_others(models, model, fault):
    engine, truth = bundle.load(models / model)[1], vibration(3000, seed=1)
    for column in range(4):
        samples = harmed(truth, [(fault, column, 1000, 2000)])
        results = engine.run_record(samples)
        (entry,) = events(engine, results)
        assert (entry.channel, entry.new) == (engine.card.names[column], "suspect")
        assert 1000 < entry.row < 1700
        assert REASONS[fault] in entry.reason
        assert (results.value == samples).all()
        cells = results.cells[entry.row : -16]
        error = cells["estimate"] - truth[entry.row : -16]
        assert rms(error[:, column]) < 0.05 * truth[:, column].std()
        assert np.mean(np.abs(error) < 1.96 * cells["sigma"]) > 0.9


@pytest.mark.parametrize("structure", ["six-dof", "beam", "frame"])
def test_a_network_gives_way_to_the_filter_when_its_reference_is_suspect(structure):
    engine, truth = shipped(structure), next(simulate(structure, seed=5)).data[:3000]
    (network,) = engine.card.networks
    wrong, target = (engine.card.names.index(name) for name in (network.references[0], network.target))
    results = engine.run_record(harmed(truth, [("polarity", wrong, 300, 3000)]))
    assert [entry.channel for entry in events(engine, results)] == [network.references[0]]
    assert rms((results.cells["estimate"] - truth)[900:-40, target]) < 0.2 * truth[900:, target].std()


def test_a_mended_channel_is_taken_back_and_each_relapse_makes_that_slower(rig):
    samples = harmed(vibration(9000, seed=1), [("gain", 1, start, 640) for start in (640, 3200, 5760)])
    log = events(rig, results := rig.run_record(samples))
    assert [entry.new for entry in log[:4]] == ["suspect", "ok"] * 2
    waits = [np.argmax(health(results)[end:, 1] == "ok") for end in (1280, 3840, 6400)]
    assert 512 <= waits[0] < 700 < 1024 <= waits[1] < 1300 < 2000 < waits[2]


def test_rest_does_not_clear_a_lost_gain(rig):
    means, envelope = np.array([0, 50, -5, 0]), np.where(np.arange(8000) < 2000, 1, 1e-3)[:, None]
    samples = (vibration(8000, seed=1) - means) * envelope * [0.4, 1, 1, 1] + means
    samples += 0.05 * np.random.default_rng(0).normal(size=samples.shape)
    assert (health(rig.run_record(samples))[500:] == ["suspect", "ok", "ok", "ok"]).all()


def test_a_second_sensor_is_named_after_a_first():
    engine, truth = shipped("beam"), next(simulate("beam", seed=5)).data[:4000]
    samples = harmed(truth, [("polarity", 1, 500, 4000), ("gain", 4, 2000, 4000)])
    assert np.flatnonzero(health(engine.run_record(samples))[-1] != "ok").tolist() == [1, 4]


def test_of_two_channels_neither_is_blamed(tmp_path):
    def pair(seed):
        return vibration(4000, seed)[:, :1] * [1, 2] + 0.1 * np.random.default_rng(seed).normal(size=(4000, 2))

    engine = trained(tmp_path, pair(0))
    log = events(engine, engine.run_record(harmed(pair(1), [("gain", 0, 1000, 3000)])))
    assert [(entry.kind, entry.new) for entry in log] == [("model_mismatch", "raised")]


@pytest.mark.parametrize("kind", ["adaptive", "linear"])
def test_drift_like_that_of_training_is_no_fault_but_a_step_is(tmp_path, kind):
    engine = trained(tmp_path, vibration(30_000) + wander(30_000), options=["--kind", kind, "--lookahead", 2])
    samples = vibration(150_000, seed=1) + wander(150_000, seed=1) + np.array([30, 0, -20, 0], np.float32)
    assert events(engine, engine.run_record(samples)) == []
    (entry,) = events(engine, engine.run_record(harmed(samples[:4000], [("bias", 3, 2000, 2000)])))
    assert (entry.channel, entry.new) == ("ch3", "suspect")


@pytest.mark.parametrize("spring", range(6))
def test_a_weakened_spring_raises_a_mismatch_and_nothing_is_replaced(spring):
    engine = shipped("six-dof")
    sound, weak = (next(six_dof.load_cases(np.random.default_rng(3), 1 - k * np.eye(6)[spring]))[1] for k in (0, 0.5))
    assert events(engine, engine.run_record(sound)) == []
    results = engine.run_record(weak)
    assert events(engine, results)[0][1:5] == ("model_mismatch", None, "clear", "raised")
    assert (results.cells["source"] == MEASURED).all()


def test_under_a_mismatch_the_band_is_wide_enough():
    engine = shipped("six-dof")
    truth = next(six_dof.load_cases(np.random.default_rng(3), [1, 1, 1, 0.5, 1, 1]))[1]
    cells = engine.run_record(truth, [3]).cells[1000:, 3]
    assert rms(cells["estimate"] - truth[1000:, 3]) > 0.3 * truth[:, 3].std()
    assert np.mean(np.abs(cells["estimate"] - truth[1000:, 3]) < 1.96 * cells["sigma"]) > 0.9


def test_a_frame_that_yields_loses_no_sample_and_the_log_does_not_simply_blame_a_sensor():
    engine = shipped("frame")
    results = engine.run_record(next(simulate("frame", seed=7, scale=2)).data)
    log = events(engine, results)
    assert (results.cells["source"] == MEASURED).all()
    assert [entry.kind for entry in log[:2]] == ["strong_motion", "model_mismatch"]
    assert all("may be the structure" in entry.reason for entry in log if entry.new == "suspect")


@pytest.mark.parametrize("failed", [*combinations(range(4), 2), *combinations(range(4), 3)])
def test_losing_sensors_of_the_demos_frame_raises_no_mismatch(failed):
    truth = next(simulate("frame", seed=1)).data
    samples = np.tile(truth * tukey(len(truth), 0.3)[:, None], (2, 1))
    samples[200:, failed] = np.nan
    assert {entry.new for entry in events(shipped("frame"), shipped("frame").run_record(samples))} == {"missing"}
