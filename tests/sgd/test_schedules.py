"""Named schedules take exactly the textbook steps."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from support import in_batches

from marginfit import DivergenceError, InputError, SGDClassifier, SGDRegressor

rng = np.random.default_rng(0)
X = rng.standard_normal((60, 7)) * (rng.random((60, 7)) < 0.5) / 2
y = X @ [2, -1, 0, 0, 0, 0.5, 0] + 0.3 + 0.1 * rng.standard_normal(60)
weight = rng.uniform(0.5, 2, 60)
IN_ORDER = {"shuffle": False, "max_iter": 3, "tol": None}
stored = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])


def numpy_loop(schedule, alpha, size, weight):
    w, b, path = np.zeros(7), 0.0, [np.zeros(8)]
    for _ in range(3):
        for start in range(0, 60, size):
            rows, eta = slice(start, start + size), schedule(len(path))
            slopes = weight[rows] / weight.mean() * (X[rows] @ w + b - y[rows])
            w = w - eta * (slopes @ X[rows] / len(slopes) + alpha * w)
            b = b - eta * slopes.mean()
            path.append(np.append(w, b))
    return np.array(path)


@stored
@pytest.mark.parametrize("batch_size", [1, 7, None])
@pytest.mark.parametrize("alpha", [0.01, 4.0])  # The larger one makes the lazy scale fold.
@pytest.mark.parametrize(
    ("name", "schedule"),
    [
        ("constant", lambda t: 0.1),
        ("invscaling", lambda t: 0.1 / t**0.25),
        (None, lambda t: 0.2 / (1 + t % 5)),
    ],
)
def test_steps_equal_a_numpy_loop(store, batch_size, alpha, name, schedule):
    settings = {"learning_rate": name or schedule, "eta0": 0.1, "alpha": alpha, **IN_ORDER}
    want = numpy_loop(schedule, alpha, batch_size or 60, weight)
    model = SGDRegressor(batch_size=batch_size, record_path=True, **settings)
    history = model.fit(store(X), y, sample_weight=weight).history_
    np.testing.assert_allclose(np.c_[history.coef, history.intercept], want, atol=1e-13)
    assert history.step_size[-1] == pytest.approx(schedule(len(want) - 1))
    assert history.loss.shape == (3,) and model.t_ == len(want)

    model.set_params(record_path=False, average=2).fit(store(X), y, sample_weight=weight)
    np.testing.assert_allclose(np.r_[model.coef_, model.intercept_], want[2:].mean(0), atol=1e-11)


@stored
@pytest.mark.parametrize("penalty", [None, "l2", "l1"])
@pytest.mark.parametrize("loss", sorted(linear_model.SGDClassifier.loss_functions))
def test_every_loss_steps_as_in_scikit_learn(store, penalty, loss):
    labels = np.digitize(y, [0, 0.6])
    settings = {"loss": loss, "penalty": penalty, "alpha": 0.01, **IN_ORDER}
    settings |= {"learning_rate": "invscaling", "eta0": 0.2}
    ours = SGDClassifier(**settings).fit(store(X), labels)
    theirs = linear_model.SGDClassifier(**settings).fit(X, labels)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-12)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-12)
    assert hasattr(ours, "predict_proba") == hasattr(theirs, "predict_proba")
    if hasattr(ours, "predict_proba"):
        np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
        np.testing.assert_array_equal(ours.predict_proba(X).argmax(axis=1), ours.predict(X))


@pytest.mark.parametrize("schedule", ["optimal", "pa1", "pa2"])
def test_other_schedules_of_scikit_learn(schedule):
    settings = {"learning_rate": schedule, "penalty": None, "eta0": 0.5, **IN_ORDER}
    ours = SGDClassifier(**settings).fit(X + 0.1, y > 0.3)
    theirs = linear_model.SGDClassifier(**settings).fit(X + 0.1, y > 0.3)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-11)


def test_adaptive_divides_the_step_by_five_and_stops_as_scikit_learn_does():
    settings = {"learning_rate": "adaptive", "eta0": 0.1, "penalty": None, "shuffle": False}
    ours = SGDRegressor(**settings).fit(X, y)
    assert ours.n_iter_ == linear_model.SGDRegressor(**settings).fit(X, y).n_iter_
    np.testing.assert_allclose(np.unique(ours.history_.step_size)[::-1], 0.1 / 5 ** np.arange(9))


@stored
def test_batches_and_partial_fits_take_the_same_steps(store):
    settings = {"learning_rate": "invscaling", "penalty": "elasticnet", "average": True, **IN_ORDER}
    want = SGDRegressor(alpha=0.05, **settings).fit(X, y)
    streamed = SGDRegressor(alpha=0.05, **settings).fit(in_batches(store(X), y))
    online = SGDRegressor(alpha=0.05, **settings).set_params(max_iter=1).fit(store(X), y)
    for rows in np.array_split(np.tile(np.arange(60), 2), 50):
        online = pickle.loads(pickle.dumps(online)).partial_fit(store(X[rows]), y[rows])
    for model in (streamed, online):
        np.testing.assert_allclose(model.coef_, want.coef_, atol=1e-13)
        assert model.t_ == want.t_


@pytest.mark.parametrize("replace", [False, True])
def test_sampling_with_and_without_replacement(replace):
    settings = {"learning_rate": "constant", "eta0": 0.5, "penalty": None, "fit_intercept": False}
    model = SGDRegressor(replace=replace, max_iter=1, tol=None, random_state=0, **settings)
    visits = -np.log2(1 - model.fit(sparse.eye_array(5000), np.ones(5000)).coef_)
    assert visits.sum() == pytest.approx(5000)
    assert np.mean(visits == 0) == pytest.approx(np.exp(-1) * replace, abs=0.02)


@pytest.mark.parametrize("batch_size", [1, 16, None])
def test_divergence_names_a_step_that_works(batch_size):
    settings = {"learning_rate": "constant", "batch_size": batch_size, "random_state": 0}
    model = SGDRegressor(**settings)
    with pytest.raises(DivergenceError, match="eta0=") as caught:
        model.fit(100 * X + 120, y)
    error = pickle.loads(pickle.dumps(caught.value))
    assert not hasattr(model, "coef_") and not error.history.loss[-1] < 100
    model.set_params(eta0=error.step_size, max_iter=50, tol=None).fit(100 * X + 120, y)
    assert model.certificate_.objective < np.mean(y**2) / 2


@pytest.mark.parametrize("schedule", ["auto", "constant"])
def test_a_failed_partial_fit_changes_nothing(schedule):
    model = SGDRegressor(learning_rate=schedule).partial_fit(X, y)
    before = model.coef_.copy()
    with pytest.raises(InputError, match="NaN"):
        model.partial_fit(X * np.nan, y)
    if schedule == "constant":
        with pytest.raises(DivergenceError):
            model.partial_fit(1e3 * X, y)
    np.testing.assert_array_equal(model.coef_, before)
    assert np.isfinite(model.partial_fit(X, y).coef_).all()


@pytest.mark.parametrize("edit", [np.negative, np.flip, lambda w: w + 1e-3 * np.eye(7)[2]])
def test_partial_fit_goes_on_from_edited_coefficients(edit):
    settings = {"learning_rate": "constant", "shuffle": False}
    model = SGDRegressor(**settings).partial_fit(X, y)
    model.coef_[:] = edit(model.coef_.copy())
    start = {"coef_init": model.coef_.copy(), "intercept_init": model.intercept_.copy()}
    want = SGDRegressor(max_iter=1, tol=None, **settings).fit(X, y, **start)
    np.testing.assert_allclose(model.partial_fit(X, y).coef_, want.coef_, atol=1e-14)
