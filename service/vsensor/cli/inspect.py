from pathlib import Path
from typing import Any

import numpy as np
import orjson

from vsensor.cli import terminal
from vsensor.recordings import Reading, Source, open_source


def run(files: list[Path], reading: Reading, as_json: bool) -> None:
    found = _described(source := open_source(files, reading))
    if as_json:
        print(orjson.dumps(found, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY).decode())
        return
    rate_hz, samples = source.rate_hz, found["samples"]
    pace = f"at {rate_hz:.10g} Hz, {samples / rate_hz:.6g} s" if rate_hz else "at no stated rate (give --rate HZ)"
    print(f"{samples} rows {pace}, from {found['start'] or 'no stated time'}.")
    rows = (
        [c["name"], c["unit"], str(c["missing"]), "  ".join(str(value).replace("nan", "-") for value in c["first"])]
        for c in found["channels"]
    )
    terminal.console().print(terminal.table(["Channel", "Unit", "Missing", "First values"], rows))
    for name, why in source.left_out.items():
        print(f"Left out: {name!r} {why}.")
    for note in source.notes:
        print(note)


def _described(source: Source) -> dict[str, Any]:
    firsts = np.array([source.first_rows.get(name, 0) for name in source.names])
    shown, present = [list[Any]([np.nan] * 3) for _ in firsts], np.zeros(len(firsts), int)
    for piece in source.pieces():
        present += np.count_nonzero(~np.isnan(piece.values), axis=0)
        for column in np.flatnonzero(firsts + 3 > piece.rows[0]):
            for at in range(*np.searchsorted(piece.rows, (firsts[column], firsts[column] + 3))):
                shown[column][piece.rows[at] - firsts[column]] = piece.values[at, column]
    samples, start = int(piece.rows[-1]) + 1, None
    if source.start_ns is not None:
        start = f"{np.datetime64((source.start_ns + 500) // 1000, 'us')}{'Z' * source.zoned}"
    channels = [
        {"name": channel.name, "unit": channel.unit, "missing": samples - int(count), "first": values[:samples]}
        for channel, count, values in zip(source.channels, present, shown, strict=True)
    ]
    left_out = [{"name": name, "reason": why} for name, why in source.left_out.items()]
    about = {"rate_hz": source.rate_hz and float(source.rate_hz), "samples": samples, "start": start}
    return about | {"channels": channels, "left_out": left_out, "notes": source.notes}
