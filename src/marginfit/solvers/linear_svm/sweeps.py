"""Kernels of dual coordinate descent. Dense rows are in C order; CSR rows are already shifted."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from marginfit.core.compile_hints import keep_small
from marginfit.core.jit import inner, inner_fast, jit, jit_fast
from marginfit.core.simd import maximum, minimum, prefetch
from marginfit.core.types import Array

# The entries of a working row's record.
TARGET, BETA, LOWER, UPPER, SOFTNESS, RATE, COST, GAIN, RECORD_SIZE = range(9)
# Packed rows are filled up to a multiple of this, with zeros in spare columns.
GROUP = 4

# Steps overshoot by this factor, which speeds the slow modes.
_OVERRELAXATION = 1.3
# A row at a bound leaves the sweep once it is this many typical violations from moving.
_SHRINKING = 1.5
# Near-duplicates trade their dual variables slowly. Rows whose step gained this many times the
# mean are swept again among themselves until they are calm, for up to half a sweep's work.
_RESTLESS_GAIN, _CALM_GAIN, _MOST_EXTRA_SWEEPS = 6.0, 0.05, 50


class Loss(NamedTuple):
    """The dual's terms: β lies within ±cap·s, and costs ε|β| + ½·softness·β²/s."""

    C: float
    cap: float
    softness: float
    epsilon: float
    one_sided: bool  # Whether β takes the sign of its target.
    logistic: bool = False  # If so, β costs its entropy, and `softness` is the least curvature.


@jit_fast
def add_column_squares(dense: Any, csr: Any, shift: Array, rows: Array, squares: Array) -> None:
    """Add each column's sum of squares over the rows."""
    for row in rows:
        if dense is not None:
            for j in range(len(shift)):
                squares[j] += (dense[row, j] - shift[j]) ** 2
        if csr is not None:
            values, columns, pointers = csr
            for place in range(pointers[row], pointers[row + uint64(1)]):
                squares[columns[place]] += np.float64(values[place]) ** 2


@jit
def heavy_level(squares: Array, share: float, floor: float) -> float:
    """The largest τ, to within a factor of two, with τ ≤ floor + share · Σ min(squares, τ)."""
    keep_small()
    counts, sums = np.zeros(2048), np.zeros(2048)
    light = 0.0
    for value in squares:
        if value > 0.5 * floor:
            octave = np.float64(value).view(np.uint64) >> np.uint64(52)
            counts[octave] += 1
            sums[octave] += value
        else:
            light += value
    sums[0] += light
    for exponent in range(1, 2048):
        sums[exponent] += sums[exponent - 1]
    above = 0.0
    for exponent in range(2047, 0, -1):
        if counts[exponent]:
            level = (floor + share * sums[exponent]) / max(1 - share * above, 0.25)
            if level >= 2.0 ** (exponent - 1023):
                return level
            above += counts[exponent]
    return floor


@jit
def choose_rows(
    table: Array, loss: Loss, distance: float, rows: Array, free: Array
) -> tuple[int, int]:
    """List and count the rows within `distance` of moving, and those between their bounds."""
    n_rows = n_free = uint64(0)
    for row in range(table.shape[1]):
        target, weight, beta, r = table[0, row], table[1, row], table[2, row], table[3, row]
        u = (target * r if loss.one_sided else abs(r)) - loss.epsilon
        at_zero, at_cap = beta == 0, abs(beta) == loss.cap * weight
        resting = (at_zero & (u < -distance)) | (at_cap & (u > distance) & (beta * r > 0))
        rows[n_rows] = free[n_free] = row
        n_rows += uint64((weight > 0) & ~resting)
        n_free += uint64(~(at_zero | at_cap))
    return int(np.intp(n_rows)), int(np.intp(n_free))


