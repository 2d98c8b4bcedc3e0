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
from sklearn.model_selection import GridSearchCV

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case
from benchmarks.texts import tf_idf, topics

TOLERANCES = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)
# A peer's ladder ends after a fit this slow, or once its objective has settled.
SLOW_SECONDS = 2.5
LIBLINEAR_SOLVERS = {"squared_hinge": (2, 1), "hinge": (3,), "l1": (5,), "crammer_singer": (4,)}
LIBLINEAR_SOLVERS |= {"epsilon_insensitive": (13,), "squared_epsilon_insensitive": (11,)}


def objective(X, y, loss, C, result):
    coef, intercept, penalised = result
    coef = np.atleast_2d(coef)
    scores = X @ coef.T + intercept
    if "epsilon" in loss:
        slack = abs(y - scores[:, 0])
    elif loss == "crammer_singer":
        own = y[:, None] == np.unique(y)
        slack = (scores + ~own).max(axis=1) - scores[own]
    else:
        signs = np.where(y[:, None] == np.unique(y)[-len(coef) :], 1, -1)
        slack = np.maximum(0, 1 - signs * scores)
    terms = np.append(coef, intercept * penalised)
    if loss == "l1":
        return abs(terms).sum() + C * (slack**2).sum()
    return terms @ terms / 2 + C * (slack ** (1 + ("squared" in loss))).sum()


def fit_estimator(library, X, y, loss, **settings):
    kind = library.LinearSVR if "epsilon" in loss else library.LinearSVC
    parameter = {"l1": "penalty", "crammer_singer": "multi_class"}.get(loss, "loss")
    model = kind(**{parameter: loss}, **settings).fit(X, y)
    return model.coef_, model.intercept_, library is not mf


def fit_liblinear(X, y, solver, C, tol):
    from liblinear.liblinearutil import train

    model = train(y, X, f"-s {solver} -c {C} -e {tol} -B 1 -q" + " -p 0" * (solver > 10))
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


def case(load, loss, memory=False, C=1.0):
    X, y = load()
    y = y if "epsilon" in loss else np.unique(y, return_inverse=True)[1]
    error = partial(objective, X, y, loss, C)
    # LIBLINEAR's wrapper takes seconds to convert a large dense array, so that is done for it.
    rows = sparse.csr_matrix(X) if X.size > 10**5 else X
    fits = {
        f"LIBLINEAR -s {s}": partial(fit_liblinear, rows, y, s, C) for s in LIBLINEAR_SOLVERS[loss]
    }
    if X.shape[0] > 10 * X.shape[1] and loss == "squared_hinge":
        del fits["LIBLINEAR -s 1"]  # On tall data its dual solver is always the slower one.
    fits["scikit-learn"] = partial(fit_estimator, svm, X, y, loss, C=C, random_state=0)
    if loss in ("hinge", "epsilon_insensitive") and not sparse.issparse(X) and len(y) > 10**4:
        # Their dual descent takes seconds here even at the loosest tolerance, so it stays there.
        peers = {f"{name} at 0.1": partial(fit, tol=0.1) for name, fit in fits.items()}
    else:
        peers = tightened(fits, error)
    return Case(
        partial(fit_estimator, mf, X, y, loss, C=C), peers, error, X.nbytes if memory else None
    )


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


def weighed_words(name):
    X, y = data.libsvm_set(name)
    return tf_idf(X), y


def graded(n_rows, n_columns, n_classes):
    X, y = data.regression(n_rows, n_columns, seed=3)
    return X, np.argsort(np.argsort(y)) * n_classes // n_rows


def unscaled():
    X, y = graded(3000, 30, 2)
    return X * 10.0 ** (np.arange(30) % 5 - 1) + 50, y


def predict(load, n_rows=None):
    X, y = load()
    ours, theirs = (partial(each.LinearSVC().fit(X, y).predict, X[:n_rows]) for each in (mf, svm))
    return Case(ours, {"scikit-learn": theirs})


