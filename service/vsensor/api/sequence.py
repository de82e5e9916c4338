"""Keeping a socket's frames in order across a retryable refusal."""

import time

import numpy as np

from vsensor.errors import Unavailable
from vsensor.streams.frames import Frame

_HOLD_S = 5  # Time enough for the sender to read the refusal. After that, going on is its own choice.


class Sequencer:
    """A sender need not wait for replies, so more frames are on their way when one is refused.

    If those were stored, the refused one's rows would become final as a gap, and `stored` would lie past them.
    """

    def __init__(self) -> None:
        self.refusal: tuple[Frame, Unavailable] | None = None
        self._until = 0.0

    def refused(self, frame: Frame, error: Unavailable) -> None:
        if self.refusal is None:
            self.refusal = frame, Unavailable(f"An earlier frame must be sent again first. {error}", error.code)
        self._until = time.monotonic() + _HOLD_S

    def admit(self, frame: Frame) -> None:
        if self.refusal and time.monotonic() < self._until and _follows(frame, self.refusal[0]):
            raise self.refusal[1].with_traceback(None)
        self.refusal = None


def _follows(frame: Frame, refused: Frame) -> bool:
    if frame.index is not None and refused.index is not None:
        return frame.index > refused.index
    if frame.time_ms is not None and refused.time_ms is not None:
        return frame.time_ms > refused.time_ms
    return not np.array_equal(frame.values, refused.values, equal_nan=True)
