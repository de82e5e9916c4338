"""The routes that dashboards poll."""

from collections.abc import Callable, Iterator
from typing import Annotated, Literal

import anyio
from fastapi import APIRouter, Depends, Query, Response

from vsensor.api import schemas
from vsensor.api.downloads import Download
from vsensor.api.responses import json_response
from vsensor.api.schemas import ChannelName, StreamName
from vsensor.api.service import Service
from vsensor.storage.records import Stream
from vsensor.streams import control
from vsensor.streams.queries import analysis, views
from vsensor.streams.queries.export import Export
from vsensor.streams.queries.series import MAX_POINTS, row_series, series
from vsensor.wire import exports, text

_QUERIES_AT_ONCE = 4  # More would only take memory, and the threads that other routes need.
_TIME = "Epoch milliseconds, or ISO 8601 with a zone. Included."
_FORMATS = "`csv` is for a spreadsheet. `chart` adds a line for each label, the band's edges, and `health_code`."
_POINTS = 2000
_MAX_POINTS = "Past this many rows, buckets are given. Without it, 2,000, and for `csv` every row."
_CHANNELS = "Names, with commas between them or each in a parameter of its own. Without it, all."
_CHANNEL = "/streams/{stream}/channels/{channel:path}"


async def _span(
    start: Annotated[str | None, Query(alias="from", description=_TIME)] = None,
    to: Annotated[str | None, Query(description=_TIME)] = None,
) -> tuple[float | None, float | None]:
    return text.parse_time(start, "`from`") if start else None, text.parse_time(to, "`to`") if to else None


Span = Annotated[tuple[float | None, float | None], Depends(_span)]


def _names_in(given: str, stream: Stream) -> list[str]:
    """A channel's own name may have a comma."""
    return [given] if given in stream.config.columns else given.split(",")


def reading_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1", responses=schemas.REFUSALS)
    storage, estimates = service.storage, service.estimates
    queries = anyio.CapacityLimiter(_QUERIES_AT_ONCE)
    downloads = anyio.Semaphore(_QUERIES_AT_ONCE)

    async def query(stream: str, answer: Callable[[Stream], Response]) -> Response:
        return await anyio.to_thread.run_sync(lambda: answer(control.existing(storage, stream)), limiter=queries)

    @router.get("/streams/{stream}/latest", response_model=list[schemas.LatestRow])
    def get_latest(stream: StreamName) -> Response:
        """Each channel in the last final row."""
        return json_response(views.latest(storage, control.existing(storage, stream)))

    @router.get(
        f"{_CHANNEL}/series", response_model=list[schemas.SeriesRow], responses={200: {"content": {"text/csv": {}}}}
    )
    async def get_series(
        stream: StreamName,
        channel: ChannelName,
        span: Span,
        max_points: Annotated[int | None, Query(ge=1, le=MAX_POINTS, description=_MAX_POINTS)] = None,
        form: Annotated[Literal["json", "csv", "chart"], Query(alias="format", description=_FORMATS)] = "json",
    ) -> Response:
        """Final rows. Past `max_points`, buckets with `min`, `max` and `rows`, marked by their worst source."""

        def as_json(found: Stream) -> Response:
            columns = series(estimates, found, channel, *span, max_points or _POINTS, chart=form == "chart")
            return json_response(views.as_rows(**columns))

        def as_csv() -> tuple[str, Iterator[bytes]]:
            found = control.existing(storage, stream)
            if max_points:
                parts = iter([series(estimates, found, channel, *span, max_points)])
            else:
                parts = row_series(found.config, Export(estimates, found, [channel], *span).pieces())
            return f"{stream}-{channel}.csv", text.encode_csv(parts)

        return Download(as_csv, "text/csv", downloads) if form == "csv" else await query(stream, as_json)

    @router.get(
        "/streams/{stream}/export",
        response_class=Response,
        responses={200: {"content": {kind: {} for kind in exports.MEDIA_TYPES.values()}}},
    )
    async def get_export(
        stream: StreamName,
        span: Span,
        channels: Annotated[list[str] | None, Query(description=_CHANNELS)] = None,
        form: Annotated[Literal["csv", "parquet", "arrow"], Query(alias="format")] = "csv",
    ) -> Response:
        """Every final row, in the columns of `vsensor fill`. A long outage has no rows."""

        def make() -> tuple[str, Iterator[bytes]]:
            found = control.existing(storage, stream)
            names = [name for given in channels or () if given for name in _names_in(given, found)]
            export = Export(estimates, found, names, *span)
            return f"{export.file_name()}.{form}", exports.ENCODERS[form](export)

        return Download(make, exports.MEDIA_TYPES[form], downloads)

    @router.get(f"{_CHANNEL}/spectrum", response_model=list[schemas.SpectrumRow])
    async def get_spectrum(stream: StreamName, channel: ChannelName, span: Span) -> Response:
        """Of what the sensor sent, and of the estimate. Without `from`, of the last 4,096 rows."""
        return await query(
            stream, lambda found: json_response(views.as_rows(**analysis.spectrum(estimates, found, channel, *span)))
        )

    @router.get(f"{_CHANNEL}/scalogram", response_model=schemas.Scalogram)
    async def get_scalogram(
        stream: StreamName, channel: ChannelName, span: Span, max_points: Annotated[int, Query(ge=1, le=4096)] = 256
    ) -> Response:
        """The Morse wavelet transform of the served value. Without `from`, of the last 4,096 rows."""
        return await query(
            stream, lambda found: json_response(analysis.scalogram(estimates, found, channel, *span, max_points))
        )

    @router.get("/streams/{stream}/events", response_model=list[schemas.Event])
    def get_events(
        stream: StreamName,
        after: Annotated[
            int | None, Query(ge=0, le=2**32, description="An id. Without it, the newest are given.")
        ] = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    ) -> Response:
        """Changes of health, mode, model and clock, in the order in which they were stored."""
        return json_response(storage.events(control.existing(storage, stream), after, limit))

    return router
