"""The rows that one step works on: the state's delay line, followed by the new ones."""

from typing import NamedTuple

from vsensor.engine.quality import Quality
from vsensor.engine.results import Floats, Integers


class Window(NamedTuple):
    """The arrays begin at the stream's row `start`. A place in them is called `at`, to tell it from a `row`."""

    start: int
    samples: Floats  # (at, channel), as they were sent. NaN in the padding.
    quality: Quality
    signals: Floats  # (at, channel), standardised. Zero where a sample says nothing of the motion.
    series: Floats  # The same as (channel, at), for the loops over one channel's rows.
    last_unusable: Integers  # (channel, at): the last place, up to this one, that may not be read. -1 if none.
