"""A simulated stream's truth and faults. They are kept with the stream, for any worker; the engine sees neither."""

from typing import Literal

import numpy as np

from vsensor.errors import Conflict, VsensorError
from vsensor.storage.door import Storage
from vsensor.storage.records import Stream
from vsensor.streams.control import existing
from vsensor.streams.frames import Frame
from vsensor.streams.queries.series import MAX_POINTS, rows_between
from vsensor.streams.queries.views import Row, as_rows

Fault = Literal["cut", "stuck", "clipped", "gain", "drift"]


def describe(storage: Storage, name: str) -> Row:
    names = (stream := existing(storage, name)).config.names
    faults = storage.notes(stream, [f"fault:{column}" for column in range(len(names))])
    return {
        "simulated": faults[0] is not None,
        "faults": {channel: fault.decode() for channel, fault in zip(names, faults, strict=True) if fault},
    }


def set_truth(storage: Storage, name: str, loop: Frame) -> None:
    if loop.channels != (stream := existing(storage, name)).config.names:
        raise VsensorError("The truth must have all the stream's channels, in their order.", "bad_frame")
    notes = {f"truth:{column}": values.tobytes() for column, values in enumerate(loop.values.T)}
    storage.note(stream, notes | {f"fault:{column}": b"" for column in range(len(notes))})


def set_fault(storage: Storage, name: str, channel: str, fault: Fault | None) -> None:
    stream, key, _ = _simulated(storage, name, channel, "fault")
    storage.note(stream, {key: (fault or "").encode()})


def truth(storage: Storage, name: str, channel: str, from_ms: float | None, to_ms: float | None) -> list[Row]:
    """The last rows of the range, as many as `series` could give."""
    stream, _, loop = _simulated(storage, name, channel, "truth")
    start, stop = rows_between(stream, stream.cursor.first, from_ms, to_ms)
    rows, values = np.arange(max(start, stop - MAX_POINTS), stop), np.frombuffer(loop, "<f4")
    return as_rows(time=stream.config.times_ms(rows), value=values[rows % len(values)]) if len(rows) else []


def _simulated(storage: Storage, name: str, channel: str, kind: str) -> tuple[Stream, str, bytes]:
    stream = existing(storage, name)
    (note,) = storage.notes(stream, [key := f"{kind}:{stream.config.column(channel)}"])
    if note is None:
        raise Conflict(f"No simulator feeds the stream {name!r}. Run `vsensor demo`.", "not_simulated")
    return stream, key, note
