"""Kernels of coordinate descent on Σ penalty·|w| + ½‖max(r, 0)‖², where r falls by A·Δw.

A holds some rows and columns of the data, signed by class, weighted, and stored by column.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from marginfit.core.compile_hints import keep_small
from marginfit.core.jit import inner_fast, jit_fast
from marginfit.core.simd import maximum
from marginfit.core.simd_wide import where_greater
from marginfit.core.types import Array

# The rows of a table of vectors, for the coefficients and for the residuals alike.
CURRENT, SWEPT, LAST_STEP, TRIAL, N_VECTORS = range(5)

# A column at zero leaves the sweeps once it is this many of the worst violations from moving.
_SHRINKING = 10.0
# Later sweeps go there and back. That costs twice as much, but makes successive steps conjugate.
_ONE_WAY_SWEEPS = 8
_MOST_TRIALS, _BACKTRACK = 4, 0.4


class Columns(NamedTuple):
    """A in compressed columns."""

    values: Array
    rows: Array
    pointers: Array


@jit_fast
def count_values(csr: Any, rows: Array, weight: Array, slots: Array, sums: Array) -> None:
    """Add each value's count and weighted size to its column's slot in `sums`."""
    keep_small()
    values, columns, pointers = csr
    for row in rows:
        for place in range(pointers[row], pointers[row + uint64(1)]):
            slot = slots[columns[place]]
            sums[slot, 0] += 1.0
            sums[slot, 1] += weight[row] * values[place]


@jit_fast
def pack_columns(
    csr: Any, rows: Array, factors: Array, slots: Array, means: Array, packed: Columns
) -> None:
    """Write factors * (X[rows] − means) by slot. Only a full column may have a mean.

    The columns that are not wanted share a last slot, which is not kept.
    """
    keep_small()
    values, columns, pointers = csr
    ends, n_rows = np.empty(len(means) + 1, np.uint64), uint64(len(rows))
    for slot in range(len(means)):
        first = ends[slot] = packed.pointers[slot]
        for k in range(n_rows if packed.pointers[slot + 1] - first == n_rows else uint64(0)):
            packed.values[first + k], packed.rows[first + k] = -means[slot] * factors[k], k
    for k in range(n_rows):
        for place in range(pointers[rows[k]], pointers[rows[k] + uint64(1)]):
            slot = slots[columns[place]]
            if slot < len(means):
                full = packed.pointers[slot + 1] - packed.pointers[slot] == n_rows
                at = ends[slot] + k * uint64(full)
                packed.values[at], packed.rows[at] = (values[place] - means[slot]) * factors[k], k
                ends[slot] += uint64(not full)


@inner_fast
def _move(A: Columns, j: int, step: float, r: Array) -> float:
    """Step along column j, and return the curvature of the rows that start to fall short."""
    values, rows, pointers = A
    entering = 0.0
    for place in range(pointers[j], pointers[j + 1]):
        value, old = values[place], r[rows[place]]
        new = r[rows[place]] = old - step * value
        entering += where_greater(old, 0.0, 0.0, where_greater(new, 0.0, value * value, 0.0))
    return entering


@inner_fast
def _sweep(
    A: Columns, penalty: Array, order: Array, back: bool, w: Array, r: Array, room: Array
) -> tuple[float, float]:
    """Newton's step on each column; returns the worst violation and about twice the gain.

    Also writes the `room` that each column's pull has below its penalty.
    """
    values, rows, pointers = A
    worst = gain = 0.0
    for turn in range(len(order) + back * (len(order) - 1)):
        j = order[turn if turn < len(order) else 2 * len(order) - 2 - turn]
        pull, curvature = 0.0, 1e-100
        for place in range(pointers[j], pointers[j + 1]):
            shortfall = r[rows[place]]
            value = where_greater(shortfall, 0.0, values[place], 0.0)
            pull, curvature = pull + value * shortfall, curvature + value * value
        old, cost = w[j], penalty[j]
        room[j] = cost - abs(pull)
        violation = abs(pull - np.copysign(cost, old)) if old else -room[j]
        if violation <= 0:
            continue
        worst = maximum(worst, violation)
        # If rows enter, a second step allows for them. It is shorter, so no others can.
        for _ in range(2):
            free = old * curvature + pull
            new = np.copysign(maximum(abs(free) - cost, 0.0), free) / curvature
            entering, w[j] = _move(A, j, new - w[j], r), new
            if entering <= 0.5 * curvature:
                break
            curvature += entering
        gain += curvature * (w[j] - old) ** 2
    return worst, gain


@inner_fast
def _best_in_plane(A: Columns, penalty: Array, w: Array, r: Array) -> tuple[float, float]:
    """The multiples of the sweep's step and the last one that minimise the quadratic model.

    Columns at zero are first taken out of both steps.
    """
    aa = ab = bb = slope_a = slope_b = 0.0
    for j in range(len(penalty)):
        cost = np.copysign(penalty[j], w[CURRENT, j])
        for line in range(SWEPT, TRIAL if w[CURRENT, j] == 0 else SWEPT):
            if w[line, j]:
                _move(A, j, -w[line, j], r[line])
                w[line, j] = 0.0
        slope_a, slope_b = slope_a + cost * w[SWEPT, j], slope_b + cost * w[LAST_STEP, j]
    for i in range(r.shape[1]):
        short = where_greater(r[CURRENT, i], 0.0, 1.0, 0.0)
        a, b = r[SWEPT, i] * short, r[LAST_STEP, i] * short
        aa, ab, bb = aa + a * a, ab + a * b, bb + b * b
        slope_a, slope_b = slope_a + a * r[CURRENT, i], slope_b + b * r[CURRENT, i]
    determinant = aa * bb - ab * ab
    if determinant <= 1e-10 * aa * bb:
        return -slope_a / aa if aa else 0.0, 0.0
    return (ab * slope_b - bb * slope_a) / determinant, (ab * slope_a - aa * slope_b) / determinant


@inner_fast
def _try_point(A: Columns, penalty: Array, w: Array, r: Array, a: float, b: float) -> float:
    """Write the trial point, where no coefficient changes its sign; return what it adds."""
    keep_small()
    _combine(r, a, b)
    _combine(w, a, b)
    added = 0.0
    for j in range(len(penalty)):
        if penalty[j] * w[TRIAL, j] * w[CURRENT, j] < 0:
            _move(A, j, -w[TRIAL, j], r[TRIAL])
            w[TRIAL, j] = 0.0
        added += penalty[j] * (abs(w[TRIAL, j]) - abs(w[CURRENT, j]))
    return added + _added_loss(r)


@inner_fast
def _combine(table: Array, a: float, b: float) -> None:
    for k in range(table.shape[1]):
        table[TRIAL, k] = table[CURRENT, k] + a * table[SWEPT, k] + b * table[LAST_STEP, k]


@inner_fast
def _added_loss(r: Array) -> float:
    added = 0.0
    for i in range(r.shape[1]):
        new, old = maximum(r[TRIAL, i], 0.0), maximum(r[CURRENT, i], 0.0)
        added += (new - old) * (new + old)
    return 0.5 * added


@inner_fast
def _note_sweep(table: Array) -> None:
    """SWEPT holds the point before the sweep; make it the sweep's step."""
    for k in range(table.shape[1]):
        table[SWEPT, k] = table[CURRENT, k] - table[SWEPT, k]


