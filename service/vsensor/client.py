"""The Python client. docs/gateways.md shows how a gateway uses it."""

import json
import logging
import math
import random
import time
import urllib.error
import urllib.request
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from http.client import HTTPException
from ssl import SSLError
from typing import IO, Any, Self
from urllib.parse import quote, urlencode, urlsplit

import numpy as np
from numpy.typing import ArrayLike
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from vsensor.errors import TooLarge, Unavailable, VsensorError
from vsensor.settings import is_loopback
from vsensor.streams.frames import MAX_FRAME_BYTES, Frame
from vsensor.wire import binary
from vsensor.wire.binary import DecodedReply as Reply

__all__ = ["Client", "Gateway", "Refused", "Reply", "Unavailable", "VsensorError"]

logger = logging.getLogger(__name__)
_TIMEOUT_S = 60
_DOWNLOAD_TIMEOUT_S = 3600  # It may wait for its turn behind other exports.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 2


class Refused(VsensorError):
    """A frame that the service will never take. `frame` has its `values`, `index` and `time_ms`."""

    def __init__(self, cause: VsensorError, frame: Frame) -> None:
        super().__init__(str(cause), cause.code)
        self.frame = frame


class Client:
    """A refusal raises `VsensorError`, with the API's `code`. If trying again may help, that is an `Unavailable`."""

    def __init__(self, url: str, token: str | None = None) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https", "ws", "wss") or not parts.hostname or "@" in parts.netloc:
            raise VsensorError("The service's URL must be like http://127.0.0.1:8000, with no password in it.")
        self._address = f"{'s' if parts.scheme in ('https', 'wss') else ''}://{parts.netloc}{parts.path.rstrip('/')}"
        self._local = is_loopback(parts.hostname)  # The environment's proxy cannot reach this machine's loopback.
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def call(self, method: str, stream: str, body: object = None, route: str = "", **query: str) -> Any:
        """Call a stream, or one of its routes. A body of bytes is sent as it is, and any other as JSON."""
        with self._response(method, stream, route, query, body) as response:
            return json.loads(response.read() or b"null")

    def download(self, stream: str, route: str, query: Mapping[str, object]) -> AbstractContextManager[IO[bytes]]:
        """A route's reply as a file that is read as it comes."""
        return self._response("GET", stream, route, query, timeout_s=_DOWNLOAD_TIMEOUT_S)

    def socket(self, stream: str, route: str) -> ClientConnection:
        """A stream's `ingest` or `live` socket."""
        try:
            return connect(
                f"ws{self._url(stream)}/{route}",
                additional_headers=self._headers,
                compression=None,
                max_size=None,
                max_queue=None,
                close_timeout=1,
                proxy=None if self._local else True,
            ).__enter__()
        except InvalidStatus as error:
            raise self.refusal(bytes(error.response.body), error.response.status_code) from error
        except (OSError, WebSocketException) as error:
            raise self.unreachable(error) from error

    def refusal(self, body: bytes | str, status: int = 0) -> VsensorError:
        try:
            error = json.loads(body)["error"]
            return (Unavailable if error.get("retryable") else VsensorError)(error["message"], error["code"])
        except ValueError, LookupError, TypeError, AttributeError:
            stranger = self.unreachable(f"what answered {status} is not vsensor")
            return stranger if status >= 500 else VsensorError(str(stranger), stranger.code)  # A proxy's 502 may pass.

    def unreachable(self, cause: object) -> Unavailable:
        message = f"No service at http{self._address} ({cause}). Check the URL, and that `vsensor serve` is running."
        return Unavailable(message, "unreachable")

    @contextmanager
    def _response(
        self,
        method: str,
        stream: str,
        route: str,
        query: Mapping[str, object],
        body: object = None,
        timeout_s: float = _TIMEOUT_S,
    ) -> Iterator[IO[bytes]]:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = self._headers | {"Content-Type": "application/octet-stream" if data is body else "application/json"}
        url = f"http{self._url(stream)}{quote(route and f'/{route}')}?{urlencode(query, doseq=True)}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if self._local else None))
        try:
            response = opener.open(urllib.request.Request(url, data, headers, method=method), timeout=timeout_s)
        except urllib.error.HTTPError as error:
            raise self.refusal(error.read(), error.code) from error
        except (OSError, HTTPException, ValueError) as error:
            raise self.unreachable(getattr(error, "reason", error)) from error
        try:
            with response:
                yield response
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise self.unreachable(error) from error
        except (ConnectionError, TimeoutError, SSLError, HTTPException, EOFError) as error:
            raise Unavailable("The service's reply broke off. Its log may have the cause.", "unreachable") from error

    def _url(self, stream: str) -> str:
        return f"{self._address}/v1/streams/{quote(stream, safe='')}"


