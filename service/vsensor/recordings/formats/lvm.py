"""LabVIEW's measurement files."""

from pathlib import Path

import lvm_read
import numpy as np

from vsensor.recordings.clock import grid, plainest
from vsensor.recordings.formats.delimited import text_lines
from vsensor.recordings.reading import Reading
from vsensor.recordings.source import Source, on_rows, parsing
from vsensor.recordings.stamps import of_texts
from vsensor.recordings.table import row_place
from vsensor.recordings.traces import Trace, joined


def read_lvm(path: Path, reading: Reading) -> Source:
    lines = list(text_lines(path, reading))
    cut = bool(lines) and not lines[-1].endswith("\n")  # LabVIEW ends every line, so this one's number may be a part.
    with parsing("LVM file"):
        file = lvm_read.read_str("".join(lines[: len(lines) - cut]))  # `read` would unpickle a file beside this one.
        segments = [file[number] for number in range(file["Segments"])]
        columns = [
            (
                segment,
                at,
                name,
                segment["data"][:, at],
                np.array(segment["Delta_X"], float),
                np.array(segment["X0"], float),
            )
            for segment in segments
            for at, name in enumerate(segment["Channel names"][: segment["data"].shape[-1]])
        ]
    traces, doubt, times = [], 0.0, None
    for segment, at, name, values, steps, origins in columns:
        if name == "X_Value":
            times = values[~np.isnan(values)]
        if name in ("X_Value", "Comment", ""):
            continue
        own = at - (times is not None)  # The headers have no entry for the first column of times.
        if times is not None and len(times) > 1 and reading.time_column != "none":
            placed = grid(times - times[0], row_place(0))
            rate_hz, values, origin = (
                placed.rate_hz or 1,
                on_rows(placed.rows, values[: len(times)], placed.rows[-1] + 1),
                times[0],
            )
            doubt = max(doubt, placed.doubt)
        elif own >= min(len(steps), len(origins)) or not np.isfinite([steps[own], origins[own]]).all():
            raise ValueError(f"its header gives no Delta_X and X0 for {name!r}.")
        else:  # The step is written with six decimals, or with seven digits.
            doubt = max(doubt, 5e-7 / steps[own] if steps[own] == round(steps[own], 6) > 0 else 1e-6)
            rate_hz, origin = plainest(steps[own], doubt), origins[own]
        day, time, unit = ([*segment.get(key, []), *[""] * (own + 1)][own] for key in ("Date", "Time", "Y_Unit_Label"))
        start = of_texts([f"{day} {time}"], None, lambda _: "a header").ns[0] if day else 0
        traces.append(Trace(name, unit, rate_hz, values, int(start) + round(origin * 1e9)))
    dated, notes = all(trace.start_ns > 0 for trace in traces), ["Its last line is cut short, and is left out."] * cut
    return joined(path, traces, reading, dated, zoned=False, rate_doubt=doubt, notes=notes)
