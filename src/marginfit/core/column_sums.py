"""Each column's weighted sum, squares and product with one vector, in one pass over an array."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from marginfit.core.design import merge_all
from marginfit.core.jit import jit_fast
from marginfit.core.products import parts_of
from marginfit.core.simd import keep_rolled
from marginfit.core.threads import map_tasks
from marginfit.core.types import Array, Matrix

# The pointers, indices and values of a compressed sparse matrix.
Stored = tuple[Array, Array, Array]

# A stored column is counted from zero unless its mean holds this share of its squares.
FAR = 0.75
_DENSE_VALUES = 2**20
_STRIP_COLUMNS = 1024


class Sums(NamedTuple):
    """Weighted sums of each column's distance d from an origin: of d, of d² and of d × a vector."""

    origin: Array
    first: Array
    second: Array
    cross: Array


@jit_fast
def _sum_by_rows(X: Array, origin: Array, share: Array, vector: Array, sums: Array) -> None:
    for left in range(0, len(origin), _STRIP_COLUMNS):
        right = min(left + _STRIP_COLUMNS, len(origin))
        for i in range(0, len(X), 2):
            k = min(i + 1, len(X) - 1)
            s, t, u, v = share[i], share[k] * (k > i), vector[i], vector[k] * (k > i)
            for j in range(uint64(left), uint64(right)):
                a, b = X[i, j] - origin[j], X[k, j] - origin[j]
                sums[0, j] += s * a + t * b
                sums[1, j] += s * a * a + t * b * b
                sums[2, j] += u * a + v * b


@jit_fast
def _sum_by_columns(XT: Array, origin: Array, share: Array, vector: Array, sums: Array) -> None:
    for j in range(len(origin)):
        first = second = cross = 0.0
        for i in range(len(share)):
            a = XT[j, i] - origin[j]
            first += share[i] * a
            second += share[i] * a * a
            cross += vector[i] * a
        sums[0, j], sums[1, j], sums[2, j] = first, second, cross


@jit_fast
def _sum_stored_columns(
    stored: Stored, first: int, last: int, share: Array, vector: Array, sums: Array
) -> None:
    pointers, indices, values = stored
    for j in range(first, last):
        total = squares = cross = 0.0
        for k in range(uint64(pointers[j]), uint64(pointers[j + 1])):
            keep_rolled()
            value, i = np.float64(values[k]), uint64(indices[k])
            total += share[i] * value
            squares += share[i] * value * value
            cross += vector[i] * value
        sums[0, j], sums[1, j], sums[2, j] = total, squares, cross


@jit_fast
def _sum_stored_rows(
    stored: Stored, first: int, last: int, share: Array, vector: Array, sums: Array
) -> None:
    pointers, indices, values = stored
    for i in range(first, last):
        s, u = share[i], vector[i]
        for k in range(uint64(pointers[i]), uint64(pointers[i + 1])):
            value, j = np.float64(values[k]), uint64(indices[k])
            sums[j, 0] += s * value
            sums[j, 1] += s * value * value
            sums[j, 2] += u * value


def is_by_rows(X: Array) -> bool:
    """Whether the values of a dense row lie nearer to each other than those of a column."""
    return abs(X.strides[1]) <= abs(X.strides[0]) and X.shape[1] > 1


def _dense_sums(X: Array, share: Array, vector: Array, row: int) -> Sums:
    origin, by_rows = X[row].astype(np.float64), is_by_rows(X)

    def of_part(part: slice) -> Array:
        sums = np.zeros((3, len(origin if by_rows else origin[part])))
        if by_rows:
            _sum_by_rows(X[part], origin, share[part], vector[part], sums)
        else:
            _sum_by_columns(X.T[part], origin[part], share, vector, sums)
        return sums

    parts = map_tasks(of_part, parts_of(X.shape[0 if by_rows else 1], X.size))
    return Sums(origin, *(merge_all(parts) if by_rows else np.concatenate(parts, axis=1)))


def _sparse_sums(X: Matrix, share: Array, vector: Array, row: int) -> Sums:
    stored, (n_rows, n_columns) = (X.indptr, X.indices, X.data), X.shape
    sums = np.zeros((4, n_columns))

    def of_columns(part: slice) -> None:
        _sum_stored_columns(stored, part.start, part.stop, share, vector, sums[1:])

    def of_rows(part: slice) -> Array:
        own = np.zeros((n_columns, 3))
        _sum_stored_rows(stored, part.start, part.stop, share, vector, own)
        return own

    if X.format == "csc":
        map_tasks(of_columns, parts_of(n_columns, 4 * X.nnz))
    else:
        sums[1:] = merge_all(map_tasks(of_rows, parts_of(n_rows, 4 * (X.nnz - 4 * n_columns)))).T
    # Such a column, as a timestamp is, would cancel badly. It is mostly full, so dense is cheap.
    (far,) = (sums[1] ** 2 > FAR * share.sum() * sums[2]).nonzero()
    if len(far):
        full, width = X[:, far].tocsc(), max(1, _DENSE_VALUES // n_rows)
        for left in range(0, len(far), width):
            strip = slice(left, left + width)
            sums[:, far[strip]] = _dense_sums(full[:, strip].toarray(), share, vector, row)
    return Sums(*sums)


def column_sums(X: Matrix, share: Array, vector: Array, row: int) -> Sums:
    """The sums under the weights `share`, of a dense, CSR or CSC matrix.

    The origin is the given row, so a constant column has sums of exactly zero. A sparse column
    that is not far from zero has that as its origin instead.
    """
    return (_dense_sums if isinstance(X, np.ndarray) else _sparse_sums)(X, share, vector, row)
