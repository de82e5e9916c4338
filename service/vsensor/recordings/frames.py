"""Recordings as Python has them: DataFrames and arrays, and the paths of files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vsensor.errors import VsensorError, validated
from vsensor.models.card import Channel
from vsensor.recordings import open_source, open_sources, with_rate
from vsensor.recordings.matching import same_rate
from vsensor.recordings.reading import Reading
from vsensor.recordings.recording import Recording
from vsensor.recordings.source import Source, blaming, exact, in_pieces, piece_rows, tell_notes
from vsensor.recordings.table import source_of

if TYPE_CHECKING:
    import pandas

FilePath = str | os.PathLike[str]


def read(path: FilePath | Sequence[FilePath], **options: Any) -> "pandas.DataFrame":
    """A file's samples, with a column for each channel and NaN for a gap. Several files, or a folder, are joined.

    The index is the time, if the file states it, and `attrs` has `rate_hz` and `units`. The options are those of the
    commands that read files, such as `rate=200` or `time_column="none"`.
    """
    import pandas

    source = open_source([Path(each) for each in as_list(path)], validated(Reading, options))
    samples, index = Recording.of(source).data, None
    tell_notes(source)
    if source.rate_hz:
        index = pandas.Index(np.arange(len(samples)) / source.rate_hz, name="time")
        if source.start_ns is not None:
            nanoseconds = source.start_ns + np.rint(index.to_numpy() * 1e9).astype(np.int64)
            index = pandas.to_datetime(nanoseconds, utc=source.zoned).rename("time")
    frame = pandas.DataFrame(samples, index, source.names)
    frame.attrs = {"rate_hz": source.rate_hz, "units": {channel.name: channel.unit for channel in source.channels}}
    return frame


def as_list(data: Any) -> list[Any]:
    return list(data) if isinstance(data, list | tuple) else [data]


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def recordings_of(data: Any, reading: Reading) -> list[Recording]:
    """From a path, a DataFrame, or a list of those. Files of the same period are joined."""
    items = as_list(data)
    if not items or not all(is_path(item) or hasattr(item, "columns") for item in items):
        raise VsensorError("Give a path, a DataFrame, or a list of those.")
    paths = [Path(item) for item in items if is_path(item)]
    sources = open_sources(paths, reading) if paths else []
    for number, item in enumerate(items, start=1):
        if not is_path(item):
            sources.append(source_of_frame(item, reading, f"DataFrame {number}" if items[1:] else "the DataFrame"))
    recordings = [Recording.of(source) for source in sources]
    for source in sources:
        tell_notes(source)
    return recordings


def source_of_array(data: Any, names: Sequence[str], rate_hz: float | None) -> Source:
    with blaming(path := Path("the array")):
        values = np.ma.filled(exact(np.asanyarray(data)), np.nan)
        if values.shape[1:] != (len(names),):
            raise ValueError(
                f"its shape must be (rows, {len(names)}), not {values.shape}. `channels` names its columns."
            )
        return Source(path, [Channel(name=name, unit="") for name in names], rate_hz, in_pieces(values), len(values))


def source_of_frame(frame: Any, reading: Reading, name: str = "the DataFrame") -> Source:
    """It is read as a file is: by its columns' names, and by the times in its index or in a column."""
    import pyarrow as pa

    from vsensor.recordings.formats.parquet import arrow_table

    with blaming(path := Path(name)):
        is_timed = frame.index.dtype.kind in "Mmf" or isinstance(frame.index.name, str)
        table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=is_timed)
        index_first = np.roll(range(table.num_columns), table.num_columns - frame.shape[1])
        table = table.select(index_first.tolist())
        found = arrow_table(table.schema, lambda: iter(table.to_batches(piece_rows(table.num_columns))), len(table))
        source = source_of(path, found, reading)
    units = frame.attrs.get("units", {})
    channels = [Channel(name=each.name, unit=each.unit or units.get(each.name, "")) for each in source.channels]
    # `attrs` outlive a resampling, so their rate only restores the digits that the times have lost.
    stated = frame.attrs.get("rate_hz")
    is_same = stated and source.rate_hz and same_rate(stated, source.rate_hz, source.rate_doubt)
    source = replace(source, channels=channels, rate_hz=stated if is_same else source.rate_hz, is_in_memory=True)
    return with_rate(source, reading)
