"""Which fields of line protocol are which channel's samples.

Several may name one channel, as `accel,sensor=a value` and `battery,sensor=a volts` do. The first that comes at the
stream's rate is bound to the channel, and the others are passed over from then on.
"""

import re
from collections import Counter, defaultdict
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vsensor.engine.results import Integers
from vsensor.errors import Conflict, NotFound, VsensorError, listed
from vsensor.storage.records import Config, FieldBinding
from vsensor.streams.frames import Field, Points, Samples
from vsensor.streams.transaction import Transaction

_MOST_SIGHTINGS = 8  # For each channel.
_MEASUREMENT = re.compile(r"(?:[^, \\]|\\.)*")


class _Naming(IntEnum):
    """How plainly a field names its channel, the plainest first."""

    KEY = 0  # `rig a=1`, or `rig x=1` for the channel `rig.x`.
    VALUE = 1  # `accel,sensor=a value=1`, or `a reading=1`.
    ONLY_NUMBER = 2  # `accel,sensor=a g=1`, which is just like `battery,sensor=a volts=3.7`.


class _Candidate(NamedTuple):
    field: Field
    samples: Samples
    naming: _Naming
    is_at_rate: bool


def by_channel(points: Points, transaction: Transaction, faults: list[VsensorError]) -> dict[str, list[Samples]]:
    """A field that names no channel is passed over. What keeps a channel's points out is added to `faults`."""
    candidates = _candidates(points, transaction)
    if points.fields and not candidates:
        faults.append(
            NotFound(
                "No field, tag or measurement names a channel. The fields are "
                f"{listed(field.key for field in points.fields)}, and the stream's channels are "
                f"{listed(transaction.config.names, 40)}.",
                "unknown_channel",
            )
        )
    channels = {}
    for name, found in candidates.items():
        try:
            chosen = _chosen(name, found, transaction.config)
        except VsensorError as error:
            chosen = []
            faults.append(error)
        _remember(name, found, chosen, transaction)
        if chosen:
            channels[name] = [candidate.samples for candidate in chosen]
    return channels


def is_at_rate(stamps: Integers, rate_hz: float) -> bool:
    """Whether most of some rising stamps are a row apart."""
    return len(stamps) > 1 and bool(0.7 < np.median(np.diff(stamps)) * rate_hz / 1e9 < 1.4)


def _candidates(points: Points, transaction: Transaction) -> dict[str, list[_Candidate]]:
    config, found = transaction.config, defaultdict(list)
    numbers = Counter(field.series for field, samples in points.fields.items() if not samples.is_text)
    bound = {binding.field: name for name, binding in config.fields.items()}
    for field, samples in points.fields.items():
        if field.text in bound:
            found[bound[field.text]].append(_Candidate(field, samples, _Naming.KEY, True))
            continue
        is_only_number = len(samples.stamps) > 0 and numbers[field.series] == (0 if samples.is_text else 1)
        if named := _named(field, is_only_number, config):
            name, naming = named
            stamps, sighted = np.unique(samples.stamps), transaction.cursor.sightings.get(name, {})
            # A logger may write each point on its own. On a slow stream its battery may keep that pace too.
            if len(stamps) == 1 and field.text in sighted and (naming < _Naming.ONLY_NUMBER or len(sighted) == 1):
                stamps = np.append(sighted[field.text], stamps)
            found[name].append(_Candidate(field, samples, naming, is_at_rate(stamps, config.rate_hz)))
    return found


def _named(field: Field, is_only_number: bool, config: Config) -> tuple[str, _Naming] | None:
    *tags, measurement = field.labels or ("",)
    names = [(field.key, _Naming.KEY)]
    if field.key == "value":
        names += [(label, _Naming.VALUE) for label in field.labels]
    elif is_only_number:
        names += [*((tag, _Naming.ONLY_NUMBER) for tag in tags), (measurement, _Naming.VALUE)]
    names += [(f"{label}{joint}{field.key}", _Naming.KEY) for label in field.labels for joint in "._"]
    return next((named for named in names if named[0] in config.columns), None)


