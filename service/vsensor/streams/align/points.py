"""Samples that each have their own time, as line protocol brings them, cut into frames."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vsensor.engine.results import Floats, Integers
from vsensor.errors import TooLarge, VsensorError
from vsensor.storage.records import Config
from vsensor.streams.align.arrival import WHOLE_ROW
from vsensor.streams.align.fields import by_channel, is_at_rate
from vsensor.streams.frames import MAX_FRAME_CELLS, Evidence, Frame, Points, Samples
from vsensor.streams.transaction import Transaction

_RUN_ROWS, _MAX_RUNS = 2000, 1000
_STEP_ROWS = 3  # So many points that come over earlier ones show a step of the clock, and not a repeated stamp.
_LONE_POINT_S = 2
_Channels = dict[str, tuple[Integers, Floats]]


class Cut(NamedTuple):
    frames: list[Frame]  # In the order in which to store them.
    faults: list[VsensorError]  # Why some points are in no frame.
    notes: list[tuple[str, str]]  # A channel, and what the log should say of its points.


def frames_of(points: Points, transaction: Transaction) -> Cut:
    """What is wrong with one point, channel or logger keeps no other's points out."""
    config = transaction.config
    cut = Cut([], [VsensorError(points.fault, "bad_frame")] if points.fault else [], [])
    if points.tick_ns > 1e9 / config.rate_hz * (1 + 1e-9):
        return Cut([], [_too_coarse(config, f"their precision is {points.tick_ns / 1e6:g} ms")], [])
    before_step, after_step = dict[str, Samples](), dict[str, Samples]()
    for name, fields in by_channel(points, transaction, cut.faults).items():
        cut.faults.extend(VsensorError(samples.fault, "bad_frame") for samples in fields if samples.fault)
        stamps, values, *_ = fields[0]
        if len(fields) > 1:
            stamps = np.concatenate([samples.stamps for samples in fields])
            values = np.concatenate([samples.values for samples in fields])
        step = len(stamps) if _is_rising(stamps) else _step_back(stamps, values, config.rate_hz)
        if step:
            before_step[name] = (
                Samples(stamps, values) if step == len(stamps) else Samples(stamps[:step], values[:step])
            )
        if step < len(stamps):
            after_step[name] = Samples(stamps[step:], values[step:])
    for part in (before_step, after_step):
        frames: list[Frame] = []
        for axis, members in _by_clock(_in_order(part, config, cut)):
            try:
                frames.extend(_runs(axis, members, config))
            except VsensorError as error:
                cut.faults.append(error)
        cut.frames.extend(sorted(frames, key=lambda frame: frame.time_ms or 0))
    return cut


def set_aside(values: Floats) -> str:
    """For the log, which keeps the values."""
    return f"Points had the stamps of others, so these values have no row: {' '.join(map(str, values))}."


def _is_rising(stamps: Integers) -> bool:
    return not np.count_nonzero(stamps[1:] <= stamps[:-1])


def _step_back(stamps: Integers, values: Floats, rate_hz: float) -> int:
    """The place of the first point after the logger's clock stepped back over earlier ones, or else their number."""
    descents = np.flatnonzero(np.diff(stamps) < -(_STEP_ROWS - 1) * 1e9 / rate_hz) + 1
    if len(descents):
        order = np.argsort(stamps, kind="stable")
        earlier, later = np.sort([order[:-1], order[1:]], axis=0)
        same_row = np.diff(stamps[order]) <= 0.5e9 / rate_hz
        differ = values.view(np.uint32)[earlier] != values.view(np.uint32)[later]
        over = later[same_row & differ & (later - earlier >= _STEP_ROWS)]
        if len(over) >= _STEP_ROWS and descents[0] <= over.min():
            return int(descents[descents <= over.min()][-1])
    return len(stamps)


def _in_order(channels: dict[str, Samples], config: Config, cut: Cut) -> _Channels:
    """Of two points with one stamp the last is kept, as in InfluxDB."""
    ordered = {}
    for name, (stamps, values, *_) in channels.items():
        if _is_rising(stamps):
            ordered[name] = stamps, values
            continue
        times, from_end, place = np.unique(stamps[::-1], return_index=True, return_inverse=True)
        kept = values[::-1][from_end]
        replaced = values[values.view(np.uint32) != kept.view(np.uint32)[place[::-1]]]
        if len(replaced) > max(len(times) // 2, 1) or len(stamps) > 2 * len(times) + 2:
            cut.faults.append(_too_coarse(config, f"several samples of {name!r} have the same one"))
        else:
            ordered[name] = times, kept
            if len(replaced):
                cut.notes.append((name, set_aside(replaced)))
    return ordered


def _by_clock(channels: _Channels) -> list[tuple[Integers, _Channels]]:
    """Channels that share their stamps are placed together, so that none moves against another."""
    groups: list[tuple[Integers, _Channels]] = []
    for name, (times, values) in sorted(channels.items(), key=lambda item: -len(item[1][0])):
        for number, (axis, members) in enumerate(groups):
            if times is axis:
                members[name] = times, values
                break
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
    if len(rows) >= 20 and not is_at_rate(axis, config.rate_hz):
        raise VsensorError(
            f"The points come at {config.rate_hz / np.median(np.diff(rows)):.4g} Hz, but the stream runs at "
            f"{config.rate_hz:g} Hz. Check `precision`, and the logger's rate.",
            "bad_frame",
        )
    names, shape = np.array(list(members), object), (len(axis), len(members))
    values, absent = np.full(shape, np.nan, np.float32), np.ones(shape, bool)
    for column, (times, samples) in enumerate(members.values()):
        places = slice(None) if times is axis else np.searchsorted(axis, times)
        values[places, column], absent[places, column] = samples, False
    start = 0
    for _ in range(_MAX_RUNS):
        ahead = rows[start : start + _RUN_ROWS]
        astray = np.flatnonzero(np.abs(ahead - ahead[0] - np.arange(len(ahead))) >= WHOLE_ROW)
        run = slice(start, start + (astray[0] if len(astray) else len(ahead)))
        sent, first, last = ~absent[run].all(axis=0), int(axis[start]), int(axis[run.stop - 1])
        holes = absent[run, sent] if absent[run, sent].any() else None
        evidence = _evidence(rows, run, config)
        yield Frame(tuple(names[sent]), values[run, sent], None, first / 1e6, (last - first) / 1e6, holes, evidence)
        if (start := run.stop) == len(axis):
            return
    raise TooLarge(f"The points have more than {_MAX_RUNS} gaps. Split the write.", "too_large")


def _evidence(rows: Floats, run: slice, config: Config) -> Evidence:
    """Points that follow each other bear each other out. A last one far from all the others may have a stray stamp."""
    if run.stop - run.start > 1:
        return "confirmed"
    is_last_of_many = 0 < run.start == len(rows) - 1
    return "disputed" if is_last_of_many and rows[-1] - rows[-2] > _LONE_POINT_S * config.rate_hz + 2 else "single"


def _too_coarse(config: Config, sign: str) -> VsensorError:
    return VsensorError(
        f"The time stamps are too coarse for {config.rate_hz:g} Hz: {sign}. Give each sample its own time, with a "
        'finer `precision` (in Telegraf, the agent\'s precision = "1ns").',
        "bad_frame",
    )
