"""The routes of models, streams and frames. FastAPI runs the plain functions outside the event loop."""

import asyncio
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from vsensor.api import schemas
from vsensor.api.responses import json_response
from vsensor.api.schemas import ChannelName, ModelName, StreamName
from vsensor.api.service import Service
from vsensor.errors import VsensorError
from vsensor.storage.clocks import ClockOffset
from vsensor.streams import control
from vsensor.streams.queries import views
from vsensor.wire import text

# A report is the bundle's own HTML, so it gets no script, no network and none of this origin's rights.
_REPORT_POLICY = {"Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'"}
_FRAME_EXAMPLE = {
    "index": 0,
    "samples": {f"dof{n}": [None] * 3 if n == 4 else [900.0 * n, 700.0 * n, 400.0 * n] for n in range(1, 7)},
}
_FRAME_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": text.FrameBody.model_json_schema() | {"examples": [_FRAME_EXAMPLE]}},
        schemas.BINARY: {"schema": {"type": "string", "format": "binary"}},
    },
}


def rest_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1", responses=schemas.REFUSALS)
    storage, models = service.storage, service.models

    def named_card(name: str, version: str | None = None) -> dict[str, Any]:
        problem = models.offers[name].problem if name in models.offers and not version else None
        return {"name": name, "problem": problem} | models.version(name, version).card.model_dump()

    @router.get("/models", response_model=list[schemas.NamedCard])
    def list_models() -> Response:
        return json_response([named_card(name) for name, offer in models.offers.items() if offer.engine])

    @router.get("/models/{name}", response_model=schemas.NamedCard)
    def get_model(name: ModelName, version: str | None = None) -> Response:
        """The card of the present version, or of one that was served before."""
        return json_response(named_card(name, version))

    @router.get("/models/{name}/report", responses={200: {"content": {"text/html": {}}}})
    def get_report(name: ModelName, version: str | None = None) -> Response:
        """The held-out scores and plots that training wrote."""
        return HTMLResponse(models.report(name, version), headers=_REPORT_POLICY)

    @router.put("/streams/{stream}", response_model=schemas.StreamInfo)
    async def put_stream(stream: StreamName, body: schemas.StreamBody) -> Response:
        """Create the stream, or move it to another model or version. A gateway may repeat it at each start."""
        options = control.Options(body.wait_seconds, body.stale_seconds, body.version is not None, body.force)
        found = await asyncio.to_thread(storage.load, control.checked_name(stream))
        if found and found.config.models[-1].name == body.model and not options.moves:
            put = partial(control.set_options, storage, stream, options)
        else:
            await asyncio.to_thread(models.refresh)
            version = None if body.version == "latest" else body.version
            engine = await asyncio.to_thread(models.version, body.model, version)
            put = partial(
                control.put_stream, storage, stream, body.model, engine, service.settings.options.max_streams, options
            )
        return json_response(views.describe(await service.change(stream, put)))

    @router.post(
        "/streams/{stream}/samples", response_model=schemas.FrameReply, openapi_extra={"requestBody": _FRAME_BODY}
    )
    async def post_samples(stream: StreamName, request: Request) -> Response:
        """Store a frame and return the rows that it made final. A binary frame gets a binary reply."""
        is_binary = request.headers.get("content-type", "").startswith(schemas.BINARY)
        answer = await service.ask(stream, await request.body(), "binary" if is_binary else "json")
        return Response(answer, media_type=schemas.BINARY if is_binary else "application/json")

    @router.get("/streams", response_model=list[schemas.StreamInfo])
    def list_streams() -> Response:
        return json_response([views.describe(found) for found in storage.load_all()])

    @router.get("/streams/{stream}", response_model=schemas.StreamInfo)
    def get_stream(stream: StreamName) -> Response:
        return json_response(views.describe(control.existing(storage, stream)))

    @router.put("/streams/{stream}/channels/{channel:path}", response_model=schemas.StreamChannel)
    async def put_channel(stream: StreamName, channel: ChannelName, body: schemas.ChannelBody) -> Response:
        """`virtual` always serves the estimate, `measured` never does, and `auto` does where there is no sample."""
        if not body.model_fields_set:
            raise VsensorError("The request is not valid: give a `mode` or a `field`.")
        if "field" in body.model_fields_set:
            found = await service.change(stream, lambda: control.set_field(storage, stream, channel, body.field))
        if "mode" in body.model_fields_set:
            found = await service.change(stream, lambda: control.set_mode(storage, stream, channel, body.mode))
        return json_response(views.describe(found)["channels"][found.config.column(channel)])

    @router.put("/streams/{stream}/clock", response_model=schemas.StreamInfo)
    async def put_clock(stream: StreamName, body: schemas.ClockBody) -> Response:
        """The way on for a gateway whose clock or count has gone back for good."""
        put = partial(
            control.set_clock, storage, stream, body.channels, ClockOffset(body.index_offset, body.time_offset_ms)
        )
        return json_response(views.describe(await service.change(stream, put)))

    @router.delete("/streams/{stream}", status_code=204)
    async def delete_stream(stream: StreamName, purge: bool = False) -> None:
        """Delete the stream with what Redis has of it. Its files in the archive stay, unless `purge` is true."""
        await asyncio.to_thread(control.delete_stream, storage, stream, purge)

    return router
