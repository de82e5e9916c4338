"""The FastAPI application."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from vsensor.api.access import Access
from vsensor.api.connections import Guarded
from vsensor.api.demo import demo_routes
from vsensor.api.gateways import gateway_routes
from vsensor.api.influx import influx_routes
from vsensor.api.limits import LimitedBodies
from vsensor.api.metrics import metrics_routes
from vsensor.api.page import page_routes
from vsensor.api.readings import reading_routes
from vsensor.api.responses import error_response
from vsensor.api.routes import rest_routes
from vsensor.api.schemas import ErrorReply
from vsensor.api.service import Service
from vsensor.api.watchers import watcher_routes
from vsensor.errors import Unavailable, VsensorError, first_fault
from vsensor.models.sessions import PROVIDERS
from vsensor.settings import Settings

_DESCRIPTION = """Serves a failed sensor's signal, estimated from its neighbours and labelled as an estimate.

The examples use the shipped `six-dof` model, and work in the order shown. Two WebSockets are not listed here:
`/v1/streams/{stream}/ingest` takes the frames of `samples`, and `/v1/streams/{stream}/live` pushes results."""


def create_app(settings: Settings) -> FastAPI:
    service = Service(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        gc.freeze()  # What start-up made lives for ever, and a batch's objects are freed without the collector.
        gc.set_threshold(20_000)
        async with service.running():
            yield

    app = FastAPI(
        title="vsensor", version=version("vsensor"), description=_DESCRIPTION, lifespan=lifespan, redoc_url=None
    )
    app.add_middleware(LimitedBodies, budget=service.received)
    app.add_middleware(Access, settings=settings)
    if settings.options.origins:  # Before `Access`, since a browser's preflight has no token.
        methods, headers = ["GET", "PUT", "POST", "DELETE"] if settings.write_token else ["GET"], ["Authorization"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.options.origins,
            allow_methods=methods,
            allow_headers=headers,
            allow_private_network=True,
        )
    app.add_middleware(Guarded)
    for routes in (
        rest_routes,
        reading_routes,
        demo_routes,
        influx_routes,
        gateway_routes,
        watcher_routes,
        metrics_routes,
    ):
        app.include_router(routes(service))
    app.include_router(page_routes())

    @app.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "alive"}

    @app.get("/readyz", responses={503: {"model": ErrorReply}})
    def ready() -> dict[str, str]:
        """Whether frames can be stored now. Every model has run once by the time that this answers."""
        service.check()
        return {"status": "ready", "provider": PROVIDERS[settings.options.device]}

    @app.exception_handler(VsensorError)
    async def refused(_: Request, error: VsensorError) -> Response:
        return error_response(error)

    @app.exception_handler(ClientDisconnect)
    async def abandoned(_: Request, __: ClientDisconnect) -> Response:
        return Response(status_code=400)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        untyped = request.method == "PUT" and "json" not in request.headers.get("content-type", "")
        cause = (
            "the body must be JSON, sent with Content-Type: application/json"
            if untyped
            else first_fault(error.errors())
        )
        return error_response(VsensorError(f"The request is not valid: {cause}."))

    @app.exception_handler(HTTPException)
    async def unrouted(_: Request, error: HTTPException) -> Response:
        if error.status_code == 503:
            return error_response(Unavailable(error.detail, "busy"))
        code = "too_large" if error.status_code == 413 else HTTPStatus(error.status_code).name.lower()
        return error_response(VsensorError(error.detail, code), error.status_code, dict(error.headers or {}))

    if settings.write_token:  # `Access` does the checking; this gives the docs page its field for the token.
        described = app.openapi()
        described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        described["security"] = [{"token": []}]
    return app
