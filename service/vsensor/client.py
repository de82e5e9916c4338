"""A gateway's side of the API, for `replay` and `demo`."""

import json
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, urlsplit

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from vsensor.errors import VsensorError
from vsensor.settings import is_loopback
from vsensor.streams.frames import Frame
from vsensor.wire import binary

_TIMEOUT_S = 60
_AHEAD = 32  # Frames sent before a reply is waited for.


class Client:
    def __init__(self, url: str, token: str | None) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https", "ws", "wss") or not parts.hostname:
            raise VsensorError(f"--url must be like http://127.0.0.1:8000, unlike {url!r}.")
        self._url = url
        self._base = (
            f"{'s' if parts.scheme in ('https', 'wss') else ''}://{parts.netloc}{parts.path.rstrip('/')}/v1/streams/"
        )
        self._local = is_loopback(parts.hostname)  # The environment's proxy cannot reach this machine's loopback.
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def call(self, method: str, stream: str, body: object = None) -> Any:
        """GET, PUT or DELETE a stream."""
        data = None if body is None else json.dumps(body).encode()
        headers = self._headers | {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http{self._base}{quote(stream, safe='')}", data, headers, method=method)
        try:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if self._local else None))
            with opener.open(request, timeout=_TIMEOUT_S) as response:
                return json.loads(response.read() or b"null")
        except urllib.error.HTTPError as error:
            raise self._refusal(error.read()) from error
        except (OSError, HTTPException, ValueError) as error:
            raise self._unreachable(getattr(error, "reason", error)) from error

    def send(self, stream: str, frames: Iterable[Frame], ahead: int = _AHEAD) -> Iterator[binary.DecodedReply]:
        """Send frames over the ingest socket, at most `ahead` before their replies, and yield each reply."""
        url = f"ws{self._base}{quote(stream, safe='')}/ingest"
        try:
            with connect(
                url,
                additional_headers=self._headers,
                compression=None,
                max_size=None,
                proxy=None if self._local else True,
            ) as socket:
                unanswered = 0
                for frame in frames:
                    socket.send(binary.encode_frame(frame))
                    unanswered += 1
                    if unanswered == ahead:
                        unanswered -= 1
                        yield self._reply(socket)
                for _ in range(unanswered):
                    yield self._reply(socket)
        except (OSError, WebSocketException) as error:
            raise self._unreachable(error) from error

    def _reply(self, socket: ClientConnection) -> binary.DecodedReply:
        message = socket.recv(_TIMEOUT_S)
        if isinstance(message, str):
            raise self._refusal(message)
        return binary.decode_reply(message)

    def _refusal(self, body: bytes | str) -> VsensorError:
        try:
            return VsensorError(**json.loads(body)["error"])
        except (ValueError, LookupError, TypeError):
            return self._unreachable("what answered is not vsensor")

    def _unreachable(self, cause: object) -> VsensorError:
        return VsensorError(f"No service at {self._url} ({cause}). Check --url, and that `vsensor serve` is running.")
