"""Reaching Redis, and what its failures mean to a caller."""

import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any

import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from vsensor.errors import Unavailable, VsensorError

logger = logging.getLogger(__name__)
_TIMEOUT_S = 10


def connect(url: str) -> Any:
    """A client that never retries: a command whose reply was lost may have run, and only the sender can judge."""
    try:
        return redis.Redis.from_url(
            url, retry=Retry(NoBackoff(), 0), socket_connect_timeout=3, socket_timeout=_TIMEOUT_S, protocol=2
        )
    except ValueError as error:  # Its text may quote a part of the password.
        raise VsensorError("--redis is not a URL like redis://host:6379, rediss://host or unix:///path.") from error


@contextmanager
def reaching() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        message = f"Redis cannot be used ({str(error).rstrip('.')}). Try again when it is back."
        raise Unavailable(message, "store_unavailable") from error


@reaching()
def check_server(client: Any) -> None:
    """Refuse a server that is too old or would evict our rows, and warn of one that would forget them."""
    info = client.info()
    if int(str(info["redis_version"]).split(".")[0]) < 7:
        raise VsensorError(f"Redis is version {info['redis_version']}. Use 7.0 or later.")
    if info.get("maxmemory") and info["maxmemory_policy"].startswith("allkeys"):
        raise VsensorError(
            f"Redis would discard stored rows when full ({info['maxmemory_policy']}). Set maxmemory-policy noeviction."
        )
    if not info.get("aof_enabled"):
        logger.warning("Redis has appendonly off, so its crash would lose acknowledged rows. Turn it on.")


async def notices(url: str, topic: bytes) -> AsyncGenerator[None]:
    """Yield once when subscribed, and again after each burst of messages."""
    with reaching():
        client = redis.asyncio.Redis.from_url(url, socket_timeout=None, protocol=2)
        async with client, client.pubsub() as subscription:
            await subscription.subscribe(topic)
            while True:
                await subscription.get_message(timeout=_TIMEOUT_S)
                while await subscription.get_message(timeout=0):
                    pass
                yield
