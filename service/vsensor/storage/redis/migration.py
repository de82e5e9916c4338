"""Reading a stream's state as an earlier release stored it. Its rows have one layout in every format."""

from typing import Any

_DEFAULT_WAIT_S = 2  # Format 2 does not say whether an operator chose the wait, so any other is taken for chosen.


def from_format_2(config: dict[str, Any], cursor: dict[str, Any]) -> None:
    """Change the fields of both, in place, to those of format 3."""
    config["learns_wait"] = config["wait_seconds"] == _DEFAULT_WAIT_S
    slips, drifts = cursor.pop("slips"), cursor.pop("drifts")
    cursor["clocks"] = {
        gateway: {"slip": slips.get(gateway), "logged_drift": drifts.get(gateway, 0)} for gateway in slips | drifts
    }
