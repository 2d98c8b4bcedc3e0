"""The estimators' interface: attributes, classes, errors, warm starts and the search over C."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.utils.estimator_checks import check_estimator
from support import in_batches

import marginfit as mf
from marginfit import InputError, LinearSVC, LinearSVCCV, LinearSVR, LinearSVRCV

X, y = load_iris(return_X_y=True)
WEIGHT = np.random.default_rng(0).integers(1, 4, len(y))


@pytest.mark.parametrize(
    "model",
    [LinearSVC(), LinearSVR(tol=1e-12), LinearSVCCV(Cs=2), LinearSVRCV(Cs=[0.1, 1], tol=1e-12)],
    ids=repr,
)
def test_scikit_learn_checks(model):
    check_estimator(model, on_skip=None)


def test_classes_are_fitted_one_against_the_rest():
    names = np.array(["c", "a", "b"])[y]
    model = LinearSVC(loss="hinge").fit(X, names)
    for k, name in enumerate("abc"):
        alone = LinearSVC(loss="hinge").fit(X, names == name)
        np.testing.assert_array_equal(model.coef_[k], alone.coef_[0])
        np.testing.assert_allclose(
            model.slack(X, names)[:, k], alone.slack(X, names == name), atol=1e-12
        )
        assert model.margin_[k] == alone.margin_
    np.testing.assert_allclose(model.dual_coef_ @ X[model.support_], model.coef_, atol=1e-3)


def test_balanced_weights_count_repeats():
    weighted = LinearSVC(class_weight="balanced").fit(X, y, WEIGHT)
    repeated = LinearSVC(class_weight="balanced").fit(X.repeat(WEIGHT, 0), y.repeat(WEIGHT))
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, atol=1e-8)


def test_a_class_without_weight_is_left_out():
    model = LinearSVC().fit(X, y, y > 0)
    assert model.classes_.tolist() == [1, 2]
    np.testing.assert_allclose(model.coef_, LinearSVC().fit(X[50:], y[50:]).coef_, atol=1e-8)


def test_regression_slack_and_a_constant_target():
    model = LinearSVR(epsilon=0.2).fit(X, y)
    expected = np.maximum(abs(y - model.predict(X)) - 0.2, 0)
    np.testing.assert_allclose(model.slack(X, y), expected)
    np.testing.assert_allclose(LinearSVR().fit(X, np.full(150, 0.1)).predict(X), 0.1)
    assert len(LinearSVR(epsilon=5.0).fit(X, y).support_) == 0


@pytest.mark.parametrize("settings", [{}, {"loss": "hinge"}, {"penalty": "l1"}], ids=str)
def test_warm_start(settings):
    model = LinearSVC(warm_start=True, **settings).fit(X[50:], y[50:])
    assert model.fit(X[50:], y[50:]).n_iter_ <= 1
    for C, rows in [(30.0, slice(50, None)), (0.1, slice(100)), (1.0, slice(None))]:
        warm = model.set_params(C=C).fit(X[rows], y[rows]).certificate_
        cold = LinearSVC(C=C, **settings).fit(X[rows], y[rows]).certificate_
        assert warm.objective == pytest.approx(cold.objective, rel=1e-6)


def test_an_early_stop_warns_with_an_honest_gap():
    best = LinearSVC(loss="hinge").fit(X[50:], y[50:]).certificate_.objective
    with pytest.warns(ConvergenceWarning, match="tol=1e-06. Raise max_iter"):
        early = LinearSVC(loss="hinge", max_iter=3).fit(X[50:], y[50:]).certificate_
    assert early.gap >= 1 - best / early.objective > 0


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearSVC(C=0), "'C'"),
        (LinearSVR(C=np.inf), "'C'"),
        (LinearSVR(epsilon=-1), "'epsilon'"),
        (LinearSVC(penalty="l1", loss="hinge"), "not supported"),
        (LinearSVC(penalty="l1", C=np.inf), "hard margin"),
        (LinearSVC(multi_class="ovo"), "'multi_class'"),
        (LinearSVC(multi_class="crammer_singer", C=np.inf), "'C'"),
        (LinearSVCCV(Cs=[]), "'Cs'"),
    ],
)
def test_bad_settings(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(X, y)


@pytest.mark.parametrize("model", [LinearSVC(), LinearSVC(penalty="l1"), LinearSVRCV()], ids=repr)
def test_a_missing_value_is_named(model):
    broken = X.copy()
    broken[77, 2] = np.nan
    with pytest.raises(InputError, match=r"'x2', contains NaN in row 77"):
        model.fit(broken, y)


def test_slack_refuses_unknown_labels():
    with pytest.raises(InputError, match=r"labels \[3\]"):
        LinearSVC().fit(X, y).slack(X, y + 1)


@pytest.mark.parametrize(
    ("settings", "extras"),
    [
        ({}, {}),
        ({"scoring": "f1_macro", "cv": 3}, {"sample_weight": WEIGHT}),
        ({"cv": GroupKFold(3)}, {"groups": np.arange(150) % 7}),
    ],
)
def test_the_search_matches_grid_search(settings, extras):
    Cs = [10.0, 0.001, 0.1]
    ours = LinearSVCCV(Cs=Cs, class_weight="balanced", **settings).fit(X, y, **extras)
    grid = GridSearchCV(LinearSVC(class_weight="balanced"), {"C": Cs}, **settings)
    grid.fit(X, y, **extras)
    assert list(ours.cv_results_) == list(grid.cv_results_)
    for key in ("param_C", "split1_test_score", "std_test_score", "rank_test_score"):
        np.testing.assert_allclose(ours.cv_results_[key], grid.cv_results_[key], atol=1e-12)
    assert grid.best_params_ == {"C": ours.C_}
    np.testing.assert_allclose(ours.coef_, grid.best_estimator_.coef_)


def test_the_regression_search_matches_grid_search():
    table, target = load_diabetes(return_X_y=True)
    ours = LinearSVRCV(Cs=4, cv=TimeSeriesSplit(3)).fit(table, target)
    grid = GridSearchCV(LinearSVR(), {"C": ours.Cs_}, cv=TimeSeriesSplit(3)).fit(table, target)
    key = "mean_test_score"
    np.testing.assert_allclose(ours.cv_results_[key], grid.cv_results_[key], atol=1e-3)
    assert ours.best_score_ > 0.4


def test_a_missing_hard_margin_scores_nan():
    with pytest.warns(FitFailedWarning, match="not separable"):
        model = LinearSVCCV(Cs=[np.inf, 1.0]).fit(X, y)
    assert model.C_ == 1.0
    assert np.isnan(model.cv_results_["mean_test_score"][0])


def test_the_search_refuses_a_stream():
    with pytest.raises(InputError, match="needs the rows in memory"):
        LinearSVCCV().fit(in_batches(X, y))


def test_a_model_file_keeps_the_geometry(tmp_path):
    model = LinearSVCCV(Cs=2).fit(X, y)
    mf.save(model, tmp_path / "model.mfit")
    loaded = mf.load(tmp_path / "model.mfit")
    np.testing.assert_array_equal(loaded.dual_coef_, model.dual_coef_)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_sparse_slopes_predict_and_resume():
    model = LinearSVC(penalty="l1", C=0.05, warm_start=True).fit(X, y)
    scores, margin = model.decision_function(X), model.margin_
    assert model.sparsify().coef_.nnz < 12
    np.testing.assert_allclose(model.decision_function(X), scores)
    np.testing.assert_array_equal(model.margin_, margin)
    assert model.fit(X, y).n_iter_ == 0
