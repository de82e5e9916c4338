"""Samples that each have their own time, as line protocol brings them, cut into frames."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from vsensor.core.results import Floats, Integers
from vsensor.errors import NotFound, TooLarge, VsensorError, listed
from vsensor.store.records import Config
from vsensor.streams.frames import MAX_FRAME_CELLS, Field, Frame, Points
from vsensor.streams.placing import WHOLE_ROW

_RUN_ROWS, _MAX_RUNS = 2000, 1000
_Channels = dict[str, tuple[Integers, Floats]]


def frames_of(points: Points, config: Config) -> list[Frame]:
    """In order of time. A field that is no channel's is passed over."""
    if points.tick_ns > 1e9 / config.rate_hz * (1 + 1e-9):
        raise _too_coarse(config, f"their precision is {points.tick_ns / 1e6:g} ms")
    frames = [frame for group in _by_clock(_channels(points, config)) for frame in _runs(*group, config)]
    return sorted(frames, key=lambda frame: frame.time_ms or 0)


def _channels(points: Points, config: Config) -> _Channels:
    parts, siblings = defaultdict(list), Counter(field.series for field in points.fields)
    for field, samples in points.fields.items():
        if name := _channel(field, siblings[field.series] == 1, config):
            parts[name].append(samples)
    if points.fields and not parts:
        raise NotFound(
            f"No field, tag or measurement names a channel. The fields are {listed(f.key for f in points.fields)}, "
            f"and the stream's channels are {listed(config.names, 40)}.",
            "unknown_channel",
        )
    channels = {}
    for name, found in parts.items():
        stamps, values = (np.concatenate(arrays) for arrays in zip(*found, strict=True))
        times, firsts, same = np.unique(stamps, return_index=True, return_inverse=True)
        if 2 * len(times) < len(stamps) or not np.array_equal(values[firsts][same], values, equal_nan=True):
            raise _too_coarse(config, f"several samples of {name!r} have the same one")
        channels[name] = times, values[firsts]
    return channels


def _channel(field: Field, is_alone: bool, config: Config) -> str | None:
    """The field's key, or for a plain value, a tag's value or the measurement."""
    names = [field.key, *(field.labels if is_alone or field.key == "value" else ())]
    names += [f"{label}{joint}{field.key}" for label in field.labels for joint in "._"]
    return next((name for name in names if name in config.columns), None)


def _by_clock(channels: _Channels) -> list[tuple[Integers, _Channels]]:
    """Channels that share their stamps are placed together, so that none moves against another."""
    groups: list[tuple[Integers, _Channels]] = []
    for name, (times, values) in sorted(channels.items(), key=lambda item: -len(item[1][0])):
        for number, (axis, members) in enumerate(groups):
            shared = axis.take(np.searchsorted(axis, times), mode="clip") == times
            if 2 * shared.sum() >= len(times):
                groups[number] = axis if shared.all() else np.union1d(axis, times), members | {name: (times, values)}
                break
        else:
            groups.append((times, {name: (times, values)}))
    return groups


def _runs(axis: Integers, members: _Channels, config: Config) -> Iterator[Frame]:
    """Each is as long as its stamps keep within a row of its first."""
    if len(axis) * len(config.channels) > MAX_FRAME_CELLS:
        raise TooLarge(f"A write to this stream may have {MAX_FRAME_CELLS // len(config.channels)} rows.", "too_large")
    rows = (axis - axis[0]) * (config.rate_hz / 1e9)
    if len(rows) >= 20 and not 0.7 < (step := np.median(np.diff(rows))) < 1.4:
        raise VsensorError(
            f"The points come at {config.rate_hz / step:.4g} Hz, but the stream runs at {config.rate_hz:g} Hz. "
            "Check `precision`, and the logger's rate.",
            "bad_frame",
        )
    names, shape = np.array(list(members), object), (len(axis), len(members))
    values, absent = np.full(shape, np.nan, np.float32), np.ones(shape, bool)
    for column, (times, samples) in enumerate(members.values()):
        places = np.searchsorted(axis, times)
        values[places, column], absent[places, column] = samples, False
    start = 0
    for _ in range(_MAX_RUNS):
        ahead = rows[start : start + _RUN_ROWS]
        astray = np.flatnonzero(np.abs(ahead - ahead[0] - np.arange(len(ahead))) >= WHOLE_ROW)
        run = slice(start, start + (astray[0] if len(astray) else len(ahead)))
        sent, first, last = ~absent[run].all(axis=0), int(axis[start]), int(axis[run.stop - 1])
        holes = absent[run, sent] if absent[run, sent].any() else None
        yield Frame(tuple(names[sent]), values[run, sent], None, first / 1e6, (last - first) / 1e6, holes)
        if (start := run.stop) == len(axis):
            return
    raise TooLarge(f"The points have more than {_MAX_RUNS} gaps. Split the write.", "too_large")


def _too_coarse(config: Config, sign: str) -> VsensorError:
    return VsensorError(
        f"The time stamps are too coarse for {config.rate_hz:g} Hz: {sign}. Give each sample its own time, with a "
        'finer `precision` (in Telegraf, the agent\'s precision = "1ns").',
        "bad_frame",
    )
