import json
import re
from urllib.parse import quote

import numpy as np
import pytest
import redis
from numpy.testing import assert_allclose, assert_array_equal

from support import NAMES, Service, frame, numbers, vibration

DATA = vibration(3000, seed=1)
START = 1_717_164_000_000  # 2024-05-31T14:00:00Z


def send(service, stream, *arguments, **options):
    return service.ok("POST", f"streams/{stream}/samples", frame(*arguments, **options))


def keys_of(redis_url, stream):
    with redis.Redis.from_url(redis_url) as store:
        return {key: store.dump(key) for key in store.keys(f"*{{{stream}}}*")}


def test_a_null_is_estimated_and_the_reply_lists_only_what_is_not_measured(service, stream):
    assert send(service, stream, DATA[:100], 0) == {"stored": 100, "index": 0, "channels": {}}
    samples = DATA[100:110].copy()
    samples[:, 1] = np.nan
    reply = send(service, stream, samples)
    assert (reply["stored"], reply["index"], list(reply["channels"])) == (110, 98, ["b"])
    channel = reply["channels"]["b"]
    assert channel["source"] == ["measured"] * 2 + ["virtual"] * 8
    assert [sigma is None for sigma in channel["sigma"]] == [True] * 2 + [False] * 8
    assert_allclose(channel["value"], DATA[98:108, 1], atol=0.5)
    assert send(service, stream, samples, 100) == reply

    a, b, *_ = service.ok("GET", f"streams/{stream}/latest")
    assert (a["source"], a["sigma"], np.float32(a["value"])) == ("measured", None, DATA[107, 0])
    expected = {"value": channel["value"][-1], "sigma": channel["sigma"][-1], "source": "virtual", "health": "missing"}
    assert (
        b
        == {"channel": "b", "time": a["time"], "unit": "g", "received": a["received"], "stale": False, "health_code": 0}
        | expected
    )
    (event,) = service.ok("GET", f"streams/{stream}/events")
    assert [event[key] for key in ("index", "channel", "from", "to")] == [100, "b", "ok", "missing"]


def test_a_channel_that_stops_is_waited_for_then_left_and_its_late_samples_are_served(service, stream):
    def final():
        return service.ok("GET", f"streams/{stream}")["final"]

    send(service, stream, DATA[:100], 0)
    send(service, stream, DATA[100:299, :3], 100, NAMES[:3])
    assert final() == 98
    reply = send(service, stream, DATA[299:300, :3], 299, NAMES[:3])
    assert (reply["index"], reply["channels"]["d"]["source"][2:]) == (98, ["virtual"] * 198)
    send(service, stream, DATA[300:310, :3], 300, NAMES[:3])
    assert final() == 308
    assert [c["stored"] for c in service.ok("GET", f"streams/{stream}")["channels"]] == [310, 310, 310, 100]

    before = service.series(stream, "d")
    assert send(service, stream, DATA[100:200, 3:], 100, ["d"])["stored"] == 200
    after = service.series(stream, "d")
    assert after["source"] == ["measured"] * 200 + ["virtual"] * 108
    assert_array_equal(numbers(after["value"][:200]).astype(np.float32), DATA[:200, 3])
    assert after["estimate"] == before["estimate"]
    send(service, stream, DATA[310:330, :3], 310, NAMES[:3])
    assert final() == 308  # It has returned, so it is waited for again.


def test_modes_apply_from_the_first_row_that_is_not_final(service, stream):
    samples = DATA[:400].copy()
    samples[98:198, 0] = 1e6  # Why the operator steps in.
    samples[350:, 0] = np.nan
    for start, mode in zip(range(0, 400, 100), ["auto", "virtual", "auto", "measured"], strict=True):
        for _ in range(2):
            assert service.ok("PUT", f"streams/{stream}/channels/a", {"mode": mode})["mode"] == mode
        send(service, stream, samples[start : start + 100], start)
    series = service.series(stream, "a")
    assert series["source"] == ["measured"] * 98 + ["virtual"] * 100 + ["measured"] * 152 + ["missing"] * 48
    assert (series["health"][150], series["measured"][150], series["value"][360]) == ("disabled", 1e6, None)
    assert_allclose(series["value"][98:198], DATA[98:198, 0], atol=1)
    # The disabled rows are no reference, even for the rows that follow them.
    assert_allclose(service.series(stream, "b")["estimate"][98:], DATA[98:398, 1], atol=1)
    events = [event for event in service.ok("GET", f"streams/{stream}/events") if event["type"] == "mode"]
    assert [(event["index"], event["to"]) for event in events] == [(98, "virtual"), (198, "auto"), (298, "measured")]
    assert service.ok("GET", f"streams/{stream}/events", after=events[1]["id"] - 1, limit=1) == events[1:2]


