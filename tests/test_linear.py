import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from support import save, vibration
from vsensor.core.linear import Ridge
from vsensor.core.windows import window_sums
from vsensor.recordings import read
from vsensor_training.dataset import FOLDS, assemble
from vsensor_training.linear import fold_grams


@given(usable=st.lists(st.booleans(), min_size=5, max_size=5), history=st.integers(0, 3))
def test_each_filter_is_the_ridge_regression_on_the_usable_others(usable, history):
    rng, taps, ridge = np.random.default_rng(0), 4, 0.01
    windows = rng.normal(size=(200, 20)) @ rng.normal(size=(20, 20))
    gram, usable = windows.T @ windows / 200, np.array(usable)
    weights = Ridge(gram, 5, history, ridge).weights(usable)
    for target in range(5):
        inputs = np.tile(usable & (np.arange(5) != target), taps)
        expected = np.zeros(20)
        penalised = gram[np.ix_(inputs, inputs)] + ridge * np.eye(inputs.sum())
        expected[inputs] = np.linalg.solve(penalised, gram[inputs, history * 5 + target])
        assert_allclose(weights[:, target], expected, atol=1e-9)


def test_fold_sums_are_those_of_the_whole_windows(tmp_path):
    first, second = vibration(1500), vibration(700, seed=1)
    first[[40, 41, 900], [1, 2, 0]] = np.nan
    dataset = assemble([read(save(tmp_path / f"{n}.npz", data)) for n, data in enumerate([first, second])], None)
    folds = fold_grams(dataset, history=3, lookahead=2)
    windows = sliding_window_view(dataset.signals, 6, axis=0).transpose(0, 2, 1).reshape(-1, 24)
    for fold in range(FOLDS):
        rows = windows[(dataset.folds[3:-2] == fold) & ~np.isnan(windows).any(axis=1)]
        assert folds.counts[fold] == len(rows)
        assert_allclose(folds.sums[fold], rows.T @ rows, atol=1e-8)


@given(length=st.integers(1, 70))
def test_window_sums_forget_a_huge_sample(length):
    values = np.random.default_rng(0).random((2, 90, 3))
    values[0, 5, 1] = 1e70
    assert_allclose(window_sums(values, length), sliding_window_view(values, length, axis=1).sum(axis=-1), rtol=1e-12)
