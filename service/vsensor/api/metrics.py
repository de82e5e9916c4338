"""/metrics. The streams' figures are read from Redis at each scrape, so every worker and replica gives the same."""

import os
import time
from collections.abc import Iterator

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from vsensor.api.counters import OWN, SHARED_FOLDER
from vsensor.api.service import Service
from vsensor.engine.results import ALERTS
from vsensor.errors import VsensorError
from vsensor.streams.queries import views

_GAUGES = {
    "ready": ("Whether frames can be stored now.", []),
    "disk_size_bytes": ("The size of the disk of --data.", []),
    "disk_free_bytes": ("What is free on it.", []),
    "disk_reserve_bytes": ("With less free than this, frames are refused.", []),
    "stream_lag_seconds": ("From the time of the last final row until now.", ["stream"]),
    "stream_stale": ("Whether no row has become final for the stream's stale_seconds.", ["stream"]),
    "stream_alert": ("Whether the alert has held in the last five minutes of rows.", ["stream", "alert"]),
    "channel_health": ("1, labelled with the health in the last final row.", ["stream", "channel", "health"]),
    "channel_health_changes": ("Changes of health since it was last steady for five minutes.", ["stream", "channel"]),
}


def metrics_routes(service: Service) -> APIRouter:
    router, registry = APIRouter(), CollectorRegistry()
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry.register(_State(service))
    if SHARED_FOLDER in os.environ:
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(OWN)

    @router.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """For Prometheus. It answers while Redis is away, without the streams."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


class _State(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        gauges = {name: GaugeMetricFamily(f"vsensor_{name}", text, labels=of) for name, (text, of) in _GAUGES.items()}
        try:
            for name, value, *labels in self._samples():
                gauges[name].add_metric(labels, value)
            self._service.check()
            gauges["ready"].add_metric([], 1)
        except VsensorError, OSError:
            gauges["ready"].add_metric([], 0)
        yield from gauges.values()

    def _samples(self) -> Iterator[tuple[str, float, *tuple[str, ...]]]:
        for name, size in self._service.storage.room()._asdict().items():
            yield f"disk_{name}_bytes", size
        for stream in map(views.describe, self._service.storage.load_all()):
            yield "stream_stale", stream["stale"], (name := stream["name"])
            if stream["to"] is None:
                continue
            yield "stream_lag_seconds", time.time() - stream["to"] / 1000, name
            for alert in ALERTS:
                yield "stream_alert", alert in stream["recent_alerts"], name, alert
            for channel in stream["channels"]:
                yield "channel_health", 1, name, channel["name"], channel["health"]
                yield "channel_health_changes", channel["changes"], name, channel["name"]
