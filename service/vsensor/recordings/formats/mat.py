"""MATLAB's files. They have no layout of their own, so the samples are found by their shape."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vsensor.recordings.clock import plainest
from vsensor.recordings.columns import is_timelike
from vsensor.recordings.formats.npz import RESULTS, of_arrays
from vsensor.recordings.reading import Reading
from vsensor.recordings.source import Source, parsing
from vsensor.recordings.table import Table, source_of

_RATE = re.compile(r"(?:.*[._])?(?:fs|sr|srate|rate|rate_hz|sampl(?:e|ing)_?(?:rate|freq|frequency))", re.IGNORECASE)
_STEP = re.compile(r"(?:.*\.)?(?:dt|ts|delta_?t|time_?step)", re.IGNORECASE)
_NAMES = re.compile(r"(?:.*[._])?(?:channels|(?:channel)?_?names|labels)", re.IGNORECASE)
_UNITS = re.compile(r"(?:.*[._])?units?", re.IGNORECASE)


def read_mat(path: Path, reading: Reading) -> Source:
    with parsing("MAT file"):
        variables = dict(_flat("", _load(path)))
    if variables.keys() >= RESULTS | {"channels", "health_names"}:
        tables = {key: variables[key].reshape(variables["index"].size, -1) for key in ("measured", "health")}
        return of_arrays(path, variables | tables | {"index": variables["index"].ravel()}, reading)
    real = {name: array.squeeze() for name, array in variables.items() if array.dtype.kind in "fiu"}
    arrays = {name: a.reshape(len(a), -1) for name, a in real.items() if a.ndim in (1, 2) and a.size > 1}
    arrays = {name: array if array.shape[0] >= array.shape[1] else array.T for name, array in arrays.items()}
    if not arrays:
        raise ValueError("it has no vector or matrix of real numbers. Save a table or timetable as plain arrays.")
    sizes: Counter[int] = Counter()
    for name, array in arrays.items():  # The length of a time vector, or else the one with the most samples.
        timed = is_timelike(name.rpartition(".")[2]) and array.shape[1] == 1 and (np.diff(array[:, 0]) > 0).all()
        sizes[len(array)] += array.size + 2**50 * bool(timed) + 2**55 * (name == reading.group)
    rows = sizes.most_common(1)[0][0]

    rates = {float(real[name]) for name in real if real[name].size == 1 and _RATE.fullmatch(name)}
    rates |= {plainest(float(real[name]), 1e-7) for name in real if real[name].size == 1 and _STEP.fullmatch(name)}
    if len({round(rate, 4) for rate in rates}) > 1 and not reading.rate:
        raise ValueError(f"it states several sample rates ({', '.join(map(str, sorted(rates)))}). Give --rate HZ.")
    names, units, columns = [], [], []
    for name, array in arrays.items():
        if len(array) == rows:
            width, short = array.shape[1], name.rpartition(".")[2]
            own = short if sum(other.rpartition(".")[2] == short for other in arrays) == 1 else name
            names += (
                [own] if width == 1 else _texts(variables, _NAMES, width) or [f"{own}_{n + 1}" for n in range(width)]
            )
            units += _texts(variables, _UNITS, width) * (width > 1) or [""] * width
            columns += list(array.T)
    rate_hz = reading.rate if len(rates) > 1 and reading.rate else min(rates, default=None)
    source = source_of(path, Table.of(names, units, columns, rate_hz), reading)
    others = {name: "is complex" for name, array in variables.items() if array.dtype.kind == "c"}
    others |= {name: f"has {len(a)} rows, not {rows}; --group reads it" for name, a in arrays.items() if len(a) != rows}
    return replace(source, left_out=source.left_out | others)


def _load(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    if matfile_version(path)[0] < 2:
        return dict(loadmat(path, simplify_cells=True))
    import h5py

    def contents(group: Any) -> dict[str, Any]:
        """Version 7.3 is HDF5, with text as numbers and a cell as references."""
        return {name: value(item) for name, item in group.items() if not name.startswith("#")}

    def value(item: Any) -> Any:
        if isinstance(item, h5py.Group):
            return contents(item)
        if (kind := item.attrs.get("MATLAB_class")) == b"cell":
            return [value(item.file[reference]) for reference in item[()].ravel()]
        if kind == b"char":
            return "".join(map(chr, item[()].ravel()))
        return [] if "MATLAB_object_decode" in item.attrs or "MATLAB_empty" in item.attrs else item[()].T

    with h5py.File(path) as file:
        return contents(file)


def _flat(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """A structure's fields are named as `structure.field`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            if not key.startswith("__"):
                yield from _flat(f"{name}.{key}".lstrip("."), inner)
    elif isinstance(value, list) and not all(isinstance(item, str) for item in value):
        for number, item in enumerate(value, 1):
            yield from _flat(f"{name}_{number}", item)
    else:
        yield name, np.asarray(value)


def _texts(variables: dict[str, NDArray[Any]], pattern: re.Pattern[str], count: int) -> list[str]:
    for name, array in variables.items():
        if (
            pattern.fullmatch(name)
            and array.dtype.kind in "UO"
            and (array.size == count or (pattern is _UNITS and array.size == 1))
        ):
            return [str(text).strip() for text in np.resize(array.ravel(), count)]
    return []
