"""Solutions against CVXPY, and against a duality gap recomputed from the rows."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lasso_oracle import Oracle, correlated, scattered
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from support import data_file

from marginfit import ElasticNet, ElasticNetCV, Lasso, enet_path, lasso_path
from marginfit.solvers.lasso import working_set

TOL = 1e-8
SHAPES = {"tall": (120, 15), "wide": (30, 160)}
FORMS = {"C": np.asarray, "F": np.asfortranarray, "CSR": sparse.csr_array, "CSC": sparse.csc_matrix}


def options_for(name, n_columns):
    cycle = lambda *values: np.resize(values, n_columns)  # noqa: E731
    factor = cycle(1.0, 0.5, 3.0)
    factor[:2] = 0
    return {
        "lasso": {},
        "elastic net": {"l1_ratio": 0.4},
        "ridge": {"l1_ratio": 0.0},
        "no intercept": {"fit_intercept": False},
        "factors": {"penalty_factor": factor},
        "bounds": {"lower": cycle(0, -0.1, -np.inf), "upper": cycle(np.inf, 0.2, 0, 0.5)},
        "standardised": {"standardize": True, "l1_ratio": 0.7},
        "everything": {
            "penalty_factor": factor,
            "upper": 0.3,
            "standardize": True,
            "l1_ratio": 0.9,
        },
    }[name]


OPTIONS = [
    "lasso", "elastic net", "ridge", "no intercept", "factors", "bounds", "standardised",
    "everything",
]  # fmt: skip


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("shape", SHAPES)
def test_matches_cvxpy(shape, name):
    X, y = correlated(*SHAPES[shape])
    X = X * np.resize([1, 5, 0.3], X.shape[1]) + 1
    weight = np.resize([1, 2.5, 0, 0.5], len(y))
    options = {"l1_ratio": 1.0} | options_for(name, X.shape[1])
    expected = Oracle(X, y, weight, **options).by_cvxpy(0.05)
    for form in FORMS.values():
        model = ElasticNet(0.05, **options).fit(form(X), y, weight)
        np.testing.assert_allclose(model.coef_, expected, atol=2e-6)
        assert np.array_equal(model.coef_ == 0, np.abs(expected) < 1e-7)
        if options.get("fit_intercept", True):
            assert abs(np.average(y - model.predict(X), weights=weight)) < 1e-12


def hard_problem(name):
    shape = {"tall": (300, 60), "wide": (50, 700)}[name.split()[0]]
    X, y = correlated(*shape, 0.99 if "0.99" in name else 0.6)
    if "duplicated" in name:
        X[:, 1::2] = X[:, ::2]
    if "timestamps" in name:
        X[:, 0], X[:, 1] = 1.7e9 + 1e6 * X[:, 0], 1.7e9 + X[:, 1]
        y = y + 1e-6 * X[:, 0] + X[:, 1]
    return X, y


@pytest.mark.parametrize("form", ["C", "CSC"])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("trouble", ["plain", "0.99", "duplicated", "timestamps"])
@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_every_point_of_a_path_is_certified(shape, trouble, l1_ratio, form):
    X, y = hard_problem(f"{shape} {trouble}")
    eps = 1e-9 if trouble == "timestamps" else 1e-3
    alphas, coefs, gaps = enet_path(
        FORMS[form](X), y, l1_ratio=l1_ratio, alphas=50, eps=eps, fit_intercept=True
    )
    oracle = Oracle(X, y, l1_ratio=l1_ratio)
    assert oracle.worst_gap(alphas, coefs) <= TOL
    assert gaps.max() <= TOL * oracle.objective(alphas[0], coefs[:, 0])
    assert not coefs[:, 0].any() and coefs[:, 1].any()


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("largest_gram", [0, 5000], ids=["descent", "descent, then active set"])
def test_supports_too_large_to_factorise(largest_gram, is_sparse, name, monkeypatch):
    monkeypatch.setattr(working_set, "_ALWAYS_GRAM", 0)
    monkeypatch.setattr(working_set, "_LARGEST_GRAM", largest_gram)
    X, y = scattered(80, 500, 1500)
    options = {"l1_ratio": 1.0, "fit_intercept": True} | options_for(name, 500)
    alphas, coefs, _ = enet_path(X if is_sparse else X.toarray(), y, alphas=8, eps=0.02, **options)
    oracle = Oracle(X, y, **options)
    assert oracle.worst_gap(alphas, coefs) <= TOL
    cold = ElasticNet(alphas[-1], **options).fit(X if is_sparse else X.toarray(), y)
    assert oracle.gap(alphas[-1], cold.coef_) <= TOL


def test_text_with_many_identical_columns():
    X, y = scattered(700, 6000, 9000)
    X.data[:] = 1
    alphas, coefs, _ = lasso_path(X, y, alphas=12, eps=0.03, standardize=True, fit_intercept=True)
    assert Oracle(X, y, standardize=True).worst_gap(alphas, coefs) <= TOL


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([8, 40, 150]),
    st.sampled_from([1, 5, 50, 220]),
    st.sampled_from([0, 0.6, 0.999]),
    st.sampled_from(OPTIONS),
    st.sampled_from(list(FORMS)),
    st.sampled_from([np.float64, np.float32]),
    st.integers(0, 1000),
)
def test_any_path_is_certified(n_rows, n_columns, correlation, name, form, dtype, seed):
    X, y = correlated(n_rows, n_columns, correlation, seed)
    rng = np.random.default_rng(seed)
    X = (X * 10 ** rng.uniform(-1, 1, n_columns) + rng.uniform(-5, 5, n_columns)).astype(dtype)
    weight = rng.integers(1, 4, n_rows) * (np.arange(n_rows) != 3)
    options = {"l1_ratio": 1.0, "fit_intercept": True} | options_for(name, n_columns)
    alphas, coefs, _ = enet_path(FORMS[form](X), y, alphas=10, sample_weight=weight, **options)
    assert Oracle(X, y, weight, **options).worst_gap(alphas, coefs) <= TOL


@pytest.mark.parametrize("order", ["C", "F"])
def test_threads_share_large_dense_products(order):
    X, y = correlated(2500, 601)
    X = np.asarray(X, np.float32, order)
    assert Oracle(X, y).gap(0.003, Lasso(0.003).fit(X, y).coef_) <= TOL
    X, y = correlated(90, 12_003)
    alphas, coefs, _ = lasso_path(np.asarray(X, order=order), y, alphas=15, eps=0.1)
    assert Oracle(X, y, fit_intercept=False).worst_gap(alphas, coefs) <= TOL


def test_riboflavin_path():
    import pandas as pd

    frame = pd.read_parquet(data_file("regression/riboflavin.parquet"))
    X, y = frame.drop(columns="y"), frame["y"].to_numpy()
    alphas, coefs, _ = lasso_path(X, y, fit_intercept=True)
    assert Oracle(X.to_numpy(), y).worst_gap(alphas, coefs) <= TOL


def test_the_right_one_of_two_close_columns_is_chosen():
    rng = np.random.default_rng(0)
    x1, noise, x3 = rng.standard_normal((3, 200))
    X = np.column_stack([x1, x1 + 0.01 * noise, x3])
    y = 3 * X[:, 1] + x3
    coef = Lasso(0.01).fit(X, y).coef_
    shrunk = np.linalg.solve(np.cov(X[:, 1:].T, bias=True), [0.01, 0.01])
    np.testing.assert_allclose(coef, np.r_[0, [3, 1] - shrunk], rtol=1e-10)
    assert Oracle(X, y).gap(0.01, coef) <= TOL


def test_one_of_two_identical_columns_is_kept():
    X, y = correlated(100, 6)
    coef = Lasso(0.01).fit(np.hstack([X, X]), y).coef_.reshape(2, 6)
    np.testing.assert_allclose(coef.sum(axis=0), Lasso(0.01).fit(X, y).coef_, atol=1e-12)
    assert not (coef != 0).all(axis=0).any()


def test_nearly_empty_wide_sparse_matrix_needs_little_memory():
    import tracemalloc

    X, y = scattered(100, 30_000, 100)
    Lasso(0.002).fit(X.tocsc(), y)
    tracemalloc.start()
    coef = Lasso(0.002).fit(X.tocsc(), y).coef_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6 and coef.any() and Oracle(X, y).gap(0.002, coef) <= TOL


@pytest.mark.parametrize("shape", SHAPES)
def test_l1_ratio_of_zero_is_ridge(shape):
    X, y = correlated(*SHAPES[shape])
    Z, z = X - X.mean(axis=0), y - y.mean()

    def ridge(alpha):
        return np.linalg.solve(Z.T @ Z + len(y) * alpha * np.eye(X.shape[1]), Z.T @ z)

    np.testing.assert_allclose(ElasticNet(0.3, l1_ratio=0).fit(X, y).coef_, ridge(0.3), atol=1e-10)
    search = ElasticNetCV(l1_ratio=0, alphas=30).fit(X, y)
    np.testing.assert_allclose(search.coef_, ridge(search.alpha_), atol=1e-5)
    assert search.alphas_[-1] < search.alpha_ < search.alphas_[0]


def test_alpha_of_zero_is_the_shortest_least_squares_solution():
    X, y = correlated(20, 30)
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]
    np.testing.assert_allclose(Lasso(0).fit(X, y).coef_, expected, atol=1e-9)
    X, y = correlated(60, 8)
    bounded = Lasso(0, lower=-0.2, upper=0.3).fit(X, y).coef_
    np.testing.assert_allclose(bounded, Oracle(X, y, lower=-0.2, upper=0.3).by_cvxpy(0), atol=1e-6)


@pytest.mark.parametrize("alpha", [1e-2, 1e-6])
def test_powers_of_the_year_against_exact_arithmetic(alpha):
    t = np.arange(1990.0, 2026)
    X, y = np.column_stack([t, t**2, t**3]), (t - 2008) ** 3 + np.cos(t)
    model = Lasso(alpha).fit(X, y)
    with mpmath.workdps(60):
        centre = mpmath.eye(36) - mpmath.ones(36) / 36
        Z, z = centre * mpmath.matrix(X), centre * mpmath.matrix(y)

        def objective(w):
            return mpmath.norm(z - Z * w) ** 2 / 72 + alpha * mpmath.norm(w, 1)

        # Optimal, because it has the signs that it assumes.
        best = mpmath.lu_solve(Z.T * Z, Z.T * z - 36 * alpha * mpmath.matrix([1, -1, 1]))
        assert list(map(mpmath.sign, best)) == [1, -1, 1]
        least, reached = objective(best), objective(mpmath.matrix(model.coef_))
        assert reached - least <= TOL * least
    assert model.certificate_.objective == pytest.approx(float(least), rel=TOL)
    assert model.certificate_.gap <= TOL


@pytest.mark.parametrize("shape", SHAPES)
def test_nearly_exact_fit_is_certified(shape):
    X, _ = correlated(*SHAPES[shape])
    y = X[:, :3] @ [1e4, -2e4, 5e3]
    model, oracle = Lasso(1e-5).fit(X, y), Oracle(X, y)
    assert model.certificate_.gap <= TOL and oracle.gap(1e-5, model.coef_) <= TOL
    assert model.certificate_.objective == pytest.approx(oracle.objective(1e-5, model.coef_), TOL)


@pytest.mark.parametrize("shape", [(200, 80), (40, 600)])
def test_a_fit_cut_short_warns_and_does_not_understate_its_gap(shape):
    X, y = correlated(*shape, 0.99)
    with pytest.warns(ConvergenceWarning, match="gap of .* against tol=1e-08. Raise max_iter"):
        model = Lasso(0.002, max_iter=1).fit(X, y)
    oracle = Oracle(X, y)
    reached = oracle.objective(0.002, model.coef_)
    least = oracle.objective(0.002, Lasso(0.002).fit(X, y).coef_)
    assert model.n_iter_ == 1 and not model.certificate_.converged
    assert model.certificate_.gap >= (reached - least) / reached > TOL


@pytest.mark.parametrize("shape", SHAPES)
def test_tol_of_zero_stops_quietly_at_rounding(shape):
    certificate = Lasso(0.02, tol=0).fit(*correlated(*SHAPES[shape])).certificate_
    assert certificate.converged and certificate.gap < 1e-11
