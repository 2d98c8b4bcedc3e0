"""Lasso paths, single fits and cross-validation.

The error is the largest duality gap over the alphas, as a share of the null objective. Peers are
set to reach about 1e-6; marginfit runs at its default `tol`. The `tol` of adelie and glmnet bounds
a squared step, not the gap, so each case names the `step_tol` that they need.
"""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case
from benchmarks.outside_peers import outside_peers

PEER_TOL = 5e-7  # scikit-learn and celer compare the gap with tol times twice the null objective.
MANY = 10**5


def worst_gap(X, y, alphas, l1_ratio, centred, coefs):
    """The gap at the rescaled residual, with the ridge term written as extra rows."""
    coefs = np.asarray(coefs() if callable(coefs) else coefs, np.float64).reshape(X.shape[1], -1)
    X, y = X.astype(np.float64, copy=False), y - centred * y.mean()
    residuals = y[:, None] - X @ coefs
    residuals -= centred * residuals.mean(axis=0)
    l1, l2 = len(y) * alphas * l1_ratio, len(y) * alphas * (1 - l1_ratio)
    t = np.minimum(1, l1 / np.abs(X.T @ residuals - l2 * coefs).max(axis=0))
    squares = (residuals**2).sum(axis=0) + l2 * (coefs**2).sum(axis=0)
    gaps = (1 + t * t) * squares / 2 + l1 * np.abs(coefs).sum(axis=0) - t * (y @ residuals)
    return float(f"{gaps.max() / (y @ y / 2):.1e}")


def by_lars(X, y, alphas):
    gram = "auto" if X.shape[0] > X.shape[1] else None
    knots, _, coefs = linear_model.lars_path(
        X, y, Gram=gram, method="lasso", alpha_min=alphas[-1], max_iter=20 * min(X.shape)
    )

    def at_alphas():  # Not timed, which favours LARS.
        result = np.zeros((X.shape[1], len(alphas)))
        for j in np.flatnonzero(coefs.any(axis=1)):
            result[j] = np.interp(alphas, knots[::-1], coefs[j, ::-1])
        return result

    return at_alphas


def by_celer(X, y, alphas, l1_ratio):
    from celer import celer_path

    return celer_path(
        X, y, "lasso", alphas=alphas, l1_ratio=l1_ratio, tol=PEER_TOL, prune=True, max_iter=1000
    )[1]


def by_skglm(X, y, alphas, tol):
    from skglm import Lasso

    return Lasso(tol=tol, fit_intercept=False, max_iter=1000).path(X, y, alphas)[1]


def by_intelex(X, y, alpha):
    from sklearnex.preview.linear_model import Lasso

    return Lasso(alpha, tol=1e-7, max_iter=MANY).fit(X, y).coef_


def top_alpha(X, y):
    return np.abs(X.T @ y).max() / len(y)


def path(load, eps, step_tol, l1_ratio=1.0):
    """100 alphas without an intercept, on centred dense data in the peers' Fortran order."""
    X, y = load()
    X = X.tocsc() if sparse.issparse(X) else np.asfortranarray(X - X.mean(axis=0))
    y = y - y.mean()
    alphas = top_alpha(X, y) / l1_ratio * np.geomspace(1, eps, 100)
    shared = {"alphas": alphas, "l1_ratio": l1_ratio}
    peers = {
        "scikit-learn": lambda: linear_model.enet_path(X, y, tol=PEER_TOL, max_iter=MANY, **shared)[
            1
        ],
        "celer": partial(by_celer, X, y, alphas, l1_ratio),
    }
    if l1_ratio == 1:
        peers["skglm"] = partial(by_skglm, X, y, alphas, 1e-6 * alphas[-1])
        if not sparse.issparse(X):
            peers["LARS"] = partial(by_lars, X, y, alphas)
    peers |= outside_peers(X, y, alphas, tol=step_tol, l1_ratio=l1_ratio)
    error = partial(worst_gap, X, y, alphas, l1_ratio, False)
    return Case(lambda: mf.enet_path(X, y, **shared)[1], peers, error)


