"""One wrong index or clock, case by case: it harms no other frame, and real gaps and backlogs still work."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import NAMES, ShiftedService, frame, until, vibration, vsensor

START = 1_717_164_000_000
DAY_ROWS = 8_640_000
DATA = vibration(30_000, seed=1)
HALVES = slice(0, 2), slice(2, 4)
_names = (f"placed{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def service(models, redis_url, tmp_path_factory):
    with ShiftedService(tmp_path_factory.mktemp("clock"), "--models", models / "rig", "--redis", redis_url) as running:
        yield running


class Rig:
    """A stream whose row 0 is at START. A live one keeps the service's clock at the time of its rows."""

    def __init__(self, service, is_live=False, data=DATA):
        self.service, self.name, self._is_live, self._data = service, next(_names), is_live, data
        service.set_clock(START + (0 if is_live else 10**11))
        service.ok("PUT", f"streams/{self.name}", {"model": "rig"})

    def post(self, start, rows=100, half=slice(None), **place):
        if self._is_live:
            self.service.set_clock(START + 10 * (start + rows))
        body = frame(self._data[start : start + rows, half], names=NAMES[half], **place)
        return self.service.http.post(f"/v1/streams/{self.name}/samples", json=body)

    def send(self, start, stop, count=0, clock_ms=0, carries=("index", "time"), rows=100, half=slice(None)):
        """The statuses of frames from a gateway that adds `count` to its index and `clock_ms` to its time."""
        statuses = set()
        for at in range(start, stop, rows):
            place = {"index": at + count, "time": START + 10 * at + clock_ms}
            statuses.add(self.post(at, rows, half, **{key: place[key] for key in carries}).status_code)
        return statuses

    def events(self):
        return self.service.events(self.name, "clock")

    def assert_serves(self, stop, gaps=(), late=()):
        """Exactly the true samples at their true times, as `ok` but for the late ones."""
        served, expected = self.service.export(self.name), self._data[: stop - 2].copy()
        health = np.full(len(expected), "ok", object)
        for start, end in gaps:
            expected[start:end], health[start:end] = np.nan, "missing"
        for start, end in late:
            health[start:end] = "unchecked"
        rows = (served["time"].array.asi8 // 1000 - START) // 10
        assert rows[-1] == stop - 3
        assert np.isin(np.flatnonzero(health != "missing"), rows).all()
        assert_array_equal(served[[f"{name}.measured" for name in NAMES]], expected[rows])
        assert served["c.health"].tolist() == health[rows].tolist()


@pytest.mark.parametrize("ahead", [DAY_ROWS, 2**31, 7000])
@pytest.mark.parametrize("has_time", [False, True])
def test_after_a_stray_index_a_dead_channel_is_estimated_and_a_stuck_one_is_found(service, ahead, has_time):
    data = DATA.copy()
    data[2000:, 0], data[2500:, 1] = np.nan, data[2500, 1]
    rig = Rig(service, data=data)
    rig.send(0, 100)
    rig.send(100, 2000, carries=["index"])
    assert rig.send(2000, 2100, ahead, carries=["index", "time"][: 1 + has_time]) == {200}
    assert service.ok("GET", f"streams/{rig.name}")["final"] == (2098 if has_time else 1998)
    assert rig.send(2100, 4000, carries=["index"]) == {200}
    rig.assert_serves(4000, gaps=[] if has_time else [(2000, 2100)])
    dead, stuck, *_ = service.ok("GET", f"streams/{rig.name}/latest")
    assert (dead["time"], dead["source"], stuck["health"]) == (START + 39_970, "virtual", "stuck")
    assert dead["value"] == pytest.approx(DATA[3997, 0], abs=4 * dead["sigma"])
    assert rig.events() == (["restarted", "steady"] if has_time else ["held", "set_aside"])


def test_a_stray_that_was_set_aside_is_in_a_file_that_replay_can_send_to_its_rows(service, data):
    rig = Rig(service)
    rig.send(0, 500)
    for _ in range(2):  # A resend is no second witness.
        assert rig.send(500, 600, DAY_ROWS, carries=["index"]) == {200}
    rig.send(600, 900)
    held, _ = [event for event in service.ok("GET", f"streams/{rig.name}/events") if event["type"] == "clock"]
    (path,) = data.glob(f"archive/{rig.name}/*/held/*")
    assert str(path.relative_to(data / "archive")) in held["reason"]
    vsensor("replay", path, "--url", service.url, "--stream", rig.name, "--index", 500, "--speed", 0)
    rig.assert_serves(900, late=[(500, 600)])


def test_on_a_live_stream_the_servers_clock_refuses_an_index_that_has_jumped_for_good(service):
    rig = Rig(service, is_live=True)
    rig.send(0, 100)
    rig.send(100, 7000, carries=["index"])
    assert rig.send(7000, 7100, 500, carries=["index"]) == {200}  # Five seconds ahead: held, and then set aside.
    rig.send(7100, 7200, carries=["index"])
    assert rig.send(7200, 7600, DAY_ROWS, carries=["index"]) == {422}
    error = rig.post(7600, index=7600 + DAY_ROWS).json()["error"]
    assert (error["code"], "PUT the stream's `clock`" in error["message"]) == ("future", True)
    service.ok("PUT", f"streams/{rig.name}/clock", {"index_offset": -DAY_ROWS})
    assert rig.send(7200, 8000, DAY_ROWS, carries=["index"]) == {200}
    rig.assert_serves(8000, gaps=[(7000, 7100)])
    assert rig.events() == ["held", "set_aside", "refused", "offset"]


@pytest.mark.parametrize("carries", [["index"], ["time"], ["index", "time"]])
@pytest.mark.parametrize("is_live", [False, True])
def test_a_real_gap_and_the_backlog_that_follows_the_live_rows(service, data, carries, is_live):
    rig = Rig(service, is_live)
    rig.send(0, 100)
    assert rig.send(100, 1000, carries=carries) | rig.send(20_000, 20_100, carries=carries) == {200}
    is_held = not is_live and len(carries) == 1
    assert service.ok("GET", f"streams/{rig.name}")["final"] == (998 if is_held else 20_098)
    assert rig.send(20_100, 20_500, carries=carries) == {200}
    rig.assert_serves(20_500, gaps=[(1000, 20_000)])
    assert rig.send(1000, 20_000, carries=carries, rows=1000) == {200}
    rig.assert_serves(20_500, late=[(1000, 20_000)])
    assert rig.events() == ["held", "released"] * is_held
    assert not list(data.glob(f"archive/{rig.name}/*/held/*"))


@pytest.mark.parametrize("backlog", [False, True])
def test_a_lone_frame_after_a_gap_is_stored_once_its_gateway_has_fallen_quiet(service, backlog):
    rig = Rig(service)
    rig.send(0, 1000, carries=["time"])
    rig.send(20_000, 20_100, carries=["time"])
    rig.send(1000, 20_000 if backlog else 0, carries=["time"], rows=1000)
    service.set_clock(START + 10**11 + 60_000)
    until(lambda: service.ok("GET", f"streams/{rig.name}")["final"] == 20_098)
    rig.assert_serves(20_100, gaps=[] if backlog else [(1000, 20_000)])


def test_a_replay_at_fifty_times_runs_into_the_servers_future_gaps_and_all(service):
    rig = Rig(service)
    for at in [*range(0, 20_000, 500), *range(28_000, 30_000, 500)]:
        service.set_clock(START + at * 10 / 50 + 61_000 * (at > 19_000))  # The stream is over a minute old by the gap.
        assert rig.post(at, 500, index=at).status_code == 200
    served = service.export(rig.name)["a.measured"].dropna()
    assert_array_equal(served, np.delete(DATA[:29_998, 0], range(20_000, 28_000)))


@pytest.mark.parametrize("first", [0, 100, 4321])
@pytest.mark.parametrize("pause", [0, 700])
def test_a_count_that_restarts_goes_on_by_its_time_and_an_old_frame_is_still_a_resend(service, first, pause):
    rig, count = Rig(service), first - 2000 - pause
    rig.send(0, 2000, 5_000_000)
    assert rig.send(2000 + pause, 3000, count) == {200}
    for carries in (["index", "time"], ["index"]):
        assert rig.send(1900, 2000, 5_000_000, carries=carries) == {200}
    assert rig.send(3000, 4000, count, carries=["index"]) == {200}
    rig.assert_serves(4000, gaps=[(2000, 2000 + pause)])
    assert rig.events() == ["restarted"]


@pytest.mark.parametrize("carries", [["index", "time"], ["index"]])
def test_an_old_frame_is_a_resend_even_where_the_new_count_has_come_to_its_index(service, carries):
    rig = Rig(service)
    rig.send(0, 2000)
    rig.send(2000, 3900, -2000)
    assert rig.send(1900, 2000, carries=carries) | rig.send(3900, 4500, -2000) == {200}
    rig.assert_serves(4500)


@pytest.mark.parametrize(("began_at", "status"), [(5_000_000, 422), (0, 409)])
def test_a_count_that_restarts_with_no_time_is_refused_until_an_operator_places_it(service, began_at, status):
    rig = Rig(service)
    rig.send(0, 1000, began_at)
    assert rig.send(1000, 3000, -1000, carries=["index"]) == {status}
    assert "PUT the stream's `clock`" in rig.post(3000, index=2000).text
    service.ok("PUT", f"streams/{rig.name}/clock", {"index_offset": began_at + 1000})
    assert rig.send(1000, 3000, -1000, carries=["index"]) | rig.send(900, 1000, began_at, carries=["index"]) == {200}
    rig.assert_serves(3000)
    assert rig.events() == ["refused", "offset"]


def test_a_second_restart_is_not_filed_in_the_gap_that_the_first_one_left(service):
    rig = Rig(service, data=np.resize(DATA, (80_000, 4)))
    rig.send(0, 1000)
    service.ok("PUT", f"streams/{rig.name}/clock", {"index_offset": 1000})
    assert rig.send(2000, 72_000, -1000, carries=["index"], rows=10_000) == {200}  # Its first rows were never sent.
    assert rig.send(72_000, 72_500, -72_000, carries=["index"]) == {422}
    rig.assert_serves(72_000, gaps=[(1000, 2000)])


@pytest.mark.parametrize("rows", [20, 100, 1000])
def test_a_clock_that_steps_back_stays_refused_past_the_old_end(service, rows):
    rig = Rig(service)
    rig.send(0, 2000, carries=["time"], rows=rows)
    assert rig.send(2000, 4000, clock_ms=-3000, carries=["time"], rows=rows) == {409}
    assert rig.send(5000, 6000, clock_ms=-3000, carries=["time"], rows=rows) == {409}
    assert "300 rows (3000 ms) before" in rig.post(6000, time=START + 57_000).text
    assert rig.events() == ["refused"]
    service.ok("PUT", f"streams/{rig.name}/clock", {"time_offset_ms": 3000})
    assert rig.send(2000 - rows, 2000, carries=["time"], rows=rows) == {200}  # From before the step.
    assert rig.send(2000, 6000, clock_ms=-3000, carries=["time"], rows=rows) == {200}
    rig.assert_serves(6000)


def test_a_clock_that_is_put_right_again_needs_no_operator(service):
    rig = Rig(service)
    rig.send(0, 2000, carries=["time"])
    assert rig.send(2000, 3000, clock_ms=-3000, carries=["time"]) == {409}
    assert rig.send(3000, 4000, carries=["time"]) == {200}
    rig.assert_serves(4000, gaps=[(2000, 3000)])


def test_after_a_wrong_file_an_operator_can_say_that_the_clock_is_right(service):
    rig = Rig(service)
    rig.send(0, 1000)
    assert rig.send(5000, 6000, -5000, carries=["index"]) | rig.send(1000, 1100, carries=["index"]) == {409}
    service.ok("PUT", f"streams/{rig.name}/clock", {})
    assert rig.send(1000, 2000, carries=["index"]) == {200}
    rig.assert_serves(2000)


def test_a_file_that_was_refused_at_the_wrong_index_is_taken_at_the_right_one(service):
    rig = Rig(service)
    rig.send(0, 1000)
    assert rig.send(1000, 2500, -1000, carries=["index"]) == {409}
    assert rig.send(1000, 2500, carries=["index"], rows=500) == {200}
    rig.assert_serves(2500)


def test_a_small_stray_that_was_believed_costs_only_the_frames_that_it_overlaps(service):
    rig = Rig(service)
    rig.send(0, 1000)
    rig.send(1000, 1100, 450, carries=["index"])
    assert [rig.send(at, at + 100, carries=["index"]) for at in range(1100, 1800, 100)] == [
        {status} for status in (200, 200, 200, 409, 409, 200, 200)
    ]


@pytest.mark.parametrize("step_ms", [-3000, 3000, 10**12, -START])
def test_an_index_that_continues_overrules_a_clock_that_steps(service, step_ms):
    rig = Rig(service)
    rig.send(0, 1000)
    assert rig.send(1000, 2000, clock_ms=step_ms) | rig.send(2300, 3000, clock_ms=step_ms) == {200}
    rig.assert_serves(3000, gaps=[(2000, 2300)])
    assert rig.events() == ["stepped"]


def test_a_backlog_from_before_the_clock_stepped_goes_by_its_index(service):
    rig = Rig(service)
    rig.send(0, 500)
    rig.send(500, 1000, clock_ms=2000)
    assert rig.send(3000, 3500, clock_ms=7000) | rig.send(1000, 3000, clock_ms=2000) == {200}
    rig.assert_serves(3500, late=[(1000, 3000)])


def test_a_count_that_stood_still_through_an_outage_is_overruled_by_both_clocks(service):
    rig = Rig(service, is_live=True)
    rig.send(0, 1000)
    assert rig.send(20_000, 21_000, -19_000) == {200}
    rig.assert_serves(21_000, gaps=[(1000, 20_000)])


def test_a_frame_whose_index_and_time_are_both_astray_is_refused_alone(service):
    rig = Rig(service)
    rig.send(0, 1000)
    error = rig.post(1000, index=DAY_ROWS, time=START + 3_600_000).json()["error"]
    assert (error["code"], "Send only the one that is right" in error["message"]) == ("ambiguous", True)
    assert rig.send(1100, 2000) == {200}
    rig.assert_serves(2000, gaps=[(1000, 1100)])
    assert rig.events() == ["refused"]


@pytest.mark.parametrize(("count", "clock_ms"), [(-1000, 0), (0, 5000)])
def test_a_second_gateway_with_a_count_or_a_clock_of_its_own_joins_where_the_first_is(service, count, clock_ms):
    rig = Rig(service)
    rig.send(0, 1000, half=HALVES[0])
    for at in range(1000, 2000, 100):
        assert rig.send(at, at + 100, half=HALVES[0]) | rig.send(at, at + 100, count, clock_ms, half=HALVES[1]) == {200}
    assert_array_equal(service.export(rig.name)["c.measured"][1000:], DATA[1000:1998, 2])


@pytest.mark.parametrize("carries", [["time"], ["index", "time"]])
def test_a_logger_that_starts_in_1970_dates_nothing_and_goes_on_once_it_has_its_clock(service, carries):
    rig = Rig(service, is_live=True)
    assert rig.send(0, 500, clock_ms=-START, carries=carries) == {422}
    assert rig.post(0, time=0).json()["error"]["code"] == "clock_unset"
    assert rig.send(500, 1000, carries=carries) == {200}
    assert rig.send(1000, 1200, -1000, -START, carries) <= {409, 422}  # It boots again.
    assert rig.send(1200, 2000, -1000, carries=carries) == {200}
    served = service.export(rig.name)
    expected = np.where((np.arange(500, 1998) // 200 == 5), np.nan, DATA[500:1998, 0])
    assert served["time"][0].timestamp() * 1000 == START + 5000
    assert_array_equal(served["a.measured"], expected)
    assert rig.events()[:2] == ["refused"] * 2


@pytest.mark.parametrize("carries", [["time"], ["index", "time"]])
def test_a_logger_that_starts_in_2000_is_followed_to_the_present(service, carries):
    rig = Rig(service, is_live=True)
    rig.send(0, 500, clock_ms=946_684_800_000 - START, carries=carries)
    assert rig.send(500, 1000, carries=carries) == {200}
    served = service.export(rig.name, **{"from": START + 5000})
    assert served["time"][0].timestamp() * 1000 == START + 5000
    assert_array_equal(served["a.measured"], DATA[500:998, 0])


def test_the_first_row_of_a_frame_that_slipped_may_come_again_alone(service):
    rig = Rig(service)
    assert rig.post(0, 8000, time=START).is_success
    assert [rig.post(8000, rows, time=START + 79_980).json()["stored"] for rows in (8000, 1)] == [15_998] * 2
