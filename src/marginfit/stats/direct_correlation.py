"""Pearson's coefficients of an array whose values are all present and of ordinary size."""

from contextlib import nullcontext

import numpy as np

from marginfit.core.column_sums import column_sums
from marginfit.core.design import ArrayDesign
from marginfit.core.jit import jit
from marginfit.core.memory import require_memory
from marginfit.core.products import column_products
from marginfit.core.short_moments import central_values, is_short
from marginfit.core.threads import serial_blas
from marginfit.core.types import Array

# Squares of smaller or larger values lose digits or overflow.
SAFE_SIZES = 1e-120, 1e120
_LEAST_SQUARES, _MOST_SQUARES = SAFE_SIZES[0] ** 2, SAFE_SIZES[1] ** 2
_SMALL_VALUES = 2**18
_POOLED_WORK = 2**28
# Sums about a row that lies this many variances out have lost too many digits.
_OUTLYING = 1e3


@jit
def _normalise(products: Array, shifted: Array, totals: Array) -> bool:
    """Turn shifted columns' products into coefficients, or return False if some need care."""
    size = len(products)
    scale, along = np.empty(size), np.empty(size)
    for j in range(size):
        along[j] = totals[j] / np.sqrt(len(shifted))
        squares = products[j, j] - along[j] * along[j]
        scale[j] = 1 / np.sqrt(squares)
        if not _LEAST_SQUARES < squares < _MOST_SQUARES:
            scale[j] = np.nan
            for i in range(len(shifted)):
                if shifted[i, j] != 0:
                    return False
    for i in range(size):
        row = products[i]
        for j in range(size):
            value = (row[j] - along[i] * along[j]) * (scale[i] * scale[j])
            row[j] = 1.0 if value > 1 else -1.0 if value < -1 else value
        row[i] = scale[i] / scale[i]
    return True


def _matrix(design: ArrayDesign) -> Array | None:
    X, size = design.X, design.n_columns
    job = f"The correlations of {size:,} columns"
    require_memory(8 * (size**2 + X.size), job, "Use fewer columns.")
    # A brief product ends before the pool has started, and threaded BLAS serves it better.
    is_pooled = X.size * size >= _POOLED_WORK
    with serial_blas() if is_pooled else nullcontext():
        shifted = X - central_values(X, None)
        products = column_products(shifted) if is_pooled else shifted.T @ shifted
        totals = np.ones(len(X)) @ shifted
    return products if _normalise(products, shifted, totals) else None


def _against_target(design: ArrayDesign) -> Array | None:
    n_rows = design.n_rows
    target = design.y[:, 0] - design.y[0, 0]
    target -= target.sum() / n_rows
    target_squares = np.einsum("i,i", target, target)
    if not _LEAST_SQUARES < target_squares < _MOST_SQUARES:
        return None
    origin, first, second, cross = column_sums(design.X, np.ones(n_rows), target, 0)
    squares = second - first**2 / n_rows
    is_plain = (_OUTLYING * squares > second) & (squares > _LEAST_SQUARES)
    if not is_plain.all():
        if (second[~is_plain] != 0).any():
            return None
        # Such a column is constant, unless it is so near zero that its squares underflowed.
        (small,) = (~is_plain & (np.abs(origin) < 1e20 * SAFE_SIZES[0])).nonzero()
        if abs(design.X[:, small]).sum() != 0:
            return None
    if not second.max() < _MOST_SQUARES:
        return None
    cross -= first * (target.sum() / n_rows)
    return (cross / (np.sqrt(squares) * np.sqrt(target_squares))).clip(-1, 1)


@np.errstate(all="ignore")
def direct_coefficients(design: ArrayDesign) -> Array | None:
    """The coefficients, or None if a value needs care or a summary of the rows would be quicker."""
    if design.weight is not None:
        return None
    if design.n_targets:
        return _against_target(design)
    is_small = not design.is_sparse and design.X.size <= _SMALL_VALUES
    return _matrix(design) if is_small or is_short(design) else None
