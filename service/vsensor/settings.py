"""The service's settings. docs/deployment.md describes each; the command line gives them their defaults."""

import ipaddress
from dataclasses import dataclass, field
from pathlib import Path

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


@dataclass(frozen=True)
class Settings:
    models: Path
    data: Path
    redis: str = field(repr=False)
    write_token: str | None = field(repr=False)
    read_token: str | None = field(repr=False)
    retention: Retention
    cors_origins: list[str]
    max_streams: int
    max_connections: int
    device: str


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
