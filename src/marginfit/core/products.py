"""Products of a matrix with a few vectors, accumulated in float64 and spread over the pool."""

import numpy as np

from marginfit.core.design import row_slice
from marginfit.core.jit import jit_fast
from marginfit.core.threads import checkpoint, map_tasks, split_range
from marginfit.core.types import Array, Matrix

_SMALL_VALUES = 2**17
_TASK_VALUES = 2**21
# With more outputs than this, widening float32 pieces for BLAS beats repeating a product.
_FEW_OUTPUTS = 3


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
    slopes = np.ascontiguousarray(np.atleast_2d(coef), dtype=np.float64)
    out = np.empty((X.shape[0], len(slopes)))

    def predict(rows: slice) -> None:
        with np.errstate(invalid="ignore"):
            _multiply_rows(X, rows, slopes, out[rows])
            out[rows] += intercept

    tasks = 1 if values < 4 * _SMALL_VALUES else 2 + 2 * (values // (2 * _TASK_VALUES))
    map_tasks(predict, split_range(len(out), tasks))
    return out[:, 0] if coef.ndim == 1 else out
