"""The socket that pushes results."""

import asyncio

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket

from vsensor.api.service import Service
from vsensor.api.sockets import accept, close, until_one_ends
from vsensor.errors import NotFound, Unavailable, VsensorError
from vsensor.storage.records import Stream
from vsensor.streams import control
from vsensor.streams.queries import views
from vsensor.wire import text

_GATHER_S = 0.001
_Read = tuple[str | None, int, Stream]  # A message, the row to ask for next, and the stream as it was read.


def watcher_routes(service: Service) -> APIRouter:
    router, reader = APIRouter(prefix="/v1"), _Reader(service)

    @router.websocket("/streams/{stream}/live")
    async def live(socket: WebSocket, stream: str) -> None:
        try:
            try:
                # Read before accepting, so that a watcher misses no row that is sent once it is connected.
                found = await run_in_threadpool(control.existing, service.storage, stream)
            finally:
                await accept(socket)
            await until_one_ends(_discard_input(socket), _push(service, reader, socket, found))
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
        stream = control.existing(self._service.storage, found.name)
        if stream.config.id != found.config.id:
            raise NotFound(f"The stream {found.name!r} was deleted and created anew. Connect again.", "unknown_stream")
        block, start = views.next_block(self._service.estimates, stream, start)
        return text.dumps(block).decode() if block else None, start, stream


async def _push(service: Service, reader: _Reader, socket: WebSocket, found: Stream) -> None:
    """A watcher reads stored rows at its own pace, so a slow one holds no memory and delays no one."""
    start = found.cursor.final
    async with service.storage.watching(found) as changed:
        while True:
            message, start, stream = await reader.read(found, start)
            if message:
                await socket.send_text(message)
            if not message or start >= stream.cursor.final:
                await changed(stream.revision)


async def _discard_input(socket: WebSocket) -> None:
    """A handler that stops reading never sees the close."""
    while (await socket.receive())["type"] != "websocket.disconnect":
        pass
