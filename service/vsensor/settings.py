"""The service's settings. Each is an option and a variable, which docs/deployment.md describes."""

import ipaddress
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

Device = Literal["cpu", "cuda", "webgpu"]
OPTIONS = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid", use_attribute_docstrings=True)

_PACKAGE = Path(__file__).parent
# A wheel carries the shipped models inside the package, and a checkout has them at its root.
SHIPPED_MODELS = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1] / "models"
# A JSON object a line on standard error, and only for what is wrong.
_FIELDS = {
    "fmt": ["levelname", "name", "process", "message"],
    "rename_fields": {"levelname": "level", "name": "logger"},
}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": "pythonjsonlogger.json.JsonFormatter", "timestamp": "time", **_FIELDS}},
    "handlers": {"json": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["json"], "level": "WARNING"},
}


@dataclass(frozen=True)
class Retention:
    """What Redis keeps of each stream, and what the archive keeps of all."""

    seconds: float
    megabytes: float
    archive_days: float | None = None
    archive_gb: float | None = None
    min_free_mb: float | None = None

    def reserve_bytes(self, disk_bytes: int) -> float:
        return min(5e8, disk_bytes / 10) if self.min_free_mb is None else self.min_free_mb * 1e6


class ServiceOptions(BaseSettings):
    """What `serve` and `demo` share."""

    model_config = SettingsConfigDict(
        env_prefix="VSENSOR_", env_ignore_empty=True, frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """Any but loopback needs a write token."""
    port: Annotated[int, Field(ge=0, lt=2**16)] = 8000
    """0 takes a free one."""
    redis: str | None = Field(None, repr=False)
    """The URL of Redis 7 or Valkey: a server, or a cluster's node. By default, one is started."""
    data: Path | None = None
    """The folder of the archive, and of a started Redis. By default the user's, or for the demo a temporary one."""
    device: Device = "cpu"
    """Where the networks run."""
    retention: PositiveFloat = 3600
    """The seconds of a stream that Redis keeps."""
    retention_mb: PositiveFloat = 256
    """And the most megabytes."""
    archive_days: PositiveFloat | None = None
    """Delete the files that are this old."""
    archive_gb: PositiveFloat | None = None
    """Delete the oldest files past this size."""
    min_free_mb: NonNegativeFloat | None = None
    """Refuse frames with less free on the disk. By default a tenth of it, up to 500."""
    cors_origins: str | None = None
    """URL,...: the sites of dashboards that may call."""
    max_streams: PositiveInt = 10_000
    max_connections: PositiveInt = 2000
    """For each worker."""
    token_dir: Path | None = None
    """Keep the tokens here, generated once, unless they are given."""

    @field_validator("cors_origins")
    @classmethod
    def _as_browsers_send_them(cls, text: str | None) -> str | None:
        """In lower case, with no path and no default port."""
        origins = [origin.strip().lower().rstrip("/") for origin in text.split(",")] if text else []
        origins = [re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin) for origin in origins]
        for origin in origins:
            if not re.fullmatch(r"\*|https?://[\w.:\[\]-]+", origin):
                raise ValueError(f"{origin!r} is not an origin like https://grafana.example:3000")
        return ",".join(origins) or None

    @property
    def origins(self) -> list[str]:
        return self.cors_origins.split(",") if self.cors_origins else []

    @property
    def limits(self) -> Retention:
        return Retention(self.retention, self.retention_mb, self.archive_days, self.archive_gb, self.min_free_mb)


class ServeOptions(ServiceOptions):
    models: Path | None = None
    """A folder of bundles. By default, the shipped ones."""
    workers: PositiveInt = 1
    """Processes that share the port."""


class DemoOptions(ServiceOptions):
    url: str | None = None
    """Feed the service at this URL, and start none."""
    browser: Literal["yes", "no"] = "yes"
    """Open the page, where there is a screen."""
    seconds: PositiveFloat | None = None
    """Stop after this long. By default, at Ctrl-C."""


@dataclass(frozen=True)
class Settings:
    """What a service runs with: its options, and what was found or made for those that were left open."""

    options: ServiceOptions
    models: Path
    data: Path
    redis: str = field(repr=False)
    write_token: str | None = field(repr=False)
    read_token: str | None = field(repr=False)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
