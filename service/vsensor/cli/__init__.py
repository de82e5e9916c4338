"""The `vsensor` command. Each subcommand is the module of its name, imported only when it is run."""

import logging
import os
import signal
import sys
from importlib import import_module

from vsensor.cli.parser import parse
from vsensor.errors import VsensorError


def main() -> None:
    arguments = parse(sys.argv[1:])
    logging.basicConfig(format="%(message)s")
    lasting = arguments.command in ("serve", "demo")  # For these, being stopped is the normal end.
    # Read when NumPy is imported. Idle BLAS threads spin, and NumPy's and SciPy's would take the cores from each
    # other. The engine's matrices are too small for threads at all.
    single = lasting or arguments.command == "fill"
    os.environ.setdefault(*(("OPENBLAS_NUM_THREADS", "1") if single else ("OPENBLAS_THREAD_TIMEOUT", "10")))
    if lasting:  # Arrow's own allocator would hold on to tens of megabytes after each file of the archive.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Once glibc has freed a block this large, it keeps smaller ones for the next batch, which saves page faults.
    bytes(2**23)
    # As an exception, a termination removes half-written output and stops the embedded Redis.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0 if lasting else 143))
    try:
        import_module(f"vsensor.cli.{arguments.command}").run(arguments)
    except VsensorError as error:
        sys.exit(f"vsensor: {' '.join(str(error).splitlines())}")
    except OSError as error:
        sys.exit(f"vsensor: {error.filename}: {error.strerror}." if error.filename else f"vsensor: {error}.")
    except KeyboardInterrupt:
        sys.exit(0 if lasting else 130)
