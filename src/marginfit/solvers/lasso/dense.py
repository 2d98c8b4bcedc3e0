"""The columns of a dense matrix."""

from typing import cast

import numpy as np

from marginfit.core.design import ArrayDesign, merge_all
from marginfit.core.jit import jit_fast
from marginfit.core.memory import require_memory
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array
from marginfit.solvers.lasso.columns import Columns, ColumnSet, Sums, parts_of
from marginfit.solvers.lasso.penalty import best_value

_CACHED_VALUES = 2**15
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


class DenseSet(ColumnSet):
    """Columns held as the first `size` rows of an array."""

    def __init__(self, room: Array, size: int) -> None:
        self.room, self._rows = room, room[:size]
        self.cost = self._rows.size

    def times(self, w: Array) -> Array:
        return w @ self._rows

    def pulls(self, residual: Array) -> Array:
        return self._rows @ residual

    def take(self, places: Array) -> "DenseSet":
        return DenseSet(self._rows[places], len(places))

    def products(self, places: Array) -> Array:
        rows, size = self._rows, len(self._rows)
        work = len(places) * self.cost // 8
        if len(places) == size or rows.shape[1] > size:

            def of_piece(span: slice) -> Array:
                checkpoint()
                piece = rows[:, span]
                return (piece if len(places) == size else piece[places]) @ piece.T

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
def _sum_by_rows(X: Array, origin: Array, share: Array, vector: Array, sums: Array) -> None:
    first, second, cross = sums[0], sums[1], sums[2]
    for i in range(0, len(X), 2):
        k = min(i + 1, len(X) - 1)
        s, t, u, v = share[i], share[k] * (k > i), vector[i], vector[k] * (k > i)
        for j in range(len(origin)):
            a, b = X[i, j] - origin[j], X[k, j] - origin[j]
            first[j] += s * a + t * b
            second[j] += s * a * a + t * b * b
            cross[j] += u * a + v * b


@jit_fast
def _sum_by_columns(XT: Array, origin: Array, share: Array, vector: Array, sums: Array) -> None:
    for j in range(len(origin)):
        first = second = cross = 0.0
        for i in range(len(share)):
            a = XT[j, i] - origin[j]
            first += share[i] * a
            second += share[i] * a * a
            cross += vector[i] * a
        sums[0, j], sums[1, j], sums[2, j] = first, second, cross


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


class DenseColumns(Columns):
    """A dense X in either order, which is never copied as a whole."""

    def _sums(self, design: ArrayDesign, heaviest: int, vector: Array) -> Sums:
        X = self._X = design.X
        self._by_rows = abs(X.strides[1]) <= abs(X.strides[0])
        origin = X[heaviest].astype(np.float64)

        def part(piece: slice) -> Array:
            sums = np.zeros((3, len(origin[piece] if not self._by_rows else origin)))
            if self._by_rows:
                _sum_by_rows(X[piece], origin, self.share[piece], vector[piece], sums)
            else:
                _sum_by_columns(X.T[piece], origin[piece], self.share, vector, sums)
            return sums

        parts = map_tasks(part, parts_of(X.shape[0 if self._by_rows else 1], X.size))
        return Sums(origin, *(sum(parts[1:], parts[0]) if self._by_rows else np.hstack(parts)))

    def _transposed_times(self, vectors: Array) -> Array:
        X = self._X
        out = np.empty((len(vectors), X.shape[1]))

        def part(columns: slice) -> None:
            if X.dtype == np.float64 and X.flags.forc:
                np.matmul(vectors, X[:, columns], out=out[:, columns])
                return
            # Widen one tile at a time, so that the sums are in float64.
            out[:, columns] = 0.0
            width = columns.stop - columns.start
            short = max(16, _CACHED_VALUES // (width if self._by_rows else len(X)))
            height, width = (short, width) if self._by_rows else (len(X), short)
            for left in range(columns.start, columns.stop, width):
                across = slice(left, min(left + width, columns.stop))
                for top in range(0, len(X), height):
                    down = slice(top, top + height)
                    out[:, across] += vectors[:, down] @ X[down, across].astype(np.float64)
                checkpoint()

        map_tasks(part, parts_of(X.shape[1], X.size * (1 + len(vectors) // 4)))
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
        columns, tile = members[slots], 32 if self._by_rows else n_rows

        def part(rows: slice) -> None:
            _gather(
                self._X, columns, slots, self.mean, self.root, rows.start, rows.stop, tile, room
            )

        map_tasks(part, parts_of(n_rows, 8 * len(slots) * n_rows))
        return DenseSet(room, size)
