"""The products of many targets with the columns, without those of the targets in pairs."""

from typing import NamedTuple, TypeGuard

import numpy as np

from marginfit.core import double_double as dd
from marginfit.core.design import ArrayDesign, Block, Design, merge_all
from marginfit.core.errors import InputError
from marginfit.core.moments import Moments, require_room_for_moments
from marginfit.core.short_moments import central_values, moments_from_sums, shifted_rows
from marginfit.core.threads import split_range
from marginfit.core.types import Array

_FEW_TARGETS = 128
_PIECE_VALUES = 2**17


class Targets(NamedTuple):
    """What the normal equations need of the targets; all centred, if there is an intercept."""

    cross: Array  # XᵀSy, (columns, targets).
    squares: Array
    mean: Array  # Double-double; zero without an intercept.


def has_many_targets(design: Design) -> TypeGuard[ArrayDesign]:
    """Whether the products of the targets in pairs would outweigh those of the columns."""
    return isinstance(design, ArrayDesign) and design.n_targets > max(
        design.n_columns, _FEW_TARGETS
    )


def target_groups(design: Design) -> list[Design]:
    """The design, cut into groups whose targets are not many."""
    if not has_many_targets(design):
        return [design]
    count = -(-design.n_targets // max(design.n_columns, _FEW_TARGETS))
    return [design.with_targets(part) for part in split_range(design.n_targets, count)]


def _block_products(block: Block, origin: Array) -> tuple[Array, Array, Array]:
    n_columns = block.X.shape[1]

    @np.errstate(all="ignore")
    def of_piece(piece: Block) -> tuple[Array, Array, Array]:
        columns, y = shifted_rows(piece, origin[:n_columns]), piece.y - origin[n_columns:]
        if piece.weight is not None:
            y *= columns[:, -1:]
        return columns.T @ columns, columns.T @ y, np.einsum("ij,ij->j", y, y)

    return merge_all(map(of_piece, block.pieces(max(512, _PIECE_VALUES // len(origin)))))


def measure_targets(design: ArrayDesign, fit_intercept: bool) -> tuple[Moments, Targets]:
    """The moments of the columns alone, and the targets' products, all in float64."""
    require_room_for_moments(ArrayDesign(design.X), 1 + design.n_targets // design.n_columns)
    with np.errstate(all="ignore"):
        x_origin = central_values(design.by_rows, design.weight)
        y_origin = central_values(design.y, design.weight) * fit_intercept
        sums, cross, squares = design.reduce(_block_products, np.append(x_origin, y_origin))
    moments = moments_from_sums(design, x_origin, dd.widen(sums))
    if not np.isfinite(squares).all():
        design.require_finite()
        raise InputError("y is so large that its squares overflow. Use larger units.")
    cross, totals = cross[:-1], cross[-1]
    offset = totals / moments.weight * fit_intercept
    cross += np.outer(-sums[-1, :-1], offset) if fit_intercept else np.outer(x_origin, totals)
    return moments, Targets(cross, squares - totals * offset, dd.difference(y_origin, -offset))
