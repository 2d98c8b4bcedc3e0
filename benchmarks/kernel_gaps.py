"""Recompute the gap of `SVC` on every reference set: `python -m benchmarks.kernel_gaps [C...]`.

The checker reads public attributes only, so it serves the peers' models too.
"""

import sys
import time
from itertools import combinations

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

import marginfit as mf
from benchmarks import data

TARGETS = {
    "adult": "income",
    "cod_rna_scaled": "y",
    "letter": "lettr",
    "magic": "class",
    "mnist_5k": "digit",
    "phoneme": "class",
    "usps": "digit",
}
LIBSVM_SETS = [
    *("a9a", "heart_scale", "movie_reviews", "sms_spam"),
    *("svmguide1", "svmguide2", "svmguide3", "w8a"),
]


def load_classes(name, standardise):
    """A set, with its labels as integers. Text is scaled but not centred, and stays sparse."""
    if name in TARGETS:
        X, y = data.parquet_set(f"classification/{name}.parquet", TARGETS[name])
    else:
        X, y = data.libsvm_set(name)
    if standardise and X.shape[1] > 1000:
        spread = np.sqrt(np.ravel(X.power(2).mean(axis=0)) - np.ravel(X.mean(axis=0)) ** 2)
        X = (X @ sparse.diags(1 / np.where(spread > 0, spread, 1))).sorted_indices()
    elif standardise:
        X = data.standardised(dense(X))
    return X, np.unique(y, return_inverse=True)[1]


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def _problems(model, y):
    """Each problem's rows, its target for all rows, and its coefficient for each support vector."""
    coef = dense(model.dual_coef_).astype(float)
    if not hasattr(model, "classes_"):
        yield np.ones(len(y), bool), y, coef[0]
        return
    own = np.searchsorted(model.classes_, y[model.support_])
    for a, b in combinations(range(len(model.classes_)), 2):
        target = 1.0 * (y == model.classes_[a]) - (y == model.classes_[b])
        beta = np.where(own == a, coef[b - 1], 0) + np.where(own == b, coef[a], 0)
        yield target != 0, -target if len(coef) == 1 else target, beta


def recomputed_gap(model, X, y, weight=None):
    """The worst relative duality gap over the model's problems."""
    X = X.astype(float)
    X = dense(X) if X.shape[1] <= 1000 else X
    gamma = model.gamma
    if gamma == "scale":
        squares = X.power(2) if sparse.issparse(X) else X**2
        gamma = getattr(model, "gamma_", 1 / (X.shape[1] * (squares.mean() - X.mean() ** 2)))
    constants = {"gamma": gamma, "degree": model.degree, "coef0": model.coef0}
    members, targets, betas = zip(*_problems(model, y), strict=True)
    vectors, coef = X[model.support_], np.column_stack(betas)
    scores = np.vstack(
        [
            pairwise_kernels(
                X[first : first + 256], vectors, model.kernel, filter_params=True, **constants
            )
            @ coef
            for first in range(0, len(y), 256)
        ]
    )
    costs, epsilon = (
        model.C * (np.ones(len(y)) if weight is None else weight),
        model.epsilon if y.dtype.kind == "f" else 0,
    )
    gaps = []
    for rows, target, beta, f, b in zip(
        members, targets, betas, scores.T, model.intercept_, strict=True
    ):
        losses = np.abs(target - f - b) - epsilon if y.dtype.kind == "f" else 1 - target * (f + b)
        half_norm = beta @ f[model.support_] / 2
        primal = half_norm + costs[rows] @ np.maximum(losses[rows], 0)
        dual = beta @ target[model.support_] - epsilon * np.abs(beta).sum() - half_norm
        gaps.append((primal - dual) / primal)
    return max(gaps)


def main():
    print("| Set | C | Seconds | Certified gap | Recomputed gap |\n|---|---|---|---|---|")
    worst = 0.0
    for name in sorted([*TARGETS, *LIBSVM_SETS]):
        X, y = load_classes(name, standardise=True)
        for C in map(float, sys.argv[1:] or [1]):
            start = time.perf_counter()
            model = mf.SVC(C=C).fit(X, y)
            seconds, gap = time.perf_counter() - start, recomputed_gap(model, X, y)
            cells = f"{seconds:.2f} | {model.certificate_.gap:.3e} | {gap:.3e}"
            print(f"| {name} | {C:g} | {cells} |", flush=True)
            worst = max(worst, gap)
    sys.exit(int(worst > mf.SVC().tol))


if __name__ == "__main__":
    main()
