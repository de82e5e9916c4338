"""Replies over HTTP, and the status of each kind of error."""

from typing import Any

from starlette.responses import Response

from vsensor.api.counters import REFUSED
from vsensor.errors import Conflict, NotFound, TooLarge, Unavailable, VsensorError
from vsensor.wire import text

_STATUSES = {NotFound: 404, Conflict: 409, TooLarge: 413, Unavailable: 503}


def _status_of(error: VsensorError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 422)


def json_response(content: Any) -> Response:
    return Response(text.dumps(content), media_type="application/json")


def refusal(error: VsensorError, beside: dict[str, str] | None = None) -> bytes:
    """The body of one, over any transport."""
    REFUSED.labels(error.code).inc()
    return text.encode_error(error, beside)


def error_response(
    error: VsensorError, status: int | None = None, headers: dict[str, str] | None = None, influx: bool = False
) -> Response:
    """Influx's clients look for the code and message at the top."""
    status = status or (500 if error.code == "internal" else _status_of(error))
    body = refusal(error, {"code": error.code, "message": str(error)} if influx else {})
    return Response(body, status, {"Retry-After": "1"} if status == 503 else headers, "application/json")
