"""Real-time virtual sensors for structural health monitoring. docs/python.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vsensor.client import Client, Gateway
    from vsensor.errors import VsensorError
    from vsensor.offline import load, train
    from vsensor.recordings.frames import read

__all__ = ["Client", "Gateway", "VsensorError", "load", "read", "train"]
# Each is imported when it is first used, so that a gateway or `vsensor --help` does not load the engine.
_MODULES = {
    "Client": "client",
    "Gateway": "client",
    "VsensorError": "errors",
    "load": "offline",
    "read": "recordings.frames",
    "train": "offline",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
