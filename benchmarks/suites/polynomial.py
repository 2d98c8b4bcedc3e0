"""Polynomials, collinearity and diagnostics. In brackets: the residual sum, or the largest VIF."""

from functools import partial

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case


def curved(n_rows, n_columns):
    X, y = data.regression(n_rows, n_columns)
    return X, y + 0.2 * X[:, 0] ** 3 + X[:, 0] * X[:, -1]


def pipeline(degree, regression=LinearRegression):
    return make_pipeline(PolynomialFeatures(degree, include_bias=False), regression())


def fit(n_rows, n_columns, degree):
    from sklearnex.linear_model import LinearRegression as Intelex

    X, y = curved(n_rows, n_columns)
    expanded_bytes = (
        8 * n_rows * PolynomialFeatures(degree, include_bias=False).fit(X).n_output_features_
    )
    return Case(
        lambda: mf.PolynomialRegression(degree).fit(X, y),
        {
            "scikit-learn": lambda: pipeline(degree).fit(X, y),
            "intelex": lambda: pipeline(degree, Intelex).fit(X, y),
        },
        lambda model: np.square(y - model.predict(X)).sum(),
        expanded_bytes if expanded_bytes > 1e8 else None,
    )


def predict(n_rows, n_columns, degree):
    X, y = curved(n_rows, n_columns)
    ours, theirs = (
        m.fit(X[:2000], y[:2000]) for m in (mf.PolynomialRegression(degree), pipeline(degree))
    )
    return Case(lambda: ours.predict(X), {"scikit-learn": lambda: theirs.predict(X)})


def choose_degree(n_rows, n_columns, highest):
    X, y = curved(n_rows, n_columns)
    grid = {"polynomialfeatures__degree": range(1, highest + 1)}
    search = GridSearchCV(pipeline(1), grid, scoring="neg_mean_squared_error")
    return Case(
        lambda: mf.PolynomialRegressionCV(highest, cv=5).fit(X, y),
        {"scikit-learn": lambda: search.fit(X, y)},
    )


def inflation(n_rows, n_columns):
    X, y = data.regression(n_rows, n_columns)
    return Case(
        lambda: mf.collinearity(X), {"our own fit": lambda: mf.LinearRegression().fit(X, y)}
    )


def diagnostics(n_rows, n_columns, compare):
    import statsmodels.api as sm
    from statsmodels.stats.diagnostic import het_breuschpagan

    X, y = data.regression(n_rows, n_columns)

    def by_statsmodels():
        fitted = sm.OLS(y, sm.add_constant(X)).fit()
        return fitted.get_influence().cooks_distance, het_breuschpagan(
            fitted.resid, fitted.model.exog
        )

    return Case(
        lambda: mf.LinearRegression().fit(X, y).diagnostics(X, y),
        {"statsmodels": by_statsmodels} if compare else {},
        input_bytes=X.nbytes,
    )


CASES = {
    "Cubic 200,000 × 10": partial(fit, 200_000, 10, 3),
    "Quadratic 50,000 × 25": partial(fit, 50_000, 25, 2),
    "Degree 6, 1,000,000 × 1": partial(fit, 1_000_000, 1, 6),
    "Cubic 200 × 2": partial(fit, 200, 2, 3),
    "predict cubic 200,000 × 10": partial(predict, 200_000, 10, 3),
    "Degrees 1 to 4 by 5 folds, 20,000 × 5": partial(choose_degree, 20_000, 5, 4),
    "All VIFs 200,000 × 200": partial(inflation, 200_000, 200),
    "Fit and diagnostics 100,000 × 100": partial(diagnostics, 100_000, 100, True),
    "Fit and diagnostics 1,000,000 × 100": partial(diagnostics, 1_000_000, 100, False),
}
