"""From time stamps to a sample rate, and a row for each stamp."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from vsensor.engine.results import Flags, Floats, Integers
from vsensor.recordings.source import MAX_SKIPPED_ROWS

Place = Callable[[int], str]  # Names the place of a stamp, as "line 7".
_IGNORE = "give --time-column none and --rate HZ"
_REGULAR = 10, 0.01  # A count and a share of the steps, past which odd steps are how the clock rounds.


class Grid(NamedTuple):
    rate_hz: float | None
    doubt: float
    rows: Integers
    lead_s: float = 0  # How far the first row lies after its stamp, where stamps are coarse.
    note: str = ""


def grid(elapsed: Floats, place: Place, given_hz: float | None = None) -> Grid:
    """`elapsed` is in seconds from the first stamp. Rows that the stamps skip are gaps."""
    rows, steps = np.arange(len(elapsed)), np.diff(elapsed)
    if not len(steps):
        return Grid(None, 0, rows)
    coarse = _is_regular(steps == 0) or 2 * np.count_nonzero(steps) < len(steps)
    for at in np.flatnonzero(steps < 0 if coarse else steps <= 0)[:1]:
        raise ValueError(f"the time on {place(at + 1)} is not after the one before. Sort the rows, or {_IGNORE}.")
    if coarse:
        return _coarse(elapsed, place, given_hz)
    step, offset = np.polyfit(rows, elapsed, 1)
    stray, skips, note = np.abs(elapsed - offset - rows * step).max(), steps > 1.75 * step, ""
    usual = np.quantile(steps, 0.5, method="lower")
    # Stamps that are only rounded stay near a straight line. So do those with a gap or two in their middle.
    if _is_regular(skips) and stray < 2 * step and not (given_hz and math.isclose(given_hz * usual, 1, rel_tol=1e-3)):
        note = f"The stamps skip regularly, as a slower clock's do. If those are gaps, give --rate {1 / usual:g}."
    elif stray > step / 2 or (skips.any() and np.ptp(steps[~skips]) < step / 2):
        counts = steps / steps[np.abs(steps - usual) < usual / 2].mean()
        between = np.abs(counts - np.rint(counts)) > 0.3  # Many steps that are no whole number of rows: no grid fits.
        odd = (counts < 0.5) | (counts.cumsum() - rows[1:] > MAX_SKIPPED_ROWS) | (between & (between.mean() > 0.25))
        for at in np.flatnonzero(odd)[:1]:
            raise ValueError(
                f"the time on {place(at + 1)} is {steps[at]:g} s after the one before, where the usual step is "
                f"{usual:g} s. Resample to an even rate or split the file there. If no row is lost, {_IGNORE}."
            )
        rows = np.concatenate([[0], np.rint(counts).astype(int).cumsum()])
        _check_even(np.rint(counts), place)
        step = elapsed[-1] / rows[-1]
    doubt = (2 * np.abs(elapsed - rows * step).max() + 1e-6) / elapsed[-1]
    return Grid(plainest(step, doubt), doubt, rows, 0, note)


def plainest(step: float, doubt: float) -> float:
    """A rounded step fixes the rate only within a share `doubt`. Take the plainest rate that fits."""

    def candidates() -> Iterator[float]:
        for digits in range(1, 18):
            yield float(f"{1 / step:.{digits}g}")
            yield 1 / float(f"{step:.{digits}g}")
            if digits == 1:  # Analysers sample at 1024, 1280, 51.2 or 25,600 Hz.
                powers = ((round(math.log2(1 / step / scale)), scale) for scale in (1, 10, 100, 0.1))
                yield from (round(2**power * scale, 6) for power, scale in powers if power > 3)

    if not 0 < step < math.inf:
        raise ValueError(f"the time step must be a positive number, not {step:g}.")
    return next(rate for rate in candidates() if abs(rate * step - 1) <= doubt + 1e-15)


def _is_regular(odd: Flags) -> bool:
    return bool(odd.sum() >= max(_REGULAR[0], _REGULAR[1] * len(odd)))


def _check_even(counts: Floats, place: Place) -> None:
    """Many equal gaps in a row are another rate."""
    alike = np.cumsum((counts[1:] == counts[:-1]) & (counts[1:] > 1))
    for at in np.flatnonzero(alike[50:] - alike[:-50] == 50)[:1]:
        raise ValueError(f"the sample rate changes near {place(at)}. Split the file there.")


def _coarse(elapsed: Floats, place: Place, given_hz: float | None) -> Grid:
    """Rows share stamps. The first row of each stamp is on time, and none may be lost, since no one could say where."""
    rows, ticks = np.arange(len(elapsed)), np.flatnonzero(np.diff(elapsed)) + 1
    if len(ticks) < 2 and given_hz is None:
        raise ValueError("the time stamps are too coarse to give the sample rate. Give --rate HZ.")
    step = np.polyfit(ticks, elapsed[ticks], 1)[0] if len(ticks) > 1 else 1 / (given_hz or 1)
    leads = elapsed[ticks] - ticks * step if len(ticks) else np.zeros(1)
    if np.ptp(leads) > 1.5 * step:
        at = ticks[np.abs(np.diff(leads)).argmax() + 1]
        raise ValueError(
            f"the time stamps are coarser than the rows, and near {place(at)} they are uneven, so rows may be lost. "
            f"Split the file there, or {_IGNORE}."
        )
    doubt = float(step / np.ptp(elapsed[ticks])) if len(ticks) > 1 else 0
    return Grid(
        plainest(step, doubt), doubt, rows, max(float(leads.mean()), 0), "Rows share stamps, and are taken as even."
    )
