import numpy as np
import ssqueezepy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from vsensor.engine.wavelets import WINDOW, MorseBands, morse_kernels
from vsensor.models.card import Wavelet

STREAMING = Wavelet(low_hz=1, high_hz=10, past=500, future=16)
WHOLE = Wavelet(low_hz=1, high_hz=10, past=500, future=500)
SIGNAL = np.random.default_rng(0).normal(size=4096)


def bands_of(wavelet, signal, start):
    transform = MorseBands(wavelet, 100)
    return transform(signal[None, start - wavelet.past :][:, : transform.length])[0]


def test_bands_match_ssqueezepy():
    peak = (20 / 3) ** (1 / 3)  # In radians a sample, at scale 1.
    scales = peak / (2 * np.pi * np.geomspace(1, 10, 110)[::-1] / 100)
    morse = ("gmw", {"beta": 20, "gamma": 3, "norm": "bandpass", "dtype": "float64"})
    magnitudes = np.abs(ssqueezepy.cwt(SIGNAL, morse, scales=scales)[0])[::-1]
    expected = magnitudes[:108, 2000 : 2000 + WINDOW].reshape(18, 6, WINDOW).mean(axis=1).T
    assert_allclose(bands_of(WHOLE, SIGNAL, 2000), expected, rtol=1e-3)


def test_a_cosine_reads_its_amplitude_at_its_own_frequency():
    frequency = np.geomspace(1, 10, 110)[50]
    cosine = 3 * np.cos(2 * np.pi * frequency * np.arange(1001) / 100)
    magnitudes = np.abs(cosine @ morse_kernels(WHOLE, 100))
    assert magnitudes.argmax() == 50
    assert_allclose(magnitudes[50], 3, rtol=1e-4)


def test_the_factored_matrix_is_the_direct_convolution_and_ignores_an_offset():
    direct = np.abs(sliding_window_view(SIGNAL, 517)[1000 : 1000 + WINDOW] @ morse_kernels(STREAMING, 100))
    assert_allclose(bands_of(STREAMING, SIGNAL + 5, 1500), direct.reshape(WINDOW, 18, 6).mean(axis=2), atol=1e-5)
