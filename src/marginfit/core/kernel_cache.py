"""Kernel values in memory: a whole matrix, or the rows that a solver has asked for so far."""

from functools import cached_property
from typing import Any

import numpy as np

from marginfit.core.design import merge_all
from marginfit.core.jit import jit_fast
from marginfit.core.kernel_gram import ComputedGram, Gram, blank_tile, task_count
from marginfit.core.threads import map_tasks, split_range
from marginfit.core.types import Array

# The time to read an entry, in the units of `Gram.cost`.
_READING_COST = 30.0


@jit_fast
def _add_stored_rows(matrix: Array, rows: Array, columns: Array, coef: Array, sums: Array) -> None:
    """Add coef @ matrix[columns, rows] to `sums`; without `rows`, whole lines."""
    last = len(columns) - 1
    for first in range(0, len(columns), 4):
        a, b = matrix[columns[first]], matrix[columns[min(first + 1, last)]]
        c, d = matrix[columns[min(first + 2, last)]], matrix[columns[min(first + 3, last)]]
        u, v, w, x = coef[first], coef[first + 1], coef[first + 2], coef[first + 3]
        if len(rows) == 0:
            for k in range(len(sums)):
                sums[k] += u * a[k] + v * b[k] + w * c[k] + x * d[k]
        for place in range(len(rows)):
            row = np.uintp(rows[place])
            sums[place] += u * a[row] + v * b[row] + w * c[row] + x * d[row]


@jit_fast
def _gather_tile(matrix: Array, rows: Array, columns: Array, tile: Array) -> None:
    """Copy matrix[rows, columns] into a tile, and pad it with zeros."""
    for place in range(len(rows)):
        source, line = matrix[rows[place]], tile[place]
        for k in range(len(columns)):
            line[k] = source[np.uintp(columns[k])]
        for k in range(len(columns), len(line)):
            line[k] = 0


def _read_tile(matrix: Array, rows: Array, columns: Array, dtype: Any) -> Array:
    tile = blank_tile(len(rows), len(columns), dtype)
    map_tasks(
        lambda piece: _gather_tile(matrix, rows[piece], columns, tile[piece]),
        split_range(len(rows), task_count(2 * _READING_COST * tile.size)),
    )
    return tile


def _read_product(matrix: Array, rows: Array, columns: Array, coef: Array) -> Array:
    """coef @ matrix[columns, rows], which reads a symmetric matrix along its rows."""
    whole = 3 * len(rows) > matrix.shape[1]  # Then reading everything beats picking.

    def part_of(piece: slice) -> Array:
        sums = np.zeros(matrix.shape[1] if whole else len(rows))
        padded = np.concatenate([coef[piece], np.zeros(3)])
        _add_stored_rows(matrix, rows[:0] if whole else rows, columns[piece], padded, sums)
        return sums[rows] if whole else sums

    parts = task_count(_READING_COST * len(rows) * len(columns))
    if parts == 1:
        return part_of(slice(None))
    return merge_all(map_tasks(part_of, split_range(len(columns), parts)))


class StoredGram(Gram):
    """A symmetric matrix in memory. Its rows may be padded."""

    cost = _READING_COST
    rounds_products = False

    def __init__(self, matrix: Array) -> None:
        ordered = matrix.T if matrix.flags.f_contiguous else matrix
        self.matrix = np.ascontiguousarray(ordered, dtype=np.float64).view()
        self.matrix.flags.writeable = False

    @cached_property
    def has_single(self) -> bool:
        return bool(1e-15 < np.abs(self.matrix.diagonal()).max() < 1e15)

    def tile(self, rows: Array, columns: Array, dtype: Any = np.float64) -> Array:
        return _read_tile(self.matrix, rows, columns, dtype)

    def product(self, rows: Array, columns: Array, coef: Array, dtype: Any = np.float64) -> Array:
        return _read_product(self.matrix, rows, columns, coef)


class CachedGram(Gram):
    """A Gram among some `members`, which keeps the float32 columns of its products.

    Nothing is evicted: a solver cycles through its free rows, which defeats any rule of recency.
    """

    def __init__(self, source: ComputedGram, members: Array, capacity: int) -> None:
        self.source, self.members = source, members
        self.cost, self.bounded = source.cost, source.bounded
        self.lines, self.used = blank_tile(capacity, len(members), np.float32), 0
        self.line_of, self.place_of = np.full((2, members.max() + 1), -1)
        self.place_of[members] = np.arange(len(members))

    @property
    def has_single(self) -> bool:
        return True

    def _lines_for(self, wanted: Array) -> Array:
        """The line of each, after computing as many as there is room for; -1 for the rest."""
        missing = wanted[self.line_of[wanted] < 0][: len(self.lines) - self.used]
        if len(missing):
            first, self.used = self.used, self.used + len(missing)
            self.source.fill(self.lines[first : self.used], missing, self.members)
            self.line_of[missing] = np.arange(first, self.used)
        return self.line_of[wanted]

    def tile(self, rows: Array, columns: Array, dtype: Any = np.float64) -> Array:
        return self.source.tile(rows, columns, dtype)

    def square(self, rows: Array, dtype: Any = np.float64) -> Array:
        lines = self.line_of[rows]
        missing = np.flatnonzero(lines < 0)
        if dtype is np.float64 or 2 * len(missing) >= len(rows):
            return self.source.square(rows, dtype)
        tile = _read_tile(self.lines, np.maximum(lines, 0), self.place_of[rows], dtype)
        tile[missing] = self.source.tile(rows[missing], rows, dtype)
        return tile

    def product(self, rows: Array, columns: Array, coef: Array, dtype: Any = np.float64) -> Array:
        if dtype is np.float64:
            return self.source.product(rows, columns, coef)
        lines = self._lines_for(columns)
        held = lines >= 0
        sums = _read_product(self.lines, self.place_of[rows], lines[held], coef[held])
        if not held.all():
            sums += self.source.product(rows, columns[~held], coef[~held], dtype)
        return sums

    def leading_product(self, rows: Array, coef: Array) -> Array:
        return self.source.leading_product(rows, coef)


def with_cache(gram: Gram, members: Array, cache_bytes: float) -> Gram:
    """`gram` for one solve among `members`, with a cache if its entries are dear enough."""
    capacity = int(min(len(members), cache_bytes / (4 * len(members))))
    pays = gram.cost > 4 * _READING_COST and 20 * capacity > len(members)
    if pays and isinstance(gram, ComputedGram) and gram.has_single:
        return CachedGram(gram, members, capacity)
    return gram
