"""The generalized Morse transform of `cwt-cnn`, as a precomputed matrix."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from vsensor.core.card import BETA, GAMMA, Wavelet
from vsensor.core.results import Floats

WINDOW = 20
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
    centred: NDArray[np.complex128] = kernels - kernels.mean(axis=0)
    return centred


class MorseBands:
    """Band magnitudes for each of a window's rows, from two matrix products.

    The transform of a window is linear in its samples, and the bank passes a narrow range of frequencies,
    so its matrix has a low rank and is kept as two thin factors.
    """

    def __init__(self, wavelet: Wavelet, rate_hz: float) -> None:
        kernels = morse_kernels(wavelet, rate_hz)
        self.length = len(kernels) + WINDOW - 1
        self._bands, self._per_band = wavelet.bands, kernels.shape[1] // wavelet.bands
        by_band = kernels.reshape(len(kernels), self._bands, self._per_band).transpose(0, 2, 1)
        matrix = np.zeros((self.length, 2, self._per_band, WINDOW, self._bands))
        for row in range(WINDOW):
            matrix[row : row + len(kernels), :, :, row] = np.stack([by_band.real, by_band.imag], axis=1)
        flat = matrix.reshape(self.length, -1)
        squares, vectors = np.linalg.eigh(flat @ flat.T)
        basis = vectors[:, squares > _TOLERANCE**2 * squares[-1]]
        self._project, self._expand = basis.astype(np.float32), (basis.T @ flat).astype(np.float32)

    def __call__(self, segments: Floats) -> Floats:
        """(window, past + WINDOW + future) samples to (window, WINDOW, band) magnitudes."""
        parts = segments.astype(np.float32, copy=False) @ self._project @ self._expand
        squares = np.square(parts, out=parts).reshape(len(segments), 2, self._per_band, WINDOW, self._bands)
        bands: Floats = np.sqrt(squares[:, 0] + squares[:, 1]).mean(axis=1)
        return bands


morse_bands = lru_cache(maxsize=8)(MorseBands)
