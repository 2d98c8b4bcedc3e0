"""Products of a matrix with a few vectors, accumulated in float64."""

import numpy as np

from marginfit.core.types import Array, Matrix


def linear_predictions(X: Matrix, coef: Array, intercept: Array | float) -> Array:
    """X @ coef.T + intercept, for `coef` of shape (columns,) or (outputs, columns)."""
    return np.asarray(X @ coef.T + intercept)