def test_a_change_of_model_loses_no_row_and_each_row_names_its_version(service, stream):
    versions = {card["name"]: card["version"] for card in service.ok("GET", "models")}
    send(service, stream, DATA[:100], 0)
    for _ in range(2):
        assert service.ok("PUT", f"streams/{stream}", {"model": "patient"})["stored"] == 100
    send(service, stream, DATA[100:200], 100)
    assert service.series(stream, "a")["model"] == [versions["rig"]] * 98 + [versions["patient"]] * 94
    assert [event["type"] for event in service.ok("GET", f"streams/{stream}/events")] == ["model"]
    assert service.http.put(f"/v1/streams/{stream}", json={"model": "frame"}).status_code == 409


def test_time_places_frames_and_selects_rows(service, stream):
    send(service, stream, DATA[:50], time="2024-05-31T16:00:00+02:00")
    assert send(service, stream, DATA[50:100], time=START + 504.9)["stored"] == 100
    assert service.series(stream, "a")["time"] == list(range(START, START + 980, 10))
    chosen = service.series(stream, "a", **{"from": "2024-05-31T14:00:00.100Z", "to": START + 120})
    assert chosen["time"] == [START + 100, START + 110, START + 120]
    assert service.series(stream, "a", to=START - 1) == {}


def test_a_served_time_with_a_fraction_finds_its_own_row(service):
    service.ok("PUT", "streams/fraction", {"model": "beam"})
    names = [channel["name"] for channel in service.ok("GET", "models/beam")["channels"]]
    send(service, "fraction", np.zeros((9, 7)), 0, names, time=START + 0.1)
    for moment in service.series("fraction", "loc03")["time"]:
        assert service.series("fraction", "loc03", **{"from": moment, "to": moment})["time"] == [moment]


def test_buckets_keep_peaks_and_take_their_worst_source(service, stream):
    samples = DATA.copy()
    samples[1234, 0], samples[2000, 0] = -900, np.nan
    send(service, stream, samples, 0, time=START)
    rows, buckets = service.series(stream, "a"), service.series(stream, "a", max_points=10)
    values = [rows["value"][at : at + 300] for at in range(0, 3000, 300)]
    assert (buckets["min"], buckets["max"]) == (list(map(min, values)), list(map(max, values)))
    assert buckets["time"] == list(range(START, START + 30_000, 3000))
    assert buckets["value"][4] == -900
    assert buckets["source"] == ["measured"] * 6 + ["virtual"] + ["measured"] * 3
    assert "min" not in rows


def test_a_forward_gap_is_missing_and_costs_no_storage(service, stream, redis_url):
    far = 2**31
    send(service, stream, DATA[:100], 0, time=START)
    reply = send(service, stream, DATA[:100], far, time=START + 10 * far)
    assert (reply["stored"], reply["index"]) == (far + 100, far - 2)
    assert reply["channels"]["a"]["source"][:3] == ["missing", "missing", "measured"]
    assert len(keys_of(redis_url, stream)) < 10
    near = service.series(stream, "a", to=START + 50_000)
    assert near["source"] == ["measured"] * 100 + ["missing"] * 4901
    assert {near[key][-1] for key in ("value", "measured", "estimate", "sigma")} == {None}
    assert set(service.series(stream, "a", **{"from": START + 90_000, "to": START + 91_000})["source"]) == {"missing"}
    buckets = service.series(stream, "a", max_points=4)
    assert (set(buckets["source"]), buckets["max"][1]) == ({"missing"}, None)
    assert np.float32(buckets["max"][0]) == DATA[:100, 0].max()
    events = service.ok("GET", f"streams/{stream}/events")
    assert [(event["index"], event["to"]) for event in events if event["channel"] == "a"] == [
        (100, "missing"),
        (far, "ok"),
    ]


