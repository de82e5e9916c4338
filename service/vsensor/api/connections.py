"""The limits on connections that uvicorn has no setting for. It sees only asyncio's interface to them."""

import asyncio
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.auto import AutoHTTPProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from vsensor.api.limits import PATIENCE_S, SMALL_BYTES, Budget
from vsensor.api.responses import error_response, refusal
from vsensor.errors import TooLarge, Unavailable, VsensorError
from vsensor.settings import LOGGING
from vsensor.streams.frames import MAX_FRAME_BYTES

_PING_S, _SILENCE_S = 20, 40  # Telegraf hangs up after 30 s without a ping.
_CONTROL_BYTES = 131  # The most that a socket's ping or pong has. No route ever receives those.
_unread = Budget()  # What all connections have received, and not yet given to a route.
_open: set[_Guard] = set()


def uvicorn_options(max_connections: int) -> dict[str, Any]:
    return {
        "http": partial(_Guard, AutoHTTPProtocol, max_connections),
        "ws": partial(_Guard, WebSocketsSansIOProtocol, None),
        "ws_per_message_deflate": False,  # It costs many times the CPU of the frame itself.
        "ws_max_size": MAX_FRAME_BYTES,
        "ws_ping_interval": _PING_S,
        "ws_ping_timeout": None,  # A sender is alive without a pong, which may wait behind its frames.
        "log_config": LOGGING,
        "access_log": False,
        "timeout_graceful_shutdown": 4,  # After the sockets' last replies. Docker kills after 10 s.
    }


class _Guard(asyncio.Protocol):
    """It stands before one of uvicorn's protocols. On an upgrade, a socket's guard takes the place of the request's."""

    def __init__(
        self, protocol: Callable[..., asyncio.Protocol], most: int | None, app_state: dict[str, Any], **options: Any
    ) -> None:
        """A socket has no `most`, since its connection was counted as it came."""
        if earlier := app_state.get("guard"):
            earlier._let_go()
        self._inner = protocol(app_state=app_state | {"guard": self}, **options)  # It becomes each scope's `state`.
        self._most, self._loop = most, asyncio.get_running_loop()
        self.pause_writing = self._inner.pause_writing  # type: ignore[method-assign]
        self.resume_writing = self._inner.resume_writing  # type: ignore[method-assign]
        self.has_route, self._held, self._is_stirring = False, 0, False
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        _open.add(self)
        self._is_extra = self._most is not None and len(_open) > self._most
        self._look_again(_SILENCE_S if self._most is None else 1 if self._is_extra else PATIENCE_S)
        self._inner.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._let_go()
        self._inner.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_extra:  # Answered only now, since a close with unread bytes would discard the answer.
            self._refuse(503, Unavailable(f"The service has its {self._most} connections. Try again.", "busy"))
            return
        if len(data) > _CONTROL_BYTES or self._most is not None:
            self._held += len(data)
            _unread.used += len(data)
        self._is_stirring |= self._most is None
        self._inner.data_received(data)
        if self._held > SMALL_BYTES:
            self._loop.call_soon(self._check_held)  # Once a route has had its turn to take what is whole.

    def taken(self) -> None:
        """A route has what was received."""
        _unread.used -= self._held
        self._held, self._is_stirring = 0, True

    def _check_held(self) -> None:
        if self._held <= SMALL_BYTES or self._transport.is_closing():
            return
        if self._most is not None and not self.has_route:
            self._refuse(431, head_too_large())
        elif _unread.is_spent:
            self._transport.abort()

    def _look_again(self, seconds: float) -> None:
        self._is_stirring, self._timer = False, self._loop.call_later(seconds, self._close_if_stalled, seconds)

    def _close_if_stalled(self, seconds: float) -> None:
        """A request's head must be whole in time, and a socket must send something, unless it is not being read."""
        is_answering = self.has_route if self._most is not None else not self._transport.is_reading()
        if self._is_stirring or is_answering:
            self._look_again(seconds)
        else:
            self._transport.abort()

    def _let_go(self) -> None:
        self.taken()
        if self._timer:
            self._timer.cancel()
        _open.discard(self)

    def _refuse(self, status: int, error: VsensorError) -> None:
        body = refusal(error)
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
        head += f"content-length: {len(body)}\r\nconnection: close\r\n" + "retry-after: 1\r\n" * (status == 503)
        self._transport.write(f"{head}\r\n".encode() + body)
        self._transport.close()


def head_too_large() -> TooLarge:
    return TooLarge(f"The URL and headers are over {SMALL_BYTES >> 10} KiB.", "too_large")


class Guarded:
    """Tells each connection's guard what the routes have taken from it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (guard := scope["state"].get("guard")) is None:
            return await self._app(scope, receive, send)
        head_bytes = (
            len(scope["raw_path"]) + len(scope["query_string"]) + sum(len(k) + len(v) for k, v in scope["headers"])
        )
        if head_bytes > SMALL_BYTES:
            return await error_response(head_too_large(), 431)(scope, receive, send)

        async def counted() -> Message:
            message = await receive()
            guard.taken()
            return message

        guard.has_route = True
        guard.taken()
        try:
            await self._app(scope, counted, send)
        finally:
            guard.has_route = False
            guard.taken()
