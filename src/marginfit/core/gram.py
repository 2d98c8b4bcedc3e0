"""Gram matrices of shifted, weighted rows, in working or in double precision of that.

A dense tile of rows is packed into panels, which stay in cache, and multiplied by a
register-blocked kernel while the next tile is prefetched.
"""

import numpy as np

from marginfit.core.column_view import (
    ColumnView,
    address_of,
    prefetch_at,
)
from marginfit.core.design import Block
from marginfit.core.double_double import two_sum
from marginfit.core.gram_tiles import (
    GREATEST,
    LEAST,
    ORIGIN,
    TILE_ROWS,
    layout_of,
    locate_tile,
    pack_columns,
    pack_rows,
)
from marginfit.core.jit import inner, jit
from marginfit.core.simd import (
    LANES,
    fma,
    keep_rolled,
    load,
    mul_add,
    prefetch,
    splat,
    store,
)
from marginfit.core.types import Array

# Multiply-adds between returns to Python, where Ctrl-C lands.
_WORK_PER_CALL = 2**31
# Above this share of stored values, a sparse block is faster made dense piece by piece.
_DENSE_ENOUGH = 0.2
_DENSE_PIECE_VALUES = 2**17


def aligned_zeros(*shape: int) -> Array:
    """Float64 zeros that start on a cache line, so that no vector straddles two."""
    size = 1
    for length in shape:
        size *= length
    spare = np.zeros(size + 8)
    first = -address_of(spare) % 64 // 8
    return spare[first : first + size].reshape(shape)


