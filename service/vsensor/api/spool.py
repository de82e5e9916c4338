"""Line protocol from sockets, kept until it is stored.

Telegraf reads no reply and never sends a message again, and it hangs up on a socket that stops reading. So its messages
are taken as they come, and wait here while they cannot be stored, whether or not the socket lasts.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from vsensor.api.limits import Budget
from vsensor.errors import Unavailable, VsensorError

logger = logging.getLogger(__name__)
_STREAM_BYTES = 2**25  # Past this, the stream's sockets are not read.
_MESSAGE_OVERHEAD = 512
_RETRY_S = 1
# Waiting may never mend these, and one message would then hold up the stream's others for ever.
_DOUBTFUL, _PATIENCE_S = ("unknown_stream", "internal"), 600


@dataclass(slots=True)
class _Message:
    payload: bytes
    precision: str
    refuse: Callable[[VsensorError], None]
    came: float = field(default_factory=time.monotonic)

    @property
    def size(self) -> int:
        return len(self.payload) + _MESSAGE_OVERHEAD


@dataclass(slots=True)
class _Queue:
    messages: deque[_Message] = field(default_factory=deque)
    size: int = 0
    is_stalled: bool = False
    shortened: asyncio.Event = field(default_factory=asyncio.Event)


class Spool:
    """A stream has one queue for all its sockets, so that a logger which connects again keeps its order."""

    def __init__(self, store: Callable[[str, bytes, str], Awaitable[object]]) -> None:
        self._store, self._budget = store, Budget()
        self._queues: dict[str, _Queue] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def put(self, stream: str, payload: bytes, precision: str, refuse: Callable[[VsensorError], None]) -> None:
        """Returns when there is room for another message."""
        if (queue := self._queues.get(stream)) is None:
            queue = self._queues[stream] = _Queue()
            self._tasks.add(task := asyncio.create_task(self._drain(stream, queue)))
            task.add_done_callback(self._tasks.discard)
        queue.messages.append(message := _Message(payload, precision, refuse))
        queue.size += message.size
        self._budget.used += message.size
        while queue.size > _STREAM_BYTES or (queue.size and self._budget.is_spent):
            await queue.shortened.wait()

    async def close(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)
        for stream, queue in self._queues.items():
            logger.error("%d messages of line protocol for stream %r were never stored.", len(queue.messages), stream)
        for task in self._tasks:
            task.cancel()

    async def _drain(self, stream: str, queue: _Queue) -> None:
        while queue.messages:
            await self._deliver(stream, queue, message := queue.messages[0])
            queue.messages.popleft()
            queue.size -= message.size
            self._budget.used -= message.size
            queue.shortened.set()
            queue.shortened.clear()
        del self._queues[stream]

    async def _deliver(self, stream: str, queue: _Queue, message: _Message) -> None:
        while True:
            try:
                await self._store(stream, message.payload, message.precision)
                queue.is_stalled = False
                return
            except Unavailable as error:
                if error.code in _DOUBTFUL and time.monotonic() - message.came > _PATIENCE_S:
                    logger.error("A message of line protocol for stream %r is dropped: %s", stream, error)
                    message.refuse(error)
                    return
                if not queue.is_stalled:
                    logger.warning("Line protocol for stream %r waits in memory: %s", stream, error)
                    if error.code in _DOUBTFUL:
                        message.refuse(error)
                queue.is_stalled = True
                await asyncio.sleep(_RETRY_S)
            except VsensorError as error:
                message.refuse(error)
                return
