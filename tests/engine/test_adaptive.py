import asyncio
import re
import threading

import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt

from support import SHARED, Service, needs_shared, regimes, rms, trained, vibration, vsensor, wander
from vsensor.api.batcher import Job
from vsensor.api.service import Service as InProcess
from vsensor.engine import fir
from vsensor.engine.results import VIRTUAL
from vsensor.models import bundle
from vsensor.recordings import read
from vsensor.settings import ServiceOptions, Settings
from vsensor.streams import control
from vsensor.streams.frames import Frame
from vsensor.wire import binary
from vsensor_training.evaluation.scores import damage

RECORDINGS = SHARED / "recordings"


def errors(engine, truth, failed, start=0):
    """The first failed channel's errors and sigmas, from the row at which they all fail."""
    samples = truth.copy()
    samples[start:, failed] = np.nan
    cells = engine.run_record(samples).cells[start:, failed[0]]
    return cells["estimate"] - truth[start:, failed[0]], cells["sigma"]


@pytest.fixture(scope="module")
def drifting(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("drifting"), vibration(40_000) + 3 * wander(40_000) + 1000)


def test_the_default_kind_finds_regimes_within_a_file_and_only_where_there_are_some(models, tmp_path):
    engine = trained(tmp_path, regimes(24_000))
    error, _ = errors(engine, regimes(8000, seed=1), [0])
    settled = np.arange(8000) % 1000 > 200
    assert (engine.card.kind, engine.card.filters.experts > 1) == ("adaptive", True)
    assert rms(error[settled]) < 0.5 * engine.card.scores["ch0"].linear_nrmse * engine.card.scaling.std[0]
    assert bundle.load(models / "rig")[0].card.filters.experts == 1


def test_an_estimate_takes_over_with_no_step_and_its_band_grows_with_the_time_since(drifting):
    inside = []
    for seed in range(1, 13):  # One run of a random walk lies mostly inside its band or mostly outside.
        truth = vibration(6000, seed) + 3 * wander(6000, seed) + np.array([1040, 1000, 970, 1000])
        error, sigma = errors(drifting, truth, [seed % 4], start=2000)
        assert abs(error[:64].mean()) < 2
        assert np.median(sigma[-500:]) > 2 * np.median(sigma[:64])
        assert rms(np.diff(error[:-20])) < 0.1 * rms(np.diff(truth[:, seed % 4]))  # The vibration is not wrecked.
        inside.append(np.abs(error) < 1.96 * sigma)
    assert 0.85 < np.mean(inside) < 0.995


def test_an_offset_that_was_never_followed_is_not_claimed_as_known(drifting):
    truth = vibration(3000, seed=1) + 1000
    never, followed = (errors(drifting, truth, [0], start)[1][-500:] for start in (0, 2400))
    assert np.median(never) > 3 * np.median(followed)


def test_shared_drift_is_estimated_until_the_sensor_that_shares_it_fails_too(tmp_path):
    def record(rows, seed):
        return vibration(rows, seed) + 3 * wander(rows, seed)[:, :1] * np.array([1, 1, 0, 0], np.float32)

    engine, inside = trained(tmp_path, record(40_000, 0), options=["--lookahead", 2]), []
    for seed in range(1, 25):
        truth = record(6000, seed)
        (helped, narrow), (alone, wide) = (errors(engine, truth, failed, start=1000) for failed in ([0], [0, 1]))
        assert rms(helped) < 0.3
        assert np.median(wide[-500:]) > 5 * np.median(narrow[-500:])
        inside.append(np.abs(alone) < 1.96 * wide)
    assert np.mean(inside) > 0.85


def test_an_offset_is_followed_only_while_its_channel_is_healthy(drifting):
    truth = vibration(3000, seed=1) + 1000
    lying = truth + np.array([500, 0, 0, 0])
    honest, disabled = (drifting.run_record(samples, [0]).cells[:, 0] for samples in (truth, lying))
    assert (honest == disabled).all()


def test_a_spike_leaves_no_lasting_offset(drifting):
    truth = vibration(4000, seed=1) + 1000
    spiked = truth.copy()
    spiked[1000, 1] = 9.9e37
    clean, struck = (errors(drifting, samples, [0], start=3000) for samples in (truth, spiked))
    assert rms(struck[0] - clean[0]) < 0.2
    assert np.median(struck[1]) < 1.5 * np.median(clean[1])


@pytest.mark.parametrize("harm", ["one gap", "scattered gaps", "a channel dead in each file", "stuck"])
def test_harm_to_the_training_files_does_not_spread(tmp_path, models, harm):
    first, second = vibration(6000), vibration(6000, seed=7)
    if harm == "one gap":
        first[3000, 1] = np.nan
    elif harm == "scattered gaps":
        for record in (first, second):
            record[np.random.default_rng(0).random(record.shape) < 0.02] = np.nan
    elif harm == "stuck":
        first[1000:5000, 1] = 0
    else:
        first[:, 1] = second[:, 2] = np.nan
    engine, truth = trained(tmp_path, first, second, options=["--lookahead", 2]), vibration(4000, seed=1)
    clean = bundle.load(models / "rig")[1]
    for column in range(4):
        assert rms(errors(engine, truth, [column])[0][64:-8]) < 1.5 * rms(errors(clean, truth, [column])[0][64:-8])


def test_a_reference_that_misbehaved_in_training_is_dropped(tmp_path):
    samples = vibration(6000)
    twin = samples[:, 0] + np.random.default_rng(1).normal(scale=0.05, size=6000)
    twin[350:550] *= 30
    assert trained(tmp_path, np.column_stack([samples, twin])).card.filters.references == ["ch0", "ch1", "ch2", "ch3"]


