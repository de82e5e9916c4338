"""When streams are moved to the archive, and when frames must wait for that."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from vsensor.errors import MustWait, Unavailable, VsensorError
from vsensor.settings import Retention
from vsensor.storage.flush import Flush, Haste, kept_chunks, segment_chunks
from vsensor.storage.history import History
from vsensor.storage.records import CHUNK_ROWS, Stream
from vsensor.storage.redis.manifest import Overtaken

logger = logging.getLogger(__name__)
HOME_LEASE_S = 60  # A folder that no replica has served for this long is no longer waited for.
_TICK_S, _SWEEP_S, _LONGEST_SWEEP_S, _STILL_S = 0.25, 5, 300, 60
_BREATH_S = 0.005  # Between the streams of a sweep, or live frames would wait for all of it.
_SWEEP_SHARE = 0.05  # Of one core.


@dataclass(slots=True)
class _Memo:
    chunks: int = 0  # In Redis after the last visit.
    segment: int = 0  # The chunks of one file.
    ends: dict[int, float] = field(default_factory=dict)  # When each of the channels' ends was first seen.
    complaint: str = ""


class ArchiveScheduler:
    """Each process moves the streams that it has made grow, and one at a time sweeps all, for the quiet ones."""

    def __init__(self, history: History, retention: Retention) -> None:
        self._history, self._retention = history, retention
        self._store, self._folder = history.store, history.folder
        self._memos: dict[str, _Memo] = {}
        self._grown: set[str] = set()
        self._crowded: set[str] = set()
        self._faults: dict[str, str] = {}  # The streams whose files cannot be written.
        self._began, self._announced = time.monotonic(), -float("inf")
        self._stopping = threading.Event()
        self._on_visit: Callable[[Stream], None] = lambda _: None

    @contextmanager
    def running(self, on_visit: Callable[[Stream], None]) -> Iterator[None]:
        self._on_visit = on_visit
        thread = threading.Thread(target=self._work, name="vsensor-archive", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join()

    def check(self) -> None:
        """Raise if the archive cannot take rows."""
        self._folder.check_room()
        for fault in list(self._faults.values())[:1]:
            raise Unavailable(fault, "disk_full")

    def admit(self, name: str, wait: bool) -> None:
        """Before a stream's frames. A backlog that outruns the archive is slowed to its pace, so Redis stays flat."""
        self._folder.check_room()
        if name in self._crowded and name not in self._faults:
            if not wait:
                raise MustWait
            self.visit(name, Haste.CROWDED)
        if fault := self._faults.get(name):
            raise Unavailable(fault, "disk_full")
        if name in self._crowded:
            message = "The replica that archives this stream is behind or away. Give every replica the same --data."
            raise Unavailable(message, "archive_elsewhere")

    def grew(self, stream: Stream, chunks: int) -> None:
        memo = self._memos.get(stream.name) or _Memo()
        if chunks > self._most_chunks(stream, memo):
            self._crowded.add(stream.name)
        elif chunks > memo.chunks + (memo.segment or segment_chunks(stream.config, self._retention)):
            self._grown.add(stream.name)

    def visit(self, name: str, haste: Haste = Haste.NONE) -> None:
        memo = self._memos.setdefault(name, _Memo())
        try:
            self._announce()
            if (stream := self._store.load(name)) is None:
                self._store.unregister(name)
                self._crowded.discard(name)
            else:
                self._on_visit(stream)
                self._move(stream, memo, haste)
            memo.complaint = ""
        except (Overtaken, BlockingIOError):  # Another process is at work on it.
            self._crowded.discard(name)
        except Unavailable:
            raise
        except Exception as error:  # Whatever it is, the other streams must still be archived.
            cause = getattr(error, "strerror", None) or str(error).rstrip(".")
            complaint = f"Stream {name!r} cannot be archived ({cause}). Its rows stay in Redis."
            if complaint != memo.complaint:
                logger.error(complaint, exc_info=not isinstance(error, OSError | VsensorError))
            memo.complaint = complaint
            if isinstance(error, OSError):
                self._faults[name] = f"{complaint} Mend the disk of --data, and try again."
                return
            self._crowded.discard(name)
        self._faults.pop(name, None)

    def sweep(self) -> None:
        haste, names = Haste.PRESSED if self._store.redis.is_nearly_full() else Haste.NONE, self._store.names()
        for name in names:
            if self._stopping.wait(min(_BREATH_S, 1 / len(names))):
                return
            with suppress(Unavailable):  # One node of a cluster may be away.
                self.visit(name, haste)
        for name in self._memos.keys() - names:
            del self._memos[name]

    def _move(self, stream: Stream, memo: _Memo, haste: Haste) -> None:
        now, flush = time.monotonic(), Flush(self._history, stream, self._retention)
        abandoned = not flush.is_home() and not self._store.manifests.is_held(f"home:{flush.manifest.homes[-1][1]}")
        if abandoned and now - self._began > HOME_LEASE_S:
            flush.take_over()
        memo.ends = {end: memo.ends.get(end, now) for end in stream.cursor.ends}
        still_s = min(_STILL_S, self._retention.seconds)
        flush.run([end for end, since in memo.ends.items() if now - since < still_s], haste)
        memo.chunks, memo.segment = flush.chunks, flush.manifest.segment_rows // CHUNK_ROWS
        if (haste is Haste.CROWDED and flush.is_home()) or memo.chunks <= self._most_chunks(stream, memo):
            self._crowded.discard(stream.name)

    def _most_chunks(self, stream: Stream, memo: _Memo) -> float:
        config = stream.config
        waiting = config.wait_seconds * config.rate_hz / CHUNK_ROWS
        segment = memo.segment or segment_chunks(config, self._retention)
        return min(kept_chunks(config, self._retention)) + waiting + 2 * segment + 8

    def _announce(self) -> None:
        if time.monotonic() - self._announced > HOME_LEASE_S / 6:
            for home in self._folder.ids():
                self._store.manifests.hold(f"home:{home}", HOME_LEASE_S)
            self._announced = time.monotonic()

    def _work(self) -> None:
        lease, prune_at = f"sweep:{self._folder.id}", 0.0
        period = pause = min(_SWEEP_S, self._retention.seconds / 4)
        while not self._stopping.wait(_TICK_S):
            try:
                if (began := time.monotonic()) >= prune_at:
                    self._folder.prune()
                    prune_at = began + max(pause, (time.monotonic() - began) / _SWEEP_SHARE)
                self._announce()
                for name in [*self._grown, *self._faults]:
                    self._grown.discard(name)
                    if not self._stopping.is_set():
                        self.visit(name)
                if self._store.manifests.hold(lease, period, if_free=True):
                    before = time.thread_time()
                    self.sweep()
                    period = min(max(pause, (time.thread_time() - before) / _SWEEP_SHARE), _LONGEST_SWEEP_S)
                    self._store.manifests.hold(lease, period)
            except Unavailable:
                pass  # Each frame, and /readyz, says so.
            except Exception:
                logger.exception("The archive's work failed, and will be tried again.")
                self._stopping.wait(_STILL_S)
