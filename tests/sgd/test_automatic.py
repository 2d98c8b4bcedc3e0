"""The default schedule reaches the exact solvers' objective on raw data."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_diabetes, load_iris, load_svmlight_file
from sklearn.exceptions import ConvergenceWarning
from support import data_file, in_batches

import marginfit as mf

stored = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
batch_sizes = pytest.mark.parametrize("batch_size", [1, 32, None])
X, y = load_diabetes(return_X_y=True, scaled=False)


def ridge_excess(model, X, y, weight=None):
    share = np.full(len(y), 1 / len(y)) if weight is None else weight / weight.sum()
    rows = np.sqrt(share)[:, None] * (np.c_[X, y] - share @ np.c_[X, y])
    stacked = np.r_[rows, np.sqrt(model.alpha) * np.eye(X.shape[1], X.shape[1] + 1)]
    optimum = np.linalg.qr(stacked, mode="r")[-1, -1] ** 2
    reached = share @ (model.predict(X) - y) ** 2 + model.alpha * model.coef_ @ model.coef_
    return reached / optimum - 1


@stored
@pytest.mark.parametrize(
    ("name", "target"), [("california_housing", "median_house_value"), ("diamonds", "price")]
)
def test_raw_tables(store, name, target):
    frame = pd.read_parquet(data_file(f"regression/{name}.parquet")).dropna()
    X, y = pd.get_dummies(frame.drop(columns=target)).to_numpy(float), frame[target].to_numpy()
    assert ridge_excess(mf.SGDRegressor(random_state=0).fit(store(X), y), X, y) < 0.01


def test_hinge_on_a9a():
    X, y = load_svmlight_file(str(data_file("classification/a9a.svm.gz")))
    exact = mf.LinearSVC(loss="hinge", C=1e4 / len(y), tol=1e-3).fit(X, y).certificate_
    model = mf.SGDClassifier(random_state=0).fit(X, y)
    coef = model.coef_[0]
    reached = np.maximum(0, 1 - y * model.decision_function(X)).mean() + 5e-5 * coef @ coef
    assert model.certificate_.objective == pytest.approx(reached)
    assert reached < 1.02 * 1e-4 * exact.objective * (1 - exact.gap)


@stored
@batch_sizes
@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1.7e9, 1), (0, 1e-6)])
def test_one_raw_column(store, batch_size, shift, unit):
    rng = np.random.default_rng(0)
    x = rng.uniform(40, 200, (200, 1))
    y = unit * (12 * x[:, 0] + 300 + 20 * rng.standard_normal(200))
    model = mf.SGDRegressor(batch_size=batch_size, random_state=0).fit(store(x + shift), y)
    assert model.coef_[0] == pytest.approx(12 * unit, rel=0.01)
    assert ridge_excess(model, x + shift, y) < 0.01


@stored
@batch_sizes
def test_powers_of_the_year(store, batch_size):
    t = np.linspace(1990, 2025, 300)
    X, y = np.c_[t, t**2], (t - 2008) ** 2 + np.random.default_rng(0).standard_normal(300)
    model = mf.SGDRegressor(penalty=None, alpha=0, batch_size=batch_size, random_state=0)
    assert ridge_excess(model.fit(store(X), y), X, y) < 0.01


@batch_sizes
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive", "hinge", "log_loss"])
def test_other_losses_reach_the_convex_optimum(batch_size, fit_intercept, loss):
    w, b = cp.Variable(10), cp.Variable()
    scores, signs = X @ w + b * fit_intercept, np.where(y > 140, 1, -1)
    losses = {
        "huber": cp.huber(scores - y, 0.1) / 2,
        "epsilon_insensitive": cp.pos(cp.abs(scores - y) - 0.1),
        "hinge": cp.pos(1 - cp.multiply(signs, scores)),
        "log_loss": cp.logistic(-cp.multiply(signs, scores)),
    }[loss]
    objective = cp.sum(losses) / len(y) + 5e-4 * cp.sum_squares(w)
    optimum = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    kind, target = (
        (mf.SGDClassifier, signs) if loss in ("hinge", "log_loss") else (mf.SGDRegressor, y)
    )
    model = kind(
        loss, alpha=1e-3, batch_size=batch_size, fit_intercept=fit_intercept, random_state=0
    )
    w.value, b.value = model.fit(X, target).coef_.ravel(), model.intercept_[0]
    assert model.certificate_.objective == pytest.approx(objective.value)
    assert objective.value < 1.01 * optimum
    assert fit_intercept or model.intercept_[0] == 0


@stored
@batch_sizes
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_l1_gives_the_exact_zeros(store, batch_size, l1_ratio):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((3000, 40)) * (rng.random((3000, 40)) < 0.3)
    y = X[:, :4] @ [3, -2, 2, 1] + 5 + rng.standard_normal(3000)
    exact = mf.ElasticNet(0.1, l1_ratio=l1_ratio).fit(X, y)
    settings = {"penalty": "elasticnet", "alpha": 0.1, "l1_ratio": l1_ratio, "random_state": 0}
    model = mf.SGDRegressor(batch_size=batch_size, **settings).fit(store(X), y)
    np.testing.assert_array_equal(model.coef_ != 0, exact.coef_ != 0)
    assert model.certificate_.objective < 1.01 * exact.certificate_.objective
    online = mf.SGDRegressor(batch_size=batch_size, **settings)
    for rows in np.array_split(np.arange(3000), 100):
        online.partial_fit(store(X[rows]), y[rows])
    np.testing.assert_array_equal(online.coef_ != 0, exact.coef_ != 0)


@stored
@batch_sizes
def test_weighted_batches_sorted_by_the_target(store, batch_size):
    order = np.argsort(y)
    weight = np.random.default_rng(0).integers(4, size=len(y)) * 1e3
    design = in_batches(store(X[order]), y[order], weight)
    model = mf.SGDRegressor(batch_size=batch_size, random_state=0).fit(design)
    assert ridge_excess(model, X[order], y[order], weight) < 0.01


@stored
def test_one_raw_row_at_a_time(store):
    rng = np.random.default_rng(0)
    X = np.c_[rng.uniform(40, 200, 1500), 1.7e9 + 1e4 * rng.random(1500), rng.random(1500) < 0.1]
    y = X @ [12, 0.01, 300] + 20 * rng.standard_normal(1500)
    model = mf.SGDRegressor()
    for i in range(1500):
        model.partial_fit(store(X[i : i + 1]), y[i : i + 1])
    assert ridge_excess(model, X, y) < 0.05


@batch_sizes
def test_several_named_classes(batch_size, tmp_path):
    X, codes = load_iris(return_X_y=True)
    labels = np.array(["c", "a", "b"])[codes]
    settings = {"batch_size": batch_size, "random_state": 0, "class_weight": {"b": 2}}
    model = mf.SGDClassifier("log_loss", **settings).fit(X, labels)
    assert model.score(X, labels) > 0.94 and model.coef_.shape == (3, 4)
    mf.save(model.partial_fit(X, labels), tmp_path / "model.mfit")
    loaded = mf.load(tmp_path / "model.mfit").partial_fit(X, labels)
    np.testing.assert_array_equal(loaded.coef_, model.partial_fit(X, labels).coef_)
    assert mf.SGDClassifier(batch_size=batch_size).fit(in_batches(X, codes)).score(X, codes) > 0.9


@pytest.mark.parametrize("streamed", [False, True])
def test_early_stopping_keeps_the_best_epoch(streamed):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 180))
    y = X[:, 0] + rng.standard_normal(200)
    rows = (in_batches(X, y),) if streamed else (X, y)
    settings = {"learning_rate": "constant", "eta0": 1e-3, "early_stopping": True}
    model = mf.SGDRegressor(record_path=True, random_state=0, **settings).fit(*rows)
    best = model.history_.validation_loss.argmin()
    assert best < model.n_iter_ - 1 < 100
    np.testing.assert_array_equal(model.coef_, model.history_.coef[180 * (best + 1)])


def test_seeds_starts_and_limits():
    first, again, other = (
        mf.SGDRegressor(init="random", random_state=s).fit(X, y) for s in (0, 0, 1)
    )
    assert (first.coef_ == again.coef_).all() and (first.coef_ != other.coef_).all()
    assert ridge_excess(other, X, y) < 0.01
    before = first.certificate_.objective
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        first.set_params(warm_start=True, max_iter=1).fit(X, y)
    assert first.certificate_.objective <= before


@pytest.mark.parametrize("schedule", ["auto", "constant"])
@pytest.mark.parametrize("batch_size", [1, None])
def test_a_missing_value_is_named(schedule, batch_size):
    frame = pd.DataFrame({"a": [0.1, 0.2, 0.3], "b": [0.1, np.nan, 0.2]})
    for kind in (mf.SGDRegressor, mf.SGDClassifier):
        with pytest.raises(mf.InputError, match=r"'b'.*NaN in row 1"):
            kind(learning_rate=schedule, batch_size=batch_size).fit(frame, [0, 1, 1])


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 0},
        {"loss": "hinge"},
        {"learning_rate": "fast"},
        {"learning_rate": lambda t: -1},
        {"alpha": 0, "learning_rate": "optimal"},
        {"l1_ratio": None, "penalty": "elasticnet"},
        {"validation_fraction": 1e-5, "early_stopping": True},
    ],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(mf.InputError, match=next(iter(settings))):
        mf.SGDRegressor(**settings).fit(X, y)


def test_partial_fit_needs_to_know_the_classes():
    with pytest.raises(mf.InputError, match="classes must be passed"):
        mf.SGDClassifier().partial_fit(X, y > 140)
    with pytest.raises(mf.InputError, match="holds 2"):
        mf.SGDClassifier().partial_fit(X[:2], [0, 2], classes=[0, 1])


def test_a_fixed_number_of_epochs_keeps_making_progress():
    rng = np.random.default_rng(0)
    X = 0.3 * rng.standard_normal((300, 150)) + rng.standard_normal((300, 1))
    y = X[:, :5].sum(axis=1) + rng.standard_normal(300)
    model = mf.SGDRegressor(max_iter=1000, tol=None, random_state=0).fit(X, y)
    assert ridge_excess(model, X, y) < 0.01


def test_a_fit_that_is_still_falling_does_not_stop():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((1500, 120)) + rng.standard_normal((1500, 1))
        y = X @ rng.standard_normal(120) + 3 * rng.standard_normal(1500)
        loss = mf.SGDRegressor(n_iter_no_change=2, random_state=seed).fit(X, y).history_.loss
        assert loss[-2] - loss[-1] <= 1e-3 * loss[-1]
