"""Reading a stream's state as an earlier release stored it. Its rows have one layout in every format."""

from typing import Any

from vsensor.engine.results import ALERTS, OK

_DEFAULT_WAIT_S = 2  # Format 2 does not say whether an operator chose the wait, so any other is taken for chosen.


def migrate(config: dict[str, Any], cursor: dict[str, Any]) -> None:
    """Change the fields of both, in place, to those of the present format. The engine migrates its own state."""
    if config["format"] < 3:
        _add_clocks(config, cursor)
    if config["format"] < 4:
        _split_episodes(cursor["journal"], cursor["final"])


def _split_episodes(journal: dict[str, Any], final: int) -> None:
    """A channel had one episode for all its faults, and only while it kept changing. Its start was not kept."""
    old = {episode["column"]: episode for episode in journal["episodes"]}
    journal["episodes"], journal["quiet_until"] = [], final
    for column, state in enumerate(journal["states"]):
        sound = OK if column < len(journal["states"]) - len(ALERTS) else 0
        episode = old.get(column, {"logged": state, "row": final, "changes": 0, "reason": ""})
        for fault in {state, episode["logged"]} - {sound}:
            fields = {"column": column, "fault": fault, "start": None, "changed": episode["row"], "is_open": True}
            fields |= {"changes": episode["changes"], "is_intermittent": fault != state, "recovery": episode["reason"]}
            journal["episodes"].append(fields)


def _add_clocks(config: dict[str, Any], cursor: dict[str, Any]) -> None:
    config["learns_wait"] = config["wait_seconds"] == _DEFAULT_WAIT_S
    slips, drifts = cursor.pop("slips"), cursor.pop("drifts")
    cursor["clocks"] = {
        gateway: {"slip": slips.get(gateway), "logged_drift": drifts.get(gateway, 0)} for gateway in slips | drifts
    }
