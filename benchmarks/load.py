"""Clients that send a frame and wait for its reply. They are lean, so that they leave the cores to the server."""

import asyncio
import io
import itertools
import time

import numpy as np
import pyarrow.parquet as pq
from websockets.asyncio.client import connect

from builds import SERVICES
from vsensor.client import Client, Gateway
from vsensor.settings import Retention
from vsensor.storage.flush import kept_chunks, segment_chunks
from vsensor.storage.records import CHUNK_ROWS

_numbers = itertools.count()


class _Http:
    def __init__(self, reader, writer, head, headers):
        self._reader, self._writer, self._head, self._headers = reader, writer, head, headers

    async def send(self, message):
        body = message.encode() if isinstance(message, str) else message
        self._writer.write(f"{self._head}{self._headers(body)}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)

    async def recv(self):
        head = (await self._reader.readuntil(b"\r\n\r\n")).lower()
        body = await self._reader.readexactly(int(head.partition(b"\ncontent-length:")[2].partition(b"\r")[0] or 0))
        assert head.startswith(b"http/1.1 20"), body
        return body

    async def close(self):
        self._writer.close()


async def _opened(build, port, stream, model):
    path = build.path.format(stream=stream, model=model)
    if build.headers is None:
        return await connect(
            f"ws://127.0.0.1:{port}{path}", compression=None, proxy=None, max_size=None, ping_interval=None
        )
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
    return _Http(*await asyncio.open_connection("127.0.0.1", port), head, build.headers)


async def drive(build, running, case, streams, messages, period=0):
    """Returns CPU seconds a frame, frames a second, and each frame's wait. Every reply is checked.

    With a `period`, each stream's frames are due that far apart, and a wait counts from when its frame was due.
    """
    (port, cpu_seconds, folder), names, waits = running, [f"s{next(_numbers)}" for _ in range(streams)], []
    client, own = Client(f"http://127.0.0.1:{port}"), names if build.server in SERVICES else []
    models = dict(zip(names, itertools.cycle(case.models)))
    for name in own:
        client.call("PUT", name, {"model": models[name]})
    connections = [await _opened(build, port, name, models[name]) for name in names]
    replies, warm = [[] for _ in names], len(messages) // 10 + 1

    async def exchange(number, some):
        connection, first = connections[number], time.perf_counter() + period * number / streams
        for count, message in enumerate(some):
            if period:
                await asyncio.sleep(max(first + count * period - time.perf_counter(), 0))
            sent = min(time.perf_counter(), first + count * period) if period else time.perf_counter()
            await connection.send(message)
            replies[number].append(await connection.recv())
            waits.append(time.perf_counter() - sent)

    await asyncio.gather(*(exchange(number, messages[:warm]) for number in range(streams)))
    if build.server == "vsensor":
        await asyncio.to_thread(_await_descriptions, folder, streams)
        if build.headers:  # The service has closed them as idle.
            connections = [await _opened(build, port, name, models[name]) for name in names]
    waits.clear()
    began, spent = time.perf_counter(), cpu_seconds()
    await asyncio.gather(*(exchange(number, messages[warm:]) for number in range(streams)))
    seconds, spent = time.perf_counter() - began, cpu_seconds() - spent
    await asyncio.gather(*(connection.close() for connection in connections))
    for name, some in zip(names, replies, strict=True):
        if build.server == "echo":
            assert some == messages
        elif build.estimates is None:
            _check_stored(client, name, case)
        else:
            found = np.concatenate([build.estimates(case, reply) for reply in some])
            assert len(found) >= len(case.expected) - case.card.lookahead
            expected, scale = case.expected[: len(found)], np.nanstd(case.expected)
            if build.server == "0.1.0":  # It finds fewer faults, so here and there it has other references.
                assert np.nanmedian(np.abs(found - expected)) < 1e-3 * scale
            else:
                np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * scale)
    for name in own:
        client.call("DELETE", name, purge="true")
    return spent / len(waits), len(waits) / seconds, waits


def _await_descriptions(folder, streams):
    """The archive first describes a stream once it has begun, which is no part of a frame's cost."""
    while sum(b'"start_ms":null' not in path.read_bytes() for path in folder.glob("archive/*/*/stream.json")) < streams:
        time.sleep(0.1)


def _check_stored(client, name, case):
    """For line protocol, which has no replies."""
    with client.download(name, "export", {"format": "parquet"}) as body:
        table = pq.read_table(io.BytesIO(body.read()))
    assert len(table) >= len(case.samples) - case.card.lookahead - 2 * case.card.rate_hz
    found = table[case.failed].to_numpy()
    np.testing.assert_allclose(found, case.expected[: len(found)], rtol=0, atol=1e-4 * np.nanstd(case.expected))


def archiving(running, case, frame_rows):
    """The CPU seconds a frame, Redis included, of writing files of the default size and trimming their rows.

    It is timed while no frames come, once Redis has all that it keeps.
    """
    (port, cpu_seconds, folder), costs, retention = running, [], Retention(3600, 256)
    client, chunks = Client(f"http://127.0.0.1:{port}"), segment_chunks(case.card, retention)
    rows, full = CHUNK_ROWS * chunks, int(kept_chunks(case.card, retention) / chunks) + 2
    client.call("PUT", "filed", {"model": case.models[0]})
    with Gateway(client, "filed", case.card.names, ahead=32) as gateway:

        def send(start, stop):
            values = case.samples.take(range(start, stop), 0, mode="wrap")
            values = values * np.random.default_rng(start).normal(1, 1e-3, values.shape)  # A loop would compress.
            for at in range(0, stop - start, frame_rows):
                gateway.send(values[at : at + frame_rows], start + at)
            gateway.flush()

        for turn in range(1, full + 3):
            send((turn - 1) * rows + 100 * (turn > 1), turn * rows - 1)
            spent = cpu_seconds()
            send(turn * rows - 1, turn * rows + 100)
            if turn >= full:
                while len(list(folder.glob("archive/filed/*/rows/*"))) < turn:
                    time.sleep(0.05)
                time.sleep(0.5)
                costs.append((cpu_seconds() - spent) / rows * frame_rows)
    client.call("DELETE", "filed", purge="true")
    return min(costs[1:])  # The others may have met Redis rewriting its file, which the turns count.
