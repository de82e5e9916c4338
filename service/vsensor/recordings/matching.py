"""Matching a file's channels, units and rate to those of a model or a stream."""

import logging
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence

import numpy as np
from numpy.typing import DTypeLike

from vsensor.engine.results import Floats
from vsensor.errors import VsensorError, listed
from vsensor.models.card import Channel
from vsensor.recordings.recording import Recording
from vsensor.recordings.source import Source
from vsensor.recordings.units import canonical, split_unit

logger = logging.getLogger(__name__)
_SAME_RATE, _MOST_DOUBT = 1e-4, 5e-3  # Rates this close differ only by how they were rounded.


def same_rate(one: float, other: float, doubt: float = 0) -> bool:
    return math.isclose(one, other, rel_tol=min(_SAME_RATE + doubt, _MOST_DOUBT))


def plain(name: str) -> str:
    return re.sub(r"\s+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def columns_of(file: Source | Recording, channels: Sequence[Channel], rate_hz: float, owner: str) -> dict[str, int]:
    """The column of each of `owner`'s channels that the file has. Another rate or unit is refused."""
    if file.rate_hz is not None and not same_rate(file.rate_hz, rate_hz, file.rate_doubt):
        raise VsensorError(
            f"{file.path} is sampled at {file.rate_hz:g} Hz, but {owner} at {rate_hz:g} Hz. Resample it, or if its "
            "time stamps mislead, give --time-column none and --rate HZ."
        )
    names, found = file.names, dict[str, int]()
    spellings: list[Callable[[str], str]] = [str, plain, lambda name: plain(split_unit(name)[0])]
    for spelling in spellings:  # A looser one may take only what the stricter ones have left.
        free = [(spelling(name), column) for column, name in enumerate(names) if column not in found.values()]
        unmatched = [(spelling(channel.name), channel.name) for channel in channels if channel.name not in found]
        for key, name in unmatched:
            columns, rivals = ([value for other, value in some if other == key] for some in (free, unmatched))
            if columns and (columns[1:] or rivals[1:]):
                alike = listed([*(names[int(column)] for column in columns), *map(str, rivals)])
                raise VsensorError(f"{file.path}: {alike} are too alike to match. Name the columns as {owner} does.")
            if columns:
                found[name] = int(columns[0])
    if not found:
        raise VsensorError(
            f"{file.path} has the channels {listed(names)}, and none of those of {owner}: "
            f"{listed(channel.name for channel in channels)}. `vsensor inspect` shows how it is read."
        )
    for channel in channels:
        unit = file.channels[found[channel.name]].unit if channel.name in found else ""
        if canonical(unit) and canonical(channel.unit) and canonical(unit) != canonical(channel.unit):
            raise VsensorError(
                f"{file.path} has {channel.name!r} in {unit!r}, but {owner} has it in {channel.unit!r}. "
                f"Convert it to {channel.unit!r}."
            )
    return {channel.name: found[channel.name] for channel in channels if channel.name in found}


def arranged(values: Floats, names: Sequence[str], columns: dict[str, int], dtype: DTypeLike = np.float32) -> Floats:
    """(time, name), by default as the service would hold it. A channel without a column is a gap."""
    samples = values.take([columns.get(name, 0) for name in names], axis=1).astype(dtype, copy=False)
    samples[:, [name not in columns for name in names]] = np.nan
    return samples


def tell_assumptions(
    file: Source | Recording, columns: Collection[str], channels: Sequence[Channel], rate_hz: float, owner: str
) -> None:
    if file.rate_hz is None:
        logger.warning("%s states no sample rate, so it is taken to be that of %s, %g Hz.", file.path, owner, rate_hz)
    if absent := [channel.name for channel in channels if channel.name not in columns]:
        logger.warning("%s has no samples of %s.", file.path, listed(absent))
