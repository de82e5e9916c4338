"""Who may call. It is settled before any route runs."""

import base64
import hashlib
import hmac
import re

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from vsensor.api.page import PAGE_FILES
from vsensor.api.responses import error_response
from vsensor.errors import VsensorError
from vsensor.settings import Settings, is_loopback

SUBPROTOCOL = "vsensor"
_OPEN = {"/healthz", "/readyz", "/ping", "/docs", "/openapi.json", *PAGE_FILES}


class Access:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._origins = app, settings.options.origins
        self._write, self._read = _digests(settings.write_token), _digests(settings.read_token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            reads = scope["method"] in ("GET", "HEAD") if scope["type"] == "http" else scope["path"].endswith("/live")
            if not self._write:
                refusal = self._from_elsewhere(headers, reads)
            elif scope["path"] not in _OPEN:
                refusal = self._without_token(scope, headers, reads)
        await (refusal or self._app)(scope, receive, send)

    def _without_token(self, scope: Scope, headers: Headers, reads: bool) -> Response | None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() in ("bearer", "token"):  # The second is InfluxDB's.
            form, offered = 0, token.strip()
        else:  # A browser cannot add a header to a socket, but it can offer subprotocols.
            names = (name for name in scope.get("subprotocols", ()) if name.startswith("bearer."))
            form, offered = 1, next(names, "")
        digest = _digest(offered)
        may_write, may_read = (bool(k and hmac.compare_digest(digest, k[form])) for k in (self._write, self._read))
        if may_write or (may_read and reads):
            return None
        if may_read:
            return _forbidden("The read token cannot write. Use the write token.")
        error = VsensorError("The token is missing or wrong. Send it as Authorization: Bearer TOKEN.", "unauthorized")
        return error_response(error, 401, {"WWW-Authenticate": "Bearer"})

    def _from_elsewhere(self, headers: Headers, reads: bool) -> Response | None:
        """With no token, being on this machine is the credential, and a web page must not borrow it.

        A page on another site shows in Origin, or in Host if it has pointed its own name at loopback. Its images and
        scripts are fetched without Origin, and show in Sec-Fetch-Site.
        """
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        if origin is None:
            own = headers.get("sec-fetch-site") not in ("cross-site", "same-site")
            own |= reads and headers.get("sec-fetch-dest") == "document"  # A link was followed.
        else:
            own = origin.partition("://")[2] == host or (reads and origin in self._origins)
        if own and is_loopback(re.sub(r":\d+$", "", host)):
            return None
        return _forbidden(
            "Without a token, only programs on this machine may call, and pages in --cors-origins may only read. "
            "Set VSENSOR_WRITE_TOKEN."
        )


def _digests(token: str | None) -> tuple[bytes, ...]:
    """A token as a header and as a subprotocol have it. Digests are compared, so that its length is hidden too."""
    if not token:
        return ()
    return _digest(token), _digest("bearer." + base64.urlsafe_b64encode(token.encode()).decode().rstrip("="))


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _forbidden(message: str) -> Response:
    return error_response(VsensorError(message, "forbidden"), 403)
