"""What uvicorn leaves open: it bounds neither connections nor what they hold, and cuts sockets as it stops."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from uvicorn._types import ASGIReceiveEvent
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.http11 import Request
from websockets.protocol import State

from vsensor.api.limits import SMALL_BYTES, Budget
from vsensor.api.responses import refusal
from vsensor.errors import TooLarge, Unavailable, VsensorError
from vsensor.settings import LOGGING
from vsensor.streams.frames import MAX_FRAME_BYTES

RESTARTING = 1012
_MAX_HEAD_BYTES, _PATIENCE_S = 2**16, 30


def uvicorn_options(max_connections: int) -> dict[str, Any]:
    return {
        "http": partial(_Http, max_connections=max_connections),
        "ws": Socket,
        "ws_per_message_deflate": False,  # It costs many times the CPU of the frame itself.
        "ws_max_size": MAX_FRAME_BYTES,
        "log_config": LOGGING,
        "access_log": False,
        "timeout_graceful_shutdown": 8,  # Docker kills after 10 s.
    }


class _Http(HttpToolsProtocol):
    def __init__(self, *, max_connections: int, **options: Any) -> None:
        super().__init__(**options)
        self._most, self._head_bytes, self._in_head = max_connections, 0, True
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._is_extra = len(self.connections) > self._most
        self._expect(1 if self._is_extra else _PATIENCE_S)

    def connection_lost(self, exc: Exception | None) -> None:
        self._expect(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_extra:  # Answered only now, since a close with unread bytes would discard the answer.
            self._refuse(503, Unavailable(f"The service has its {self._most} connections. Try again.", "busy"))
            return
        self._head_bytes += len(data)
        if self._timer is None or not self._in_head:  # A head has one deadline, and a body one for each piece.
            self._expect(_PATIENCE_S)
        super().data_received(data)
        if self._head_bytes > _MAX_HEAD_BYTES:  # Trailers count as a head too.
            self._refuse(431, TooLarge(f"The URL and headers are over {_MAX_HEAD_BYTES >> 10} KiB.", "too_large"))

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_headers_complete(self) -> None:
        self._in_head, self._head_bytes = False, 0
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_head, self._head_bytes = True, 0
        self._expect(None)
        super().on_message_complete()

    def handle_websocket_upgrade(self) -> None:
        self._expect(None)
        super().handle_websocket_upgrade()

    def _expect(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else self.loop.call_later(seconds, self.transport.abort)

    def _refuse(self, status: int, error: VsensorError) -> None:
        body = refusal(error)
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n" % len(body)
        self.transport.write(STATUS_LINE[status] + head + b"retry-after: 1\r\n" * (status == 503) + b"\r\n" + body)
        self.transport.close()


class Socket(WebSocketsSansIOProtocol):
    """A route finds it in its scope, for a shortcut past ASGI's queues and tasks, which cost as much as a frame."""

    taker: Callable[[bytes, bool], bool] | None = None  # Offered each message that nothing is ahead of.
    _unread, _held = Budget(), 0  # What all sockets, and this one, have received and not yet given to a route.
    _heard = _receiving = False

    def data_received(self, data: bytes) -> None:
        self._heard = True
        self._hold(self._held + len(data))
        if self._held > SMALL_BYTES and self._unread.is_spent:
            self.transport.abort()
        else:
            super().data_received(data)

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if not self.close_sent:
            self.scope["state"]["protocol"] = self

    def send_receive_event_to_app(self) -> None:
        message, is_binary = self.frames[0], self.curr_msg_data_type == "bytes"
        is_next = self._receiving and self.queue.empty() and len(self.frames) == 1 and not self.close_sent
        if is_next and self.taker and (is_binary or message.isascii()) and self.taker(message, is_binary):
            self.frames = []
            self._hold(0)
        else:
            super().send_receive_event_to_app()

    def send_now(self, message: bytes, is_binary: bool) -> bool:
        """Unless the peer is behind, or leaving."""
        if not self.writable.is_set() or self.conn.state is not State.OPEN or self.transport.is_closing():
            return False
        (self.conn.send_binary if is_binary else self.conn.send_text)(message)
        self.transport.write(b"".join(self.conn.data_to_send()))
        return True

    async def receive(self) -> ASGIReceiveEvent:
        self._receiving = True
        message = await super().receive()
        self._receiving = False
        if self._held and self.queue.empty():
            self._hold(0)
        return message

    def connection_lost(self, exc: Exception | None) -> None:
        self._hold(0)
        super().connection_lost(exc)

    def keepalive_timeout(self) -> None:
        """A sender is alive without a pong: it may read nothing, or its pong may wait behind its frames."""
        if self._heard or self.read_paused:
            self._heard, self.pong_timer, self.pending_ping_payload = False, None, None
            self.send_keepalive_ping()  # At once, since Telegraf hangs up after 30 s without one.
        else:
            super().keepalive_timeout()

    def _hold(self, size: int) -> None:
        self._unread.used += size - self._held
        self._held = size

    def shutdown(self) -> None:
        """Tell the route, behind the frames that have come, and leave the socket open for their replies."""
        if self.handshake_complete and not self.close_sent and self.initial_response is None:
            self.close_timeout, self.taker = 1, None
            self.queue.put_nowait({"type": "websocket.disconnect", "code": RESTARTING})
        else:
            super().shutdown()