def test_a_stream_may_begin_at_any_index_and_take_earlier_rows_later(service, stream):
    assert {row["source"] for row in service.ok("GET", f"streams/{stream}/latest")} == {"missing"}
    assert send(service, stream, DATA[1200:1300], 1200, time=START)["index"] == 1200
    assert send(service, stream, DATA[1100:1200], 1100)["stored"] == 1300
    series = service.series(stream, "c")
    assert (series["time"][100], series["source"]) == (START, ["measured"] * 198)
    assert [estimate is None for estimate in series["estimate"]] == [True] * 100 + [False] * 98


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"samples": {"a": [1], "z": [1]}}, 404, "no channel 'z'"),
        ({"samples": {"a": [1, 2], "b": [1]}}, 422, "'b' has 1 and 'a' has 2"),
        ({"samples": {"a": [1, "2"]}}, 422, "samples.a.1: Input should be a valid number"),
        ({"samples": {"a": [True]}}, 422, "samples.a.0"),
        ({"samples": {"a": [[1]]}}, 422, "samples.a.0"),
        ({"samples": {"a": [1e39]}}, 422, "too large for float32"),
        ({"samples": {"a": []}}, 422, "at least 1"),
        ({"samples": {}}, 422, "at least 1"),
        ({"samples": {"a": [1]}, "indx": 10}, 422, "indx"),
        ({"samples": {"a": [1]}, "index": 1.5}, 422, "index"),
        ({"samples": {"a": [1]}, "index": -1}, 422, "row -1"),
        ({"samples": {"a": [1]}, "index": 10**12}, 422, "366 days"),
        ({"samples": {"a": [1]}, "time": START - 1000}, 422, "row -100"),
        ({"samples": {"a": [1]}, "time": START * 1000}, 422, "not in epoch milliseconds"),
        ({"samples": {"a": [1]}, "time": "2024-05-31T14:00:01"}, 422, "with a zone"),
        ({"samples": {"a": [1, 1]}, "index": 9}, 409, "Row 9 of 'a' is stored as"),
        ({"samples": {"a": [None]}, "index": 3}, 409, "the frame has null"),
        ({"samples": {"a": [0] * 500_001}}, 413, "may have 500000"),
        pytest.param('{"samples": ', 422, "Invalid JSON", id="cut"),
        pytest.param("[" * 100_000, 422, "Invalid JSON", id="nested"),
        pytest.param(" " * (9 << 20), 413, "8 MiB", id="huge"),
    ],
)
def test_a_bad_frame_names_its_cause_and_changes_no_row(service, stream, redis_url, body, status, cause):
    def stored():
        """The description, and every entry of the log but its head, which has what is remembered of refusals."""
        with redis.Redis.from_url(redis_url) as store:
            (log,) = store.keys(f"*{{{stream}}}*:log")
            return service.ok("GET", f"streams/{stream}"), store.xrange(log)[:-1]

    send(service, stream, DATA[:10], 0, time=START)
    before = stored()
    response = service.http.post(
        f"/v1/streams/{stream}/samples", content=body if isinstance(body, str) else json.dumps(body)
    )
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]
    assert stored() == before
    assert send(service, stream, DATA[10:20])["stored"] == 20


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("PUT", "streams/new", {"model": "nope"}, 404, "no model 'nope'"),
        ("PUT", "streams/new", {"model": "rig", "wait_seconds": -1}, 422, "wait_seconds"),
        ("PUT", "streams/new", {"model": "rig", "wait_seconds": 1e9}, 413, "at most"),
        ("PUT", "streams/new", None, 422, "Content-Type"),
        ("PUT", "streams/a}:state", {"model": "rig"}, 422, "cannot name a stream"),
        ("POST", "streams/new/samples", {"samples": {"a": [1]}}, 404, "no stream 'new'"),
        ("DELETE", "streams/new", None, 404, "no stream 'new'"),
        ("PUT", "streams/STREAM/channels/a", {"mode": "off"}, 422, "'auto', 'virtual' or 'measured'"),
        ("PUT", "streams/STREAM/channels/z", {"mode": "auto"}, 404, "no channel 'z'"),
        ("GET", "streams/STREAM/channels/a/series?max_points=100001", None, 422, "max_points"),
        ("GET", "streams/STREAM/channels/a/series?from=nan", None, 422, "`from` is 'nan'"),
        ("GET", "streams/STREAM/channels/a/series?from=2&to=1", None, 422, "later than"),
        ("GET", "nothing", None, 404, "Not Found"),
    ],
)
def test_a_bad_request_names_its_cause(service, stream, method, path, body, status, cause):
    response = service.http.request(method, "/v1/" + path.replace("STREAM", stream), json=body)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]
    assert "new" not in [found["name"] for found in service.ok("GET", "streams")]


