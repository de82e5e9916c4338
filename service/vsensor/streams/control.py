"""An operator's changes to a stream. Each applies from the first row that is not final."""

import re
import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vsensor.core.card import Card
from vsensor.core.engine import Override
from vsensor.core.health.journal import Journal
from vsensor.core.results import Mode
from vsensor.errors import Conflict, NotFound, TooLarge, Unavailable, VsensorError, listed
from vsensor.store.records import STALE_S, Change, Config, Cursor, ModelSpan, Offset, Stream
from vsensor.store.store import Store
from vsensor.streams.events import clock_event, event

ATTEMPTS = 50  # At a commit that other replicas keep overtaking.
DEFAULT_WAIT_S = 2.0
MAX_WAIT_CELLS = 32_000_000  # The rows that wait for a late channel are held in memory.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")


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


def existing(store: Store, name: str) -> Stream:
    stream = store.load(checked_name(name))
    if stream is None:
        raise NotFound(f"There is no stream {name!r}. Create it with PUT /v1/streams/{name}.", "unknown_stream")
    return stream


def put_stream(store: Store, name: str, model: str, card: Card, most: int, **settings: float) -> Stream:
    """Create a stream, or move it to the model as it is now. What is already so is left alone.

    `settings` are `wait_seconds` and `stale_seconds`.
    """
    checked_name(name)
    most_s = MAX_WAIT_CELLS / len(card.channels) / card.rate_hz
    if settings.get("wait_seconds", 0) > most_s:
        raise TooLarge(f"With this model's channels and rate, wait_seconds can be at most {most_s:g}.", "too_large")

    def plan() -> Change:
        stream, width = store.load(name), len(card.channels)
        if stream is None:
            config = Config(
                id=secrets.token_hex(4),
                channels=card.channels,
                rate_hz=card.rate_hz,
                wait_seconds=settings.get("wait_seconds", min(DEFAULT_WAIT_S, most_s)),
                stale_seconds=settings.get("stale_seconds", max(STALE_S, 3 / card.rate_hz)),
                models=[ModelSpan.of(0, model, card)],
            )
            return Change(name, None, config, Cursor(0, 0, [0] * width, Journal.new(width)), b"")
        config, final = stream.config, stream.cursor.final
        updates: dict[str, Any] = {key: value for key, value in settings.items() if value != getattr(config, key)}
        old, events = config.models[-1], []
        if (old.name, old.version) != (model, card.version):
            _check_fit(config, model, card)
            updates["models"] = [*config.models, ModelSpan.of(final, model, card)]
            reason = f"An operator moved the stream from {old.name} to {model}."
            events.append(event(config, final, "model", None, old.version, card.version, reason))
        return _reconfigured(stream, updates, events)

    # Listed first, so that no crash leaves a stream unlisted, and again, since a sweep drops a name with no stream.
    if not store.register(name, most):
        raise TooLarge(f"There are {most} streams already. Delete one, or raise --max-streams.", "too_large")
    stream = _commit(store, plan)
    store.register(name)
    return stream


def delete_stream(store: Store, name: str) -> Stream:
    for _ in range(ATTEMPTS):
        if store.ledgers.delete(stream := existing(store, name)):
            store.unregister(name)
            return stream
    raise contended()


def set_mode(store: Store, name: str, channel: str, mode: Mode) -> Stream:
    def plan() -> Change:
        stream = existing(store, name)
        config, final = stream.config, stream.cursor.final
        column = config.column(channel)
        overrides = {override.column: override for override in config.overrides}
        old = overrides.get(column, Override(column, "auto"))
        if old.mode == mode:
            return _reconfigured(stream, {}, [])
        ran_disabled = old.mode == "virtual" and final > config.origin
        overrides[column] = replace(old, mode=mode, trusted_from=final if ran_disabled else old.trusted_from)
        change = event(config, final, "mode", channel, old.mode, mode, f"An operator set it to {mode}.")
        return _reconfigured(stream, {"overrides": list(overrides.values())}, [change])

    return _commit(store, plan)


def set_clock(store: Store, name: str, channels: list[str] | None, offset: Offset) -> Stream:
    """From now on, add an offset to the index and time of one gateway's frames."""

    def plan() -> Change:
        stream = existing(store, name)
        config = stream.config
        columns = [config.column(channel) for channel in channels or config.names]
        names = [config.names[column] for column in columns]
        if all(config.offsets.get(channel, Offset()) == offset for channel in names):
            return _reconfigured(stream, {}, [])
        reason = f"An operator set the offset of {listed(names)} to {offset.index} rows and {offset.time_ms:.15g} ms."
        logged = clock_event(config, max(stream.cursor.ends[column] for column in columns), names, "offset", reason)
        change = _reconfigured(stream, {"offsets": config.offsets | dict.fromkeys(names, offset)}, [logged])
        change.cursor = replace(stream.cursor, drifts={})
        return change

    return _commit(store, plan)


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
    config = stream.config.model_copy(update=updates) if updates else stream.config
    memory = b"" if "models" in updates else stream.memory  # One model's memory means nothing to another.
    return Change(stream.name, stream, config, stream.cursor, memory, events=events)


def _commit(store: Store, plan: Callable[[], Change]) -> Stream:
    for _ in range(ATTEMPTS):
        (outcome,) = store.commit([plan()])
        if isinstance(outcome, Unavailable):
            raise outcome
        if outcome is not None:
            return outcome.stream
    raise contended()