@jit_fast
def pack(
    dense: Any, csr: Any, shift: Array, table: Array, loss: Loss, rows: Array, scale: Array,
    records: Array, packed: Any,
) -> None:  # fmt: skip
    """Write the rows' records and, if CSR, a copy of them with scaled columns and a last one."""
    ones, end = len(shift), uint64(0)
    for k in range(len(rows)):
        row, norm = rows[k], scale[ones] ** 2
        if dense is not None:
            for j in range(ones):
                norm += ((dense[row, j] - shift[j]) * scale[j]) ** 2
        if csr is not None:
            (values, columns, pointers), (new_values, new_columns, new_pointers) = csr, packed
            new_pointers[k] = end
            for place in range(pointers[row], pointers[row + uint64(1)]):
                value = values[place] * scale[columns[place]]
                new_values[end], new_columns[end] = value, columns[place]
                norm += value * value
                end += uint64(1)
            for spare in range(uint64(GROUP)):
                new_values[end + spare], new_columns[end + spare] = 0.0, uint64(ones) + spare
            new_values[end] = scale[ones]
            end = new_pointers[k + 1] = (end + uint64(GROUP)) // uint64(GROUP) * uint64(GROUP)
        target, weight = table[0, row], table[1, row]
        records[k, TARGET], records[k, BETA] = target, table[2, row]
        records[k, LOWER] = -loss.cap * weight if target < 0 or not loss.one_sided else 0.0
        records[k, UPPER] = loss.cap * weight if target > 0 or not loss.one_sided else 0.0
        records[k, SOFTNESS], records[k, COST] = loss.softness / weight, loss.C * weight
        records[k, RATE] = _OVERRELAXATION / max(norm + loss.softness / weight, 1e-100)


@inner
def shuffle(order: Array, seed: Array) -> None:
    """Put the entries in a random order, and advance the seed."""
    keep_small()
    random, half = seed[0], uint64(32)
    for k in range(uint64(len(order))):
        random = random * uint64(6364136223846793005) + uint64(1442695040888963407)
        pick = (random >> half) * (k + uint64(1)) >> half
        order[k], order[pick] = order[pick], order[k]
    seed[0] = random


@inner_fast
def _sweep(
    dense: Any, packed: Any, shift: Array, rows: Array, scale: Array, records: Array, loss: Loss,
    w: Array, order: Array, distance: float,
) -> tuple[int, float, float, float]:  # fmt: skip
    """One sweep, which drops resting rows from `order`.

    Returns the number kept, an estimate of the gap, and a moving row's typical violation and gain.
    """
    _, _, softness, epsilon, one_sided, logistic = loss
    kept = moved = uint64(0)
    hinge = products = worst = total = overlap = violations = gains = 0.0
    i0, i1, i2, i3, ones = uint64(0), uint64(1), uint64(2), uint64(3), uint64(len(shift))
    for position in range(uint64(len(order))):
        k = order[position]
        a = b = c = d = 0.0
        if dense is not None:
            a, row = w[ones] * scale[ones], rows[k]
            for j in range(ones):
                b += (dense[row, j] - shift[j]) * scale[j] * w[j]
        if packed is not None:
            values, columns, pointers = packed
            ahead = pointers[order[min(position + i1, uint64(len(order)) - i1)]]
            for line in range(i3):
                prefetch(values, ahead + line * uint64(8))
            prefetch(columns, ahead)
            at, end = pointers[k], pointers[k + i1]
            while at < end:
                a += values[at + i0] * w[columns[at + i0]]
                b += values[at + i1] * w[columns[at + i1]]
                c += values[at + i2] * w[columns[at + i2]]
                d += values[at + i3] * w[columns[at + i3]]
                at += uint64(GROUP)
        target, old = records[k, TARGET], records[k, BETA]
        soft, rate, cost = records[k, SOFTNESS], records[k, RATE], records[k, COST]
        r = target - ((a + b) + (c + d))
        if logistic:  # Step as for the squared loss that curves most on the way to the new slope.
            chance, had = 1 / (1 + math.exp(minimum(1 - target * r, 40.0))), abs(old) / cost
            middle = maximum(minimum(0.5, maximum(chance, had)), minimum(chance, had))
            norm, soft = _OVERRELAXATION / rate - soft, 1 / (cost * middle * (1 - middle) + 1e-100)
            r, rate, cost = soft * cost * target * chance, 1 / (norm + soft), 0.5 / soft
        new = old + (r - soft * old) * rate
        if epsilon:
            new -= maximum(minimum(new, epsilon * rate), -epsilon * rate)
        new = records[k, BETA] = maximum(minimum(new, records[k, UPPER]), records[k, LOWER])
        if new != old:
            step = new - old
            if dense is not None:
                w[ones] += step * scale[ones]
                for j in range(ones):
                    w[j] += step * (dense[row, j] - shift[j]) * scale[j]
            if packed is not None:
                at = pointers[k]
                while at < end:
                    w[columns[at + i0]] += step * values[at + i0]
                    w[columns[at + i1]] += step * values[at + i1]
                    w[columns[at + i2]] += step * values[at + i2]
                    w[columns[at + i3]] += step * values[at + i3]
                    at += uint64(GROUP)
        violation = (new - old) / rate
        records[k, GAIN] = gain = violation * (new - old)
        violations, gains, moved = (
            violations + violation**2,
            gains + gain,
            moved + uint64(new != old),
        )
        u = (target * r if one_sided else abs(r)) - epsilon
        excess, aligned = maximum(u, 0.0), old * r - epsilon * abs(old)
        hinge += minimum(cost, 1e100) * (excess * excess if softness else excess)
        products += 0.5 * soft * old * old - aligned
        worst, total, overlap = maximum(worst, u), total + abs(old), overlap + abs(aligned)
        order[kept] = k
        kept += uint64((new != old) | (abs(u) <= distance))
    gap = hinge + products
    if one_sided and worst < 0.5 and not logistic:  # The model may be rescaled to have no loss.
        gap = min(gap, worst * total + overlap)
    return int(np.intp(kept)), gap, np.sqrt(violations / max(moved, i1)), gains / max(moved, i1)


