"""A Cholesky factor RᵀR that gains and loses columns in quadratic time.

R is upper triangular and fills the top left corner of a larger array; nothing else in that array
is read. BLAS sees it as the lower triangle Rᵀ.
"""

import numpy as np

from marginfit.core.blas import at, move, routine
from marginfit.core.compile_hints import keep_small
from marginfit.core.jit import inner_fast
from marginfit.core.types import Array

# With (size, R, its row length, z, 1), these replace z with the solution of Rᵀx = z, or of Rx = z.
solve_forward, solve_backward = routine("dtrsv", "LNN"), routine("dtrsv", "LTN")
_solve_panel, _subtract_products = routine("dtrsm", "RLTN"), routine("dsyrk", "LN")
_factorise, _rotate = routine("dpotrf", "L", has_status=True), routine("drot")


@inner_fast
def append(factor: Array, size: int, count: int) -> bool:
    """Make the next `count` columns, which hold those of the matrix, part of R, if possible."""
    length, panel, corner = factor.shape[1], at(factor, (0, size)), at(factor, (size, size))
    if count == 1:
        solve_forward(size, factor, length, panel, length)
    else:
        _solve_panel(count, size, 1.0, factor, length, panel, length)
    _subtract_products(count, size, -1.0, panel, length, 1.0, corner, length)
    return not _factorise(count, corner, length)


@inner_fast
def remove(factor: Array, size: int, order: Array, place: int, z: Array, spare: Array) -> None:
    """Drop the column at `place` from R and from `order`, keeping z a solution of Rᵀz = b."""
    keep_small()
    later, spare_z = size - place - 1, z[place]
    move(later, at(factor, (place, place + 1)), at(spare, place + 1))
    move(later, at(order, place + 1), at(order, place))
    for i in range(place):
        move(later, at(factor, (i, place + 1)), at(factor, (i, place)))
    for i in range(place + 1, size):
        own, other, row = factor[i, i], spare[i], at(factor, (i, i))
        pivot = np.sqrt(own * own + other * other)
        cos, sin = own / pivot, other / pivot
        _rotate(size - i, row, 1, at(spare, i), 1, cos, sin)
        move(size - i, row, at(factor, (i - 1, i - 1)))
        z[i - 1], spare_z = cos * z[i] + sin * spare_z, cos * spare_z - sin * z[i]
