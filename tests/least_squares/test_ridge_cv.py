import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
from support import exact_ridge, in_batches

import marginfit as mf

ALPHAS = np.array([30, 1e-3, 0.3, 3, 1e3])


def problem(n_rows, n_columns, n_targets=None):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((n_rows, n_columns)) + 1
    Y = X[:, :3] @ rng.standard_normal((3, n_targets or 1))
    Y += rng.standard_normal(Y.shape) * np.arange(1, Y.shape[1] + 1)
    return X, Y if n_targets else Y[:, 0], rng.uniform(0.5, 2, n_rows)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_columns", [4, 20, 60])
@pytest.mark.parametrize("scale", [1, 1e9])
def test_leave_one_out_equals_refitting(scale, n_columns, convert, fit_intercept):
    X, y, weight = problem(7, n_columns)
    X[:, 1] *= scale
    weight[2] = 0
    model = mf.RidgeCV(ALPHAS[:3], fit_intercept=fit_intercept, scoring="r2", store_cv_results=True)
    model.fit(convert(X), y, weight)
    for row, index in [(0, 0), (2, 1), (5, 1), (6, 2)]:
        others = weight * (np.arange(7) != row)
        coef, intercept = exact_ridge(X, y, ALPHAS[index], others, fit_intercept)
        assert model.cv_results_[row, index] == pytest.approx(X[row] @ coef + intercept, rel=1e-6)


@pytest.mark.parametrize("n_columns", [6, 7, 12])
def test_leave_one_out_where_a_slight_penalty_fits_every_row(n_columns):
    X, y, _ = problem(7, n_columns)
    model = mf.RidgeCV([1e-13], scoring="r2", store_cv_results=True).fit(X, y)
    coef, intercept = exact_ridge(X[1:], y[1:], 1e-13, np.ones(6), True)
    assert model.cv_results_[0, 0] == pytest.approx(X[0] @ coef + intercept, rel=1e-9)


@pytest.mark.parametrize("shape", [(80, 6), (20, 70)])
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
@pytest.mark.parametrize(("n_targets", "each"), [(None, False), (3, False), (3, True), (140, True)])
def test_leave_one_out_equals_scikit_learn(shape, scoring, n_targets, each):
    X, y, weight = problem(*shape, n_targets)
    settings = {"scoring": scoring, "store_cv_results": True, "alpha_per_target": each}
    alphas = ALPHAS[:2] if n_targets == 140 else ALPHAS
    ours = mf.RidgeCV(alphas, **settings).fit(X, y, weight)
    theirs = linear_model.RidgeCV(alphas, **settings).fit(X, y, weight)
    for name in ("alpha_", "best_score_", "coef_", "intercept_", "cv_results_"):
        assert_allclose(
            getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-7, strict=True
        )


@pytest.mark.parametrize("shape", [(63, 6), (24, 70)])
@pytest.mark.parametrize(
    ("cv", "scoring"),
    [
        (4, None),
        (KFold(3, shuffle=True, random_state=0), "neg_mean_squared_error"),
        (ShuffleSplit(3, test_size=0.3, random_state=0), "neg_root_mean_squared_error"),
        (TimeSeriesSplit(3), "r2"),
        (GroupKFold(3), "neg_mean_absolute_error"),
    ],
)
def test_folds_equal_a_grid_search(shape, cv, scoring):
    X, y, weight = problem(*shape)
    groups = np.arange(len(y)) % 7 if isinstance(cv, GroupKFold) else None
    ours = mf.RidgeCV(ALPHAS, cv=cv, scoring=scoring).fit(X, y, weight, groups)
    grid = GridSearchCV(linear_model.Ridge(), {"alpha": ALPHAS}, cv=cv, scoring=scoring)
    grid.fit(X, y, sample_weight=weight, groups=groups)
    assert_allclose(ours.cv_scores_, grid.cv_results_["mean_test_score"], rtol=1e-8)
    assert_allclose(ours.coef_, grid.best_estimator_.coef_, atol=1e-9)


@pytest.mark.parametrize(("cv", "least"), [(None, 1e-6), (5, 1e-6), (5, 0.0)])
def test_batches_equal_one_array_on_ill_conditioned_columns(cv, least):
    X, y, weight = problem(30_000, 8)
    X[:, 4] = X[:, 5] + 1e-6 * X[:, 4]
    whole = mf.RidgeCV([least, 1, 100], cv=cv).fit(X, y, weight)
    batched = mf.RidgeCV([least, 1, 100], cv=cv).fit(in_batches(X, y, weight))
    assert_allclose(batched.cv_scores_, whole.cv_scores_, rtol=1e-9)
    assert_allclose(batched.coef_, whole.coef_, rtol=1e-8)
