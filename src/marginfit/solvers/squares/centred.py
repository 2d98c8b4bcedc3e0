"""The weighted, centred rows of an in-memory design as an operator, without forming them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from marginfit.core.design import ArrayDesign, merge_all
from marginfit.core.errors import InputError
from marginfit.core.products import column_products, parts_of
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array

_CHUNK_VALUES = 2**18
_SERIAL_VALUES = 2**16
# From here on, threads share one matrix of the rows' products instead of having one each.
_MANY_ROWS = 1200
# A mean whose square is within this many variances can come off products instead of values.
_NEAR_ZERO = 1e3


class Centred(ABC):
    """A = √s (X - mean), with targets √s (y - mean), over the rows of positive weight.

    Without an intercept the means are taken as zero. Vectors are rows: `coef` has shape
    (count, columns), and `targets` and duals (count, rows).
    """

    mean: Array
    squares: Array  # The squared norms of the columns of A.

    def __init__(self, design: ArrayDesign, fit_intercept: bool) -> None:
        if design.weight is not None and not design.weight.all():
            design.require_finite()
            design = design.take(np.flatnonzero(design.weight))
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

    def _require_finite(self) -> None:
        if not np.isfinite(self.squares.sum() + self.null_objectives.sum()):
            self.design.require_finite()
            raise InputError("The data is so large that its squares overflow. Use larger units.")

    @abstractmethod
    def kernel(self) -> Array:
        """A Aᵀ."""

    @abstractmethod
    def slopes(self, duals: Array) -> Array:
        """The coefficients duals @ A."""

    @abstractmethod
    def pull_back(self, duals: Array) -> tuple[Array, Array]:
        """The `slopes`, and their fitted values."""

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

    def _reduce(
        self, function: Callable[[slice, Array], Array], width: int, is_pooled: bool = False
    ) -> Array:
        """Merge a function of each chunk; if it `is_pooled` itself, take them one at a time."""

        def over_lane(lane: slice) -> Array:
            with np.errstate(invalid="ignore", over="ignore"):
                return merge_all(function(*chunk) for chunk in self._chunks(lane, max(width, 64)))

        lanes = thread_count() if self.design.X.size > _SERIAL_VALUES and not is_pooled else 1
        total = merge_all(map_tasks(over_lane, split_range(self.n_columns, lanes)))
        self._is_measured = True
        self._require_finite()
        return total

    def kernel(self) -> Array:
        if self.n_rows >= _MANY_ROWS:
            return self._reduce(lambda _, chunk: column_products(chunk.T), 4096, is_pooled=True)
        width = max(2048, _CHUNK_VALUES // self.n_rows)
        return self._reduce(lambda _, chunk: chunk @ chunk.T, width)

    def slopes(self, duals: Array) -> Array:
        X, is_near = self.design.X, self.mean**2 * self.weight <= _NEAR_ZERO * self.squares
        if not (self._is_measured and X.dtype == np.float64 and is_near.all()):
            return self.pull_back(duals)[0]
        weighted, coef = duals * self.root, np.empty((len(duals), self.n_columns))
        totals = weighted.sum(axis=1)

        def pull(columns: slice) -> None:
            np.matmul(weighted, X[:, columns], out=coef[:, columns])
            coef[:, columns] -= np.multiply.outer(totals, self.mean[columns])

        map_tasks(pull, parts_of(self.n_columns, X.size * (1 + len(duals) // 8)))
        return coef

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
