"""Which rows the next tile holds, and which rows can be set aside."""

import numpy as np

from marginfit.core.jit import jit
from marginfit.core.simd import maximum
from marginfit.core.types import Array
from marginfit.solvers.kernel.smo import Dual, rate_offsets


@jit
def choose_rows(
    dual: Dual,
    active: Array,
    previous: Array,
    most_kept: int,
    intercept: float,
    clearance: float,
    chosen: Array,
    idle: Array,
) -> tuple[int, int]:
    """Fill `chosen` with the worst violators on each side, then the free rows of `previous`.

    Also flags, in `idle`, the active rows that lie at a bound and are pressed against it by more
    than `clearance`. Returns the numbers of chosen and idle rows.
    """
    _, lower, upper, epsilon, coef, residual = dual
    kept = np.zeros(len(coef), np.bool_)
    n_kept = 0
    for row in previous:
        if n_kept < most_kept and coef[row] != 0 and lower[row] < coef[row] < upper[row]:
            kept[row] = True
            n_kept += 1
    # For each side, a heap whose root is the mildest violator so far.
    size = (len(chosen) - n_kept) // 2
    scores, members = np.empty((2, size)), np.empty((2, size), np.intp)
    for k in range(size):
        scores[0, k] = scores[1, k] = -np.inf
    n_idle = 0
    for place in range(len(active)):
        row = np.uintp(active[place])
        rise, fall = rate_offsets(coef[row], lower[row], upper[row], epsilon)
        error = residual[row] - intercept
        gain, loss = error + rise, -error - fall
        side, score = int(gain < loss), maximum(gain, loss)
        idle[place] = score < -clearance
        n_idle += score < -clearance
        if score <= maximum(scores[np.uintp(side), 0], -clearance) or kept[row]:
            continue
        parent, child = 0, 1
        while child < size:
            child += child + 1 < size and scores[side, child + 1] < scores[side, child]
            if scores[side, child] >= score:
                break
            scores[side, parent], members[side, parent] = scores[side, child], members[side, child]
            parent, child = child, 2 * child + 1
        scores[side, parent], members[side, parent] = score, row

    count = 0
    for k in range(size - 1, -1, -1):
        for side in range(2):
            if scores[side, k] > -np.inf:
                chosen[count] = members[side, k]
                count += 1
    for row in previous:
        if kept[row]:
            chosen[count] = row
            count += 1
    return count, n_idle
