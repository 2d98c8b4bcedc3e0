"""Each estimator at its defaults on real sets of many kinds, prepared as users prepare them."""

from functools import cache, partial

import numpy as np
from scipy import sparse

from benchmarks import data
from benchmarks.harness import Case
from benchmarks.linear_svm_gaps import load
from benchmarks.suites.drop_in import contenders
from benchmarks.texts import tf_idf

KERNEL_ROWS = 4000
TARGETS = {"abalone": "Rings", "california_housing": "median_house_value", "diamonds": "price"}
LINEAR_CLASSIFIERS = ["LinearSVC", "SGDClassifier"]
CLASSIFIERS = [*LINEAR_CLASSIFIERS, "SVC"]
ANY_WIDTH = ["Ridge", "Lasso", "SGDRegressor", "LinearSVR"]
REGRESSORS = ["LinearRegression", "RidgeCV", "LassoCV", *ANY_WIDTH, "SVR"]
SETS = {
    **dict.fromkeys(["adult", "letter", "phoneme", "usps"], CLASSIFIERS),
    "mnist_5k": CLASSIFIERS + REGRESSORS,
    **dict.fromkeys(["sms_spam", "w8a"], CLASSIFIERS + ANY_WIDTH),
    "movie_reviews": LINEAR_CLASSIFIERS + ANY_WIDTH,
    **dict.fromkeys(TARGETS, REGRESSORS),
}


@cache
def prepared(name):
    """Tables standardised, pixels within [-1, 1], and words as TF-IDF; in a random order."""
    X, y = (
        data.parquet_set(f"regression/{name}.parquet", TARGETS[name])
        if name in TARGETS
        else load(name)
    )
    if sparse.issparse(X):
        X = tf_idf(X) if X.shape[1] > 1000 else X
    else:
        X = X / X.max() if name in ("mnist_5k", "usps") else data.standardised(X)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], (y if name in TARGETS else np.unique(y, return_inverse=True)[1])[order]


def case(name, estimator):
    X, y = prepared(name)
    if not estimator.endswith(("SVC", "Classifier")):
        y = (y - y.mean()) / y.std()
    if estimator in ("SVC", "SVR"):
        X, y = X[:KERNEL_ROWS], y[:KERNEL_ROWS]
    models = contenders(estimator, "C order")
    if estimator == "Lasso":
        alpha = 0.02 * abs(y @ X).max() / len(y)
        models = {peer: model.set_params(alpha=alpha) for peer, model in models.items()}
    fits = {peer: partial(model.fit, X, y) for peer, model in models.items()}
    return Case(fits.pop(""), fits)


CASES = {f"{each} on {name}": partial(case, name, each) for name in SETS for each in SETS[name]}
