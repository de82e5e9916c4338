"""Named columns, from a text file, a Parquet file or memory, as channels on a grid."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vsensor.models.card import Channel
from vsensor.recordings import stamps
from vsensor.recordings.cells import decimal_mark, numbers
from vsensor.recordings.clock import Grid, Place, grid
from vsensor.recordings.columns import Column, Roles, kind_of, roles
from vsensor.recordings.matching import plain, same_rate
from vsensor.recordings.reading import Reading
from vsensor.recordings.source import MAX_SKIPPED_ROWS, Piece, Source, exact, piece_rows
from vsensor.recordings.units import split_unit

_CONTEXT_ROWS = 8192


class Batch(NamedTuple):
    columns: Sequence[Column]
    place: Place


@dataclass
class Table:
    names: list[str]
    units: list[str]
    batches: Callable[[], Iterator[Batch]]
    rows: int
    rate_hz: float | None = None  # If it is stated apart from the stamps.
    zoned: bool = False  # Of stamps that come as datetime64.
    lone_comma: str | None = None  # The decimal mark, if every number with a mark is like 1,234.
    texts: Sequence[int] = ()  # The columns that the format says are text.
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, names: list[str], units: list[str], columns: Sequence[Column], rate_hz: float | None) -> Table:
        rows, step = len(columns[0]), piece_rows(len(columns))
        batches = [Batch([c[at : at + step] for c in columns], row_place(at)) for at in range(0, rows, step)]
        return cls(names, units, lambda: iter(batches), rows, rate_hz)


def row_place(first: int) -> Place:
    return lambda at: f"row {first + at + 1}"


def source_of(path: Path, table: Table, reading: Reading) -> Source:
    if (head := next(table.batches(), None)) is None:
        raise ValueError("there are no samples.")
    return _Reader(table, reading, head).source(path)


class _Reader:
    def __init__(self, table: Table, reading: Reading, head: Batch) -> None:
        self._table, self._reading, self._head = table, reading, head
        self._names = [name or f"column_{at}" for at, name in enumerate(table.names)]
        unwanted = {at for at, name in enumerate(self._names) if plain(name) in map(plain, reading.leave_out)}
        self._kinds = ["text" if at in {*table.texts, *unwanted} else kind_of(c) for at, c in enumerate(head.columns)]
        written = [c for c, k in zip(head.columns, self._kinds, strict=True) if k == "numbers" and _is_text(c)]
        stated = {"point": ".", "comma": ",", None: None}[reading.decimal]
        self._mark = stated or decimal_mark(chain.from_iterable(zip(*written, strict=True)), table.lone_comma)
        parsed = [self._numbers(head, at) if k == "numbers" else head.columns[at] for at, k in enumerate(self._kinds)]
        self._roles: Roles = roles(table.names, table.units, self._kinds, parsed, reading.time_column)
        self._roles.left_out |= dict.fromkeys(unwanted, "is named by --leave-out")
        self._head_moments: dict[tuple[int, ...], stamps.Moments] = {}  # By each clock that can be read.
        self._clock = self._choose_clock()
        self._healths = self._keep_measurements()

    def source(self, path: Path) -> Source:
        table, notes, start, zoned, found = self._table, self._table.notes, None, True, Grid(None, 0, np.arange(0))
        if self._clock:
            moments = self._head_moments[self._clock]
            found = grid((moments.ns - moments.ns[0]) / 1e9, self._head.place, table.rate_hz or self._reading.rate)
            start, zoned = int(moments.ns[0]) + round(found.lead_s * 1e9) if moments.dated else None, moments.zoned
            notes += filter(None, [moments.note, found.note])
        if table.rate_hz and found.rate_hz and not same_rate(table.rate_hz, found.rate_hz, found.doubt):
            raise ValueError(
                f"it states {table.rate_hz:g} Hz, but its time stamps give {found.rate_hz:g} Hz. If they are wrong, "
                "give --time-column none."
            )
        rate_hz, channels = table.rate_hz or found.rate_hz, []
        for at in self._roles.channels:
            name = self._names[at].removesuffix(".measured").removeprefix("'") if self._healths else self._names[at]
            channels.append(Channel(name=name, unit=table.units[at] or split_unit(name)[1]))
        left_out = {self._names[at]: why for at, why in sorted(self._roles.left_out.items())}
        read = partial(self._pieces, rate_hz, start)
        return Source(path, channels, rate_hz, read, table.rows, start, zoned, found.doubt, left_out, notes)

    def _choose_clock(self) -> tuple[int, ...]:
        """The finest. In a file with several rates, a channel belongs to the nearest time column on its left."""
        clocks, left_out, named = self._roles.clocks, self._roles.left_out, plain(self._reading.time_column or "")
        if not clocks or named == "none":
            left_out |= {at: "is time, which --time-column none ignores" for clock in clocks for at in clock}
            return ()
        elapsed, failure = {}, None
        for clock in clocks:
            try:
                moments = self._head_moments[clock] = self._moments(clock, self._head)
                elapsed[clock] = moments.ns - moments.ns[0]
            except ValueError as error:
                failure = failure or error
        if failure and not elapsed:
            raise failure
        chosen = max(elapsed, key=lambda c: (named in [plain(self._names[at]) for at in c], len(np.unique(elapsed[c]))))
        for clock, following in zip(clocks, [*clocks[1:], (len(self._names),)], strict=True):
            left_out |= dict.fromkeys(clock, "is the time" if clock == chosen else "is another time column")
            own = elapsed.get(clock)
            if own is None or np.abs(own - elapsed[chosen]).max() > max(np.diff(own, prepend=0).max(), 1e6):
                if not any(min(clock[0], chosen[0]) < at < max(clock[0], chosen[0]) for at in self._roles.channels):
                    continue  # Two kinds of time for the same rows.
                why = f"goes by {self._names[clock[0]]!r}, another clock, which --time-column can choose"
                left_out |= {at: why for at in self._roles.channels if clock[0] < at < following[0]}
        self._roles.channels = [at for at in self._roles.channels if at not in left_out]
        return chosen

    def _keep_measurements(self) -> list[int]:
        """What `fill` wrote has estimates among its values. Only the measurements are read, with their health."""
        columns = {name: at for at, name in enumerate(self._names)}
        stems = [name.removesuffix(".measured") for name in columns if name.endswith(".measured")]
        if stems := [stem for stem in stems if f"{stem}.health" in columns]:
            self._roles.channels = [columns[f"{stem}.measured"] for stem in stems]
            self._roles.left_out = dict.fromkeys(self._clock, "is the time")
            self._table.notes.append("This is a file of results. Only its `.measured` columns are read.")
        return [columns[f"{stem}.health"] for stem in stems]

    def _numbers(self, batch: Batch, at: int) -> NDArray[Any]:
        column = batch.columns[at]
        return column if isinstance(column, np.ndarray) else numbers(self._names[at], column, self._mark, batch.place)

    def _moments(self, clock: tuple[int, ...], batch: Batch) -> stamps.Moments:
        column, at = batch.columns[clock[0]], clock[0]
        if self._kinds[at] != "stamps":
            return stamps.of_numbers(
                self._numbers(batch, at), f"{self._names[at]} {self._table.units[at]}", batch.place
            )
        if not isinstance(column, np.ndarray):
            return stamps.of_texts(_texts(clock, batch), self._reading.date_order, batch.place)
        for row in np.flatnonzero(np.isnat(column))[:1]:
            raise ValueError(f"{batch.place(row)} has no time. Give each row one, or give --time-column none.")
        return stamps.Moments(column.astype("datetime64[ns]").astype(np.int64), True, self._table.zoned)

    def _pieces(self, rate_hz: float | None, start: int | None) -> Iterator[Piece]:
        end, before = 0, None
        for batch in self._table.batches():
            values = np.array([exact(self._numbers(batch, at)) for at in self._roles.channels]).T
            sound = np.array([np.equal(batch.columns[at], "ok") for at in self._healths]).T if self._healths else None
            rows, times, texts = end + np.arange(len(values)), None, None
            if self._clock:
                rows, times = self._placed(before, batch, end, rate_hz, start is not None)
                if _is_text(batch.columns[self._clock[0]]):
                    texts = np.array(_texts(self._clock, batch), object)
            elif (at := self._roles.counter) is not None and self._reading.time_column is None:
                counts = self._numbers(batch, at).astype(float)
                steps = np.diff(counts, prepend=self._numbers(before, at)[-1] if before else counts[0])
                skips = np.where(steps > 1, steps - 1, 0)
                for row in np.flatnonzero(skips.cumsum() > MAX_SKIPPED_ROWS)[:1]:
                    raise ValueError(
                        f"{self._names[at]!r} skips too far on {batch.place(row)}. Give --time-column none."
                    )
                rows += skips.cumsum().astype(int)
            yield Piece(rows, values, times, texts, sound)
            end, before = rows[-1] + 1, batch

    def _placed(
        self, before: Batch | None, batch: Batch, end: int, rate_hz: float | None, dated: bool
    ) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """A batch's rows and times. It is read together with the end of the one before, since it may be short."""
        both, lead = batch, min(len(before.columns[0]), _CONTEXT_ROWS) if before else 0
        if before:
            columns, earlier = list(batch.columns), partial(_from, before.place, len(before.columns[0]) - lead)
            for at in self._clock:
                old, new = before.columns[at][-lead:], batch.columns[at]
                columns[at] = np.concatenate([old, new]) if isinstance(new, np.ndarray) else [*old, *new]
            both = Batch(columns, lambda at: earlier(at) if at < lead else batch.place(at - lead))
        ns = self._moments(self._clock, both).ns
        found = grid((ns - ns[0]) / 1e9, both.place, self._table.rate_hz or self._reading.rate)
        if rate_hz and found.rate_hz and not math.isclose(rate_hz, found.rate_hz, rel_tol=0.01 + found.doubt):
            raise ValueError(f"the rate changes to {found.rate_hz:g} Hz near {batch.place(0)}. Split the file there.")
        rows, first = found.rows[lead:] + (end - 1 - found.rows[lead - 1] if lead else 0), self._clock[0]
        if self._kinds[first] != "stamps" or not _is_text(batch.columns[first]):
            is_long = _is_text(column := batch.columns[first]) and all(len(c) > 15 and c.isdecimal() for c in column)
            return rows, np.array(column, np.int64) if is_long else self._numbers(
                batch, first
            )  # A float has 15 digits.
        return rows, ns[lead:].astype("datetime64[ns]") if dated else None


def _from(place: Place, first: int, at: int) -> str:
    return place(first + at)


def _is_text(column: Column) -> bool:
    return not isinstance(column, np.ndarray)


def _texts(clock: tuple[int, ...], batch: Batch) -> list[str]:
    return [" ".join(parts) for parts in zip(*(batch.columns[at] for at in clock), strict=True)]
