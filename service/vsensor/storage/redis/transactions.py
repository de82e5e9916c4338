"""Commands that run atomically, over a bare connection: a client's pipeline would cost more than a frame does."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import redis

Command = tuple[bytes, ...]
TIMEOUT_S = 10
# After a pause, as in a failover, Valkey 9.1 may leave a pipeline unread until more comes. A blank line has no reply.
_NUDGE, _NUDGE_S = [b"\r\n"], 0.5


class Call(NamedTuple):
    """Commands on keys that lie in one slot of a cluster, as `key` does."""

    key: bytes
    commands: list[Command]


class Restarted(Exception):
    """The server is not the process that the caller read from."""


def wrapped(commands: list[Command]) -> list[Command]:
    """A lone command is atomic as it is, and a server that is full would refuse even to queue it."""
    return commands if len(commands) == 1 else [(b"MULTI",), *commands, (b"EXEC",)]


def _packed(commands: Sequence[Command]) -> list[bytes]:
    """It copies each frame once, where packing each command apart and joining those would copy it again."""
    parts = []
    for command in commands:
        parts.append(b"*%d\r\n" % len(command))
        for word in command:
            parts += b"$%d\r\n" % len(word), word, b"\r\n"
    return [b"".join(parts)]


def outcome(replies: list[Any]) -> list[Any] | Exception:
    """From the replies to what `wrapped` gave: each command's own, or why none of them ran."""
    for reply in replies:
        if isinstance(reply, Exception):
            return reply
    found: list[Any] = replies if len(replies) == 1 else replies[-1]
    return found


def exchange(connection: Any, commands: Sequence[Command]) -> list[Any]:
    """The replies, with a refusal as an exception among them."""

    def reply() -> Any:
        for _ in range(round(TIMEOUT_S / _NUDGE_S)):
            if connection.can_read(_NUDGE_S):
                try:
                    return connection.read_response()
                except redis.ResponseError as refusal:
                    return refusal
            connection.send_packed_command(_NUDGE)
        raise redis.TimeoutError("it does not answer")

    try:
        connection.send_packed_command(_packed(commands))
        return [reply() for _ in commands]
    except redis.RedisError:
        connection.disconnect()  # Or the next caller would get the replies that are left.
        raise


async def exchange_soon(connection: Any, commands: Sequence[Command]) -> list[Any]:
    """The same on the event loop. The caller limits its time, and closes the connection if it fails."""
    replies: list[Any] = []
    await connection.send_packed_command(_packed(commands), check_health=False)
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(_NUDGE_S):
                while len(replies) < len(commands):
                    try:
                        replies.append(await connection.read_response(disconnect_on_error=False))
                    except redis.ResponseError as refusal:
                        replies.append(refusal)
                return replies
        await connection.send_packed_command(_NUDGE, check_health=False)