@inner
def _multiply(
    tile: Array, rows: int, column: int, panel: int, count: int, sums: Array, at: int, step: int
) -> None:
    """Add the products of four columns with `count` (up to three) panels to the high sums.

    Each row also prefetches, `step` bytes further from `at`: requests made all at once would stall.
    """
    home, lane = column // LANES, column % LANES
    for k in range(12):  # With many columns, the sums lie beyond the cache.
        prefetch(sums, (0, column + k % 4, (panel + k // 4) * LANES))
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = splat(0.0)
    if count == 3:
        for row in range(rows):
            keep_rolled()
            prefetch_at(at + row * step)
            a, b = load(tile, (panel, row, 0)), load(tile, (panel + 1, row, 0))
            c = load(tile, (panel + 2, row, 0))
            x = splat(tile[home, row, lane])
            a0, b0, c0 = mul_add(x, a, a0), mul_add(x, b, b0), mul_add(x, c, c0)
            x = splat(tile[home, row, lane + 1])
            a1, b1, c1 = mul_add(x, a, a1), mul_add(x, b, b1), mul_add(x, c, c1)
            x = splat(tile[home, row, lane + 2])
            a2, b2, c2 = mul_add(x, a, a2), mul_add(x, b, b2), mul_add(x, c, c2)
            x = splat(tile[home, row, lane + 3])
            a3, b3, c3 = mul_add(x, a, a3), mul_add(x, b, b3), mul_add(x, c, c3)
    else:
        for row in range(rows):
            keep_rolled()
            prefetch_at(at + row * step)
            a, b = load(tile, (panel, row, 0)), load(tile, (panel + count - 1, row, 0))
            x = splat(tile[home, row, lane])
            a0, b0 = mul_add(x, a, a0), mul_add(x, b, b0)
            x = splat(tile[home, row, lane + 1])
            a1, b1 = mul_add(x, a, a1), mul_add(x, b, b1)
            x = splat(tile[home, row, lane + 2])
            a2, b2 = mul_add(x, a, a2), mul_add(x, b, b2)
            x = splat(tile[home, row, lane + 3])
            a3, b3 = mul_add(x, a, a3), mul_add(x, b, b3)
    results = (a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3)
    for k in range(4 * count):
        place = (0, column + k % 4, (panel + k // 4) * LANES)
        store(sums, place, load(sums, place) + results[k])


@inner
def _multiply_precisely(
    tile: Array, rows: int, column: int, panel: int, norms: Array, sums: Array
) -> None:
    """Add the products of four columns with a panel to the sums, losing about 2^-98 of them.

    Each running sum starts at three times the product of its columns' norms. It then stays
    within a factor of two, so each step of it is exact, and one more fused operation gives what
    the step lost: four operations for a product, where the textbook method takes ten.
    """
    home, lane = column // LANES, column % LANES
    bound = load(norms, panel * LANES) * splat(3.0)
    starts = (
        bound * splat(norms[column]),
        bound * splat(norms[column + 1]),
        bound * splat(norms[column + 2]),
        bound * splat(norms[column + 3]),
    )
    s0, s1, s2, s3 = starts
    e0 = e1 = e2 = e3 = splat(0.0)
    for row in range(rows):
        keep_rolled()
        a = load(tile, (panel, row, 0))
        x0, x1 = splat(tile[home, row, lane]), splat(tile[home, row, lane + 1])
        x2, x3 = splat(tile[home, row, lane + 2]), splat(tile[home, row, lane + 3])
        t0, t1, t2, t3 = fma(x0, a, s0), fma(x1, a, s1), fma(x2, a, s2), fma(x3, a, s3)
        e0, e1 = e0 + fma(x0, a, s0 - t0), e1 + fma(x1, a, s1 - t1)
        e2, e3 = e2 + fma(x2, a, s2 - t2), e3 + fma(x3, a, s3 - t3)
        s0, s1, s2, s3 = t0, t1, t2, t3
    ends, errors = (s0, s1, s2, s3), (e0, e1, e2, e3)
    for k in range(4):
        high_at, low_at = (0, column + k, panel * LANES), (1, column + k, panel * LANES)
        high, lost = two_sum(load(sums, high_at), ends[k] - starts[k])
        high, low = two_sum(high, load(sums, low_at) + (lost + errors[k]))
        store(sums, high_at, high)
        store(sums, low_at, low)


@inner
def _add_tile_precisely(tile: Array, rows: int, norms: Array, sums: Array) -> None:
    for panel in range(len(tile)):
        squares = splat(0.0)
        for row in range(rows):
            values = load(tile, (panel, row, 0))
            squares = mul_add(values, values, squares)
        store(norms, panel * LANES, squares)
    for column in range(len(norms)):
        norms[column] = np.sqrt(norms[column])
    for panel in range(len(tile)):
        for column in range(0, (panel + 1) * LANES, 4):
            _multiply_precisely(tile, rows, column, panel, norms, sums)


@inner
def _add_tile(tile: Array, rows: int, sums: Array, ahead: Array, runs: int) -> None:
    """Add a tile's Gram matrix, and meanwhile prefetch the first `runs` ranges of `ahead`."""
    calls = 0
    for stop in range(len(tile), 0, -3):
        calls += stop * LANES // 4
    run, quota = 0, (runs - 1) // calls  # Each call takes one run, and these many go beside it.
    for stop in range(len(tile), 0, -3):
        for column in range(0, stop * LANES, 4):
            for _ in range(quota):
                if run < runs:
                    for line in range(ahead[run, 0], ahead[run, 1], 64):
                        prefetch_at(line)
                    run += 1
            at, step = ahead[0, 0], 0
            if run < runs:
                at, step = ahead[run, 0], (ahead[run, 1] - ahead[run, 0]) // TILE_ROWS + 1
                run += 1
            panel = max(stop - 3, column // LANES)
            _multiply(tile, rows, column, panel, stop - panel, sums, at, step)


@jit
def _add_dense(
    layout: Array,
    n_columns: int,
    by_rows: bool,
    root: Array,
    by_column: Array,
    tile: Array,
    sums: Array,
    places: Array,
    norms: Array | None,
    ahead: Array | None,
) -> None:
    """Precisely if given room for `norms`, and else with `ahead`. Only that case is compiled."""
    whole_panels = n_columns // LANES if by_rows else 0
    for top in range(0, len(root), TILE_ROWS):
        own = root[top : top + TILE_ROWS]
        pack_rows(layout, whole_panels, top, own, by_column, tile)
        for panel in range(whole_panels, len(tile)):
            pack_columns(layout, panel, top, own, by_column, tile, places)
        if norms is not None:
            _add_tile_precisely(tile, len(own), norms, sums)
        if ahead is not None:
            runs = locate_tile(layout, n_columns, by_rows, top + len(own), ahead)
            _add_tile(tile, len(own), sums, ahead, runs)


@jit
def _add_sparse(
    values: Array,
    columns: Array,
    pointers: Array,
    y: Array,
    root: Array,
    origin: Array,
    sums: Array,
) -> None:
    n_columns = len(origin) - y.shape[1]
    row_values, row_columns = np.empty(len(origin) + 1), np.empty(len(origin) + 1, np.uint64)
    for row in range(len(y)):
        first = pointers[row]
        stored = pointers[row + 1] - first
        count = stored + y.shape[1] + 1
        for k in range(count - 1):
            column = columns[first + k] if k < stored else n_columns + k - stored
            value = values[first + k] if k < stored else y[row, k - stored]
            row_values[k], row_columns[k] = (value - origin[column]) * root[row], column
        row_values[count - 1], row_columns[count - 1] = root[row], len(origin)
        for k in range(count):
            a, pairs = row_values[k], sums[row_columns[k]]
            for other in range(np.uint64(k), np.uint64(count)):
                b, j = row_values[other], row_columns[other]
                high, lost = two_sum(pairs[j, 0], a * b)
                pairs[j, 0] = high
                pairs[j, 1] += lost + fma(a, b, -(a * b))


@jit
def _symmetric(high: Array, low: Array, size: int) -> Array:
    """The whole normalised matrix, from the upper triangles of its parts."""
    whole = np.empty((2, size, size))
    for top in range(0, size, 16):  # Strips keep the transposed writes in cache.
        for j in range(top, size):
            for i in range(top, min(top + 16, j + 1)):
                a, b = two_sum(high[i, j], low[i, j])
                whole[0, i, j] = whole[0, j, i] = a
                whole[1, i, j] = whole[1, j, i] = b
    return whole


def works_sparsely(X: Array) -> bool:
    """Whether `shifted_gram` visits only stored values, in which case it is always precise."""
    return (
        not isinstance(X, np.ndarray | ColumnView)
        and X.nnz < _DENSE_ENOUGH * X.shape[0] * X.shape[1]
    )


def _root_weights(block: Block) -> Array:
    return np.ones(len(block.y)) if block.weight is None else np.sqrt(block.weight)


def shifted_gram(block: Block, origin: Array, precise: bool = False) -> Array:
    """The weighted Gram matrix of [X - origin, y - origin, 1], as double-double values.

    Unless `precise`, it is only as accurate as float64 sums are. Where the block
    `works_sparsely`, the origin must be zero in each column that some row does not store.
    """
    size = len(origin) + 1
    if works_sparsely(block.X):
        pairs = np.zeros((size, size, 2))
        row_work = 32 * (block.X.nnz // len(block.y) + 2) ** 2
        for piece in block.pieces(_WORK_PER_CALL // row_work):
            X = piece.X
            _add_sparse(X.data, X.indices, X.indptr, piece.y, _root_weights(piece), origin, pairs)
        return _symmetric(pairs[:, :, 0], pairs[:, :, 1], size)

    panels = -(-size // LANES)
    tile = aligned_zeros(panels, TILE_ROWS, LANES)
    sums = aligned_zeros(2, panels * LANES, panels * LANES)
    by_column, places = np.zeros((3, panels * LANES)), np.empty(2 * LANES, np.int64)
    norms = np.empty(panels * LANES) if precise else None
    ahead = None if precise else np.empty((max(TILE_ROWS, size), 2), np.int64)
    by_column[ORIGIN, : size - 1] = origin
    n_columns, is_dense = block.X.shape[1], isinstance(block.X, np.ndarray | ColumnView)
    if isinstance(block.X, ColumnView):
        by_column[LEAST : GREATEST + 1, :n_columns] = block.X.extremes
    most_rows = _WORK_PER_CALL // size**2 if is_dense else _DENSE_PIECE_VALUES // size
    for piece in block.pieces(max(TILE_ROWS, most_rows)):
        X = piece.X if is_dense else piece.X.toarray()
        by_rows = isinstance(X, np.ndarray) and X.strides[1] == X.itemsize and n_columns > 0
        layout, root = layout_of(X, piece.y, panels * LANES), _root_weights(piece)
        _add_dense(layout, n_columns, by_rows, root, by_column, tile, sums, places, norms, ahead)
    if isinstance(block.X, ColumnView):
        block.X.extremes[:] = by_column[LEAST : GREATEST + 1, :n_columns]
    return _symmetric(sums[0], sums[1], size)
