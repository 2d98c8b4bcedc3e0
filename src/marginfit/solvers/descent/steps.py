"""The kernel that takes stochastic and mini-batch steps, at the cost of the rows' stored values.

A model's coefficients are `SCALE · shrink(SUM, SHRINK · RATE)`, where shrink moves toward zero
and stops there. So both penalties act on all coefficients by changing two scalars. The L1 penalty
is thus set against the sum of all gradients, whose noise cancels, and zeros stay exact.

The sum of the iterates, for their average, is kept as `SCALE_TOTAL · SUM − DEBT`.
"""

import numpy as np

from marginfit.core.jit import jit, jit_bare
from marginfit.core.losses import loss_and_slope
from marginfit.core.simd import prefetch
from marginfit.core.types import Array

# A model's vectors. KEEP is what a column's own L2 penalty leaves each time a row holds it.
SUM, DEBT, KEEP, RATE = range(4)
# A model's scalars, padded so that threads share no cache line.
SCALE, SHRINK, INTERCEPT, STEP, LOSS, MASS, SCALE_TOTAL, SHRINK_TOTAL, INTERCEPT_TOTAL = range(9)
N_SCALARS = 24
# In place of the first step of a plain average: weigh step t by t², which forgets the start.
RAMP = -1.0

_ROWS_AHEAD = 6
_LINES_AHEAD = 24
_SMALLEST_SCALE = 1e-4


@jit
def draw_order(seed: int, n_rows: int, passes: int, replace: bool) -> Array:
    """Random rows for some passes: several times faster than NumPy's shuffle (SplitMix64)."""
    order = np.empty(n_rows * passes, np.int64)
    state = np.uint64(seed) * np.uint64(0xD1342543DE82EF95)
    for start in range(0, len(order), n_rows):
        for i in range(n_rows):
            state += np.uint64(0x9E3779B97F4A7C15)
            bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            uniform = np.int64(bits >> np.uint64(12)) * 2.0**-52
            if replace:
                order[start + i] = int(uniform * n_rows)
            else:
                other = start + int(uniform * (i + 1))
                order[start + i] = order[other]
                order[other] = i
    return order


@jit_bare
def take_steps(
    values: Array,
    indices: Array | None,
    indptr: Array | None,
    y: Array,
    weight: Array,
    order: Array,
    steps: Array,
    centre: Array,
    scale: Array,
    slots: Array,
    centred: Array,
    vectors: Array,
    scalars: Array,
    models: Array,
    first_positive: int,
    loss: tuple[float, ...],
    settings: tuple[float, ...],
    batch: Array,
    columns: Array | None,
    lengths: Array,
    slopes: Array,
) -> None:
    """Step each of `models` once for each `len(batch)` rows of `order`.

    The rows are dense (flat `values`) or CSR. If `scale` is not empty they are first centred and
    scaled; of sparse rows, only the columns `centred`, whose positions there are `slots`.
    The last four arrays are scratch space, with one entry for each row of a batch.
    """
    l2, l1, weight_unit, intercept_gain, implicit, own_ridge, t, average_from = settings
    batch_size, n_columns = len(batch), vectors.shape[2]
    line = 64 // values.itemsize
    for number in range(len(steps)):
        first = number * batch_size
        size = min(batch_size, len(order) - first)
        for b in range(size):
            row = order[first + b]
            ahead = order[min(first + b + _ROWS_AHEAD, len(order) - 1)]
            prefetch(y, ahead)
            prefetch(weight, ahead if len(weight) else 0)
            if indices is None:
                for offset in range(0, min(n_columns + line - 1, _LINES_AHEAD * line), line):
                    prefetch(values, ahead * n_columns + offset)
                lengths[b] = n_columns
                _load_dense(values, np.uint64(row * n_columns), centre, scale, batch, b)
            elif indptr is not None and columns is not None:
                prefetch(indptr, order[min(first + b + 2 * _ROWS_AHEAD, len(order) - 1)])
                start = np.int64(indptr[ahead])
                stop = min(np.int64(indptr[ahead + 1]) + line - 1, start + _LINES_AHEAD * line)
                for place in range(start, stop, line):
                    prefetch(values, place)
                    prefetch(indices, place)
                lengths[b] = _load_sparse(
                    values,
                    indices,
                    indptr[row],
                    indptr[row + 1],
                    centre,
                    scale,
                    slots,
                    centred,
                    batch,
                    columns,
                    b,
                )
        t += 1
        mass = t * t if average_from == RAMP else 1.0 if t >= average_from else 0.0
        for k in models:
            step = steps[number] * scalars[k, STEP]
            # KEEP is made for whole batches, so with it a short batch takes a short step.
            row_step = step / (batch_size if own_ridge else size)
            shrink, now, total = scalars[k, SHRINK], scalars[k, SCALE], scalars[k, SCALE_TOTAL]
            is_plain = not (l1 > 0 or implicit > 0)
            for b in range(size):
                row = order[first + b]
                share = weight[row] * weight_unit if len(weight) else 1.0
                if is_plain:
                    score, reach = _score(batch, columns, b, lengths[b], vectors, k), 0.0
                else:
                    score, norm = _score_and_norm(batch, columns, b, lengths[b], vectors, k, shrink)
                    reach = implicit * row_step * share * (norm + own_ridge * intercept_gain)
                value, slope = loss_and_slope(
                    loss,
                    now * score + scalars[k, INTERCEPT],
                    y[row],
                    first_positive + k,
                    reach,
                    True,
                )
                scalars[k, LOSS] += share * value
                slopes[b] = share * slope

            now *= max(0.0, 1 - step * l2)
            if now < _SMALLEST_SCALE:
                for j in range(n_columns):
                    vectors[k, DEBT, j] -= total * vectors[k, SUM, j]
                    vectors[k, SUM, j] *= now
                shrink, now, total = shrink * now, 1.0, 0.0
            gain = -row_step / now
            for b in range(size):
                move = gain * slopes[b]
                scalars[k, INTERCEPT] -= row_step * intercept_gain * slopes[b]
                if own_ridge or (total > 0 and move != 0):
                    _move_and_keep(batch, columns, b, lengths[b], vectors, k, move, shrink, total)
                elif move != 0:
                    _move(batch, columns, b, lengths[b], vectors, k, move)
            shrink -= gain * size * l1

            scalars[k, SHRINK], scalars[k, SCALE] = shrink, now
            scalars[k, MASS] += mass
            scalars[k, SCALE_TOTAL] = total + mass * now
            scalars[k, SHRINK_TOTAL] += mass * now * shrink
            scalars[k, INTERCEPT_TOTAL] += mass * scalars[k, INTERCEPT]


