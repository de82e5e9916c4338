"""A frame's samples as they are stored, and how they meet those that are stored already."""

from typing import Literal

import numpy as np

from vsensor.engine.results import Flags
from vsensor.errors import Conflict, TooLarge, VsensorError
from vsensor.storage.records import ABSENT, NULL, Bits
from vsensor.streams.frames import MAX_FRAME_CELLS, Frame

Fit = Literal["same", "free", "conflict"]


def checked_bits(frame: Frame, width: int) -> Bits:
    values = frame.values
    if len(values) * width > MAX_FRAME_CELLS:
        raise TooLarge(
            f"The frame has {len(values)} rows, and one for this stream may have {MAX_FRAME_CELLS // width}. Split it.",
            "too_large",
        )
    bits = values.view(np.uint32)
    if frame.absent is None and np.count_nonzero(np.isfinite(values)) + np.count_nonzero(bits == NULL) == bits.size:
        return bits
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise VsensorError(
            f"Sample {row} of {frame.channels[column]!r} is infinite or too large for float32. Send a null for a gap.",
            "bad_frame",
        )
    bits = bits.copy()
    np.putmask(bits, np.isnan(values), NULL)
    if frame.absent is not None:
        bits[frame.absent] = ABSENT
    return bits


def fit_of(stored: Bits, bits: Bits) -> Fit:
    """Whether every cell is stored already, some are new, or one is stored with another value."""
    news = _news(stored, bits)
    return "same" if not news.any() else "conflict" if (stored[news] != ABSENT).any() else "free"


def clashes(stored: Bits, bits: Bits) -> Flags:
    """The cells that are stored with another value."""
    found: Flags = _news(stored, bits) & (stored != ABSENT)
    return found


def conflict(frame: Frame, index: int, stored: Bits, bits: Bits, behind: int, rate_hz: float) -> Conflict:
    row, column = np.argwhere(clashes(stored, bits))[0]
    old, new = (str(cells.view(np.float32)[row, column]).replace("nan", "null") for cells in (stored, bits))
    return Conflict(
        f"Row {index + row} of {frame.channels[column]!r} is stored as {old}, and the frame has {new}. Stored samples "
        f"are never overwritten. The frame begins {behind} rows ({behind * 1000 / rate_hz:.10g} ms) before its "
        "channels' end: check its index or time, and if that has gone back for good, PUT the stream's `clock`.",
        "conflict",
    )


def _news(stored: Bits, bits: Bits) -> Flags:
    # The two zeros are one number, and JSON may drop the sign of one.
    news: Flags = (stored != bits) & (stored.view(np.float32) != bits.view(np.float32)) & (bits != ABSENT)
    return news
