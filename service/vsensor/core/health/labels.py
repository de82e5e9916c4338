"""From marks, verdicts and modes to each sample's health and source."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vsensor.core.health.markers import limits, looks_like_marker
from vsensor.core.health.scan import ABSURD, GAP, HELD, HIGH, JUMPED, LOW, PARDONED, Marks
from vsensor.core.windows import some
from vsensor.engine.results import (
    CELL,
    CLIPPED,
    DISABLED,
    MEASURED,
    MISSING,
    OK,
    OUT_OF_RANGE,
    STUCK,
    SUSPECT,
    UNCHECKED,
    VIRTUAL,
    Flags,
    Floats,
    Integers,
    Results,
)

_REACH_SIGMAS = 4
_MARKS = np.arange(256)
_HEALTH = np.select(
    [_MARKS & GAP > 0, _MARKS & ABSURD > 0, _MARKS & (HIGH | LOW) > 0, _MARKS & HELD > 0],
    [MISSING, OUT_OF_RANGE, CLIPPED, STUCK],
    np.where(_MARKS & (JUMPED | PARDONED) == JUMPED, SUSPECT, OK),
).astype(np.uint8)


def on_rails(marks: Marks, samples: Floats, estimates: Floats, sigmas: Floats, counts: Integers, adrift: Flags) -> None:
    """Raise clipped samples' estimates to their rail, in place. The arrays are (block, row, channel).

    A sensor that stays on its rail is stuck, and no longer clipped, once the motion is plainly short of it. `adrift`
    is (block, channel): whether that is so at the row before, and then at the last of each block's `counts` rows.
    """
    if not some(marks & (HIGH | LOW)):
        adrift[:] = False
        return
    sides = (marks & HIGH > 0).astype(np.float32) - (marks & LOW > 0)
    short, held, rows = sides * (samples - estimates), (sides != 0) & (marks & HELD > 0), np.arange(marks.shape[1])
    proven = np.where(short > _REACH_SIGMAS * sigmas, rows[:, None], np.where(adrift, -1, -2)[:, None])
    stuck = np.maximum.accumulate(proven, axis=1) > np.maximum.accumulate(np.where(held, -2, rows[:, None]), axis=1)
    adrift[:] = stuck[np.arange(len(counts)), counts - 1]
    marks[stuck] &= ~np.uint8(HIGH | LOW)
    np.copyto(estimates, samples, where=(short > 0) & ~stuck)


def label(
    marks: Marks, suspect: Flags, disabled: Flags, trusted: Flags, estimates: Floats, sigmas: Floats
) -> NDArray[np.void]:
    """The (block, row, channel) cells. `disabled` and `trusted` are (block, channel), and NaN is no estimate."""
    health = _HEALTH.take(marks)
    if some(suspect):
        health[suspect & (health == OK)] = SUSPECT
    known = ~np.isnan(estimates)
    if some(trusted):  # The operator's word keeps a dead sample from being replaced, but does not make it `ok`.
        health[trusted[:, None] & (health > SUSPECT)] = SUSPECT
        known &= ~trusted[:, None]
    if some(disabled):
        np.copyto(health, DISABLED, where=disabled[:, None])
    cells = np.empty(health.shape, CELL)
    cells["estimate"], cells["sigma"], cells["health"] = estimates, sigmas, health
    is_measured = (health == OK) | (health == SUSPECT)
    cells["source"] = np.maximum(is_measured * np.uint8(MEASURED), known * np.uint8(VIRTUAL))
    return cells


def label_late(results: Results, valid: Sequence[tuple[float, float] | None]) -> None:
    """Serve the samples that came after their rows were final, in place, as unchecked unless they are absurd.

    With no test of the signal to go by, a marker is believed only where the estimate is near it.
    """
    measured, cells = results.measured, results.cells
    late = (cells["health"] == MISSING) & ~np.isnan(measured)
    if late.any():
        low, high = limits(valid)
        doubted = looks_like_marker(measured) & ~(
            np.abs(measured - cells["estimate"].astype(float)) < _REACH_SIGMAS * cells["sigma"].astype(float)
        )
        absurd = late & ((measured < low) | (measured > high) | doubted)
        cells["source"][late & ~absurd] = MEASURED
        cells["health"][late] = UNCHECKED
        cells["health"][absurd] = OUT_OF_RANGE