class Gateway:
    """Sends some channels of a stream, and keeps each frame until it is acknowledged. Not thread-safe.

    After a lost connection or a retryable refusal it connects again and resends in order, for `patience` seconds.
    """

    def __init__(
        self, client: Client, stream: str, channels: list[str], patience: float = math.inf, ahead: int = 32
    ) -> None:
        self._client, self._stream, self._channels = client, stream, tuple(channels)
        self._patience, self._ahead = patience, ahead
        self._socket: ClientConnection | None = None
        self._unanswered: deque[bytes] = deque()
        self._sent = 0  # How many of those went over the present socket.
        self._replies: list[Reply] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self.flush()
        finally:
            self._disconnect()

    def stored(self) -> int:
        """The index to resume from: the lowest end among this gateway's channels."""
        channels = self._client.call("GET", self._stream)["channels"]
        ends = {channel["name"]: channel["stored"] - channel["index_offset"] for channel in channels}
        return max(int(min(ends.get(name, 0) for name in self._channels)), 0)

    def send(self, values: ArrayLike, index: int | None = None, time_ms: float | None = None) -> list[Reply]:
        """Send (row, channel) samples, NaN for a gap. Returns the replies that have come, one a frame, in order."""
        samples = np.asarray(values, np.float32)
        if samples.shape[1:] != (len(self._channels),) or not samples.size:
            raise VsensorError(f"The samples must have the shape (rows, {len(self._channels)}), not {samples.shape}.")
        if time_ms is None if index is None else index < 0:
            raise VsensorError("Give an index from 0 or a time_ms, without which a resend would be stored twice.")
        payload = binary.encode_frame(Frame(self._channels, samples, index, time_ms))
        if len(payload) > MAX_FRAME_BYTES:
            raise TooLarge(f"The frame is larger than {MAX_FRAME_BYTES >> 20} MiB. Split it.", "too_large")
        binary.decode_frame(payload)  # Raises for names that a frame cannot carry.
        self._unanswered.append(payload)
        return self._settle(self._ahead - 1)

    def flush(self) -> list[Reply]:
        """Wait until every frame is acknowledged, and return the replies that were outstanding."""
        return self._settle(0)

    def _settle(self, most: int) -> list[Reply]:
        deadline, pause, waiting = math.inf, _FIRST_PAUSE_S, 0
        while self._unanswered:
            try:
                self._exchange(most)
                break
            except Unavailable as error:
                self._disconnect()
                if waiting != len(self._unanswered):  # The first failure since any progress.
                    deadline, pause, waiting = time.monotonic() + self._patience, _FIRST_PAUSE_S, len(self._unanswered)
                    logger.warning("Reconnecting: %s", error)
                if time.monotonic() >= deadline:
                    raise
                time.sleep(pause * random.uniform(0.5, 1))  # Apart, so that many gateways do not return at once.
                pause, most = min(2 * pause, _LONGEST_PAUSE_S), 0
        replies, self._replies = self._replies, []
        return replies

    def _exchange(self, most: int) -> None:
        """Send what is unsent, and read replies until no more than `most` are outstanding and none is waiting."""
        socket = self._socket = self._socket or self._client.socket(self._stream, "ingest")
        try:
            while self._sent < len(self._unanswered):
                socket.send(self._unanswered[self._sent])
                self._sent += 1
            while self._unanswered:
                try:
                    self._take(socket.recv(_TIMEOUT_S if len(self._unanswered) > most else 0))
                except TimeoutError:
                    if len(self._unanswered) > most:
                        raise
                    return
        except (OSError, WebSocketException) as error:
            raise self._client.unreachable(error) from error

    def _take(self, message: bytes | str) -> None:
        outcome = self._client.refusal(message) if isinstance(message, str) else binary.decode_reply(message)
        if isinstance(outcome, Unavailable):
            raise outcome
        payload = self._unanswered.popleft()
        self._sent -= 1
        if isinstance(outcome, VsensorError):
            raise Refused(outcome, binary.decode_frame(payload))
        self._replies.append(outcome)

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._sent = None, 0
