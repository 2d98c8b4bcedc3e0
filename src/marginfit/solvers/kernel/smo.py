"""The inner level: sequential minimal optimisation within one tile, and the optimality test.

Row i has a coefficient β in [lower, upper] and a residual r = target − (Kβ)ᵢ. Raising β gains at
the rate r ∓ ε, and lowering it loses at the rate r ± ε. At the optimum no rate of gain exceeds a
rate of loss; the largest excess is the violation, and the intercept lies between the two.
"""

from typing import NamedTuple

import numpy as np

from marginfit.core.jit import jit
from marginfit.core.simd import VECTOR_BYTES, maximum, minimum, mul_add
from marginfit.core.simd_wide import like, load2, peak, put, where_greater
from marginfit.core.types import Array


class Dual(NamedTuple):
    """A problem's vectors, and the current point."""

    target: Array
    lower: Array
    upper: Array
    epsilon: float
    coef: Array
    residual: Array


@jit
def rate_offsets(coef: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    """What turns a residual into the rates of raising and lowering; infinite at a bound."""
    rise = where_greater(upper, coef, where_greater(0.0, coef, epsilon, -epsilon), -np.inf)
    fall = where_greater(coef, lower, where_greater(coef, 0.0, -epsilon, epsilon), np.inf)
    return rise, fall


@jit
def assess(dual: Dual, rows: Array) -> tuple[float, float, float, float, int]:
    """For these rows: the violation, the intercept, the gap, the dual value and how many are free.

    The gap and the dual value are sums over rows. The intercept is LIBSVM's: the mean over free
    rows or, without any, the middle of its range.
    """
    target, lower, upper, epsilon, coef, residual = dual
    top, bottom, free_sum, n_free = -np.inf, np.inf, 0.0, 0.0
    for signed_row in rows:
        row = np.uintp(signed_row)
        rise, fall = rate_offsets(coef[row], lower[row], upper[row], epsilon)
        gain, loss = residual[row] + rise, residual[row] + fall
        top, bottom = maximum(gain, top), minimum(loss, bottom)
        # Branches here would be unpredictable.
        is_free = where_greater(fall, rise, 0.0, where_greater(abs(coef[row]), 0.0, 1.0, 0.0))
        free_sum, n_free = free_sum + where_greater(is_free, 0.0, gain, 0.0), n_free + is_free
    if n_free:
        intercept = free_sum / n_free
    else:
        intercept = bottom if top == -np.inf else top if bottom == np.inf else (top + bottom) / 2
    gap, value = 0.0, 0.0
    for signed_row in rows:
        row = np.uintp(signed_row)
        error, tube = residual[row] - intercept, epsilon * abs(coef[row])
        above = where_greater(error, epsilon, upper[row] * (error - epsilon), 0.0)
        below = where_greater(-epsilon, error, lower[row] * (error + epsilon), 0.0)
        gap += above + below + tube - coef[row] * error
        value += coef[row] * (target[row] - intercept + error) / 2 - tube
    return max(top - bottom, 0.0), intercept, gap, value, int(n_free)


@jit
def optimise_tile(
    tile: Array,
    dual: Dual,
    rows: Array,
    origin: float,
    unit: float,
    stop: float,
    most_steps: int,
    stretch: float,
) -> int:
    """Improve the coefficients of `rows`, whose kernel matrix is `tile`, two at a time.

    Each step takes the highest rate of gain, and the partner that gains most by second-order
    information. It ends once the violation among these rows is at most `stop`. Residuals are
    not written back; inside, they are counted in `unit`s from `origin`, to suit float32.
    A `stretch` from 1 to 2 over-relaxes, by dividing the tile by it. Returns the steps taken.
    """
    _, lower, upper, epsilon, coef, residual = dual
    size, stride = len(rows), 2 * VECTOR_BYTES // tile.itemsize
    width = -(-size // stride) * stride
    space = np.empty(4 * width + stride, tile.dtype)
    rates = np.intp(-np.intp(space.ctypes.data) % 64) // space.itemsize
    rises, falls, diagonal = rates + width, rates + 2 * width, rates + 3 * width
    largest = 1e-25
    for k in range(width):
        space[rates + k], space[rises + k], space[falls + k] = 0.0, -np.inf, np.inf
        space[diagonal + k] = 0.0
        if k < size:
            row = rows[k]
            rise, fall = rate_offsets(coef[row], lower[row], upper[row], epsilon)
            space[rates + k] = (residual[row] - origin) / unit
            space[rises + k], space[falls + k] = rise / unit, fall / unit
            space[diagonal + k] = tile[k, k]
            largest = max(largest, abs(tile[k, k]))
    flattest = largest * (2e-7 if space.itemsize == 4 else 1e-15)
    zero = like(load2(space, 0), 0.0)
    advance, floor, minus_two = like(zero, stride), like(zero, flattest), like(zero, -2.0)

    i, j, step = 0, 0, 0.0
    for steps in range(most_steps):
        best, places, place = like(zero, -np.inf), zero, zero
        move = like(zero, step / (stretch * unit))
        for k in range(0, width, stride):
            change = load2(tile, (j, k)) - load2(tile, (i, k))
            rate = mul_add(move, change, load2(space, rates + k))
            put(space, rates + k, rate)
            rate = rate + load2(space, rises + k)
            places, best = where_greater(rate, best, place, places), maximum(rate, best)
            place = place + advance
        top, i = peak(best, places)

        best, places, place, widest = zero, zero, zero, zero
        highest, own = like(zero, top), like(zero, space[diagonal + i])
        for k in range(0, width, stride):
            excess = maximum(highest - load2(space, rates + k) - load2(space, falls + k), zero)
            bend = mul_add(minus_two, load2(tile, (i, k)), own + load2(space, diagonal + k))
            score = excess * excess / maximum(bend, floor)
            places, best = where_greater(score, best, place, places), maximum(score, best)
            place, widest = place + advance, maximum(excess, widest)
        promise, j = peak(best, places)
        if not (peak(widest, zero)[0] * unit > stop and promise > 0):
            return steps

        a, b = rows[i], rows[j]
        slope = (np.float64(top) - space[rates + j] - space[falls + j]) * unit
        curvature = max(np.float64(tile[i, i]) + tile[j, j] - 2.0 * tile[i, j], flattest)
        # The objective has a corner at zero, so a step stops there.
        ceiling, ground = 0.0 if coef[a] < 0 else upper[a], 0.0 if coef[b] > 0 else lower[b]
        room_a, room_b = ceiling - coef[a], coef[b] - ground
        step = min(stretch * slope / curvature, min(room_a, room_b))
        # Rounding must not leave a crumb, which would count as a free row.
        coef[a] = ceiling if step >= room_a * (1 - 1e-14) else coef[a] + step
        coef[b] = ground if step >= room_b * (1 - 1e-14) else coef[b] - step
        for k in (i, j):
            rise, fall = rate_offsets(coef[rows[k]], lower[rows[k]], upper[rows[k]], epsilon)
            space[rises + k], space[falls + k] = rise / unit, fall / unit
    return most_steps
