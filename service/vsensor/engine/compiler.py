"""Compiling the engine's loops with Numba, once for each version of their source."""

import hashlib
import logging
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event

# One element of a structured array. Compiled code reads and writes its fields as attributes.
Record = Any
_Function = TypeVar("_Function", bound=Callable[..., Any])
logger = logging.getLogger(__name__)


def compiled(function: _Function, reorder_sums: bool = False) -> _Function:
    """With `reorder_sums`, a sum may be split over a vector's lanes. NaN always keeps its meaning."""
    dispatcher = numba.njit(
        nogil=True, error_model="numpy", fastmath={"reassoc", "contract"} if reorder_sums else False
    )
    result = dispatcher(function)
    if folder := _cache_folder():
        # The setting is read here alone, and other users of Numba in the process keep their own.
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)  # type: ignore[attr-defined]
        result.enable_caching()
        numba.config.CACHE_DIR = usual  # type: ignore[attr-defined]
    return cast(_Function, result)


@cache
def _cache_folder() -> Path | None:
    """Numba notices a change in a function's own file, but not in one that it calls. So all files name the folder."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    base = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("vsensor"))
    folder = base / f"engine-{digest.hexdigest()[:16]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


class _Notice(event.Listener):
    """Says why the program pauses."""

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith(__package__):
            _tell_of_compiling()

    def on_end(self, compilation: Any) -> None:
        pass


@cache
def _tell_of_compiling() -> None:
    how_often = (
        "This happens once." if _cache_folder() else "To keep the result, set NUMBA_CACHE_DIR to a writable folder."
    )
    logger.warning("Compiling the engine for this processor, which takes about half a minute. %s", how_often)


event.register("numba:compile", _Notice())  # type: ignore[no-untyped-call]
