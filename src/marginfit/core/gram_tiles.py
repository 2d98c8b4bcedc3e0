"""Packing a tile of dense rows into panels one vector wide, for the Gram kernel.

Shifting, weighting and widening other types happen here, so X is read once, wherever it lies.
"""

import numpy as np

from marginfit.core.column_view import (
    ADDRESS,
    DOUBLE,
    INTEGER,
    KIND,
    KINDS,
    LEVEL,
    SINGLE,
    STEP,
    ColumnView,
    address_of,
    gather,
    indicate,
    lane_tuple,
    value_at,
    vector_at,
)
from marginfit.core.jit import inner, jit
from marginfit.core.simd import (
    LANES,
    keep_rolled,
    load,
    maximum,
    minimum,
    splat,
    store,
)
from marginfit.core.types import Array

# Three panels fit in L1, and panels do not start in the same cache set.
TILE_ROWS = 168
_ONE_AND_ZERO = np.array([1.0, 0.0])
_ONE = address_of(_ONE_AND_ZERO)
# The rows of `by_column`, which has an entry for each column of a tile.
ORIGIN, LEAST, GREATEST = range(3)


@jit
def _describe_array(
    layout: Array, first: int, stop: int, at: int, strides: tuple[int, ...], kind: int
) -> None:
    for j in range(first, stop):
        layout[ADDRESS, j] = at + (j - first) * strides[1]
        layout[STEP, j], layout[KIND, j] = strides[0], kind


def layout_of(X: Array | ColumnView, y: Array, width: int) -> Array:
    """Where the columns of [X y 1] lie, followed by zeros up to `width`."""
    layout = np.zeros((4, width), np.int64)
    n_columns, ones = X.shape[1], X.shape[1] + y.shape[1]
    if isinstance(X, ColumnView):
        layout[:, :n_columns] = X.layout
    else:
        _describe_array(layout, 0, n_columns, address_of(X), X.strides, KINDS[X.dtype])
    _describe_array(layout, n_columns, ones, address_of(y), y.strides, KINDS[y.dtype])
    _describe_array(layout, ones, width, _ONE + 8, (0, 0), DOUBLE)
    layout[ADDRESS, ones] = _ONE
    return layout


@inner
def pack_rows(
    layout: Array, panels: int, top: int, root: Array, by_column: Array, tile: Array
) -> None:
    """Write root * (X - origin), from row `top`, for the first panels of a matrix in C order."""
    is_single = layout[KIND, 0] == SINGLE
    for row in range(len(root)):
        scale, at = splat(root[row]), layout[ADDRESS, 0] + (top + row) * layout[STEP, 0]
        for panel in range(panels):
            keep_rolled()
            if is_single:
                values = vector_at(at + 4 * LANES * panel, np.float32)
            else:
                values = vector_at(at + 8 * LANES * panel, np.float64)
            store(
                tile, (panel, row, 0), (values - load(by_column, (ORIGIN, panel * LANES))) * scale
            )


@inner
def pack_columns(
    layout: Array, panel: int, top: int, root: Array, by_column: Array, tile: Array, places: Array
) -> None:
    """As `pack_rows`, for one panel of any columns, whose extremes it also keeps."""
    first, is_single = panel * LANES, True
    for lane in range(LANES):
        is_single &= layout[KIND, first + lane] == SINGLE
    for lane in range(LANES):
        step, kind = layout[STEP, first + lane], layout[KIND, first + lane]
        at, level = layout[ADDRESS, first + lane] + top * step, layout[LEVEL, first + lane]
        if kind == INTEGER or (
            kind == SINGLE and not is_single
        ):  # Convert it where it is to end up.
            for row in range(len(root)):
                tile[panel, row, lane] = value_at(at + row * step, kind, level)
            at, step = np.int64(tile.ctypes.data) + panel * tile.strides[0] + 8 * lane, 8 * LANES
        places[lane], places[LANES + lane] = at, step
    addresses, steps = lane_tuple(places, 0), lane_tuple(places, LANES)
    kinds, levels = lane_tuple(layout, (KIND, first)), lane_tuple(layout, (LEVEL, first))
    origin = load(by_column, (ORIGIN, first))
    least, greatest = load(by_column, (LEAST, first)), load(by_column, (GREATEST, first))
    for row in range(len(root)):
        keep_rolled()
        if is_single:
            values = gather(addresses, steps, row, np.float32)
        else:
            values = indicate(gather(addresses, steps, row, np.float64), kinds, levels)
        least, greatest = minimum(values, least), maximum(values, greatest)
        store(tile, (panel, row, 0), (values - origin) * splat(root[row]))
    store(by_column, (LEAST, first), least)
    store(by_column, (GREATEST, first), greatest)


@inner
def locate_tile(layout: Array, n_columns: int, by_rows: bool, top: int, ahead: Array) -> int:
    """Write the ranges of addresses in which the tile of X at `top` lies, and count them."""
    runs = TILE_ROWS if by_rows else n_columns
    for run in range(runs):
        if by_rows:
            at = layout[ADDRESS, 0] + (top + run) * layout[STEP, 0]
            size = layout[ADDRESS, n_columns - 1] - layout[ADDRESS, 0] + 1
        else:
            at = layout[ADDRESS, run] + top * layout[STEP, run]
            size = TILE_ROWS * min(64, layout[STEP, run])
        ahead[run, 0], ahead[run, 1] = at, at + size
    return runs
