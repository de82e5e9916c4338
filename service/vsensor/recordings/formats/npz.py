"""NumPy archives of `data` (time, channel), `channels`, `fs` in Hz and optionally `units`."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vsensor.engine.results import OK
from vsensor.errors import listed
from vsensor.files import staged
from vsensor.models.card import Channel
from vsensor.recordings.reading import Reading
from vsensor.recordings.recording import Recording
from vsensor.recordings.source import Source, exact, in_pieces, parsing

RESULTS = {"measured", "health", "index"}  # The arrays by which a file of results is known.


def read_npz(path: Path, reading: Reading) -> Source:
    with path.open("rb") as file, parsing(".npz archive"):
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        keys = RESULTS if {*archive} >= RESULTS else {"data"}
        arrays = {key: archive[key] for key in (*keys, "channels", "fs", "units") if key in archive}
    return of_arrays(path, arrays, reading)


def of_arrays(path: Path, arrays: dict[str, NDArray[Any]], reading: Reading) -> Source:
    if "measured" in arrays:  # What `fill` wrote has estimates in its `data`.
        arrays["data"] = arrays["measured"]
    if absent := [key for key in ("data", "channels") if key not in arrays]:
        raise ValueError(f"there is no {listed(absent)} among its arrays. Save data, channels and fs.")
    data, names = arrays["data"], arrays["channels"].astype(str).ravel()
    units = arrays.get("units", np.array("")).astype(str).ravel()
    if data.dtype.kind not in "fiu" or data.shape[1:] != names.shape:
        raise ValueError(
            f"data must be numbers of shape (time, {len(names)}), one column for each of its channels, "
            f"but is {data.dtype} of shape {data.shape}."
        )
    if len(units) not in (1, len(names)):
        raise ValueError(f"there are {len(units)} units for {len(names)} channels.")
    rate = arrays.get("fs")
    if rate is not None and (rate.size != 1 or rate.dtype.kind not in "fiu"):
        raise ValueError("fs must be one number, the sample rate in Hz.")
    kept = [at for at, name in enumerate(names) if name not in reading.leave_out]
    channels = [Channel(name=names[at], unit=units[at % len(units)]) for at in kept]
    values = exact(data if len(kept) == len(names) else data[:, kept])
    read = in_pieces(values, arrays.get("index"), arrays["health"][:, kept] == OK if "health" in arrays else None)
    return Source(path, channels, None if rate is None else float(rate.item()), read, len(data))


def write_npz(recording: Recording, path: Path) -> None:
    units = [channel.unit for channel in recording.channels]
    with staged(path) as new, new.open("wb") as file:
        np.savez(file, data=recording.data, channels=recording.names, units=units, fs=np.float64(recording.rate_hz))
