"""Kernels on chosen rows of a shifted matrix with a last column of ones.

Most take the matrix as two arguments, `dense` and `csr`, of which one is None: Numba then
compiles only the branch that applies. Only stored values of a CSR matrix are shifted.
"""

from typing import Any

import numpy as np

from marginfit.core.compile_hints import keep_small
from marginfit.core.jit import inner, jit, jit_fast
from marginfit.core.simd import LANES, load, load64, mul_add, prefetch, splat, store, total
from marginfit.core.types import Array, Matrix

# The rows ahead of the current one that a gather starts to load.
_LOOKAHEAD = 6


def operands(X: Matrix) -> tuple[Any, Any]:
    """The `dense` and `csr` arguments for X. Unsigned indices spare the test for wrapping."""
    if isinstance(X, np.ndarray):
        return X, None
    indices, pointers = (part.view(f"u{part.itemsize}") for part in (X.indices, X.indptr))
    return None, (X.data, indices, pointers)


@inner
def _vector_columns(dense: Array) -> int:
    return dense.shape[1] // LANES * LANES if dense.strides[1] == dense.itemsize else 0


@inner
def multiply(dense: Any, csr: Any, shift: Array, vector: Array, first: int, out: Array) -> None:
    """out = the products of `len(out)` rows, from `first`, with the vector."""
    keep_small()
    n_columns = len(shift)
    if dense is not None:
        whole = _vector_columns(dense)
        for k in range(len(out)):
            sums = splat(0.0)
            for j in range(0, whole, LANES):
                sums = mul_add(
                    load64(dense, (first + k, j)) - load(shift, j), load(vector, j), sums
                )
            out[k] = total(sums) + vector[n_columns]
        for j in range(whole, n_columns):
            centre, factor = shift[j], vector[j]
            for k in range(len(out)):
                out[k] += (dense[np.uint64(first + k), np.uint64(j)] - centre) * factor
    if csr is not None:
        values, columns, pointers = csr
        offset = vector[n_columns]
        for j in range(n_columns):
            offset -= shift[j] * vector[j]
        for k in range(len(out)):
            even, odd = offset, 0.0  # Two sums hide the latency of one.
            for place in range(pointers[first + k], pointers[first + k + 1]):
                even, odd = odd, mul_add(np.float64(values[place]), vector[columns[place]], even)
            out[k] = even + odd


@inner
def add_rows(
    dense: Any, csr: Any, shift: Array, rows: Array, factors: Array, slots: Array, sums: Array
) -> None:
    """sums[slots[k]] += factors[k] * row number rows[k], for each k."""
    keep_small()
    n_columns = np.uint64(len(shift))
    for k in range(len(rows)):
        row, factor, slot = rows[k], factors[k], slots[k]
        sums[slot, n_columns] += factor
        if dense is not None:
            whole, ahead = _vector_columns(dense), rows[min(k + _LOOKAHEAD, len(rows) - 1)]
            for j in range(0, whole, LANES):
                prefetch(dense, (ahead, j))
                centred = load64(dense, (row, j)) - load(shift, j)
                store(sums, (slot, j), mul_add(splat(factor), centred, load(sums, (slot, j))))
            for column in range(np.uint64(whole), n_columns):
                sums[slot, column] += factor * (dense[row, column] - shift[column])
        if csr is not None:
            values, columns, pointers = csr
            for place in range(pointers[row], pointers[row + np.uint64(1)]):
                column = columns[place]
                sums[slot, column] += factor * (values[place] - shift[column])


# For calls from Python.
sum_rows = jit(add_rows)


@jit_fast
def write_residuals(
    dense: Any, csr: Any, shift: Array, target: Array, w: Array, residual: Array
) -> None:
    """residual = target − f, for all rows. Dense ones are in C order, and CSR ones are shifted."""
    for row in range(len(target)):
        even, odd = w[len(shift)], 0.0
        if dense is not None:
            for j in range(len(shift)):
                odd += (dense[row, j] - shift[j]) * w[j]
        if csr is not None:
            values, columns, pointers = csr
            for place in range(pointers[row], pointers[row + 1]):
                even, odd = odd, even + values[place] * w[columns[place]]
        residual[row] = target[row] - (even + odd)


@inner
def add_sparse_gram(
    csr: Any, shift: Array, rows: Array, weight: Array, sign: float, centred: Array, gram: Array
) -> None:
    """Add sign * weight * the outer product of each row to the upper triangle of `gram`."""
    keep_small()
    values, columns, pointers = csr
    ones = np.uint64(len(shift))
    for row in rows:
        first, scale = np.uint64(pointers[row]), sign * weight[row]
        stored = np.uint64(pointers[row + np.uint64(1)]) - first
        for k in range(stored):
            centred[k] = values[first + k] - shift[columns[first + k]]
        for k in range(stored):
            column, factor = columns[first + k], scale * centred[k]
            for other in range(k, stored):
                gram[column, columns[first + other]] += factor * centred[other]
            gram[column, ones] += factor
        gram[ones, ones] += scale


@inner
def fill_panel(dense: Array, shift: Array, rows: Array, weight: Array, panel: Array) -> None:
    """Write the shifted rows, each times the root of its weight."""
    keep_small()
    n_columns, whole = np.uint64(len(shift)), _vector_columns(dense)
    for k in range(len(rows)):
        row = rows[k]
        root = panel[k, n_columns] = np.sqrt(weight[row])
        for j in range(0, whole, LANES):
            store(panel, (k, j), (load64(dense, (row, j)) - load(shift, j)) * splat(root))
        for column in range(np.uint64(whole), n_columns):
            panel[k, column] = (dense[row, column] - shift[column]) * root


@jit
def add_powers(dense: Any, csr: Any, shift: Array, weight: Array, sums: Array) -> None:
    """Add each column's weighted sum and sum of squares and, if CSR, its count of values."""
    keep_small()
    if dense is not None:
        whole = _vector_columns(dense)
        for top in range(0, len(weight), 256):
            bottom = min(top + 256, len(weight))
            for row in range(top, bottom):
                for j in range(0, whole, LANES):
                    centred = load64(dense, (row, j)) - load(shift, j)
                    weighted = centred * splat(weight[row])
                    store(sums, (0, j), load(sums, (0, j)) + weighted)
                    store(sums, (1, j), mul_add(weighted, centred, load(sums, (1, j))))
            for j in range(whole, len(shift)):
                linear = squares = 0.0
                for row in range(top, bottom):
                    value = dense[row, j] - shift[j]
                    linear += weight[row] * value
                    squares += weight[row] * value * value
                sums[0, j] += linear
                sums[1, j] += squares
    if csr is not None:
        values, columns, pointers = csr
        for row in range(len(weight)):
            for place in range(pointers[row], pointers[row + 1]):
                column = columns[place]
                value = values[place] - shift[column]
                sums[0, column] += weight[row] * value
                sums[1, column] += weight[row] * value * value
                sums[2, column] += weight[row] > 0
