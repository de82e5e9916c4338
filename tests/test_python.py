"""`read`, `train`, `load`, and a model's `evaluate` and `events`, with DataFrames in and out."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import vsensor
from harm import harmed
from support import NAMES, save, vibration
from support import vsensor as command
from vsensor_training.kinds import KINDS
from vsensor_training.kinds.linear import Linear


@pytest.mark.parametrize("rate_hz", [100, 256, 1 / 3])
def test_a_dataframe_that_was_read_trains_the_model_that_its_file_does(tmp_path, rate_hz):
    path = save(tmp_path / "r.npz", vibration(2000), fs=rate_hz)
    table, stages = vsensor.read(path), []
    assert (list(table), table.attrs["units"]["a"], table.index[3]) == (NAMES, "g", 3 / rate_hz)
    options = {"kind": "linear", "references": ["b", "c"], "range": {"a": (-99, 99)}}
    model = vsensor.train(table, tmp_path / "m", progress=lambda stage, _: stages.append(stage), **options)
    from_file = vsensor.train([path], out=tmp_path / "f", **options).card
    unlike = {"version", "training_files"}
    assert model.card.model_dump(exclude=unlike) == from_file.model_dump(exclude=unlike)
    assert (model.card.sensors[0].valid, stages[0]) == ((-99, 99), "linear filter")
    assert vsensor.load(tmp_path / "m").card == model.card
    assert [model.evaluate(part).attrs["held_out"] for part in (table, table[:1000])] == [False, None]


def test_read_gives_dates_gaps_and_the_files_own_digits(tmp_path):
    lines = [f"2024-05-31T14:00:{second:02}Z;{second},123456789012;7" for second in range(60) if second != 3]
    (tmp_path / "r.csv").write_text("\n".join(["time;a [mm];b", *lines]))
    table = vsensor.read(tmp_path / "r.csv", leave_out=["b"])
    assert_array_equal(table.index, pd.date_range("2024-05-31 14:00Z", periods=60, freq="s"))
    assert_array_equal(
        table["a [mm]"].iloc[:6],
        [0.123456789012, 1.123456789012, 2.123456789012, np.nan, 4.123456789012, 5.123456789012],
    )
    assert table.attrs == {"rate_hz": 1, "units": {"a [mm]": "mm"}}


def test_evaluate_gives_the_commands_scores(models, tmp_path):
    path, model = save(tmp_path / "r.npz", vibration(1500, seed=1)), vsensor.load(models / "rig")
    printed = json.loads(command("evaluate", models / "rig", path, "--json", "--report", tmp_path / "r.html"))
    scores = model.evaluate(path, report=tmp_path / "again.html")
    assert (scores.to_dict("index"), scores.attrs["held_out"]) == (printed["channels"], True)
    assert scores["nrmse"].tolist() == model.evaluate(vsensor.read(path))["nrmse"].tolist()
    assert (tmp_path / "again.html").read_text() == (tmp_path / "r.html").read_text()


def test_events_are_dated_as_the_samples_are(models):
    samples, model = harmed(vibration(1000, seed=1), [("missing", 1, 300, 200)]), vsensor.load(models / "rig")
    times = pd.date_range("2024-05-31 14:00Z", periods=1000, freq="10ms")
    log = model.events(pd.DataFrame(samples, times, NAMES))
    assert log[["time", "index", "channel", "to"]].values.tolist() == [
        [times[300], 300, "b", "missing"],
        [times[500], 500, "b", "ok"],
    ]
    assert (log["start"][1], log["count"][1]) == (times[300], 1)
    assert model.events(samples)["time"].tolist() == [3, 5]
    assert model.events(samples[:200]).empty


@pytest.mark.parametrize(
    ("recordings", "options", "cause"),
    [
        (np.zeros((9, 4)), {}, "Give a path, a DataFrame"),
        ([], {}, "Give a path, a DataFrame"),
        (pd.DataFrame(vibration(2000)), {}, "does not state its sample rate"),
        ("r.npz", {"kind": "magic"}, "'magic' is not one of 'adaptive'"),
        ("r.npz", {"steps": 5}, "--steps does not apply"),
        ("r.npz", {"band": (9, 1)}, "LO below HI"),
        ("r.npz", {"rate": -1}, "--rate cannot be '-1'"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, recordings, options, cause):
    with pytest.raises(vsensor.VsensorError, match=cause):
        vsensor.train(recordings, tmp_path / "m", **options)


def test_a_new_kind_is_a_class_and_an_entry_in_the_registry(tmp_path, monkeypatch):
    class Following(Linear):
        name = "following"
        peaks: bool = False

        def fit(self, dataset, progress):
            return self._linear_fit(dataset, progress).calibrated(follows_offsets=True, corrects_peaks=self.peaks)

    monkeypatch.setitem(KINDS, Following.name, Following)
    model = vsensor.train(save(tmp_path / "r.npz", vibration(2000)), tmp_path / "m", "following", peaks=True)
    assert (model.card.kind, bool(model.card.filters.follow_steps)) == ("following", True)
    assert set(model.fill(vibration(100), faulty="a").source[:, 0]) == {"virtual"}
