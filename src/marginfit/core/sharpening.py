"""Precise moments from float64 ones, by a cheap second pass along their few weak directions.

Float64 sums resolve every direction in which the columns are well-conditioned. Where a column is
nearly a combination of the others, they lose what those leave of it. That remainder is computed for
each row with compensated arithmetic, and its products with all columns are summed: O(rows ×
columns) work for each weak column, where sums in double-double take O(rows × columns²). Changing
the basis back, in double-double, gives moments that resolve the weak directions too.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from scipy.linalg import cho_solve

from marginfit.core import double_double as dd
from marginfit.core import lapack
from marginfit.core.design import Block, Design, merge_all
from marginfit.core.double_double import two_sum
from marginfit.core.jit import jit
from marginfit.core.moments import Moments, moments_of, safe_cholesky
from marginfit.core.short_moments import is_dense_array, quick_moments
from marginfit.core.simd import (
    LANES,
    Vector,
    fma,
    intrinsic,
    keep_rolled,
    load,
    prefetch,
    splat,
    store,
)
from marginfit.core.types import Array

# A column is weak if the stronger ones leave less than this share of its squares.
_WEAK = 1e-4
# With fewer columns than this for each weak one, sums in double-double cost no more.
_COLUMNS_PER_WEAK = 8
# What rounding leaves in the slopes and squares of columns of unit length.
_NOISE = 1e-12
# Below this share of its column's squares, a remainder's own errors are beyond any resolution.
_NEGLIGIBLE = 2.0**-60
_PIECE_VALUES = 2**17
_AHEAD = 24


@intrinsic
def _load_down(typing: Any, matrix: Any, top: Any, last: Any, column: Any) -> Any:
    """A float64 vector of a column's values from row `top` on; rows past `last` repeat that."""
    vector = Vector(types.float64)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(matrix)(context, builder, args[0])
        values = context.get_value_type(vector)(None)
        for lane in range(LANES):
            row = builder.add(args[1], offset := args[1].type(lane))
            row = builder.select(builder.icmp_signed("<", row, args[2]), row, args[2])
            pointer = cgutils.get_item_pointer(context, builder, matrix, array, [row, args[3]])
            value = context.cast(builder, builder.load(pointer), matrix.dtype, types.float64)
            values = builder.insert_element(values, value, offset)
        return values

    return vector(matrix, types.intp, types.intp, types.intp), generate


@jit
def _add_multiples(values: Array, used: Array, slopes: Array, high: Array, low: Array) -> None:
    """Add `values[:, used] @ slopes` to unnormalised double-double sums with a padded end."""
    for top in range(0, len(values), LANES):
        total, errors = load(high, top), load(low, top)
        for k in range(len(used)):
            keep_rolled()
            value, slope = _load_down(values, top, len(values) - 1, used[k]), splat(slopes[k])
            if k % 4 == 0:  # Scattered columns of rows in C order defeat the hardware's guesses.
                for row in range(top + _AHEAD, top + _AHEAD + LANES):
                    prefetch(values, (row, used[k]))
            product = value * slope
            total, lost = two_sum(total, product)
            errors += lost + fma(value, slope, splat(0.0) - product)
        store(high, top, total)
        store(low, top, errors)


