"""When streams are moved to the archive, and when frames must wait for that."""

import logging
import math
import statistics
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from vsensor.errors import MustWait, Unavailable, VsensorError
from vsensor.settings import Retention
from vsensor.storage.archive.folder import Folder
from vsensor.storage.flush import SEGMENT_S, Flush, Haste, chunk_bytes, kept_chunks, segment_chunks
from vsensor.storage.mending import mend_rollups
from vsensor.storage.records import CHUNK_ROWS, Stream
from vsensor.storage.recovery import Recovery
from vsensor.storage.redis.manifest import Overtaken
from vsensor.storage.redis.store import Store

logger = logging.getLogger(__name__)
HOME_LEASE_S = 60  # A folder that no replica has served for this long is no longer waited for.
_TICK_S, _SWEEP_S, _LONGEST_SWEEP_S = 0.25, 5, 300
_STILL_S = 45  # A stream that has been quiet for so long is archived.
_BREATH_S = 0.005  # Between the streams of a sweep, or live frames would wait for all of it.
_SWEEP_SHARE = 0.05  # Of one core.
_LAST_FILES_S = 3


@dataclass(slots=True)
class _Memo:
    chunks: int = 0  # In Redis after the last visit.
    segment: int = 0  # The chunks of one file.
    grown: int = 0  # The bytes that this process has committed since.
    allowance: float = 0  # So many of those need no thought.
    written_at: float = math.inf  # When it last did, unless the files have that.
    is_mended: bool = False
    rows: dict[int, float] = field(default_factory=dict)  # When each row at which the stream grows was first seen.
    saved_at: float = field(default_factory=time.monotonic)  # When its files last had everything, or a segment ended.
    segment_number: int = -1
    events_at: float = -math.inf  # When its events were last looked at.
    complaint: str = ""


class ArchiveScheduler:
    """Each process moves the streams that it has written to, and one at a time sweeps all, for what that leaves."""

    def __init__(self, store: Store, folder: Folder, recovery: Recovery, retention: Retention) -> None:
        self._store, self._folder, self._recovery, self._retention = store, folder, recovery, retention
        self._still_s = min(_STILL_S, retention.seconds)
        self._memos: defaultdict[str, _Memo] = defaultdict(_Memo)
        self._grown: set[str] = set()
        self._crowded: set[str] = set()
        self._faults: dict[str, str] = {}  # The streams whose files cannot be written.
        self._mending: deque[Iterator[None]] = deque()
        self._began, self._announced = time.monotonic(), -math.inf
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
            self._on_visit = lambda _: None
            with suppress(Unavailable):  # So that a copy of the archive, once the service has stopped, has everything.
                self._save_last_rows(math.inf, time.monotonic() + _LAST_FILES_S)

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

    def grew(self, stream: Stream, size: int) -> None:
        """After a commit of so many bytes."""
        memo = self._memos[stream.name]
        memo.grown += size
        memo.written_at = time.monotonic()
        if memo.grown < memo.allowance:
            return
        chunk, segment = chunk_bytes(stream.config), memo.segment or segment_chunks(stream.config, self._retention)
        memo.allowance = memo.grown + chunk
        if memo.chunks + memo.grown / chunk > self._most_chunks(stream, memo):
            self._crowded.add(stream.name)
        elif memo.grown > segment * chunk:
            self._grown.add(stream.name)

    def visit(self, name: str, haste: Haste = Haste.NONE, everything: bool = False) -> None:
        """With `everything`, the segments that still grow are saved too."""
        memo = self._memos[name]
        try:
            self._folder.keep_identity()
            self._announce()
            memo.grown = memo.allowance = 0
            if (stream := self._recovery.load(name)) is None:
                self._store.unregister(name)
                self._crowded.discard(name)
            else:
                self._on_visit(stream)
                self._move(stream, memo, haste, everything)
            memo.complaint = ""
        except Overtaken, BlockingIOError:  # Another process is at work on it.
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

    def sweep(self) -> float:
        """Visit every stream. Returns the CPU seconds that this takes when there is nothing to write."""
        haste, names = Haste.PRESSED if self._store.redis.is_nearly_full() else Haste.NONE, self._recovery.names()
        costs = []
        for name in names:
            if self._stopping.wait(min(_BREATH_S, 1 / len(names))):
                return 0
            began = time.thread_time()
            with suppress(Unavailable):  # One node of a cluster may be away.
                self.visit(name, haste)
            costs.append(time.thread_time() - began)
        for name in self._memos.keys() - names:
            del self._memos[name]
        return len(costs) * statistics.median(costs) if costs else 0

    def mend(self, seconds: float) -> None:
        """Go on making the rollups that are lacking."""
        deadline = time.monotonic() + seconds
        while self._mending and time.monotonic() < deadline:
            if next(self._mending[0], False) is False:
                self._mending.popleft()

    def _move(self, stream: Stream, memo: _Memo, haste: Haste, everything: bool) -> None:
        now, flush = time.monotonic(), Flush(self._store, self._folder, stream, self._retention)
        abandoned = not flush.is_home() and not self._store.manifests.is_held(f"home:{flush.manifest.homes[-1][1]}")
        if abandoned and now - self._began > HOME_LEASE_S:
            flush.take_over()
        if not memo.is_mended and flush.is_home():
            memo.is_mended = True
            self._mending.append(mend_rollups(self._folder, stream, flush.manifest))

        cursor, number = stream.cursor, stream.cursor.final // flush.manifest.segment_rows
        if flush.is_saved() or number != memo.segment_number:
            memo.saved_at, memo.segment_number = now, number
        growing = [*cursor.ends, *([cursor.revising.reached] if cursor.revising else [])]
        memo.rows = {row: memo.rows.get(row, now) for row in growing}
        moving = [row for row, since in memo.rows.items() if now - since < self._still_s]
        if everything or now - memo.saved_at > SEGMENT_S + _STILL_S:  # A slow stream's segment takes days to fill.
            moving, memo.saved_at = [], now
        if with_events := now - memo.events_at > self._still_s:
            memo.events_at = now
        flush.run([*moving, cursor.final] if moving else [], haste, with_events)
        memo.chunks, memo.segment = flush.chunks, flush.manifest.segment_rows // CHUNK_ROWS
        if (haste is Haste.CROWDED and flush.is_home()) or memo.chunks <= self._most_chunks(stream, memo):
            self._crowded.discard(stream.name)

    def _most_chunks(self, stream: Stream, memo: _Memo) -> float:
        config = stream.config
        waiting = config.wait_seconds * config.rate_hz / CHUNK_ROWS
        segment = memo.segment or segment_chunks(config, self._retention)
        return kept_chunks(config, self._retention) + waiting + 2 * segment + 8

    def _save_last_rows(self, quiet_since: float, deadline: float) -> None:
        """Of the streams that this process wrote to, and has not since. With many streams, sweeps are too far apart."""
        for name, memo in list(self._memos.items()):
            if memo.written_at < quiet_since and time.monotonic() < deadline:
                memo.written_at = math.inf
                self.visit(name, everything=True)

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
                self._save_last_rows(began - self._still_s, began + _LAST_FILES_S)
                if self._store.manifests.hold(lease, period, if_free=True):
                    period = min(max(pause, self.sweep() / _SWEEP_SHARE), _LONGEST_SWEEP_S)
                    self._store.manifests.hold(lease, period)
                self.mend(_TICK_S / 2)
            except Unavailable:
                pass  # Each frame, and /readyz, says so.
            except Exception:
                logger.exception("The archive's work failed, and will be tried again.")
                self._stopping.wait(_STILL_S)
