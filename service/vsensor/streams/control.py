"""An operator's changes to a stream. Each applies from the first row that is not final."""

import re
import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from vsensor.engine.events import Journal
from vsensor.engine.results import OK, SUSPECT, VIRTUAL, Mode, Override
from vsensor.engine.step import Engine
from vsensor.errors import Conflict, NotFound, TooLarge, Unavailable, VsensorError, listed
from vsensor.models.card import Card
from vsensor.storage.clocks import Clock, ClockOffset
from vsensor.storage.door import Storage
from vsensor.storage.events import event, gateway_event
from vsensor.storage.records import STALE_S, Change, Config, Cursor, FieldBinding, ModelSpan, Stream
from vsensor.streams.align.waiting import DEFAULT_WAIT_S, MAX_WAIT_CELLS
from vsensor.streams.frames import MAX_INDEX

ATTEMPTS = 50  # At a commit that other replicas keep overtaking.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")


class Options(NamedTuple):
    """What a PUT asks of a stream. None leaves a setting as it is."""

    wait_seconds: float | Literal["auto"] | None = None
    stale_seconds: float | None = None
    moves: bool = False  # Whether a stream that is on another version of the same model moves to this one.
    force: bool = False  # Whether a move may cost a failed channel its estimate.


_NO_OPTIONS = Options()


def contended() -> Unavailable:
    return Unavailable("Other writers keep changing the stream. Try again.", "contended")


def checked_name(name: str) -> str:
    """A name goes into Redis keys, where a brace or a colon would mean something."""
    if not _NAME.fullmatch(name):
        raise VsensorError(
            f"{listed([name])} cannot name a stream. Use up to 64 letters, digits, '_', '.' and '-', "
            "beginning with a letter or a digit.",
            "bad_name",
        )
    return name


def existing(storage: Storage, name: str) -> Stream:
    stream = storage.load(checked_name(name))
    if stream is None:
        raise _unknown(name)
    return stream


def _unknown(name: str) -> NotFound:
    return NotFound(f"There is no stream {name!r}. Create it with PUT /v1/streams/{name}.", "unknown_stream")


def put_stream(
    storage: Storage, name: str, model: str, engine: Engine, most: int, options: Options = _NO_OPTIONS
) -> Stream:
    """Create a stream, or move it to a model. What is already so is left alone."""
    checked_name(name)
    card, width = engine.card, len(engine.card.channels)
    settings = _settings(options, width, card.rate_hz)

    def plan() -> Change:
        if (stream := storage.load(name)) is None:
            defaults = _settings(Options("auto", max(STALE_S, 3 / card.rate_hz)), width, card.rate_hz)
            config = Config(
                id=secrets.token_hex(4),
                channels=card.channels,
                rate_hz=card.rate_hz,
                models=[ModelSpan.of(0, model, card)],
                **defaults | settings,
            )
            return Change(name, None, config, Cursor(0, 0, [0] * width, Journal.new(width)))
        config, final, old = stream.config, stream.cursor.final, stream.config.models[-1]
        if old.name == model and (old.version == card.version or not options.moves):
            return _reconfigured(stream, settings, [])
        _check_fit(config, model, card)
        if not options.force:
            _check_estimates(storage, stream, model, engine)
        reason = f"An operator moved the stream from {old.name} to {model}."
        moved = event(config, final, "model", None, old.version, card.version, reason)
        return _reconfigured(stream, settings | {"models": [*config.models, ModelSpan.of(final, model, card)]}, [moved])

    # Listed first, so that no crash leaves a stream unlisted, and again, since a sweep drops a name with no stream.
    if not storage.register(name, most):
        raise TooLarge(f"There are {most} streams already. Delete one, or raise --max-streams.", "too_large")
    stream = commit(storage, plan)
    storage.register(name)
    return stream


def set_options(storage: Storage, name: str, options: Options) -> Stream:
    """For a stream that stays on its model, which need not be at hand."""

    def plan() -> Change:
        stream = existing(storage, name)
        return _reconfigured(stream, _settings(options, len(stream.config.channels), stream.config.rate_hz), [])

    return commit(storage, plan)


def delete_stream(storage: Storage, name: str, purge: bool = False) -> None:
    """With `purge`, its files go too. If it was deleted before, those of every stream that has had the name do."""
    if stream := storage.load(checked_name(name)):
        storage.delete(stream)
        if purge:
            storage.purge(name, stream.config.id)
    elif not (purge and storage.purge(name)):
        raise _unknown(name)


def set_mode(storage: Storage, name: str, channel: str, mode: Mode) -> Stream:
    def plan() -> Change:
        stream = existing(storage, name)
        config, final = stream.config, stream.cursor.final
        column = config.column(channel)
        old = next((each for each in config.overrides_at(final) if each.column == column), Override(column, "auto"))
        if old.mode == mode:
            return _reconfigured(stream, {}, [])
        ran_disabled = old.mode == "virtual" and final > config.origin
        new = replace(old, mode=mode, trusted_from=final if ran_disabled else old.trusted_from)
        earlier = [(row, each) for row, each in config.modes if (row, each.column) != (final, column)]
        change = event(config, final, "mode", channel, old.mode, mode, f"An operator set it to {mode}.")
        return _reconfigured(stream, {"modes": [*earlier, (final, new)]}, [change])

    return commit(storage, plan)