def search(load):
    """Five values of C on five folds; the figure in brackets is the best score."""
    (X, y), Cs = load(), np.geomspace(1e-3, 10, 5)
    ours, theirs = mf.LinearSVCCV(Cs=Cs), GridSearchCV(svm.LinearSVC(), {"C": Cs})
    peers = {"scikit-learn": partial(theirs.fit, X, y)}
    return Case(partial(ours.fit, X, y), peers, lambda model: model.best_score_)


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
CASES["sms_spam, l1"] = partial(case, SETS["sms_spam"], "l1")

OTHER_SETS = {
    "100,000 × 80 in Fortran order": partial(converted, np.asfortranarray),
    "100,000 × 80 in float32": partial(converted, lambda X: X.astype(np.float32)),
    "3,000 × 30, unscaled": unscaled,
    "2,000 × 20, 40 classes": partial(graded, 2000, 20, 40),
    "1,000 × 20, 5 classes": partial(graded, 1000, 20, 5),
    "5,000 × 50": partial(graded, 5000, 50, 2),
    "3,000 × 400": partial(graded, 3000, 400, 2),
    "200 × 3,000": partial(graded, 200, 3000, 2),
    "60 × 20,000": partial(graded, 60, 20_000, 2),
    "100 × 2,000": partial(data.regression, 100, 2000),
    "100 × 5": SETS["tiny 100 × 5"],
    "iris": SETS["tiny iris"],
    "w8a": SETS["w8a"],
    "sparse 10,000 × 500": partial(data.sparse_regression, 10_000, 500, 100_000),
    "sparse 5,000 × 20,000": partial(data.sparse_regression, 5000, 20_000, 200_000),
    "sms_spam as TF-IDF": partial(weighed_words, "sms_spam"),
    "movie_reviews as TF-IDF": partial(weighed_words, "movie_reviews"),
    "text 300 × 3,000, 4 classes": partial(topics, 300, 3000, 4),
    "text 3,000 × 30,000, 10 classes": partial(topics, 3000, 30_000, 10),
    "text 20,000 × 1,000": partial(topics, 20_000, 1000, 2),
    "hashed text 2,000 × 1,048,576": partial(topics, 2000, 2**20, 2),
}
OTHER_FITS = [
    *((name, "squared_hinge", 1) for name in OTHER_SETS if "text" in name or "100,000" in name),
    ("3,000 × 30, unscaled", "squared_hinge", 1),
    ("2,000 × 20, 40 classes", "squared_hinge", 1),
    ("60 × 20,000", "squared_hinge", 1),
    ("sms_spam as TF-IDF", "squared_hinge", 1),
    ("movie_reviews as TF-IDF", "squared_hinge", 1),
    ("3,000 × 400", "hinge", 0.001),
    ("100 × 2,000", "epsilon_insensitive", 1),
    ("sparse 10,000 × 500", "epsilon_insensitive", 1),
    ("sparse 5,000 × 20,000", "epsilon_insensitive", 1),
    *((name, "l1", 1) for name in ("100 × 5", "5,000 × 50", "w8a", "movie_reviews as TF-IDF")),
    ("200 × 3,000", "l1", 0.1),
    ("iris", "crammer_singer", 1),
    ("1,000 × 20, 5 classes", "crammer_singer", 1),
    ("text 300 × 3,000, 4 classes", "crammer_singer", 1),
]
for name, loss, C in OTHER_FITS:
    title = f"other {name}, {loss}" + f", C={C}" * (C != 1)
    CASES[title] = partial(case, OTHER_SETS[name], loss, C=C)
for name in ("5,000 × 50", "text 3,000 × 30,000, 10 classes"):
    CASES[f"predict {name}"] = partial(predict, OTHER_SETS[name])
    CASES[f"predict one row of {name}"] = partial(predict, OTHER_SETS[name], 1)
for name in ("1,000 × 20, 5 classes", "sms_spam as TF-IDF"):
    CASES[f"search {name}"] = partial(search, OTHER_SETS[name])
