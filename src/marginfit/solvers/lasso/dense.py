"""The columns of a dense matrix."""

from typing import Any, cast

import numpy as np

from marginfit.core.column_sums import is_by_rows
from marginfit.core.design import merge_all
from marginfit.core.jit import inner_fast, jit_fast
from marginfit.core.memory import require_memory
from marginfit.core.products import parts_of
from marginfit.core.simd import LANES, keep_rolled, load, mul_add, splat, store
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array
from marginfit.solvers.lasso.columns import GROUP, Columns, ColumnSet, as_tile
from marginfit.solvers.lasso.penalty import best_value

_STRIP = 256
_PIECE_ROWS = 2048


@jit_fast
def _sweep(rows: Array, norm: Array, terms: Array, alpha: float, w: Array, r: Array) -> None:
    for j in range(len(w)):
        pull = norm[j] ** 2 * w[j]
        for i in range(len(r)):
            pull += rows[j, i] * r[i]
        value = best_value(pull, norm[j] ** 2, terms, j, alpha)
        if value != w[j]:
            step, w[j] = value - w[j], value
            for i in range(len(r)):
                r[i] -= step * rows[j, i]


def _times(vectors: Array, matrix: Array) -> Array:
    """`vectors @ matrix`, with each thread reading one unbroken part of the matrix."""
    by_rows = matrix.flags.c_contiguous
    parts = parts_of(matrix.shape[0 if by_rows else 1], matrix.size)
    if len(parts) == 1:
        return vectors @ matrix
    if by_rows:
        return merge_all(map_tasks(lambda part: vectors[..., part] @ matrix[part], parts))
    return np.concatenate(map_tasks(lambda part: vectors @ matrix[:, part], parts), axis=-1)


class DenseSet(ColumnSet):
    """Columns held as the first `size` rows of an array."""

    def __init__(self, room: Array, size: int) -> None:
        self.room, self._rows = room, room[:size]
        self.cost = self._rows.size

    def times(self, w: Array) -> Array:
        return _times(w, self._rows)

    def pulls(self, residual: Array) -> Array:
        return _times(residual, self._rows.T)

    def take(self, places: Array) -> "DenseSet":
        return DenseSet(self._rows[places], len(places))

    def products(self, places: Array) -> Array:
        rows, size = self._rows, len(self._rows)
        if len(places) == 0:
            return np.empty((0, size))
        work = len(places) * self.cost // 8
        if len(places) == size or rows.shape[1] > size:

            def of_piece(span: slice) -> Array:
                checkpoint()
                piece = rows[:, span]
                if places[0] != size - len(places):
                    return piece[places] @ piece.T
                old, new = piece[: places[0]], piece[places[0] :]
                return np.concatenate((new @ old.T, new @ new.T), axis=1)

            def of_part(part: slice) -> Array:
                tops = range(part.start, part.stop, _PIECE_ROWS)
                return merge_all(of_piece(slice(i, min(i + _PIECE_ROWS, part.stop))) for i in tops)

            parts = split_range(rows.shape[1], len(parts_of(thread_count(), work)))
            return merge_all(map_tasks(of_part, parts))
        new, out = rows[places], np.empty((len(places), size))
        map_tasks(lambda part: np.matmul(new, rows[part].T, out=out[:, part]), parts_of(size, work))
        return out

    def sweep(self, norm: Array, terms: Array, alpha: float, w: Array, residual: Array) -> None:
        _sweep(self._rows, norm, terms, alpha, w, residual)


@jit_fast
def _gather(
    X: Array, columns: Array, slots: Array, mean: Array, root: Array, top: int, bottom: int,
    tile: int, out: Array,
) -> None:  # fmt: skip
    for start in range(top, bottom, tile):
        for place in range(len(columns)):
            j, slot = np.uint64(columns[place]), np.uint64(slots[place])
            for i in range(np.uint64(start), np.uint64(min(start + tile, bottom))):
                out[slot, i] = (X[i, j] - mean[j]) * root[i]


