"""Scores as people read them, for the terminal and the report."""

from collections.abc import Mapping
from typing import NamedTuple

from vsensor.models.card import MAX_NRMSE, Card, Score


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


def cover(scores: Mapping[str, Score]) -> Table:
    """Which sensors are covered, and which have no backup."""
    headings = ["Channel", "If it fails", "NRMSE", "95% band holds", "Leans on", "NRMSE if the first fails too"]
    rows = [
        [
            name,
            _status(s),
            _figure(s.nrmse),
            _figure(s.coverage, ".1%"),
            ", ".join(s.leans_on) or "-",
            _figure(s.backup_nrmse),
        ]
        for name, s in scores.items()
    ]
    return Table(headings, rows)


def accuracy(card: Card, scores: Mapping[str, Score]) -> Table:
    headings = ["Channel", "NRMSE", "Linear NRMSE", "Peak error", "Linear peak error", "Unit", "95% band holds"]
    rows = []
    for channel in card.channels:
        s = scores[channel.name]
        errors = map(_figure, (s.nrmse, s.linear_nrmse, s.peak_error, s.linear_peak_error))
        ratios = (_figure(s.rms_ratio, "#.3g"), _figure(s.damage_ratio, "#.3g"), f"{s.estimated:.0%}")
        rows.append([channel.name, *errors, channel.unit, _figure(s.coverage, ".1%"), *ratios])
    return Table([*headings, "RMS ratio", "Damage ratio", "Rows estimated"], rows)


def _status(score: Score) -> str:
    if not score.rows:
        return "no signal to judge by"
    if score.nrmse is None:
        return "no backup: cannot be reconstructed"
    if score.nrmse > MAX_NRMSE:
        return "vibration only: its slow changes are not known"
    return "covered" if score.backup_nrmse is not None else f"covered while {score.leans_on[0]} works"


def _figure(value: float | None, style: str = ".3g") -> str:
    return "-" if value is None else format(value, style)
