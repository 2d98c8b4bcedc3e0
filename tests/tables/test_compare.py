import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from marginfit import InputError, compare
from marginfit.workflow.comparison_result import ModelScores, best_and_simplest
from marginfit.workflow.splits import FoldKeys, bounded_sample, make_splits


def scores_of(comparison, name):
    return next(each for each in comparison.results if each.name == name)


def test_a_linear_truth_gets_least_squares_fitted_on_all_rows(houses):
    comparison = compare(houses[:150], "price")
    assert len(comparison.results) == 9
    assert comparison.recommended == comparison.model.model == "ols"
    assert comparison.model.n_rows == 150


def test_a_curved_truth_gets_a_curved_model(houses):
    curved = houses.assign(price=houses.price + 0.1 * (houses.area - 120) ** 2)
    comparison = compare(curved, "price", models="ols,polynomial")
    assert comparison.recommended == "polynomial"
    assert comparison.model.settings["degree"] == 2


def test_a_degree_that_no_model_would_take_is_refused(houses):
    with pytest.raises(InputError, match="--degree is that of the model polynomial"):
        compare(houses, "price", models="ols", degree=3)


def test_each_fold_learns_its_own_imputation(houses):
    houses.loc[::4, "area"] = np.nan
    comparison = compare(houses, "price", features="area", models="ols", refit=False)
    errors = []
    for train, test in make_splits(FoldKeys(300), seed=0):
        X = np.column_stack([houses.area.fillna(houses.area[train].mean()), houses.area.isna()])
        fit = LinearRegression().fit(X[train], houses.price[train])
        errors.append(np.sqrt(np.mean((fit.predict(X[test]) - houses.price[test]) ** 2)))
    assert_allclose(scores_of(comparison, "ols").folds["rmse"], errors)


def test_held_out_rows_reach_neither_encoding_nor_tuning(houses, monkeypatch):
    from marginfit.workflow import cross_validation

    def first_fold_models(frame):
        seen, original = [], cross_validation.Predictor
        with monkeypatch.context() as patch:
            patch.setattr(cross_validation, "Predictor", lambda *a: seen.append(a) or original(*a))
            compare(frame, "price", models="lasso,linear-svm", folds=2, refit=False)
        return [(encoding, estimator.coef_.tolist()) for encoding, estimator, *_ in seen[1:3]]

    test = make_splits(FoldKeys(300), seed=0, n_folds=2)[0][1]
    altered = houses.copy()
    altered.loc[test, "price"] *= -3
    altered.loc[test, "area"] += 1000
    altered.loc[test[:9], "town"] = "Dover"
    assert first_fold_models(altered) == first_fold_models(houses)


@pytest.mark.parametrize("metric", ["rmse", "mae", "r2"])
def test_a_shuffled_amount_gets_the_baseline(houses, metric):
    rng = np.random.default_rng(3)
    shuffled = houses.assign(price=rng.permutation(np.exp(houses.price / 60)))
    comparison = compare(shuffled, "price", metric=metric, models="ols,lasso,linear-svm")
    assert comparison.recommended == "baseline"
    assert np.ptp(comparison.model.predict(houses)) == 0


@pytest.mark.parametrize(
    ("seed", "metric"), [(0, "accuracy"), (1, "balanced_accuracy"), (2, "auc")]
)
def test_shuffled_classes_get_the_baseline(patients, seed, metric):
    shuffled = patients[:150].assign(cured=np.random.default_rng(seed).permutation(150) % 2)
    assert compare(shuffled, "cured", metric=metric).recommended == "baseline"


def test_groups_stop_a_model_from_recognising_its_subjects():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(30), 6)
    X = rng.normal(size=(30, 4))[subject] + rng.normal(0, 0.01, (180, 4))
    frame = pd.DataFrame(X).assign(subject=subject, y=rng.normal(size=30)[subject])
    settings = {"models": "svm", "refit": False}
    assert compare(frame, "y", drop="subject", **settings).recommended == "svm"
    assert compare(frame, "y", group="subject", **settings).recommended == "baseline"


def test_folds_are_stratified_grouped_or_ordered():
    rng = np.random.default_rng(0)
    classes = np.repeat([0, 1], [90, 10])
    assert [classes[test].sum() for _, test in make_splits(FoldKeys(100, classes), 0)] == [2] * 5
    groups = np.arange(100) // 2
    for train, test in make_splits(FoldKeys(100, classes, groups), 0):
        assert not set(groups[train]) & set(groups[test]) and classes[test].sum() == 2
    times = rng.integers(12, size=100).astype(float)
    splits = make_splits(FoldKeys(100, times=times), 0)
    assert len(splits) == 5 and all(times[a].max() < times[b].min() for a, b in splits)


def test_a_tuning_sample_is_bounded_and_keeps_rare_classes():
    classes = np.repeat([0, 1, 2], [6000, 3992, 8])
    rows = bounded_sample(FoldKeys(10_000, classes), 200, 0)
    assert_allclose(np.bincount(classes[rows]), [115, 77, 8], atol=1)
    assert len(set(rows)) == 200


def test_the_simplest_within_one_standard_error_is_recommended():
    def results(middle):
        folds = {"a": [9.0, 9.0], "b": [middle, middle], "c": [1.0, 3.0]}
        return [ModelScores(name, {"rmse": scores}, 0.0) for name, scores in folds.items()]

    assert best_and_simplest(results(2.9), "rmse") == ("c", "b")
    assert best_and_simplest(results(3.1), "rmse") == ("c", "c")


def test_wide_data_skips_what_does_not_suit_it():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40, 60)))
    comparison = compare(frame.assign(y=3 * frame[0] + rng.normal(0, 0.3, 40)), "y", folds=3)
    assert comparison.recommended == "lasso" and "0" in comparison.model.to_dict()["kept"]
    assert sum(note.startswith("Did not try") for note in comparison.notes) == 2


@pytest.mark.parametrize(
    "options",
    [{"metric": "rmse"}, {"models": "ridge"}, {"folds": 1}, {"folds": 300}, {"cov": "HC0"}],
)
def test_mistaken_options(patients, options):
    with pytest.raises(InputError):
        compare(patients, "cured", **options)
