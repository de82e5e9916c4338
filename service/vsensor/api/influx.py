"""InfluxDB's write route, so that a logger which speaks it needs only a new URL."""

import asyncio
import gzip
import io
import zlib
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from vsensor.api import schemas
from vsensor.api.limits import SMALL_BYTES
from vsensor.api.responses import error_response
from vsensor.api.service import Service
from vsensor.errors import TooLarge, Unavailable, VsensorError
from vsensor.streams.frames import MAX_FRAME_BYTES

Precision = Literal["ns", "us", "ms", "s"]
_LINES = {"type": "string", "examples": ["rig dof1=900,dof2=1800 1717164000000000000"]}


def influx_routes(service: Service) -> APIRouter:
    router = APIRouter(responses=schemas.REFUSALS)

    @router.post(
        "/api/v2/write", status_code=204, openapi_extra={"requestBody": {"content": {"text/plain": {"schema": _LINES}}}}
    )
    async def write(
        request: Request, bucket: Annotated[str, Query(description="The stream.")], precision: Precision = "ns"
    ) -> Response:
        """Store InfluxDB line protocol."""
        payload = await request.body()
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            payload = await asyncio.to_thread(_inflated, payload)
        if len(payload) > SMALL_BYTES and service.received.is_spent:
            raise Unavailable("The service holds as many large frames as it may. Try again.", "busy")
        try:
            with service.received.holding(len(payload)):
                await service.write_points(bucket, payload, precision)
        except VsensorError as error:
            return error_response(error, influx=True)
        return Response(status_code=204)

    @router.get("/ping", status_code=204, include_in_schema=False)
    async def ping() -> None:
        """Influx's clients call it to test their URL."""

    return router


def _inflated(payload: bytes) -> bytes:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(payload)).read(MAX_FRAME_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise VsensorError(f"The body has a Content-Encoding, but is not whole gzip ({error}).", "bad_frame") from error
    if len(content) > MAX_FRAME_BYTES:
        raise TooLarge(f"Unpacked, the request is larger than {MAX_FRAME_BYTES >> 20} MiB. Split it.", "too_large")
    return content
