"""The compiled loop that evaluates every built-in kernel, for dense and sparse rows alike.

A row has a dense part, a sparse part and a constant term, scaled so that
K(a, b) = activation(a.term + b.term + pairing of the dense parts + pairing of the sparse parts).
The rows b are transposed into a panel, eight registers wide. The rows a stream past it, six at a
time, and each value is used while it is still in a register.
"""

from typing import NamedTuple

import numpy as np

from marginfit.core.jit import jit
from marginfit.core.simd import VECTOR_BYTES, keep_rolled, minimum, mul_add
from marginfit.core.simd_wide import (
    absolute,
    add_products,
    copy_column,
    exp2,
    lane_sum,
    like,
    load2,
    load4,
    put,
    subtract_distances,
    subtract_squares,
)
from marginfit.core.types import Array

# Pairings: Σab, −Σ(a − b)², −Σ|a − b|. Sparse parts use the first in place of the second.
PRODUCTS, SQUARES, DISTANCES = range(3)
# Activations: 2^x, x^degree, and tanh(x·ln(2)/2).
EXPONENTIAL, POWER, TANH = range(3)
# Columns in a float32 panel. The rows of every tile are padded to a multiple of it.
PANEL = 2 * VECTOR_BYTES
_BLOCK = 6


class Points(NamedTuple):
    """Rows as `sweep` reads them. The sparse part is in CSR form."""

    dense: Array
    terms: Array
    values: Array
    indices: Array
    pointers: Array


