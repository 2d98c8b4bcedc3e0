"""Kernels and objectives computed from their definitions, and small problems to use them on."""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=float)


def kernel_matrix(name, A, B, gamma, degree=3, coef0=0.0):
    A, B = dense(A), dense(B)
    if name in ("rbf", "laplacian"):
        return np.exp(-gamma * cdist(A, B, "sqeuclidean" if name == "rbf" else "cityblock"))
    if name == "linear":
        return A @ B.T
    inner = gamma * A @ B.T + coef0
    return inner**degree if name == "poly" else np.tanh(inner)


def problems(model, y):
    """For each dual problem: its rows, targets, support places and signed multipliers."""
    coef, y = dense(model.dual_coef_), np.asarray(y)
    if not hasattr(model, "classes_"):
        yield np.arange(len(y)), y, np.arange(coef.shape[1]), coef[0]
        return
    spans = np.split(np.arange(coef.shape[1]), np.cumsum(model.n_support_)[:-1])
    for a, b in combinations(range(len(spans)), 2):
        rows = np.flatnonzero(np.isin(y, model.classes_[[a, b]]))
        target = np.where(y[rows] == model.classes_[b if len(spans) == 2 else a], 1.0, -1.0)
        multipliers = np.concatenate([coef[b - 1, spans[a]], coef[a, spans[b]]])
        yield rows, target, np.concatenate([spans[a], spans[b]]), multipliers


def recompute(model, X, y, weight=1.0):
    """The objective and the worst gap, from public attributes; the dual point must be feasible."""
    K = kernel_matrix(
        model.kernel, X, model.support_vectors_, model.gamma_, model.degree, model.coef0
    )
    C = (model.C_ if hasattr(model, "C_") else model.C) * np.broadcast_to(weight, len(y))
    epsilon, objective, worst = getattr(model, "epsilon", None), 0.0, 0.0
    for (rows, target, places, beta), b in zip(problems(model, y), model.intercept_, strict=True):
        support = model.support_[places]
        scores, own = K[:, places] @ beta, target[np.searchsorted(rows, support)]
        assert abs(beta.sum()) <= 1e-10 * np.abs(beta).sum()
        assert (np.abs(beta) <= C[support] * (1 + 1e-12)).all()
        if epsilon is None:
            assert (beta * own >= 0).all()
            slack = np.maximum(0, 1 - target * (scores[rows] + b))
        else:
            slack = np.maximum(0, np.abs(target - scores - b) - epsilon)
        half_norm = beta @ scores[support] / 2
        primal = half_norm + C[rows][slack > 0] @ slack[slack > 0]
        dual = beta @ own - (epsilon or 0) * np.abs(beta).sum() - half_norm
        objective, worst = objective + primal, max(worst, (primal - dual) / primal)
    return objective, worst


def assert_certified(model, X, y, weight=1.0):
    objective, gap = recompute(model, X, y, weight)
    certificate = model.certificate_
    assert certificate.converged and gap <= model.tol
    assert abs(certificate.gap - gap) <= 1e-9
    assert abs(certificate.objective - objective) <= 1e-9 * objective


def curved(n_rows, n_columns=4, n_classes=2, seed=0):
    """Rows and a noisy non-linear score, which is cut into classes unless `n_classes` is None."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    score = X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * rng.standard_normal(n_rows)
    if n_classes is None:
        return X, score
    return X, np.argsort(np.argsort(score)) * n_classes // n_rows
