"""Each estimator at its defaults beside its peers at theirs, on inputs nobody tuned for.

This is what changing the import gives. Our default tolerances are the tighter ones.
"""

from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.base import is_classifier
from threadpoolctl import threadpool_limits

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case

INTELEX = {
    "LinearRegression": "sklearnex.linear_model",
    "Ridge": "sklearnex.linear_model",
    "Lasso": "sklearnex.preview.linear_model",
    "ElasticNet": "sklearnex.preview.linear_model",
    "SVC": "sklearnex.svm",
    "SVR": "sklearnex.svm",
}
LINEAR = ["LinearRegression", "Ridge", "RidgeCV", "Lasso", "ElasticNet", "LassoCV", "ElasticNetCV"]
LINEAR += ["SGDRegressor", "SGDClassifier", "LinearSVC", "LinearSVR"]
SETTINGS = {"Lasso": {"alpha": 0.02}, "ElasticNet": {"alpha": 0.02}}
SETTINGS |= {name: {"random_state": 0} for name in ("SGDRegressor", "SGDClassifier")}

FORMS = {
    "C order": np.asarray,
    "one thread": np.asarray,
    "Fortran float32": partial(np.asfortranarray, dtype=np.float32),
    "pandas, weights": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars": pl.DataFrame,
    "sparse": lambda X: sparse.csr_matrix(np.where(np.abs(X) > 1.5, X, 0)),
}


def contenders(name, form):
    modules = {"scikit-learn": "sklearn.svm" if "SV" in name else "sklearn.linear_model"}
    # Its threads do not heed threadpoolctl.
    if name in INTELEX and form != "one thread":
        modules["intelex"] = INTELEX[name]
    libraries = {peer: import_module(module) for peer, module in modules.items()} | {"": mf}
    return {peer: getattr(each, name)(**SETTINGS.get(name, {})) for peer, each in libraries.items()}


def descent_objective(X, y, weight, model):
    """Stochastic fits stop at very different distances from the optimum, so this is shown."""
    if is_classifier(model):
        signs = np.where(y[:, None] == model.classes_, 1, -1)
        losses = np.maximum(0, 1 - signs * model.decision_function(X)).sum(axis=1)
    else:
        losses = (model.predict(X) - y) ** 2 / 2
    penalty = model.alpha / 2 * (model.coef_.astype(float) ** 2).sum()
    return float(f"{np.average(losses, weights=weight) + penalty:.4g}")


def case(name, n_rows, n_columns, form, method, used_rows):
    X, y = data.regression(n_rows, n_columns, correlation=0.75, seed=n_rows)
    y /= y.std()
    if name.endswith(("SVC", "Classifier")):
        y = np.digitize(y, [-0.5, 0.6])
    weight = np.random.default_rng(0).uniform(0.5, 1.5, n_rows) if "weights" in form else None
    X, used = FORMS[form](X), (FORMS[form](X[:used_rows]), y[:used_rows])

    def work(model):
        fit = partial(model.fit, X, y, sample_weight=weight)
        if method == "fit":
            return fit
        return partial(getattr(fit(), method), *used[: 1 + (method == "score")])

    works = {peer: work(model) for peer, model in contenders(name, form).items()}
    shows_objective = name.startswith("SGD") and method == "fit"
    checker = partial(descent_objective, X, y, weight) if shows_objective else None
    setting = partial(threadpool_limits, 1 if form == "one thread" else None)
    return Case(works.pop(""), works, checker, setting=setting)


def cases(name, medium, large):
    fits = [(130, 7, "C order"), *((medium, 37, form) for form in FORMS), (large, 61, "C order")]
    uses = [("predict", 1, "Polars"), ("predict", medium, "C order"), ("score", 500, "Polars")]
    return {
        f"{name}.fit {n:,} × {p}, {form}": partial(case, name, n, p, form, "fit", 1)
        for n, p, form in fits
    } | {
        f"{name}.{method} {n:,} × 37, {form}": partial(case, name, medium, 37, form, method, n)
        for method, n, form in uses
    }


CASES = {}
for name in [*LINEAR, "SVC", "SVR"]:
    CASES |= cases(name, *((13_000, 90_000) if name in LINEAR else (2300, 7000)))
