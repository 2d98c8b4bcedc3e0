"""The columns of a sparse matrix, whose means are subtracted from products, not from values."""

import numpy as np
from numba import uint64
from scipy.sparse import csr_array

from marginfit.core import simd
from marginfit.core.column_sums import FAR, Stored
from marginfit.core.jit import jit, jit_fast
from marginfit.core.products import parts_of
from marginfit.core.threads import checkpoint, map_tasks
from marginfit.core.types import Array
from marginfit.solvers.lasso.columns import GROUP, Columns, ColumnSet, as_tile
from marginfit.solvers.lasso.penalty import best_value

# Below this share of stored values, products of columns are cheaper without making any dense.
_DENSE_ENOUGH = 0.02
# Up to this much work, SciPy's sparse product costs more to set up than dense columns do to use.
_SMALL_WORK = 2**20


@jit_fast
def _dot_one(stored: Stored, first: int, last: int, vector: Array, out: Array) -> None:
    pointers, indices, values = stored
    for j in range(first, last):
        total = 0.0
        for k in range(uint64(pointers[j]), uint64(pointers[j + 1])):
            simd.keep_rolled()
            total += values[k] * vector[uint64(indices[k])]
        out[j] = total


@jit_fast
def _dot_group(stored: Stored, first: int, last: int, tile: Array, out: Array) -> None:
    """The products of columns with those of `tile`, which has `GROUP`, for each row of `out`."""
    pointers, indices, values = stored
    sums = np.empty(GROUP)
    for j in range(first, last):
        a = b = c = simd.splat(0.0)
        for k in range(uint64(pointers[j]), uint64(pointers[j + 1])):
            simd.keep_rolled()
            value, i = simd.splat(np.float64(values[k])), indices[k]
            a = simd.mul_add(value, simd.load(tile, (i, 0)), a)
            b = simd.mul_add(value, simd.load(tile, (i, simd.LANES)), b)
            c = simd.mul_add(value, simd.load(tile, (i, 2 * simd.LANES)), c)
        simd.store(sums, 0, a)
        simd.store(sums, simd.LANES, b)
        simd.store(sums, 2 * simd.LANES, c)
        for t in range(len(out)):
            out[t, j] = sums[t]


def _dot(stored: Stored, vectors: Array) -> Array:
    """`vectors @ X`."""
    n_columns = len(stored[0]) - 1
    out = np.empty((len(vectors), n_columns))
    parts = parts_of(n_columns, 4 * len(stored[2]))

    def of_one(part: slice) -> None:
        _dot_one(stored, part.start, part.stop, vectors[0], out[0])

    def of_groups(part: slice) -> None:
        for top in range(0, len(vectors), GROUP):
            checkpoint()
            tile = as_tile(vectors[top : top + GROUP])
            _dot_group(stored, part.start, part.stop, tile, out[top : top + GROUP])

    map_tasks(of_one if len(vectors) == 1 else of_groups, parts)
    return out


@jit_fast
def _add_columns(stored: Stored, w: Array, out: Array) -> None:
    pointers, indices, values = stored
    for j in range(len(w)):
        if w[j] != 0:
            for k in range(uint64(pointers[j]), uint64(pointers[j + 1])):
                out[uint64(indices[k])] += w[j] * values[k]


@jit_fast
def _sweep(
    stored: Stored, mean: Array, norm: Array, terms: Array, alpha: float, w: Array, r: Array
) -> float:
    """Return the multiple of the weights' root that r still lacks."""
    pointers, indices, values = stored
    drift = 0.0
    for j in range(len(w)):
        pull = norm[j] ** 2 * w[j] + drift * mean[j]
        for k in range(uint64(pointers[j]), uint64(pointers[j + 1])):
            simd.keep_rolled()
            pull += values[k] * r[uint64(indices[k])]
        value = best_value(pull, norm[j] ** 2, terms, j, alpha)
        if value != w[j]:
            step, w[j] = value - w[j], value
            drift += step * mean[j]
            for k in range(uint64(pointers[j]), uint64(pointers[j + 1])):
                r[uint64(indices[k])] -= step * values[k]
    return drift


