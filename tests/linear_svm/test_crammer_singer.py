"""The machine that fits all classes at once."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from support import in_batches

from marginfit import InputError, LinearSVC


def machine(**settings):
    return LinearSVC(multi_class="crammer_singer", **settings)


def true_gap(model, X, y, weight):
    """The relative gap from public attributes, after checking that the dual point is feasible."""
    rows, beta = model.support_, model.dual_coef_
    own = model.classes_[:, None] == y[rows]
    assert (beta[~own] <= 0).all()
    assert (beta.max(axis=0) <= model.C * weight[rows] * (1 + 1e-12)).all()
    assert abs(beta.sum(axis=0)).max() <= 1e-12 * beta.max()
    assert not model.fit_intercept or abs(beta.sum(axis=1)).max() <= 1e-10 * abs(beta).sum()
    primal = np.sum(model.coef_**2) / 2 + model.C * weight @ model.slack(X, y)
    assert model.certificate_.objective == pytest.approx(primal, rel=1e-7)
    return 1 - (beta[own].sum() - np.sum((beta @ X[rows]) ** 2) / 2) / primal


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("C", "fit_intercept"), [(0.02, True), (30.0, True), (1.0, False)])
def test_small_problems_match_cvxpy(n_classes, C, fit_intercept):
    cp = pytest.importorskip("cvxpy")
    rng = np.random.default_rng(0)
    X, weight = rng.standard_normal((60, 4)) + 1, rng.integers(0, 4, 60) * 1.0
    y = (X + rng.standard_normal(X.shape))[:, :n_classes].argmax(axis=1)
    W, b, own = cp.Variable((4, n_classes)), cp.Variable((1, n_classes)), np.eye(n_classes)[y]
    scores = X @ W + np.full((60, 1), float(fit_intercept)) @ b
    slack = cp.max(scores + 1 - own, axis=1) - cp.sum(cp.multiply(own, scores), axis=1)
    cp.Problem(cp.Minimize(cp.sum_squares(W) / 2 + C * weight @ slack)).solve(cp.CLARABEL)
    expected = W.value.T if n_classes > 2 else np.diff(W.value).T
    model = machine(C=C, fit_intercept=fit_intercept, tol=1e-9).fit(X, y, weight)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-3)


@pytest.mark.parametrize("load", [load_iris, load_wine])
@pytest.mark.parametrize("C", [1e-3, 1.0, 1e3])
def test_raw_columns(load, C):
    X, y = load(return_X_y=True)
    X[:, 0] += 1e4
    assert true_gap(machine(C=C).fit(X, y), X, y, np.ones(len(y))) <= 1e-6


@pytest.mark.parametrize("seed", range(8))
def test_degenerate_tables(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, (80, 4)) * 10.0 ** rng.integers(-2, 3, 4)
    X, y = np.c_[X, X[:, 0], np.full(80, 3.0)], rng.integers(0, 5, 80)
    assert true_gap(machine(C=10.0 ** (seed % 5 - 2)).fit(X, y), X, y, np.ones(80)) <= 1e-6


def test_wide_sparse_rows():
    rng = np.random.default_rng(0)
    X = sparse.random_array((200, 9000), density=0.002, format="csr", rng=rng)
    y, weight = rng.integers(0, 5, 200), rng.integers(0, 3, 200) * 1.0
    model = machine().fit(X, y, weight)
    assert true_gap(model, X, y, weight) <= 1e-6
    assert model.certificate_.solver == "dual coordinate descent"


def test_an_early_stop_warns_and_a_stream_is_refused():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        early = machine(max_iter=2).fit(X, y)
    assert true_gap(early, X, y, np.ones(150)) == pytest.approx(early.certificate_.gap)
    with pytest.raises(InputError, match="needs the rows in memory"):
        machine().fit(in_batches(X, y))
