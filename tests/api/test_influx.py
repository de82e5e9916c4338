import gzip
import json
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from servers import Server
from support import NAMES, Service, frame, numbers, until, vibration
from vsensor.errors import VsensorError
from vsensor.wire import lines

START = 1_717_164_000_000
DATA = vibration(900, seed=1)
DATA[300:, 2] = DATA[100:103, 0] = DATA[600:605] = np.nan
LAYOUTS = {
    "tag": lambda name, value: f'accel,site=north\\ span,sensor={name} value={value},note="a b, \\"c\\"\n",ok=t',
    "measurement": lambda name, value: f"{name} reading={value}",
    "field": lambda name, value: f"rig {name}={value},battery=12i",
}


def written(layout, tick=10**6):
    cells = ((row, name, value) for row in range(len(DATA)) for name, value in zip(NAMES, DATA[row], strict=True))
    return [f"{LAYOUTS[layout](name, v.item())} {(START + 10 * row) * tick}" for row, name, v in cells if v == v]


def write(service, stream, body, headers=None, **query):
    return service.http.post("/api/v2/write", params={"bucket": stream} | query, content=body, headers=headers)


def assert_equals_frames(service, stream):
    service.ok("PUT", f"streams/{stream}-frames", {"model": "rig"})
    service.ok("POST", f"streams/{stream}-frames/samples", frame(DATA, time=START))
    for name in NAMES:
        found, expected = service.series(stream, name), service.series(f"{stream}-frames", name)
        assert [found[key] for key in ("time", "measured", "health")] == [
            expected[k] for k in ("time", "measured", "health")
        ]
        assert_allclose(numbers(found["estimate"]), numbers(expected["estimate"]), atol=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_equals_frames_however_batches_cut_its_rows_or_repeat(service, stream, layout):
    every = written(layout, 1000)
    for at in (0, 1001, 1001, 900, 2002):
        body = gzip.compress("\r\n".join(["# a comment", *every[at : at + 1001][::-1], ""]).encode())
        assert write(service, stream, body, {"Content-Encoding": "gzip"}, precision="us", org="x").status_code == 204
    assert_equals_frames(service, stream)


def test_telegraf_sends_binary_messages_reads_nothing_and_loses_nothing_while_redis_is_away(models, tmp_path):
    every = written("tag")
    with Server(tmp_path / "redis") as server, Service("--models", models / "rig", "--redis", server.url) as service:
        service.ok("PUT", "streams/s", {"model": "rig"})
        with service.socket("s") as socket:
            for at in range(0, len(every), 1000):
                socket.send("".join(f"{line}\n" for line in every[at : at + 1000]).encode())
                if at == 0:
                    server.kill()
            time.sleep(0.2)
            server.start()
            until(lambda: service.http.get("/v1/streams/s").json().get("stored") == 900)
            socket.send("rig x=1 1")
            assert json.loads(socket.recv(5))["error"]["code"] == "unknown_channel"  # The first message of any kind.
        assert_equals_frames(service, "s")


@pytest.mark.parametrize(
    ("body", "precision", "cause"),
    [
        ("rig a=1 1717164000", "s", "too coarse for 100 Hz"),
        ("".join(f"rig a={n} {START + n // 100 * 1000}\n" for n in range(300)), "ms", "too coarse for 100 Hz"),
        ("".join(f"rig a=1 {START + n * 20}\n" for n in range(30)), "ms", "come at 50 Hz, but the stream runs at 100"),
        ("rig a=1 1\n\nrig a=2", "ns", "Line 3 needs a time stamp"),
        (f"rig a=1 {START}000000", "ms", "Check `precision`"),
        ("rig a 1", "ns", "Line 1 is not line protocol"),
        ("rig a=1x 1", "ns", "'1x', which is not a number"),
        ("rig a=1e99 1", "ns", "too large for float32"),
        ("rig z=1 1", "ns", "No field, tag or measurement names a channel"),
        (f"rig a=1 {START * 2}", "ms", "in the server's future"),
    ],
)
def test_a_bad_write_names_its_cause_where_influx_clients_look(service, stream, body, precision, cause):
    assert cause in write(service, stream, body, precision=precision).json()["message"]
    assert service.ok("GET", f"streams/{stream}")["stored"] == 0


def test_gzip_is_bounded(service, stream):
    bodies = gzip.compress(bytes(20_000_000)), gzip.compress(b"rig a=1 1")[:-9]
    assert [write(service, stream, body, {"Content-Encoding": "gzip"}).status_code for body in bodies] == [413, 422]


def test_escapes_integers_and_types():
    points = lines.decode(b'm\\,1,k\\=1=v\\ 1 a\\ b\\=c=-3i,d=4u,e=1.E2,f="1",g=true 5\n', 1000)
    assert {(f.labels, f.key): (t.tolist(), v.tolist()) for f, (t, v, *_) in points.fields.items()} == {
        (("v 1", "m,1"), key): ([5000], [value]) for key, value in (("a b=c", -3), ("d", 4), ("e", 100), ("f", 1))
    } | {(("v 1", "m,1"), "g"): ([], [])}


@given(st.lists(st.tuples(st.integers(0, 60), st.text(' ,="\\\n#i-9\xb2\u0663', max_size=3)), max_size=4))
def test_damaged_lines_are_read_or_refused(changes):
    text = 'rig,k=v a=1.5,b=2i,c="x" 17\nrig,k=v a=2.5,b=3i,c="y" 18\n'
    for at, more in changes:
        text = text[:at] + more + text[at + 1 :]
    try:
        points = lines.decode(text.encode(), 1)
    except VsensorError as error:
        assert error.code == "bad_frame"
    else:
        for times, values, *_ in points.fields.values():
            assert_array_equal(np.isfinite(values), times >= 0)
