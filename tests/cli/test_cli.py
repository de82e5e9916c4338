import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support import NAMES, assert_equals_fill, numbers, read_csv, save, vibration, vsensor


@pytest.fixture
def recording(tmp_path):
    return save(tmp_path / "r.npz", vibration(1500, seed=1))


def test_fill_replaces_and_labels_and_keeps_what_was_measured(models, tmp_path):
    truth = vibration(600, seed=1)
    samples = truth.copy()
    samples[200:300, 0] = np.nan
    out = tmp_path / "out.csv"
    summary = vsensor("fill", models / "rig", save(tmp_path / "r.npz", samples), "--out", out, "--faulty", "c")
    filled = read_csv(out)
    suffixes = ["", ".measured", ".estimate", ".sigma", ".source", ".health"]
    assert list(filled) == ["time", "model", *(name + suffix for name in NAMES for suffix in suffixes)]
    assert_allclose(numbers(filled["time"]), np.arange(600) / 100)
    assert filled["a.source"] == ["measured"] * 200 + ["virtual"] * 100 + ["measured"] * 300
    assert filled["a.measured"][200:300] == [""] * 100
    assert_allclose(numbers(filled["a"]), truth[:, 0], atol=0.5)
    assert (set(filled["c.health"]), filled["c"]) == ({"disabled"}, filled["c.estimate"])
    assert_array_equal(numbers(filled["c.measured"]).astype(np.float32), truth[:, 2])
    assert "a: 100 rows virtual, 0 missing" in summary


def test_fill_matches_columns_by_name_and_keeps_stamps_digits_and_strangers(models, tmp_path):
    rows = [f"{5 + n / 100:.2f},0.123456789012,{n},50,1\n" for n in range(100) if n != 40]
    (tmp_path / "r.csv").write_text("time,D,=A1,b,c\n" + "".join(rows))
    vsensor("fill", models / "rig", tmp_path / "r.csv", "--out", tmp_path / "out.csv")
    filled = read_csv(tmp_path / "out.csv")
    assert filled["time"] == [row.partition(",")[0] for row in rows]
    assert set(filled["d"]) == {"0.123456789012"}
    assert (filled["'=A1"][40], filled["'=A1.source"][40], filled["'=A1.estimate"][40]) == ("41.0", "measured", "")
    assert filled["a.source"][0] == "virtual"


def test_evaluate_scores_what_fill_serves_and_owns_up_to_training_files(models, recording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = json.loads(vsensor("evaluate", models / "rig", recording, "--json"))
    vsensor("fill", models / "rig", recording, "--out", tmp_path / "out.csv", "--faulty", "b")
    filled = read_csv(tmp_path / "out.csv")
    inner = slice(json.loads((models / "rig" / "card.json").read_text())["filters"]["history"], -2)
    truth = numbers(filled["b.measured"])[inner]
    nrmse = np.sqrt(np.mean((numbers(filled["b"])[inner] - truth) ** 2)) / truth.std()
    assert report["channels"]["b"]["nrmse"] == pytest.approx(nrmse, rel=1e-3)
    assert report["held_out"]
    vsensor("train", recording, "--out", tmp_path / "m")
    assert "not held-out scores" in vsensor("evaluate", tmp_path / "m", recording)


def test_train_reads_csv_keeps_to_its_references_and_repeats_itself(tmp_path):
    np.savetxt(tmp_path / "r.csv", vibration(1000), delimiter=",", header="a,b,c,<i>d", comments="")
    arguments = ["train", tmp_path / "r.csv", "--out", tmp_path / "m", "--references", "b,c"]
    assert "--rate" in vsensor(*arguments, fails=True)
    cards = []
    for _ in range(2):
        vsensor(*arguments, "--rate", 250)
        cards.append(json.loads((tmp_path / "m" / "card.json").read_text()))
    assert cards[0] == cards[1]
    assert (cards[0]["rate_hz"], cards[0]["filters"]["references"]) == (250, ["b", "c"])
    assert cards[0]["scores"]["a"]["nrmse"] < 0.05
    assert "<i>" not in (tmp_path / "m" / "report.html").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train short.npz --out new", "Too little training data: 50 rows"),
        ("train gappy.npz --out new", "fewer gaps in 'b'"),
        ("train r.npz fast.npz --out new", "200 Hz"),
        ("train r.npz other.npz --out new", "has 'd', 'e'"),
        ("train r.npz r.npz --out new", "repeats another file"),
        ("train r.npz --target z --out new", "--target names 'z'"),
        ("train r.npz --steps 5 --out new", "--steps does not apply"),
        (
            "train r.npz --lookahead -1 --out new",
            "--lookahead cannot be '-1': input should be greater than or equal to 0",
        ),
        ("train r.npz --out .", "no part of a bundle"),
        ("train absent.npz --out new", "absent.npz: No such file"),
        ("train r.npz --band 5:60 --out new", "below half the rate, 50 Hz"),
        ("evaluate rig r.npz --report r.csv", "not one of vsensor's reports"),
        ("fill rig fast.npz --out new.csv", "sampled at 200 Hz, but the model at 100 Hz"),
        ("fill rig metres.npz --out new.csv", "'m/s2', but the model has it in 'g'"),
        ("fill rig r.npz --faulty z --out new.csv", "--faulty names 'z'"),
        ("fill rig r.csv --out r.csv", "never overwritten"),
        ("fill nothing r.npz --out new.csv", "card.json: No such file"),
        ("replay r.npz --url nowhere --stream s", "URL must be"),
        ("serve --redis unix:///nonexistent/redis.sock --port 0", "Redis cannot be used"),
        ("serve --host 0.0.0.0 --port 0", "needs a write token"),
    ],
)
def test_an_expected_failure_is_one_line_and_writes_nothing(models, recording, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    data = vibration(1500)
    shutil.copytree(models / "rig", "rig")
    save("short.npz", data[:50])
    save("fast.npz", data, fs=200)
    save("metres.npz", data, unit="m/s2")
    save("other.npz", data, [*"abce"])
    data[::10, 1:] = np.nan
    save("gappy.npz", data)
    (tmp_path / "r.csv").write_text("a,b\n1,2\n")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    assert cause in vsensor(*words.split(), fails=True)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_replay_equals_fill_and_may_be_repeated(models, service, tmp_path):
    samples = vibration(900)
    samples[500:, 1] = np.nan
    path = save(tmp_path / "r.npz", samples)
    replay = ["replay", path, "--url", service.url, "--stream", "replayed", "--speed", 50]
    assert "no stream 'replayed'" in vsensor(*replay, fails=True)
    for options in (["--model", "rig"], ["--frame-rows", 7]):
        assert "b: 398 rows virtual\nSent 900 rows; replayed is stored up to row 900." in vsensor(*replay, *options)
    vsensor("fill", models / "rig", path, "--out", tmp_path / "out.csv")
    assert_equals_fill(service.series("replayed", "b"), read_csv(tmp_path / "out.csv"), "b")
    assert "never overwritten" in vsensor(*replay, "--index", 10, fails=True)
