"""The columns of an in-memory design, centred and weighted only when they are taken."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from marginfit.core.design import BLOCK_VALUES, ArrayDesign, row_slice
from marginfit.core.errors import InputError
from marginfit.core.jit import jit_fast
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array, Matrix

_SERIAL_VALUES = 2**19
_CACHED_VALUES = 2**15
_DENSE_ENOUGH = 0.1


def _parts(length: int, work: int) -> list[slice]:
    """Slices that share `work` among the threads, each short enough for Ctrl-C to land."""
    if work < _SERIAL_VALUES:
        return [slice(0, length)]
    threads = thread_count()
    return split_range(length, threads * (1 + work // (64 * BLOCK_VALUES * threads)))


class DenseSet:
    """Some columns, centred and times the root of the weights, as the rows of an array."""

    def __init__(self, rows: Array) -> None:
        self.rows = self._room = rows

    @property
    def cost(self) -> int:
        """The work of one product, in dense multiply-adds."""
        return self.rows.size

    def times(self, w: Array) -> Array:
        """X w, for a vector w or for each row of a matrix."""
        return w @ self.rows

    def pulls(self, residual: Array) -> Array:
        """Xᵀr."""
        return self.rows @ residual

    def take(self, places: Array) -> "DenseSet":
        return DenseSet(self.rows[places])

    def extend(self, new: "DenseSet") -> None:
        old, size = len(self.rows), len(self.rows) + len(new.rows)
        if old == 0:
            self._room = new.rows
        else:
            if size > len(self._room):
                self._room = np.empty((size + old // 2, self.rows.shape[1]))
                self._room[:old] = self.rows
            self._room[old:size] = new.rows
        self.rows = self._room[:size]

    def products_from(self, first: int) -> Array:
        """The products of the columns from `first` on with all columns."""
        new, old = self.rows[first:], self.rows[:first]

        def part(rows: slice) -> Array:
            piece = new[:, rows]
            return np.concatenate((piece @ old[:, rows].T, piece @ piece.T), axis=1)

        parts = _parts(new.shape[1], len(new) * self.rows.size // 16)
        total = part(parts[0]) if len(parts) == 1 else 0.0
        for index in range(0, len(parts) * (len(parts) > 1), thread_count()):
            total = sum(map_tasks(part, parts[index : index + thread_count()]), total)
        return np.asarray(total)


class SparseSet:
    """Some columns as `rows - outer(mean, root)`: CSR rows times the root of the weights."""

    def __init__(self, rows: Matrix, mean: Array, root: Array) -> None:
        self.rows, self.mean, self.root = rows, mean, root
        self._transposed = rows.T

    @property
    def cost(self) -> int:
        """The work of one product, in dense multiply-adds."""
        return int(4 * (self.rows.nnz + sum(self.rows.shape)))

    def times(self, w: Array) -> Array:
        """X w, for a vector w or for each row of a matrix."""
        return (self._transposed @ w.T).T - np.multiply.outer(w @ self.mean, self.root)

    def pulls(self, residual: Array) -> Array:
        """Xᵀr."""
        return self.rows @ residual - self.mean * (self.root @ residual)

    def take(self, places: Array) -> "SparseSet":
        return SparseSet(self.rows[places], self.mean[places], self.root)

    def extend(self, new: "SparseSet") -> None:
        self.rows = sparse.vstack((self.rows, new.rows), "csr") if len(self.mean) else new.rows
        self.mean, self._transposed = np.concatenate((self.mean, new.mean)), self.rows.T

    def products_from(self, first: int) -> Array:
        """The products of the columns from `first` on with all columns."""
        new = row_slice(self.rows, slice(first, len(self.mean)))
        if new.nnz > _DENSE_ENOUGH * new.shape[0] * new.shape[1]:
            products = (self.rows @ new.T.toarray(order="C")).T
        else:
            products = (new @ self._transposed).toarray()
        return products - np.multiply.outer(self.mean[first:], self.mean)


ColumnSet = DenseSet | SparseSet


class _Sums(NamedTuple):
    """Weighted sums of each column about an origin: of d, of d² and of d times a vector."""

    origin: Array
    first: Array
    second: Array
    cross: Array


class Columns(ABC):
    """All columns of X under given row weights, with their statistics from one pass.

    `mean` is what is subtracted from each column and `y_mean` from each target: zeros unless
    `centred`. `targets` holds one target to a row, centred and times `root`.
    """

    def __init__(self, design: ArrayDesign, weight: Array | None, centred: bool) -> None:
        weight = np.ones(design.n_rows) if weight is None else weight / weight.max()
        self.share = weight / weight.sum()
        self.root = np.sqrt(self.share)
        self.centred = centred
        heaviest = int(self.share.argmax())
        with np.errstate(all="ignore"):
            y = design.y.T - design.y[heaviest, :, None] * centred
            offset = y @ self.share * centred
            self.y_mean = design.y[heaviest] * centred + offset
            self.targets = (y - offset[:, None]) * self.root
            sums = self._sums(design, heaviest, self.targets[0] * self.root)
            variance = np.maximum(sums.second - sums.first**2, 0.0)
            mean = sums.origin + sums.first
            self.spread = np.sqrt(variance)
            self.norm = self.spread if centred else np.sqrt(variance + mean**2)
            self.mean = mean if centred else np.zeros_like(mean)
            lost = -sums.first if centred else sums.origin
            self.first_correlation = sums.cross + lost * (self.targets[0] @ self.root)
            if not np.isfinite(self.norm.sum() + np.vdot(self.targets, self.targets)):
                design.require_finite()
                bad = np.flatnonzero(~np.isfinite(self.norm))
                place = f"Column {design.column_name(bad[0])!r}" if len(bad) else "y"
                raise InputError(
                    f"{place} is so large that its squares overflow. Use larger units."
                )

    @abstractmethod
    def _sums(self, design: ArrayDesign, heaviest: int, vector: Array) -> _Sums:
        """Keep X, and sum it about row `heaviest`, which makes a constant column exactly zero."""

    @abstractmethod
    def _transposed_times(self, vectors: Array) -> Array:
        """`vectors @ X`, up to a constant in each column if `centred`."""

    @abstractmethod
    def take(self, columns: Array) -> ColumnSet:
        """A copy of the given columns."""

    def pulls(self, residuals: Array) -> Array:
        """Xᵀr over all columns, for each row r of `residuals`."""
        vectors = residuals * self.root
        if self.centred:
            vectors -= np.multiply.outer(vectors.sum(axis=1), self.share)
        return self._transposed_times(vectors)


@jit_fast
def _sum_by_rows(X: Array, origin: Array, share: Array, vector: Array, sums: Array) -> None:
    first, second, cross = sums[0], sums[1], sums[2]
    for i in range(0, len(X), 2):
        k = min(i + 1, len(X) - 1)
        s, t, u, v = share[i], share[k] * (k > i), vector[i], vector[k] * (k > i)
        for j in range(len(origin)):
            a, b = X[i, j] - origin[j], X[k, j] - origin[j]
            first[j] += s * a + t * b
            second[j] += s * a * a + t * b * b
            cross[j] += u * a + v * b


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
def _gather(
    X: Array, columns: Array, mean: Array, root: Array, top: int, bottom: int, tile: int, out: Array
) -> None:
    for start in range(top, bottom, tile):
        for place in range(len(columns)):
            j = np.uint64(columns[place])
            for i in range(np.uint64(start), np.uint64(min(start + tile, bottom))):
                out[place, i] = (X[i, j] - mean[j]) * root[i]


class DenseColumns(Columns):
    """A dense X in either order, which is never copied as a whole."""

    def _sums(self, design: ArrayDesign, heaviest: int, vector: Array) -> _Sums:
        X = self._X = design.X
        self._by_rows = abs(X.strides[1]) <= abs(X.strides[0])
        origin = X[heaviest].astype(np.float64)

        def part(piece: slice) -> Array:
            sums = np.zeros((3, len(origin[piece] if not self._by_rows else origin)))
            if self._by_rows:
                _sum_by_rows(X[piece], origin, self.share[piece], vector[piece], sums)
            else:
                _sum_by_columns(X.T[piece], origin[piece], self.share, vector, sums)
            return sums

        parts = map_tasks(part, _parts(X.shape[0 if self._by_rows else 1], X.size))
        return _Sums(origin, *(sum(parts[1:], parts[0]) if self._by_rows else np.hstack(parts)))

    def _transposed_times(self, vectors: Array) -> Array:
        X = self._X
        out = np.empty((len(vectors), X.shape[1]))

        def part(columns: slice) -> None:
            if X.dtype == np.float64 and X.flags.forc:
                np.matmul(vectors, X[:, columns], out=out[:, columns])
                return
            # Widen one tile at a time, so that the sums are in float64.
            out[:, columns] = 0.0
            width = columns.stop - columns.start
            short = max(16, _CACHED_VALUES // (width if self._by_rows else len(X)))
            height, width = (short, width) if self._by_rows else (len(X), short)
            for left in range(columns.start, columns.stop, width):
                across = slice(left, min(left + width, columns.stop))
                for top in range(0, len(X), height):
                    down = slice(top, top + height)
                    out[:, across] += vectors[:, down] @ X[down, across].astype(np.float64)
                checkpoint()

        map_tasks(part, _parts(X.shape[1], X.size * (1 + len(vectors) // 4)))
        return out

    def take(self, columns: Array) -> DenseSet:
        n_rows = len(self.root)
        out = np.empty((len(columns), n_rows))
        tile = 32 if self._by_rows else n_rows

        def part(rows: slice) -> None:
            _gather(self._X, columns, self.mean, self.root, rows.start, rows.stop, tile, out)

        map_tasks(part, _parts(n_rows, 8 * out.size))
        return DenseSet(out)


class SparseColumns(Columns):
    """A sparse X, whose means are subtracted from its products.

    That would cancel badly for a column far from zero, such as a timestamp. Such a column is
    mostly full anyway, so it is shifted in a copy.
    """

    def _sums(self, design: ArrayDesign, heaviest: int, vector: Array) -> _Sums:
        def sums_of(rows: Matrix, origin: Array) -> _Sums:
            squared = row_slice(rows, slice(0, len(origin)))
            squared.data = np.square(rows.data)
            return _Sums(origin, rows @ self.share, squared @ self.share, rows @ vector)

        self._rows = design.by_columns.T.astype(np.float64, copy=False)
        sums = sums_of(self._rows, np.zeros(design.n_columns))
        self._stored_mean = sums.first * self.centred
        if len(far := np.flatnonzero(sums.first**2 > 0.75 * sums.second)):
            origin = np.zeros(design.n_columns)
            origin[far] = self._rows[far][:, [heaviest]].toarray()[:, 0]
            ones = sparse.csr_array(np.ones((1, design.n_rows)))
            shifted = sparse.csr_array(self._rows) - sparse.csr_array(origin[:, None]) @ ones
            sums = sums_of(shifted, origin)
            if self.centred:
                self._rows, self._stored_mean = shifted, sums.first
        return sums

    def _transposed_times(self, vectors: Array) -> Array:
        out = np.empty((len(vectors), len(self.mean)))
        upright = np.ascontiguousarray(vectors.T)

        def part(columns: slice) -> None:
            out[:, columns] = (row_slice(self._rows, columns) @ upright).T

        map_tasks(part, _parts(len(self.mean), self._rows.nnz * len(vectors)))
        return out

    def take(self, columns: Array) -> SparseSet:
        rows = self._rows[columns]
        rows.data *= self.root[rows.indices]
        return SparseSet(rows, self._stored_mean[columns], self.root)


def columns_of(design: ArrayDesign, weight: Array | None, centred: bool) -> Columns:
    """The columns of a design under `weight`, which replaces the design's own."""
    return (SparseColumns if design.is_sparse else DenseColumns)(design, weight, centred)
