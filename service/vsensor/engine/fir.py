"""Ridge FIR filters: any channel from whichever others are usable.

All signals here are standardised. A window is `taps` rows of all channels, flattened oldest row first. An expert
is a precision matrix: the inverse of the windows' covariance plus the ridge, as (channel, tap, channel, tap).
"""

import copy
import threading
from typing import NamedTuple

import numpy as np
from cachetools import FIFOCache

from vsensor.engine.compiler import compiled, compiled_sums
from vsensor.engine.results import Flags, Floats, Integers, Records
from vsensor.errors import MustWait
from vsensor.models.card import MAX_NRMSE, Filters

LANES = 16  # Weights are padded with zeros to a multiple of this, so that the loop over them has no remainder.
_CACHE_BYTES = 64 * 2**20
_LARGEST_HANDICAP, _EXACT_FIT = 1.5, 3  # Logs of ratios of squared errors.

TARGET = np.dtype(
    [
        ("is_reference", "?"),  # Whether the other channels' filters read this one.
        ("is_determined", "?"),  # Whether the references say enough of it to give an estimate.
        ("noise_gain", "f8"),  # The response to white noise on every reference.
        ("lost_drift_share", "f8"),  # Of its response to drift, the share that came from references now unusable.
        ("error_growth", "f8"),  # Its expected error over that with every reference.
        ("added_error", "f8"),  # And less that.
    ],
    align=True,
)


class Filter(NamedTuple):
    """All experts' filters for one set of references. What has no axis of experts is of the first."""

    weights: Floats  # (expert * target, window)
    static_gains: Floats  # (expert, channel, target): the response to a constant.
    errors: Floats  # (expert, target): the expected squared NRMSE on new data.
    shares: Floats  # (channel, target)
    level_weights: Floats  # The same, as the weights of a filter with one tap.
    drift_leaks: Floats  # (channel, target): the squared change of the static gains from those with every reference.
    targets: Records


def solve(precision: Floats, now: int, usable: Flags) -> tuple[Floats, Floats]:
    """Every channel's filter, as (taps * channel, target), and its mean squared error on the rows it was fitted to.

    `now` is the tap of the estimated row. No filter reads an unusable channel or its own target. The regression of
    a set E of columns on all others is -inv(P[E, E]) @ P[E, others], with errors inv(P[E, E]), so a set of
    failures costs a solve of its own size.
    """
    channels, taps = precision.shape[:2]
    size = channels * taps
    good, bad = np.flatnonzero(usable), np.flatnonzero(~usable)
    weights, errors = np.empty((channels, size)), np.empty(channels)
    bad_rows = precision[bad].reshape(-1, channels, taps)
    # Solved, and not multiplied by an inverse: with a small ridge, that would leave no digit of the difference below.
    right_sides = np.hstack([bad_rows.reshape(-1, size), np.eye(len(bad_rows))[:, now::taps]])
    solution = np.linalg.solve(bad_rows[:, bad].reshape(len(bad_rows), len(bad_rows)), right_sides)
    gains = solution[:, :size]
    weights[bad] = -gains[now::taps]
    errors[bad] = solution[now::taps, size:].diagonal()

    # Each usable channel is left out in turn, from the precision that remains without the bad ones.
    coupling = bad_rows[:, good].transpose(1, 2, 0)
    own_gains = gains.reshape(-1, channels, taps)[:, good].transpose(1, 0, 2)
    mix = np.zeros((channels, 1, taps))
    mix[good, 0] = np.linalg.solve(precision[good, :, good] - coupling @ own_gains, np.eye(taps)[now])
    direct = (mix @ precision.reshape(channels, taps, size))[good, 0]
    weights[good] = (mix[good] @ coupling)[:, 0] @ gains - direct
    errors[good] = mix[good, 0, now]
    reads = usable & ~np.eye(channels, dtype=bool)
    return (weights.reshape(channels, channels, taps) * reads[:, :, None]).T.reshape(size, channels), errors


def shares(weights: Floats) -> Floats:
    """(channel, target): how much of each target's filter rests on each channel. A column sums to 1."""
    channels = weights.shape[1]
    energy: Floats = np.square(weights).reshape(-1, channels, channels).sum(axis=0)
    energy /= np.maximum(energy.sum(axis=0), 1e-300)
    return energy


