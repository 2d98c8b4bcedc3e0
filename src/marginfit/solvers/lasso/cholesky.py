"""A Cholesky factor RᵀR that gains and loses columns in quadratic time.

R is upper triangular and fills the top left corner of a larger array; nothing else in that array
is read. Inner loops count in unsigned integers, because the check for negative indices would
keep them from being vectorised.
"""

import numpy as np
from numba import uint64

from marginfit.core.jit import inner_fast
from marginfit.core.types import Array


@inner_fast
def solve_forward(factor: Array, size: int, sides: Array, count: int) -> None:
    """Replace the first `count` rows b of `sides` with the solutions of Rᵀz = b."""
    whole = size - size % 4
    for i in range(0, whole, 4):
        for t in range(count):
            a = sides[t, i] / factor[i, i]
            b = (sides[t, i + 1] - a * factor[i, i + 1]) / factor[i + 1, i + 1]
            c = sides[t, i + 2] - a * factor[i, i + 2] - b * factor[i + 1, i + 2]
            c /= factor[i + 2, i + 2]
            d = sides[t, i + 3] - a * factor[i, i + 3] - b * factor[i + 1, i + 3]
            d = (d - c * factor[i + 2, i + 3]) / factor[i + 3, i + 3]
            sides[t, i], sides[t, i + 1], sides[t, i + 2], sides[t, i + 3] = a, b, c, d
            for j in range(uint64(i + 4), uint64(size)):
                near = a * factor[i, j] + b * factor[i + 1, j]
                sides[t, j] -= near + c * factor[i + 2, j] + d * factor[i + 3, j]
    for t in range(count):
        for i in range(whole, size):
            sides[t, i] /= factor[i, i]
            for later in range(i + 1, size):
                sides[t, later] -= sides[t, i] * factor[i, later]


@inner_fast
def solve_backward(factor: Array, size: int, z: Array, out: Array) -> None:
    """Solve R out = z."""
    for i in range(size - 1, -1, -1):
        known = 0.0
        for j in range(uint64(i + 1), uint64(size)):
            known += factor[i, j] * out[j]
        out[i] = (z[i] - known) / factor[i, i]


@inner_fast
def append(factor: Array, size: int, panel: Array, count: int, floor: float) -> bool:
    """Add `count` columns, given as rows of `panel` whose first `size` entries are solved.

    Return False, with R unchanged, if a squared pivot is below `floor` times its diagonal entry.
    """
    for t in range(count):
        for s in range(t + 1):
            known = 0.0
            for j in range(uint64(size + s)):
                known += panel[t, j] * panel[s, j]
            entry = panel[t, size + s]
            if s < t:
                panel[t, size + s] = (entry - known) / panel[s, size + s]
            elif entry - known < floor * entry:
                return False
            else:
                panel[t, size + s] = np.sqrt(entry - known)
    for i in range(size + count):
        for t in range(max(0, i - size), count):
            factor[i, size + t] = panel[t, i]
    return True


@inner_fast
def remove(factor: Array, size: int, order: Array, place: int, z: Array, spare: Array) -> None:
    """Drop the column at `place` from R and from `order`, keeping z a solution of Rᵀz = b."""
    one = uint64(1)
    for j in range(place + 1, size):
        spare[j], order[j - 1] = factor[place, j], order[j]
    for i in range(place):
        for k in range(uint64(place), uint64(size - 1)):
            factor[i, k] = factor[i, k + one]
    spare_z = z[place]
    for i in range(place + 1, size):
        pivot = np.sqrt(factor[i, i] ** 2 + spare[i] ** 2)
        cos, sin = factor[i, i] / pivot, spare[i] / pivot
        row, above = factor[i], factor[i - 1]
        for k in range(uint64(i), uint64(size)):
            above[k - one], spare[k] = cos * row[k] + sin * spare[k], cos * spare[k] - sin * row[k]
        z[i - 1], spare_z = cos * z[i] + sin * spare_z, cos * spare_z - sin * z[i]
