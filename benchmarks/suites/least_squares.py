"""Least squares and ridge. The figure in brackets is the objective, unless a case says."""

import warnings
from functools import partial

import numpy as np
from scipy.linalg import cho_solve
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


def several_targets(name, n_rows, n_columns, n_targets):
    X, rng = data.regression(n_rows, n_columns)[0], np.random.default_rng(1)
    Y = X @ rng.standard_normal((n_columns, n_targets))
    Y += Y.std() / 3 * rng.standard_normal(Y.shape)
    return fit(name, X, Y, intelex=n_rows > n_columns and name != "RidgeCV")


def with_slope_error(n_rows, n_columns, convert):
    """The error is that of the slopes, against a QR solution refined with long doubles."""
    X, y = data.regression(n_rows, n_columns)
    X = convert(X)
    A, b = X.astype(np.longdouble), y.astype(np.longdouble)
    A, b = A - A.mean(axis=0), b - b.mean()
    R, exact = np.linalg.qr(A.astype(np.float64), "r"), np.zeros(n_columns, np.longdouble)
    for _ in range(3):
        exact += cho_solve((R, False), ((b - A @ exact) @ A).astype(np.float64))
    case = fit(OLS, X, y)
    case.error = lambda model: float(f"{abs(model.coef_ - exact).max() / abs(exact).max():.0e}")
    return case


def nearly_exact(n_rows, n_columns):
    X = data.regression(n_rows, n_columns)[0]
    return fit(OLS, X, X @ np.arange(n_columns))


def nonnegative(n_rows, n_columns):
    X, y = data.regression(n_rows, n_columns)
    return Case(
        lambda: mf.LinearRegression(positive=True).fit(X, y),
        {"scikit-learn": lambda: linear_model.LinearRegression(positive=True).fit(X, y)},
        partial(objective, X, y, None),
    )


def in_batches(n_rows, n_columns, n_batches):
    """scikit-learn has no `partial_fit` for ridge; intelex has an incremental class."""
    from sklearnex.linear_model import IncrementalRidge

    X, y = data.regression(n_rows, n_columns)

    def learn(model):
        for batch in zip(np.array_split(X, n_batches), np.array_split(y, n_batches), strict=True):
            model.partial_fit(*batch)
        return objective(X[:9], y[:9], None, model)

    return Case(lambda: learn(mf.Ridge()), {"intelex": lambda: learn(IncrementalRidge())}, float)


def hashed():
    X, y = data.libsvm_set("sms_spam")
    places = np.sort(np.random.default_rng(0).choice(2**20, X.shape[1], replace=False))
    return type(X)((X.data, places[X.indices].astype(np.int32), X.indptr), (len(y), 2**20)), y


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


def with_indicators(X):
    """Five sets of ten indicators, each of which adds up to the intercept."""
    levels = np.random.default_rng(2).integers(10, size=(len(X), 5))
    X[:, :50] = np.eye(10)[levels].reshape(len(X), -1)
    return X


def cross_validate(n_rows, n_columns, cv=None, alphas=ALPHAS):
    X, y = data.regression(n_rows, n_columns)
    return Case(
        lambda: mf.RidgeCV(alphas, cv=cv).fit(X, y),
        {"scikit-learn": lambda: linear_model.RidgeCV(alphas, cv=cv).fit(X, y)},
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
    "500 × 20,000, 1% stored": partial(data.sparse_regression, 500, 20_000, 100_000),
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
    "OLS 300,000 × 70, float32": partial(with_slope_error, 300_000, 70, as_float32),
    "OLS 300,000 × 70, weighted": partial(dense, OLS, 300_000, 70, weighted=True),
    "OLS 300,000 × 70, ill-conditioned": partial(with_slope_error, 300_000, 70, ill_conditioned),
    "OLS 200,000 × 40, exact fit": partial(nearly_exact, 200_000, 40),
    "OLS 100,000 × 100, dependent": partial(dense, OLS, 100_000, 100, with_indicators),
    "OLS 10,000 × 600, dependent": partial(dense, OLS, 10_000, 600, with_indicators),
    "Ridge 10,000 × 500, float32": partial(dense, "Ridge", 10_000, 500, as_float32),
    **{
        f"Ridge {n:,} × {p:,}": partial(dense, "Ridge", n, p)
        for n, p in ((2000, 300), (1000, 900), (3000, 2000), (100, 3000), (1500, 4000))
    },
    **{
        f"{name} {n:,} × {p:,}, {t:,} targets": partial(several_targets, name, n, p, t)
        for n, p, t in ((5000, 100, 500), (200, 30, 2000), (200, 2000, 200))
        for name in ("Ridge", "RidgeCV")
    },
    "Non-negative 200 × 10": partial(nonnegative, 200, 10),
    "Non-negative 1,000 × 400": partial(nonnegative, 1000, 400),
    "Non-negative 100 × 500": partial(nonnegative, 100, 500),
    "partial_fit 200,000 × 50, 20 batches": partial(in_batches, 200_000, 50, 20),
    "partial_fit 5,000 × 50, 50 batches": partial(in_batches, 5000, 50, 50),
    "Ridge sparse sms_spam, hashed": partial(sparse, "Ridge", hashed),
    **{
        f"{label} sparse {title}": partial(sparse, name, load)
        for title, load in SPARSE_SETS.items()
        for label, name in (("OLS", OLS), ("Ridge", "Ridge"))
    },
    "RidgeCV, 50 alphas, 200,000 × 200": partial(cross_validate, 200_000, 200),
    "RidgeCV, 50 alphas, 500 × 20,000": partial(cross_validate, 500, 20_000),
    "RidgeCV, 50 alphas, 500 × 10": partial(cross_validate, 500, 10),
    "RidgeCV, 50 alphas, 5 folds, 20,000 × 50": partial(cross_validate, 20_000, 50, 5),
    **{
        f"RidgeCV, 3 alphas, {n:,} × {p:,}": partial(cross_validate, n, p, alphas=(0.1, 1.0, 10.0))
        for n, p in ((130, 7), (1000, 500), (500, 1000))
    },
    "predict 500,000 × 100": partial(predict, partial(data.regression, 500_000, 100)),
    "predict 500,000 × 100, float32": partial(
        predict, partial(data.regression, 500_000, 100), as_float32
    ),
    "predict 500 × 10": partial(predict, partial(data.regression, 500, 10)),
    "predict one row of 10": partial(predict, partial(data.regression, 500, 10), lambda X: X[:1]),
    "predict sparse 100,000 × 2,000": partial(predict, SPARSE_SETS["100,000 × 2,000, 1% stored"]),
    "Fit and summary 200,000 × 50": partial(summarise, 200_000, 50, "classical"),
    "Fit and HC3 summary 200,000 × 50": partial(summarise, 200_000, 50, "HC3"),
    "Fit and summary 2,000 × 600": partial(summarise, 2000, 600, "classical"),
    "Fit and summary 500 × 10": partial(summarise, 500, 10, "classical"),
}
