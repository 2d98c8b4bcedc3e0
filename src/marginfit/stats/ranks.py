"""Average ranks of the columns of a matrix."""

import numpy as np
from scipy import sparse

from marginfit.core.jit import jit
from marginfit.core.memory import require_memory
from marginfit.core.threads import checkpoint, map_tasks, split_range
from marginfit.core.types import Array, Matrix

_TASK_VALUES = 2**17
_COPY_VALUES = 2**15


def rank_columns(X: Matrix) -> Matrix:
    """Each column's ranks from 1, with ties averaged and NaN left in place.

    A sparse matrix stays sparse: its ranks are counted from that of the column's zeros.
    """
    n_rows, n_columns = X.shape
    if sparse.issparse(X):
        require_memory(24 * (X.nnz + n_columns), "Ranking the columns", "Pass fewer at a time.")
        ranks = sparse.csc_array(X, dtype=np.float64, copy=True)
        ranks.eliminate_zeros()
        values, edges = ranks.data, ranks.indptr.astype(np.int64)
    else:
        require_memory(8 * X.size, "Ranking the columns", "Pass fewer columns at a time.")
        ranks = _copy_by_columns(X)
        values, edges = ranks.T.reshape(-1), np.arange(n_columns + 1) * n_rows

    def rank_task(columns: slice) -> None:
        bounds = edges[columns.start : columns.stop + 1]
        _rank_in_place(values[bounds[0] : bounds[-1]], bounds - bounds[0], n_rows)

    map_tasks(rank_task, split_range(n_columns, len(values) // _TASK_VALUES))
    return ranks


def _copy_by_columns(X: Array) -> Array:
    copy = np.empty(X.shape, order="F")

    def copy_rows(rows: slice) -> None:
        source, target = X[rows], copy[rows]
        # A transposing copy is quick only for a piece that stays in the cache.
        step = len(source) if X.flags.f_contiguous else max(128, _COPY_VALUES // X.shape[1])
        for start in range(0, len(source), step):
            target[start : start + step] = source[start : start + step]

    map_tasks(copy_rows, split_range(len(X), X.size // (16 * _TASK_VALUES)))
    return copy


def _rank_in_place(values: Array, edges: Array, n_rows: int) -> None:
    """Rank each column `values[edges[j]:edges[j + 1]]`, whose other rows are zeros.

    NumPy sorts several times faster than it finds the sorting order. So each value's position
    goes into the last bits of its key, and what that puts out of order is repaired afterwards.
    """
    lengths = np.diff(edges)
    longest = int(lengths.max())
    mask = (1 << longest.bit_length()) - 1
    keys = np.empty(len(values))
    order = keys.view(np.int64)
    _make_keys(values, edges, mask, keys, order)
    if lengths.min() == longest:
        keys.reshape(len(lengths), longest).sort()
    else:
        for column in np.flatnonzero(lengths > 1).tolist():
            keys[edges[column] : edges[column + 1]].sort()
    order &= mask
    ordered = np.empty(longest)
    column = 0
    while (column := _assign_ranks(values, edges, column, n_rows, order, ordered)) >= 0:
        checkpoint()
        stored = slice(edges[column], edges[column + 1])
        order[stored] = np.argsort(values[stored])


@jit
def _make_keys(values: Array, edges: Array, mask: int, keys: Array, bits: Array) -> None:
    for column in range(len(edges) - 1):
        start, stop = edges[column], edges[column + 1]
        # Counting from a value of the column keeps the leading bits of timestamps apart.
        origin = values[start] if start < stop and abs(values[start]) < np.inf else 0.0
        source, key, key_bits = values[start:stop], keys[start:stop], bits[start:stop]
        for i in range(stop - start):
            distance = source[i] - origin
            # Only a normal, finite number carries its last bits safely through the sort.
            distance = 1e-300 if abs(distance) < 1e-300 else distance
            distance = 1e307 if distance > 1e307 else -1e307 if distance < -1e307 else distance
            key[i] = distance if distance == distance else 1e308
        for i in range(stop - start):
            key_bits[i] = (key_bits[i] & ~mask) | i


@jit
def _assign_ranks(
    values: Array, edges: Array, first: int, n_rows: int, order: Array, ordered: Array
) -> int:
    """Rank the columns from `first` on. Returns -1, or a column too far from sorted to repair."""
    for column in range(first, len(edges) - 1):
        start, stop = edges[column], edges[column + 1]
        target, rows = values[start:stop], order[start:stop]
        present, moves_left = 0, 4 * len(rows)
        for i in range(len(rows)):
            row = rows[i]
            value = target[np.uint64(row)]
            if value != value:
                break
            place = present
            while place > 0 and ordered[place - 1] > value:
                ordered[place], rows[place] = ordered[place - 1], rows[place - 1]
                place -= 1
            ordered[place], rows[place] = value, row
            moves_left -= present - place
            present += 1
            if moves_left < 0:
                return column

        zeros, negatives = n_rows - len(rows), 0
        while zeros > 0 and negatives < present and ordered[negatives] < 0:
            negatives += 1
        zero_rank = negatives + (zeros + 1) / 2 if zeros > 0 else 0.0
        low = 0
        while low < present:
            high = low + 1
            while high < present and ordered[high] == ordered[low]:
                high += 1
            rank = (low + high + 1) / 2 + (zeros if low >= negatives else 0) - zero_rank
            for i in range(low, high):
                target[np.uint64(rows[i])] = rank
            low = high
    return -1
