"""Designs with fewer columns or values, and the same solutions."""

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from marginfit.core import lapack
from marginfit.core.design import ArrayDesign, merge_all
from marginfit.core.memory import available_memory
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array
from marginfit.solvers.linear_svm.matrix import sum_rows
from marginfit.solvers.linear_svm.survey import Survey
from marginfit.solvers.margin_problem import MarginSolution

# The rows' Gram matrix pays from this many columns for each row, and up to this many rows.
_COLUMNS_PER_ROW, _MOST_ROWS, _FEWEST_VALUES = 6, 1000, 2**16
# One column with this many times the others' variance would leave them few digits in it.
_OVERWHELMING = 1e3
# Below this share of values that are not zero, sparse passes and products are the faster.
_MOST_STORED, _FEWEST_SPARSE_COLUMNS = 0.22, 128
_RIDGE = 1e-12
_PIECE_COLUMNS = 512


def without_zeros(design: ArrayDesign) -> ArrayDesign:
    """The design with a sparse X, if it is a dense array of mostly zeros, such as indicators."""
    X = design.X
    if design.is_sparse or X.shape[1] < _FEWEST_SPARSE_COLUMNS or not X.flags.forc:
        return design
    sample = X[:: 1 + len(X) // 32]
    if np.count_nonzero(sample) > _MOST_STORED * sample.size or X.nbytes > available_memory() / 4:
        return design
    lines = X if X.flags.c_contiguous else X.T
    values, length = lines.ravel(), lines.shape[1]
    if np.count_nonzero(is_stored := values != 0) > _MOST_STORED * X.size:
        return design
    places = np.flatnonzero(is_stored).astype(np.int32 if X.size < 2**31 else np.int64)
    pointers = places.searchsorted(np.arange(0, X.size + 1, length).astype(places.dtype))
    parts = values[places], places - places // length * length, pointers.astype(places.dtype)
    stored = (sparse.csr_array if lines is X else sparse.csc_array)(parts, X.shape)
    return ArrayDesign(stored, design.y, design.weight, design.column_names)


def without_empty_columns(design: ArrayDesign) -> tuple[ArrayDesign, Array] | None:
    """The design on the columns that store anything, and their numbers, if most do not."""
    X = design.by_rows
    if not design.is_sparse or 4 * design.n_columns < X.nnz or design.n_columns < 2**12:
        return None
    is_used = np.zeros(design.n_columns, bool)
    is_used[X.indices] = True
    if not 0 < 2 * len(used := np.flatnonzero(is_used)) < design.n_columns:
        return None
    if not np.isfinite(X.data).all():  # The error must name the user's column.
        design.require_finite()
    places = np.empty(design.n_columns, X.indices.dtype)
    places[used] = np.arange(len(used))
    narrow = sparse.csr_array((X.data, places[X.indices], X.indptr), (design.n_rows, len(used)))
    return ArrayDesign(narrow, design.y, design.weight), used


def with_empty_columns(solution: MarginSolution, used: Array, n_columns: int) -> MarginSolution:
    """A solution on the `used` columns, as one on all of them."""
    coef = np.zeros(n_columns)
    coef[used] = solution.coef
    return solution._replace(coef=coef)


class RowSpace:
    """Dense rows, in a basis of their own span: L, where LLᵀ is their Gram matrix.

    The penalty ½‖w‖² is the same in any such basis, and the best w lies in that span.
    """

    def __init__(self, design: ArrayDesign, survey: Survey) -> None:
        self.X, self.shift = design.X, survey.shift
        lanes = split_range(design.n_columns, thread_count())
        gram = merge_all(map_tasks(self._gram_of, lanes))
        gram.flat[:: len(gram) + 1] += _RIDGE * gram.trace() / len(gram) + 1e-300
        self.factor, failed = lapack.dpotrf(gram, lower=True)
        rows = np.ascontiguousarray(self.factor)
        self.design = None if failed else ArrayDesign(rows, design.y, design.weight)

    @staticmethod
    def pays(design: ArrayDesign, survey: Survey, n_problems: int) -> bool:
        """Whether the Gram matrix is accurate, and cheaper than sweeping the whole rows."""
        return (
            not design.is_sparse
            and design.X.size >= _FEWEST_VALUES
            and design.n_columns >= _COLUMNS_PER_ROW * design.n_rows
            and design.n_rows <= _MOST_ROWS * min(n_problems, 3)
            and survey.radius**2
            < _OVERWHELMING * design.n_columns * np.median(survey.variance[::7])
        )

    def _gram_of(self, lane: slice) -> Array:
        gram = np.zeros((len(self.X), len(self.X)))
        for first in range(lane.start, lane.stop, _PIECE_COLUMNS):
            checkpoint()
            columns = slice(first, min(first + _PIECE_COLUMNS, lane.stop))
            piece = self.X[:, columns] - self.shift[columns]
            gram += piece @ piece.T
        return gram

    def lift(self, solution: MarginSolution) -> MarginSolution:
        """A solution on `design`, in the user's columns."""
        mixture = solve_triangular(
            self.factor, solution.coef, trans="T", lower=True, check_finite=False
        )
        sums = np.zeros((1, len(self.shift) + 1))
        rows, slots = np.arange(len(mixture), dtype=np.uint64), np.zeros(len(mixture), np.uint8)
        sum_rows(self.X, None, self.shift, rows, mixture, slots, sums)
        coef = sums[0, :-1]
        return solution._replace(coef=coef, intercept=solution.intercept - float(coef @ self.shift))
