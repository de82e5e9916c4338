"""How much a request, and all requests together, may make a process hold."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vsensor.streams.frames import MAX_FRAME_BYTES

PATIENCE_S = 30  # For a request that stalls.
SMALL_BYTES = 2**16  # What a connection may hold even while a budget is spent.


@dataclass(slots=True)
class Budget:
    """Bytes that all connections hold together."""

    used: int = 0

    @property
    def is_spent(self) -> bool:
        return self.used > 2**27

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        self.used += size
        try:
            yield
        finally:
            self.used -= size


class LimitedBodies:
    def __init__(self, app: ASGIApp, budget: Budget) -> None:
        self._app, self._budget = app, budget

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        most, size = MAX_FRAME_BYTES if scope["method"] == "POST" else SMALL_BYTES, 0
        is_whole = False  # After that, a route receives only to learn that its client has gone.
        declared = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)

        async def counted() -> Message:
            nonlocal size, is_whole
            message = await (receive() if is_whole else _in_time(receive)) if declared <= most else {}
            is_whole = not message.get("more_body")
            size += len(body := message.get("body", b""))
            self._budget.used += len(body)
            if max(size, declared) > most:
                limit = f"{most >> 20} MiB" if most >> 20 else f"{most >> 10} KiB"
                raise HTTPException(413, f"The request is larger than {limit}. Split it.")
            if size > SMALL_BYTES and self._budget.is_spent:
                raise HTTPException(503, "The service holds as many large frames as it may. Try again.")
            return message

        try:
            await self._app(scope, counted, send)
        finally:
            self._budget.used -= size


async def _in_time(receive: Receive) -> Message:
    try:
        async with asyncio.timeout(PATIENCE_S):
            return await receive()
    except TimeoutError:
        raise HTTPException(408, f"The body stalled for {PATIENCE_S} s.", {"Connection": "close"}) from None
