"""From rows of X to the scaled, centred points that the compiled kernel loop reads."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from marginfit.core.kernel_sweep import (
    DISTANCES,
    EXPONENTIAL,
    POWER,
    PRODUCTS,
    SQUARES,
    TANH,
    Points,
)
from marginfit.core.threads import interruptibly
from marginfit.core.types import Array, Matrix

_LOG2_E = math.log2(math.e)
_SAMPLE_ROWS = 128
# Up to this many columns, differences cost no more than products, and they round less.
_FEW_COLUMNS = 32
# ‖a − b‖² is expanded into products only while the squares are small enough not to cancel.
_SMALL_SQUARE = 64.0
_LARGE_SQUARE = 1e4
_MOST_LARGE_COLUMNS = 256
# The time that a stored sparse value and an activation take, in dense columns.
_STORED_COST, _ACTIVATION_COST = 1.7, 12.0
# Writing a value to fresh memory takes as long as this much arithmetic.
_COPY_FLOPS = 200
_NO_INDICES = np.empty(0, np.int32)
_NO_VALUES = np.empty(0)


class Formula(NamedTuple):
    """A built-in kernel: linear, poly, rbf, sigmoid or laplacian."""

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @property
    def by_distance(self) -> bool:
        """Whether moving the origin changes nothing, and all values lie between 0 and 1."""
        return self.name in ("rbf", "laplacian")


class Layout:
    """How rows become points, as decided by looking at the rows `X`.

    Columns that are mostly one value go to the sparse part, even if X is dense. Columns that are
    mostly stored, or so large that their squares would cancel, go to the dense part, even if X is
    sparse. Kernels of a distance are measured from the median.
    """

    def __init__(self, formula: Formula, X: Matrix) -> None:
        self.formula = formula
        name, gamma = formula.name, formula.gamma
        self.scale = {
            "linear": 1.0,
            "poly": math.sqrt(gamma),
            "laplacian": gamma * _LOG2_E,
        }.get(name, math.sqrt(2 * gamma * _LOG2_E))
        self.centre: Array | None = None
        # None while every column is dense.
        self.dense_columns: Array | None = None
        # Set for a very wide X: the sparse part numbers only these columns, and one for the rest.
        self.used_columns: Array | None = None
        self.sparse_width, self._moves_sparse_part = 0, False
        self.pairing = DISTANCES if name == "laplacian" else SQUARES if name == "rbf" else PRODUCTS
        if isinstance(X, np.ndarray):
            self._split_dense(X)
        else:
            self._split_sparse(X)
        self.points = self._first_points(X)
        activation = EXPONENTIAL if formula.by_distance else TANH if name == "sigmoid" else POWER
        degree = formula.degree if name == "poly" else 1
        self.recipe = (self.pairing, activation, degree, self.sparse_width)
        stored = len(self.points.values) / max(1, X.shape[0])
        self.cost = self.points.dense.shape[1] + _STORED_COST * stored + _ACTIVATION_COST

    def _split_dense(self, X: Array) -> None:
        n_rows, n_columns = X.shape
        if n_columns <= _FEW_COLUMNS or n_rows < 2 * _SAMPLE_ROWS:
            self.centre = self._shift(X[0]) if n_rows else None
            return
        sample = X[:: n_rows // _SAMPLE_ROWS]
        self.centre = self._shift(np.sort(sample, axis=0)[len(sample) // 2])
        shares = np.mean(sample != (0 if self.centre is None else self.centre), axis=0)
        if np.minimum(_STORED_COST * shares, 1).sum() < 0.6 * n_columns:
            dense = _STORED_COST * shares > 1
            if self.centre is not None:
                reach = np.maximum(X.max(axis=0) - self.centre, self.centre - X.min(axis=0))
                dense |= self.scale * reach > math.sqrt(_LARGE_SQUARE)
                self._moves_sparse_part = bool(self.centre[~dense].any())
            self.dense_columns, self.sparse_width = np.flatnonzero(dense), n_columns

    def _shift(self, row: Array) -> Array | None:
        return row.astype(np.float64) if self.formula.by_distance else None

    def _split_sparse(self, X: Matrix) -> None:
        n_rows, self.sparse_width = X.shape
        indices = X.indices
        if self.sparse_width > 2 * X.nnz + 2**16:
            self.used_columns, indices = np.unique(indices, return_inverse=True)
            self.sparse_width = len(self.used_columns) + 1
        counts = np.bincount(indices, minlength=self.sparse_width)
        dense = _STORED_COST * counts > n_rows
        if 4 * counts[dense].sum() < X.nnz:  # Too little to repay the separation.
            dense[:] = False
        if self.formula.by_distance:
            large = np.flatnonzero(np.abs(X.data) > math.sqrt(_LARGE_SQUARE) / (self.scale or 1.0))
            by_size = indices[large[np.argsort(-np.abs(X.data[large]))]]
            columns, ranks = np.unique(by_size, return_index=True)
            dense[columns[np.argsort(ranks)[:_MOST_LARGE_COLUMNS]]] = True
        self.dense_columns = np.flatnonzero(dense)
        if self.formula.by_distance and n_rows:
            self.centre = np.zeros(self.sparse_width)
            first = slice(X.indptr[0], X.indptr[1])
            self.centre[indices[first]] = X.data[first] * dense[indices[first]]

    def _first_points(self, X: Matrix) -> Points:
        points = self.embed(X)
        if self.pairing == SQUARES and points.dense.shape[1] > _FEW_COLUMNS:
            squares = np.einsum("ij,ij->i", points.dense, points.dense)
            if squares.max(initial=0.0) <= _SMALL_SQUARE:
                self.pairing = PRODUCTS
                np.multiply(points.dense, math.sqrt(2), out=points.dense)
                return points._replace(terms=points.terms - squares)
        return points

    def embed(self, X: Matrix) -> Points:
        """The float64 points of a dense or CSR matrix with the same columns."""
        n_rows = X.shape[0]
        if self.dense_columns is None:
            dense = X if isinstance(X, np.ndarray) else X.toarray()
            origin = 0.0 if self.centre is None else self.centre
            centre = partial(np.subtract, dense, origin, dtype=np.float64, order="C")
            dense = interruptibly(centre, _COPY_FLOPS * dense.size)
            values, indices, pointers = _NO_VALUES, _NO_INDICES, np.zeros(n_rows + 1, np.int64)
            terms = np.zeros(n_rows)
        else:
            dense, values, indices, owners = self._separate(X, self.dense_columns)
            values *= self.scale
            pointers = np.searchsorted(owners, np.arange(n_rows + 1))
            terms = np.zeros(n_rows)
            if self.formula.by_distance:
                sizes = np.abs(values) if self.pairing == DISTANCES else values * values / 2
                terms -= np.bincount(owners, sizes, n_rows)
        dense *= self.scale / math.sqrt(2) if self.pairing == SQUARES else self.scale
        name = self.formula.name
        if name == "rbf" and self.pairing == PRODUCTS:
            terms -= np.einsum("ij,ij->i", dense, dense) / 2
        elif name in ("poly", "sigmoid"):
            terms += self.formula.coef0 * (0.5 if name == "poly" else _LOG2_E)
        return Points(dense, terms, values, indices, pointers)

    def _separate(self, X: Matrix, dense_columns: Array) -> tuple[Array, Array, Array, Array]:
        """The centred dense part, and the value, column and row of each other non-zero."""
        centre = self.centre
        if sparse.issparse(X) and self._moves_sparse_part:
            X = X.toarray()
        if isinstance(X, np.ndarray) and self.used_columns is None:
            origin = np.zeros(X.shape[1]) if centre is None else centre
            stored = np.not_equal(X, origin, order="C")
            stored[:, dense_columns] = False
            owners, indices = np.divmod(np.flatnonzero(stored), X.shape[1])
            dense = np.subtract(X[:, dense_columns], origin[dense_columns], order="C")
            return dense, X[owners, indices] - origin[indices], indices.astype(np.int32), owners

        if isinstance(X, np.ndarray):
            owners, indices = np.nonzero(X)
            values = X[owners, indices]
        else:
            owners = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
            indices, values = X.indices, X.data
        if self.used_columns is not None:
            used = np.append(self.used_columns, -1)
            places = np.searchsorted(self.used_columns, indices)
            indices = np.where(used[places] == indices, places, len(self.used_columns))
        dense = np.zeros((X.shape[0], len(dense_columns)))
        if len(dense_columns):
            is_dense = np.zeros(self.sparse_width, bool)
            is_dense[dense_columns] = True
            kept = ~is_dense[indices]
            moved = np.flatnonzero(~kept)
            dense[owners[moved], dense_columns.searchsorted(indices[moved])] = values[moved]
            values, indices, owners = values[kept], indices[kept], owners[kept]
            if centre is not None:
                dense -= centre[dense_columns]
        return dense, values.astype(np.float64), indices.astype(np.int32), owners


def in_single_precision(points: Points) -> Points | None:
    """The points in float32, or None if they are too large for it to tell them apart."""
    sizes = [np.abs(part).max(initial=0.0) for part in (points.terms, points.values)]
    sizes.append(max(points.dense.max(initial=0.0), -points.dense.min(initial=0.0)))
    if not max(sizes) < 1e3:
        return None
    dense, terms, values = (part.astype(np.float32) for part in points[:3])
    return Points(dense, terms, values, points.indices, points.pointers)
