"""The generalized Morse transform of `cwt-cnn`, as a precomputed matrix."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vsensor.engine.results import Floats, Integers
from vsensor.models.card import BETA, GAMMA, Wavelet

WINDOW = 20
_MAPS_AT_ONCE = 32  # Keeps the transform's intermediate products in the CPU's cache.
_TOLERANCE = 1e-6  # Singular values below this share of the largest are lost in float32 anyway.


def morse_spectrum(ratio: Floats, beta: float = BETA, gamma: float = GAMMA) -> Floats:
    """Equations 6 and 7 of the paper, at frequencies that are given as ratios to the wavelet's peak."""
    spectrum: Floats = 2 * ratio**beta * np.exp(beta / gamma * (1 - ratio**gamma))
    return spectrum


def morse_kernels(wavelet: Wavelet, rate_hz: float) -> NDArray[np.complex128]:
    """(past + 1 + future, frequency): what multiplies each sample, oldest first, in one row's transform.

    The frequencies that do not fill a band are dropped from the top.
    """
    kept = wavelet.frequencies // wavelet.bands * wavelet.bands
    peaks_hz = np.geomspace(wavelet.low_hz, wavelet.high_hz, wavelet.frequencies)[:kept]
    size = 1 << (4 * max(wavelet.past, wavelet.future)).bit_length()
    spectra = morse_spectrum(np.fft.rfftfreq(size, 1 / rate_hz)[:, None] / peaks_hz, wavelet.beta, wavelet.gamma)
    kernels = np.fft.ifft(spectra, size, axis=0)[np.arange(wavelet.past, -wavelet.future - 1, -1)]
    # Once cut, a wavelet no longer sums to zero, and a sensor's offset would read as vibration.
    return np.asarray(kernels - kernels.mean(axis=0), np.complex128)


class MorseBands:
    """Band magnitudes for each of a window's rows, from three thin matrix products.

    The bank passes a narrow range of frequencies, so a few shapes span all its kernels. And a few more span those
    shapes at all of a window's rows.
    """

    def __init__(self, wavelet: Wavelet, rate_hz: float) -> None:
        kernels = morse_kernels(wavelet, rate_hz)
        self.length, self._bands = len(kernels) + WINDOW - 1, wavelet.bands
        self._mean = np.full(per_band := kernels.shape[1] // wavelet.bands, 1 / per_band, np.float32)
        by_place = kernels.reshape(len(kernels), wavelet.bands, per_band).swapaxes(1, 2).reshape(kernels.shape)
        shapes, mix = _factors(np.hstack([by_place.real, by_place.imag]))
        shifted = np.zeros((self.length, shapes.shape[1], WINDOW))
        for row in range(WINDOW):
            shifted[row : row + len(kernels), :, row] = shapes
        project, expand = _factors(shifted.reshape(self.length, -1))
        self._project, self._expand, self._mix = (
            np.ascontiguousarray(m, np.float32) for m in (project, expand.T, mix.T)
        )

    def __call__(self, segments: Floats) -> Floats:
        """(window, past + WINDOW + future) samples to (window, WINDOW, band) magnitudes."""
        shapes = self._expand @ (segments.astype(np.float32, copy=False) @ self._project).T
        parts = self._mix @ shapes.reshape(self._mix.shape[1], -1)
        real, imaginary = np.square(parts, out=parts).reshape(2, len(self._mean), -1)
        real += imaginary
        bands: Floats = self._mean @ np.sqrt(real, out=real)
        return bands.reshape(self._bands, WINDOW, -1).T


def _factors(matrix: Floats) -> tuple[Floats, Floats]:
    """Two thin matrices whose product it is. The first has its scale."""
    left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    kept = sizes > _TOLERANCE * sizes[0]
    return left[:, kept] * sizes[kept], right[kept]


morse_bands = lru_cache(maxsize=8)(MorseBands)


def wavelet_maps(wavelet: Wavelet, rate_hz: float, references: Floats, starts: Integers) -> Floats:
    """The (window, WINDOW, 2 + band) inputs of `cwt-cnn`, for the windows that begin at the rows `starts`.

    `references` is (time, 2). The bands are those of the first.
    """
    bands = morse_bands(wavelet, rate_hz)
    segments = sliding_window_view(np.ascontiguousarray(references[:, 0], np.float32), bands.length)
    maps = np.empty((len(starts), WINDOW, 2 + wavelet.bands), np.float32)
    maps[:, :, :2] = references.take(starts[:, None] + np.arange(WINDOW), 0)
    for at in range(0, len(starts), _MAPS_AT_ONCE):
        some = slice(at, at + _MAPS_AT_ONCE)
        maps[some, :, 2:] = bands(segments[starts[some] - wavelet.past])
    return maps
