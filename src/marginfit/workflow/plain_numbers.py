"""Many numeric columns as one matrix, without a Python step for each column."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from marginfit.core.jit import jit_fast
from marginfit.core.simd import LANES, load, maximum, minimum, splat, store
from marginfit.core.types import Array
from marginfit.workflow.cells import PLAIN_TYPES


def plain_matrix(table: pa.Table, names: Sequence[str]) -> Array | None:
    """The columns in Fortran order with NaN for missing cells; None unless all are plain numbers.

    The matrix is float32 if every column is, and otherwise float64.
    """
    columns = table.select(names)
    if not (columns.num_rows and names and all(k in PLAIN_TYPES for k in columns.schema.types)):
        return None
    (batch,) = columns.combine_chunks().to_batches()
    return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()


@jit_fast
def _describe(columns: Array, lows: Array, highs: Array, found: Array) -> None:
    n_rows = columns.shape[1]
    whole = n_rows - n_rows % LANES
    for j in range(len(columns)):
        values = columns[j]
        low = high = splat(values[0])
        for row in range(0, whole, LANES):
            low, high = minimum(load(values, row), low), maximum(load(values, row), high)
        store(lows, 0, low)
        store(highs, 0, high)
        least, most = lows[0], highs[0]
        for lane in range(LANES):
            last = values[max(0, n_rows - 1 - lane)]
            least, most = min(least, lows[lane], last), max(most, highs[lane], last)
        total = squares = 0.0
        for row in range(n_rows):
            total += values[row]
        mean = total / n_rows
        for row in range(n_rows):
            squares += (values[row] - mean) ** 2
        found[j, 0], found[j, 1], found[j, 2], found[j, 3] = least, most, mean, squares


def describe_columns(X: Array) -> Array:
    """For each column: least, greatest, mean, and squares about the mean. NaN reaches the mean."""
    found = np.empty((X.shape[1], 4))
    _describe(np.ascontiguousarray(X.T, np.float64), np.empty(LANES), np.empty(LANES), found)
    return found
