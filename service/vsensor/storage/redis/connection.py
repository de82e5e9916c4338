"""Reaching a Redis server or cluster, and what its failures mean to a caller."""

import logging
from asyncio import sleep, to_thread
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from hashlib import sha1
from typing import Any

import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError, NoScriptError, OutOfMemoryError, RedisClusterException
from redis.retry import Retry

from vsensor.errors import Unavailable, VsensorError
from vsensor.storage.redis.cluster import run_replicated

Call = tuple[Sequence[bytes], Sequence[bytes | str | int]]  # A script's keys and arguments.
logger = logging.getLogger(__name__)
_TIMEOUT_S, _POLL_S = 10, 0.1
_NEARLY_FULL = 0.8
_FAILURES = redis.RedisError, RedisClusterException


def connect(url: str, kind: Any = redis.Redis, **options: Any) -> Any:
    """A client that never retries: a command whose reply was lost may have run, and only the sender can judge."""
    options |= {"retry": Retry(NoBackoff(), 0), "socket_connect_timeout": 3, "socket_timeout": _TIMEOUT_S}
    try:
        return kind.from_url(url, protocol=2, **options)
    except ValueError as error:  # Its text may quote a part of the password.
        raise VsensorError("--redis is not a URL like redis://host:6379, rediss://host or unix:///path.") from error


def unavailable(error: Exception) -> Unavailable:
    if isinstance(error, OutOfMemoryError):
        return Unavailable("Redis is full: it has reached its maxmemory. Try again.", "store_unavailable")
    return Unavailable(f"Redis cannot be used ({str(error).rstrip('.')}). Try again.", "store_unavailable")


@contextmanager
def reaching() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        raise unavailable(error) from error


class Redis:
    """One server or a cluster, whichever the URL leads to. Nothing is opened until it is used."""

    def __init__(self, url: str) -> None:
        self._url = url

    @cached_property
    def client(self) -> Any:
        client = connect(self._url)
        with reaching():
            if not client.info("cluster").get("cluster_enabled"):
                return client
            client.close()
            return connect(self._url, redis.RedisCluster, require_full_coverage=False)

    @property
    def is_cluster(self) -> bool:
        return isinstance(self.client, redis.RedisCluster)

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()

    @reaching()
    def run_each(self, script: bytes, calls: Sequence[Call]) -> list[Any]:
        """Run a script that writes, once for each call. In a cluster, a call that fails gives an `Unavailable`."""
        digest = sha1(script, usedforsecurity=False).hexdigest()
        commands = [("EVALSHA", digest, len(keys), *keys, *arguments) for keys, arguments in calls]
        if self.is_cluster:
            replies = run_replicated(self.client, script, commands)
            return [unavailable(reply) if isinstance(reply, Exception) else reply for reply in replies]
        replies = []
        for command in commands:
            try:
                replies.append(self.client.execute_command(*command))
            except NoScriptError:  # Scripts vanish at a restart.
                replies.append(self.client.eval(script, *command[2:]))
        return replies

    def run(self, script: bytes, keys: Sequence[bytes], *arguments: bytes | str | int) -> Any:
        (reply,) = self.run_each(script, [(keys, arguments)])
        if isinstance(reply, Unavailable):
            raise reply
        return reply

    @reaching()
    def check(self) -> None:
        """Refuse a server that is too old or would evict our rows, and warn of one that would forget them."""
        for info in (primary.info() for primary in self._primaries()):
            if int(str(info["redis_version"]).split(".")[0]) < 7:
                raise VsensorError(f"Redis is version {info['redis_version']}. Use 7.0 or later.")
            if info.get("maxmemory") and (policy := info["maxmemory_policy"]).startswith("allkeys"):
                raise VsensorError(f"Redis would discard rows when full ({policy}). Set maxmemory-policy noeviction.")
            if not info.get("aof_enabled"):
                logger.warning("Redis has appendonly off, so its crash would lose acknowledged rows. Turn it on.")
        with suppress(redis.ResponseError):  # A managed server may keep its settings to itself.
            if any(primary.config_get("appendfsync").get("appendfsync") != "always" for primary in self._primaries()):
                logger.warning("Redis may reply before it has written to disk. Set appendfsync always.")

    @reaching()
    def probe(self) -> None:
        """A server that is full, read-only or failing to write its files refuses even this script."""
        if self.is_cluster:
            self.client.nodes_manager.initialize(disconnect_startup_nodes_pools=False)
        for primary in self._primaries():
            primary.eval("#!lua\nreturn 1", 0)
            if self.is_cluster and primary.execute_command("CLUSTER INFO")["cluster_state"] != "ok":
                raise redis.RedisError("the cluster is down")

    @reaching()
    def is_nearly_full(self) -> bool:
        infos = (primary.info("memory") for primary in self._primaries())
        return any(0 < _NEARLY_FULL * info.get("maxmemory", 0) < info["used_memory"] for info in infos)

    async def notices(self, topic: bytes) -> AsyncGenerator[None]:
        """Yield once when subscribed, and again after each burst of messages."""
        with reaching():
            while True:
                options: dict[str, Any] = {**redis.asyncio.connection.parse_url(self._url)}
                options |= await to_thread(self._address, topic)
                pool = redis.asyncio.ConnectionPool(**options, socket_timeout=None, protocol=2)
                async with redis.asyncio.Redis.from_pool(pool) as client, client.pubsub() as subscription:
                    await subscription.ssubscribe(topic)
                    try:
                        await subscription.get_message(timeout=_TIMEOUT_S)  # The confirmation.
                    except NoPermissionError:
                        break
                    yield
                    moved = False  # A cluster ends the subscription when the slot moves.
                    while not moved:
                        message = await subscription.get_message(timeout=_TIMEOUT_S)
                        while message and not (moved := message["type"] == "sunsubscribe"):
                            message = await subscription.get_message(timeout=0)
                        yield
        while True:  # The user has no right to channels.
            yield
            await sleep(_POLL_S)

    def _address(self, key: bytes) -> dict[str, Any]:
        if not self.is_cluster:
            return {}
        self.client.exists(key)  # A redirection brings the map of slots up to date.
        node = self.client.get_node_from_key(key)
        return {"host": node.host, "port": node.port}

    def _primaries(self) -> list[Any]:
        if self.is_cluster:
            return [self.client.get_redis_connection(node) for node in self.client.get_primaries()]
        return [self.client]
