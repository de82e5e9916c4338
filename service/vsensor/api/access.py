"""Who may call, and how much they may send. Both are settled before any route runs."""

import hmac
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vsensor.api.responses import error_response
from vsensor.errors import VsensorError
from vsensor.settings import Settings, is_loopback
from vsensor.streams.frames import MAX_FRAME_BYTES


class Access:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._write, self._read = (token and token.encode() for token in (settings.write_token, settings.read_token))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan" and scope["path"].startswith("/v1"):
            headers = Headers(scope=scope)
            app = (self._without_token(scope, headers) if self._write else _from_elsewhere(headers)) or app
        await app(scope, _limited(receive) if scope["type"] == "http" else receive, send)

    def _without_token(self, scope: Scope, headers: Headers) -> Response | None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = token.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
        may_write, may_read = (
            bool(known and hmac.compare_digest(offered, known)) for known in (self._write, self._read)
        )
        reads = scope["method"] in ("GET", "HEAD") if scope["type"] == "http" else scope["path"].endswith("/live")
        if may_write or (may_read and reads):
            return None
        if may_read:
            return error_response(VsensorError("The read token cannot write. Use the write token.", "forbidden"), 403)
        error = VsensorError("The token is missing or wrong. Send it as Authorization: Bearer TOKEN.", "unauthorized")
        return error_response(error, 401, {"WWW-Authenticate": "Bearer"})


def _from_elsewhere(headers: Headers) -> Response | None:
    """With no token, being on this machine is the credential, and a web page must not borrow it.

    A page on another site shows in Origin, or in Host if it has pointed its own name at loopback.
    """
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    if is_loopback(re.sub(r":\d+$", "", host)) and (origin is None or origin.partition("://")[2] == host):
        return None
    message = "Without a token, only programs on this machine may call, and no other site. Set VSENSOR_WRITE_TOKEN."
    return error_response(VsensorError(message, "forbidden"), 403)


def _limited(receive: Receive) -> Receive:
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_FRAME_BYTES:
            raise HTTPException(413, f"The request is larger than {MAX_FRAME_BYTES >> 20} MiB. Split it.")
        return message

    return counted
