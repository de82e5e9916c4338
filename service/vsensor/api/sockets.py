"""The two WebSocket routes."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from contextlib import aclosing, suppress
from typing import Any

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket, WebSocketDisconnect

from vsensor.api.access import SUBPROTOCOL
from vsensor.api.influx import Precision
from vsensor.api.lanes import Answer, Job
from vsensor.api.limits import SMALL_BYTES
from vsensor.api.protocols import RESTARTING, Socket
from vsensor.api.responses import refusal
from vsensor.api.sequence import Sequencer
from vsensor.api.service import Service
from vsensor.errors import NotFound, Unavailable, VsensorError
from vsensor.store.records import Stream
from vsensor.streams import control, views
from vsensor.streams.frames import MAX_FRAME_BYTES
from vsensor.wire import lines, text

_MAX_IN_HAND = 128  # Frames of one socket that wait for the engine. Past this, reading pauses.
_MAX_UNSENT_BYTES = 4 * MAX_FRAME_BYTES  # Replies that the sender has not read. Past this, the socket is closed.
_LINES_ATTEMPTS = 600
_MESSAGE_OVERHEAD = 256  # What a queued reply costs beyond its bytes.


def socket_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.websocket("/streams/{stream}/ingest")
    async def ingest(socket: WebSocket, stream: str, precision: Precision = "ns") -> None:
        await _accept(socket)
        await _Gateway(service, socket, stream, precision).run()

    @router.websocket("/streams/{stream}/live")
    async def live(socket: WebSocket, stream: str) -> None:
        try:
            try:
                # Read before accepting, so that a watcher misses no row that is sent once it is connected.
                found = await run_in_threadpool(control.existing, service.store, stream)
            finally:
                await _accept(socket)
            changed = asyncio.Event()
            await _until_one_ends(
                _discard_input(socket), _listen(service, stream, changed), _push(service, socket, found, changed)
            )
        except VsensorError as error:
            await _close(socket, 1013 if isinstance(error, Unavailable) else 1008, error)

    return router


class _Gateway:
    """Reading never waits for writing, so a sender may send many frames before it reads a reply."""

    def __init__(self, service: Service, socket: WebSocket, stream: str, precision: str) -> None:
        self._precision = precision
        self._service, self._socket, self._stream, self._sequencer = service, socket, stream, Sequencer()
        self._protocol: Socket = socket.state.protocol
        self._in_hand: deque[Job] = deque()
        self._bytes_in_hand = self._bytes_unsent = 0
        self._answered, self._overrun = asyncio.Event(), asyncio.Event()
        self._unsent: asyncio.Queue[tuple[bytes, bool]] = asyncio.Queue()

    async def run(self) -> None:
        self._protocol.taker = self._take_now
        try:
            await _until_one_ends(self._read(), self._write(), self._overrun.wait())
        finally:
            self._protocol.taker = None
            self._overrun.set()  # The frames in hand are still stored, and their replies dropped.
            self._service.unsent.used -= self._bytes_unsent

    def _take_now(self, payload: bytes, is_binary: bool) -> bool:
        if self._is_full() or lines.is_lines(payload):
            return False
        self._take(payload, is_binary)
        return True

    def _take(self, payload: bytes, is_binary: bool) -> None:
        job = Job(self._stream, payload, "binary" if is_binary else "json", self._deliver, self._sequencer)
        self._in_hand.append(job)
        self._bytes_in_hand += len(payload)
        self._service.received.used += len(payload)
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
                await self._store_lines(payload)
                continue
            self._take(payload, is_binary)
            while self._is_full():
                await self._an_answer()
        if message["code"] == RESTARTING:
            while self._in_hand:
                await self._an_answer()
            await self._unsent.join()
            await _close(self._socket, RESTARTING)

    async def _store_lines(self, payload: bytes) -> None:
        """Telegraf reads no reply and never resends, so the service itself tries again, while the socket waits."""
        with self._service.received.holding(len(payload)):
            for attempts_left in reversed(range(_LINES_ATTEMPTS)):
                try:
                    await self._service.ask(self._stream, payload, self._precision)
                    return
                except VsensorError as error:
                    if isinstance(error, Unavailable) and attempts_left:
                        await asyncio.sleep(1)
                        continue
                    if (body := refusal(error)) and self._unsent.empty():
                        self._queue(body, False)
                    return

    async def _an_answer(self) -> None:
        self._answered.clear()
        await self._answered.wait()

    async def _write(self) -> None:
        while True:
            reply, is_binary = await self._unsent.get()
            content = {"bytes": reply} if is_binary else {"text": reply.decode()}
            await self._socket.send({"type": "websocket.send", **content})
            self._count_unsent(-len(reply) - _MESSAGE_OVERHEAD)
            self._unsent.task_done()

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
        if self._bytes_unsent or not self._protocol.send_now(reply, is_binary):
            self._count_unsent(len(reply) + _MESSAGE_OVERHEAD)
            self._unsent.put_nowait((reply, is_binary))

    def _count_unsent(self, size: int) -> None:
        self._bytes_unsent += size
        self._service.unsent.used += size


async def _listen(service: Service, name: str, changed: asyncio.Event) -> None:
    """Apart from pushing, so that a slow watcher's notices do not pile up in Redis."""
    async with aclosing(service.store.commits(name)) as commits:
        async for _ in commits:
            changed.set()


async def _push(service: Service, socket: WebSocket, found: Stream, changed: asyncio.Event) -> None:
    """A watcher reads stored rows at its own pace, so a slow one holds no memory and delays no one."""
    start = found.cursor.final

    def next_message() -> bytes | None:
        nonlocal start
        stream = control.existing(service.store, found.name)
        if stream.config.id != found.config.id:
            raise NotFound(f"The stream {found.name!r} was deleted and created anew. Connect again.", "unknown_stream")
        block, start = views.next_block(service.history, stream, start)
        return None if block is None else text.dumps(block)

    while await changed.wait():
        changed.clear()
        while message := await run_in_threadpool(next_message):
            await socket.send_text(message.decode())


async def _accept(socket: WebSocket) -> None:
    await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope["subprotocols"] else None)


async def _close(socket: WebSocket, code: int, error: VsensorError | None = None) -> None:
    with suppress(WebSocketDisconnect):
        if error:
            await socket.send_text(refusal(error).decode())
        await socket.close(code)


async def _discard_input(socket: WebSocket) -> None:
    """A handler that stops reading never sees the close."""
    while (message := await socket.receive())["type"] != "websocket.disconnect":
        pass
    if message["code"] == RESTARTING:
        await _close(socket, RESTARTING)


async def _until_one_ends(*work: Coroutine[Any, Any, object]) -> None:
    tasks = [asyncio.create_task(part) for part in work]
    try:
        with suppress(WebSocketDisconnect):
            await next(asyncio.as_completed(tasks))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
