"""The `vsensor` command. `commands` declares each one's options, and the module of its name does its work."""

import atexit
import gc
import logging
import os
import signal
import sys
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from vsensor.errors import VsensorError

_SUMMARIES = {
    "demo": "Stream simulated structures into the shipped models, and show them on the live page.",
    "serve": "Run the service.",
    "train": "Learn a model from healthy recordings, and write its bundle.",
    "evaluate": "Score a bundle on other recordings.",
    "fill": "Repair a recording offline, one output row for each input row.",
    "inspect": "Say how a file is read: its channels, rate and start, and what is left out.",
    "replay": "Send a recording as a gateway would.",
    "export": "Save a stream's rows.",
    "simulate": "Write recordings of a simulated structure.",
    "reproduce": "Rerun one of the papers' studies, and print our figures beside the published.",
}
_VARIABLES = "Each option is also a variable: --max-streams is VSENSOR_MAX_STREAMS."
_NOTES = {
    "demo": _VARIABLES,
    "serve": f"{_VARIABLES} The tokens are VSENSOR_WRITE_TOKEN and VSENSOR_READ_TOKEN.",
    "replay": "The token comes from VSENSOR_WRITE_TOKEN.",
    "export": "The token comes from VSENSOR_READ_TOKEN or VSENSOR_WRITE_TOKEN.",
}


def main() -> None:
    command = sys.argv[1] if sys.argv[1:2] and sys.argv[1] in _SUMMARIES else ""
    is_lasting = command in ("serve", "demo")  # For these, being stopped is the normal end.
    logging.basicConfig(format="%(message)s")
    _tune_libraries(command, is_lasting)
    # As an exception, a termination removes half-written output and stops the embedded Redis.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0 if is_lasting else 143))
    try:
        _app()()
    except CycloptsError as error:
        _refuse_usage(error, command)
    except VsensorError as error:
        if error.code == "bad_option":
            _refuse_usage(error, command)
        sys.exit(f"vsensor: {' '.join(str(error).splitlines())}")
    except OSError as error:
        sys.exit(f"vsensor: {error.filename}: {error.strerror}." if error.filename else f"vsensor: {error}.")
    except KeyboardInterrupt:
        sys.exit(0 if is_lasting else 130)


def _app() -> App:
    app = App(
        "vsensor",
        "Serves a failed sensor's signal, estimated from its neighbours.",
        default_parameter=Parameter(negative=(), allow_repeating=True, json_list=False, json_dict=False),
        help_format="plaintext",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_none",
    )
    for place, (name, summary) in enumerate(_SUMMARIES.items()):
        app.command(f"vsensor.cli.commands:{name}", name, help=summary, help_epilogue=_NOTES.get(name), sort_key=place)
    return app


def _tune_libraries(command: str, is_lasting: bool) -> None:
    """Before they are imported, which is when they read these."""
    # Idle BLAS threads spin, and NumPy's and SciPy's would take the cores from each other. Only training's matrices
    # are large enough for threads at all.
    if is_lasting or command in ("fill", "evaluate"):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    else:
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "10")
    if is_lasting:  # Arrow's own allocator would hold on to tens of megabytes after each file of the archive.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Imports make many objects that live to the end. Looking for cycles among them is time lost.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Once glibc has freed a block this large, it keeps smaller ones for the next batch, which saves page faults.
    bytes(2**23)


def _refuse_usage(error: Exception, command: str) -> NoReturn:
    from pydantic import ValidationError

    from vsensor.errors import option_fault

    cause = option_fault(error.__cause__.errors()) if isinstance(error.__cause__, ValidationError) else str(error)
    print(f"vsensor: {' '.join(cause.splitlines())} See `{f'vsensor {command}'.strip()} --help`.", file=sys.stderr)
    sys.exit(2)
