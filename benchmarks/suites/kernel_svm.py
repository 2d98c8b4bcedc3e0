"""Kernel machines beside scikit-learn and scikit-learn-intelex, all at their default tolerance.

The figure in brackets is the duality gap, recomputed from public attributes. scikit-learn is left
out of the large cases where it is many times slower than intelex.
"""

from functools import partial
from importlib import import_module

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case
from benchmarks.kernel_gaps import load_classes, recomputed_gap
from benchmarks.texts import topics

MODULES = {"scikit-learn": "sklearn.svm", "intelex": "sklearnex.svm"}
BOTH, INTELEX, SCIKIT_LEARN = tuple(MODULES), ("intelex",), ("scikit-learn",)
DIGITS = partial(load_digits, return_X_y=True)


def curved(n_rows, n_columns=20, n_classes=2):
    if n_classes == 2:
        return data.classification(n_rows, n_columns, curved=True)
    X, y = data.regression(n_rows, n_columns)
    return X, np.argsort(np.argsort(y)) * n_classes // n_rows


def regression(n_rows, n_columns=20):
    X, y = data.regression(n_rows, n_columns)
    return X, data.standardised(y)


def housing():
    X, y = data.parquet_set("regression/california_housing.parquet", "median_house_value")
    return data.standardised(X), data.standardised(y)


def real(name, dense=False):
    X, y = load_classes(name, standardise=name not in ("a9a", "w8a", "usps", "mnist_5k"))
    return X.toarray() if dense else X, y


def inner_products(n_rows):
    X, y = curved(n_rows, 100)
    return X @ X.T / 100, y


def unscaled():
    X, y = curved(2500)
    return X * 10.0 ** (np.arange(20) % 5 - 1) + 50, y


def estimator(peer, y, **settings):
    module = mf if peer is None else import_module(MODULES[peer])
    kind = module.SVR if y.dtype.kind == "f" else module.SVC
    return kind(cache_size=2000, **settings)


def fit(load, peers, convert=None, weighted=False, **settings):
    def build():
        X, y = load()
        X = X if convert is None else convert(X)
        weight = np.random.default_rng(0).uniform(0.5, 2, len(y)) if weighted else None
        ours, *theirs = (
            partial(estimator(peer, y, **settings).fit, X, y, sample_weight=weight)
            for peer in (None, *peers)
        )
        gap = partial(recomputed_gap, X=X, y=y, weight=weight)
        has_gap = settings.get("kernel") not in ("precomputed", "sigmoid")
        error = (lambda model: float(f"{gap(model):.0e}")) if has_gap else None
        return Case(ours, dict(zip(peers, theirs, strict=True)), error)

    return build


def predict(load, peers, n_rows=None, method="predict", **settings):
    def build():
        X, y = load()
        ours, *theirs = (
            partial(getattr(estimator(peer, y, **settings).fit(X, y), method), X[:n_rows])
            for peer in (None, *peers)
        )
        return Case(ours, dict(zip(peers, theirs, strict=True)))

    return build


def search(load, peers):
    """A 5 × 5 grid on five folds; the figure in brackets is the best score."""

    def build():
        X, y = load()
        Cs, gammas = np.geomspace(0.01, 100, 5), np.geomspace(1 / 16, 16, 5) / X.shape[1]
        ours = (mf.SVRCV if y.dtype.kind == "f" else mf.SVCCV)(Cs=Cs, gammas=gammas)
        grids = {
            peer: GridSearchCV(estimator(peer, y), {"C": Cs, "gamma": gammas}) for peer in peers
        }
        fits = {peer: partial(grid.fit, X, y) for peer, grid in grids.items()}
        return Case(partial(ours.fit, X, y), fits, lambda model: model.best_score_)

    return build