def _remainder_products(
    block: Block, origin: Array, is_far: Array, slopes: Array, constants: Array
) -> Array:
    """The weighted products of each remainder with [X - origin, y - origin, 1] and the others."""
    n_columns, count = block.X.shape[1], len(slopes)
    terms = [
        (side, direction, used, own[used])
        for direction, row in enumerate(slopes)
        for side, own in enumerate(np.split(row, [n_columns]))
        if len(used := np.flatnonzero(own))
    ]
    (far,) = is_far[:n_columns].nonzero()

    def of_piece(piece: Block) -> Array:
        sums = np.empty((2, count, len(piece.y) + LANES))
        sums[:] = constants
        for side, direction, used, own in terms:
            _add_multiples(piece.y if side else piece.X, used, own, *sums[:, direction])
        remainders = sums[0, :, :-LANES] + sums[1, :, :-LANES]
        weighted = remainders if piece.weight is None else remainders * piece.weight
        totals = weighted.sum(axis=1, keepdims=True)
        if 4 * len(far) > n_columns:
            with_columns = weighted @ (piece.X - origin[:n_columns])
        else:  # Near zero, the origin can come off the products instead of each value.
            with_columns = weighted @ piece.X - totals * origin[:n_columns]
            with_columns[:, far] = weighted @ (piece.X[:, far] - origin[far])
        with_targets = weighted @ (piece.y - origin[n_columns:])
        return np.concatenate((with_columns, with_targets, totals, weighted @ remainders.T), axis=1)

    return merge_all(map(of_piece, block.pieces(max(256, _PIECE_VALUES // n_columns))))


def _weak_directions(sums: Array) -> tuple[Array, Array, Array] | None:
    """The strong and the weak variables, and for each weak one the row that gives its remainder."""
    varying = np.flatnonzero(sums.diagonal())
    scale = np.sqrt(sums.diagonal()[varying])
    unit = (sums if len(varying) == len(sums) else sums[np.ix_(varying, varying)]) / scale
    unit /= scale[:, None]
    unit[-1, -1] += 1e-14  # Makes the column of ones the first pivot, so that it is strong.
    factor, pivots, rank, _ = lapack.dpstrf(unit.T, _WEAK)
    strong, weak = pivots[:rank] - 1, pivots[rank:] - 1
    if len(weak) > 1 + len(varying) // _COLUMNS_PER_WEAK:
        return None
    shared = unit[weak][:, strong]
    slopes = cho_solve((factor[:rank, :rank], False), shared.T, check_finite=False).T
    # Leaving out slopes that are small beside the remainder saves work, and hardly adds to it.
    left = np.maximum(1.0 - np.einsum("ij,ij->i", slopes, shared) - _NOISE, 0.0)
    slopes[np.abs(slopes) < _NOISE + 0.1 * np.sqrt(left / rank)[:, None]] = 0.0
    directions = np.zeros((len(weak), len(sums)))
    directions[:, varying[strong]] = -slopes * scale[weak, None] / scale[strong]
    directions[np.arange(len(weak)), varying[weak]] = 1.0
    return varying[strong], varying[weak], directions


def _sharpened_sums(design: Design, moments: Moments) -> Array | None:
    """The precise sums, or None where weak directions are too many, or nearly parallel."""
    if (found := _weak_directions(moments.sums[0])) is None:
        return None
    strong, weak, directions = found
    sums, size = moments.sums.copy(), directions.shape[1]
    if len(weak):
        start = dd.widen(np.append(-moments.origin, 1.0)[:, None])
        constants = dd.product(dd.widen(directions), start)
        is_far = moments.origin**2 * moments.weight > 16 * sums[0].diagonal()[:-1]
        products = design.reduce(
            _remainder_products, moments.origin, is_far, directions[:, :-1], constants
        )
        # The sums, with each weak column replaced by its remainder.
        products[:, weak] = (products[:, size:] + products[:, size:].T) / 2
        sums[:, weak] = dd.widen(products[:, :size])
        sums[:, :, weak] = sums[:, weak].mT
    is_resolved = sums[0, weak, weak] > _NEGLIGIBLE * moments.sums[0, weak, weak]
    checked = np.concatenate((strong, weak[is_resolved]))
    if safe_cholesky(sums[0].take(checked, 0).take(checked, 1)) is None:
        return None
    back = dd.widen(-directions)
    back[0, np.arange(len(weak)), weak] = 1.0
    rows = dd.product(back, sums)
    rows[:, :, weak] = dd.product(back, rows.mT)
    sums[:, weak], sums[:, :, weak] = rows, rows.mT
    return sums


def precise_moments(design: Design, rough: Moments | None = None) -> Moments:
    """Moments that resolve every direction of the rows, given any `rough` ones of them."""
    if rough is None:
        if not is_dense_array(design) or design.n_rows <= design.n_columns + design.n_targets:
            return moments_of(design, "adaptive")
        rough = quick_moments(design)
    if rough.precise:
        return rough
    if is_dense_array(design) and (sums := _sharpened_sums(design, rough)) is not None:
        return replace(rough, sums=sums, precise=True)
    return moments_of(design, "double-double")
