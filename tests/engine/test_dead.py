"""Sensors that their own signal shows to be dead, and healthy ones that look a little like them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import resample_poly

from harm import events, harmed, health
from support import NAMES, SHARED, needs_shared, read_csv, save, trained, vibration, vsensor
from vsensor.engine.results import MEASURED, MISSING, VIRTUAL
from vsensor.models import bundle
from vsensor.recordings import read

MEANS = np.array([0, 50, -5, 0], np.float32)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("dead"), vibration(6000), options=["--range", "ch3=-500:500"])


def coarse(samples):
    return np.round(samples / 1.5) * np.float32(1.5)


def test_a_stuck_sensor_is_replaced_from_its_first_row_to_its_last(engine):
    truth = vibration(2000, seed=1)
    results = engine.run_record(harmed(truth, [("stuck", 2, 700, 600)]))
    assert np.flatnonzero(health(results)[:, 2] == "stuck").tolist() == list(range(700, 1300))
    assert (np.delete(health(results), 2, axis=1) == "ok").all()
    assert np.abs(results.value - truth)[16:-16].max() < 0.1 * truth[:, 2].std()
    assert f"stays at exactly {truth[700, 2]:.7g} g" in events(engine, results)[0].reason


@given(lost=st.floats(0.05, 0.7), whole_rows=st.booleans(), seed=st.integers(0, 99))
def test_gaps_do_not_hide_a_stuck_sensor(engine, lost, whole_rows, seed):
    samples = harmed(vibration(1600, seed), [("stuck", 2, 700, 900)])
    is_lost = np.random.default_rng(seed).random(1600) < lost
    samples[is_lost, slice(None) if whole_rows else 2] = np.nan
    labels = health(engine.run_record(samples))
    assert set(labels[700:, 2][~is_lost[700:]][15:]) == {"stuck"}  # Sixteen readings show it.
    assert set(labels[:700].ravel()) | set(np.delete(labels, 2, axis=1).ravel()) <= {"ok", "missing"}


def test_a_sensor_that_is_stuck_from_the_start_is_found(engine):
    assert (health(engine.run_record(harmed(vibration(500), [("stuck", 0, 0, 500)])))[:, 0] == "stuck").all()


def test_a_logger_that_repeats_its_last_row_is_stuck_but_a_structure_at_rest_is_not(engine):
    frozen, resting, padded = (vibration(1500, seed=1) for _ in range(3))
    frozen[1000:], resting[1000:], padded[1000:] = frozen[1000], MEANS, [0, 50, -5, 0.001]
    results = engine.run_record(frozen)
    assert (health(results)[1000:] == "stuck").all()
    assert (results.cells["source"][1000:] == MISSING).all()
    for samples in (resting, padded):
        assert (health(engine.run_record(samples)) == "ok").all()


def test_a_coarse_converter_may_rest_for_long_and_is_still_found_stuck(tmp_path):
    engine = trained(tmp_path, coarse(vibration(6000)))
    fading = (vibration(8000, seed=1) - MEANS) * np.exp(-np.abs(np.arange(8000) % 4000 - 1000) / 200)[:, None]
    samples = coarse(fading + MEANS + np.random.default_rng(0).normal(size=(8000, 4)) * [0, 0, 0.6, 0.6])
    assert (samples[2500:3900, 0] == 0).all()
    assert (engine.run_record(samples).cells["source"] == MEASURED).all()
    samples[4000:, 0] = 0
    assert (health(engine.run_record(samples))[5000:, 0] == "stuck").all()


def test_a_gateway_that_rounds_more_than_training_did_kills_nothing(engine):
    quiet = coarse((vibration(20_000, seed=1) - MEANS) / 8 + MEANS)
    assert (engine.run_record(quiet).cells["source"] == MEASURED).all()


@pytest.mark.parametrize("times", [2, 3, 7])
def test_a_gateway_that_repeats_each_sample_clips_nothing(engine, times):
    assert (engine.run_record(vibration(3000, seed=1).repeat(times, axis=0)).cells["source"] == MEASURED).all()


def test_a_slow_sway_stays_clipped_for_as_long_as_it_is_beyond_the_rail(tmp_path):
    def sway(seed):
        return resample_poly(vibration(400, seed) - MEANS, 30, 1) + np.random.default_rng(seed).normal(
            0, 0.01, (12_000, 4)
        )

    samples = (truth := sway(1).astype(np.float32)).copy()
    samples[:, 0] = truth[:, 0].clip(-15, 15)
    results = trained(tmp_path, sway(0)).run_record(samples)
    assert (health(results)[samples != truth] == "clipped").mean() > 0.98
    assert (health(results)[samples == truth] == "ok").all()


def test_a_slow_channel_is_not_stuck_in_an_earthquake(tmp_path):
    def record(scale, seed):
        return np.column_stack([scale * vibration(6000, seed), np.random.default_rng(seed).normal(size=60).repeat(100)])

    assert (trained(tmp_path, record(1, 0)).run_record(record(20, 1)).cells["source"] == MEASURED).all()


@pytest.mark.parametrize("rail", [1.5, 2.5])
def test_only_clipped_samples_are_replaced_and_the_peaks_come_back(engine, rail):
    truth = vibration(20_000, seed=1)
    samples, limit = truth.copy(), np.float32(rail * truth[:, 0].std())
    samples[:, 0] = truth[:, 0].clip(-limit, limit)
    results, clipped = engine.run_record(samples), samples != truth
    replaced = results.cells["source"] == VIRTUAL
    assert not (replaced & ~clipped).any()
    assert replaced[clipped].mean() > 0.95
    assert (health(results)[replaced] == "clipped").all()
    assert (np.abs(results.value[replaced]) >= limit).all()
    assert np.abs(results.value[:, 0]).max() == pytest.approx(np.abs(truth[:, 0]).max(), rel=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_clipping_that_begins_in_mid_event_is_found_at_its_first_peak(engine, seed):
    truth = vibration(1500, seed)
    peak = 500 + np.abs(truth[500:1000, 0]).argmax()
    onset = peak + np.abs(truth[peak : peak + 12, 0]).argmin()  # As the signal next passes its rest.
    samples, rail = truth.copy(), np.float32(0.4 * np.abs(truth[onset : onset + 60, 0]).max())
    samples[onset : onset + 60, 0] = truth[onset : onset + 60, 0].clip(-rail, rail)
    assert (health(engine.run_record(samples))[samples != truth] == "clipped").mean() > 0.85


@pytest.mark.parametrize("quanta", [12, 30, 75])
def test_a_coarse_broadband_signal_is_found_clipped_by_single_samples(tmp_path, quanta):
    def counts(seed):
        rng = np.random.default_rng(seed)
        return np.round((rng.normal(size=(40_000, 1)) + 0.1 * rng.normal(size=(40_000, 3))) * quanta / 2.2)

    engine, truth = trained(tmp_path, counts(0)[:4000], options=["--kind", "linear"]), counts(1)
    assert (health(engine.run_record(truth)) == "ok").all()
    samples = truth.copy()
    samples[:, 0] = truth[:, 0].clip(-quanta, quanta)
    labels = health(engine.run_record(samples))
    assert (labels[samples != truth] == "clipped").mean() > 0.9
    assert (labels[np.abs(samples) != quanta] == "ok").all()


def test_a_load_that_is_held_steady_is_not_clipped(tmp_path):
    def load_test(seed):
        rng = np.random.default_rng(seed)
        load = np.interp(np.arange(12_000), np.arange(0, 12_000, 60), rng.uniform(0, 20, 100).repeat(2))
        return np.round(load[:, None] * [1, 0.7, 1.3] + 0.004 * rng.normal(size=(12_000, 3)), 2)

    labels = health(trained(tmp_path, load_test(0), options=["--kind", "linear"]).run_record(load_test(1)))
    assert not (labels == "clipped").any()


def test_a_rail_is_remembered_until_the_signal_passes_it(engine):
    samples = vibration(9000, seed=1)
    samples[:1000, 0] = samples[:1000, 0].clip(max=15)
    samples[1000:8000] = (samples[1000:8000] - MEANS) / 10 + MEANS
    samples[[7000, 8900], 0] = 15
    results = engine.run_record(samples)
    assert health(results)[[7000, 8900], 0].tolist() == ["clipped", "ok"]
    assert results.value[7000, 0] == 15


def test_a_sensor_that_dies_on_its_rail_is_not_held_to_it(engine):
    truth = vibration(2000, seed=1)
    samples = truth.copy()
    samples[1000:, 0] = 45
    results = engine.run_record(samples)
    assert (health(results)[1000:, 0] == "stuck").all()
    assert np.abs(results.value - truth)[1000:-16, 0].max() < 2


@given(period=st.sampled_from([4, 8, 11.11, 20, 100 / 3, 100 / 7, 25.7, 333.3]), phase=st.sampled_from([0, 0.5, 0.123]))
@pytest.mark.parametrize(("step", "noise"), [(0, 0), (0.01, 0), (0.01, 0.003), (0.5, 0.1)])
def test_a_steady_sine_is_not_clipped(engine, step, noise, period, phase):
    wave = np.sin(2 * np.pi * (np.arange(3000)[:, None] + phase) / period) * [20, 16, 10, -6] + MEANS
    wave += noise * np.random.default_rng(0).normal(size=wave.shape)
    assert (engine.run_record(np.round(wave / step) * step if step else wave).cells["source"] == MEASURED).all()


@pytest.mark.parametrize("marker", [9.9e37, -9.91e37, -7999, -1_000_000, -9999, -999.25, -(2**31)])
@pytest.mark.parametrize("length", [1, 300])
def test_a_marker_is_replaced_and_harms_no_estimate(engine, marker, length):
    truth = vibration(1500, seed=1)
    samples = truth.copy()
    samples[:length, 0] = samples[800 : 800 + length, 1] = marker
    results = engine.run_record(samples)
    assert_array_equal(health(results), np.where(samples == truth, "ok", "out_of_range"))
    assert np.abs(results.cells["estimate"] - truth)[700:-16].max() < 1
    assert results.measured[800, 1] == np.float32(marker)


def test_a_signal_may_pass_through_a_markers_value(engine):
    samples = (vibration(1500, seed=1) - MEANS) * np.array([500, 500, 500, 1])
    row = 100 + np.abs(samples[100:, 0] + 7999).argmin()
    samples[row, 0] = -7999
    assert (engine.run_record(samples).cells["source"] == MEASURED).all()


def test_size_alone_proves_nothing_but_a_declared_range_does(engine):
    samples = vibration(3000, seed=1)
    samples[1000:] = (samples[1000:] - MEANS) * 40 + MEANS
    outside = (np.abs(samples) > 500) & [False, False, False, True]
    results = engine.run_record(samples)
    assert outside.sum() > 100
    assert_array_equal(health(results), np.where(outside, "out_of_range", "ok"))
    log = events(engine, results)
    assert "outside its declared range of -500 to 500" in log[0].reason
    assert [1000 < entry.row < 1128 for entry in log if entry.kind == "strong_motion"] == [True]


def test_jumps_on_several_channels_are_suspect_and_no_reference_until_they_are_back(engine):
    truth = vibration(3000, seed=1)
    samples = harmed(truth, [("jump", 0, 500, 600), ("jump", 1, 500, 600)])
    samples[2000:, 0] += 5000
    results = engine.run_record(samples)
    assert_array_equal(health(results), np.where(samples == truth, "ok", "suspect"))
    assert_array_equal(results.value, samples)
    assert np.abs(results.cells["estimate"] - truth)[16:-16, :2].max() < 3


@pytest.mark.parametrize("garbage", [2**31, -3e6, 4321])
@pytest.mark.parametrize(
    ("rows", "gaps"),
    [([0], []), ([0, 1, 2, 3], []), ([500], [range(300, 500)]), ([500], [range(498, 500)]), ([500], [range(501, 3000)]),
     ([500], [range(400, 500), range(501, 3000)])],
    ids=["first", "first four", "after a long gap", "after a short gap", "last word", "last word after a gap"],
)  # fmt: skip
def test_garbage_with_no_sample_beside_it_is_never_ok_and_harms_no_estimate(engine, garbage, rows, gaps):
    truth = vibration(3000, seed=1) + np.float32([0, 0, 100, 0])  # Beyond training's range, as in another season.
    lost = truth.copy()
    lost[1500:, 0] = lost[rows, 2] = np.nan
    for gap in gaps:
        lost[gap, 2] = np.nan
    samples = lost.copy()
    samples[rows, 2] = garbage * (1 + np.arange(len(rows)))
    results, right = engine.run_record(samples), engine.run_record(lost)
    assert set(health(results)[rows, 2]) <= {"suspect", "out_of_range"}
    assert_array_equal(np.delete(health(results), rows, axis=0), np.delete(health(right), rows, axis=0))
    assert_allclose(results.value[1500:, 0], right.value[1500:, 0], atol=0.05)


def test_a_new_level_after_a_long_gap_is_no_jump(engine):
    samples = vibration(600, seed=1)
    samples[200:300] = np.nan
    samples[300:, :3] += 2000
    assert (health(engine.run_record(samples))[300:400] == "ok").all()


def test_a_blow_is_no_jump(engine):
    samples = harmed(vibration(1500, seed=1), [("blow", column, 700, 800) for column in range(3)])
    assert (health(engine.run_record(samples))[:760] == "ok").all()


def test_training_and_scoring_leave_markers_out_and_say_so(tmp_path):
    samples = vibration(6000)
    samples[100:110, 0], samples[3000, 1], samples[4000, 2] = 9.9e37, -7999, 700
    path = save(tmp_path / "r.npz", samples)
    said = vsensor("train", path, "--out", tmp_path / "m", "--range", "c=-600:600")
    assert "r.npz: left out as markers, out of range, dead or not `ok`: 10 of a, 1 of b, 1 of c." in said
    assert max(score.nrmse for score in bundle.load(tmp_path / "m")[0].card.scores.values()) < 0.02
    assert "e+" not in vsensor("evaluate", tmp_path / "m", path, "--report", tmp_path / "r.html")


@pytest.mark.parametrize(
    ("given", "cause"),
    [("x=0:1", "--range names 'x'"), ("a=1:0", "LO below HI"), ("a", "CH=LO:HI"), ("a=0:nan", "'nan'")],
)
def test_a_bad_range_is_refused(tmp_path, given, cause):
    path = save(tmp_path / "r.npz", vibration(1000))
    assert cause in vsensor("train", path, "--out", tmp_path / "m", "--range", given, fails=True)


def test_fill_sums_up_what_it_found(models, tmp_path):
    samples = harmed(vibration(4000, seed=1), [("stuck", 0, 510, 390), ("gain", 2, 2000, 2000)])
    said = vsensor("fill", models / "rig", save(tmp_path / "r.npz", samples), "--out", tmp_path / "out.csv")
    filled = read_csv(tmp_path / "out.csv")
    stuck, suspect = filled["a.health"].count("stuck"), filled["c.health"].index("suspect")
    assert f"a: {stuck} rows virtual, 0 missing, 0 suspect ({stuck / 40:.3g}% virtual)" in said
    assert "9 s  a ok." in said
    assert f"{suspect / 100} s  c suspect. It reads 0.4\N{MULTIPLICATION SIGN} what its neighbours imply." in said
    assert [set(filled[f"{name}.source"]) for name in NAMES[1:]] == [{"measured"}] * 3


@needs_shared
def test_a_real_interrogators_jumps_are_never_ok(tmp_path):
    folder = SHARED / "recordings" / "footbridge-strain"
    engine = trained(tmp_path, read(folder / "train" / "1300.npz").data, options=["--lookahead", 2, "--kind", "linear"])
    samples = read(folder / "faulty" / "1310.npz").data
    results, jumped = engine.run_record(samples), np.abs(samples - np.median(samples, axis=0)) > 500
    assert (jumped.any(axis=0).sum(), jumped.any(axis=1).sum()) == (21, 505)
    assert (health(results)[jumped] != "ok").all()
    assert (results.cells["source"] == MEASURED).all()


@needs_shared
def test_a_real_seismometer_at_full_scale_is_out_of_range_there_only(tmp_path):
    samples = read(SHARED / "recordings" / "hawaii-seismometer" / "faulty" / "hove.npz").data
    engine = trained(tmp_path, samples[:3000], options=[f"--range=ch{n}=-8e6:8e6" for n in range(3)])
    results, outside = engine.run_record(samples), np.abs(samples) > 8e6
    assert_array_equal(health(results) == "out_of_range", outside)
    assert_array_equal(results.cells["source"] != MEASURED, outside)


@needs_shared
def test_a_real_load_test_has_no_clipping(tmp_path):
    folder = SHARED / "recordings" / "openlab-load-test"
    engine = trained(tmp_path, *(read(path).data for path in sorted(folder.glob("train/*"))))
    for path in [*folder.glob("test/*"), *folder.glob("extreme/*")]:
        assert not (health(engine.run_record(read(path).data)) == "clipped").any()
