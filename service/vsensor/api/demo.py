"""The routes by which the page and `vsensor demo` reach each other."""

import asyncio

from fastapi import APIRouter, Request, Response

from vsensor.api import schemas
from vsensor.api.readings import Span
from vsensor.api.responses import json_response
from vsensor.api.schemas import ChannelName, StreamName
from vsensor.api.service import Service
from vsensor.demo import truth as demo
from vsensor.wire import binary

_LOOP = {"required": True, "content": {schemas.BINARY: {"schema": {"type": "string", "format": "binary"}}}}


def demo_routes(service: Service) -> APIRouter:
    router, storage = APIRouter(prefix="/v1/streams/{stream}/demo", responses=schemas.REFUSALS), service.storage

    @router.get("", response_model=schemas.Demo)
    def get_demo(stream: StreamName) -> Response:
        """Whether the stream is simulated, and the faults that its simulator is asked for."""
        return json_response(demo.describe(storage, stream))

    @router.post("", status_code=204, openapi_extra={"requestBody": _LOOP})
    async def post_truth(stream: StreamName, request: Request) -> None:
        """For a simulator: a binary frame of the true signals, which it plays in a loop from row 0."""
        await asyncio.to_thread(demo.set_truth, storage, stream, binary.decode_frame(await request.body()))

    @router.put("/{channel:path}", status_code=204)
    def put_fault(stream: StreamName, channel: ChannelName, body: schemas.FaultBody) -> None:
        """Ask the simulator to break a sensor, or to mend it. The service learns of it only from the samples."""
        demo.set_fault(storage, stream, channel, body.fault)

    @router.get("/{channel:path}", response_model=list[schemas.TruthRow])
    def get_truth(stream: StreamName, channel: ChannelName, span: Span) -> Response:
        """What a sound sensor would have sent."""
        return json_response(demo.truth(storage, stream, channel, *span))

    return router