CASES = {
    "fit 20,000 × 20, C=1": fit(partial(curved, 20_000), INTELEX, gamma=0.05),
    "fit 20,000 × 20, C=30": fit(partial(curved, 20_000), INTELEX, gamma=0.05, C=30),
    "fit magic, C=10": fit(partial(real, "magic"), INTELEX, C=10),
    "fit cod_rna, C=10": fit(partial(real, "cod_rna_scaled"), INTELEX, C=10),
    "fit a9a, dense": fit(partial(real, "a9a", dense=True), INTELEX),
    "fit a9a, sparse": fit(partial(real, "a9a"), INTELEX),
    "fit letter, C=10": fit(partial(real, "letter"), SCIKIT_LEARN, C=10),
    "fit usps, C=10": fit(partial(real, "usps"), BOTH, C=10),
    "fit movie_reviews": fit(partial(load_classes, "movie_reviews", False), BOTH),
    "fit SVR 20,000 × 20": fit(partial(regression, 20_000), INTELEX),
    "other SVR california_housing": fit(housing, INTELEX),
    "other mnist_5k, C=10": fit(partial(real, "mnist_5k"), INTELEX, C=10),
    "other sms_spam": fit(partial(load_classes, "sms_spam", False), BOTH),
    "other phoneme, C=1000": fit(partial(real, "phoneme"), BOTH, C=1000),
    "other 8,000 × 300": fit(partial(curved, 8000, 300), INTELEX),
    "other 2,000 × 2,000": fit(partial(curved, 2000, 2000), INTELEX),
    "other 8,000 × 50, float32": fit(partial(curved, 8000, 50), INTELEX, np.float32),
    "other 8,000 × 10, Fortran order, weights": fit(
        partial(curved, 8000, 10), INTELEX, np.asfortranarray, weighted=True
    ),
    "other 8,000 × 10, cubic": fit(partial(curved, 8000, 10), BOTH, kernel="poly", coef0=1.0),
    "other 8,000 × 10, linear": fit(partial(curved, 8000, 10), BOTH, kernel="linear"),
    **{f"small {n:,} × 20": fit(partial(curved, n), BOTH) for n in (100, 300, 1000, 3000)},
    **{f"small SVR {n:,} × 20": fit(partial(regression, n), BOTH) for n in (100, 300, 1000)},
    **{
        f"small {n:,} × {d}, {k} classes": fit(partial(curved, n, d, k), BOTH)
        for n, d, k in ((150, 4, 3), (100, 20, 10), (1000, 4, 3), (2000, 20, 40))
    },
    "small 100 × 20, linear": fit(partial(curved, 100), BOTH, kernel="linear"),
    "mixed 400 × 200": fit(partial(curved, 400, 200), BOTH),
    "mixed 100 × 3,000": fit(partial(curved, 100, 3000), BOTH),
    "mixed digits": fit(DIGITS, BOTH),
    "mixed 2,500 × 20, unscaled": fit(unscaled, BOTH),
    "mixed 2,500 × 10, C=0.01": fit(partial(curved, 2500, 10), BOTH, C=0.01),
    "mixed 2,000 × 20, sigmoid": fit(partial(curved, 2000), BOTH, kernel="sigmoid"),
    "mixed 3,000 rows, precomputed": fit(partial(inner_products, 3000), BOTH, kernel="precomputed"),
    "mixed digits, linear": fit(DIGITS, BOTH, kernel="linear"),
    "mixed 700 × 700, linear": fit(partial(curved, 700, 700), BOTH, kernel="linear"),
    "mixed 100 × 5,000, linear": fit(partial(curved, 100, 5000), BOTH, kernel="linear"),
    **{
        f"mixed text {n:,} × 30,000, {k} classes, linear": fit(
            partial(topics, n, 30_000, k), INTELEX, kernel="linear"
        )
        for n, k in ((1500, 10), (6000, 15))
    },
    **{
        f"mixed {n:,} × 20, 3 classes, probability": fit(
            partial(curved, n, 20, 3), BOTH, probability=True
        )
        for n in (100, 1500)
    },
    "answers for one row, 50 classes": predict(partial(curved, 1500, 10, 50), SCIKIT_LEARN, 1),
    "answers for one row of text, linear": predict(
        partial(topics, 500, 30_000, 5), SCIKIT_LEARN, 1, kernel="linear"
    ),
    "answers of decision_function, 50 classes": predict(
        partial(curved, 1500, 10, 50), SCIKIT_LEARN, method="decision_function"
    ),
    "answers of predict_proba, 5 classes": predict(
        partial(curved, 1000, 10, 5), BOTH, method="predict_proba", probability=True
    ),
    "answers for 2,000 rows, precomputed": predict(
        partial(inner_products, 2000), BOTH, kernel="precomputed"
    ),
    "predict 20,000 × 20": predict(partial(curved, 20_000), INTELEX),
    "predict a9a": predict(partial(real, "a9a", dense=True), INTELEX),
    "predict usps": predict(partial(real, "usps"), INTELEX, C=10),
    "one row, trained on 100 × 20": predict(partial(curved, 100), SCIKIT_LEARN, 1),
    "one row, trained on 5,000 × 20": predict(partial(curved, 5000), SCIKIT_LEARN, 1),
    "one row, usps": predict(partial(real, "usps"), SCIKIT_LEARN, 1, C=10),
    "one row, sms_spam": predict(partial(load_classes, "sms_spam", False), SCIKIT_LEARN, 1),
    "search 1,000 × 20": search(partial(curved, 1000), BOTH),
    "search 3,000 × 20": search(partial(curved, 3000), INTELEX),
    "search SVR 1,000 × 20": search(partial(regression, 1000), INTELEX),
}
