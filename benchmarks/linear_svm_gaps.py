"""Recompute the linear SVM's gap on every reference set: `python -m benchmarks.linear_svm_gaps`."""

import argparse
import re
import time
import warnings

import numpy as np
from scipy import sparse

from benchmarks import data
from marginfit import LinearSVC

TARGETS = {
    "adult": "income",
    "usps": "digit",
    "magic": "class",
    "letter": "lettr",
    "phoneme": "class",
    "mnist_5k": "digit",
    "cod_rna_scaled": "y",
}
MODELS = {
    "squared": {},
    "hinge": {"loss": "hinge"},
    "l1": {"penalty": "l1"},
}


def load(name):
    if target := TARGETS.get(name.removesuffix("_test")):
        return data.parquet_set(f"classification/{name}.parquet", target)
    return data.libsvm_set(name)


def standardised(X):
    """Wide data is scaled but not centred, which the free intercept makes the same problem."""
    if not sparse.issparse(X) or X.shape[1] < 200:
        return data.standardised(X.toarray() if sparse.issparse(X) else X)
    spread = np.sqrt(X.power(2).mean(axis=0).A1 - X.mean(axis=0).A1 ** 2)
    return (X @ sparse.diags(1 / np.where(spread > 0, spread, 1))).tocsr()


def recomputed_gap(model, X, y):
    """The worst relative gap over the classes, from public attributes alone."""
    classes = model.classes_[-len(model.coef_) :]
    signs, beta = np.where(y[model.support_] == classes[:, None], 1, -1), model.dual_coef_
    assert (beta * signs >= 0).all()
    assert (abs(beta.sum(axis=1)) <= 1e-9 * abs(beta).sum(axis=1)).all()
    slack, pull = model.slack(X, y).reshape(len(y), -1), beta @ X[model.support_]
    squared = model.loss == "squared_hinge"
    assert squared or abs(beta).max() <= model.C
    if model.penalty == "l1":
        beta = beta / np.maximum(abs(pull).max(axis=1, keepdims=True), 1)
        penalty, conjugate = abs(model.coef_).sum(axis=1), 0
    else:
        penalty, conjugate = (model.coef_**2).sum(axis=1) / 2, (pull**2).sum(axis=1) / 2
    primal = penalty + model.C * (slack ** (1 + squared)).sum(axis=0)
    dual = abs(beta).sum(axis=1) - conjugate - squared * (beta**2).sum(axis=1) / (4 * model.C)
    return ((primal - dual) / primal).max()


def check(X, y, C, settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        start = time.perf_counter()
        model = LinearSVC(C=C, **settings).fit(X, y)
        seconds = time.perf_counter() - start
    gap = recomputed_gap(model, X, y)
    failure = f" FAILED at {gap:.3g}" if caught or gap > model.tol else ""
    return f"{seconds:.2g} s ({model.n_iter_}){failure}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="REGEX", help="only 'SET SCALING MODEL' to match")
    parser.add_argument("-C", type=float, nargs="+", default=np.geomspace(1e-3, 1e3, 7))
    options = parser.parse_args()
    for path in sorted((data.DATA / "classification").iterdir(), key=lambda p: p.stat().st_size):
        name, X = path.name.split(".")[0], None
        for scaling in ("raw", "standardised"):
            for label, settings in MODELS.items():
                if re.search(options.k, title := f"{name} {scaling} {label}"):
                    if X is None:
                        X, y = load(name)
                    if len(np.unique(y)) > 1:
                        columns = X if scaling == "raw" else standardised(X)
                        cells = (check(columns, y, C, settings) for C in options.C)
                        print(title, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
