"""The kernel that takes stochastic and mini-batch steps, at the cost of the rows' stored values.

A model's coefficients are `SCALE · shrink(SUM, SHRINK · RATE)`, where shrink moves toward zero
and stops there. So both penalties act on all coefficients by changing two scalars. The L1 penalty
is thus set against the sum of all gradients, whose noise cancels, and zeros stay exact.

The sum of the iterates, for their average, is kept as `SCALE_TOTAL · SUM − DEBT`.
"""

import math
from typing import Any

import numpy as np

from marginfit.core.jit import jit_bare, jit_fast
from marginfit.core.losses import loss_and_slope
from marginfit.core.simd import keep_rolled, maximum, minimum, mul_add, prefetch
from marginfit.core.types import Array
from marginfit.solvers.descent.cells import (
    DENSE_CELL,
    SPARSE_CELL,
    add_up,
    cell_at,
    locate,
    read,
    spread,
    write,
)

# A model's vectors. KEEP is what a column's own L2 penalty leaves each time a row holds it.
# RATE preconditions: it is the factor on the column's steps.
SUM, DEBT, KEEP, RATE = range(4)
# A model's scalars, padded so that threads share no cache line.
SCALE, SHRINK, INTERCEPT, STEP, LOSS, MASS, SCALE_TOTAL, SHRINK_TOTAL, INTERCEPT_TOTAL = range(9)
N_SCALARS = 24
# In place of the first step of a plain average: weigh step t by t², which forgets the start.
RAMP = -1.0

_ROWS_AHEAD = 6
_VALUES_AHEAD = 128
_SMALLEST_SCALE = 1e-4