def multi_task(n_rows, n_columns, n_targets, eps):
    X, rng = data.regression(n_rows, n_columns)[0], np.random.default_rng(1)
    signal = X[:, :: max(3, n_columns // 30)]
    Y = signal @ rng.standard_normal((signal.shape[1], n_targets))
    Y += Y.std() / 3 * rng.standard_normal(Y.shape)
    peer = partial(linear_model.lasso_path, X, Y, eps=eps, tol=PEER_TOL, max_iter=MANY)
    return Case(lambda: mf.lasso_path(X, Y, eps=eps), {"scikit-learn": peer})


def beside_gram(n_rows, n_columns):
    """The tall path beside the one product that it cannot avoid."""
    X, y = data.regression(n_rows, n_columns)
    return Case(lambda: mf.lasso_path(X, y), {"X.T @ X": lambda: X.T @ X})


def single(load, share, step_tol=1e-13, convert=None, outside=True):
    """One fit with an intercept, at `share` of the alpha that zeroes everything."""
    import celer
    import skglm

    X, y = load()
    X = X if convert is None else convert(X)
    alpha = share * top_alpha(X, y - y.mean())
    models = {
        "scikit-learn": linear_model.Lasso(alpha, tol=PEER_TOL, max_iter=MANY),
        "celer": celer.Lasso(alpha, tol=PEER_TOL, max_iter=1000),
        "skglm": skglm.Lasso(alpha, tol=1e-6 * alpha, max_iter=1000),
    }
    if not sparse.issparse(X):
        models["LARS"] = linear_model.LassoLars(alpha, max_iter=MANY, fit_path=False)
        if X.shape[0] > X.shape[1]:
            models["scikit-learn with a Gram matrix"] = linear_model.Lasso(
                alpha, tol=PEER_TOL, max_iter=MANY, precompute=True
            )
    peers = {name: lambda model=model: model.fit(X, y).coef_ for name, model in models.items()}
    if not sparse.issparse(X):
        peers["intelex"] = partial(by_intelex, X, y, alpha)
    if outside:
        peers |= outside_peers(X, y, np.array([alpha]), tol=step_tol, fit_intercept=True)
    error = partial(worst_gap, X, y, np.array([alpha]), 1.0, True)
    return Case(lambda: mf.Lasso(alpha).fit(X, y).coef_, peers, error)


def cross_validation(load, **options):
    X, y = load()

    def error(model):
        return worst_gap(X, y, np.array([model.alpha_]), 1.0, True, model.coef_)

    peer = linear_model.LassoCV(tol=PEER_TOL, max_iter=MANY, **options)
    threaded = clone(peer).set_params(n_jobs=-1)
    peers = {
        "scikit-learn": lambda: peer.fit(X, y),
        "scikit-learn, n_jobs=-1": lambda: threaded.fit(X, y),
        "LARS": lambda: linear_model.LassoLarsCV().fit(X, y),
    }
    return Case(lambda: mf.LassoCV(**options).fit(X, y), peers, error)


def very_wide(share):
    X, y = data.sparse_regression(50_000, 1_000_000, 5_000_000)
    case = single(lambda: (X.tocsc(), y), share, outside=False)
    case.input_bytes = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
    return case


def synthetic(*shape, **options):
    return partial(data.regression, *shape, **options)


riboflavin = partial(data.parquet_set, "regression/riboflavin.parquet", "y")
golub = partial(data.parquet_set, "regression/golub.parquet", "golub.cl")
movie_reviews = partial(data.libsvm_set, "movie_reviews")
sms_spam = partial(data.libsvm_set, "sms_spam")

CASES = {
    "path 500 × 20,000": partial(path, synthetic(500, 20_000), 0.01, 1e-14),
    "path riboflavin": partial(path, riboflavin, 0.01, 1e-14),
    "path movie_reviews": partial(path, movie_reviews, 0.01, 1e-16),
    "path 100,000 × 500": partial(path, synthetic(100_000, 500), 0.001, 1e-13),
    "Gram limit 100,000 × 500": partial(beside_gram, 100_000, 500),
    "path golub": partial(path, golub, 0.01, 1e-14),
    "path sms_spam": partial(path, sms_spam, 0.01, 1e-14),
    "path 300 × 3,000, correlation 0.99": partial(path, synthetic(300, 3000, 0.99), 0.01, 1e-15),
    "path 200 × 5,000, l1_ratio 0.5": partial(path, synthetic(200, 5000), 0.01, 1e-14, 0.5),
    "multi-task path 200 × 10 × 3": partial(multi_task, 200, 10, 3, 0.001),
    "multi-task path 5,000 × 100 × 10": partial(multi_task, 5000, 100, 10, 0.001),
    "multi-task path 100 × 2,000 × 5": partial(multi_task, 100, 2000, 5, 0.03),
    "CV 200,000 × 200": partial(cross_validation, synthetic(200_000, 200)),
    "CV 500 × 20": partial(cross_validation, synthetic(500, 20)),
    "CV riboflavin": partial(cross_validation, riboflavin, eps=0.01),
    "fit 100 × 10": partial(single, synthetic(100, 10), 0.05),
    "fit 1,000 × 100": partial(single, synthetic(1000, 100), 0.05),
    "fit 100 × 1,000": partial(single, synthetic(100, 1000), 0.1),
    "fit 2,000 × 400, Fortran order": partial(
        single, synthetic(2000, 400), 0.2, convert=np.asfortranarray
    ),
    "fit 1,000 × 1,000, Fortran order": partial(
        single, synthetic(1000, 1000), 0.02, convert=np.asfortranarray
    ),
    "fit sparse 1,000 × 300": partial(
        single, partial(data.sparse_regression, 1000, 300, 6000), 0.05, convert=sparse.csc_matrix
    ),
    "fit sparse 20,000 × 90": partial(
        single, partial(data.sparse_regression, 20_000, 90, 180_000), 0.1, convert=sparse.csc_matrix
    ),
    "fit riboflavin": partial(single, riboflavin, 0.05),
    "fit movie_reviews": partial(single, movie_reviews, 0.02, 1e-15, sparse.csc_matrix),
    "fit 5,000 × 1,000": partial(single, synthetic(5000, 1000), 0.05),
    "fit 500 × 20,000": partial(single, synthetic(500, 20_000), 0.1),
    "fit 500 × 20,000, Fortran order": partial(
        single, synthetic(500, 20_000), 0.1, convert=np.asfortranarray
    ),
    "fit 2,000 × 5,000, float32": partial(
        single, synthetic(2000, 5000), 0.05, convert=np.float32, outside=False
    ),
    "fit 100,000 × 500, Fortran order": partial(
        single, synthetic(100_000, 500), 0.05, convert=np.asfortranarray
    ),
    "fit sparse 50,000 × 1,000,000": partial(very_wide, 0.1),
}
