"""Faults through the running service."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harm import HARMS, events, harmed, health
from support import NAMES, Service, frame, numbers, vibration
from vsensor.models import bundle


@pytest.fixture(scope="module")
def replica(models, redis_url):
    with Service("--models", models, "--redis", redis_url) as running:
        yield running


def send(service, stream, samples, index):
    return service.ok("POST", f"streams/{stream}/samples", frame(samples, index))


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(harms=HARMS, cuts=st.sets(st.integers(1, 2599), max_size=20), gap=st.tuples(st.integers(1, 2000), st.booleans()))
def test_labels_and_events_are_those_of_fill_whichever_process_takes_each_frame(
    models, service, replica, stream, harms, cuts, gap
):
    """A replica has only what Redis holds, as after a restart."""
    service.ok("DELETE", f"streams/{stream}")
    service.ok("PUT", f"streams/{stream}", {"model": "rig"})
    engine, samples = bundle.load(models / "rig")[1], harmed(vibration(2600, seed=1), harms)
    unsent = range(gap[0], gap[0] + 400 * gap[1])
    samples[unsent] = np.nan
    edges = sorted({0, *cuts, unsent.start, unsent.stop, 2600})
    for turn, (start, stop) in enumerate(pairwise(edges)):
        if start not in unsent:
            send((service, replica)[turn % 2], stream, samples[start:stop], start)
    filled = engine.run_record(samples)
    for column, name in enumerate(NAMES):
        series = service.series(stream, name)
        assert series["health"] == health(filled)[:2598, column].tolist()
        np.testing.assert_allclose(numbers(series["value"]), filled.value[:2598, column], rtol=1e-5, atol=1e-4)
    logged = [tuple(event.values())[2:8] for event in service.ok("GET", f"streams/{stream}/events")]
    assert logged == [entry[:6] for entry in events(engine, filled) if entry.row < 2598]


def test_a_suspect_has_both_values_and_one_call_replaces_it(service, stream):
    truth = vibration(2000, seed=1)
    samples = harmed(truth, [("bias", 1, 500, 1500)])
    assert send(service, stream, samples[:1500], 0)["channels"] == {}
    series = service.series(stream, "b")
    assert (series["health"][-1], series["source"][-1]) == ("suspect", "measured")
    assert (series["value"][-1], series["estimate"][-1]) == pytest.approx((samples[1497, 1], truth[1497, 1]), abs=0.5)
    assert service.series(stream, "b", max_points=1)["health"] == ["suspect"]
    service.ok("PUT", f"streams/{stream}/channels/b", {"mode": "virtual"})
    reply = send(service, stream, samples[1500:], 1500)["channels"]["b"]
    assert np.abs(np.array(reply["value"]) - truth[1498:1998, 1]).max() < 0.5


def test_measured_clears_a_suspect_accepts_its_new_zero_and_never_replaces(service, stream):
    samples = harmed(vibration(6000, seed=1), [("bias", 1, 500, 5500)])
    samples[1600, 1] = 9.9e37
    send(service, stream, samples[:1500], 0)
    service.ok("PUT", f"streams/{stream}/channels/b", {"mode": "measured"})
    assert send(service, stream, samples[1500:5000], 1500)["channels"] == {}
    service.ok("PUT", f"streams/{stream}/channels/b", {"mode": "auto"})
    send(service, stream, samples[5000:], 5000)
    labels = service.series(stream, "b")["health"]
    assert [row for row in range(1498, 5998) if labels[row] != "ok"] == [1600]
    assert labels[1600] == "suspect"


def test_a_stream_shows_its_alerts(service, stream):
    means = np.array([0, 50, -5, 0])
    send(service, stream, (vibration(500, seed=1) - means) * 10 + means, 0)
    assert service.ok("GET", f"streams/{stream}")["alerts"] == ["strong_motion"]
    send(service, stream, vibration(1500, seed=2), 500)
    assert service.ok("GET", f"streams/{stream}")["alerts"] == []
    log = service.ok("GET", f"streams/{stream}/events")
    assert [(e["type"], e["channel"], e["to"]) for e in log] == [
        ("strong_motion", None, to) for to in ("raised", "clear")
    ]


def test_a_marker_that_comes_late_is_not_served_as_measured(service, stream):
    samples = vibration(600, seed=1)
    service.ok("POST", f"streams/{stream}/samples", frame(samples[:, 1:], 0, NAMES[1:]))
    samples[[100, 101], 0] = 9.9e37, -7999
    service.ok("POST", f"streams/{stream}/samples", frame(samples[:, :1], 0, NAMES[:1]))
    series = service.series(stream, "a")
    assert series["health"][99:103] == ["unchecked", "out_of_range", "out_of_range", "unchecked"]
    assert series["source"][99:103] == ["measured", "virtual", "virtual", "measured"]


def test_a_clipped_sensor_keeps_its_condition_between_its_peaks_until_it_passes_its_rail(service, stream):
    def described():
        channel = service.ok("GET", f"streams/{stream}")["channels"][0]
        return channel["health"], channel["condition"]

    samples = harmed(vibration(9000, seed=1), [("clipped", 0, 0, 8000)])
    samples[2000:8000] = (samples[2000:8000] - [0, 50, -5, 0]) / 3 + [0, 50, -5, 0]
    send(service, stream, samples[:8000], 0)
    assert described() == ("ok", "clipped")
    send(service, stream, samples[8000:], 8000)
    assert described() == ("ok", "ok")
    begin, end = service.ok("GET", f"streams/{stream}/events")
    assert (begin["to"], end["to"], end["start"]) == ("clipped", "ok", begin["time"])
    assert end["count"] == np.count_nonzero(np.diff(np.array(service.series(stream, "a")["health"]) == "clipped")) / 2
