"""The socket that pushes results."""

import asyncio
from contextlib import aclosing

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket

from vsensor.api.protocols import RESTARTING
from vsensor.api.service import Service
from vsensor.api.sockets import accept, close, until_one_ends
from vsensor.errors import NotFound, Unavailable, VsensorError
from vsensor.storage.records import Stream
from vsensor.streams import control
from vsensor.streams.queries import views
from vsensor.wire import text

_GATHER_S = 0.001
_Read = tuple[str | None, int, bool]  # A message, the row to ask for next, and whether there may be more already.


def watcher_routes(service: Service) -> APIRouter:
    router, reader = APIRouter(prefix="/v1"), _Reader(service)

    @router.websocket("/streams/{stream}/live")
    async def live(socket: WebSocket, stream: str) -> None:
        try:
            try:
                # Read before accepting, so that a watcher misses no row that is sent once it is connected.
                found = await run_in_threadpool(control.existing, service.store, stream)
            finally:
                await accept(socket)
            changed = asyncio.Event()
            await until_one_ends(
                _discard_input(socket), _listen(service, stream, changed), _push(reader, socket, found, changed)
            )
        except VsensorError as error:
            await close(socket, 1013 if isinstance(error, Unavailable) else 1008, error)

    return router


class _Reader:
    """Watchers that ask for the same rows at once share one read. It begins after the last has asked."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._gathering: dict[tuple[str, int], asyncio.Task[_Read]] = {}

    async def read(self, found: Stream, start: int) -> _Read:
        if (key := (found.config.id, start)) not in self._gathering:
            self._gathering[key] = task = asyncio.create_task(self._shared(found, start))
            task.add_done_callback(lambda _: task.cancelled() or task.exception())  # All its watchers may have left.
        return await asyncio.shield(self._gathering[key])

    async def _shared(self, found: Stream, start: int) -> _Read:
        await asyncio.sleep(_GATHER_S)
        del self._gathering[found.config.id, start]
        return await run_in_threadpool(self._next, found, start)

    def _next(self, found: Stream, start: int) -> _Read:
        stream = control.existing(self._service.store, found.name)
        if stream.config.id != found.config.id:
            raise NotFound(f"The stream {found.name!r} was deleted and created anew. Connect again.", "unknown_stream")
        block, start = views.next_block(self._service.history, stream, start)
        return (text.dumps(block).decode(), start, start < stream.cursor.final) if block else (None, start, False)


async def _listen(service: Service, name: str, changed: asyncio.Event) -> None:
    """Apart from pushing, so that a slow watcher's notices do not pile up in Redis."""
    async with aclosing(service.store.commits(name)) as commits:
        async for _ in commits:
            changed.set()


async def _push(reader: _Reader, socket: WebSocket, found: Stream, changed: asyncio.Event) -> None:
    """A watcher reads stored rows at its own pace, so a slow one holds no memory and delays no one."""
    start, more = found.cursor.final, False
    while more or await changed.wait():
        changed.clear()
        message, start, more = await reader.read(found, start)
        if message:
            await socket.send_text(message)


async def _discard_input(socket: WebSocket) -> None:
    """A handler that stops reading never sees the close."""
    while (message := await socket.receive())["type"] != "websocket.disconnect":
        pass
    if message["code"] == RESTARTING:
        await close(socket, RESTARTING)
