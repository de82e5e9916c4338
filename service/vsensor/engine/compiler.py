"""Compiling the engine's loops with Numba, once for each version of their source."""

import hashlib
import logging
import os
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
from numba.core import event, types
from numba.experimental import structref

# One element of a structured array. Compiled code reads and writes its fields as attributes.
Record = Any
logger = logging.getLogger(__name__)


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function that makes no array. It then counts no references to arrays, which would cost more than a row."""
    return _compile(function, _nrt=False)


def compiled_sums[Function: Callable[..., Any]](function: Function) -> Function:
    """The same, but a sum may be split over a vector's lanes. NaN keeps its meaning."""
    return _compile(function, _nrt=False, fastmath={"reassoc", "contract"})


def allocating[Function: Callable[..., Any]](function: Function) -> Function:
    """For a compiled function that makes arrays."""
    return _compile(function, _nrt=True)


def entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """For a compiled function that Python calls for every frame, always with arrays of the same dtypes and layouts.

    Their types are looked up at the first call alone, since that takes longer than most of these functions do.
    """
    machine_code = None

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal machine_code
        if machine_code is None:
            machine_code = cast(Any, function).compile(tuple(map(numba.typeof, arguments)))
        return machine_code(*arguments)

    return cast(Function, call)


@structref.register
class _HandleType(types.StructRef):
    pass


class Handle(structref.StructRefProxy):
    """Its `content` is a tuple of arrays, ready for compiled code. Passing them one by one costs as much as a frame."""

    content: Any


structref.define_proxy(Handle, _HandleType, ["content"])  # type: ignore[no-untyped-call]


def _compile[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    options.setdefault("fastmath", False)  # Or it would take the setting of whichever function first calls it.
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if folder := cache_folder():
        # The setting is read here alone, and other users of Numba in the process keep their own.
        config: Any = numba.config
        usual, config.CACHE_DIR = config.CACHE_DIR, str(folder)
        dispatcher.enable_caching()
        config.CACHE_DIR = usual
    return cast(Function, dispatcher)


@cache
def cache_folder() -> Path | None:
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
        # This is the first of the large functions. A few small ones are compiled apart, when training first needs them.
        if compilation.data["dispatcher"].py_func.__module__ == f"{__package__}.intake":
            _tell_of_compiling()

    def on_end(self, compilation: Any) -> None:
        pass


@cache
def _tell_of_compiling() -> None:
    how_often = (
        "This happens once." if cache_folder() else "To keep the result, set NUMBA_CACHE_DIR to a writable folder."
    )
    logger.warning("Compiling the engine for this processor, which takes about half a minute. %s", how_often)


event.register("numba:compile", _Notice())  # type: ignore[no-untyped-call]
