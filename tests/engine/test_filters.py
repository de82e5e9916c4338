import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from vsensor.engine import fir
from vsensor.engine.fir import solve
from vsensor.models import bundle
from vsensor.settings import SHIPPED_MODELS
from vsensor_training.fir.covariance import precision, window_covariance
from vsensor_training.windows import convolve, window_sums


@given(usable=st.lists(st.booleans(), min_size=5, max_size=5), history=st.integers(0, 3))
def test_each_filter_is_the_ridge_regression_on_the_usable_others(usable, history):
    rng, taps, ridge = np.random.default_rng(0), 4, 0.01
    windows = rng.normal(size=(200, 20)) @ rng.normal(size=(20, 20))
    covariance, usable = windows.T @ windows / 200, np.array(usable)
    weights, errors = solve(precision(covariance.reshape(4, 5, 4, 5), ridge), history, usable)
    covariance += ridge * np.eye(20)
    for target in range(5):
        inputs, own = np.tile(usable & (np.arange(5) != target), taps), history * 5 + target
        expected = np.zeros(20)
        expected[inputs] = np.linalg.solve(covariance[np.ix_(inputs, inputs)], covariance[inputs, own])
        assert_allclose(weights[:, target], expected, atol=1e-9)
        assert_allclose(errors[target], covariance[own, own] - expected @ covariance[own])


@given(history=st.integers(1, 6), lookahead=st.integers(0, 3), run=st.integers(1, 200))
def test_the_covariance_is_the_weighted_sum_over_windows(history, lookahead, run):
    rng, taps = np.random.default_rng(0), history + 1 + lookahead
    signals = rng.normal(size=(1200, 3))
    windows = sliding_window_view(signals, taps, axis=0)
    weights = rng.choice([0, 1, 2.5], 1200).repeat(run)[: len(windows)]
    found = window_covariance(signals, np.pad(weights, (history, lookahead)), history, lookahead)
    assert_allclose(found, np.einsum("t,tca,tdb->acbd", weights, windows, windows), atol=1e-9)


@given(length=st.integers(1, 70))
def test_window_sums_forget_a_huge_sample(length):
    values = np.random.default_rng(0).random((2, 90, 3))
    values[0, 5, 1] = 1e70
    assert_allclose(window_sums(values, length), sliding_window_view(values, length, axis=1).sum(axis=-1), rtol=1e-12)


@given(st.integers(1, 9), st.integers(1, 120), st.lists(st.integers(0, 50), min_size=1, max_size=30))
def test_the_compiled_filter_is_the_product_and_gives_a_row_the_same_bits_in_any_company(taps, outputs, starts):
    rng, starts = np.random.default_rng(taps), np.array(starts)
    signals = rng.normal(size=(50 + taps + fir.LANES, 3)).astype(np.float32)
    signals[25, 0] = 1e25  # It must not reach the neighbours that do not read it.
    weights = rng.normal(size=(outputs, 3 * taps)).astype(np.float32)
    padded = np.pad(weights, ((0, 0), (0, -3 * taps % fir.LANES)))
    together, alone = np.zeros((2, 1, outputs, 51), np.float32)
    fir.apply(padded, signals, 0, starts, together)
    for at in range(len(starts)):
        fir.apply(padded, signals, 0, starts[at : at + 1], alone)
    assert_allclose(together[0].T[starts], convolve(signals.astype(float), starts, weights.T), rtol=1e-5, atol=1e-5)
    assert together.tobytes() == alone.tobytes()


def test_a_channel_with_no_reference_left_is_not_determined_however_small_the_ridge():
    bank = bundle.load(SHIPPED_MODELS / "frame")[1].bank
    found = bank[np.array([False, False, False, True]).tobytes()]
    assert found.targets["is_determined"].tolist() == [True, True, True, False]
