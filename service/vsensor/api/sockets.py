"""The two WebSocket routes."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from contextlib import aclosing, suppress
from typing import Any

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket, WebSocketDisconnect

from vsensor.api.lanes import Answer, Job
from vsensor.api.service import Service
from vsensor.errors import NotFound, Unavailable, VsensorError
from vsensor.streams import control, views
from vsensor.streams.frames import MAX_FRAME_BYTES
from vsensor.wire import text

_MAX_IN_HAND = 128  # Frames of one socket that wait for the engine. Past this, reading pauses.
_MAX_UNSENT_BYTES = 4 * MAX_FRAME_BYTES  # Replies that the sender has not read. Past this, the socket is closed.
_MESSAGE_OVERHEAD = 256  # What a queued reply costs beyond its bytes.


def socket_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.websocket("/streams/{stream}/ingest")
    async def ingest(socket: WebSocket, stream: str) -> None:
        await socket.accept()
        gateway = _Gateway(service, socket, stream)
        await _until_one_ends(gateway.read(), gateway.write())

    @router.websocket("/streams/{stream}/live")
    async def live(socket: WebSocket, stream: str) -> None:
        try:
            # Read before accepting, so that a watcher misses no row that is sent once it is connected.
            found = await run_in_threadpool(control.existing, service.store, stream)
        except VsensorError as error:
            await socket.accept()
            await _refuse(socket, error)
        else:
            await socket.accept()
            await _until_one_ends(
                _discard_input(socket), _push(service, socket, stream, found.config.id, found.cursor.final)
            )

    return router


class _Gateway:
    """Reading never waits for writing, so a sender may send many frames before it reads a reply."""

    def __init__(self, service: Service, socket: WebSocket, stream: str) -> None:
        self._service, self._socket, self._stream = service, socket, stream
        self._in_hand: deque[Job] = deque()
        self._bytes_in_hand = self._bytes_unsent = 0
        self._answered = asyncio.Event()
        self._unsent: asyncio.Queue[tuple[bytes, bool]] = asyncio.Queue()

    async def read(self) -> None:
        while self._bytes_unsent < _MAX_UNSENT_BYTES:
            message = await self._socket.receive()
            if message["type"] == "websocket.disconnect":
                return
            payload = message.get("bytes")
            job = Job(
                self._stream,
                message["text"].encode() if payload is None else payload,
                payload is not None,
                self._deliver,
            )
            self._in_hand.append(job)
            self._bytes_in_hand += len(job.payload)
            self._service.submit(job)
            while len(self._in_hand) >= _MAX_IN_HAND or self._bytes_in_hand >= MAX_FRAME_BYTES:
                self._answered.clear()
                await self._answered.wait()

    async def write(self) -> None:
        while True:
            reply, is_binary = await self._unsent.get()
            content = {"bytes": reply} if is_binary else {"text": reply.decode()}
            await self._socket.send({"type": "websocket.send", **content})
            self._bytes_unsent -= len(reply) + _MESSAGE_OVERHEAD

    def _deliver(self, answer: Answer) -> None:
        job = self._in_hand.popleft()
        reply = (text.encode_error(answer), False) if isinstance(answer, VsensorError) else (answer, job.is_binary)
        self._bytes_in_hand -= len(job.payload)
        self._bytes_unsent += len(reply[0]) + _MESSAGE_OVERHEAD
        self._unsent.put_nowait(reply)
        self._answered.set()


async def _push(service: Service, socket: WebSocket, name: str, identity: str, start: int) -> None:
    """A watcher reads from Redis at its own pace, so a slow one holds no memory and delays no one."""

    def next_message() -> bytes | None:
        nonlocal start
        stream = control.existing(service.store, name)
        if stream.config.id != identity:
            raise NotFound(f"The stream {name!r} was deleted and created anew. Connect again.", "unknown_stream")
        block, start = views.next_block(service.store, stream, start)
        return None if block is None else text.dumps(block)

    try:
        async with aclosing(service.store.commits(name)) as commits:
            async for _ in commits:
                while message := await run_in_threadpool(next_message):
                    await socket.send_text(message.decode())
    except VsensorError as error:
        await _refuse(socket, error)


async def _refuse(socket: WebSocket, error: VsensorError) -> None:
    with suppress(WebSocketDisconnect):
        await socket.send_text(text.encode_error(error).decode())
        await socket.close(1013 if isinstance(error, Unavailable) else 1008)


async def _discard_input(socket: WebSocket) -> None:
    """A handler that stops reading never sees the close."""
    while (await socket.receive())["type"] != "websocket.disconnect":
        pass


async def _until_one_ends(*work: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(part) for part in work]
    try:
        with suppress(WebSocketDisconnect):
            await next(asyncio.as_completed(tasks))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
