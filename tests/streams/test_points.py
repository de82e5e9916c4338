"""Line protocol as loggers really write it: one odd point, field or outage costs no other point."""

import json
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from websockets.frames import Frame, Opcode

from servers import Server
from support import NAMES, Service, until, vibration

START = 1_717_164_000_000
DATA = vibration(3000, seed=1)


def accel(start, stop, layout="accel,sensor={name} value={value}", shift_ms=0):
    cells = ((row, name, value) for row in range(start, stop) for name, value in zip(NAMES, DATA[row], strict=True))
    return [f"{layout.format(name=name, value=str(value))} {START + 10 * row + shift_ms}" for row, name, value in cells]


def write(service, stream, lines):
    return service.http.post("/api/v2/write", params={"bucket": stream, "precision": "ms"}, content="\n".join(lines))


def assert_stored(service, stream, rows, lost=()):
    expected = DATA[: rows - 2].copy()
    for cell in lost:
        expected[cell] = np.nan
    served = service.export(stream)
    assert served["time"][0].timestamp() * 1000 == START
    assert_array_equal(served[[f"{name}.measured" for name in NAMES]], expected)


@pytest.mark.parametrize(
    "battery", ["battery,sensor=a volts=3.7", "battery,sensor=a value=3.7", "battery a=3.7", "a volts=3.7"]
)
def test_another_measurement_never_passes_for_a_channels_sample(service, stream, battery):
    first = [line for line in accel(0, 500) if not line.startswith("accel,sensor=a") or not line.endswith("2000")]
    for lines in (
        [*first, f"{battery} {START + 2000}", f"{battery} {START + 3003}"],  # The first is where `a` has no sample.
        [f"{battery} {START + 5000}"],
        [f"{battery} {START + 7000}", *accel(500, 1000)],
    ):
        assert write(service, stream, lines).status_code == 204
    assert_stored(service, stream, 1000, lost=[(200, 0)])
    assert service.ok("GET", f"streams/{stream}")["channels"][0]["field"] == "accel,sensor=a value"
    assert service.events(stream, "points") == ["passed_over"]


def test_a_battery_that_comes_first_is_not_taken_and_a_lone_number_at_the_rate_is(service, stream):
    assert "has not yet come at the stream's rate" in write(service, stream, [f"b,sensor=a volts=3.7 {START}"]).text
    assert write(service, stream, accel(0, 100, "accel,sensor={name} g={value}")).status_code == 204
    assert_stored(service, stream, 100)


def test_a_logger_that_writes_each_row_on_its_own_is_bound_by_its_second(service, stream):
    for row in range(10):
        assert write(service, stream, accel(row, row + 1)).status_code == 204
        if row in (1, 7):
            assert write(service, stream, [f"battery,sensor=a value=3.7 {START + 10 * row + 10}"]).status_code == 204
    assert_stored(service, stream, 10)


def test_other_tags_may_take_a_fields_place_but_not_share_its_rows(service, stream):
    layout = "accel,host=%s,sensor={name} value={value}"
    lines = [*accel(0, 100, layout % "one"), f"accel,kind=battery,sensor=a value=3.7 {START + 500}"]
    for part in (lines, [f"accel,kind=battery,sensor=a value=3.7 {START + 1000}"], accel(100, 200, layout % "two")):
        assert write(service, stream, part).status_code == 204
    assert write(service, stream, [*accel(200, 299, layout % "two"), *accel(299, 300, layout % "three")]).is_success
    assert_stored(service, stream, 300)


def test_a_tag_that_changes_from_point_to_point_and_a_byte_order_mark_cost_nothing(service, stream):
    for start in (0, 100):
        rows = (
            accel(row, row + 1, f"accel,q={row // 7 % 3},sensor={{name}} value={{value}}")
            for row in range(start, start + 100)
        )
        first, *rest = (line for row in rows for line in row)
        assert write(service, stream, [f"\ufeff{first}", *rest]).status_code == 204
    assert_stored(service, stream, 200)


def test_two_fields_at_the_rate_are_refused_until_an_operator_chooses(service, stream):
    rival = [f"velocity,sensor=a value=0.5 {START + 10 * row}" for row in range(300)]
    refusal = write(service, stream, accel(0, 100) + rival[:100])
    assert (refusal.status_code, "PUT the `field`" in refusal.text) == (409, True)
    assert [channel["stored"] for channel in service.ok("GET", f"streams/{stream}")["channels"]] == [0, 100, 100, 100]
    service.ok("PUT", f"streams/{stream}/channels/a", {"field": "accel,sensor=a value"})
    assert write(service, stream, accel(0, 200) + rival[:200]).status_code == 204
    assert write(service, stream, rival[200:]).status_code == 409
    assert_stored(service, stream, 200)
    assert service.ok("PUT", f"streams/{stream}/channels/a", {"field": None})["field"] is None


def test_of_two_points_with_one_stamp_the_last_is_kept_and_the_other_is_in_the_log(service, stream):
    lines = [f"accel,sensor=b value=77.5 {START + 5000}", *accel(0, 1000)]
    assert [write(service, stream, lines).status_code for _ in range(2)] == [204, 204]
    # A stamp that is repeated in the next write meets a stored sample, which stays.
    lines = [*(f"accel,sensor={name} value=88.5 {START + 9990}" for name in NAMES), *accel(1000, 2000)]
    assert [write(service, stream, lines).status_code for _ in range(2)] == [204, 204]
    assert_stored(service, stream, 2000)
    reasons = [event["reason"] for event in service.ok("GET", f"streams/{stream}/events") if event["type"] == "points"]
    assert [reason[-5:] for reason in reasons] == ["77.5."] + ["88.5."] * 4


