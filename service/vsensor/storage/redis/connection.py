"""Reaching a Redis server or cluster, and what its failures mean to a caller."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.exceptions import OutOfMemoryError, RedisClusterException
from redis.retry import Retry

from vsensor.errors import Unavailable, VsensorError
from vsensor.storage.redis.cluster import run_replicated
from vsensor.storage.redis.transactions import (
    TIMEOUT_S,
    Call,
    Command,
    Restarted,
    exchange,
    exchange_soon,
    outcome,
    wrapped,
)

Replies = list[Any] | Unavailable | None
logger = logging.getLogger(__name__)
_NEARLY_FULL = 0.8
_FAILURES = redis.RedisError, RedisClusterException


def connect(url: str, kind: Any = redis.Redis, **options: Any) -> Any:
    """A client that never retries: a command whose reply was lost may have run, and only the sender can judge."""
    options |= {"retry": Retry(NoBackoff(), 0), "socket_connect_timeout": 3, "socket_timeout": TIMEOUT_S}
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
        self._processes: set[bytes] = set()
        self._on_loop: Any = None

    @property
    def epoch(self) -> int:
        """It rises when a server's process is first met. One that was restarted, or took over, may have less data."""
        return len(self._processes)

    @cached_property
    def client(self) -> Any:
        client = connect(self._url, redis_connect_func=self._greet)
        with reaching():
            if not client.info("cluster").get("cluster_enabled"):
                return client
            client.close()
            return connect(self._url, redis.RedisCluster, redis_connect_func=self._meet, require_full_coverage=False)

    @property
    def is_cluster(self) -> bool:
        return isinstance(self.client, redis.RedisCluster)

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()

    @reaching()
    def transact(self, calls: Sequence[Call], epoch: int | None = None) -> list[Replies]:
        """Run each call's commands atomically, and give their replies, or None if `epoch` has passed.

        One server gets all in one transaction. A pipeline would reach it in parts, and each part be synced to disk.
        """

        def check_epoch() -> None:
            if epoch not in (None, self.epoch):
                raise Restarted

        if self.is_cluster:
            found = run_replicated(self.client, calls, check_epoch)
            return [unavailable(each) if isinstance(each, Exception) else each for each in found]
        connection = self.client.connection_pool.get_connection()
        try:
            check_epoch()
            return _shared_out(calls, exchange(connection, _together(calls)))
        except Restarted:
            return [None] * len(calls)
        finally:
            self.client.connection_pool.release(connection)

    async def transact_soon(self, calls: Sequence[Call], epoch: int) -> list[Replies]:
        """The same for one task of the event loop. Handing a frame to a thread would cost more than storing it."""
        if self.is_cluster:
            return await asyncio.to_thread(self.transact, calls, epoch)
        try:
            async with asyncio.timeout(TIMEOUT_S):
                connection = await self._loop_connection()
                if epoch != self.epoch:
                    return [None] * len(calls)
                return _shared_out(calls, await exchange_soon(connection, _together(calls)))
        except (redis.RedisError, TimeoutError) as error:
            await self.close_on_loop()  # Or the next call would get the replies that are left.
            raise unavailable(error if str(error) else TimeoutError("it does not answer")) from error

    async def close_on_loop(self) -> None:
        if connection := self._on_loop:
            self._on_loop = None
            await connection.disconnect(nowait=True)

    def run(self, script: bytes, keys: Sequence[bytes], *arguments: bytes | str | int) -> Any:
        """A script that writes."""
        words = (word if isinstance(word, bytes) else str(word).encode() for word in (len(keys), *keys, *arguments))
        (replies,) = self.transact([Call(keys[0], [(b"EVAL", script, *words)])])
        if isinstance(replies, Unavailable):
            raise replies
        assert replies is not None
        return replies[0]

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

    async def follower(self, key: bytes) -> Any:
        """A client of the node that has a key, for commands that block."""
        return redis.asyncio.Redis.from_pool(self._pool(await asyncio.to_thread(self._address, key)))

    def _pool(self, address: dict[str, Any]) -> Any:
        options: dict[str, Any] = {**redis.asyncio.connection.parse_url(self._url), **address}
        return redis.asyncio.ConnectionPool(**options, socket_timeout=None, protocol=2)

    async def _loop_connection(self) -> Any:
        with suppress(redis.ConnectionError):
            if self._on_loop and not await self._on_loop.can_read():  # If it can, the server has closed it.
                return self._on_loop
        await self.close_on_loop()
        connection = self._pool({}).make_connection()
        await connection.send_command("INFO", "server")
        self._note_process(await connection.read_response())
        self._on_loop = connection
        return connection

    def _greet(self, connection: Any) -> None:
        connection.on_connect()
        self._meet(connection)

    def _meet(self, connection: Any) -> None:
        connection.send_command("INFO", "server")
        self._note_process(connection.read_response())

    def _note_process(self, info: bytes) -> None:
        self._processes.add(info.partition(b"run_id:")[2][:40])

    @reaching()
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


def _together(calls: Sequence[Call]) -> list[Command]:
    return wrapped([command for call in calls for command in call.commands])


def _shared_out(calls: Sequence[Call], replies: list[Any]) -> list[Replies]:
    if isinstance(found := outcome(replies), Exception):
        raise found
    left = iter(found)
    return [[next(left) for _ in call.commands] for call in calls]