@jit_bare
def _load_dense(
    values: Array, start: np.uint64, centre: Array, scale: Array, batch: Array, b: int
) -> None:
    if len(scale):
        for j in range(len(scale)):
            batch[b, j] = (values[start + np.uint64(j)] - centre[j]) * scale[j]
    else:
        for j in range(batch.shape[1]):
            batch[b, j] = values[start + np.uint64(j)]


@jit_bare
def _load_sparse(
    values: Array,
    indices: Array,
    start: int,
    stop: int,
    centre: Array,
    scale: Array,
    slots: Array,
    centred: Array,
    batch: Array,
    columns: Array,
    b: int,
) -> int:
    if len(centred) == 0:
        for i in range(np.int64(stop) - np.int64(start)):
            j, value = indices[start + np.uint64(i)], values[start + np.uint64(i)]
            columns[b, i], batch[b, i] = j, value * scale[j] if len(scale) else value
        return int(np.int64(stop) - np.int64(start))
    length = len(centred)
    for i in range(length):
        j = centred[i]
        columns[b, i], batch[b, i] = j, -centre[j] * scale[j]
    for place in range(start, stop):
        j = indices[place]
        slot = np.uint64(min(slots[j], length))
        columns[b, slot], batch[b, slot] = j, (values[place] - centre[j]) * scale[j]
        length += slots[j] > length
    return length


@jit_bare
def _shrunk(value: float, limit: float) -> float:
    held = value if value < limit else limit
    return value - (held if held > -limit else -limit)


@jit_bare
def _score(batch: Array, columns: Array | None, b: int, n: int, vectors: Array, k: int) -> float:
    score = 0.0
    for i in range(n):
        score += batch[b, i] * vectors[k, SUM, i if columns is None else columns[b, i]]
    return score


@jit_bare
def _score_and_norm(
    batch: Array, columns: Array | None, b: int, n: int, vectors: Array, k: int, shrink: float
) -> tuple[float, float]:
    score = norm = 0.0
    for i in range(n):
        j = i if columns is None else columns[b, i]
        coef, kept = vectors[k, SUM, j], batch[b, i] * vectors[k, KEEP, j]
        if shrink > 0:
            coef = _shrunk(coef, shrink * vectors[k, RATE, j])
        score += kept * coef
        norm += kept * batch[b, i]
    return score, norm


@jit_bare
def _move(
    batch: Array, columns: Array | None, b: int, n: int, vectors: Array, k: int, move: float
) -> None:
    for i in range(n):
        vectors[k, SUM, i if columns is None else columns[b, i]] += move * batch[b, i]


@jit_bare
def _move_and_keep(
    batch: Array,
    columns: Array | None,
    b: int,
    n: int,
    vectors: Array,
    k: int,
    move: float,
    shrink: float,
    total: float,
) -> None:
    for i in range(n):
        j = i if columns is None else columns[b, i]
        before = coef = vectors[k, SUM, j]
        if shrink > 0:
            coef = _shrunk(coef, shrink * vectors[k, RATE, j])
        keep = vectors[k, KEEP, j]
        change = keep * move * batch[b, i] + (keep - 1) * coef
        vectors[k, SUM, j] = before + change
        vectors[k, DEBT, j] += total * change


@jit
def read_models(vectors: Array, scalars: Array, averaged: bool) -> tuple[Array, Array]:
    """The coefficients and intercepts, or their averages for models that have one.

    The average is shrunk once, by the average amount, and so has exact zeros too.
    """
    coef, intercept = np.empty((len(vectors), vectors.shape[2])), np.empty(len(vectors))
    for k in range(len(vectors)):
        mass = scalars[k, MASS]
        if averaged and mass > 0:
            gain, owed = scalars[k, SCALE_TOTAL] / mass, 1 / mass
            shrink, intercept[k] = (
                scalars[k, SHRINK_TOTAL] / mass,
                scalars[k, INTERCEPT_TOTAL] / mass,
            )
        else:
            gain, owed = scalars[k, SCALE], 0.0
            shrink, intercept[k] = gain * scalars[k, SHRINK], scalars[k, INTERCEPT]
        for j in range(vectors.shape[2]):
            value = gain * vectors[k, SUM, j] - owed * vectors[k, DEBT, j]
            coef[k, j] = _shrunk(value, shrink * vectors[k, RATE, j])
    return coef, intercept