def test_a_clock_that_steps_back_within_a_write_overwrites_nothing_and_stays_refused(service, stream):
    assert write(service, stream, accel(0, 600) + accel(600, 1000, shift_ms=-3000)).status_code == 409
    assert write(service, stream, accel(1000, 2000, shift_ms=-3000)).status_code == 409
    assert_stored(service, stream, 600)
    assert service.events(stream, "clock") == ["refused"]


def test_unrelated_fields_of_any_type_are_passed_over_and_quoted_numbers_are_read(service, stream):
    status = [f"status note={cell} {START + 10 * row}" for row, cell in enumerate(["1", '"x"', "t", "1x", "1e99"])]
    assert write(service, stream, accel(0, 100, 'rig {name}="{value}"') + status).status_code == 204
    assert_stored(service, stream, 100)


ODD_POINTS = {
    'accel,sensor={name} value="overload" {stamp}': "which is not a number",
    "accel,sensor={name} value=true {stamp}": "which is not a number",
    "accel,sensor={name} value=1e99 {stamp}": "too large for float32",
    "accel,sensor={name} val": "is not line protocol",
    "accel,sensor={name} value=1": "needs a time stamp",
    "accel,sensor={name} value=1 5": "falls on row -",
    "accel,sensor={name} value=1 9{stamp}": "Check `precision`",
    "accel,sensor={name} value=1 4102444800000": "in the server's future",
    "accel,sensor={name} value=1 1717164030000": None,  # It is held, and then set aside.
}


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(odd=st.sampled_from(list(ODD_POINTS)), row=st.integers(100, 199), column=st.integers(0, 3))
def test_one_odd_point_is_named_and_costs_only_itself(service, stream, odd, row, column):
    service.ok("DELETE", f"streams/{stream}")
    service.ok("PUT", f"streams/{stream}", {"model": "rig"})
    lines = accel(0, 300)
    lines[4 * row + column] = odd.format(name=NAMES[column], stamp=START + 10 * row)
    responses = [write(service, stream, lines[at : at + 400]) for at in (0, 400, 800)]
    assert [response.is_success for response in responses] == [True, ODD_POINTS[odd] is None, True]
    assert (ODD_POINTS[odd] or "") in responses[1].text
    assert_stored(service, stream, 300, lost=[(row, column)])
    assert "unchecked" not in service.series(stream, "a")["health"]


def test_a_write_to_a_stream_that_is_not_created_yet_is_to_be_kept(service):
    refusal = write(service, "tomorrow", accel(0, 100))
    assert (refusal.status_code, refusal.headers["Retry-After"], refusal.json()["code"]) == (503, "1", "unknown_stream")
    with service.socket("tomorrow") as socket:
        socket.send("\n".join(f"{line}000000" for line in accel(0, 100)))
        assert json.loads(socket.recv(5))["error"]["retryable"]
    service.ok("PUT", "streams/tomorrow", {"model": "rig"})
    until(lambda: service.ok("GET", "streams/tomorrow")["stored"] == 100)
    assert_stored(service, "tomorrow", 100)


def test_sockets_are_read_through_an_outage_and_their_lines_outlast_them(models, tmp_path, capfd):
    with Server(tmp_path / "redis") as server, Service("--models", models / "rig", "--redis", server.url) as service:
        service.ok("PUT", "streams/s", {"model": "rig"})
        server.kill()
        for start in range(0, 3000, 1000):  # The logger hangs up and connects again.
            with service.socket("s") as socket:
                for at in range(start, start + 1000, 250):
                    socket.send("\n".join(f"{line}000000" for line in accel(at, at + 250)).encode())
                assert socket.ping().wait(5)
        until(lambda: "waits in memory" in capfd.readouterr().err)
        server.start()
        until(lambda: service.http.get("/v1/streams/s").json().get("stored") == 3000)
        assert_stored(service, "s", 3000)
        assert set(service.series("s", "a")["health"]) == {"ok"}

        server.kill()
        with service.socket("s") as socket:
            socket.send(f"rig a=1 {START}000000")
    assert "1 messages of line protocol for stream 's' were never stored" in capfd.readouterr().err


@pytest.mark.long
def test_telegraf_is_pinged_in_time_and_loses_nothing_in_an_outage_of_two_minutes(models, tmp_path):
    """Like Telegraf, the sender gives up after 30 s with no ping. Its pongs never arrive, as behind unread frames."""
    pings = [time.monotonic()]
    with Server(tmp_path / "redis") as server, Service("--models", models / "rig", "--redis", server.url) as service:
        service.ok("PUT", "streams/s", {"model": "rig"})
        with service.socket("s", ping_interval=None) as socket:
            send = socket.protocol.send_frame

            def deaf(frame: Frame):
                pings.append(time.monotonic()) if frame.opcode is Opcode.PONG else send(frame)

            socket.protocol.send_frame = deaf
            for turn in range(15):
                socket.send("\n".join(f"{line}000000" for line in accel(200 * turn, 200 * turn + 200)).encode())
                {1: server.kill, 13: server.start}.get(turn, int)()
                time.sleep(10)
        assert np.diff([*pings, time.monotonic()]).max() < 25
        assert_stored(service, "s", 3000)
