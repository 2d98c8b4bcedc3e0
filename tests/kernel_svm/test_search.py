"""SVCCV and SVRCV score as GridSearchCV does."""

import numpy as np
import pytest
from kernel_svm.oracles import assert_certified, curved, kernel_matrix
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from marginfit import SVC, SVCCV, SVR, SVRCV

CS, GAMMAS = [10.0, 0.1, 1.0], [0.05, 0.5]


@pytest.mark.parametrize(
    ("n_rows", "n_classes", "chosen", "scoring"),
    [
        (100, 3, {}, None),
        (120, 3, {"probability": True}, "neg_log_loss"),
        (900, 2, {}, "roc_auc"),
        (2500, 3, {"class_weight": "balanced"}, "balanced_accuracy"),
        (500, 2, {"kernel": "poly", "class_weight": {0: 3.0}}, None),
        (500, None, {}, None),
        (100, None, {"kernel": "laplacian", "epsilon": 0.3}, "neg_mean_absolute_error"),
    ],
)
def test_scores_match_grid_search(n_rows, n_classes, chosen, scoring):
    X, y = curved(n_rows, n_classes=n_classes)
    weight = np.random.default_rng(0).integers(0, 3, n_rows).astype(float)
    plain, tuned = (SVR, SVRCV) if n_classes is None else (SVC, SVCCV)
    folds = {"cv": KFold(5), "scoring": scoring}
    model = tuned(Cs=CS, gammas=GAMMAS, tol=1e-7, **folds, **chosen).fit(X, y, weight)
    grid = GridSearchCV(plain(tol=1e-7, **chosen), {"C": CS, "gamma": GAMMAS}, **folds)
    grid.fit(X, y, sample_weight=weight)
    for key in ("split0_test_score", "mean_test_score"):
        np.testing.assert_allclose(model.cv_results_[key], grid.cv_results_[key], atol=1e-5)
    assert {"C": model.C_, "gamma": model.gamma_} == grid.best_params_
    np.testing.assert_array_equal(model.predict(X), grid.predict(X))


@pytest.mark.parametrize("kernel", ["linear", "precomputed", "callable"])
def test_kernels_without_gamma_search_only_C(kernel):
    X, y = curved(600)
    grid = GridSearchCV(SVC(kernel="linear", tol=1e-7), {"C": CS}, scoring="roc_auc").fit(X, y)
    kind = (lambda A, B: kernel_matrix("linear", A, B, 1)) if kernel == "callable" else kernel
    model = SVCCV(Cs=CS, kernel=kind, tol=1e-7, scoring="roc_auc")
    scores = model.fit(X @ X.T if kernel == "precomputed" else X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(scores, grid.cv_results_["mean_test_score"], atol=1e-4)


def test_default_grids_follow_the_units_of_the_data():
    X, y = curved(200, n_classes=None)
    plain, scaled = SVRCV().fit(X, y), SVRCV(epsilon=100.0).fit(X / 50, 1000 * y)
    assert plain.best_score_ > 0.8 and len(plain.cv_results_["params"]) == 25
    assert pytest.approx(1000 * plain.C_) == scaled.C_
    assert scaled.gamma_ == pytest.approx(2500 * plain.gamma_)
    assert_certified(plain, X, y)


def test_a_fold_may_lack_a_class():
    X, y = curved(120, n_classes=3)
    groups = np.where(y == 1, 0, np.arange(120) % 3)
    folds = {"cv": GroupKFold(3)}
    model = SVCCV(Cs=CS, gammas=GAMMAS, **folds).fit(X, y, groups=groups)
    grid = GridSearchCV(SVC(), {"C": CS, "gamma": GAMMAS}, **folds).fit(X, y, groups=groups)
    assert model.best_score_ == pytest.approx(grid.best_score_)


def test_a_missing_hard_margin_scores_nan():
    X, y = curved(200, 2)
    with pytest.warns(FitFailedWarning, match="not separable"):
        model = SVCCV(Cs=[1.0, np.inf], gammas=[0.5], kernel="poly").fit(X, y)
    assert model.C_ == 1.0 and np.isnan(model.cv_results_["mean_test_score"][1])


def test_searching_on_a_nystroem_map():
    X, y = curved(300)
    model = SVCCV(Cs=[1.0, 10.0], gammas=GAMMAS, n_components=60, cv=3).fit(X, y)
    exact = SVCCV(Cs=[1.0, 10.0], gammas=GAMMAS, cv=3).fit(X, y)
    assert model.best_score_ == pytest.approx(exact.best_score_, abs=0.03)
    assert len(model.support_) == 60
