"""Clients that ask too much, or stop reading, are refused or bounded, and others go on."""

import json
import socket
import struct
import time
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from support import NAMES, Service, ask, frame, replica, service_parts, until, vibration
from vsensor.streams.frames import Frame
from vsensor.wire import binary

DATA = vibration(3000, seed=1)


def raw(service, request):
    with socket.create_connection(("127.0.0.1", service.port), 10) as connection:
        with suppress(ConnectionError):
            connection.sendall(request)
        return connection.recv(4096)


def test_a_large_request_is_refused_before_it_is_read(service, stream):
    head = b"%b /v1/streams/%b HTTP/1.1\r\nHost: localhost\r\n"
    post, put = head % (b"POST", f"{stream}/samples".encode()), head % (b"PUT", stream.encode())
    assert b" 413 " in raw(service, post + b"Content-Length: 9000000\r\n\r\n")
    assert b" 413 " in raw(service, put + b"Transfer-Encoding: chunked\r\n\r\n20000\r\n" + b" " * 0x20000)
    assert b" 431 " in raw(service, put + b"X: " + b"x" * 70_000)
    with service.socket(stream) as gateway, pytest.raises(ConnectionClosed, match="1009"):
        gateway.socket.sendall(struct.pack(">BBQI", 0x82, 0xFF, 2**23 + 1, 0))
        gateway.recv(10)


def test_unfinished_uploads_together_are_bounded_and_small_frames_go_on(models, redis_url):
    head = b"POST /v1/streams/s/samples HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8000000\r\n\r\n"
    with Service("--models", models / "rig", "--redis", redis_url) as service, ExitStack() as stack:
        service.ok("PUT", "streams/crowded", {"model": "rig"})
        uploads = [stack.enter_context(socket.create_connection(("127.0.0.1", service.port))) for _ in range(20)]
        sockets = [stack.enter_context(service.socket("crowded", close_timeout=0)).socket for _ in range(20)]
        for connections, start in ((uploads, head), (sockets, struct.pack(">BBQI", 0x82, 0xFF, 8_000_000, 0))):
            for connection in connections:
                with suppress(OSError):
                    connection.sendall(start + bytes(7_900_000))
        assert b'"busy"' in until(lambda: uploads[-1].recv(4096, socket.MSG_PEEK).partition(b"\r\n\r\n")[2])
        until(lambda: 0 < sum(connection.fileno() < 0 for connection in sockets) < 10)
        assert service.ok("POST", "streams/crowded/samples", frame(DATA[:10]))["stored"] == 10


def test_a_backlog_does_not_hold_up_a_live_stream(service, stream):
    service.ok("PUT", "streams/backlog", {"model": "gated"})
    with service.socket("backlog") as backlog:
        for start in range(0, 400_000, 100_000):
            backlog.send(binary.encode_frame(Frame(tuple(NAMES), np.resize(DATA, (100_000, 4)), start)))
        service.ok("POST", f"streams/{stream}/samples", frame(DATA[:10]))
        assert service.ok("GET", "streams/backlog")["stored"] < 400_000
        assert [binary.decode_reply(backlog.recv(30)).stored for _ in range(4)][-1] == 400_000


def test_streams_and_connections_are_counted(models, tmp_path):
    options = "--models", models / "rig", "--data", tmp_path, "--max-streams", 2, "--max-connections", 4
    with Service(*options) as service, ExitStack() as stack:
        statuses = [service.http.put(f"/v1/streams/{name}", json={"model": "rig"}).status_code for name in "abca"]
        assert statuses == [200, 200, 413, 200]
        service.ok("DELETE", "streams/b")
        service.ok("PUT", "streams/c", {"model": "rig"})
        sockets = [stack.enter_context(service.socket("a")) for _ in range(3)]
        with pytest.raises(InvalidStatus, match="503") as refusal:
            stack.enter_context(service.socket("a"))
        assert json.loads(refusal.value.response.body)["error"]["code"] == "busy"
        assert ask(sockets[0], frame(DATA[:10]))["stored"] == 10
        sockets[1].close()
        until(lambda: stack.enter_context(service.socket("a")), InvalidStatus)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"time": 1.7e12, "index": 10**12 + 1000}, {"index": 0}, "before the stream's first row"),
        (None, {"index": 2**48}, "thousands of years"),
    ],
)
def test_a_jump_has_limits_in_both_directions(service, stream, first, second, cause):
    if first:
        service.ok("POST", f"streams/{stream}/samples", frame(DATA[:5]) | first)
    assert cause in service.http.post(f"/v1/streams/{stream}/samples", json=frame(DATA[:5]) | second).text


def test_small_frames_that_stand_for_many_rows_are_taken_a_few_at_a_time(service, stream, models, redis_url, data):
    frames = [Frame(tuple(NAMES), DATA[:1], 9000 * number) for number in range(60)]
    assert 1 < len(replica(*service_parts(models / "rig", redis_url, data))({stream: frames})[stream]) < 12
    with service.socket(stream) as gateway:
        for some in frames:
            gateway.send(binary.encode_frame(some))
        stored = [binary.decode_reply(gateway.recv(30)).stored for _ in frames]
    assert stored[12:] == [some.index + 1 for some in frames[12:]]


def test_a_sender_that_reads_no_replies_is_closed_and_a_slow_watcher_loses_nothing(service, stream):
    values = np.full((50_000, 4), np.nan, np.float32)
    with service.socket(stream, "live", max_queue=1) as watcher, service.socket(stream, max_queue=1) as deaf:
        with pytest.raises(ConnectionClosed):
            for _ in range(400):  # Each resend's reply is 1.8 MB.
                deaf.send(binary.encode_frame(Frame(tuple(NAMES), values, 0)))
        assert service.ok("POST", f"streams/{stream}/samples", frame(DATA[:10]))["stored"] == 50_010
        rows = 0
        while rows < 50_008:
            message = json.loads(watcher.recv(10))
            assert message["index"] == rows
            rows += len(message["channels"]["a"]["value"])


@pytest.mark.long
def test_what_stalls_is_closed_and_a_sender_that_answers_no_ping_is_not(service, stream):
    head = b"%b /v1/streams/%b HTTP/1.1\r\nHost: localhost\r\n"
    upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    upgrade = head % (b"GET", f"{stream}/ingest".encode()) + upgrade + b"Sec-WebSocket-Key: %b==\r\n\r\n" % (b"A" * 22)
    body = head % (b"POST", f"{stream}/samples".encode()) + b"Content-Length: 9\r\n\r\n{"
    starts = {"head": head % (b"GET", b"s"), "body": body, "silent": upgrade, "sender": upgrade}
    with ExitStack() as stack:
        peers = {name: stack.enter_context(socket.create_connection(("127.0.0.1", service.port), 1)) for name in starts}
        for name, start in starts.items():
            peers[name].sendall(start)
        for _ in range(17):
            time.sleep(5)
            peers["sender"].sendall(struct.pack(">BBI", 0x82, 0x80, 0))
            with suppress(OSError):
                peers["head"].sendall(b"X: x\r\n")
        assert b" 408 " in peers["body"].recv(4096)
        for name in ("head", "body", "silent"):
            with suppress(ConnectionResetError):
                while peers[name].recv(4096):
                    pass
        with pytest.raises(TimeoutError):
            while peers["sender"].recv(4096):
                pass
