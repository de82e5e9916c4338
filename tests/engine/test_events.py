"""The log has every fault and recovery, and no flood."""

import numpy as np
import pytest
from hypothesis import given

from harm import HARMS, events, harmed, health
from support import NAMES, vibration
from vsensor.engine.events import Journal
from vsensor.engine.results import HEALTHS
from vsensor.models import bundle


@pytest.fixture(scope="module")
def rig(models):
    return bundle.load(models / "rig")[1]


def test_five_faults_in_turn_each_have_their_start_and_their_end(rig):
    kinds = ["missing", "stuck", "clipped", "gain", "drift"]
    truth = vibration(20_000, seed=1)
    # Each begins near rest: with so short a look-ahead, a sensor that sticks on its highest peak is clipped at first.
    starts = [start + np.abs(truth[start : start + 30, 0]).argmin() for start in range(1000, 16_000, 3500)]
    samples = harmed(truth, [(kind, 0, start, 1500) for kind, start in zip(kinds, starts, strict=True)])
    log = events(rig, rig.run_record(samples))
    assert [entry.new for entry in log] == [
        label for fault in ("missing", "stuck", "clipped", "suspect", "suspect") for label in (fault, "ok")
    ]
    assert [end.start for end in log[1::2]] == [begin.row for begin in log[::2]]
    assert log[5].spells > 10


def test_a_flapping_fault_is_one_episode_and_hides_no_other(rig):
    samples = vibration(10_200, seed=1)
    samples[100:10_000:7, 0] = np.nan
    samples[5001, 0] = 9.9e37
    log = events(rig, rig.run_record(samples))
    assert [(entry.row, entry.new) for entry in log] == [
        *[(100, "missing"), (101, "ok"), (107, "missing"), (108, "ok"), (114, "missing")],
        *[(5001, "out_of_range"), (5002, "missing"), (9999, "ok")],
    ]
    assert "comes and goes" in log[4].reason
    assert (log[-1].old, log[-1].start, log[-1].spells) == ("missing", 114, 1413)


def test_a_flapping_fault_that_comes_to_last_is_logged_and_so_is_its_end_at_once(rig):
    samples = vibration(3003, seed=1)
    samples[100:1000:7, 0] = samples[1000:3000, 0] = np.nan
    *_, lasts, ends = events(rig, rig.step(rig.start(), samples))
    assert (lasts.row, lasts.new, "lasts" in lasts.reason) == (1000, "missing", True)
    assert (ends.row, ends.new) == (3000, "ok")


def test_random_losses_for_an_hour_make_a_short_log(rig):
    samples = vibration(360_000, seed=1)
    samples[np.random.default_rng(0).random(len(samples)) < 0.002, 1] = np.nan
    assert len(events(rig, rig.run_record(samples))) < 20


@given(harms=HARMS)
def test_every_fault_is_logged_as_it_first_comes_and_the_log_ends_on_the_condition(rig, harms):
    outcome = rig.run_record(harmed(vibration(2600, seed=1), harms))
    journal, log = Journal.new(4).after(outcome, rig.card)
    for column, labels in enumerate(health(outcome).T):
        own = [entry for entry in log if entry.channel == NAMES[column]]
        for fault in set(labels) - {"ok"}:
            assert (np.argmax(labels == fault), fault) in [(entry.row, entry.new) for entry in own]
        condition = HEALTHS[journal.condition(column)]
        assert (condition == "ok") == (not own or own[-1].new == "ok")
        assert labels[-1] == "ok" or condition != "ok"
