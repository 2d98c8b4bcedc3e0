"""Matrix products, accumulated in float64 and spread over the pool."""

from itertools import combinations
from typing import Any

import numpy as np

from marginfit.core.design import row_slice
from marginfit.core.jit import jit, jit_fast
from marginfit.core.simd import keep_rolled, maximum
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array, Matrix

_SMALL_VALUES = 2**17
_TASK_VALUES = 2**21
# With more outputs than this, widening float32 pieces for BLAS beats repeating a product.
_FEW_OUTPUTS = 3
_MANY_ROWS, _SHORT_ROW = 1000, 24
# Multiply-adds: fewer are not worth a second thread, and more would keep Ctrl-C waiting.
_SERIAL_WORK, _TASK_WORK = 2**24, 2**32
_TILE_SIDE = 512
# The same, in values read.
_SERIAL_READS, _TASK_READS = 3 * 2**19, 2**28


def parts_of(length: int, reads: int) -> list[slice]:
    """Slices that share the reading of so many values among the threads, and let Ctrl-C land."""
    if reads < _SERIAL_READS:
        return [slice(0, length)]
    threads = thread_count()
    return split_range(length, threads * (1 + reads // (_TASK_READS * threads)))


@jit_fast
def _dot_rows(X: Array, coef: Array, out: Array) -> None:
    for row in range(len(X)):
        for output in range(len(coef)):
            total = 0.0
            for column in range(X.shape[1]):
                total += X[row, column] * coef[output, column]
            out[row, output] = total


@jit_fast
def _add_columns(columns: Array, first: int, coef: Array, out: Array) -> None:
    total = np.empty(2048)
    for top in range(0, len(out), len(total)):
        rows = min(len(total), len(out) - top)
        for output in range(len(coef)):
            total[:] = 0.0
            for column in range(len(columns)):
                values, slope = columns[column, first + top :], coef[output, column]
                for row in range(rows):
                    total[row] += values[row] * slope
            for row in range(rows):
                out[top + row, output] = total[row]


@jit_fast
def _dot_sparse(values: Array, columns: Array, pointers: Array, coef: Array, out: Array) -> None:
    for row in range(len(out)):
        for output in range(len(coef)):
            total = 0.0
            for k in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
                total += values[k] * coef[output, np.uint64(columns[k])]
            out[row, output] = total


@jit_fast
def _add_to_rows(out: Array, values: Array) -> None:
    """NumPy's broadcast pays for a call on each row, which is slow for short ones."""
    for row in range(len(out)):
        for output in range(len(values)):
            keep_rolled()
            out[row, output] += values[output]


@jit
def _write_winners(scores: Array, winners: Array) -> None:
    for row in range(len(scores)):
        best, winner, is_later = scores[row, 0], 0, 1
        for column in range(1, scores.shape[1]):
            keep_rolled()
            best = maximum(scores[row, column], best)
        # By counting, since a branch would be mispredicted.
        for column in range(scores.shape[1] - 1):
            keep_rolled()
            is_later &= scores[row, column] != best
            winner += is_later
        winners[row] = winner


def highest_columns(scores: Array) -> Array:
    """`scores.argmax(axis=1)` for finite scores, which NumPy too finds slowly in short rows."""
    if len(scores) < _MANY_ROWS or scores.shape[1] > _SHORT_ROW:
        return scores.argmax(axis=1)
    _write_winners(scores, winners := np.empty(len(scores), np.intp))
    return winners


def _multiply_rows(X: Matrix, rows: slice, coef: Array, out: Array) -> None:
    few = len(coef) <= _FEW_OUTPUTS
    if not isinstance(X, np.ndarray):
        if few:
            _dot_sparse(X.data, X.indices, X.indptr[rows.start :], coef, out)
        else:
            out[:] = row_slice(X, rows) @ coef.T
    elif X.dtype == np.float64:
        np.matmul(X[rows], coef.T, out=out)
    elif few and X.flags.f_contiguous:
        _add_columns(X.T, rows.start, coef, out)
    elif few:
        _dot_rows(X[rows], coef, out)
    else:
        for piece in split_range(len(out), 1 + len(out) * X.shape[1] // _SMALL_VALUES):
            checkpoint()
            np.matmul(X[rows][piece].astype(np.float64), coef.T, out=out[piece])


def linear_predictions(X: Matrix, coef: Array, intercept: Array | float) -> Array:
    """X @ coef.T + intercept, for `coef` of shape (columns,) or (outputs, columns).

    Non-finite input gives non-finite predictions, without a warning.
    """
    is_dense = isinstance(X, np.ndarray)
    values = X.size if is_dense else 4 * X.nnz
    if values <= _SMALL_VALUES or not (is_dense or X.format == "csr"):
        with np.errstate(invalid="ignore"):
            return X @ coef.T + intercept
    # SciPy's product of a sparse matrix would copy slopes in C order, for each task.
    order: Any = "C" if is_dense or coef.size <= _FEW_OUTPUTS * X.shape[1] else "F"
    slopes = np.asarray(np.atleast_2d(coef), dtype=np.float64, order=order)
    out = np.empty((X.shape[0], len(slopes)))

    def predict(rows: slice) -> None:
        with np.errstate(invalid="ignore"):
            _multiply_rows(X, rows, slopes, out[rows])
            if 1 < len(slopes) <= _SHORT_ROW:
                _add_to_rows(out[rows], np.full(len(slopes), intercept, np.float64))
            else:
                out[rows] += intercept

    tasks = 1 if values < 4 * _SMALL_VALUES else 2 + 2 * (values // (2 * _TASK_VALUES))
    map_tasks(predict, split_range(len(out), tasks))
    return out[:, 0] if coef.ndim == 1 else out


def pooled_product(left: Array, right: Array) -> Array:
    """`left @ right`, for float64 matrices."""
    work = len(left) * right.size
    if work < _SERIAL_WORK:
        return left @ right
    out, threads = np.empty((len(left), right.shape[1])), thread_count()
    parts = split_range(len(left), threads * (1 + work // (_TASK_WORK * threads)))
    map_tasks(lambda rows: np.matmul(left[rows], right, out=out[rows]), parts)
    return out


def column_products(A: Array, out: Array | None = None) -> Array:
    """`A.T @ A` for a float64 matrix, exactly symmetric, computed in tiles."""
    length, size = A.shape
    out = np.empty((size, size)) if out is None else out
    if length * size**2 < 2 * _SERIAL_WORK:
        return np.matmul(A.T, A, out=out)
    side = min(_TILE_SIDE, max(64, int((_TASK_WORK / length) ** 0.5)))
    # An even number of strips gives a count of half tiles that shares out evenly.
    strips = split_range(size, 2 * max(-(-size // (2 * side)), (thread_count() + 3) // 4))
    errors: Any = np.geterr()

    def multiply(tile: tuple[slice, slice]) -> None:
        with np.errstate(**errors):
            np.matmul(A[:, tile[0]].T, A[:, tile[1]], out=out[tile])
        if tile[0] != tile[1]:
            out[tile[::-1]] = out[tile].T

    map_tasks(multiply, [*combinations(strips, 2), *zip(strips, strips, strict=True)])
    return out
