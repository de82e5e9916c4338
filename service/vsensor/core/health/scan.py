"""What the tests on a channel's own signal share: the rows before them, and the marks that they leave."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vsensor.engine.results import Floats, Integers

CONTEXT = 66  # The rows before a sample that a test may read.

# A sample's marks are bits. UNUSABLE depends only on the rows up to the sample, so it alone may decide what is a
# reference. HELD, HIGH, LOW and PARDONED are also set in hindsight, on rows whose result still waits for look-ahead.
GAP, ABSURD, JUMPED, HELD, HIGH, LOW, PARDONED, UNUSABLE = (1 << bit for bit in range(8))
UNSOUND = GAP | ABSURD | JUMPED  # Such a sample says nothing of the motion.
Marks = NDArray[np.uint8]


class Scan(NamedTuple):
    """(block, row, channel) arrays of CONTEXT rows that were tested before, then the new ones."""

    values: Floats  # NaN where there is no reading.
    sound: Floats  # NaN where it has jumped, too.
    marks: Marks
    quanta: Floats  # The converter's step, as far as it is known. Only for the new rows.
    numbers: Integers  # (block,): the number of row 0.
    stops: Integers  # (block,): where each block ends.
    hindsight: int  # How many rows before a sample can still be marked, since they have no result yet.
