"""What the two WebSocket routes share."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from vsensor.api.access import SUBPROTOCOL
from vsensor.api.responses import refusal
from vsensor.errors import VsensorError


async def accept(socket: WebSocket) -> None:
    await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope["subprotocols"] else None)


async def close(socket: WebSocket, code: int, error: VsensorError | None = None) -> None:
    with suppress(WebSocketDisconnect):
        if error:
            await socket.send_text(refusal(error).decode())
        await socket.close(code)


async def until_one_ends(*work: Coroutine[Any, Any, object]) -> None:
    tasks = [asyncio.create_task(part) for part in work]
    try:
        with suppress(WebSocketDisconnect):
            await next(asyncio.as_completed(tasks))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
