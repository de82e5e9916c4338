"""Preparing standardised (time, channel) signals for the fit. NaN is a gap."""

from dataclasses import replace

import numpy as np
from scipy import ndimage, signal

from vsensor.engine.fir import solve
from vsensor.engine.results import Floats
from vsensor.models.card import Scaling
from vsensor_training.dataset import Dataset, whole_windows
from vsensor_training.fir.covariance import normalised, precision, window_covariance
from vsensor_training.windows import convolve

_TREND_ROWS, _TREND_KEPT = 4097, 0.25
_MIN_WHOLE = 1 / 3  # With a smaller share of whole windows than this, gaps are filled for the fit.
_ROUNDS = 4
_REACH = 4  # Rows on each side that fill a gap.


def prepared(dataset: Dataset, seed: int) -> tuple[Dataset, Floats]:
    """The signals to fit, and the dataset scaled as they are.

    The filters have no constant term, so every channel must be centred on the same rows: those that the fit uses.
    """
    signals = _without_gaps(dataset.signals(), np.random.default_rng(seed))
    whole = whole_windows(np.isnan(signals), 0, 0)
    centre = np.sum(signals, axis=0, where=whole[:, None]) / max(int(whole.sum()), 1)
    signals -= centre
    mean = dataset.scaling.mean + centre * dataset.scaling.std
    return replace(dataset, scaling=Scaling(mean=mean.tolist(), std=dataset.scaling.std)), signals


def inputs_and_truth(
    dataset: Dataset, signals: Floats, detrend: bool, band_hz: tuple[float, float] | None
) -> tuple[Floats, Floats]:
    """What the filters are fitted to, and what they are scored against, which has only measured samples."""
    inputs, truth = signals.copy(), np.full(signals.shape, np.nan, np.float32)
    for span in dataset.spans:
        wanted = inputs[span] = _without_trend(signals[span]) if detrend else signals[span]
        if band_hz:
            wanted = np.column_stack([in_band(column, band_hz, dataset.rate_hz) for column in wanted.T])
            inputs[span] = _scrambled(inputs[span], wanted)
        truth[span] = np.where(np.isnan(dataset.samples[span]), np.nan, wanted)
    return inputs, truth


def _without_gaps(signals: Floats, rng: np.random.Generator) -> Floats:
    """Where skipping every window that has a gap would waste most of the data, fill the gaps from the other channels.

    Each channel is regressed on the others over the rows that it has, a few times round. Noise of the size of the
    regression's error is added, or the fit would find relations that are too good. Rows that lack half of the
    channels stay gaps. The filled values serve the fit only: nothing is ever scored on them.
    """
    gaps = np.isnan(signals)
    if whole_windows(gaps, 48, 16).mean() >= _MIN_WHOLE:
        return signals
    hopeless = gaps.mean(axis=1, keepdims=True) >= 0.5
    inside = whole_windows(hopeless, _REACH, _REACH)
    filled, everyone = np.column_stack([_bridged(column) for column in signals.T]), np.ones(gaps.shape[1], bool)
    for column in np.tile(np.flatnonzero(gaps[inside].any(axis=0)), _ROUNDS):
        known, unknown = (np.flatnonzero(inside & wanted) for wanted in (~gaps[:, column], gaps[:, column]))
        if len(known):
            filled -= (centre := filled[known].mean(axis=0))
            covariance = normalised(
                window_covariance(filled, (inside & ~gaps[:, column]).astype(float), _REACH, _REACH)
            )
            weights = solve(precision(covariance, 1e-7), _REACH, everyone)[0][:, [column]]
            error = np.std(convolve(filled, known - _REACH, weights)[:, 0] - filled[known, column])
            filled[unknown, column] = rng.normal(convolve(filled, unknown - _REACH, weights)[:, 0], error)
            filled += centre
    filled[gaps & ~inside[:, None]] = np.nan
    return filled


def _without_trend(record: Floats) -> Floats:
    """Shrink what is slower than a few thousand rows, so that drift does not buy itself a place in the filters.

    Some is kept. With none, nothing would fix the filters' response to it, and they might amplify it.
    """
    # Every channel's trend is taken over the same rows, or the trends would not keep the channels' relations.
    detrended, whole = np.empty_like(record), whole_windows(np.isnan(record), 0, 0)
    counts = np.maximum(ndimage.uniform_filter1d(whole.astype(float), _TREND_ROWS, mode="constant"), 1e-9)
    for column, values in enumerate(record.T):  # One at a time, for memory's sake.
        sums = ndimage.uniform_filter1d(np.where(whole, values, 0), _TREND_ROWS, mode="constant")
        detrended[:, column] = values - (1 - _TREND_KEPT) * sums / counts
    return detrended


def in_band(values: Floats, band_hz: tuple[float, float], rate_hz: float) -> Floats:
    """One channel's part within the band, with no shift of phase."""
    sections = signal.butter(4, band_hz, "bandpass", fs=rate_hz, output="sos")
    passed = signal.sosfiltfilt(sections, _bridged(values), padtype="even", padlen=len(values) - 1)
    return np.where(np.isnan(values), np.nan, passed)


def _scrambled(record: Floats, inside: Floats) -> Floats:
    """Keep the part `inside` a band, and shift each channel's remainder by a different time.

    Outside the band each channel keeps its spectrum but says nothing of the others, so the filters learn to pass
    nothing there. Fitting the band alone would leave them free to amplify the rest.
    """
    mixed = inside.copy()
    for column, remainder in enumerate(np.nan_to_num(record - inside).T):
        mixed[:, column] += np.roll(remainder, column * len(record) // record.shape[1])
    return mixed


def _bridged(values: Floats) -> Floats:
    known = np.flatnonzero(np.isfinite(values))
    return np.interp(np.arange(len(values)), known, values[known]) if len(known) else np.zeros(len(values))
