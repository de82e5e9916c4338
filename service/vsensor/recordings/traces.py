"""Channels that each have their own rate and start, joined by time."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vsensor.errors import listed
from vsensor.models.card import Channel
from vsensor.recordings.matching import plain, same_rate
from vsensor.recordings.reading import Reading
from vsensor.recordings.source import MAX_SKIPPED_ROWS, Source, exact, in_pieces


class Trace(NamedTuple):
    """An unbroken run of one channel."""

    name: str
    unit: str
    rate_hz: float
    values: NDArray[Any]
    start_ns: int = 0
    group: str = ""


def joined(path: Path, traces: Sequence[Trace], reading: Reading, dated: bool, **about: Any) -> Source:
    """The traces of one group and rate. `about` has fields of the `Source`."""
    left_out, notes = about.pop("left_out", {}), about.pop("notes", [])
    left_out |= {trace.name: "has no samples" for trace in traces if not len(trace.values)}
    left_out |= {t.name: "is named by --leave-out" for t in traces if plain(t.name) in map(plain, reading.leave_out)}
    traces = _chosen(
        [t for t in traces if len(t.values) and plain(t.name) not in map(plain, reading.leave_out)], reading, left_out
    )
    if not traces:
        return Source(path, [], None, in_pieces(np.zeros((0, 0))), 0, left_out=left_out)
    rate_hz, start = traces[0].rate_hz, min(trace.start_ns for trace in traces)
    channels = {trace.name: Channel(name=trace.name, unit=trace.unit) for trace in traces}
    places = [(trace.start_ns - start) / 1e9 * rate_hz for trace in traces]
    rows = max(round(place) + len(trace.values) for trace, place in zip(traces, places, strict=True))
    if rows - sum(len(trace.values) for trace in traces) > MAX_SKIPPED_ROWS:
        raise ValueError(f"its parts lie more than {MAX_SKIPPED_ROWS:,} rows apart. Give each period on its own.")
    data = np.full((len(channels), rows), np.nan, np.result_type(*(exact(trace.values[:0]) for trace in traces)))
    first_rows, shifts, columns = dict[str, int](), dict[str, float](), dict(zip(channels, data, strict=True))
    for trace, place in zip(traces, places, strict=True):
        if trace.unit != channels[trace.name].unit:
            raise ValueError(f"{trace.name!r} is in both {trace.unit!r} and {channels[trace.name].unit!r}.")
        into, known = columns[trace.name][round(place) :][: len(trace.values)], ~np.isnan(trace.values)
        for row in np.flatnonzero(known & ~np.isnan(into) & (into != trace.values))[:1]:
            raise ValueError(
                f"{trace.name!r} has two different samples {(round(place) + row) / rate_hz:g} s after the start. "
                "Remove the part that overlaps."
            )
        into[known] = trace.values[known]
        first_rows[trace.name] = min(first_rows.get(trace.name, rows), round(place))
        shifts[trace.name] = max(shifts.get(trace.name, 0), abs(place - round(place)))
    notes += [
        f"{name!r} is moved by {shift:.2f} of a row, onto the grid." for name, shift in shifts.items() if shift > 0.05
    ]
    about |= {"left_out": left_out, "notes": notes, "first_rows": first_rows}
    return Source(path, list(channels.values()), rate_hz, in_pieces(data.T), rows, start if dated else None, **about)


def _chosen(traces: Sequence[Trace], reading: Reading, left_out: dict[str, str]) -> list[Trace]:
    """The set that the options or the model ask for, or else the one with the most samples."""
    if reading.group is not None and traces and reading.group not in (groups := {t.group: 0 for t in traces}):
        raise ValueError(f"--group is {reading.group!r}, but the groups are {listed(groups)}.")
    sets: dict[tuple[str, float], list[Trace]] = defaultdict(list)
    for trace in traces:
        rate_hz = next((rate for _, rate in sets if same_rate(rate, trace.rate_hz)), trace.rate_hz)
        sets[trace.group, rate_hz].append(trace)
    wanted = {plain(name) for name in reading.wanted}

    def merit(key: tuple[str, float]) -> tuple[bool, bool, int, int]:
        asked = reading.group == key[0], reading.rate is not None and same_rate(reading.rate, key[1])
        return *asked, len(wanted & {plain(t.name) for t in sets[key]}), sum(len(t.values) for t in sets[key])

    if not sets:
        return []
    chosen = sets.pop(best := max(sets, key=merit))
    names = {trace.name for trace in chosen}
    for (group, rate_hz), others in sets.items():
        option = f"--rate {rate_hz:g}" if group == best[0] else f"--group {group!r}"
        settled = reading.rate if group == best[0] else reading.group
        if not settled and (shared := [trace.name for trace in others if trace.name in names]):
            raise ValueError(f"it has {listed(shared, 3)} more than once. Choose, as with {option}.")
        where = f"is at {rate_hz:g} Hz" + f" in the group {group!r}" * (group != best[0])
        left_out |= {trace.name: f"{where}, which {option} reads" for trace in others if trace.name not in names}
    return chosen
