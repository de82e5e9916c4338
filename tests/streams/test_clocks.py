"""Gateways whose clocks jitter, drift, step back or start again."""

import itertools
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from support import NAMES, data_of, frame, replica, service_parts, until, vibration
from vsensor.streams import control
from vsensor.streams.frames import Frame

START = 1_717_164_000_000
DATA = vibration(40_000, seed=1)
HALVES = slice(0, 2), slice(2, 4)
_names = (f"clock{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def parts(models, unserved_redis):
    return service_parts(models / "rig", unserved_redis, data_of(unserved_redis))


def run(parts, frames):
    """The outcomes, the stored samples, and the clock's events."""
    (history, models), name, ingest = parts, next(_names), replica(*parts)
    control.put_stream(history, name, "rig", models["rig"], 10_000)
    outcomes = []
    while len(outcomes) < len(frames):
        outcomes += ingest({name: frames[len(outcomes) :][:50]})[name]
    stream = history.load(name)
    events = [event for event in history.events(stream, 0, 10_000) if event["type"] == "clock"]
    return outcomes, history.raw(stream, 0, max(stream.cursor.ends)).view(np.float32), events


def timed(half, start, stop, error_rows):
    return Frame(tuple(NAMES[half]), DATA[start:stop, half], None, START + 10 * float(start + error_rows))


@given(size=st.sampled_from([1, 2, 7, 50]), seed=st.integers(0, 999))
def test_jitter_under_half_a_row_changes_nothing_even_in_the_first_frame_or_a_resend(parts, size, seed):
    rng, frames = np.random.default_rng(seed), []
    for at in range(0, 350, size):
        frames += [timed(half, at, at + size, rng.choice([-0.49, 0.49, rng.uniform(-0.49, 0.49)])) for half in HALVES]
        if rng.random() < 0.3:
            frames.append(frames[rng.integers(len(frames))])
    outcomes, stored, events = run(parts, frames)
    assert not events and not [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    assert_array_equal(stored, DATA[:350])


@pytest.mark.parametrize(("ppm", "news"), [(100, "rows_left_empty"), (-100, "rows_set_aside")])
@pytest.mark.parametrize(("size", "jitter"), [(100, 0), (37, 0.3)])
def test_a_drifting_clock_stays_within_a_row_of_its_stamps_and_each_slip_is_an_event(parts, ppm, news, size, jitter):
    rng, frames = np.random.default_rng(0), []
    for at in range(0, 35_000, size):
        drifted = timed(HALVES[1], at, at + size, at * ppm / 1e6 + rng.uniform(-jitter, jitter))
        frames += [timed(HALVES[0], at, at + size, 0), drifted, drifted]
    outcomes, stored, events = run(parts, frames)
    assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    assert_array_equal(stored[:35_000, :2], DATA[:35_000, :2])
    assert {event["to"] for event in events} == {news} and len(events) in (3, 4)
    row_of = {sample.tobytes(): row for row, sample in enumerate(stored[:, 2:])}
    rows = np.array([row_of.get(sample.tobytes(), -1) for sample in DATA[:35_000, 2:]])
    assert np.abs(rows - np.arange(35_000) * (1 + ppm / 1e6))[rows >= 0].max() < 1.05
    for row, event in zip(np.flatnonzero(rows < 0), events if ppm < 0 else [], strict=True):
        assert f"c {DATA[row, 2]!s}, d {DATA[row, 3]!s}" in event["reason"]


def test_an_index_that_drifts_from_its_time_is_logged_as_the_gap_doubles(parts):
    frames = [Frame(tuple(NAMES), DATA[at : at + 500], at, START + at * 10.001) for at in range(0, 30_000, 500)]
    _, stored, events = run(parts, frames)
    assert [(event["to"], round(event["index"], -4)) for event in events] == [
        ("drifting", 10_000),
        ("drifting", 20_000),
    ]
    assert_array_equal(stored, DATA[:30_000])


def post(service, stream, rows, half=slice(None), **place):
    return service.http.post(f"/v1/streams/{stream}/samples", json=frame(DATA[rows, half], names=NAMES[half], **place))


def test_a_frame_from_the_future_or_over_stored_rows_is_refused_alone(service, stream):
    post(service, stream, slice(100), time=START)
    for code, moment in (("future", time.time() * 1000 + 90_000), ("conflict", START + 990), ("conflict", START + 500)):
        at = service.ok("GET", f"streams/{stream}")["stored"]
        assert post(service, stream, slice(900, 1000), time=moment + (at - 100) * 10).json()["error"]["code"] == code
        assert post(service, stream, slice(at, at + 100), time=START + at * 10).json()["stored"] == at + 100
    assert_array_equal(np.float32(service.series(stream, "a")["value"]), DATA[:398, 0])
    assert not service.events(stream, "clock")


def test_a_clock_that_steps_back_for_good_is_logged_and_goes_on_with_an_offset(service, stream):
    def send(at, half, lag_ms=0):
        return post(service, stream, slice(at, at + 50), half, time=START + at * 10 - lag_ms)

    for at in range(0, 600, 50):
        assert [send(at, half).status_code for half in HALVES] == [200, 200]
    refusals = [send(at, HALVES[1], 5000) for at in (600, 650, 700)]
    assert "500 rows (5000 ms) before" in refusals[0].text
    assert service.events(stream, "clock") == ["refused"]
    for _ in range(2):
        about = service.ok("PUT", f"streams/{stream}/clock", {"channels": ["c", "d"], "time_offset_ms": 5000})
    assert [channel["time_offset_ms"] for channel in about["channels"]] == [0, 0, 5000, 5000]
    for at in range(600, 900, 50):
        assert [send(at, HALVES[0]).status_code, send(at, HALVES[1], 5000).status_code] == [200, 200]
    assert "different clock offsets" in send(900, slice(None)).text
    assert_array_equal(np.float32(service.series(stream, "d")["value"]), DATA[:898, 3])
    assert service.events(stream, "clock") == ["refused", "offset"]


def test_an_index_that_starts_again_goes_on_by_its_time_or_by_an_offset(service, stream):
    for _ in range(2):  # A resend of row 0 is no restart, whenever it is stamped.
        post(service, stream, slice(100), index=0, time=START + _ * 2000)
    assert post(service, stream, slice(300, 400), index=0, time=START + 3000).json()["stored"] == 100
    assert post(service, stream, slice(400, 500), index=100).json()["stored"] == 200
    assert post(service, stream, slice(600, 700), index=0).status_code == 409
    service.ok("PUT", f"streams/{stream}/clock", {"index_offset": 600})
    assert post(service, stream, slice(600, 700), index=0).json()["stored"] == 100
    expected = DATA[:698, 0].copy()
    expected[100:300] = expected[500:600] = np.nan
    assert_array_equal(np.array(service.series(stream, "a")["measured"], np.float32), expected)
    assert service.events(stream, "clock") == ["restarted", "offset"]


def test_a_stream_that_goes_quiet_is_stale_and_a_resend_does_not_freshen_it(service, stream):
    def stale():
        return {row["stale"] for row in service.ok("GET", f"streams/{stream}/latest")}

    assert stale() == {True}
    post(service, stream, slice(100), time=START)
    assert stale() == {False}
    service.ok("PUT", f"streams/{stream}", {"model": "rig", "stale_seconds": 0.2})
    until(lambda: stale() == {True})
    post(service, stream, slice(100), time=START)
    assert service.ok("GET", f"streams/{stream}")["stale"]
