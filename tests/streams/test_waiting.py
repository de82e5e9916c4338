"""Gateways that run apart, and samples that come too late."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import NAMES, frame, vibration

START = 1_717_164_000_000
DATA = vibration(30_000, seed=1)
HALVES = slice(0, 2), slice(2, 4)


def send(service, stream, start, stop, half, data=DATA):
    service.ok(
        "POST", f"streams/{stream}/samples", frame(data[start:stop, half], start, NAMES[half], time=START + 10 * start)
    )


def learned(service, stream):
    return service.ok("GET", f"streams/{stream}")["learned_wait_seconds"]


@pytest.mark.parametrize("turns", ["ABABABABABAB", "ABABBAABBAAB"])
def test_two_loggers_that_flush_every_ten_seconds_are_both_checked_from_their_second_flush(service, stream, turns):
    data, ends = DATA.copy(), {"A": 0, "B": 0}
    data[2000:, 3] = data[2000, 3]
    for logger in turns:
        rows, half = range(ends[logger], ends[logger] + 1000), HALVES[logger == "B"]
        fields = (",".join(f"{n}={v!s}" for n, v in zip(NAMES[half], data[row, half], strict=True)) for row in rows)
        body = "\n".join(f"rig {text} {START + 10 * row}" for text, row in zip(fields, rows, strict=True))
        assert service.http.post(f"/api/v2/write?bucket={stream}&precision=ms", content=body).status_code == 204
        ends[logger] = rows.stop
    served = service.export(stream)
    assert served["c.health"].tolist() == ["unchecked"] * 1000 + ["ok"] * 4998
    assert set(zip(served["d.health"][2050:], served["d.source"][2050:], strict=True)) == {("stuck", "virtual")}
    assert f'channel="d",health="stuck",stream="{stream}"' in service.http.get("/metrics").text
    assert service.events(stream, "clock") == ["late"]


def test_the_wait_has_a_limit_and_fades_and_a_dead_gateway_is_then_left(service, stream):
    send(service, stream, 0, 13_000, HALVES[0])
    send(service, stream, 0, 500, HALVES[1])
    assert learned(service, stream) == 2  # Past the limit, that is a backlog.
    send(service, stream, 3000, 13_000, HALVES[1])
    assert learned(service, stream) == 120
    finals = []
    for stop in (24_900, 25_000):
        send(service, stream, 13_000, stop, HALVES[0])
        finals.append(service.ok("GET", f"streams/{stream}")["final"])
    assert finals == [12_998, 24_998]
    service.ok("POST", f"streams/{stream}/samples", frame(DATA[:10], 2_000_000, time=START + 20_000_000))
    assert learned(service, stream) == 2


def test_a_wait_that_an_operator_chose_stays_and_a_late_sample_is_unchecked_everywhere(service, stream):
    service.ok("PUT", f"streams/{stream}", {"model": "rig", "wait_seconds": 2})
    for start in (0, 10_000):
        for half in HALVES:
            send(service, stream, start, start + 10_000, half)
    assert learned(service, stream) is None
    assert_array_equal(np.float32(service.series(stream, "c")["value"]), DATA[:19_998, 2])
    for points in (100_000, 1000, 10):
        chart = service.series(stream, "c", max_points=points, format="chart")
        assert {*chart["health"]} == {"unchecked"}
        assert ({*chart["source"]}, {*chart["health_code"]}, {*chart["ok"]}) == ({"measured"}, {7}, {None})
        assert chart["unchecked"] == chart["value"]
    assert service.ok("GET", f"streams/{stream}/latest")[2]["health"] == "unchecked"
    assert service.ok("PUT", f"streams/{stream}", {"model": "rig", "wait_seconds": "auto"})["learned_wait_seconds"] == 2


def test_in_a_bucket_unchecked_is_worse_than_ok_and_better_than_suspect(service, stream):
    data = DATA.copy()
    data[700, 2] = 900
    send(service, stream, 0, 500, slice(None))
    send(service, stream, 510, 1000, slice(None), data)
    send(service, stream, 500, 510, slice(None))
    assert [service.series(stream, name, max_points=1)["health"] for name in "ac"] == [["unchecked"], ["suspect"]]
