"""Arithmetic with 32 digits. A value is the sum of a high and a low float64.

An array of such values is a float64 array whose first axis, of length two, holds the parts.
"""

from typing import Any

import numpy as np

from marginfit.core.jit import inner, jit
from marginfit.core.simd import fma
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array

Pair = tuple[float, float]
# For kernels to pass as an index: a literal would compile its callee a second time.
ZERO: Any = np.int64(0)
# Multiply-adds between two returns to Python, where Ctrl-C lands.
WORK_PER_CALL = 2**27


@inner
def two_sum(a: float, b: float) -> Pair:
    """The rounded sum, and exactly what the rounding lost."""
    high = a + b
    b_part = high - a
    return high, (a - (high - b_part)) + (b - b_part)


@inner
def multiply_add(a: Pair, b: Pair, c: Pair) -> Pair:
    """a * b + c."""
    product = a[0] * b[0]
    low = fma(a[0], b[1], fma(a[1], b[0], fma(a[0], b[0], -product)))
    high, lost = two_sum(product, c[0])
    return two_sum(high, lost + (low + c[1]))


@jit
def reciprocal(a: Pair) -> Pair:
    """1 / a."""
    guess = 1.0 / a[0]
    error = multiply_add(a, (-guess, 0.0), (1.0, 0.0))
    return two_sum(guess, guess * error[0])


@inner
def square_root(a: Pair) -> Pair:
    """The root of a positive value."""
    guess = np.sqrt(a[0])
    error = multiply_add((guess, 0.0), (-guess, 0.0), a)
    return two_sum(guess, error[0] / (2.0 * guess))


@jit
def add_row(
    target: Array, row: int, factor: Pair, source: Array, source_row: int, first: int
) -> None:
    """Add `factor` times a row of `source` to a row of `target`, from column `first` on."""
    high, low = target[0, row, first:], target[1, row, first:]
    other_high, other_low = source[0, source_row, first:], source[1, source_row, first:]
    for j in range(len(high)):
        high[j], low[j] = multiply_add(factor, (other_high[j], other_low[j]), (high[j], low[j]))


@jit
def _add_product(target: Array, left: Array, right: Array, first: int, stop: int) -> None:
    for i in range(first, stop):
        for k in range(left.shape[2]):
            if left[0, i, k] != 0.0:
                add_row(target, i, (left[0, i, k], left[1, i, k]), right, k, ZERO)


@jit
def add_to_diagonal(target: Array, value: float, count: int) -> None:
    """Add a float64 value to the first `count` entries of a matrix's diagonal."""
    for j in range(count):
        high, lost = two_sum(target[0, j, j], value)
        target[0, j, j], target[1, j, j] = two_sum(high, lost + target[1, j, j])


def add_product(target: Array, left: Array, right: Array) -> Array:
    """Add the matrix product `left @ right` to `target`, which is in C order, and return it."""
    left, right, n_rows = np.ascontiguousarray(left), np.ascontiguousarray(right), left.shape[1]
    step = 1 + WORK_PER_CALL // (1 + right.size)
    for first in range(0, n_rows, step):
        checkpoint()
        _add_product(target, left, right, first, min(first + step, n_rows))
    return target


def product(left: Array, right: Array) -> Array:
    """The matrix product `left @ right`."""
    return add_product(np.zeros((2, left.shape[1], right.shape[2])), left, right)


def add_multiple(target: Array, factor: Pair, source: Array) -> Array:
    """Add `factor * source` to `target`, which is in C order, and return it."""
    flat = np.ascontiguousarray(source).reshape(2, 1, -1)
    add_row(target.reshape(2, 1, -1), 0, factor, flat, 0, 0)
    return target


def widen(values: Array) -> Array:
    """Float64 values as double-double ones."""
    wide = np.zeros((2, *values.shape))
    wide[0] = values
    return wide


def difference(left: Array, right: Array) -> Array:
    """The exact difference of two float64 arrays."""
    return add_multiple(widen(left), (-1.0, 0.0), widen(right))
