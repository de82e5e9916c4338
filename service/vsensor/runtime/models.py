"""The models that a service offers."""

import logging
from pathlib import Path

from vsensor.core.engine import Engine
from vsensor.errors import NotFound, VsensorError, listed
from vsensor.runtime import bundle

logger = logging.getLogger(__name__)


class Models:
    """The bundles in a folder, by name. A broken one is reported, and does not keep the others from serving."""

    def __init__(self, folder: Path) -> None:
        self.engines: dict[str, Engine] = {}
        self._broken: dict[str, str] = {}
        folders = [folder.resolve()] if (folder / bundle.CARD).exists() else sorted(folder.iterdir())
        for path in folders:
            if path.is_dir() and not path.name.startswith("."):
                try:
                    self.engines[path.name] = bundle.load(path)[1]
                except VsensorError as error:
                    self._broken[path.name] = str(error)
        if not self.engines:
            empty = f"{folder} holds no bundle. Write one with `vsensor train FILES --out {folder / 'NAME'}`."
            raise VsensorError(next(iter(self._broken.values()), empty))
        for message in self._broken.values():
            logger.error(message)

    def __getitem__(self, name: str) -> Engine:
        if name in self.engines:
            return self.engines[name]
        if name in self._broken:
            raise VsensorError(self._broken[name], "broken_bundle")
        raise NotFound(f"There is no model {listed([name])}. The models are {listed(self.engines)}.", "unknown_model")
