"""Inputs on which float64 normal equations, or a rank cut in the user's units, go wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from support import exact_ridge

import marginfit as mf

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_columns_of_very_unequal_scale(rng):
    X = np.column_stack((rng.uniform(1e6, 1e7, 60), rng.random(60)))
    y = X @ [2e-7, 5] + 0.01 * rng.standard_normal(60)
    model = mf.LinearRegression().fit(X, y)
    assert_allclose(model.coef_, exact_ridge(X, y)[0], rtol=1e-14)
    assert model.certificate_.solver == "normal-equations"


def test_cubic_in_years_is_exact():
    t = np.arange(1990.0, 2026.0)
    X, y = np.column_stack((t, t**2, t**3)), (t - 2008) ** 3
    model = mf.LinearRegression().fit(X, y)
    assert_allclose(model.coef_, [3 * 2008**2, -3 * 2008, 1], rtol=1e-14)
    assert model.score(X, y) == pytest.approx(1, abs=1e-12)
    assert model.certificate_.solver == "double-double-svd"


def test_a_million_float32_rows(rng):
    X = rng.integers(2000, 2026, (1_000_000, 2)).astype(np.float32)
    y = 2 * X[:, 0] - X[:, 1] + 7
    model = mf.LinearRegression().fit(X, y)
    assert_allclose([*model.coef_, model.intercept_], [2, -1, 7], rtol=1e-13)
    assert_allclose(model.predict(X), y, rtol=1e-13)


@pytest.mark.parametrize(("n_rows", "n_flags"), [(200, 7), (20_000, 1500)])
def test_sparse_ridge_with_a_price_beside_indicators(rng, n_rows, n_flags):
    flags = sparse.random_array((n_rows, n_flags), density=3 / n_flags, rng=rng) > 0
    X = sparse.hstack((rng.uniform(1e5, 1e7, (n_rows, 1)), flags), format="csr")
    y = X @ np.r_[1e-6, rng.standard_normal(n_flags)] + rng.standard_normal(n_rows)
    assert_allclose(mf.Ridge().fit(X, y).coef_, mf.Ridge().fit(X.toarray(), y).coef_, atol=1e-5)


@pytest.mark.parametrize("n_rows", [40, 30_000])
def test_dependent_columns_give_the_shortest_slopes_and_are_named(rng, n_rows):
    frame = pd.DataFrame(rng.integers(0, 50, (n_rows, 3)), columns=["hour", "minute", "other"])
    frame = frame.assign(clock=100 * frame.hour + frame.minute, year=2013)
    y = frame.hour + rng.standard_normal(n_rows)
    with pytest.warns(mf.DependentColumnsWarning, match=r": hour, minute, clock, year\. "):
        model = mf.LinearRegression().fit(frame, y)
    centred = (frame - frame.mean()).to_numpy()
    assert_allclose(model.coef_, np.linalg.pinv(centred, rtol=1e-10) @ y, atol=1e-11)
    assert model.rank_ == 3
    summary = model.summary()
    assert summary.estimable.tolist() == [True] * 4 + [False] * 2
    assert "clock = 100·hour + 1·minute." in str(summary)
    assert "year is constant (2013)" in str(summary)


@pytest.mark.parametrize("unit", [1.0, 1e9])
def test_rounding_does_not_hide_a_dependence_among_timestamps(rng, unit):
    start, duration = unit * (1.7e9 + 1e5 * rng.random(500)), unit * 100 * rng.random(500)
    flag = rng.integers(0, 2, 500)
    X = np.column_stack((start, flag, duration, start + duration))
    y = 0.3 * duration / unit + 5 * flag + 0.01 * rng.standard_normal(500)
    with pytest.warns(mf.DependentColumnsWarning, match=r": x0, x2, x3\. "):
        model = mf.LinearRegression().fit(X, y)
    assert_allclose(model.coef_ * [unit, 1, unit, unit], [-0.1, 5, 0.2, 0.1], rtol=1e-3)
    assert model.score(X, y) > 0.99999


def test_a_column_constant_but_for_rounding_is_constant(rng):
    X = np.column_stack((rng.random(50), np.where(rng.random(50) < 0.5, 0.3, 0.1 + 0.2)))
    with pytest.warns(mf.DependentColumnsWarning, match=r": x1\. "):
        assert mf.LinearRegression().fit(X, rng.random(50)).coef_[1] == 0


@pytest.mark.parametrize("alpha", [0.0, 0.5])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("flaw", ["none", "price", "timestamp", "nanoseconds", "repeated row"])
def test_wide_data(rng, flaw, convert, alpha):
    X, y, weight = rng.standard_normal((12, 70)), rng.standard_normal(12), rng.uniform(0.5, 2, 12)
    if flaw == "repeated row":
        X[1] = X[0]
    X[:, 5] = 0.0
    X[:, 3] *= {"price": 1e5, "nanoseconds": 1e15}.get(flaw, 1)
    X[:, 3] += {"timestamp": 1.7e9, "nanoseconds": 1.7e18}.get(flaw, 0)
    model = mf.Ridge(alpha).fit(convert(X), y, weight)
    coef, intercept = exact_ridge(X, y, alpha, weight)
    assert_allclose(model.coef_ * X.std(axis=0), coef * X.std(axis=0), atol=1e-9)
    assert model.intercept_ == pytest.approx(intercept, rel=1e-7)
    assert model.certificate_.gap < 1e-10


def test_ill_conditioned_leading_columns_of_wide_data(rng):
    x = np.linspace(1, 2, 10)
    X, y = np.hstack((np.vander(x, 10), rng.standard_normal((10, 15)))), rng.standard_normal(10)
    assert_allclose(mf.LinearRegression().fit(X, y).coef_, exact_ridge(X, y)[0], atol=1e-9)


def test_an_outlier_without_weight_changes_nothing(rng):
    X, y = rng.standard_normal((40_000, 4)), rng.standard_normal(40_000)
    weight = np.ones(40_000)
    X[::2] += 1e12
    weight[::2] = 0
    expected = mf.LinearRegression().fit(X[1::2], y[1::2]).coef_
    assert_allclose(mf.LinearRegression().fit(X, y, weight).coef_, expected, rtol=1e-11)
