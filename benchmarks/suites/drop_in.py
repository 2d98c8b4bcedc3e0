"""Each estimator at its defaults beside scikit-learn's at its own, on inputs nobody tuned for.

This is what changing the import gives. Our default tolerances are the tighter ones.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import linear_model, svm

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case

LINEAR = ["LinearRegression", "Ridge", "RidgeCV", "Lasso", "ElasticNet", "LassoCV"]
LINEAR += ["SGDRegressor", "SGDClassifier", "LinearSVC", "LinearSVR"]
SETTINGS = {"Lasso": {"alpha": 0.02}, "ElasticNet": {"alpha": 0.02}}
SETTINGS |= {name: {"random_state": 0} for name in ("SGDRegressor", "SGDClassifier")}

FORMS = {
    "C order": np.asarray,
    "Fortran order, float32": partial(np.asfortranarray, dtype=np.float32),
    "data frame, weights": pd.DataFrame,
    "sparse": lambda X: sparse.csr_matrix(np.where(np.abs(X) > 1.5, X, 0)),
}


def case(name, n_rows, n_columns, form, method):
    X, y = data.regression(n_rows, n_columns, correlation=0.75, seed=n_rows)
    y /= y.std()
    if name.endswith(("SVC", "Classifier")):
        y = np.digitize(y, [-0.5, 0.6])
    weight = np.random.default_rng(0).uniform(0.5, 1.5, n_rows) if "weights" in form else None
    X = FORMS[form](X)
    library = svm if "SV" in name else linear_model
    ours, theirs = (getattr(each, name)(**SETTINGS.get(name, {})) for each in (mf, library))
    if method == "fit":
        return Case(
            partial(ours.fit, X, y, sample_weight=weight),
            {"scikit-learn": partial(theirs.fit, X, y, sample_weight=weight)},
        )
    ours.fit(X, y, sample_weight=weight), theirs.fit(X, y, sample_weight=weight)
    return Case(partial(ours.predict, X), {"scikit-learn": partial(theirs.predict, X)})


def cases(name, n_rows, n_columns):
    runs = [(130, 7, "C order", "fit"), *((n_rows, n_columns, form, "fit") for form in FORMS)]
    runs.append((n_rows // 4, n_columns, "data frame, weights", "predict"))
    return {
        f"{name}.{method} {n:,} × {p}, {form}": partial(case, name, n, p, form, method)
        for n, p, form, method in runs
    }


CASES = {}
for name in [*LINEAR, "SVC", "SVR"]:
    CASES |= cases(name, 13_000 if name in LINEAR else 2300, 37)