@jit
def sweep(
    dense: Any, packed: Any, shift: Array, rows: Array, scale: Array, records: Array, loss: Loss,
    w: Array, heavy: Array, centre: Array, seed: Array, wanted_gap: float, most_sweeps: int,
    most_visits: int,
) -> tuple[int, int, float]:  # fmt: skip
    """Sweep the rows in random orders until their share of the gap seems to be `wanted_gap`.

    `w` is in the scaled columns' units, as is `centre` for the `heavy` ones. Returns the sweeps,
    the visits to rows, and the distance from moving beyond which a row may be left out.
    """
    keep_small()
    order, restless = np.empty(len(rows), np.uint64), np.empty(len(rows) + 1, np.uint64)
    for k in range(len(rows)):
        order[k] = k
    count, sweeps, visits, distance = len(order), 0, 0, np.inf
    while count and sweeps < most_sweeps and visits < most_visits:
        visits, sweeps = visits + count, sweeps + 1
        shuffle(order[:count], seed)
        count, gap, violation, gain = _sweep(
            dense, packed, shift, rows, scale, records, loss, w, order[:count], distance
        )
        distance = _SHRINKING * violation
        for k in range(len(heavy)):
            j = heavy[k]
            change = w[j] - centre[k]
            lag = change * (1 - scale[j] ** 2) if j < len(shift) else change
            centre[k], w[j] = centre[k] + change, w[j] + lag
            gap += 0.5 * (lag / scale[j]) ** 2 if j < len(shift) else 0.0
        if gap <= wanted_gap and sweeps > 1:
            break
        n_restless = 0
        for k in order[:count]:
            restless[n_restless] = k
            n_restless += records[k, GAIN] > _RESTLESS_GAIN * gain
        for _ in range(min(count // max(2 * n_restless, 1), _MOST_EXTRA_SWEEPS)):
            visits += n_restless
            shuffle(restless[:n_restless], seed)
            n_restless, _, _, local_gain = _sweep(
                dense, packed, shift, rows, scale, records, loss, w, restless[:n_restless], np.inf
            )
            if local_gain < _CALM_GAIN * gain:
                break
    return sweeps, visits, distance


@jit_fast
def primal_loss(table: Array, loss: Loss) -> tuple[float, float]:
    """Σ s·loss, and the largest shortfall."""
    total = worst = 0.0
    for row in range(table.shape[1]):
        target, weight, r = table[0, row], table[1, row], table[3, row]
        u = maximum((target * r if loss.one_sided else abs(r)) - loss.epsilon, 0.0)
        total += weight * (u * u if loss.softness else u)
        worst = maximum(worst, u if weight else 0.0)
    return total, worst
