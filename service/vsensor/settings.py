"""The service's settings. docs/deployment.md describes each; the command line gives them their defaults."""

import ipaddress
from dataclasses import dataclass, field
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries the shipped models inside the package, and a checkout has them at its root.
SHIPPED_MODELS = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1] / "models"


@dataclass(frozen=True)
class Settings:
    models: Path
    redis: str = field(repr=False)
    write_token: str | None = field(default=None, repr=False)
    read_token: str | None = field(default=None, repr=False)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
