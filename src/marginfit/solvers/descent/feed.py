"""A batch's rows as the step kernel wants them: float64, in the basis, and near the core.

Steps are sequential, but fetching random rows from memory costs more than stepping does. So other
threads gather the next rows into trays while the present ones are used. A batch that fits in the
cache is laid out once, and visited in any order.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from marginfit.core.design import ArrayDesign
from marginfit.core.gram import aligned_zeros
from marginfit.core.jit import jit_bare
from marginfit.core.memory import require_memory
from marginfit.core.simd import keep_rolled, prefetch
from marginfit.core.types import Array
from marginfit.solvers.descent.basis import Basis
from marginfit.solvers.descent.cells import DENSE_CELL, SPARSE_CELL, cell_at, write
from marginfit.solvers.descent.problem import frozen

_CACHED_VALUES = 2**20
_TRAY_VALUES, _TRAYS = 3 * 2**16, 3
_ROWS_AHEAD = 4
_AS_GIVEN = np.empty(0), np.empty(0, np.int32), np.empty(0, np.uint32)


class Rows(NamedTuple):
    """CSR rows; or dense ones, without `columns` and `starts`, padded to whole cells."""

    values: Array
    columns: Array | None
    starts: Array | None
    y: Array
    weight: Array  # Empty for all ones.


class Round(NamedTuple):
    """Rows that are ready, each with the order to take them in, and work toward the next ones."""

    ready: list[tuple[Rows, Array]]
    refills: list[Callable[[], object]]


def dense_width(n_columns: int) -> int:
    """The length of a dense row, padded to whole cells."""
    return -(-n_columns // DENSE_CELL) * DENSE_CELL


class Feed:
    """The rows of one batch in row order, in one basis or as they were given."""

    def __init__(self, batch: ArrayDesign, basis: Basis | None) -> None:
        self.batch = batch
        self.rotation = None if basis is None else basis.rotation
        self.is_sparse = batch.is_sparse and self.rotation is None
        self.centring = _AS_GIVEN if basis is None else (basis.centre, basis.slots, basis.centred)
        # The values that a row takes up: on average, if it is sparse.
        self.width = dense_width(batch.n_columns)
        if self.is_sparse:
            self.width = batch.X.nnz // batch.n_rows + SPARSE_CELL + len(self.centring[2])
        self.is_cached = batch.n_rows * (self.width + 2) <= _CACHED_VALUES
        self._trays: list[_Tray] = []

    def _make_trays(self, count: int, n_rows: int) -> None:
        # One large block gets huge pages, and so a few hundred times fewer faults.
        shape = count, n_rows, self.width
        block = np.empty(shape) if self.is_sparse else aligned_zeros(*shape)
        self._trays = [_Tray(self, block[i]) for i in range(count)]

    def rounds(self, order: Array, batch_size: int, most_steps: int) -> Iterator[Round]:
        """The rows of `order`, in whole mini-batches. Run each round's refills before the next."""
        if self.is_cached:
            if not self._trays:
                self._make_trays(1, self.batch.n_rows)
                self._trays[0].fill(self._trays[0].order)
            for start in range(0, len(order), length := batch_size * most_steps):
                yield Round([(self._trays[0].rows, order[start : start + length])], [])
            return
        tray_steps = _TRAY_VALUES // ((self.width + 2) * batch_size)
        count = _TRAYS if tray_steps and most_steps >= _TRAYS else 1
        length = batch_size * max(1, min(tray_steps, most_steps // count))
        if len(self._trays) != 2 * count or len(self._trays[0].order) != length:
            size = 24 * count * length * self.width
            require_memory(size, f"A batch of {batch_size:,} rows", "Lower batch_size.")
            self._make_trays(2 * count, length)
        pieces = [order[start : start + length] for start in range(0, len(order), length)]
        filled: list[tuple[_Tray, Array]] = []
        for first in range(0, len(pieces) + count, count):
            ready = [(tray.rows, tray.order[: len(rows)]) for tray, rows in filled]
            free = self._trays[first % (2 * count) :]
            filled = list(zip(free, pieces[first : first + count], strict=False))
            yield Round(ready, [partial(tray.fill, rows) for tray, rows in filled])


class _Tray:
    """Room for some rows, used again and again so that it stays in the cache."""

    def __init__(self, feed: Feed, table: Array) -> None:
        batch, n_rows, self.table = feed.batch, len(table), table
        self.source = batch.by_rows, frozen(batch.y), frozen(batch.weight)
        self.centring, self.rotation, self.order = feed.centring, feed.rotation, np.arange(n_rows)
        y, weight = np.empty(n_rows), np.empty(0 if batch.weight is None else n_rows)
        self.rows = Rows(table.ravel(), None, None, y, weight)
        if feed.is_sparse:
            columns, starts = np.empty(table.size, np.uint32), np.empty(n_rows + 1, np.int64)
            self.rows = Rows(table.ravel(), columns, starts, y, weight)

    def fill(self, chosen: Array) -> None:
        X, y, weight = self.source
        _copy_targets(y, weight, chosen, self.rows.y, self.rows.weight)
        if self.rows.columns is not None:
            unsigned = f"u{X.indices.itemsize}"
            indptr = X.indptr.astype(X.indices.dtype, copy=False)
            stored = frozen(X.data), frozen(X.indices.view(unsigned)), frozen(indptr.view(unsigned))
            source: tuple[Any, ...] = *stored, chosen, *self.centring
            while needed := _copy_sparse(*(source + self.rows[:3])):
                room = np.empty(needed + needed // 8)
                self.rows = self.rows._replace(values=room, columns=np.empty(len(room), np.uint32))
            return
        if not isinstance(X, np.ndarray):
            X, chosen = X[chosen].toarray(), self.order[: len(chosen)]
        if self.rotation is None:
            _copy_dense(frozen(X), X.shape[1], chosen, self.centring[0], self.table)
        else:
            centred = np.empty((len(chosen), X.shape[1]))
            _copy_dense(frozen(X), X.shape[1], chosen, self.centring[0], centred)
            np.matmul(centred, self.rotation, out=self.table[: len(chosen), : X.shape[1]])


@jit_bare
def _copy_targets(y: Array, weight: Array, chosen: Array, to_y: Array, to_weight: Array) -> None:
    for i in range(len(chosen)):
        to_y[i] = y[np.uint64(chosen[i])]
        if len(weight):
            to_weight[i] = weight[np.uint64(chosen[i])]


@jit_bare
def _copy_dense(values: Array, n_columns: int, chosen: Array, centre: Array, table: Array) -> None:
    last_row, last_cell = len(chosen) - 1, n_columns - DENSE_CELL
    for i in range(len(chosen)):
        # Far ahead, one line has the row's page looked up; nearer, lines follow at a steady pace.
        prefetch(values, chosen[min(i + 2 * _ROWS_AHEAD, last_row)] * n_columns)
        ahead = chosen[min(i + _ROWS_AHEAD, last_row)] * n_columns
        start, to = chosen[i] * n_columns, table[i]
        if last_cell < 0:
            for j in range(n_columns):
                keep_rolled()
                to[j] = values[np.uint64(start + j)] - (centre[j] if len(centre) else 0.0)
        else:
            for j in range(0, n_columns, DENSE_CELL):
                keep_rolled()
                prefetch(values, ahead + j)
                at = min(j, last_cell)
                cell = cell_at(values, start + at, None)
                write(to, 0, at, cell - cell_at(centre, at, None) if len(centre) else cell)
        prefetch(values, ahead + n_columns - 1)


@jit_bare
def _copy_sparse(
    data: Array,
    indices: Array,
    indptr: Array,
    chosen: Array,
    centre: Array,
    slots: Array,
    centred: Array,
    values: Array,
    columns: Any,
    starts: Any,
) -> Any:
    """Copy rows, with the `centred` columns first. Returns 0, or the room that they would need.

    Zeros in a row's last column pad it to whole cells.
    """
    needed: Any = len(chosen) * (len(centred) + SPARSE_CELL - 1) + 1
    for row in chosen:
        needed += np.int64(indptr[row + 1]) - np.int64(indptr[row])
    if needed > len(values):
        return needed
    starts[0] = begin = 0
    for i in range(len(chosen)):
        far = indptr[chosen[min(i + 2 * _ROWS_AHEAD, len(chosen) - 1)]]
        prefetch(data, far)
        prefetch(indices, far)
        near = chosen[min(i + _ROWS_AHEAD, len(chosen) - 1)]
        ahead = np.int64(indptr[near])
        for place in range(ahead + 8, min(np.int64(indptr[near + 1]) + 8, ahead + 128), 8):
            keep_rolled()
            prefetch(data, place)
            prefetch(indices, place)
        first = np.uint64(indptr[chosen[i]])
        stored: Any = np.int64(indptr[chosen[i] + 1]) - np.int64(first)
        length = stored
        to_values, to_columns = values[begin:], columns[begin:]
        if len(centred) == 0:
            for place in range(np.uint64(stored)):
                to_columns[place], to_values[place] = indices[first + place], data[first + place]
        else:
            length = len(centred)
            for slot in range(length):
                keep_rolled()
                to_columns[slot], to_values[slot] = centred[slot], -centre[centred[slot]]
            for place in range(first, first + np.uint64(stored)):
                keep_rolled()
                j = indices[place]
                to = np.uint64(min(slots[j], length))
                to_columns[to], to_values[to] = j, data[place] - centre[j]
                length += slots[j] > length
        for pad in range(length, length + SPARSE_CELL - 1):
            to_columns[pad], to_values[pad] = to_columns[max(length - 1, 0)], 0.0
        starts[i + 1] = begin = begin + (length + SPARSE_CELL - 1) // SPARSE_CELL * SPARSE_CELL
    return 0
