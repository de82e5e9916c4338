"""Writing to a cluster so that a failover loses nothing that was acknowledged.

WAIT covers only its own connection's writes, so each node's share goes over one connection, with WAIT behind it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import redis
from redis.exceptions import AskError, MovedError, RedisClusterException, TryAgainError

from vsensor.storage.redis.transactions import Call, Restarted, exchange, outcome, wrapped

_WAIT_MS = 1000
_REDIRECTS = 3


def run_replicated(cluster: Any, calls: Sequence[Call], check: Callable[[], None]) -> list[Any]:
    """Each call's replies, once its node's replicas have it too, or else the exception.

    `check` is called once a node is connected to. If it raises `Restarted`, that node's calls give None.
    """
    replies: list[Any] = [None] * len(calls)
    pending: Sequence[int] = range(len(calls))
    for _ in range(_REDIRECTS):
        shares: dict[tuple[Any, int], list[int]] = defaultdict(list)
        for at in pending:
            if nodes := cluster.nodes_manager.slots_cache.get(cluster.keyslot(calls[at].key)):
                shares[cluster.get_redis_connection(nodes[0]).connection_pool, len(nodes) - 1].append(at)
            else:
                replies[at] = redis.RedisError("no node serves the stream's slot")
        for (pool, replicas), share in shares.items():
            try:
                found = _on_node(pool, replicas, [calls[at] for at in share], check)
            except redis.RedisError as error:
                found = [error] * len(share)
            except Restarted:
                found = [None] * len(share)
            for at, reply in zip(share, found, strict=True):
                replies[at] = reply
        if any(isinstance(replies[at], Exception) for at in pending):
            with suppress(redis.RedisError, RedisClusterException):
                cluster.nodes_manager.initialize(disconnect_startup_nodes_pools=False)
        pending = [at for at in pending if isinstance(replies[at], MovedError)]  # These did not run.
    moving = redis.RedisError("the stream's slot is moving to another node")
    return [moving if isinstance(reply, AskError | TryAgainError) else reply for reply in replies]


def _on_node(pool: Any, replicas: int, calls: list[Call], check: Callable[[], None]) -> list[Any]:
    """`replicas` counts those that could take over but may be cut off. One that has just joined shows in ROLE."""
    connection = pool.get_connection()
    try:
        check()
        transactions = [wrapped(call.commands) for call in calls]
        answers = iter(exchange(connection, [*chain.from_iterable(transactions), (b"ROLE",)]))
        replies = [outcome([next(answers) for _ in commands]) for commands in transactions]
        role = next(answers)
        if all(isinstance(reply, Exception) for reply in replies):
            return replies
        if isinstance(role, Exception) or role[0] != b"master":
            raise redis.RedisError(f"the node cannot show that it is still the primary: {role}")
        wanted = max(replicas, len(role[2]))
        (confirmed,) = exchange(connection, [(b"WAIT", b"%d" % wanted, b"%d" % _WAIT_MS)])
        if isinstance(confirmed, Exception) or confirmed < wanted:
            raise redis.RedisError("a replica has not confirmed the write")
        return replies
    finally:
        pool.release(connection)
