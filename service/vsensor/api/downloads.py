"""Replies of any length, made as they are sent."""

import logging
from collections.abc import Callable, Iterator
from itertools import chain
from urllib.parse import quote

import anyio
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from vsensor.errors import VsensorError

logger = logging.getLogger(__name__)


class Download(Response):
    """A failure in its first parts is a refusal. A later one breaks the connection, so no part passes for the whole."""

    def __init__(
        self, make: Callable[[], tuple[str, Iterator[bytes]]], media_type: str, turns: anyio.Semaphore
    ) -> None:
        """`make` gives the file's name and its parts. It is called in a thread, once one of the `turns` is free."""
        super().__init__(media_type=media_type)
        self._make, self._turns = make, turns

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._turns:
            name, parts = await anyio.to_thread.run_sync(self._begin)
            saved_as = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
            try:
                await StreamingResponse(parts, headers=saved_as, media_type=self.media_type)(scope, receive, send)
            except VsensorError as error:
                logger.error("The download of %r was broken off: %s", name, error)

    def _begin(self) -> tuple[str, Iterator[bytes]]:
        name, parts = self._make()
        return name, chain([next(parts, b""), next(parts, b"")], parts)