def set_field(storage: Storage, name: str, channel: str, field: str | None) -> Stream:
    """Say which field of line protocol a channel's samples come from. With None, the stream finds that out anew."""

    def plan() -> Change:
        stream = existing(storage, name)
        stream.config.column(channel)
        fields = {other: binding for other, binding in stream.config.fields.items() if other != channel}
        if field is not None:
            fields = {other: binding for other, binding in fields.items() if binding.field != field}
            fields[channel] = FieldBinding(field=field, by_operator=True)
        return _reconfigured(stream, {"fields": fields}, [])

    return commit(storage, plan)


def set_clock(storage: Storage, name: str, channels: list[str] | None, offset: ClockOffset) -> Stream:
    """From now on, add an offset to the index and time of one gateway's frames, and believe what comes of that."""

    def plan() -> Change:
        stream = existing(storage, name)
        config, cursor = stream.config, stream.cursor
        columns = {config.column(channel) for channel in channels or config.names}
        names = [config.names[column] for column in sorted(columns)]
        other_runs = [run for run in cursor.refused_runs if columns.isdisjoint(run.columns)]
        is_same = all(config.offsets.get(channel, ClockOffset()) == offset for channel in names)
        if is_same and other_runs == cursor.refused_runs:
            return _reconfigured(stream, {}, [])
        end = max(cursor.ends[column] for column in columns)
        clocks = {gateway: clock for gateway, clock in cursor.clocks.items() if gateway not in names}
        if offset.index != config.offsets.get(names[0], ClockOffset()).index:
            clocks[names[0]] = Clock(first=MAX_INDEX)  # Its next frame begins the new count.
        cursor = replace(cursor, clocks=clocks, refused_runs=other_runs, refusals={})
        reason = f"An operator set the offset of {listed(names)} to {offset.index} rows and {offset.time_ms:.15g} ms."
        events = [gateway_event(config, end, "clock", names, "offset", reason)]
        return Change(name, stream, config.with_offset(names, offset, end, True), cursor, events=events)

    return commit(storage, plan)


def _settings(options: Options, width: int, rate_hz: float) -> dict[str, Any]:
    settings: dict[str, Any] = {} if options.stale_seconds is None else {"stale_seconds": options.stale_seconds}
    most_s = MAX_WAIT_CELLS / width / rate_hz
    if options.wait_seconds == "auto":
        settings |= {"wait_seconds": min(DEFAULT_WAIT_S, most_s), "learns_wait": True}
    elif options.wait_seconds is not None:
        if options.wait_seconds > most_s:
            message = f"With this model's channels and rate, wait_seconds can be at most {most_s:g}."
            raise TooLarge(message, "too_large")
        settings |= {"wait_seconds": options.wait_seconds, "learns_wait": False}
    return settings


def _check_estimates(storage: Storage, stream: Stream, model: str, engine: Engine) -> None:
    """Refuse a model that, with the sensors that are failed now, has no estimate where one is being served."""
    if (final := stream.cursor.final) <= stream.config.origin:
        return
    (last,) = storage.results(stream, final - 1, final).cells
    at_rest = np.where(np.isin(last["health"], (OK, SUSPECT)), engine.card.scaling.mean, np.nan)
    (tried,) = engine.run_record(at_rest[None]).cells
    is_lost = (last["source"] == VIRTUAL) & np.isnan(tried["estimate"])
    if lost := [stream.config.names[column] for column in np.flatnonzero(is_lost)]:
        raise Conflict(
            f"The stream serves an estimate of {listed(lost)}, for which this version of {model!r} would have none. "
            'Add "force": true to move it all the same.',
            "loses_channel",
        )


def _check_fit(config: Config, model: str, card: Card) -> None:
    if card.rate_hz != config.rate_hz:
        difference = f"is for {card.rate_hz:g} Hz, and the stream runs at {config.rate_hz:g} Hz"
    elif card.channels != config.channels:
        odd = sorted({channel.name for channel in set(card.channels) ^ set(config.channels)})
        difference = f"differs from the stream in {listed(odd) or 'the order of its channels'}"
    else:
        return
    raise Conflict(
        f"The model {model!r} {difference}. A stream's rate, channels and units are fixed: create a new stream.",
        "model_mismatch",
    )


def _reconfigured(stream: Stream, updates: dict[str, Any], events: list[dict[str, Any]]) -> Change:
    updates = {key: value for key, value in updates.items() if value != getattr(stream.config, key)}
    config = stream.config.model_copy(update=updates) if updates else stream.config
    return Change(stream.name, stream, config, stream.cursor, events=events)


def commit(storage: Storage, plan: Callable[[], Change]) -> Stream:
    """Plan again for as long as other writers come first."""
    for _ in range(ATTEMPTS):
        (outcome,) = storage.commit([plan()])
        if isinstance(outcome, Unavailable):
            raise outcome
        if outcome is not None:
            return outcome.stream
    raise contended()
