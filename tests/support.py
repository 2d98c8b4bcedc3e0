"""Helpers that several test modules share."""

import json
from pathlib import Path

import numpy as np
import pytest

from marginfit.core.design import ArrayDesign, BatchDesign

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def data_file(name):
    """The path of a reference data set; the test is skipped where that is absent."""
    path = DATA / name
    if not path.exists():
        pytest.skip(f"the reference data set {name} is absent")
    return path


def in_batches(X, y, weight=None, cuts=(0.1, 0.1, 0.55)):
    """A batch-backed design over the arrays, with uneven batches and an empty one."""
    n_rows = X.shape[0]
    whole = ArrayDesign(X, np.asarray(y, dtype=float), weight)
    parts = np.split(np.arange(n_rows), [int(cut * n_rows) for cut in cuts])
    return BatchDesign(lambda: map(whole.take, parts), n_rows, X.shape[1], whole.n_targets)


NIST_SETS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST_SETS += [f"Wampler{number}" for number in range(1, 6)]


def nist_problem(name):
    """X, y and the certified values of one of NIST's linear regression sets."""
    certified = json.loads(data_file("nist/certified.json").read_text())[name]
    table = np.genfromtxt(data_file(f"nist/{name}.csv"), delimiter=",", names=True)
    X = np.column_stack([table[column] for column in table.dtype.names if column != "y"])
    return X, table["y"].copy(), certified


def correct_digits(found, certified):
    """The fewest correct digits among the values that are not certified as zero."""
    exact = np.array(certified, dtype=float)
    errors = np.abs(found - exact)[exact != 0] / np.abs(exact[exact != 0])
    return -np.log10(errors.max(initial=1e-16))


def exact_ridge(X, y, alpha=0.0, weight=None, fit_intercept=True):
    """The (shortest) ridge slopes and the intercept, computed with 120 digits."""
    import mpmath

    with mpmath.workdps(120):
        precise = np.vectorize(lambda value: mpmath.mpf(float(value)), otypes=[object])
        Z, s = (
            precise(np.column_stack((X, y))),
            precise(np.ones(len(y)) if weight is None else weight),
        )
        mean = s @ Z / s.sum() * int(fit_intercept)
        A = (Z - mean) * np.array([mpmath.sqrt(value) for value in s])[:, None]
        A, b = A[:, :-1], A[:, -1]
        is_wide = A.shape[1] > len(A)
        # A vanishing penalty picks the shortest solution.
        gram = mpmath.matrix((A @ A.T if is_wide else A.T @ A).tolist())
        gram += mpmath.eye(gram.rows) * (mpmath.mpf(float(alpha)) or mpmath.mpf(10) ** -55)
        solution = np.array(list(mpmath.lu_solve(gram, list(b if is_wide else A.T @ b))))
        coef = A.T @ solution if is_wide else solution
        return coef.astype(float), float(mean[-1] - mean[:-1] @ coef)
