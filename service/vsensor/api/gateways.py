"""The socket that takes frames."""

import asyncio
from collections import deque

from fastapi import APIRouter
from starlette.websockets import WebSocket

from vsensor.api.batcher import Answer, Job
from vsensor.api.influx import Precision
from vsensor.api.limits import SMALL_BYTES
from vsensor.api.responses import refusal
from vsensor.api.sequence import Sequencer
from vsensor.api.service import Service
from vsensor.api.sockets import accept, until_one_ends
from vsensor.errors import VsensorError
from vsensor.streams.frames import MAX_FRAME_BYTES
from vsensor.wire import lines

_MAX_IN_HAND = 128  # Frames of one socket that wait for the engine. Past this, reading pauses.
_MAX_UNSENT_BYTES = 4 * MAX_FRAME_BYTES  # Replies that the sender has not read. Past this, the socket is closed.
_MESSAGE_OVERHEAD = 256  # What a queued reply costs beyond its bytes.


def gateway_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.websocket("/streams/{stream}/ingest")
    async def ingest(socket: WebSocket, stream: str, precision: Precision = "ns") -> None:
        await accept(socket)
        await _Gateway(service, socket, stream, precision).run()

    return router


class _Gateway:
    """Reading never waits for writing, so a sender may send many frames before it reads a reply."""

    def __init__(self, service: Service, socket: WebSocket, stream: str, precision: str) -> None:
        self._precision = precision
        self._service, self._socket, self._stream, self._sequencer = service, socket, stream, Sequencer()
        self._in_hand: deque[Job] = deque()
        self._bytes_in_hand = self._bytes_unsent = self._unanswered = 0
        self._answered, self._overrun = asyncio.Event(), asyncio.Event()
        self._unsent: asyncio.Queue[tuple[bytes, bool]] = asyncio.Queue()

    async def run(self) -> None:
        try:
            await until_one_ends(self._read(), self._write(), self._overrun.wait())
        finally:
            self._overrun.set()  # The frames in hand are still stored, and their replies dropped.
            self._service.unsent.used -= self._bytes_unsent
            self._service.stopping.count(-self._unanswered)

    def _take(self, payload: bytes, is_binary: bool) -> None:
        job = Job(self._stream, payload, "binary" if is_binary else "json", self._deliver, self._sequencer)
        self._in_hand.append(job)
        self._bytes_in_hand += len(payload)
        self._service.received.used += len(payload)
        self._count_unanswered(1)
        self._service.submit(job)

    def _is_full(self) -> bool:
        return bool(self._in_hand) and (
            len(self._in_hand) >= _MAX_IN_HAND
            or self._bytes_in_hand >= MAX_FRAME_BYTES
            or self._service.received.is_spent
        )

    async def _read(self) -> None:
        while (message := await self._socket.receive())["type"] != "websocket.disconnect":
            is_binary = message.get("bytes") is not None
            payload = message["bytes"] if is_binary else message["text"].encode()
            if lines.is_lines(payload):
                await self._service.spool.put(self._stream, payload, self._precision, self._refuse_lines)
                continue
            if self._service.stopping.has_begun:  # With no reply, its sender sends it again after the restart.
                continue
            self._take(payload, is_binary)
            while self._is_full():
                await self._an_answer()

    def _refuse_lines(self, error: VsensorError) -> None:
        """Their sender may read nothing, so refusals do not pile up for it."""
        body = refusal(error)  # Counted even if it is not sent.
        if self._unsent.empty() and not self._overrun.is_set():
            self._count_unanswered(1)
            self._queue(body, False)

    async def _an_answer(self) -> None:
        self._answered.clear()
        await self._answered.wait()

    async def _write(self) -> None:
        while True:
            reply, is_binary = await self._unsent.get()
            content = {"bytes": reply} if is_binary else {"text": reply.decode()}
            await self._socket.send({"type": "websocket.send", **content})
            self._count_unsent(-len(reply) - _MESSAGE_OVERHEAD)
            self._count_unanswered(-1)

    def _deliver(self, answer: Answer) -> None:
        job = self._in_hand.popleft()
        self._bytes_in_hand -= len(job.payload)
        self._service.received.used -= len(job.payload)
        if self._bytes_unsent > (SMALL_BYTES if self._service.unsent.is_spent else _MAX_UNSENT_BYTES):
            self._overrun.set()
        if not self._overrun.is_set():
            if isinstance(answer, VsensorError):
                self._queue(refusal(answer), False)
            else:
                self._queue(answer, job.form == "binary")
        self._answered.set()

    def _queue(self, reply: bytes, is_binary: bool) -> None:
        self._count_unsent(len(reply) + _MESSAGE_OVERHEAD)
        self._unsent.put_nowait((reply, is_binary))

    def _count_unanswered(self, frames: int) -> None:
        self._unanswered += frames
        self._service.stopping.count(frames)

    def _count_unsent(self, size: int) -> None:
        self._bytes_unsent += size
        self._service.unsent.used += size
