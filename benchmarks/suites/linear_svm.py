"""Linear SVMs beside scikit-learn and LIBLINEAR. The figure in brackets is the objective.

The peers penalise the intercept, so their optimum is not ours, and each result is scored by its
own objective. Each peer runs at the loosest tolerance that brings it within 1e-4 of the best
value that any peer reaches on a ladder of tolerances, or else at the one that comes closest.
"""

import time
import warnings
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import datasets, svm

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case

TOLERANCES = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)
# A peer's ladder ends after a fit this slow, or once its objective has settled.
SLOW_SECONDS = 2.5
LIBLINEAR_SOLVERS = {"squared_hinge": (2, 1), "hinge": (3,), "l1": (5,)}
LIBLINEAR_SOLVERS |= {"epsilon_insensitive": (13,), "squared_epsilon_insensitive": (11,)}


def objective(X, y, loss, result):
    coef, intercept, penalised = result
    coef = np.atleast_2d(coef)
    scores = X @ coef.T + intercept
    if "epsilon" in loss:
        slack = abs(y - scores[:, 0])
    else:
        signs = np.where(y[:, None] == np.unique(y)[-len(coef) :], 1, -1)
        slack = np.maximum(0, 1 - signs * scores)
    terms = np.append(coef, intercept * penalised)
    if loss == "l1":
        return abs(terms).sum() + (slack**2).sum()
    return terms @ terms / 2 + (slack ** (1 + ("squared" in loss))).sum()


def fit_estimator(library, X, y, loss, **settings):
    kind = library.LinearSVR if "epsilon" in loss else library.LinearSVC
    model = kind(**{"penalty" if loss == "l1" else "loss": loss}, **settings).fit(X, y)
    return model.coef_, model.intercept_, library is not mf


def fit_liblinear(X, y, solver, tol):
    from liblinear.liblinearutil import train

    model = train(y, X, f"-s {solver} -e {tol} -B 1 -q" + " -p 0" * (solver > 10))
    size, labels = model.get_nr_feature() + 1, model.get_labels() if solver < 10 else [0, 1]
    table = np.ctypeslib.as_array(model.w, (size, len(labels) if len(labels) > 2 else 1)).T.copy()
    if solver < 10:
        table = (
            table[np.argsort(labels)] if len(labels) > 2 else table * np.sign(labels[0] - labels[1])
        )
    return table[:, :-1], table[:, -1], True


def climb(fit, error):
    """The objective at each tolerance."""
    reached = {}
    for tol in TOLERANCES:
        start = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = fit(tol=tol)
        slow = time.perf_counter() - start > SLOW_SECONDS
        reached[tol] = error(result)
        last = list(reached.values())[-3:]
        if slow or (len(last) == 3 and np.ptp(last) < 2e-5 * last[-1]):
            break
    return reached


def case(load, loss, memory=False):
    X, y = load()
    y = y if "epsilon" in loss else np.unique(y, return_inverse=True)[1]
    error = partial(objective, X, y, loss)
    # LIBLINEAR's wrapper takes seconds to convert a large dense array, so that is done for it.
    rows = sparse.csr_matrix(X) if X.size > 10**6 else X
    fits = {
        f"LIBLINEAR -s {s}": partial(fit_liblinear, rows, y, s) for s in LIBLINEAR_SOLVERS[loss]
    }
    if X.shape[0] > 10 * X.shape[1] and loss == "squared_hinge":
        del fits["LIBLINEAR -s 1"]  # On tall data its dual solver is always the slower one.
    fits["scikit-learn"] = partial(fit_estimator, svm, X, y, loss, random_state=0)
    if loss in ("hinge", "epsilon_insensitive") and not sparse.issparse(X) and len(y) > 10**4:
        # Their dual descent takes seconds here even at the loosest tolerance, so it stays there.
        peers = {f"{name} at 0.1": partial(fit, tol=0.1) for name, fit in fits.items()}
    else:
        peers = tightened(fits, error)
    return Case(partial(fit_estimator, mf, X, y, loss), peers, error, X.nbytes if memory else None)


def tightened(fits, error):
    ladders = {name: climb(fit, error) for name, fit in fits.items()}
    best, peers = min(min(ladder.values()) for ladder in ladders.values()), {}
    for name, ladder in ladders.items():
        wanted = max(best * (1 + 1e-4), min(ladder.values()))
        tol = max(tol for tol, value in ladder.items() if value <= wanted)
        peers[f"{name} at {tol:g}"] = partial(fits[name], tol=tol)
    return peers


def converted(convert):
    X, y = data.classification(100_000, 80, seed=1)
    return convert(X), y


SETS = {
    "dense 200,000 × 50": partial(data.classification, 200_000, 50),
    **{n: partial(data.libsvm_set, n) for n in ("a9a", "w8a", "sms_spam", "movie_reviews")},
    "letter": partial(data.parquet_set, "classification/letter.parquet", "lettr"),
    "tiny 100 × 5": partial(data.classification, 100, 5),
    "tiny heart_scale": partial(data.libsvm_set, "heart_scale"),
    "tiny iris": partial(datasets.load_iris, return_X_y=True),
}
CASES = {
    f"{name}, {loss}": partial(case, load, loss, memory=name.startswith("dense"))
    for name, load in SETS.items()
    for loss in ("squared_hinge", "hinge")
}
for loss in ("epsilon_insensitive", "squared_epsilon_insensitive"):
    CASES[f"dense 200,000 × 50, {loss}"] = partial(
        case, partial(data.regression, 200_000, 50), loss, True
    )
for name in ("a9a", "sms_spam"):
    CASES[f"{name}, l1"] = partial(case, SETS[name], "l1")
OTHERS = {
    "100,000 × 80 in Fortran order": partial(converted, np.asfortranarray),
    "100,000 × 80 in float32": partial(converted, lambda X: X.astype(np.float32)),
    "usps": partial(data.parquet_set, "classification/usps.parquet", "digit"),
    "wide 300 × 5,000": partial(data.classification, 300, 5000),
}
CASES |= {
    f"{name}, squared_hinge": partial(case, load, "squared_hinge") for name, load in OTHERS.items()
}