@jit_bare
def take_steps(
    values: Array,
    columns: Array | None,
    starts: Array | None,
    y: Array,
    weight: Array,
    order: Array,
    sizes: Array,
    t_before: float,
    models: Array,
    vectors: Array,
    layout: tuple[int, int],
    scalars: Array,
    first_positive: int,
    loss: tuple[float, ...],
    settings: tuple[float, ...],
    schedule: tuple[float, ...],
    slopes: Array | None,
) -> float:
    """Step each of `models` once for each mini-batch of `order`; return the last size.

    The first five arrays are `feed.Rows`. The step sizes are `sizes` or, if that is empty, the
    `schedule`'s. A row of `vectors` holds a model's four, and `layout` says how far apart the
    vectors, and the columns, lie in it. `slopes` is room for a mini-batch; None means one row.
    """
    l2, l1, weight_unit, intercept_gain, implicit, own_ridge, average_from = settings
    batch_size, (gap, stride) = 1 if slopes is None else len(slopes), layout
    is_plain, planned = not (l1 > 0 or implicit > 0), 0.0
    for k in models:
        model, own, t = vectors[k], scalars[k], t_before
        now, shrink, intercept, total = own[SCALE], own[SHRINK], own[INTERCEPT], own[SCALE_TOTAL]
        for number in range((len(order) + batch_size - 1) // batch_size):
            first = number * batch_size
            size, slope = 1 if slopes is None else min(batch_size, len(order) - first), 0.0
            t += 1
            planned = sizes[number] if len(sizes) else scheduled(schedule, t)
            step = planned * own[STEP]
            # KEEP is made for whole batches, so with it a short batch takes a short step.
            row_step = step / (batch_size if own_ridge else size)
            for b in range(size):
                keep_rolled()
                _look_ahead(values, columns, starts, gap, y, weight, order, first + b)
                row = np.uint64(order[np.uint64(first + b)])
                start, stop = _extent(starts, gap, row)
                share = weight[row] * weight_unit if len(weight) else 1.0
                if is_plain:
                    score, reach = _score(values, columns, start, stop, model, stride), 0.0
                else:
                    score, norm = _score_and_norm(
                        values, columns, start, stop, model, stride, gap, shrink
                    )
                    reach = implicit * row_step * share * (norm + own_ridge * intercept_gain)
                value, slope = loss_and_slope(
                    loss, now * score + intercept, y[row], first_positive + k, reach
                )
                own[LOSS] += share * value
                slope *= share
                if slopes is not None:
                    slopes[b] = slope

            now *= max(0.0, 1 - step * l2)
            if now < _SMALLEST_SCALE:
                for j in range(0, len(model) // 4 * stride, stride):
                    keep_rolled()
                    model[DEBT * gap + j] -= total * model[j]
                    model[j] *= now
                shrink, now, total = shrink * now, 1.0, 0.0
            gain = -row_step / now
            for b in range(size):
                keep_rolled()
                start, stop = _extent(starts, gap, np.uint64(order[np.uint64(first + b)]))
                if slopes is not None:
                    slope = slopes[b]
                move = gain * slope
                intercept -= row_step * intercept_gain * slope
                if own_ridge or (total > 0 and move != 0):
                    _move_and_keep(
                        values, columns, start, stop, model, stride, gap, move, shrink, total
                    )
                elif move != 0:
                    _move(values, columns, start, stop, model, stride, move)
            shrink -= gain * size * l1

            if t >= average_from:
                mass = t * t if average_from == RAMP else 1.0
                total += mass * now
                own[MASS] += mass
                own[SHRINK_TOTAL] += mass * now * shrink
                own[INTERCEPT_TOTAL] += mass * intercept
        own[SCALE], own[SHRINK], own[INTERCEPT], own[SCALE_TOTAL] = now, shrink, intercept, total
    return planned


@jit_bare
def scheduled(schedule: tuple[float, ...], t: float) -> float:
    """The size of step t, which is height / (offset + pace·t)^power."""
    height, offset, pace, power = schedule
    if power == 0:
        return height
    base = offset + pace * t
    # Square roots are several times faster than other powers.
    if power == 0.25:
        return height / math.sqrt(math.sqrt(base))
    return height / (base if power == 1 else math.sqrt(base) if power == 0.5 else base**power)


@jit_bare
def _extent(starts: Array | None, width: int, row: np.uint64) -> tuple[Any, Any]:
    if starts is None:
        return np.int64(row) * width, (np.int64(row) + 1) * width
    return starts[row], starts[row + np.uint64(1)]


@jit_bare
def _look_ahead(
    values: Array,
    columns: Array | None,
    starts: Array | None,
    width: int,
    y: Array,
    weight: Array,
    order: Array,
    place: int,
) -> None:
    if place + 2 * _ROWS_AHEAD < len(order):
        row = np.uint64(order[np.uint64(place + _ROWS_AHEAD)])
        start, stop = _extent(starts, width, row)
        prefetch(y, row)
        prefetch(weight, row if len(weight) else np.uint64(0))
        if starts is None:
            for at in range(start, min(stop, start + _VALUES_AHEAD), DENSE_CELL):
                keep_rolled()
                prefetch(values, at)
        elif columns is not None:
            # Fixed places, since a loop's end would be mispredicted.
            prefetch(starts, order[np.uint64(place + 2 * _ROWS_AHEAD)])
            prefetch(values, start)
            prefetch(values, (start + stop) >> 1)
            prefetch(values, stop - 1)
            prefetch(columns, start)
            prefetch(columns, stop - 1)


@jit_bare
def _shrunk(value: Any, limit: Any, lower: Any) -> Any:
    return value - maximum(minimum(value, limit), lower)


@jit_bare
def _score(
    values: Array, columns: Array | None, start: int, stop: int, model: Array, stride: int
) -> float:
    score = spread(0.0, columns)
    for i in range(start, stop, DENSE_CELL if columns is None else SPARSE_CELL):
        keep_rolled()
        at = locate(columns, i, start, stride)
        score = mul_add(cell_at(values, i, columns), read(model, 0, at), score)
    return add_up(score)


@jit_bare
def _score_and_norm(
    values: Array,
    columns: Array | None,
    start: int,
    stop: int,
    model: Array,
    stride: int,
    gap: int,
    shrink: float,
) -> tuple[float, float]:
    score = norm = zero = spread(0.0, columns)
    for i in range(start, stop, DENSE_CELL if columns is None else SPARSE_CELL):
        keep_rolled()
        at, x = locate(columns, i, start, stride), cell_at(values, i, columns)
        coef, rate = read(model, 0, at), read(model, RATE * gap, at)
        if shrink > 0:
            limit = spread(shrink, columns) * rate
            coef = _shrunk(coef, limit, zero - limit)
        score = mul_add(x * read(model, KEEP * gap, at), coef, score)
        norm = mul_add(x * rate, x, norm)
    return add_up(score), add_up(norm)


@jit_bare
def _move(
    values: Array,
    columns: Array | None,
    start: int,
    stop: int,
    model: Array,
    stride: int,
    move: float,
) -> None:
    moves = spread(move, columns)
    for i in range(start, stop, DENSE_CELL if columns is None else SPARSE_CELL):
        keep_rolled()
        at = locate(columns, i, start, stride)
        write(model, 0, at, mul_add(moves, cell_at(values, i, columns), read(model, 0, at)))


@jit_bare
def _move_and_keep(
    values: Array,
    columns: Array | None,
    start: int,
    stop: int,
    model: Array,
    stride: int,
    gap: int,
    move: float,
    shrink: float,
    total: float,
) -> None:
    moves, totals, zero = spread(move, columns), spread(total, columns), spread(0.0, columns)
    for i in range(start, stop, DENSE_CELL if columns is None else SPARSE_CELL):
        keep_rolled()
        at, x = locate(columns, i, start, stride), cell_at(values, i, columns)
        before = coef = read(model, 0, at)
        rate, debt = read(model, RATE * gap, at), read(model, DEBT * gap, at)
        if shrink > 0:
            limit = spread(shrink, columns) * rate
            coef = _shrunk(coef, limit, zero - limit)
        change = mul_add(moves, x * rate, read(model, KEEP * gap, at) * coef - coef)
        write(model, 0, at, before + change)
        write(model, DEBT * gap, at, mul_add(totals, change, debt))


@jit_fast
def read_models(
    vectors: Array,
    layout: tuple[int, int],
    scalars: Array,
    averaged: bool,
    centre: Array,
    coef: Array,
) -> Array:
    """Fill `coef` and return the intercepts, or their averages for models that have one.

    The average is shrunk once, by the average amount, and so has exact zeros too. The
    intercepts are those of rows from which `centre`, unless it is empty, has not been taken.
    """
    intercept, (gap, stride) = np.empty(len(coef)), layout
    for k in range(len(coef)):
        own = scalars[k]
        if averaged and own[MASS] > 0:
            gain, owed = own[SCALE_TOTAL] / own[MASS], 1 / own[MASS]
            shrink, level = own[SHRINK_TOTAL] * owed, own[INTERCEPT_TOTAL] * owed
        else:
            gain, owed = own[SCALE], 0.0
            shrink, level = gain * own[SHRINK], own[INTERCEPT]
        sums, debts, rates = vectors[k], vectors[k, DEBT * gap :], vectors[k, RATE * gap :]
        for j in range(coef.shape[1]):
            at = np.uint64(j * stride)
            value = gain * sums[at] - owed * debts[at]
            if shrink > 0:
                value = _shrunk(value, shrink * rates[at], -shrink * rates[at])
            coef[k, j] = value
            if len(centre):
                level -= value * centre[j]
        intercept[k] = level
    return intercept


@jit_bare
def retune(
    vectors: Array,
    layout: tuple[int, int],
    scalars: Array,
    sizes: Array,
    ridge: Array,
    gains: Array,
    most_shrink: float,
) -> None:
    """Give each model its step size, and restart the averages.

    `ridge` is each column's L2 penalty at each row that holds it, and `gains` is the
    preconditioner. SHRINK is cut to `most_shrink` times the size, and the coefficients stay.
    """
    gap, stride = layout
    for k in range(len(sizes)):
        model, own = vectors[k], scalars[k]
        before, shrink = own[SHRINK], min(own[SHRINK], most_shrink * sizes[k])
        for j in range(len(ridge)):
            keep_rolled()
            at, keep = j * stride, 1 / (1 + sizes[k] * ridge[j])
            limit = before * model[RATE * gap + at]
            if limit > 0:
                coef = _shrunk(model[at], limit, -limit)
                model[at] = coef + (model[at] - coef) / limit * shrink * keep * gains[j]
            model[DEBT * gap + at], model[KEEP * gap + at] = 0.0, keep
            model[RATE * gap + at] = keep * gains[j]
        own[STEP], own[SHRINK] = sizes[k], shrink
        own[MASS] = own[SCALE_TOTAL] = own[SHRINK_TOTAL] = own[INTERCEPT_TOTAL] = 0.0
