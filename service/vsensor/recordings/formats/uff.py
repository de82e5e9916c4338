"""The Universal File Format's data sets 58 and 58b."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyuff

from vsensor.recordings.clock import grid, plainest
from vsensor.recordings.reading import Reading
from vsensor.recordings.source import Source, exact, on_rows, parsing
from vsensor.recordings.table import row_place
from vsensor.recordings.traces import Trace, joined

_STEP_DOUBT = 5e-6  # The step has six digits.
_TIME_RESPONSE, _GENERAL, _TIME = 1, 0, 17
_DIRECTIONS = ["", "X", "Y", "Z", "RX", "RY", "RZ"]


def read_uff(path: Path, reading: Reading) -> Source:
    with path.open("rb") as raw:
        raw.seek(max(path.stat().st_size - 200, 0))
        if not raw.read().rstrip(b" \r\n\x1a\0").endswith(b"    -1"):  # pyuff would pass over the last data set.
            raise ValueError("it is cut short: its last data set has no end mark. Copy it again.")
    with parsing("UFF file"):
        file = pyuff.UFF(str(path))
        sets = [file.read_datasets(int(number)) for number in np.flatnonzero(file.get_dataset_types() == 58)]
    titles = [found["id1"].strip() for found in sets]
    traces, left_out, dates = [], {}, set()
    for title, found in zip(titles, sets, strict=True):
        way = found["rsp_dir"]
        point = f"{found['rsp_node']}{'+-'[way < 0] * bool(way)}{_DIRECTIONS[min(abs(way), 6)]}"
        name = title if title not in ("", "NONE") and titles.count(title) == 1 else point
        values, kind = np.asarray(found["data"]), found["func_type"]
        if np.iscomplexobj(values) or not (
            kind == _TIME_RESPONSE or (kind, found["abscissa_spec_data_type"]) == (_GENERAL, _TIME)
        ):
            left_out[f"{title} ({point})"] = "is not a time history"
            continue
        if len(values) < found["num_pts"]:
            raise ValueError(f"{name!r} has {len(values)} samples where its header says {found['num_pts']}.")
        values, unit = values[: found["num_pts"]], found["ordinate_axis_units_lab"].strip().removeprefix("NONE")
        if found["abscissa_spacing"]:
            rate_hz, start_s = plainest(found["abscissa_inc"], _STEP_DOUBT), found["abscissa_min"]
        else:
            start_s = found["x"][0]
            placed = grid(np.asarray(found["x"], float) - start_s, row_place(0))
            rate_hz, values = placed.rate_hz or 1, on_rows(placed.rows, exact(values), placed.rows[-1] + 1)
        dates.add(found["id3"].strip())
        traces.append(Trace(name, unit, rate_hz, values, round(start_s * 1e9)))
    origin = None
    with suppress(ValueError):  # The third line is free text, in which the format suggests this date.
        (date,) = dates
        origin = int(datetime.strptime(date, "%d-%b-%y %H:%M:%S").replace(tzinfo=UTC).timestamp()) * 10**9
    traces = [trace._replace(start_ns=trace.start_ns + (origin or 0)) for trace in traces]
    return joined(path, traces, reading, origin is not None, left_out=left_out, zoned=False, rate_doubt=_STEP_DOUBT)
