import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from vsensor.core.filters import Windows, abreast, convolve, solve
from vsensor.core.windows import window_sums
from vsensor_training.fir.covariance import gram, precision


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
def test_gram_is_the_weighted_sum_over_windows(history, lookahead, run):
    rng, taps = np.random.default_rng(0), history + 1 + lookahead
    signals = rng.normal(size=(1200, 3))
    windows = sliding_window_view(signals, taps, axis=0)
    weights = rng.choice([0, 1, 2.5], 1200).repeat(run)[: len(windows)]
    found = gram(signals, np.pad(weights, (history, lookahead)), history, lookahead)
    assert_allclose(found, np.einsum("t,tca,tdb->acbd", weights, windows, windows), atol=1e-9)


@given(length=st.integers(1, 70))
def test_window_sums_forget_a_huge_sample(length):
    values = np.random.default_rng(0).random((2, 90, 3))
    values[0, 5, 1] = 1e70
    assert_allclose(window_sums(values, length), sliding_window_view(values, length, axis=1).sum(axis=-1), rtol=1e-12)


@given(st.integers(1, 9), st.integers(1, 120), st.lists(st.integers(0, 50), min_size=1, max_size=30))
def test_rows_abreast_are_the_rows_one_by_one(taps, outputs, starts):
    rng = np.random.default_rng(taps)
    signals, weights = rng.normal(size=(50 + taps, 3)), rng.normal(size=(2, 3 * taps, outputs))
    signals[25, 0] = 1e30  # It must not reach the neighbours that do not read it.
    windows, spread = Windows(signals), [abreast(each, 3) for each in weights]
    for which, some in ((0, starts[::2]), (1, starts), (0, starts)):
        expected = convolve(signals, np.array(some), weights[which])
        assert_allclose(windows.apply(np.array(some), spread[which]), expected, rtol=1e-9, atol=1e-12)