@jit
def sweep(
    left: Points,
    rows: Array,
    right: Points,
    columns: Array,
    recipe: tuple[int, int, int, int],
    tile: Array,
    offset: int,
    coef: Array,
    mirror_coef: Array,
    sums: Array,
) -> None:
    """Evaluate K = K(left[rows], right[columns]) in the precision of the points.

    If `tile` has rows, K is written to it from column `offset`. Otherwise K @ coef is added to
    `sums`; and if `mirror_coef` is not empty, `columns` are the first of `rows`, and
    mirror_coef @ K is added to those first sums.
    """
    pairing, activation, degree, sparse_width = recipe
    dense, terms, values, indices, pointers = left
    n_rows, depth, pair = len(rows), dense.shape[1], 2 * VECTOR_BYTES // dense.itemsize
    half, width = 2 * pair, 4 * pair
    most_slots = 0
    for start in range(0, len(columns) if sparse_width else 0, width):
        stored = 0
        for place in range(start, min(start + width, len(columns))):
            stored += right.pointers[columns[place] + 1] - right.pointers[columns[place]]
        most_slots = max(most_slots, min(stored, sparse_width))

    # One allocation, aligned to cache lines, holds lines of `width` values.
    size = (_BLOCK + 4 + depth + most_slots) * width
    space = np.empty(size + width, dense.dtype)
    lane_terms = np.intp(-np.intp(space.ctypes.data) % 64) // space.itemsize
    lane_coef, lane_sums, block = lane_terms + width, lane_terms + 2 * width, lane_terms + 3 * width
    panel = block + _BLOCK * width
    sparse_panel = panel + depth * width
    # The line of the sparse panel that holds each column; line 0 is all zeros.
    slots = np.empty(sparse_width, np.int32)
    for column in range(sparse_width):
        slots[column] = 0
    zero, one = like(load4(space, 0), 0.0), like(load4(space, 0), 1.0)

    for start in range(0, len(columns), width):
        count = min(width, len(columns) - start)
        for line in (lane_terms, lane_coef, lane_sums, sparse_panel):
            put(space, line, zero)
            put(space, line + half, zero)
        n_slots = 0
        for lane in range(0, -(-count // pair) * pair, 4):
            a, b = columns[start + min(lane, count - 1)], columns[start + min(lane + 1, count - 1)]
            c, d = (
                columns[start + min(lane + 2, count - 1)],
                columns[start + min(lane + 3, count - 1)],
            )
            first = panel + lane // pair * pair * depth + lane % pair
            for k in range(depth):
                copy_column(right.dense, ((a, b, c, d), k), space, first + k * pair)
        for lane in range(count):
            source = columns[start + lane]
            space[lane_terms + lane] = right.terms[source]
            if len(coef):
                space[lane_coef + lane] = coef[start + lane]
            for entry in range(right.pointers[source], right.pointers[source + 1]):
                column = right.indices[entry]
                if slots[column] == 0:
                    n_slots += 1
                    slots[column] = n_slots
                    put(space, sparse_panel + n_slots * width, zero)
                    put(space, sparse_panel + n_slots * width + half, zero)
                space[sparse_panel + slots[column] * width + lane] = right.values[entry]

        last = n_rows - 1
        for top in range(0, n_rows, _BLOCK):
            six = (
                rows[top],
                rows[min(top + 1, last)],
                rows[min(top + 2, last)],
                rows[min(top + 3, last)],
                rows[min(top + 4, last)],
                rows[min(top + 5, last)],
            )
            for lane in range(0, width, pair):
                v, first = load2(space, lane_terms + lane), panel + lane * depth
                totals, steps = (v, v, v, v, v, v), depth if lane < count else 0
                if pairing == PRODUCTS:
                    for k in range(steps):
                        keep_rolled()
                        v = load2(space, first + k * pair)
                        totals = add_products(dense, (six, k), v, totals)
                elif pairing == SQUARES:
                    for k in range(steps):
                        keep_rolled()
                        v = load2(space, first + k * pair)
                        totals = subtract_squares(dense, (six, k), v, totals)
                else:
                    for k in range(steps):
                        keep_rolled()
                        v = load2(space, first + k * pair)
                        totals = subtract_distances(dense, (six, k), v, totals)
                first = block + lane
                put(space, first, totals[0])
                put(space, first + width, totals[1])
                put(space, first + 2 * width, totals[2])
                put(space, first + 3 * width, totals[3])
                put(space, first + 4 * width, totals[4])
                put(space, first + 5 * width, totals[5])

            for place in range(top, min(top + _BLOCK, n_rows)):
                row, line = np.uintp(rows[np.uintp(place)]), block + (place - top) * width
                term = zero if pairing == DISTANCES else like(zero, terms[row])
                low, high = load4(space, line) + term, load4(space, line + half) + term
                entries = range(np.uintp(pointers[row]), np.uintp(pointers[row + np.uintp(1)]))
                if pairing == DISTANCES:  # The term of b is −Σ|b|, as if a were zero.
                    for entry in entries:
                        value = like(zero, values[entry])
                        line = sparse_panel + slots[np.uintp(indices[entry])] * width
                        b_low, b_high = load4(space, line), load4(space, line + half)
                        low = low + absolute(b_low) - absolute(b_low - value)
                        high = high + absolute(b_high) - absolute(b_high - value)
                else:
                    for entry in entries:
                        keep_rolled()
                        value = like(zero, values[entry])
                        line = sparse_panel + slots[np.uintp(indices[entry])] * width
                        low = mul_add(value, load4(space, line), low)
                        high = mul_add(value, load4(space, line + half), high)

                if activation == EXPONENTIAL:
                    low, high = exp2(low), exp2(high)
                elif activation == POWER:
                    b_low, b_high, low, high = low, high, one, one
                    for _ in range(degree):
                        low, high = low * b_low, high * b_high
                else:
                    limit = like(zero, 60.0)
                    low, high = exp2(minimum(low, limit)), exp2(minimum(high, limit))
                    low, high = (low - one) / (low + one), (high - one) / (high + one)

                if len(tile):
                    put(tile, (place, offset + start), low)
                    put(tile, (place, offset + start + half), high)
                    continue
                weighted = low * load4(space, lane_coef)
                weighted = mul_add(high, load4(space, lane_coef + half), weighted)
                sums[np.uintp(place)] += lane_sum(weighted)
                if len(mirror_coef):
                    value = like(zero, mirror_coef[np.uintp(place)])
                    put(space, lane_sums, mul_add(value, low, load4(space, lane_sums)))
                    line = lane_sums + half
                    put(space, line, mul_add(value, high, load4(space, line)))

        for lane in range(count):
            source = columns[start + lane]
            if len(mirror_coef):
                sums[start + lane] += space[lane_sums + lane]
            for entry in range(right.pointers[source], right.pointers[source + 1]):
                slots[right.indices[entry]] = 0
