"""From quality flags, findings and modes to each sample's health and source."""

import math
from collections.abc import Sequence

import numpy as np

from vsensor.engine.compiler import Record, compiled, entry_point
from vsensor.engine.parameters import valid_limits
from vsensor.engine.quality import (
    FLATLINE,
    GAP,
    INVALID,
    JUMP_WITHDRAWN,
    JUMPED,
    NO_READING,
    NOT_CLIPPING,
    ON_RAIL,
    ON_UPPER_RAIL,
    Quality,
)
from vsensor.engine.results import (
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
    Records,
    Results,
)
from vsensor.engine.signal_checks import SENTINELS

_FAR_SIGMAS = 4


@entry_point
@compiled
def label(channels: Records, samples: Floats, quality: Quality, findings: Flags, cells: Records) -> None:
    """Finish the (row, channel) `cells`, whose source is so far VIRTUAL where they have an estimate."""
    for column, channel in enumerate(channels):
        for row in range(len(cells)):
            cell, flags = cells[row, column], quality[row, column]
            has_estimate = cell.source == VIRTUAL and math.isfinite(cell.estimate + cell.sigma)
            if not has_estimate:
                cell.estimate = cell.sigma = np.nan
            if flags & ON_RAIL:
                flags = quality[row, column] = _on_rail(channel, cell, samples[row, column], flags)
            elif channel.stuck_on_rail and not flags & NO_READING:
                channel.stuck_on_rail = False

            health = _health(flags, findings[row, column])
            if channel.disabled:
                health = DISABLED
            elif channel.trusted and health > SUSPECT:
                health = SUSPECT  # The operator's word keeps a dead sample from being replaced, but it is not `ok`.
            cell.health = health
            if health in (OK, SUSPECT):
                cell.source = MEASURED
            else:
                cell.source = VIRTUAL if has_estimate and not channel.trusted else MISSING


@compiled
def _on_rail(channel: Record, cell: Record, sample: float, flags: int) -> int:
    """Raise a clipped sample's estimate to its rail, and give the flags that it is left with.

    A sensor that stays on its rail is stuck, and no longer clipped, once the motion is plainly short of the rail.
    """
    shortfall = sample - cell.estimate if flags & ON_UPPER_RAIL else cell.estimate - sample
    channel.stuck_on_rail = bool(flags & FLATLINE) and (channel.stuck_on_rail or shortfall > _FAR_SIGMAS * cell.sigma)
    if channel.stuck_on_rail:
        return flags & ~ON_RAIL | NOT_CLIPPING
    if shortfall > 0:
        cell.estimate = sample
    return flags


@compiled
def _health(flags: int, is_suspect: bool) -> int:
    if not flags:
        return SUSPECT if is_suspect else OK
    if flags & GAP:
        return MISSING
    if flags & INVALID:
        return OUT_OF_RANGE
    if flags & ON_RAIL:
        return CLIPPED
    if flags & FLATLINE:
        return STUCK
    return SUSPECT if is_suspect or flags & (JUMPED | JUMP_WITHDRAWN) == JUMPED else OK


def label_late(results: Results, valid: Sequence[tuple[float, float] | None]) -> None:
    """Serve the samples that came after their rows were final, in place, as unchecked unless they are invalid.

    With no check of the signal to go by, what looks like a sentinel is believed only where the estimate is near it.
    """
    measured, cells = results.measured, results.cells
    late = (cells["health"] == MISSING) & ~np.isnan(measured)
    if not late.any():
        return
    low, high = valid_limits(valid)
    is_near = np.abs(measured - cells["estimate"].astype(float)) < _FAR_SIGMAS * cells["sigma"].astype(float)
    is_sentinel = np.isin(np.abs(measured), SENTINELS) & ~is_near
    invalid = late & ((measured < low) | (measured > high) | is_sentinel)
    cells["source"][late & ~invalid] = MEASURED
    cells["health"][late] = UNCHECKED
    cells["health"][invalid] = OUT_OF_RANGE