@inner_fast
def _adopt(table: Array, line: int) -> None:
    """Move to the point in `line`, noting the whole step since the sweep began."""
    for k in range(table.shape[1]):
        point = table[line, k]
        table[LAST_STEP, k] = table[SWEPT, k] + (point - table[CURRENT, k])
        table[CURRENT, k] = table[SWEPT, k] = point


@jit_fast
def descend(
    A: Columns, penalty: Array, w: Array, r: Array, order: Array, reduction: float,
    violation: float, most_sweeps: int,
) -> tuple[int, bool]:  # fmt: skip
    """Sweep, and extrapolate as conjugate gradients would, from the point in CURRENT and SWEPT.

    It stops once a sweep gains `reduction` times what the first did, or finds nothing worse than
    `violation`. Returns the sweeps, and whether the second was the reason.
    """
    keep_small()
    count, first = len(order), 0.0
    for sweep in range(most_sweeps):
        back = sweep >= _ONE_WAY_SWEEPS
        worst, gain = _sweep(A, penalty, order[:count], back, w[CURRENT], r[CURRENT], w[TRIAL])
        first = first if sweep else gain
        if worst <= violation or gain < reduction * first:
            return sweep + 1, worst <= violation
        swept, count = count, 0
        for turn in range(swept):
            j = order[count] = order[turn]
            count += (w[CURRENT, j] != 0) | (w[TRIAL, j] <= _SHRINKING * worst)
        _note_sweep(w)
        _note_sweep(r)
        line: Any = np.intp(CURRENT)
        a, b = _best_in_plane(A, penalty, w, r)
        for _ in range(_MOST_TRIALS):
            if _try_point(A, penalty, w, r, a, b) <= 0:
                line = np.intp(TRIAL)
                break
            a, b = _BACKTRACK * a, _BACKTRACK * b
        _adopt(w, line)
        _adopt(r, line)
    return most_sweeps, False
