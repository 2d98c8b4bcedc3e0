"""The routes that only larger arrays take, against exact answers and against each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from support import exact_ridge, in_batches

import marginfit as mf
from marginfit.core import sharpening
from marginfit.core.products import column_products

pytestmark = pytest.mark.filterwarnings("ignore::marginfit.DependentColumnsWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("flaw", ["near copy", "indicators", "timestamps", "exact", "two copies"])
def test_weak_directions_are_sharpened_to_the_exact_answer(
    rng, monkeypatch, flaw, order, fit_intercept
):
    X, weight = rng.standard_normal((40, 16)), rng.integers(0, 3, 40) ** 2.0
    if flaw == "indicators":
        X[:, :3] = np.eye(3)[np.arange(40) % 3]
    elif flaw == "timestamps":
        X[:, 0], X[:, 1] = 1.7e9 + rng.integers(10**5, size=40), rng.integers(100, size=40)
        X[:, 2] = X[:, 0] + X[:, 1]
    elif flaw == "near copy":
        X[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
    elif flaw == "two copies":
        X[:, 1:3] = X[:, :1] + X[:, 1:3] @ [[1e-4, 2e-4], [0, 1e-8]]
    y = X[:, 3:].sum(axis=1) + (1e-9 if flaw == "exact" else 1.0) * rng.standard_normal(40)
    second_passes, moments_of = [], sharpening.moments_of
    monkeypatch.setattr(
        sharpening, "moments_of", lambda *a: second_passes.append(a) or moments_of(*a)
    )
    rows = np.arange(8000) % 40
    model = mf.LinearRegression(fit_intercept=fit_intercept)
    model.fit(np.asarray(X[rows], order=order), y[rows], weight[rows])
    coef, _ = exact_ridge(X, y, 0.0, weight, fit_intercept)
    # Remainders that repeat each other are the case that needs sums in double-double.
    assert len(second_passes) == (flaw == "two copies")
    assert_allclose(model.coef_, coef, rtol=1e-10)
    if flaw == "exact":
        small = mf.LinearRegression(fit_intercept=fit_intercept).fit(X, y, weight).certificate_
        assert model.certificate_.objective == pytest.approx(200 * small.objective, rel=1e-6, abs=0)


@pytest.mark.parametrize("shape", [(500, 100), (330, 260)])
def test_short_arrays_equal_their_batches(rng, shape):
    X, y, weight = rng.standard_normal(shape), rng.standard_normal(shape[0]), rng.random(shape[0])
    X[:, 0] += 1.7e9
    for constant in (False, True):
        X[:, 1] = 0.1 if constant else X[:, 1]
        whole = mf.LinearRegression().fit(X, y, weight)
        batches = mf.LinearRegression().fit(in_batches(X, y, weight))
        assert whole.rank_ == batches.rank_ == shape[1] - constant
        assert_allclose(whole.coef_, batches.coef_, atol=1e-11)
        assert_allclose(whole.summary().stderr, batches.summary().stderr, rtol=1e-10)
        assert whole.summary().f == pytest.approx(batches.summary().f, rel=1e-10)
        spectra = (mf.collinearity(rows).singular_values for rows in (X, in_batches(X, y)))
        assert_allclose(*spectra, atol=1e-11)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("dependent", [False, True])
def test_many_targets_equal_one_at_a_time(rng, dependent, convert, fit_intercept):
    X, Y, weight = rng.random((700, 6)), 1e3 + rng.standard_normal((700, 150)), rng.random(700)
    X[:, 1] = X[:, 0 if dependent else 1]
    model = mf.LinearRegression(fit_intercept=fit_intercept).fit(convert(X), Y, weight)
    one = mf.LinearRegression(fit_intercept=fit_intercept).fit(X, Y[:, 140], weight)
    assert_allclose(model.coef_[140], one.coef_, rtol=1e-10)
    assert_allclose(model.predict(X)[:, 140], one.predict(X), rtol=1e-12)
    assert model.certificate_.objective == pytest.approx(
        (weight @ (Y - model.predict(X)) ** 2).sum()
    )
    assert model.condition_ == pytest.approx(one.condition_)
    summary = model.summary(X, Y, sample_weight=weight, output=140)
    assert_allclose(summary.stderr, one.summary().stderr, rtol=1e-9)
    Y[3, 149] = np.nan
    with pytest.raises(mf.InputError, match="y contains NaN in row 3"):
        model.fit(convert(X), Y)


def test_wide_data_with_many_rows(rng):
    X, y = rng.standard_normal((1200, 1250)) + 1, rng.standard_normal(1200)
    assert_allclose(
        mf.Ridge(9.0).fit(X, y).coef_, linear_model.Ridge(9.0).fit(X, y).coef_, atol=1e-12
    )


def test_nonnegative_wide_data_is_fitted_exactly_in_few_rounds(rng):
    X, y = rng.standard_normal((60, 300)), rng.standard_normal(60)
    model = mf.LinearRegression(positive=True).fit(X, y)
    assert model.coef_.min() == 0 and model.certificate_.iterations <= 3
    assert_allclose(model.predict(X), y, atol=1e-10)


def test_products_in_tiles_are_symmetric(rng):
    A = rng.standard_normal((40, 1100))
    products = column_products(A)
    assert (products == products.T).all()
    assert_allclose(products, A.T @ A, atol=1e-12)


@pytest.mark.parametrize("n_stored", [20, 200])
def test_hashed_features_equal_their_stored_columns(rng, n_stored):
    narrow, y = rng.standard_normal((50, n_stored)), rng.standard_normal(50)
    stored = np.sort(rng.choice(2**20, n_stored, replace=False))
    X = sparse.csr_array(
        (narrow.ravel(), np.tile(stored, 50), np.arange(51) * n_stored), shape=(50, 2**20)
    )
    model = mf.Ridge().fit(X, y)
    assert_allclose(model.coef_[stored], mf.Ridge().fit(narrow, y).coef_, atol=1e-12)
    assert np.count_nonzero(model.coef_) == n_stored and model.condition_ > 1
    X.data[1] = np.nan
    with pytest.raises(mf.InputError, match=f"'x{stored[1]}', contains NaN"):
        model.fit(X, y)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_extreme_sizes_give_the_answer_or_an_error(rng):
    X, y = rng.standard_normal((20, 60)), rng.standard_normal(20)
    model = mf.RidgeCV(np.logspace(-1, 1, 5) * 1e300).fit(X * 1e150, y)
    assert_allclose(model.coef_ * 1e150, mf.Ridge(model.alpha_ / 1e300).fit(X, y).coef_, rtol=1e-9)
    with pytest.raises(mf.InputError, match="overflows"):
        mf.LinearRegression().fit(X[:, :3] * 1e-160, y * 1e152)
