"""NumPy archives of `data` (time, channel), `channels`, `fs` in Hz and optionally `units`."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from vsensor.core.card import Channel
from vsensor.errors import listed
from vsensor.files import staged
from vsensor.recordings.recording import Recording


def read_npz(path: Path) -> Recording:
    with path.open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            arrays = {key: archive[key] for key in ("data", "channels", "fs", "units") if key in archive}
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"this is not a whole .npz archive ({error}). Copy or save it again.") from error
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
    channels = [Channel(name=name, unit=unit) for name, unit in np.broadcast(names, units)]
    precise = data if data.dtype == np.float32 else data.astype(float)
    return Recording(path, precise, channels, None if rate is None else float(rate.item()))


def write_npz(recording: Recording, path: Path) -> None:
    units = [channel.unit for channel in recording.channels]
    with staged(path) as new, new.open("wb") as file:
        np.savez(file, data=recording.data, channels=recording.names, units=units, fs=np.float64(recording.rate_hz))
