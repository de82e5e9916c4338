import json
import re
import shutil
from dataclasses import replace
from statistics import geometric_mean
from xml.etree import ElementTree

import numpy as np
import pytest

from harm import events
from support import SHARED, needs_shared, rms, save, trained, vibration, vsensor
from vsensor.engine.step import Engine
from vsensor.engine.wavelets import wavelet_maps
from vsensor.models import bundle
from vsensor.models.sessions import open_graph
from vsensor_training.papers import cwt, response
from vsensor_training.papers.study import figures, run
from vsensor_training.structures.catalogue import simulate


def only(study, columns, cases=slice(None)):
    """The rows of a study for some of its trained models, and its methods that need no training."""
    kept = [replace(case, models={column: case.models[column] for column in columns}) for case in study.cases[cases]]
    part = replace(study, cases=kept)
    return list(figures(part, run(part), study.measures[0]))


def gain(rows, column):
    return geometric_mean(row["published"] / row[column] for row in rows)


def test_six_dof_is_reproduced_and_beaten(tmp_path):
    cases = json.loads(vsensor("reproduce", "six-dof", "--json", "--plot", tmp_path / "p.svg"))["cases"]
    assert [(case["case"], case["published"]) for case in cases[::5]] == [("1-1", 2.75e-5), ("1-6", 1.1e-4)]
    assert 1 / 3 < gain(cases, "response-cnn") < 3
    assert gain(cases, "adaptive") > 100
    assert gain(cases, "adaptive") > gain(cases, "adaptive-no-lookahead") > gain(cases, "linear-no-lookahead") > 1
    paths = ElementTree.parse(tmp_path / "p.svg").findall(".//{*}path")
    assert sum(bool(re.search("stroke: #(1c2430|c8500a)", path.get("style", ""))) for path in paths) == 8


@pytest.mark.long
def test_adaptive_has_an_expert_for_each_of_the_plates_twenty_loads():
    rows = only(response.plate(0), ["adaptive"])
    assert gain(rows[:4], "adaptive") > 1000
    assert gain(rows[4:], "adaptive") > 0.5  # No expert is for these.


def test_the_modal_sensor_is_near_the_published_one():
    rows = only(response.beam(0), [])
    assert 0.1 < geometric_mean(row["modal"] / row["published-modal"] for row in rows) < 1


def test_a_generalist_serves_a_load_that_training_never_saw(tmp_path):
    cases = {recording.path.stem: recording.data[:2500] for recording in simulate("beam", seed=0)}
    taught = [samples for name, samples in cases.items() if name.startswith("train")]
    engine = trained(tmp_path, *taught, options=["--lookahead", 0])
    single = engine.card.model_copy(update={"filters": engine.card.filters.model_copy(update={"experts": 1})})
    pooled, generalist = (Engine(single, engine.bank.precisions[[at]], [], finds_faults=False) for at in (0, -1))

    def error(model, locations):
        records = [cases[f"test-loc{location:02}"] for location in locations]
        return geometric_mean(rms((model.run_record(r, [2]).value - r)[600:, 2]) / r[:, 2].std() for r in records)

    unseen, seen = (2, 4, 6, 8, 10, 12, 13), (3, 5, 7, 9, 11)
    assert error(generalist, unseen) < 0.6 * error(pooled, unseen)
    assert error(engine, unseen) < 0.7 * error(pooled, unseen)
    assert error(engine, seen) < 0.01
    assert not any(events(engine, engine.run_record(cases[f"test-loc{location:02}"])) for location in seen)


def test_recordings_that_are_alike_get_no_generalist(tmp_path):
    assert trained(tmp_path, *(vibration(2000, seed) for seed in range(3))).card.filters.experts == 1


@needs_shared
def test_on_the_yielding_frame_adaptive_is_a_tenth_below_linear():
    study = cwt.frame(0, SHARED / "ground-motions")
    assert sum(len(recording.data) for recording in study.cases[0].models["linear"][0].recordings) > 75_000
    (row,) = only(study, ["linear", "adaptive"], slice(-1, None))
    assert row["linear"] < 105
    assert row["adaptive"] < 0.9 * row["linear"]


def test_any_ground_motions_will_do_but_one_is_too_few(tmp_path):
    header = "a\nb\nc\nNPTS=  300, DT= .0100 SEC\n"
    (tmp_path / "a.AT2").write_text(header + "\n".join(f"{0.3 * np.sin(n / 9):.4E}" for n in range(300)))
    assert "one to train on and one to test on" in vsensor("reproduce", "frame", "--motions", tmp_path, fails=True)
    shutil.copy(tmp_path / "a.AT2", tmp_path / "b.AT2")
    study = cwt.frame(0, tmp_path)
    assert "b are tested on, and a is load case 2's" in study.notes[0]
    assert np.abs(study.cases[-1].recordings[0].data[:, 3]).max() > 1250  # It yields.


@pytest.mark.parametrize(("option", "cause"), [("--plot", "not one of vsensor's plots"), ("--motions", "has none")])
def test_reproduce_refuses_before_it_trains(tmp_path, option, cause):
    (tmp_path / "mine.svg").write_text("<svg/>")
    assert cause in vsensor("reproduce", "beam", option, tmp_path / "mine.svg", fails=True)
    assert (tmp_path / "mine.svg").read_text() == "<svg/>"


def test_without_cwt_the_network_does_not_see_the_bands(tmp_path):
    words = ["train", save(tmp_path / "r.npz", vibration(3000)), "--out", tmp_path / "m", "--no-cwt"]
    assert "--no-cwt does not apply" in vsensor(*words, fails=True)
    vsensor(*words, "--kind", "cwt-cnn", "--target", "a", "--steps", 250)
    model = bundle.load(tmp_path / "m")[0]
    references = np.random.default_rng(0).normal(size=(1, 700, 2))
    maps = wavelet_maps(model.card.networks[0].wavelet, 100, references[0], np.full(3, 600))
    maps[1, :, 2:], maps[2, :, :2] = 3, 1
    plain, other_bands, other_strains = open_graph(model.graphs[0])(maps)
    assert (plain == other_bands).all()
    assert not np.allclose(plain, other_strains)
