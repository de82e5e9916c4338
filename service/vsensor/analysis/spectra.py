"""A signal's spectrum and scalogram, for people to look at. NaN is a gap, and is never bridged."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vsensor.engine.results import Floats, Integers
from vsensor.engine.wavelets import morse_spectrum

_SEGMENT = 512
_BANDS, _HIGHEST = 40, 0.38  # Of the rate. A higher wavelet would pass half the rate.
_REACH = 2.25  # The periods, to each side, that hold 99% of a wavelet's energy.


def spectrum(signals: Floats, rate_hz: float) -> tuple[Floats, Floats]:
    """Welch's power density of (signal, time), over the segments that have no gap: NaN if there is none."""
    length = min(_SEGMENT, signals.shape[1])
    segments = sliding_window_view(signals.astype(float), length, axis=1)[:, :: length - length // 2]
    window = np.hanning(length + 1)[:-1]
    power = np.square(np.abs(np.fft.rfft((segments - segments.mean(axis=2, keepdims=True)) * window)))
    power[..., 1 : (length + 1) // 2] *= 2
    with np.errstate(invalid="ignore"):
        mean = np.nansum(power, axis=1) / (~np.isnan(power)).sum(axis=1)
    return np.fft.rfftfreq(length, 1 / rate_hz), mean / (rate_hz * np.square(window).sum())


def scalogram(signal: Floats, rate_hz: float, firsts: Integers) -> tuple[Floats, Floats]:
    """Frequencies, and the (column, frequency) largest amplitudes in the columns that begin at rows `firsts`.

    A sine shows at its own amplitude. Where a wavelet reaches a gap or an end, there is NaN.
    """
    gaps, rows = np.isnan(signal), np.arange(len(signal))
    cycles = np.geomspace(min(4 * _REACH / len(signal), _HIGHEST / 2), _HIGHEST, _BANDS)
    before = np.maximum.accumulate(np.where(gaps, rows, -1))
    after = np.minimum.accumulate(np.where(gaps, rows, len(signal))[::-1])[::-1]
    room = np.minimum.reduceat(np.minimum(rows - before, after - rows), firsts)
    # Gaps are spanned by lines, and so are the ends, since a step to zero would ring far beyond a wavelet's reach.
    size = (len(signal) * 5 // 4 // 4096 + 1) * 4096
    whole = np.zeros(size) if gaps.all() else np.interp(np.arange(size), rows[~gaps], signal[~gaps], period=size)
    transform, bins = np.fft.rfft(whole), np.fft.rfftfreq(size)
    amplitudes = np.empty((len(firsts), _BANDS))
    for band, peak in enumerate(cycles):
        passed = slice(int(2 * peak * size))  # The wavelet has nothing left at twice its peak.
        analytic = np.fft.ifft(transform[passed] * morse_spectrum(bins[passed] / peak), size)
        amplitudes[:, band] = np.maximum.reduceat(np.abs(analytic[: len(signal)]), firsts)
    return cycles * rate_hz, np.where(room[:, None] > _REACH / cycles, amplitudes, np.nan)
