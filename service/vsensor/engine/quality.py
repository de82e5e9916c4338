"""Quality flags: what the checks of a channel's own signal found in one sample."""

import numpy as np
from numpy.typing import NDArray

Quality = NDArray[np.uint16]

GAP = 1
INVALID = 2  # Outside the declared range, or a logger's sentinel.
JUMPED = 4
# These four are also set afterwards, on rows that are still in the look-ahead.
FLATLINE = 8
ON_UPPER_RAIL = 16
ON_LOWER_RAIL = 32
JUMP_WITHDRAWN = 64  # What followed showed that the structure did move so.
# This one is never set afterwards. So it alone says whether a sample may be a reference, however rows are cut.
UNUSABLE = 128
NOT_CLIPPING = 256  # It passed a rail, or showed that the sensor is stuck there.

NO_READING = GAP | INVALID
NOT_MOTION = NO_READING | JUMPED  # Such a sample says nothing of how the structure moves.
ON_RAIL = ON_UPPER_RAIL | ON_LOWER_RAIL
