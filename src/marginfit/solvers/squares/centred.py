"""The weighted, centred rows of an in-memory design as an operator, without forming them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from marginfit.core.design import ArrayDesign, merge_all, row_slice
from marginfit.core.errors import InputError
from marginfit.core.jit import jit, jit_fast
from marginfit.core.products import linear_predictions
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array

_CHUNK_VALUES = 2**18
_SERIAL_VALUES = 2**16


class Centred(ABC):
    """A = √s (X - mean), with targets √s (y - mean), over the rows of positive weight.

    Without an intercept the means are taken as zero. Vectors are rows: `coef` has shape
    (count, columns), and `targets` and duals (count, rows).
    """

    mean: Array
    squares: Array  # The squared norms of the columns of A.

    def __init__(self, design: ArrayDesign, fit_intercept: bool) -> None:
        self.design, self.fit_intercept = design, fit_intercept
        self.n_rows, self.n_columns = design.n_rows, design.n_columns
        weight = np.ones(self.n_rows) if design.weight is None else design.weight
        self.root, self.weight = np.sqrt(weight), float(weight.sum())
        self.shares = weight / self.weight
        first = design.y[0] * fit_intercept
        self.target_mean = first + self.shares @ (design.y - first) * fit_intercept
        self.targets = np.ascontiguousarray((design.y - self.target_mean).T * self.root)
        self.null_objectives = np.einsum("ij,ij->i", self.targets, self.targets)

    @property
    def rounding(self) -> float:
        """The machine epsilon of the input."""
        return float(np.finfo(self.design.X.dtype).eps)

    def intercepts(self, coef: Array) -> Array:
        return self.target_mean - coef @ self.mean

    @abstractmethod
    def kernel(self) -> Array:
        """A Aᵀ."""

    @abstractmethod
    def pull_back(self, duals: Array) -> tuple[Array, Array]:
        """The coefficients duals @ A, and their fitted values."""

    @abstractmethod
    def dense(self) -> Array:
        """A itself."""


class CentredDense(Centred):
    """Dense rows, centred a few columns at a time in cache."""

    def __init__(self, design: ArrayDesign, fit_intercept: bool) -> None:
        super().__init__(design, fit_intercept)
        self.mean, self.squares = np.zeros(self.n_columns), np.zeros(self.n_columns)
        self._is_measured = False

    def _chunks(self, lane: slice, width: int) -> Iterator[tuple[slice, Array]]:
        X = self.design.X
        space = np.empty(self.n_rows * min(width, lane.stop - lane.start))
        for start in range(lane.start, lane.stop, width):
            checkpoint()
            columns = slice(start, min(start + width, lane.stop))
            shape = self.n_rows, columns.stop - start
            order: Any = "F" if X.flags.f_contiguous else "C"
            chunk = space[: shape[0] * shape[1]].reshape(shape, order=order)
            if self.fit_intercept and not self._is_measured:
                # Through the first row, so that a constant column becomes exactly zero.
                first = X[0, columns].astype(np.float64)
                offset = self.shares @ np.subtract(X[:, columns], first, out=chunk)
                self.mean[columns] = first + offset
                chunk -= offset
            else:
                np.subtract(X[:, columns], self.mean[columns], out=chunk)
            if self.design.weight is not None:
                chunk *= self.root[:, None]
            if not self._is_measured:
                self.squares[columns] = np.einsum("ij,ij->j", chunk, chunk)
            yield columns, chunk

    def _reduce(self, function: Callable[[slice, Array], Array], width: int) -> Array:
        def over_lane(lane: slice) -> Array:
            with np.errstate(invalid="ignore", over="ignore"):
                return merge_all(function(*chunk) for chunk in self._chunks(lane, max(width, 64)))

        lanes = thread_count() if self.design.X.size > _SERIAL_VALUES else 1
        total = merge_all(map_tasks(over_lane, split_range(self.n_columns, lanes)))
        self._is_measured = True
        _require_finite(self)
        return total

    def kernel(self) -> Array:
        return self._reduce(
            lambda _, chunk: chunk @ chunk.T, max(2048, _CHUNK_VALUES // self.n_rows)
        )

    def pull_back(self, duals: Array) -> tuple[Array, Array]:
        coef = np.empty((len(duals), self.n_columns))

        def pull(columns: slice, chunk: Array) -> Array:
            coef[:, columns] = duals @ chunk
            return coef[:, columns] @ chunk.T

        fitted = self._reduce(pull, _CHUNK_VALUES // self.n_rows)
        if self.fit_intercept:  # Rounding the means leaves a trace of the intercept.
            fitted -= np.outer(fitted @ self.root / self.weight, self.root)
        return coef, fitted

    def dense(self) -> Array:
        whole = np.empty((self.n_rows, self.n_columns))

        def keep(columns: slice, chunk: Array) -> Array:
            whole[:, columns] = chunk
            return np.zeros(0)

        self._is_measured = False  # Measuring centres exactly, which the rounded means do not.
        self._reduce(keep, _CHUNK_VALUES // self.n_rows)
        return whole


@jit
def _column_sums(values: Array, columns: Array, pointers: Array, weight: Array, size: int) -> Array:
    """For each column: how many rows store it, and its weighted sum and sum of squares."""
    sums = np.zeros((size, 3))
    for row in range(len(weight)):
        for k in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
            column, value = np.uint64(columns[k]), np.float64(values[k])
            sums[column, 0] += 1.0
            sums[column, 1] += weight[row] * value
            sums[column, 2] += weight[row] * value * value
    return sums


@jit_fast
def _descend(
    values: Array,
    columns: Array,
    pointers: Array,
    weight: Array,
    offset: float,
    y: Array,
    coef: Array,
    out: Array,
) -> float:
    """With r = y - X coef + offset (y may be empty, for zero), add Xᵀ(s r) and return Σ s r²."""
    squares = 0.0
    for row in range(len(weight)):
        first, stop = np.uint64(pointers[row]), np.uint64(pointers[row + 1])
        residual = offset + y[row] if len(y) else offset
        for k in range(first, stop):
            residual -= values[k] * coef[np.uint64(columns[k])]
        squares += weight[row] * residual * residual
        residual *= weight[row]
        for k in range(first, stop):
            out[np.uint64(columns[k])] += values[k] * residual
    return squares


class CentredSparse(Centred):
    """Sparse rows. Columns that every row stores are shifted; the others' means stay implicit.

    A column with a zero in it has a mean no larger than √rows times its spread, so little cancels.
    """

    def __init__(self, design: ArrayDesign, fit_intercept: bool) -> None:
        super().__init__(design, fit_intercept)
        self._X, self._weights = design.by_rows, self.root**2
        self._offset = np.zeros(self.n_columns)
        counts, sums, squares = self._measure()
        shift = np.zeros(self.n_columns)
        if fit_intercept and (is_full := counts == self.n_rows).any():
            X = self._X
            shift = row_slice(X, slice(0, 1)).toarray()[0] * is_full.astype(np.float64)
            self._X = type(X)((X.data - shift[X.indices], X.indices, X.indptr), shape=X.shape)
            _, sums, squares = self._measure()
        if fit_intercept:
            self._offset = sums / self.weight
        self.mean, self.squares = shift + self._offset, np.maximum(squares - sums * self._offset, 0)
        _require_finite(self)
        lanes = min(thread_count(), 1 + self._X.nnz // _SERIAL_VALUES)
        edges = np.searchsorted(self._X.indptr, np.linspace(0, self._X.nnz, lanes + 1)).tolist()
        self._lanes = list(map(slice, edges[:-1], [*edges[1:-1], self.n_rows]))

    def _measure(self) -> Array:
        X = self._X
        return _column_sums(X.data, X.indices, X.indptr, self._weights, self.n_columns).T

    def descend(self, coef: Array, target: int | None = None) -> tuple[Array, float]:
        """Aᵀr and ‖r‖² in one pass, for r = a target (or zero) - A @ coef."""
        X, offset = self._X, float(self._offset @ coef)
        y = np.empty(0) if target is None else self.design.y[:, target] - self.target_mean[target]

        def over_lane(rows: slice) -> tuple[Array, float]:
            out = np.zeros(self.n_columns)
            pointers, weight = X.indptr[rows.start :], self._weights[rows]
            return out, _descend(X.data, X.indices, pointers, weight, offset, y[rows], coef, out)

        # The residuals have mean zero, so centring the columns again would change nothing.
        return merge_all(map_tasks(over_lane, self._lanes))

    def kernel(self) -> Array:
        X, transposed = self._X.astype(np.float64), self._X.T.tocsr()
        products = np.empty((self.n_rows, self.n_rows))

        def multiply(rows: slice) -> None:
            (row_slice(X, rows) @ transposed).toarray(out=products[rows])

        map_tasks(multiply, split_range(self.n_rows, 1 + self.n_rows // 128))
        along = X @ self._offset - 0.5 * (self._offset @ self._offset)
        products -= along
        products -= along[:, None]
        products *= self.root
        products *= self.root[:, None]
        return products

    def pull_back(self, duals: Array) -> tuple[Array, Array]:
        weighted = duals * self.root
        coef = (self._X.T @ weighted.T).T - np.outer(weighted.sum(axis=1), self._offset)
        return coef, linear_predictions(self._X, coef, -(coef @ self._offset)).T * self.root

    def dense(self) -> Array:
        return (self._X.toarray() - self._offset) * self.root[:, None]


def _require_finite(rows: Centred) -> None:
    if not np.isfinite(rows.squares.sum() + rows.null_objectives.sum()):
        rows.design.require_finite()
        raise InputError("The data is so large that its squares overflow. Use larger units.")


def centre(design: ArrayDesign, fit_intercept: bool) -> Any:
    """The `Centred` operator for a design's storage."""
    if design.weight is not None and not design.weight.all():
        design.require_finite()
        design = design.take(np.flatnonzero(design.weight))
    with np.errstate(invalid="ignore", over="ignore"):
        return (CentredSparse if design.is_sparse else CentredDense)(design, fit_intercept)
