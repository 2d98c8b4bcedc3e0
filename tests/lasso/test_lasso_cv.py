"""Cross-validation, against one fit for each fold and alpha."""

import numpy as np
import pytest
import sklearn
from lasso_oracle import Oracle, correlated
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
from support import in_batches

import marginfit
from marginfit import ElasticNetCV, InputError, Lasso, LassoCV

both_shapes = pytest.mark.parametrize("shape", [(91, 12), (41, 150)], ids=["tall", "wide"])
SPLITTERS = [KFold(3), KFold(3, shuffle=True, random_state=0), TimeSeriesSplit(3)]
SPLITTERS.append(ShuffleSplit(3, test_size=0.3, random_state=0))


@both_shapes
@pytest.mark.parametrize("cv", SPLITTERS, ids=["k-fold", "shuffled", "time series", "random"])
@pytest.mark.parametrize("options", [{"standardize": True}, {"relax": True}, {"positive": True}])
def test_folds_equal_separate_fits(shape, cv, options):
    X, y = correlated(*shape)
    X[:, 2] *= np.geomspace(1, 50, len(y))  # Each fold learns a different scale.
    weight = np.resize([1, 2, 0.5, 0], len(y))
    search = LassoCV(alphas=[0.1, 0.3, 1], cv=cv, **options).fit(sparse.csr_array(X), y, weight)
    kept = []
    for fold, (train, test) in enumerate(cv.split(X)):
        for point, alpha in enumerate(search.alphas_):
            model = Lasso(alpha, **options).fit(X[train], y[train], weight[train])
            error = np.average((y[test] - model.predict(X[test])) ** 2, weights=weight[test])
            assert search.mse_path_[point, fold] == pytest.approx(error)
            kept += [model.coef_ != 0] * int(alpha == search.alpha_)
    np.testing.assert_array_equal(search.selection_frequency_, np.mean(kept, axis=0))
    final = Lasso(search.alpha_, **options).fit(X, y, weight)
    np.testing.assert_allclose(search.predict(X), final.predict(X), atol=1e-9)


@both_shapes
@pytest.mark.parametrize("l1_ratio", [0.8, [0.3, 1.0]])
@pytest.mark.parametrize("alphas", [6, [0.05, 0.5]])
def test_agrees_with_scikit_learn(shape, l1_ratio, alphas):
    X, y = correlated(*shape)
    options = {"l1_ratio": l1_ratio, "alphas": alphas, "eps": 0.03}
    ours = ElasticNetCV(**options).fit(X, y)
    theirs = linear_model.ElasticNetCV(tol=1e-12, max_iter=10**5, **options).fit(X, y)
    for name in ("alpha_", "l1_ratio_", "alphas_", "mse_path_", "coef_", "intercept_"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), 1e-4, 1e-4, strict=True
        )


@both_shapes
def test_one_standard_error_rule_and_path(shape):
    X, y = correlated(*shape)
    search = LassoCV(rule="1se", eps=0.01).fit(X, y)
    mean, error = search.mse_path_.mean(axis=1), search.mse_path_.std(axis=1, ddof=1) / np.sqrt(5)
    limit = (mean + error)[mean.argmin()]
    assert search.alpha_ == search.alpha_1se_ == search.alphas_[mean <= limit].max()
    assert search.alpha_ > search.alpha_min_ == search.alphas_[mean.argmin()]
    np.testing.assert_allclose(search.cv_se_, error)
    path = search.path_
    assert Oracle(X, y).worst_gap(path.alphas, path.coef.T) <= 1e-8
    np.testing.assert_allclose(path.intercepts, y.mean() - path.coef @ X.mean(axis=0), atol=1e-12)
    np.testing.assert_array_equal(search.coef_, path.coef[path.alphas == search.alpha_][0])


@pytest.mark.parametrize("shape", [(91, 12), (41, 1100)], ids=["tall", "wide"])
def test_batches_are_one_array(shape):
    X, y = correlated(*shape)
    batched, whole = (LassoCV(alphas=10).fit(*rows) for rows in ([in_batches(X, y)], [X, y]))
    np.testing.assert_allclose(batched.mse_path_, whole.mse_path_)
    np.testing.assert_allclose(batched.coef_, whole.coef_, atol=1e-9)


def test_tall_batches_are_read_once():
    design = in_batches(*correlated(200, 10))
    passes, batches = [], design.batches
    design.batches = lambda: passes.append(1) or batches()
    ElasticNetCV(l1_ratio=[0.5, 1], standardize=True).fit(design)
    assert len(passes) == 1


@both_shapes
def test_a_column_constant_in_one_training_set_is_not_blown_up(shape):
    X, y = correlated(*shape)
    X[3:, 0] = 0.1
    search = LassoCV(standardize=True, alphas=10).fit(X, y)
    assert search.mse_path_.max() < 10 * y.var() and search.selection_frequency_[0] < 1


def test_groups_reach_the_splitter():
    X, y = correlated(60, 5)
    groups = np.arange(60) % 7
    expected = LassoCV(cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y).mse_path_
    for routing in (False, True):
        with sklearn.config_context(enable_metadata_routing=routing):
            search = LassoCV(cv=GroupKFold(3)).fit(X, y, groups=groups)
        np.testing.assert_array_equal(search.mse_path_, expected)


def test_survives_a_model_file(tmp_path):
    X, y = correlated(60, 5)
    search = LassoCV(penalty_factor=np.arange(5.0)).fit(X, y)
    marginfit.save(search, tmp_path / "model.mfit")
    loaded = marginfit.load(tmp_path / "model.mfit")
    np.testing.assert_array_equal(loaded.predict(X), search.predict(X))
    np.testing.assert_array_equal(loaded.path_.coef, search.path_.coef)


@both_shapes
def test_a_fold_without_weight_is_refused(shape):
    X, y = correlated(*shape)
    with pytest.raises(InputError, match="Split 0 has no rows of positive weight"):
        LassoCV().fit(X, y, np.arange(len(y)) > len(y) / 4)


@pytest.mark.parametrize(
    "options", [{"rule": "2se"}, {"alphas": []}, {"alphas": [-1]}, {"eps": 0}, {"l1_ratio": []}]
)
def test_bad_settings_are_named(options):
    with pytest.raises(InputError, match=f"'{next(iter(options))}' parameter"):
        ElasticNetCV(**options).fit(*correlated(10, 3))
