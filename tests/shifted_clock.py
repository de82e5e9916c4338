"""Runs `vsensor` on a wall clock that a test can put forward: by the seconds in the file that is named first."""

import sys
import time

import numpy as np

from vsensor.cli import main

shift, real_time = np.memmap(sys.argv.pop(1), np.float64, "r"), time.time
time.time = lambda: real_time() + float(shift[0])
main()