class FilterBank:
    """Solves each set of references once, and keeps the newest. Safe to share between threads."""

    def __init__(self, settings: Filters, references: Flags, precisions: Floats) -> None:
        self.references, self.precisions, self._now = references, precisions, settings.history
        self._may_solve = True
        weights, self._best_errors = self._solve(references)
        self._best_gains = weights[0].sum(axis=0)
        self._held_out_errors = np.array([min(model.error, 1) for model in settings.laws])
        power = np.array([model.power for model in settings.laws])
        self._explained = np.maximum(power - self._best_errors[0], 1e-9 * power)
        drifts = np.sqrt([model.drift_alone.unknown for model in settings.laws])
        drift_responses = np.abs(self._best_gains) * drifts[:, None]
        self._drift_shares = drift_responses / np.maximum(drift_responses.sum(axis=0), 1e-300)

        self.whole = self._filter(references, weights, self._best_errors)
        # With no reference there is nothing to solve: the error is all of the signal.
        nothing = np.zeros_like(references)
        blind = self._filter(nothing, np.zeros_like(weights), np.zeros_like(self._best_errors))
        blind.errors[:] = blind.targets["lost_drift_share"] = 1
        blind.targets["is_determined"] = False
        self._fixed = {references.tobytes(): self.whole, nothing.tobytes(): blind}
        filter_bytes = sum(array.nbytes for array in blind)
        self._solved = FIFOCache[bytes, Filter](max(_CACHE_BYTES // filter_bytes, 8))
        self._lock = threading.Lock()

    def __getitem__(self, references: bytes) -> Filter:
        """By the bytes of a mask of the channels."""
        with self._lock:
            found = self._fixed.get(references) or self._solved.get(references)
        if found is None:
            if not self._may_solve:
                raise MustWait
            mask = np.frombuffer(references, bool)
            found = self._filter(mask, *self._solve(mask))
            with self._lock:
                self._solved[references] = found
        return found

    def without_solving(self) -> FilterBank:
        """The same filters, for a caller that cannot wait for a new one: it gets `MustWait`."""
        bank = copy.copy(self)
        bank._may_solve = False
        return bank

    def handicaps(self) -> Floats:
        """An expert that fitted its own load case all but exactly is for that load alone, so it must win clearly."""
        fits = np.log(self.whole.errors[:, self.references]).mean(axis=1)
        handicaps: Floats = np.clip(fits[0] - fits - _EXACT_FIT, 0, _LARGEST_HANDICAP)
        return handicaps

    def _solve(self, references: Flags) -> tuple[Floats, Floats]:
        """The weights as (expert, tap, channel, target), and the errors as (expert, target)."""
        weights, errors = zip(*(solve(precision, self._now, references) for precision in self.precisions), strict=True)
        return np.reshape(weights, (len(weights), -1, len(references), len(references))), np.array(errors)

    def _filter(self, references: Flags, weights: Floats, fitted_errors: Floats) -> Filter:
        # Cross-validation measured the error with every reference, and with none the error is 1. In between, it
        # rises with the share of the explained variance that the failures take away.
        lost = np.maximum(fitted_errors - self._best_errors, 0) / self._explained
        errors = self._held_out_errors * self._best_errors / self._best_errors[0] + (1 - self._held_out_errors) * lost
        first = weights[0].reshape(-1, len(references))
        targets = np.zeros(len(references), TARGET)
        targets["is_reference"] = references
        targets["is_determined"] = errors[0] <= MAX_NRMSE**2
        targets["noise_gain"] = np.square(first).sum(axis=0)
        targets["lost_drift_share"] = ~references @ self._drift_shares
        targets["error_growth"] = errors[0] / self._held_out_errors
        targets["added_error"] = errors[0] - self._held_out_errors

        static_gains = np.ascontiguousarray(weights.sum(axis=1))
        reference_shares = np.ascontiguousarray(shares(first))
        return Filter(
            weights=_in_lanes(weights.transpose(0, 3, 1, 2).reshape(-1, len(first))),
            static_gains=static_gains,
            errors=errors,
            shares=reference_shares,
            level_weights=_in_lanes(reference_shares.T),
            drift_leaks=np.square(static_gains[0] - self._best_gains),
            targets=targets,
        )


def _in_lanes(weights: Floats) -> Floats:
    return np.ascontiguousarray(np.pad(weights, ((0, 0), (0, -weights.shape[1] % LANES))), np.float32)


@compiled_sums
def apply(weights: Floats, signals: Floats, start: int, rows: Integers, outputs: Floats) -> None:
    """Fill some `rows` of (expert, target, row) `outputs`. Row 0's window begins at `start` in `signals`.

    `signals` must have LANES numbers to spare after the last window. Four windows meet three filters at a time,
    which keeps all twelve sums in registers. Each sum is taken in the same order wherever it falls among the
    twelve, so a result does not depend on how the rows were cut.
    """
    flat, width = signals.reshape(-1), signals.shape[1]
    out = outputs.reshape(len(weights), -1)
    last_filter, last_row = len(weights) - 1, len(rows) - 1
    for f0 in range(0, len(weights), 3):
        f1, f2 = min(f0 + 1, last_filter), min(f0 + 2, last_filter)
        u, v, w = weights[f0], weights[f1], weights[f2]
        for n in range(0, len(rows), 4):
            r0, r1 = rows[n], rows[min(n + 1, last_row)]
            r2, r3 = rows[min(n + 2, last_row)], rows[min(n + 3, last_row)]
            a, b = flat[(start + r0) * width :], flat[(start + r1) * width :]
            c, d = flat[(start + r2) * width :], flat[(start + r3) * width :]
            au = av = aw = bu = bv = bw = cu = cv = cw = du = dv = dw = np.float32(0)
            for k in range(len(u)):
                au, av, aw = au + a[k] * u[k], av + a[k] * v[k], aw + a[k] * w[k]
                bu, bv, bw = bu + b[k] * u[k], bv + b[k] * v[k], bw + b[k] * w[k]
                cu, cv, cw = cu + c[k] * u[k], cv + c[k] * v[k], cw + c[k] * w[k]
                du, dv, dw = du + d[k] * u[k], dv + d[k] * v[k], dw + d[k] * w[k]
            out[f0, r0], out[f1, r0], out[f2, r0] = au, av, aw
            out[f0, r1], out[f1, r1], out[f2, r1] = bu, bv, bw
            out[f0, r2], out[f1, r2], out[f2, r2] = cu, cv, cw
            out[f0, r3], out[f1, r3], out[f2, r3] = du, dv, dw


@compiled
def multiply(vector: Floats, matrix: Floats, product: Floats) -> None:
    """product = vector @ matrix. At these sizes a call of BLAS would cost more than the sums."""
    for column in range(len(product)):
        product[column] = 0
    for row in range(len(vector)):
        add_scaled(product, vector[row], matrix[row])


@compiled
def add_scaled(total: Floats, factor: float, values: Floats) -> None:
    for at in range(len(total)):
        total[at] += factor * values[at]
