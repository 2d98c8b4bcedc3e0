"""Every route to a least-squares or ridge fit, against an independent answer."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from support import exact_ridge, in_batches

import marginfit as mf

LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
    "CSR": sparse.csr_matrix,
    "CSC": sparse.csc_array,
    "Polars": pl.DataFrame,
}


def problem(n_rows, n_columns, density=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = (
        rng.integers(-64, 128, (n_rows, n_columns))
        / 64
        * (rng.random((n_rows, n_columns)) < density)
    )
    return X, X @ rng.standard_normal(n_columns) + rng.standard_normal(n_rows), rng.random(n_rows)


def by_svd(X, y, alpha, weight, fit_intercept=True):
    mean, y_mean = (np.average(v, 0, weight) * fit_intercept for v in (X, y))
    root = np.sqrt(weight)
    U, s, Vt = np.linalg.svd((X - mean) * root[:, None], full_matrices=False)
    kept = s > 1e-11 * s[0]
    coef = (s * (U.T @ ((y - y_mean) * root)))[kept] / (s**2 + alpha)[kept] @ Vt[kept]
    return coef, y_mean - mean @ coef


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(30, 5), (9000, 37), (15, 30), (60, 1500)])
@pytest.mark.parametrize(("alpha", "fit_intercept"), [(0.0, True), (0.0, False), (3.0, True)])
def test_matches_the_svd(layout, shape, alpha, fit_intercept):
    X, y, weight = problem(*shape, density=0.9 if shape[0] < 50 else 0.1)
    weight[0] = 0
    model = mf.Ridge(alpha, fit_intercept=fit_intercept).fit(LAYOUTS[layout](X), y, weight)
    coef, intercept = by_svd(X, y, alpha, weight, fit_intercept)
    assert_allclose(model.coef_, coef, atol=1e-6 if model.n_iter_[0] > 1 else 1e-10)
    assert_allclose(model.predict(LAYOUTS[layout](X)), X @ coef + intercept, atol=1e-6)
    objective = weight @ (y - X @ coef - intercept) ** 2 + alpha * coef @ coef
    assert model.certificate_.objective == pytest.approx(objective, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize("shape", [(4000, 500), (1000, 3000)])
def test_conjugate_gradients_match_the_svd(shape, alpha):
    X, y, weight = problem(*shape, density=0.01)
    X[:, 0] = np.random.default_rng(1).random(len(X))
    shifted = sparse.csr_array(X + 1e6 * (np.arange(shape[1]) == 0))
    shifted.indices, shifted.indptr = (
        shifted.indices.astype(np.int64),
        shifted.indptr.astype(np.int64),
    )
    model = mf.Ridge(alpha).fit(shifted, y, weight + 1)
    assert model.solver_ == "conjugate-gradients"
    assert_allclose(model.coef_, by_svd(X, y, alpha, weight + 1)[0], atol=1e-5)


def test_large_sparse_dependent_columns_give_the_shortest_slopes():
    rng = np.random.default_rng(0)
    levels = np.repeat(np.arange(5000), rng.integers(2, 20, 5000))
    x, effect = 1e6 * rng.random(len(levels)), rng.standard_normal(5000)
    X = sparse.hstack((x[:, None], sparse.eye_array(5000, format="csr")[levels]), format="csr")
    with pytest.warns(mf.DependentColumnsWarning, match=": x1, x2, "):
        model = mf.LinearRegression().fit(X, effect[levels] + 1e-6 * x)
    assert_allclose(model.coef_, np.r_[1e-6, effect - effect.mean()], atol=1e-9)
    with pytest.warns(ConvergenceWarning, match="after 1 iterations with a gap of"):
        mf.Ridge(max_iter=1).fit(X, effect[levels])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("alpha", [0.0, 2.0])
@pytest.mark.parametrize("shape", [(200, 30), (40, 60), (12, 90)])
def test_positive(shape, alpha, convert):
    X, y, weight = problem(*shape)
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    model = mf.Ridge(alpha, positive=True).fit(convert(X), y, weight)
    A, b = ((v - np.average(v, 0, weight)).T * np.sqrt(weight) for v in (X, y))
    stacked = np.vstack((A.T, np.sqrt(alpha) * np.eye(shape[1])))
    _, residual = optimize.nnls(stacked, np.r_[b, np.zeros(shape[1])])
    objective = weight @ (y - model.predict(X)) ** 2 + alpha * model.coef_ @ model.coef_
    assert model.coef_.min() == 0
    assert objective == pytest.approx(residual**2, rel=1e-10, abs=1e-14)


@pytest.mark.parametrize("n_targets", [1, 3, 300])
@pytest.mark.parametrize("shape", [(50, 4), (10, 60)])
def test_several_targets_have_scikit_learns_shapes(shape, n_targets):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal(shape), rng.standard_normal((shape[0], n_targets))
    alphas = rng.integers(1, 4, n_targets)
    for ours, theirs in (
        (mf.LinearRegression(), linear_model.LinearRegression()),
        (mf.Ridge(alphas), linear_model.Ridge(alphas)),
    ):
        ours.fit(X, Y), theirs.fit(X, Y)
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-11, strict=True)
        assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-11, strict=True)
        assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-11, strict=True)


@pytest.mark.parametrize("shape", [(50, 4), (8, 20), (10, 60)])
def test_rank_singular_values_and_condition(shape):
    X, y, _ = problem(*shape)
    model, centred = mf.LinearRegression().fit(X, y), X - X.mean(axis=0)
    assert model.rank_ == np.linalg.matrix_rank(centred)
    assert_allclose(model.singular_, np.linalg.svd(centred, compute_uv=False), atol=1e-12)
    if shape[0] > shape[1]:
        assert model.condition_ == pytest.approx(np.linalg.cond(centred / centred.std(axis=0)))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.integers(0, 1000),
    st.integers(0, 9),
    st.sampled_from([0.0, 1e-9, 1.0]),
    st.lists(st.integers(1, 39), max_size=6, unique=True),
)
@pytest.mark.filterwarnings("ignore::marginfit.DependentColumnsWarning")
def test_any_batches_give_the_exact_answer_within_the_certificate(seed, digits, alpha, cuts):
    X, y, weight = problem(40, 4, seed=seed)
    X[:, 1] = X[:, 0] + 10.0**-digits * X[:, 1]
    X[:, 2] += 1.7e9
    weight = np.ceil(4 * weight) ** 2
    model = mf.Ridge(alpha)
    for rows in np.split(np.arange(40), sorted(cuts)):
        model.partial_fit(X[rows], y[rows], weight[rows])
    coef, _ = exact_ridge(X, y, alpha, weight)
    assert_allclose(model.coef_, coef, rtol=1e-12 * 10.0**digits)
    assert_allclose(
        mf.Ridge(alpha).fit(in_batches(X, y, weight)).coef_, coef, rtol=1e-12 * 10.0**digits
    )
    assert model.certificate_.gap < 1e-9


def test_large_batches_need_one_pass_even_if_ill_conditioned():
    X, y, _ = problem(60_000, 12)
    X[30_000:, 1] = X[30_000:, 0]
    X[:30_000, 1] = X[:30_000, 0] + 1e-7 * X[:30_000, 1]
    design, passes = in_batches(X, y), []
    batches = design.batches
    design.batches = lambda: passes.append(1) or batches()
    assert_allclose(
        mf.LinearRegression().fit(design).coef_, mf.LinearRegression().fit(X, y).coef_, rtol=1e-8
    )
    assert len(passes) == 1


def test_partial_fit_continues_a_fit_and_survives_a_bad_batch():
    X, y, _ = problem(100, 3)
    model = mf.LinearRegression().fit(X[:50], y[:50])
    with pytest.raises(mf.InputError, match="NaN"):
        model.partial_fit(X[50:] * np.nan, y[50:])
    model.partial_fit(X[50:], y[50:], np.zeros(50)).partial_fit(X[50:], y[50:])
    assert_allclose(model.coef_, exact_ridge(X, y)[0], rtol=1e-14)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(20, 5), (30_000, 6), (10, 100)])
def test_bad_values_are_located(shape, convert):
    X, y, _ = problem(*shape)
    model = mf.Ridge().fit(X, y)
    X[7, 2] = np.inf
    for call in (lambda: mf.Ridge().fit(convert(X), y), lambda: model.predict(convert(X))):
        with pytest.raises(mf.InputError, match="column 'x2', contains infinity in row 7"):
            call()
    X[7, 2], y[4] = 1e200, np.nan
    with pytest.raises(mf.InputError, match="y contains NaN in row 4"):
        mf.Ridge().fit(convert(X), y)
    with pytest.raises(mf.InputError, match="squares overflow"):
        mf.Ridge().fit(convert(X), np.ones(len(y)))