def test_redis_holds_the_documented_format(service, stream, redis_url):
    samples = DATA[:1100, :3].copy()
    samples[1050, 0] = np.nan
    send(service, stream, samples, 0, NAMES[:3])
    with redis.Redis.from_url(redis_url) as store:
        prefix = f"vsensor:{{{stream}}}:"
        config = json.loads(store.hget(prefix + "state", "config"))
        log = f"{prefix}{config['id']}:log"
        *_, (entry_id, entry), (head_id, head) = store.xrange(log)
        revision = int(head_id.partition(b"-")[0])
        assert (config["format"], entry_id, head_id) == (5, b"%d-1" % revision, b"%d-%d" % (revision, 2**63))
        assert json.loads(head[b"head"])["cursor"]["ends"] == [1100, 1100, 1100, 0]
        (closed,) = store.zrange(f"{prefix}{config['id']}:spans", 0, -1)
        assert closed.split()[:3] == [b"0", b"%d" % revision, b"%d" % revision]
        assert list(entry) == [b"0 samples 1024 000102", b"1 cells 1024 ", b"2 state 1097 "]
        raw, cells, _ = entry.values()
        assert np.frombuffer(raw, "<u4").reshape(-1, 3)[26].tolist() == [0x7FC00000, *samples[1050, 1:].view("<u4")]
        estimate, sigma, source, health = np.frombuffer(cells, "<f4,<f4,u1,u1").reshape(-1, 4)[26, 0]
        assert (source, health) == (1, 0)
        assert abs(estimate - DATA[1050, 0]) < 4 * sigma < 2

        store.hset(prefix + "state", "config", json.dumps(config | {"format": 99}))
        assert service.http.get(f"/v1/streams/{stream}").json()["error"]["code"] == "other_format"
        store.hset(prefix + "state", "config", json.dumps(config))


def test_delete_leaves_nothing(service, stream, redis_url):
    send(service, stream, np.where(DATA > 60, np.nan, DATA), 0)
    assert stream in [found["name"] for found in service.ok("GET", "streams")]
    service.ok("DELETE", f"streams/{stream}")
    assert keys_of(redis_url, stream) == {}
    assert stream not in [found["name"] for found in service.ok("GET", "streams")]


def test_odd_channel_names_stay_text(redis_url, odd_model):
    model, names = odd_model
    with Service("--models", model, "--redis", redis_url) as service:
        service.ok("PUT", "streams/odd", {"model": "odd"})
        send(service, "odd", DATA[:50], 0, names)
        for name, column in zip(names, DATA[:34].T, strict=True):
            assert (
                service.ok("PUT", f"streams/odd/channels/{quote(name, safe='')}", {"mode": "virtual"})["name"] == name
            )
            assert_array_equal(np.float32(service.series("odd", quote(name, safe=""))["value"]), column)


def test_the_openapi_examples_work_in_order_and_replies_have_the_described_fields(service):
    document, called = service.http.get("/openapi.json").json(), 0

    def resolved(schema):
        schema = schema.get("items", schema)
        return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    operations = [(path, *item) for path, methods in document["paths"].items() for item in methods.items()]
    # test_influx.py and test_readings.py have those that need a body which is not JSON.
    operations = [operation for operation in operations if not re.search("/write|/demo", operation[0])]
    for path, method, operation in sorted(operations, key=lambda found: found[1] == "delete"):
        values = {p["name"]: p["schema"]["examples"][0] for p in operation.get("parameters", []) if p["in"] == "path"}
        content = operation.get("requestBody", {}).get("content")
        body = content and resolved(content["application/json"]["schema"])["examples"][0]
        response = service.http.request(method, path.format(**values), json=body)
        assert response.is_success, (path, response.text)
        if path.startswith("/v1") and response.content.startswith((b"{", b"[")):
            schema, found = (
                resolved(operation["responses"]["200"]["content"]["application/json"]["schema"]),
                response.json(),
            )
            assert (
                set(schema["required"])
                <= set(next(iter(found), schema["required"]) if isinstance(found, list) else found)
                <= set(schema["properties"])
            )
            called += 1
    assert called == 13
