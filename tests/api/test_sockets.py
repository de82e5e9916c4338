import json
import math
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from support import NAMES, Service, ask, frame, vibration
from vsensor.errors import VsensorError
from vsensor.wire import binary

DATA = vibration(3000, seed=1)
DATA[50:, 2] = np.nan


def packed(values, index, names=b"a\0b\0c\0d\0"):
    """A binary frame, written from docs/wire.md alone."""
    return (
        struct.pack("<4sIqdII", b"VSF1", len(values), index, math.nan, values.shape[1], len(names))
        + names
        + values.tobytes()
    )


def test_binary_and_json_give_the_same_reply_over_both_routes(service, stream):
    with service.socket(stream) as socket:
        socket.send(packed(DATA[:100], -1))
        reply = socket.recv(30)
        as_json = ask(socket, frame(DATA[:100], 0))["channels"]["c"]
    assert struct.unpack_from("<4sIqqII4s", reply) == (b"VSR1", 98, 0, 100, 1, 4, b"c\0\0\0")
    value, sigma = np.frombuffer(reply, "<f4", 2 * 98, 36).reshape(2, 98)
    assert_array_equal(value, np.array(as_json["value"], np.float32))
    assert_array_equal(sigma, np.array(as_json["sigma"], np.float32))
    assert list(reply[36 + 8 * 98 :]) == [2] * 50 + [1] * 48
    headers = {"Content-Type": "application/octet-stream"}
    assert (
        service.http.post(f"/v1/streams/{stream}/samples", content=packed(DATA[:100], 0), headers=headers).content
        == reply
    )


def test_a_sender_need_not_wait_and_refusals_keep_their_place(service, stream):
    with service.socket(stream) as socket:
        for row in range(3000):
            socket.send(json.dumps(frame(DATA[row : row + 1], row)))
            if row % 500 == 0:
                socket.send("nonsense")
        replies = [json.loads(socket.recv(30)) for _ in range(3006)]
    expected = [entry for row in range(3000) for entry in [row + 1] + ["bad_frame"] * (row % 500 == 0)]
    assert [reply.get("stored") or reply["error"]["code"] for reply in replies] == expected


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"", "begins with a header"),
        (packed(DATA[:5], 0)[:-1], "header implies 120"),
        (packed(DATA[:0], 0), "0 rows"),
        (packed(DATA[:5], 0, b"a\0b\0"), "2 names"),
        (packed(DATA[:5], 0, b"a\0b\0c\0a\0"), "twice"),
        (packed(DATA[:5], 0, b"a\0b\0c\0\xff\0"), "UTF-8"),
        (packed(DATA[:5], -2), "row -2"),
        (packed(np.full((1, 4), np.inf, "<f4"), 0), "infinite"),
    ],
    ids=range(8),
)
def test_a_bad_binary_frame_is_refused_and_the_socket_stays_open(service, stream, message, cause):
    with service.socket(stream) as socket:
        socket.send(message)
        assert cause in json.loads(socket.recv(30))["error"]["message"]
        assert ask(socket, frame(DATA[:5]))["stored"] == 5


@given(st.lists(st.tuples(st.integers(0, 59), st.integers(0, 255)), max_size=4), st.integers(0, 130))
def test_a_damaged_frame_is_refused_or_read_whole(changes, length):
    data = bytearray(packed(DATA[:5], 0))
    for at, byte in changes:
        data[at] = byte
    try:
        found = binary.decode_frame(bytes(data[:length]))
    except VsensorError as error:
        assert error.code == "bad_frame"
    else:
        assert data[:length].endswith(found.values.tobytes())


def test_a_watcher_on_another_replica_sees_each_row_once(service, stream, models, redis_url):
    with Service("--models", models, "--redis", redis_url) as other, other.socket(stream, "live") as watcher:
        for start in range(0, 3000, 700):
            service.ok("POST", f"streams/{stream}/samples", frame(DATA[start : start + 700], start))
        seen = {key: [] for key in ("value", "measured", "estimate", "sigma", "source", "health")}
        series = service.series(stream, "c")
        while len(seen["value"]) < 2998:
            message = json.loads(watcher.recv(5))
            assert (message["index"], message["time"]) == (len(seen["value"]), series["time"][len(seen["value"])])
            for key, values in message["channels"]["c"].items():
                seen[key] += values
        assert seen == {key: series[key] for key in seen}
        service.ok("DELETE", f"streams/{stream}")
        assert json.loads(watcher.recv(5))["error"]["code"] == "unknown_stream"


def test_watchers_that_come_at_any_time_each_get_the_rest(service, stream):
    with ExitStack() as stack, service.socket(stream) as gateway:
        watchers = {}
        for start in range(0, 1000, 10):
            if start % 200 == 0:
                watchers[stack.enter_context(service.socket(stream, "live"))] = max(start - 2, 0)
            ask(gateway, frame(DATA[start : start + 10], start))
        for watcher, first in watchers.items():
            seen = []
            while len(seen) < 998 - first:
                seen += json.loads(watcher.recv(5))["channels"]["a"]["value"]
            assert_array_equal(np.float32(seen), DATA[first:998, 0])


def test_whole_and_fragmented_messages_keep_their_order(service, stream):
    """They reach the batcher by different ways."""
    with service.socket(stream) as socket:
        for row in range(600):
            message = packed(DATA[row : row + 1], -1)
            socket.send([message[:20], message[20:]] if row % 7 == 3 else message)
        assert [binary.decode_reply(socket.recv(30)).stored for _ in range(600)] == list(range(1, 601))
    assert_array_equal(np.float32(service.series(stream, "a")["value"]), DATA[:598, 0])


def test_both_sockets_say_when_there_is_no_such_stream(service):
    with service.socket("absent") as ingest, service.socket("absent", "live") as live:
        assert ask(ingest, frame(DATA[:5]))["error"]["code"] == "unknown_stream"
        assert json.loads(live.recv(5))["error"]["code"] == "unknown_stream"


def test_racing_gateways_on_several_workers_store_every_row_once(service, stream, models, redis_url):
    service.ok("PUT", f"streams/{stream}", {"model": "rig", "wait_seconds": 60})
    service.ok("PUT", "streams/alone", {"model": "rig"})
    service.ok("POST", "streams/alone/samples", frame(DATA[:1000], 0))
    with Service("--models", models, "--redis", redis_url, "--workers", 2) as workers:

        def gateway(column):
            with (workers if column else service).socket(stream) as socket:
                pieces = (frame(DATA[at : at + 10, [column]], at, [NAMES[column]]) for at in range(0, 1000, 10))
                return [ask(socket, piece).get("stored") for piece in pieces]

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(gateway, range(4))) == [list(range(10, 1001, 10))] * 4
    assert_allclose(service.series(stream, "c")["value"], service.series("alone", "c")["value"], atol=1e-5)
