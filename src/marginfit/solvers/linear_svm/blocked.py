"""A Gram update and a Cholesky solve that share one register-blocked product.

On small matrices they beat BLAS and LAPACK, and no pivot can make them fail. Matrices
are `padded` with zeros, and only their upper triangles mean anything.
"""

from functools import partial

import numpy as np

from marginfit.core.blas import at, routine
from marginfit.core.compile_hints import keep_small
from marginfit.core.jit import inner, jit, jit_fast
from marginfit.core.simd import LANES, load, mul_add, splat, store
from marginfit.core.threads import checkpoint, map_tasks, use_threads
from marginfit.core.types import Array

_SPAN = 2 * LANES
PANEL_ROWS = 64
# A strip's part of a panel stays in cache, and so many strips are worth a second thread.
_STRIP_ROWS, _POOLED_STRIPS = 64, 4
# From this size on, BLAS's packing of the panel pays.
_BLAS_SIZE = 1100
# A pivot below this share of its diagonal entry is rounding noise.
_SMALLEST_PIVOT = 1e-14
# This share of the diagonal is added, so that rounding seldom leaves the matrix indefinite.
_DAMPING = 2e-15
_gemm = routine("dgemm", "NT")


def padded(size: int) -> int:
    """The width at which `size` columns are stored."""
    width = -(-size // _SPAN) * _SPAN
    return width if width % 128 else width + _SPAN  # Or a column would share few cache sets.


@inner
def add_products(panel: Array, first: int, last: int, sign: float, out: Array) -> None:
    """out[first:last] += sign * (panel.T @ panel)[first:last], four rows at a time."""
    keep_small()
    factor = splat(sign)
    for j in range(first // _SPAN * _SPAN, panel.shape[1], _SPAN):
        for i in range(first, min(last, j + _SPAN), 4):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0)
            column = np.uint64(i)
            for row in range(len(panel)):
                a, b = load(panel, (row, j)), load(panel, (row, j + LANES))
                x = splat(panel[row, column])
                a0, b0 = mul_add(x, a, a0), mul_add(x, b, b0)
                x = splat(panel[row, column + np.uint64(1)])
                a1, b1 = mul_add(x, a, a1), mul_add(x, b, b1)
                x = splat(panel[row, column + np.uint64(2)])
                a2, b2 = mul_add(x, a, a2), mul_add(x, b, b2)
                x = splat(panel[row, column + np.uint64(3)])
                a3, b3 = mul_add(x, a, a3), mul_add(x, b, b3)
            results = (a0, b0, a1, b1, a2, b2, a3, b3)
            for k in range(8):
                place = (i + k // 2, j + k % 2 * LANES)
                store(out, place, mul_add(factor, results[k], load(out, place)))


@inner
def _combine(matrix: Array, row: int, kept: float, other: int, factor: float) -> None:
    """matrix[row] = kept * matrix[row] + factor * matrix[other], from the diagonal onward."""
    for j in range(row // LANES * LANES, matrix.shape[1], LANES):
        own = splat(kept) * load(matrix, (row, j))
        store(matrix, (row, j), mul_add(splat(factor), load(matrix, (other, j)), own))


@jit
def factorise_panel(matrix: Array, floors: Array, top: int) -> None:
    """Factorise the `PANEL_ROWS` rows from `top` in place, once earlier ones are taken out.

    No pivot is taken below its floor, so the factor is positive definite whatever is given.
    """
    keep_small()
    size = len(floors)
    bottom = min(top + PANEL_ROWS, size)
    for first in range(top, bottom, 4):
        add_products(matrix[top:first], first, first + 4, -1.0, matrix)
        for row in range(first, min(first + 4, bottom)):
            for other in range(first, row):
                _combine(matrix, row, 1.0, other, -matrix[other, row])
            root = np.sqrt(max(matrix[row, row], floors[row]))
            _combine(matrix, row, 1 / root, row, 0.0)
            matrix[row, row] = root


@jit
def _update_strip(matrix: Array, top: int, size: int, first: int) -> None:
    """Take the factorised panel at `top` out of the `_STRIP_ROWS` rows from `first`."""
    last, width = min(first + _STRIP_ROWS, size), matrix.shape[1]
    if size < _BLAS_SIZE:
        add_products(matrix[top : top + PANEL_ROWS], first, last, -1.0, matrix)
    else:
        panel, strip = at(matrix, (top, first)), at(matrix, (first, first))
        shape = size - first, last - first, PANEL_ROWS
        _gemm(*shape, -1.0, panel, width, panel, width, 1.0, strip, width)


@jit
def load_system(gram: Array, scale: float, ridge: Array, matrix: Array, floors: Array) -> None:
    """Write scale * gram + diag(ridge), and floors for its pivots, which exceed the ridge."""
    keep_small()
    for row in range(len(floors)):
        for j in range(row // _SPAN * _SPAN, matrix.shape[1], LANES):
            store(matrix, (row, j), load(gram, (row, j)) * splat(scale))
        matrix[row, row] += ridge[row] + _DAMPING * matrix[row, row]
        floors[row] = max(ridge[row], _SMALLEST_PIVOT * matrix[row, row])


@jit_fast
def substitute(factor: Array, x: Array) -> None:
    """Overwrite x with the solution of RᵀR z = x."""
    size = np.uint64(len(x))
    for row in range(len(x)):
        value = x[row] = x[row] / factor[row, row]
        for j in range(np.uint64(row + 1), size):
            x[j] -= value * factor[row, j]
    for row in range(len(x) - 1, -1, -1):
        value = x[row]
        for j in range(np.uint64(row + 1), size):
            value -= factor[row, j] * x[j]
        x[row] = value / factor[row, row]


def factorise(gram: Array, scale: float, ridge: Array, factor: Array) -> None:
    """Write R, where RᵀR = scale * gram + diag(ridge), returning to Python between panels."""
    floors = np.empty(len(ridge))
    load_system(gram, scale, ridge, factor, floors)
    for top in range(0, len(ridge), PANEL_ROWS):
        checkpoint()
        factorise_panel(factor, floors, top)
        strips = range(top + PANEL_ROWS, len(ridge), _STRIP_ROWS)
        with use_threads(1 if len(strips) < _POOLED_STRIPS else None):
            map_tasks(partial(_update_strip, factor, top, len(ridge)), strips)
