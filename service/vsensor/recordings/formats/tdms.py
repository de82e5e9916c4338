"""National Instruments' TDMS."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nptdms import TdmsFile
from nptdms.log import log_manager

from vsensor.errors import listed
from vsensor.recordings.clock import plainest
from vsensor.recordings.reading import Reading
from vsensor.recordings.source import Source, parsing
from vsensor.recordings.table import Table, source_of
from vsensor.recordings.traces import Trace, joined

_DATED_NS = 10**17  # 1973. A start that was never set is in 1904.


def read_tdms(path: Path, reading: Reading) -> Source:
    log_manager.set_level(logging.ERROR)
    with parsing("TDMS file"):
        file = TdmsFile.read(path)
        found = [(channel, channel[:]) for group in file.groups() for channel in group.channels()]
    notes = ["It is cut short. Samples that it lacks are gaps."] * file.file_status.incomplete_final_segment
    traces, left_out = [], {}
    for channel, values in found:
        start, step = channel.properties.get("wf_start_time"), channel.properties.get("wf_increment")
        if values.dtype.kind not in "fiub" or not isinstance(step, float | int):
            left_out[channel.name] = "has no sample rate" if values.dtype.kind in "fiub" else "holds no numbers"
            continue
        ns = int(start.astype("datetime64[ns]").astype(np.int64)) if isinstance(start, np.datetime64) else 0
        ns += round(channel.properties.get("wf_start_offset", 0) * 1e9)
        traces.append(Trace(channel.name, _unit(channel), plainest(step, 1e-7), values, ns, channel.group_name))
    names = {channel.name for channel, _ in found}
    has_results = any(f"{name}.measured" in names and f"{name}.health" in names for name in names)
    if traces and not has_results and reading.group in (None, *(trace.group for trace in traces)):
        source = joined(path, _merged(traces, reading), reading, True, left_out=left_out, notes=notes)
        return source if (source.start_ns or 0) > _DATED_NS else replace(source, start_ns=None)

    # With no waveform properties, or with estimates among its values, a group is a table, perhaps with times.
    groups = list(dict.fromkeys(channel.group_name for channel, values in found if len(values)))
    if not groups:
        raise ValueError("there are no samples.")
    if reading.group not in groups and (reading.group or groups[1:]):
        raise ValueError(f"its groups are {listed(groups)}. Choose one with --group.")
    found = [(c, values) for c, values in found if c.group_name == (reading.group or groups[0]) and len(values)]
    rows = min(len(values) for _, values in found)
    if any(len(values) > rows for _, values in found) and not notes:
        raise ValueError("its channels differ in length and state no sample rate, so they cannot be aligned.")
    columns = [values[:rows] if values.dtype.kind in "fiubM" else list(map(str, values[:rows])) for _, values in found]
    table = Table.of([c.name for c, _ in found], [_unit(c) for c, _ in found], columns, None)
    return source_of(path, replace(table, zoned=True, notes=notes), reading)


def _unit(channel: Any) -> str:
    return str(channel.properties.get("unit_string") or channel.properties.get("NI_UnitDescription") or "")


def _merged(traces: list[Trace], reading: Reading) -> list[Trace]:
    """Groups that began at the same moment, with no name in common, are one recording."""
    together = len({trace.start_ns for trace in traces}) == 1 and traces[0].start_ns > _DATED_NS
    if reading.group is None and together and len({trace.name for trace in traces}) == len(traces):
        return [trace._replace(group="") for trace in traces]
    return traces