def test_a_band_restricts_the_estimate_and_everything_says_so(tmp_path, redis_url):
    engine, truth = trained(tmp_path, vibration(12_000), options=["--band", "8:16"]), vibration(4000, seed=1)
    inside = sosfiltfilt(butter(4, [8, 16], "bandpass", fs=100, output="sos"), truth[:, 2])
    estimate = engine.run_record(truth, [2]).value[200:-200, 2]
    assert np.std(estimate - inside[200:-200]) < 0.3 * np.std(truth[:, 2] - inside)
    assert "estimates only 8 to 16 Hz" in (tmp_path / "model" / "report.html").read_text()
    with Service("--models", tmp_path / "model", "--redis", redis_url) as service:
        assert service.ok("GET", "models/model")["band_hz"] == [8, 16]
        assert service.ok("PUT", "streams/banded", {"model": "model"})["band_hz"] == [8, 16]


def test_solving_for_22_failures_of_66_holds_up_no_other_stream(tmp_path, unserved_redis, monkeypatch):
    rng = np.random.default_rng(0)
    data = (vibration(4500) @ rng.normal(size=(4, 66)) + 0.05 * rng.normal(size=(4500, 66))).astype(np.float32)
    names = tuple(trained(tmp_path, data[:4000], options=["--kind", "linear", "--lookahead", 1]).card.names)
    broken = data[4000:].copy()
    broken[:, ::3] = np.nan
    service = InProcess(Settings(ServiceOptions(), tmp_path / "model", tmp_path / "data", unserved_redis, None, None))
    for stream in ("solving", "sound"):
        control.put_stream(service.storage, stream, "model", service.models["model"], 10_000)
    released, solve = threading.Event(), fir.solve
    monkeypatch.setattr(fir, "solve", lambda *arguments: released.wait(30) and solve(*arguments))

    async def exchange():
        answers = asyncio.Queue()
        for start in (0, 250):
            for stream, samples in (("solving", broken), ("sound", data)):
                payload = binary.encode_frame(Frame(names, samples[start : start + 250], start))
                service.submit(Job(stream, payload, "binary", lambda answer, s=stream: answers.put_nowait((s, answer))))
            assert (await asyncio.wait_for(answers.get(), 10))[0] == "sound"
        released.set()
        return [binary.decode_reply((await answers.get())[1]) for _ in range(2)]

    async def served():
        async with service.running():
            return await exchange()

    first, second = asyncio.run(served())
    assert (first.stored, second.stored, len(second.channels)) == (250, 500, 22)
    assert (second.source == VIRTUAL).all()
    assert rms(second.value - data[4249:4499, ::3]) < 0.02 * data.std(axis=0).mean()


def test_the_report_opens_with_the_cover_and_needs_nothing_from_outside(tmp_path):
    rng, samples = np.random.default_rng(1), vibration(5000)
    pair = rng.normal(size=(5000, 1)) + 0.1 * rng.normal(size=(5000, 2))
    names = [*"abcd", "twin1", "<b>twin2", "lone"]
    scores = trained(tmp_path, np.hstack([samples, pair, rng.normal(size=(5000, 1))]), channels=names).card.scores
    twin = scores["twin1"]
    assert (twin.leans_on[0], twin.backup_nrmse, scores["lone"].nrmse) == ("<b>twin2", None, None)
    assert twin.nrmse == pytest.approx(np.sqrt(1 - 1 / 1.01**2), rel=0.15)
    assert 0.9 < twin.damage_ratio < twin.rms_ratio < 1.01
    assert scores["a"].backup_nrmse > scores["a"].nrmse

    vsensor("evaluate", tmp_path / "model", tmp_path / "0.npz", "--report", tmp_path / "again.html")
    for path in (tmp_path / "model" / "report.html", tmp_path / "again.html"):
        page = path.read_text()
        first_table = page[: page.index("</table>")]
        assert "covered while &lt;b&gt;twin2 works" in first_table
        assert "cannot be reconstructed" in first_table
        assert page.count('<g id="axes_') == 12
        assert not re.search(r'<b>twin|src=|href="[^#]|url\([^#]|nan', page)


def test_damage_counts_the_rainflow_example_of_astm_e1049():
    # Its ranges are 3 (half a cycle), 4 (one and a half), 6 (half), 8 (one) and 9 (half).
    expected = 0.5 * 3**3 + 1.5 * 4**3 + 0.5 * 6**3 + 8**3 + 0.5 * 9**3
    assert damage(np.array([-2.0, 0, 1, 1, -3, 5, -1, 3, -4, 4, -2])) == expected


@needs_shared
@pytest.mark.long
def test_on_a_real_bridge_the_band_holds_with_two_failures_and_past_1_g(tmp_path):
    folder = RECORDINGS / "painter-street-bridge"
    vsensor("train", *sorted((folder / "train").iterdir()), "--out", tmp_path / "model")
    engine = bundle.load(tmp_path / "model")[1]
    names = engine.card.names
    for split, floor in (("test", 0.85), ("extreme", 0.8)):
        records = [read(path).data for path in (folder / split).iterdir()]
        for target in ("ch04", "ch07", "ch08", "ch10"):
            for failed in ([target], [target, engine.card.scores[target].leans_on[0]]):
                error, sigma = np.hstack(
                    [errors(engine, record, [names.index(n) for n in failed]) for record in records]
                )
                assert floor < np.mean(np.abs(error) < 1.96 * sigma) < 0.995, (split, failed)
