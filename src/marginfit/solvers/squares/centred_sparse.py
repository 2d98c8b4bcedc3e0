"""The `Centred` operator for sparse rows, whose means stay implicit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marginfit.core.design import ArrayDesign, merge_all, row_slice
from marginfit.core.jit import jit
from marginfit.core.memory import require_memory
from marginfit.core.products import linear_predictions
from marginfit.core.threads import map_tasks, split_range, thread_count
from marginfit.core.types import Array
from marginfit.solvers.squares.centred import Centred, CentredDense

_STORED_PER_LANE = 2**17


@jit
def _column_sums(values: Array, columns: Array, pointers: Array, weight: Array, size: int) -> Array:
    """For each column: how many rows store it, and its weighted sum and sum of squares."""
    sums = np.zeros((size, 3))
    for row in range(len(weight)):
        share = weight[row]
        for k in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
            column, value = np.uint64(columns[k]), np.float64(values[k])
            sums[column, 0] += 1.0
            sums[column, 1] += share * value
            sums[column, 2] += share * value * value
    return sums


@jit
def _descend(
    values: Array,
    columns: Array,
    pointers: Array,
    weight: Array,
    y: Array,
    offsets: Array,
    coef: Array,
) -> tuple[Array, Array]:
    """For one or two rows w of `coef`, and r = y + offset - X w: Xᵀ(s r) and Σ s r².

    An empty y stands for zero. A column's slopes and sums share a cache line, and the second
    vector reuses the first one's loads and branches, so it is nearly free.
    """
    count = len(coef)
    shift, one, second = np.uint64(count), np.uint64(1), count - 1
    table = np.zeros(2 * coef.size)
    n_columns = np.uint64(coef.shape[1])
    for vector in range(shift):
        for column in range(n_columns):
            table[(column << shift) + vector] = coef[vector, column]
    squares_a = squares_b = 0.0
    for row in range(len(weight)):
        first, stop = np.uint64(pointers[row]), np.uint64(pointers[row + 1])
        a, b = offsets[0], offsets[second]
        if len(y):
            a, b = a + y[row, 0], b + y[row, second]
        for k in range(first, stop):
            at, value = np.uint64(columns[k]) << shift, values[k]
            a -= value * table[at]
            if second:
                b -= value * table[at + one]
        squares_a, squares_b = squares_a + weight[row] * a * a, squares_b + weight[row] * b * b
        a, b = a * weight[row], b * weight[row]
        for k in range(first, stop):
            at, value = (np.uint64(columns[k]) << shift) + shift, values[k]
            table[at] += value * a
            if second:
                table[at + one] += value * b
    descents, squares = np.empty(coef.shape), np.empty(count)
    squares[second], squares[0] = squares_b, squares_a
    for vector in range(shift):
        for column in range(n_columns):
            descents[vector, column] = table[(column << shift) + shift + vector]
    return descents, squares


@jit
def _row_products(
    values: Array,
    columns: Array,
    pointers: Array,
    others: Array,
    rows: Array,
    starts: Array,
    first: int,
    stop: int,
    out: Array,
) -> None:
    """Fill some rows of X Xᵀ up to the diagonal, and mirror them; X comes as CSR and as CSC."""
    for row in range(first, stop):
        sums = out[row]
        for k in range(pointers[row], pointers[row + 1]):
            value, at = np.float64(values[k]), np.uint64(starts[columns[k]])
            while rows[at] < row:
                sums[np.uint64(rows[at])] += value * others[at]
                at += np.uint64(1)
            sums[row] += value * value
    for column in range(stop):
        for row in range(max(first, column + 1), stop):
            out[column, row] = out[row, column]


class Query(NamedTuple):
    """Asks for Aᵀr and ‖r‖², where r = the target (or zero, for None) - A @ coef."""

    coef: Array
    target: int | None = None


class CentredSparse(Centred):
    """Sparse rows. Columns that every row stores are shifted; the others' means stay implicit.

    A column with a zero in it has a mean of at most √rows times its spread, so little cancels.
    """

    def __init__(self, design: ArrayDesign, fit_intercept: bool) -> None:
        super().__init__(design, fit_intercept)
        job, targets = f"A fit of {self.n_columns:,} columns", design.n_targets
        require_memory((72 + 40 * targets) * self.n_columns, job, "Use fewer columns.")
        X = self._X = self.design.by_rows
        self._weights, self._offset = self.root**2, np.zeros(self.n_columns)
        # Each lane has its own sums for all columns, so it must have many more values than that.
        lanes = min(thread_count(), 1 + X.nnz // max(_STORED_PER_LANE, 4 * self.n_columns))
        edges = np.searchsorted(X.indptr, np.arange(lanes) * X.nnz // lanes).tolist()
        self._lanes = list(map(slice, edges, [*edges[1:], self.n_rows]))
        counts, sums, squares = self._measure()
        shift = np.zeros(self.n_columns)
        if fit_intercept and (is_full := counts == self.n_rows).any():
            shift = row_slice(X, slice(0, 1)).toarray()[0] * is_full.astype(np.float64)
            self._X = type(X)((X.data - shift[X.indices], X.indices, X.indptr), shape=X.shape)
            _, sums, squares = self._measure()
        if fit_intercept:
            self._offset = sums / self.weight
        self.mean, self.squares = shift + self._offset, np.maximum(squares - sums * self._offset, 0)
        self._require_finite()

    def _lane(self, rows: slice) -> tuple[Array, Array, Array, Array]:
        return self._X.data, self._X.indices, self._X.indptr[rows.start :], self._weights[rows]

    def _measure(self) -> Array:
        parts = map_tasks(lambda rows: _column_sums(*self._lane(rows), self.n_columns), self._lanes)
        return merge_all(parts).T

    def answer(self, queries: Sequence[Query]) -> list[tuple[Array, float]]:
        """Answer one or two queries in a single pass."""
        coef = np.array([query.coef for query in queries])
        has_targets = any(query.target is not None for query in queries)
        y = np.zeros((self.n_rows * has_targets, len(queries)))
        for index, (_, target) in enumerate(queries):
            if target is not None:
                y[:, index] = self.design.y[:, target] - self.target_mean[target]
        offsets = coef @ self._offset
        parts = map_tasks(
            lambda rows: _descend(*self._lane(rows), y[rows], offsets, coef), self._lanes
        )
        # The residuals have mean zero, so centring the columns again would change nothing.
        descents, squares = merge_all(parts)
        return list(zip(descents, squares.tolist(), strict=True))

    def kernel(self) -> Array:
        X, by_columns = self._X, self._X.tocsc()
        products = np.zeros((self.n_rows, self.n_rows))
        arrays = X.data, X.indices, X.indptr, by_columns.data, by_columns.indices, by_columns.indptr

        def multiply(rows: slice) -> None:
            _row_products(*arrays, rows.start, rows.stop, products)

        map_tasks(multiply, split_range(self.n_rows, 1 + self.n_rows // 32)[::-1])
        along = X @ self._offset - 0.5 * (self._offset @ self._offset)
        products -= along
        products -= along[:, None]
        if self.design.weight is not None:
            products *= self.root
            products *= self.root[:, None]
        return products

    def slopes(self, duals: Array) -> Array:
        weighted = duals * self.root
        return (self._X.T @ weighted.T).T - np.outer(weighted.sum(axis=1), self._offset)

    def pull_back(self, duals: Array) -> tuple[Array, Array]:
        coef = self.slopes(duals)
        return coef, linear_predictions(self._X, coef, -(coef @ self._offset)).T * self.root

    def dense(self) -> Array:
        return (self._X.toarray() - self._offset) * self.root[:, None]


def centre(design: ArrayDesign, fit_intercept: bool) -> Centred:
    """The `Centred` operator for a design's storage."""
    with np.errstate(invalid="ignore", over="ignore"):
        return (CentredSparse if design.is_sparse else CentredDense)(design, fit_intercept)
