"""The models that a service offers, and every version that it has offered."""

import logging
import os
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from vsensor.engine.step import Engine
from vsensor.errors import MustWait, NotFound, Unavailable, VsensorError, listed
from vsensor.files import make_folder, staged
from vsensor.models import bundle
from vsensor.models.sessions import check_device

logger = logging.getLogger(__name__)
_LINGER_S = 600  # How long an earlier version stays loaded after it was asked for, if no stream holds it.


class Offer(NamedTuple):
    """A folder as it was last seen. If it is broken, `engine` is of the last version that was whole."""

    stamp: object
    engine: Engine | None
    problem: str | None = None


class Registry:
    """A version is copied to `kept` before it is offered, so a stream can always go on with its own."""

    def __init__(self, folder: Path, kept: Sequence[Path], device: str = "cpu") -> None:
        """Versions are copied to the first folder of `kept`, and looked for in all."""
        check_device(device)
        self._folder, self._kept, self._sources, self._device = folder, kept[0], kept, device
        self.offers: dict[str, Offer] = {}
        self._loaded: WeakValueDictionary[str, Engine] = WeakValueDictionary()
        self._lingering: dict[Engine, float] = {}
        self.lacking: dict[str, str] = {}  # By stream, why its version cannot be loaded.
        self._lock = threading.RLock()
        self._scan()

    def refresh(self) -> None:
        """Load what has appeared or changed. While the folder cannot be read, everything stays as it is."""
        with suppress(OSError):
            self._scan()

    def __getitem__(self, name: str) -> Engine:
        if (offer := self.offers.get(name)) is None:
            known = listed(self.offers) or "none yet"
            raise NotFound(f"There is no model {listed([name])}. The models are {known}.", "unknown_model")
        if offer.engine is None:
            raise VsensorError(str(offer.problem), "broken_bundle")
        return offer.engine

    def version(self, name: str, version: str | None) -> Engine:
        """One version of a model, or else its present one."""
        if version is None:
            return self[name]
        if version not in self._loaded:
            self.refresh()  # Another replica may have seen it first.
        offer = self.offers.get(name)
        if not (offer and offer.engine and offer.engine.card.version == version):
            self._kept_folder(name, version)  # The same bundle may be loaded under another name.
        return self._engine(name, version)

    def of_stream(self, stream: str, name: str, version: str, wait: bool = True) -> Engine:
        """The version that a stream runs on. Without `wait`, the need to load it raises `MustWait`."""
        if version not in self._loaded:
            if not wait:
                raise MustWait
            self.refresh()
        try:
            engine = self._engine(name, version)
        except VsensorError as error:
            problem = (
                f"Stream {stream!r} runs on version {version} of the model {name!r}, which this replica cannot load. "
                f"{error} Give every replica the same --data, restore the bundle, or move the stream with a PUT."
            )
            if self.lacking.get(stream) != problem:
                logger.error(problem)
            self.lacking[stream] = problem
            raise Unavailable(problem, "model_unavailable") from error
        self.lacking.pop(stream, None)
        return engine

    def report(self, name: str, version: str | None) -> bytes:
        card = self.version(name, version).card
        with suppress(OSError):
            return (self._kept_folder(name, card.version) / bundle.REPORT).read_bytes()
        raise NotFound(f"The model {listed([name])} has no {bundle.REPORT}.", "no_report")

    def _engine(self, name: str, version: str) -> Engine:
        if (engine := self._loaded.get(version)) is None:
            with self._lock:
                engine = self._loaded.get(version) or self._load_kept(name, version)
        self._lingering[engine] = time.monotonic()
        return engine

    def _scan(self) -> None:
        with self._lock:
            paths = {path.name: path for path in sorted(self._folder.iterdir()) if not path.name.startswith(".")}
            if bundle.CARD in paths:
                paths = {Path(os.path.abspath(self._folder)).name: self._folder}  # noqa: PTH100 - links may move.
            self.offers = {name: self._offer(name, path) for name, path in paths.items() if path.is_dir()}
            for engine, asked in list(self._lingering.items()):
                if time.monotonic() - asked > _LINGER_S:
                    del self._lingering[engine]

    def _offer(self, name: str, path: Path) -> Offer:
        old, stamp = self.offers.get(name, Offer(None, None)), _stamp(path)
        if stamp == old.stamp:
            return old
        try:
            found, engine = bundle.load(path, self._device)
            self._keep(name, found)
            return Offer(stamp, self._loaded.setdefault(engine.card.version, engine))
        except VsensorError as error:
            problem = str(error)
        except OSError as error:
            problem, stamp = f"Cannot keep a copy of the bundle {path} in --data: {error.strerror}.", None
        if problem != old.problem:
            logger.error(problem)
        return Offer(stamp, old.engine or self._last_kept(name), problem)

    def _keep(self, name: str, found: bundle.Bundle) -> None:
        """The copy is made of the very bytes that were checked."""
        folder = self._kept / name / found.card.version
        make_folder(folder)
        for file, content in found.files.items():
            if not (folder / file).exists() or (folder / file).read_bytes() != content:
                with staged(folder / file) as new:
                    new.write_bytes(content)
        folder.touch()

    def _last_kept(self, name: str) -> Engine | None:
        with suppress(OSError):
            for folder in sorted((self._kept / name).iterdir(), key=lambda folder: -folder.stat().st_mtime):
                with suppress(VsensorError):
                    return self._load_kept(name, folder.name)
        return None

    def _kept_folder(self, name: str, version: str) -> Path:
        for kept in self._sources if re.fullmatch("[0-9a-f]{16}", version) else ():
            if kept.is_dir() and name in os.listdir(kept) and (kept / name / version).is_dir():  # noqa: PTH208
                return kept / name / version
        raise NotFound(f"No version {listed([version])} of the model {listed([name])} is kept.", "unknown_model")

    def _load_kept(self, name: str, version: str) -> Engine:
        engine = bundle.load(folder := self._kept_folder(name, version), self._device)[1]
        if engine.card.version != version:
            raise VsensorError(f"{folder} holds version {engine.card.version}. Restore it.", "broken_bundle")
        return self._loaded.setdefault(version, engine)


def _stamp(folder: Path) -> object:
    """What changes whenever one of the folder's files does."""
    try:
        statuses = {path.name: path.stat() for path in folder.iterdir()}
    except OSError as error:
        return error.errno
    return {name: (status.st_ino, status.st_size, status.st_ctime_ns) for name, status in statuses.items()}