@jit
def _copy_columns(stored: Stored, columns: Array, shift: Array, root: Array, out: Stored) -> None:
    """Copy columns, times `root`. One with a shift has it subtracted, and becomes full."""
    pointers, indices, values = stored
    starts, rows, copied = out
    for place in range(len(columns)):
        j, start = columns[place], starts[place]
        if shift[place] == 0:
            for k in range(pointers[j], pointers[j + 1]):
                rows[start], copied[start] = indices[k], values[k] * root[indices[k]]
                start += 1
        else:
            for i in range(len(root)):
                rows[start + i], copied[start + i] = i, -shift[place] * root[i]
            for k in range(pointers[j], pointers[j + 1]):
                copied[start + indices[k]] = (values[k] - shift[place]) * root[indices[k]]


def _copied(stored: Stored, columns: Array, shift: Array, root: Array) -> Stored:
    counts = np.where(shift == 0, stored[0][columns + 1] - stored[0][columns], len(root))
    starts = np.zeros(len(columns) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    kind = np.int32 if max(starts[-1], len(root)) < 2**31 else np.int64
    out = starts.astype(kind), np.empty(starts[-1], kind), np.empty(starts[-1])
    _copy_columns(stored, columns, shift, root, out)
    return out


class SparseSet(ColumnSet):
    """Columns held as stored values less `outer(root, mean)`."""

    def __init__(self, stored: Stored, mean: Array, root: Array) -> None:
        self._stored, self._mean, self._root = stored, mean, root
        self.cost = 4 * (len(stored[2]) + len(mean) + len(root))

    def times(self, w: Array) -> Array:
        out = np.multiply.outer(-(w @ self._mean), self._root)
        for row, fitted in zip(np.atleast_2d(w), np.atleast_2d(out), strict=True):
            _add_columns(self._stored, row, fitted)
        return out

    def pulls(self, residual: Array) -> Array:
        return _dot(self._stored, residual[None])[0] - self._mean * (self._root @ residual)

    def take(self, places: Array) -> "SparseSet":
        stored = _copied(self._stored, places, np.zeros(len(places)), np.ones(len(self._root)))
        return SparseSet(stored, self._mean[places], self._root)

    def _as_rows(self) -> csr_array:
        return csr_array(self._stored[::-1], shape=(len(self._mean), len(self._root)))

    def _dense_rows(self, places: Array) -> Array:
        starts, rows, values = self.take(places)._stored
        dense = np.zeros((len(places), len(self._root)))
        dense[np.arange(len(places)).repeat(np.diff(starts)), rows] = values
        return dense

    def products(self, places: Array) -> Array:
        out = np.multiply.outer(-self._mean[places], self._mean)
        full = np.diff(self._stored[0])[places] > _DENSE_ENOUGH * len(self._root)
        full |= len(places) * (len(self._root) + len(self._stored[2]) // 8) <= _SMALL_WORK
        if not full.all():
            out[~full] += (self.take(places[~full])._as_rows() @ self._as_rows().T).toarray()
        which, most = full.nonzero()[0], GROUP * (1 + 2**18 // len(self._root))
        for top in range(0, len(which), most):
            some = which[top : top + most]
            out[some] += _dot(self._stored, self._dense_rows(places[some]))
        return out

    def sweep(self, norm: Array, terms: Array, alpha: float, w: Array, residual: Array) -> None:
        residual += self._root * _sweep(self._stored, self._mean, norm, terms, alpha, w, residual)


class SparseColumns(Columns):
    """A sparse X.

    Subtracting the mean from products would cancel badly for a column far from zero, such as a
    timestamp. Such a column is mostly full anyway, so it is centred value by value.
    """

    @property
    def _stored(self) -> Stored:
        return self._X.indptr, self._X.indices, self._X.data

    def _transposed_times(self, vectors: Array) -> Array:
        return _dot(self._stored, vectors)

    def take(self, columns: Array) -> SparseSet:
        origin, offset, squares = (each[columns] for each in self._sums[:3])
        shift = self.mean[columns] * ((origin != 0) | (offset**2 > FAR * squares))
        rest = ((origin - shift) + offset) * self.centred
        return SparseSet(_copied(self._stored, columns, shift, self.root), rest, self.root)
