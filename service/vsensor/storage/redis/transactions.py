"""Commands that run atomically, over a bare connection: a client's pipeline would cost more than a frame does."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import hiredis
import redis

Command = tuple[Any, ...]


class Call(NamedTuple):
    """Commands on keys that lie in one slot of a cluster, as `key` does."""

    key: bytes
    commands: list[Command]


class Restarted(Exception):
    """The server is not the process that the caller read from."""


def wrapped(commands: list[Command]) -> list[Command]:
    """A lone command is atomic as it is, and a server that is full would refuse even to queue it."""
    return commands if len(commands) == 1 else [(b"MULTI",), *commands, (b"EXEC",)]


def packed(commands: Sequence[Command]) -> list[bytes]:
    return [b"".join(map(hiredis.pack_command, commands))]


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
        try:
            return connection.read_response()
        except redis.ResponseError as refusal:
            return refusal

    try:
        connection.send_packed_command(packed(commands))
        return [reply() for _ in commands]
    except redis.RedisError:
        connection.disconnect()  # Or the next caller would get the replies that are left.
        raise