@inner_fast
def _add_to(sums: Array, row: int, u: Any, v: Any, w: Any) -> None:
    store(sums, (row, 0), load(sums, (row, 0)) + u)
    store(sums, (row, LANES), load(sums, (row, LANES)) + v)
    store(sums, (row, 2 * LANES), load(sums, (row, 2 * LANES)) + w)


@jit_fast
def _dot_tile(X: Array, first: int, last: int, height: int, tile: Array, out: Array) -> None:
    """The products of columns of X with those of `tile`, for each row of `out`.

    BLAS would first copy X into panels, which for so few vectors costs more than the product.
    """
    two = 2 * LANES
    for left in range(first, last, _STRIP):
        right, sums = min(left + _STRIP, last), np.zeros((_STRIP, GROUP))
        for top in range(0, len(X), height):
            for j in range(left, right, 4):
                # A short last group repeats its final column.
                k, m, n = min(j + 1, last - 1), min(j + 2, last - 1), min(j + 3, last - 1)
                t = j - left
                a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = splat(0.0)
                for i in range(np.uint64(top), np.uint64(min(top + height, len(X)))):
                    keep_rolled()
                    u, v, w = load(tile, (i, 0)), load(tile, (i, LANES)), load(tile, (i, two))
                    x = splat(np.float64(X[i, np.uint64(j)]))
                    a0, a1, a2 = mul_add(x, u, a0), mul_add(x, v, a1), mul_add(x, w, a2)
                    x = splat(np.float64(X[i, np.uint64(k)]))
                    b0, b1, b2 = mul_add(x, u, b0), mul_add(x, v, b1), mul_add(x, w, b2)
                    x = splat(np.float64(X[i, np.uint64(m)]))
                    c0, c1, c2 = mul_add(x, u, c0), mul_add(x, v, c1), mul_add(x, w, c2)
                    x = splat(np.float64(X[i, np.uint64(n)]))
                    d0, d1, d2 = mul_add(x, u, d0), mul_add(x, v, d1), mul_add(x, w, d2)
                _add_to(sums, t, a0, a1, a2)
                _add_to(sums, t + 1, b0, b1, b2)
                _add_to(sums, t + 2, c0, c1, c2)
                _add_to(sums, t + 3, d0, d1, d2)
        for row in range(len(out)):
            for j in range(np.uint64(left), np.uint64(right)):
                out[row, j] = sums[j - np.uint64(left), row]


class DenseColumns(Columns):
    """A dense X in either order, which is never copied as a whole."""

    def _transposed_times(self, vectors: Array) -> Array:
        X = self._X
        if len(vectors) == 1 and X.dtype == np.float64 and X.flags.forc:
            return _times(vectors, X)
        out = np.empty((len(vectors), X.shape[1]))
        tile, height = as_tile(vectors), 16 if is_by_rows(X) else 1024
        parts = parts_of(X.shape[1], 4 * X.size)
        map_tasks(lambda part: _dot_tile(X, part.start, part.stop, height, tile, out), parts)
        return out

    def take(self, columns: Array) -> DenseSet:
        return self._fill(np.empty((0, len(self.root))), columns, np.arange(len(columns)))

    def replace(self, taken: ColumnSet, members: Array, slots: Array) -> DenseSet:
        return self._fill(cast(DenseSet, taken).room, members, slots)

    def _fill(self, room: Array, members: Array, slots: Array) -> DenseSet:
        n_rows, size = len(self.root), len(members)
        if size > len(room):
            require_memory(
                8 * size * n_rows, f"A copy of {size:,} columns", "Use a larger alpha or l1_ratio."
            )
            # Spare rows cost no memory until they are written.
            old, room = room, np.empty((min(4 * size, len(self.mean)), n_rows))
            kept = np.ones(size, bool)
            kept[slots] = False
            if kept.any():
                known = 1 + kept.nonzero()[0][-1]
                room[:known] = old[:known]
        columns, tile = members[slots], 32 if is_by_rows(self._X) else n_rows

        def part(rows: slice) -> None:
            _gather(
                self._X, columns, slots, self.mean, self.root, rows.start, rows.stop, tile, room
            )

        map_tasks(part, parts_of(n_rows, 8 * len(slots) * n_rows))
        return DenseSet(room, size)
