"""Paths for several targets, against scikit-learn and a duality gap recomputed from the rows."""

import numpy as np
import pytest
from lasso_oracle import correlated
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from support import in_batches

from marginfit import InputError, enet_path, lasso_path

pytestmark = pytest.mark.filterwarnings("error")


def problem(n_rows, n_columns, n_targets=3):
    X, rng = correlated(n_rows, n_columns)[0], np.random.default_rng(1)
    Y = X[:, :5] @ rng.standard_normal((5, n_targets)) + rng.standard_normal((n_rows, n_targets))
    return X, Y


def relative_gap(X, Y, W, alpha, l1_ratio):
    """At the rescaled residual, with the ridge term written as extra rows."""
    l1, l2, R = len(X) * alpha * l1_ratio, len(X) * alpha * (1 - l1_ratio), Y - X @ W.T
    t = min(1, l1 / np.linalg.norm(R.T @ X - l2 * W, axis=0).max())
    squares = (R**2).sum() + l2 * (W**2).sum()
    primal = squares / 2 + l1 * np.linalg.norm(W, axis=0).sum()
    return (primal - t * (R * Y).sum() + t * t * squares / 2) / primal


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_matches_scikit_learn(l1_ratio):
    X, Y = problem(60, 12)
    options = {"eps": 0.01, "l1_ratio": l1_ratio, "tol": 1e-13}
    ours, theirs = enet_path(X, Y, **options), linear_model.enet_path(X, Y, **options)
    assert_allclose(ours[0], theirs[0], strict=True)
    assert_allclose(ours[1], theirs[1], atol=1e-6, strict=True)
    assert not ours[1][:, :, 0].any()


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(120, 15), (30, 160, 14)])
@pytest.mark.parametrize("flaw", ["none", "copies", "near copies", "scales"])
def test_every_point_is_within_tol(flaw, shape, convert, l1_ratio):
    X, Y = problem(*shape)
    X[:, -1] = 0
    if flaw == "scales":
        X *= np.geomspace(100, 0.1, X.shape[1])
    elif flaw != "none":
        X[:, 5:10] = X[:, :5] + (flaw != "copies") * 1e-2 * X[:, 5:10]
    alphas, coefs, _ = enet_path(convert(X), Y, l1_ratio=l1_ratio, alphas=12)
    # With a ridge, this dual point is looser than the solver's by a square root.
    limit = 1.01e-8 if l1_ratio == 1 else 1e-3
    for alpha, W in zip(alphas, np.moveaxis(coefs, -1, 0), strict=True):
        assert relative_gap(X, Y, W, alpha, l1_ratio) < limit


def test_intercept_weights_scaling_batches_and_a_start():
    X, Y = problem(50, 8)
    weight = np.arange(50) % 3
    Z, Y_repeated = X.repeat(weight, axis=0), Y.repeat(weight, axis=0)
    spread, shared = Z.std(axis=0), {"alphas": [0.5, 0.05, 0.0], "tol": 1e-13}
    plain = lasso_path((Z - Z.mean(axis=0)) / spread, Y_repeated - Y_repeated.mean(0), **shared)[1]
    shared |= {"fit_intercept": True, "standardize": True}
    for coefs in (
        lasso_path(X + 1e3, Y, sample_weight=weight, coef_init=np.ones((3, 8)), **shared)[1],
        lasso_path(in_batches(X, Y, weight * 1.0), **shared)[1],
    ):
        assert_allclose(coefs * spread[:, None], plain, atol=1e-9)


def test_too_few_rounds_warn_and_single_target_options_are_refused():
    X, Y = problem(30, 400)
    with pytest.warns(ConvergenceWarning, match="after 1 iterations"):
        lasso_path(X, Y, alphas=[1e-3], max_iter=1)
    with pytest.raises(InputError, match="positive is not allowed with several"):
        lasso_path(X, Y, positive=True)