def _chosen(name: str, found: list[_Candidate], config: Config) -> list[_Candidate]:
    at_rate = [each for each in found if each.is_at_rate]
    if binding := config.fields.get(name):
        alike = [each for each in found if not binding.by_operator and _same_but_tags(each.field, binding.field)]
        main = next((each for each in at_rate if each.field.text == binding.field), None)
        if main := main or next((each for each in alike if each.is_at_rate), None):
            return _with_other_tags(main, alike, config.rate_hz)
        if at_rate:
            rivals = listed(each.field.text for each in at_rate)
            raise _refusal(name, f"{name!r} has its samples from {listed([binding.field])}, and not from {rivals}")
        return []

    plausible = at_rate or [each for each in found if each.naming < _Naming.ONLY_NUMBER]
    if not plausible:
        text = listed([found[0].field.text])
        raise _refusal(name, f"{text} has not yet come at the stream's rate, so it may not be the samples of {name!r}")
    if not (at_rate or _overlap(plausible)):
        return plausible
    main = min(plausible, key=lambda each: (each.naming, -len(each.samples.stamps)))
    alike = [each for each in found if _same_but_tags(each.field, main.field.text)]
    chosen = _with_other_tags(main, alike, config.rate_hz)
    taken = {each.field for each in chosen}
    if rivals := listed(
        each.field.text for each in plausible if each.naming == main.naming and each.field not in taken
    ):
        raise _refusal(name, f"{listed([main.field.text])} names {name!r}, and so does {rivals}")
    return chosen


def _with_other_tags(main: _Candidate, alike: list[_Candidate], rate_hz: float) -> list[_Candidate]:
    """A tag such as `host` or `quality` may change. Points with other tags count, unless they share the main's rows."""
    chosen = [main]
    if others := [each for each in alike if each is not main]:
        stamps, half_row = np.sort(main.samples.stamps), 0.5e9 / rate_hz
        for each in others:
            before, after = (np.searchsorted(stamps, each.samples.stamps + int(side * half_row)) for side in (-1, 1))
            if np.array_equal(before, after):
                chosen.append(each)
    return chosen


def _same_but_tags(field: Field, text: str) -> bool:
    one, other = _MEASUREMENT.match(field.series), _MEASUREMENT.match(text)
    return bool(one and other and one[0] == other[0]) and text.endswith(f" {field.key}")


def _overlap(found: list[_Candidate]) -> bool:
    """Whether any two have points in the same span of time."""
    spans = sorted((min(each.samples.stamps), max(each.samples.stamps)) for each in found if len(each.samples.stamps))
    return any(later[0] <= earlier[1] for earlier, later in pairwise(spans))


def _remember(name: str, found: list[_Candidate], chosen: list[_Candidate], transaction: Transaction) -> None:
    """Bind the channel if it can be, and tell the log of each field that is passed over, once."""
    proven = [each.field.text for each in chosen if each.is_at_rate]
    binding = transaction.config.fields.get(name)
    if proven and (binding is None or binding.field not in proven):
        binding = FieldBinding(field=proven[0])
        transaction.reconfigure(fields=transaction.config.fields | {name: binding})
    others = [each for each in found if len(each.samples.stamps) and not (binding and binding.field == each.field.text)]
    if not others:
        return
    known, taken = dict(transaction.cursor.sightings.get(name, {})), {each.field for each in chosen}
    for each in others:
        if binding and each.field not in taken and each.field.text not in known and len(known) < _MOST_SIGHTINGS:
            reason = f"{listed([each.field.text])} is passed over. The samples come from {listed([binding.field])}."
            transaction.log(transaction.end, "points", (name,), "passed_over", reason)
        known[each.field.text] = int(each.samples.stamps.max())
    transaction.cursor.sightings = transaction.cursor.sightings | {name: dict(list(known.items())[-_MOST_SIGHTINGS:])}


def _refusal(name: str, cause: str) -> Conflict:
    return Conflict(
        f"Some points are not stored: {cause}. To choose, PUT the `field` of the channel {name!r}.", "ambiguous"
    )
