"""Synthetic problems, and the reference data sets where they are at hand."""

import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from scipy import sparse
from sklearn.datasets import load_svmlight_file

DATA = Path(os.environ.get("MARGINFIT_DATA", Path(__file__).parents[2] / "shared" / "data"))


def correlated_columns(rng, n_rows, n_columns, correlation):
    """Gaussian columns of unit variance, with the given correlation between neighbours."""
    X = rng.standard_normal((n_rows, n_columns))
    fresh = np.sqrt(1 - correlation**2)
    for rows in np.array_split(X, max(1, X.size // 2**17) if n_columns < 1000 else 1):
        for column in range(1, n_columns):
            rows[:, column] = correlation * rows[:, column - 1] + fresh * rows[:, column]
    return X


def planted_target(rng, X, n_true):
    """A linear signal on `n_true` columns, plus noise a third of its spread."""
    coef = np.zeros(X.shape[1])
    coef[rng.choice(X.shape[1], n_true, replace=False)] = rng.standard_normal(n_true)
    signal = X @ coef
    return signal + signal.std() / 3 * rng.standard_normal(len(signal))


def regression(n_rows, n_columns, correlation=0.6, seed=0):
    rng = np.random.default_rng(seed)
    X = correlated_columns(rng, n_rows, n_columns, correlation)
    return X, planted_target(rng, X, 50 if n_columns > n_rows else max(1, n_columns // 5))


def sparse_regression(n_rows, n_columns, stored, seed=0):
    rng = np.random.default_rng(seed)
    places = rng.integers(n_rows, size=stored), rng.integers(n_columns, size=stored)
    X = sparse.csr_matrix((rng.standard_normal(stored), places), shape=(n_rows, n_columns))
    return X, planted_target(rng, X, max(1, min(n_rows, n_columns) // 5))


def classification(n_rows, n_columns, curved=False, seed=0):
    """Labels of ±1 from a noisy linear score; `curved` adds terms that need a kernel."""
    rng = np.random.default_rng(seed)
    X = correlated_columns(rng, n_rows, n_columns, 0.4)
    score = X @ rng.standard_normal(n_columns)
    score /= score.std()
    if curved:
        score += np.sin(2 * X[:, 0]) + 0.7 * X[:, 1] * X[:, 2]
    return X, np.where(score + 0.3 * rng.standard_normal(n_rows) > 0, 1, -1)


def standardised(X):
    spread = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1)


def libsvm_set(name):
    """A CSR matrix and its labels, from `classification/NAME.svm.gz`."""
    X, y = load_svmlight_file(str(DATA / "classification" / f"{name}.svm.gz"))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, y


def parquet_set(path, target):
    """The complete rows of a Parquet file, with text columns as indicators."""
    import pandas as pd

    frame = pq.read_table(DATA / path).to_pandas().dropna()
    features = pd.get_dummies(frame.drop(columns=target), drop_first=True)
    return np.ascontiguousarray(features, dtype=np.float64), frame[target].to_numpy()
