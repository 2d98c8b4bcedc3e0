"""Gradient descent beside scikit-learn's. The figure in brackets is the objective's excess."""

from functools import cache, partial

import numpy as np
from sklearn import linear_model
from threadpoolctl import threadpool_limits

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case

ALPHA = 1e-4


@cache
def tall():
    return data.regression(1_000_000, 100)


def in_order(convert, *shape):
    X, y = data.regression(*shape)
    return convert(X), y


def sparse_rows():
    X, y = data.sparse_regression(200_000, 50_000, 10_000_000)
    return X / np.sqrt(50), y


def ten_classes():
    X, _ = data.regression(50_000, 100)
    return X, (X @ np.random.default_rng(1).standard_normal((100, 10))).argmax(axis=1)


def standardised(path, target):
    X, y = data.parquet_set(path, target)
    return data.standardised(X), y.astype(float)


def objective(model, X, y):
    coef = model.coef_.ravel()
    scores = X @ coef + model.intercept_
    loss = np.maximum(0, 1 - y * scores) if model.loss == "hinge" else (y - scores) ** 2 / 2
    return loss.mean() + ALPHA / 2 * coef @ coef


def excess_checker(kind, X, y):
    if kind == "SGDRegressor":
        exact = mf.Ridge(ALPHA * len(y)).fit(X, y)
        optimum = exact.certificate_.objective / (2 * len(y))
    else:
        exact = mf.LinearSVC(loss="hinge", C=1 / (ALPHA * len(y))).fit(X, y)
        optimum = exact.certificate_.objective * ALPHA
    return lambda model: round(objective(model, X, y) / optimum - 1, 5)


def fit(library, kind, X, y, **settings):
    return getattr(library, kind)(random_state=0, **settings).fit(X, y)


def five_epochs(kind, build, auto=False, threads=None, **settings):
    """Both on scikit-learn's default schedule, unless ours is to be `auto`."""
    X, y = build()
    settings |= {"max_iter": 5, "tol": None}
    schedule = "auto" if auto else getattr(linear_model, kind)().learning_rate
    return Case(
        partial(fit, mf, kind, X, y, learning_rate=schedule, **settings),
        {"scikit-learn": partial(fit, linear_model, kind, X, y, **settings)},
        setting=partial(threadpool_limits, threads),
    )


def to_within(kind, build, excess=0.01):
    """Each library on its default schedule, given the fewest epochs that get it there."""
    X, y = build()
    checker = excess_checker(kind, X, y)

    def shortest(library):
        for epochs in sorted(first << power for first in (1, 3) for power in range(12)):
            run = partial(fit, library, kind, X, y, max_iter=epochs, tol=None)
            if checker(run()) <= excess:
                break
        return run

    return Case(shortest(mf), {"scikit-learn": shortest(linear_model)}, checker)


def defaults(kind, build):
    X, y = build()
    peers = {"scikit-learn": partial(fit, linear_model, kind, X, y)}
    return Case(partial(fit, mf, kind, X, y), peers, excess_checker(kind, X, y))


def one_row(kind, build, auto=True):
    X, y = build()
    schedule = "auto" if auto else getattr(linear_model, kind)().learning_rate
    ours = fit(mf, kind, X[:1000], y[:1000], learning_rate=schedule, max_iter=1, tol=None)
    theirs = fit(linear_model, kind, X[:1000], y[:1000], max_iter=1, tol=None)
    rows = [(X[i : i + 1], y[i : i + 1]) for i in range(1000, 1200)]

    def feed(model):
        for row in rows:
            model.partial_fit(*row)

    return Case(partial(feed, ours), {"scikit-learn": partial(feed, theirs)})


REGRESSOR, CLASSIFIER = "SGDRegressor", "SGDClassifier"
a9a, w8a = partial(data.libsvm_set, "a9a"), partial(data.libsvm_set, "w8a")
california = partial(standardised, "regression/california_housing.parquet", "median_house_value")
medium = partial(data.regression, 200_000, 50)

CASES = {
    "5 epochs, 1,000,000 × 100": partial(five_epochs, REGRESSOR, tall),
    "5 epochs, 1,000,000 × 100, auto": partial(five_epochs, REGRESSOR, tall, auto=True),
    "5 epochs, 1,000,000 × 100, one thread": partial(five_epochs, REGRESSOR, tall, threads=1),
    "5 epochs, 200,000 × 50, L1": partial(five_epochs, REGRESSOR, medium, penalty="l1"),
    "5 epochs, 200,000 × 50, averaged": partial(five_epochs, REGRESSOR, medium, average=True),
    "5 epochs, 200,000 × 50, float32": partial(
        five_epochs, REGRESSOR, partial(in_order, np.float32, 200_000, 50)
    ),
    "5 epochs, 200,000 × 50, Fortran": partial(
        five_epochs, REGRESSOR, partial(in_order, np.asfortranarray, 200_000, 50)
    ),
    "5 epochs, 50,000 × 100, 10 classes, logistic": partial(
        five_epochs, CLASSIFIER, ten_classes, loss="log_loss", n_jobs=-1
    ),
    "5 epochs, sparse 200,000 × 50,000": partial(five_epochs, REGRESSOR, sparse_rows),
    "5 epochs, sparse 200,000 × 50,000, auto": partial(
        five_epochs, REGRESSOR, sparse_rows, auto=True
    ),
    "5 epochs, sparse a9a": partial(five_epochs, CLASSIFIER, a9a),
    "5 epochs, sparse a9a, auto": partial(five_epochs, CLASSIFIER, a9a, auto=True),
    "5 epochs, sparse w8a": partial(five_epochs, CLASSIFIER, w8a),
    "to 1%, 1,000,000 × 100": partial(to_within, REGRESSOR, tall),
    "to 1%, 200,000 × 50": partial(to_within, REGRESSOR, medium),
    "to 1%, california_housing standardised": partial(to_within, REGRESSOR, california),
    "to 1%, a9a": partial(to_within, CLASSIFIER, a9a),
    "to 1%, 100 × 5": partial(to_within, REGRESSOR, partial(data.regression, 100, 5)),
    "to 1%, heart_scale": partial(to_within, CLASSIFIER, partial(data.libsvm_set, "heart_scale")),
    "defaults, 200,000 × 50": partial(defaults, REGRESSOR, medium),
    "defaults, a9a": partial(defaults, CLASSIFIER, a9a),
    "defaults, 100 × 5": partial(defaults, REGRESSOR, partial(data.regression, 100, 5)),
    "200 partial fits of one row × 50": partial(one_row, REGRESSOR, medium),
    "200 partial fits of one row × 50, invscaling": partial(one_row, REGRESSOR, medium, auto=False),
    "200 partial fits of one row of a9a": partial(one_row, CLASSIFIER, a9a),
    "200 partial fits of one sparse row × 50,000": partial(one_row, REGRESSOR, sparse_rows),
}
