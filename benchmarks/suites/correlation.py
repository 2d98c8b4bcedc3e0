"""Pearson and Spearman beside NumPy, SciPy, pandas, Polars and scikit-learn."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from scipy import stats
from sklearn.feature_selection import r_regression

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case
from marginfit.core.design import ArrayDesign
from marginfit.core.moments import moments_of


def columns(n_rows, n_columns, convert=np.asarray):
    return convert(data.regression(n_rows, n_columns)[0])


def with_ties(X):
    return X.round(1)


def with_gaps(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)


def pearson_matrix(*shape):
    X = columns(*shape)
    return Case(lambda: mf.pearson(X), {"numpy.corrcoef": lambda: np.corrcoef(X, rowvar=False)})


def pearson_beside_gram():
    X = columns(200_000, 200)
    return Case(lambda: mf.pearson(X), {"our Gram pass": lambda: moments_of(ArrayDesign(X))})


def spearman_matrix(*shape):
    X = columns(*shape)
    frame = pl.DataFrame(X)
    peers = {
        "Polars": lambda: frame.select(pl.all().rank()).corr(),
        "SciPy": lambda: stats.spearmanr(X),
    }
    return Case(lambda: mf.spearman(X), peers)


def pearson_with_target(build, *shape):
    X, y = build(*shape)
    return Case(lambda: mf.pearson(X, y), {"r_regression": lambda: r_regression(X, y)})


def spearman_with_target(*shape):
    X, y = data.regression(*shape)
    frame, target = pl.DataFrame(X), pl.Series(y)
    return Case(
        lambda: mf.spearman(X, y),
        {"Polars": lambda: frame.select(pl.corr(pl.all().rank(), pl.lit(target.rank())))},
    )


def inflation_factors(*shape):
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    X = columns(*shape)
    padded = np.column_stack((X, np.ones(len(X))))

    def by_numpy():
        matrix = np.corrcoef(X, rowvar=False)
        return np.linalg.inv(matrix).diagonal(), np.linalg.eigvalsh(matrix)

    peers = {"NumPy, by hand": by_numpy}
    if X.size < 10**5:
        peers["statsmodels"] = lambda: [
            variance_inflation_factor(padded, j) for j in range(shape[1])
        ]
    return Case(lambda: mf.collinearity(X), peers)


def pairwise(method, *shape):
    X = columns(*shape, with_gaps)
    frame, correlate = pd.DataFrame(X), getattr(mf, method)
    return Case(lambda: correlate(X, nan_policy="omit"), {"pandas": lambda: frame.corr(method)})


CASES = {
    "Pearson 200,000 × 200": partial(pearson_matrix, 200_000, 200),
    "Pearson 200,000 × 200, beside the Gram pass": pearson_beside_gram,
    "Pearson 500,000 × 30, Fortran": partial(pearson_matrix, 500_000, 30, np.asfortranarray),
    "Pearson 500 × 2,000": partial(pearson_matrix, 500, 2000),
    "Pearson 3,000 × 1,000": partial(pearson_matrix, 3000, 1000),
    "Pearson 1,000 × 200": partial(pearson_matrix, 1000, 200),
    "Pearson 2,000 × 50": partial(pearson_matrix, 2000, 50),
    "Pearson 100 × 5": partial(pearson_matrix, 100, 5),
    "Pearson with y, 200,000 × 200": partial(pearson_with_target, data.regression, 200_000, 200),
    "Pearson with y, 200 × 50,000": partial(pearson_with_target, data.regression, 200, 50_000),
    "Pearson with y, sparse 100,000 × 20,000": partial(
        pearson_with_target, data.sparse_regression, 100_000, 20_000, 2_000_000
    ),
    "Pearson with gaps, 50,000 × 60": partial(pairwise, "pearson", 50_000, 60),
    "Spearman 200,000 × 200": partial(spearman_matrix, 200_000, 200),
    "Spearman 200,000 × 200, ties": partial(spearman_matrix, 200_000, 200, with_ties),
    "Spearman 500,000 × 10, float32": partial(spearman_matrix, 500_000, 10, np.float32),
    "Spearman 100 × 5": partial(spearman_matrix, 100, 5),
    "Spearman with y, 50,000 × 100": partial(spearman_with_target, 50_000, 100),
    "Spearman with gaps, 10,000 × 30": partial(pairwise, "spearman", 10_000, 30),
    "Collinearity 200 × 10": partial(inflation_factors, 200, 10),
    "Collinearity 3,000 × 500": partial(inflation_factors, 3000, 500),
    "Collinearity 200,000 × 50": partial(inflation_factors, 200_000, 50),
}
