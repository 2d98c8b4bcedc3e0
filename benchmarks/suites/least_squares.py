"""Least squares and ridge. The figure in brackets is the objective, or the chosen alpha."""

import warnings
from functools import partial

import numpy as np
from sklearn import linear_model

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case

warnings.simplefilter("ignore", mf.DependentColumnsWarning)
ALPHAS = np.logspace(-2, 5, 50)
# On sparse data scikit-learn is tightened until it is this near to our objective.
SPARSE_GAP = 1e-12


def objective(X, y, weight, model):
    residuals = y - X @ model.coef_.astype(np.float64).T - model.intercept_
    squares = residuals**2 if weight is None else weight * residuals**2
    return squares.sum() + getattr(model, "alpha", 0.0) * (model.coef_**2).sum()


def fit(name, X, y, weight=None, intelex=True, **peer_settings):
    peers = {"scikit-learn": getattr(linear_model, name)}
    if intelex:
        import sklearnex.linear_model

        peers["intelex"] = getattr(sklearnex.linear_model, name)
    return Case(
        lambda: getattr(mf, name)().fit(X, y, weight),
        {k: lambda peer=peer: peer(**peer_settings).fit(X, y, weight) for k, peer in peers.items()},
        partial(objective, X, y, weight),
        X.nbytes if getattr(X, "nbytes", 0) > 5e8 else None,
    )


def dense(name, n_rows, n_columns, convert=np.asarray, weighted=False):
    X, y = data.regression(n_rows, n_columns)
    weight = np.random.default_rng(1).uniform(0.5, 2, n_rows) if weighted else None
    return fit(name, convert(X), y, weight, intelex=n_rows > n_columns)


def sparse(name, load):
    X, y = load()
    ours = objective(X, y, None, getattr(mf, name)().fit(X, y))
    aim = ours + SPARSE_GAP * max(ours, 1e-12 * y.var() * len(y))
    for tol in 10.0 ** -np.arange(6, 13):
        if objective(X, y, None, getattr(linear_model, name)(tol=tol).fit(X, y)) <= aim:
            break
    return fit(name, X, y, intelex=False, tol=tol)


def ill_conditioned(X):
    X[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    return X


def cross_validate(n_rows, n_columns, cv=None):
    X, y = data.regression(n_rows, n_columns)
    return Case(
        lambda: mf.RidgeCV(ALPHAS, cv=cv).fit(X, y),
        {"scikit-learn": lambda: linear_model.RidgeCV(ALPHAS, cv=cv).fit(X, y)},
        lambda model: model.alpha_,
    )


def predict(load, convert=lambda X: X):
    X, y = load()
    ours, theirs = (m.Ridge().fit(X[:2000], y[:2000]) for m in (mf, linear_model))
    X = convert(X)
    if X.dtype == np.float32:
        theirs.coef_ = theirs.coef_.astype(np.float32)
    return Case(lambda: ours.predict(X), {"scikit-learn": lambda: theirs.predict(X)})


def summarise(n_rows, n_columns, cov):
    import statsmodels.api as sm

    X, y = data.regression(n_rows, n_columns)
    cov_type = cov.replace("classical", "nonrobust")

    def by_statsmodels():
        fitted = sm.OLS(y, sm.add_constant(X)).fit(cov_type=cov_type)
        return fitted.bse, fitted.pvalues, fitted.conf_int(), fitted.f_pvalue, fitted.bic

    return Case(
        lambda: [mf.LinearRegression().fit(X, y).summary(X, y, cov=cov).stderr],
        {"statsmodels": by_statsmodels},
        lambda results: results[0].sum(),
    )


def as_float32(X):
    return X.astype(np.float32)


OLS = "LinearRegression"
SPARSE_SETS = {
    "100,000 × 2,000, 1% stored": partial(data.sparse_regression, 100_000, 2000, 2_000_000),
    "200,000 × 50,000, 2 million stored": partial(
        data.sparse_regression, 200_000, 50_000, 2_000_000
    ),
    "5,000 × 300, 2% stored": partial(data.sparse_regression, 5000, 300, 30_000),
    **{name: partial(data.libsvm_set, name) for name in ("a9a", "sms_spam", "movie_reviews")},
}
CASES = {
    **{
        f"{label} {n:,} × {p:,}": partial(dense, name, n, p)
        for n, p in (
            (1_000_000, 100),
            (2_000_000, 8),
            (20_000, 1000),
            (5000, 50),
            (500, 10),
            (500, 20_000),
        )
        for label, name in (("OLS", OLS), ("Ridge", "Ridge"))
    },
    "OLS 300,000 × 70, Fortran order": partial(dense, OLS, 300_000, 70, np.asfortranarray),
    "OLS 300,000 × 70, float32": partial(dense, OLS, 300_000, 70, as_float32),
    "OLS 300,000 × 70, weighted": partial(dense, OLS, 300_000, 70, weighted=True),
    "OLS 300,000 × 70, ill-conditioned": partial(dense, OLS, 300_000, 70, ill_conditioned),
    **{
        f"{label} sparse {title}": partial(sparse, name, load)
        for title, load in SPARSE_SETS.items()
        for label, name in (("OLS", OLS), ("Ridge", "Ridge"))
    },
    "RidgeCV, 50 alphas, 200,000 × 200": partial(cross_validate, 200_000, 200),
    "RidgeCV, 50 alphas, 500 × 20,000": partial(cross_validate, 500, 20_000),
    "RidgeCV, 50 alphas, 500 × 10": partial(cross_validate, 500, 10),
    "RidgeCV, 50 alphas, 5 folds, 20,000 × 50": partial(cross_validate, 20_000, 50, 5),
    "predict 500,000 × 100": partial(predict, partial(data.regression, 500_000, 100)),
    "predict 500,000 × 100, float32": partial(
        predict, partial(data.regression, 500_000, 100), as_float32
    ),
    "predict 500 × 10": partial(predict, partial(data.regression, 500, 10)),
    "predict one row of 10": partial(predict, partial(data.regression, 500, 10), lambda X: X[:1]),
    "predict sparse 100,000 × 2,000": partial(predict, SPARSE_SETS["100,000 × 2,000, 1% stored"]),
    "Fit and summary 200,000 × 50": partial(summarise, 200_000, 50, "classical"),
    "Fit and HC3 summary 200,000 × 50": partial(summarise, 200_000, 50, "HC3"),
    "Fit and summary 500 × 10": partial(summarise, 500, 10, "classical"),
}
