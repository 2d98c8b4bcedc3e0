"""The two passes over rows that each Newton step takes.

A row with residual r = target − f has the shortfall u = ±r − ε, signed by its class or, in
regression, by r. It is idle if u < 0, in the band if u ≤ `band`, and capped beyond. Its dual
variable is ±s times 0, `stiffness`·u or C. `probe` looks along a direction, and `measure`
moves along it and sums what the next step needs.
"""

from typing import Any, NamedTuple

import numpy as np

from marginfit.core.compile_hints import keep_small
from marginfit.core.jit import inner, inner_fast, jit
from marginfit.core.types import Array
from marginfit.solvers.linear_svm.blocked import PANEL_ROWS, add_products
from marginfit.solvers.linear_svm.matrix import add_rows, add_sparse_gram, fill_panel, multiply

# Each row adds to one of four slots, or to none. An odd slot is on the negative side.
BAND, CAPPED, IDLE = 0, 2, 4
# Besides Σsu for each slot and Σsu² for each side of the band, a tally holds two counts.
LOSS, SQUARES, IN_BAND, CHANGED, TALLY_SIZE = 0, 4, 6, 7, 8

# Kinks along a line are binned by the leading bits of their step, as a share of the reach.
_OCTAVE_BITS, _OCTAVES = 4, 48
N_BINS = _OCTAVES << _OCTAVE_BITS
_FIRST_BIN = (1023 - _OCTAVES) << _OCTAVE_BITS
# Row 0 of the bins is for the start of the line, and row k for the kinks up to BIN_ENDS[k].
BIN_ENDS = ((_FIRST_BIN + np.arange(N_BINS + 1)) << 52 - _OCTAVE_BITS).view(np.float64)
CURVATURE, MOMENT, ENTERED, CROSSED = range(4)

_CHUNK_ROWS = 1024


class Rows(NamedTuple):
    """What is known of each row, besides its columns."""

    y: Array
    weight: Array
    residual: Array
    motion: Array  # The change in f for a whole step along the direction.
    slot: Array


class Sums(NamedTuple):
    """What `measure` adds to. Capped sums and the Gram matrix follow only the rows that change."""

    vectors: Array  # For each slot, Σ ±s·u·x in the band and Σ ±s·x beyond it.
    gram: Array  # Σ s·xxᵀ over the band; empty if it is not wanted.
    tally: Array


@inner
def _add_kinks(rows: Rows, first: int, last: int, side: float, state: Any, bins: Array) -> None:
    """Bin the steps at which rows enter or leave the band; `side` is 0 to follow the class."""
    y, weight, residual, motion, _ = rows
    positive, epsilon, band, reach = state.positive, state.epsilon, state.band, state.reach
    curvature = 0.0
    for row in range(np.uint64(first), np.uint64(last)):
        sign = side if side else 1.0 if y[row] == positive else -1.0
        start, fall = sign * residual[row] - epsilon, sign * motion[row] * reach
        bend = weight[row] * motion[row] ** 2
        curvature += bend * ((start >= 0) & (start <= band))
        at_zero = (start >= 0) != (start - fall >= 0)
        at_cap = (start > band) != (start - fall > band)
        if (at_zero | at_cap) & (bend > 0):
            for edge in range(1 - at_zero, 1 + at_cap):
                share = abs((start - band if edge else start) / fall)
                change = 1.0 if (fall > 0) == edge else -1.0
                leading: Any = np.float64(share).view(np.int64) >> 52 - _OCTAVE_BITS
                place = min(max(leading - _FIRST_BIN + 1, 1), N_BINS)
                bins[place, CURVATURE] += change * bend
                bins[place, MOMENT] += change * bend * share
                bins[place, ENTERED] += change
                bins[place, CROSSED] += 1
    bins[0, CURVATURE] += curvature


@jit
def probe(
    dense: Any,
    csr: Any,
    shift: Array,
    rows: Rows,
    first: int,
    last: int,
    direction: Array,
    state: Any,
    bins: Array,
) -> None:
    """Record the rows' motion along the direction and, if the line is searched, its kinks."""
    keep_small()
    chunk = _CHUNK_ROWS if dense is not None else last - first
    for top in range(first, last, chunk):
        bottom = min(top + chunk, last)
        multiply(dense, csr, shift, direction, top, rows.motion[top:bottom])
        if state.searching:
            for side in range(-1, 2, 2) if state.positive < 0 else range(1):
                _add_kinks(rows, top, bottom, float(side), state, bins)


@inner_fast
def _move(rows: Rows, first: int, state: Any, slots: Array, tally: Array) -> None:
    """Take the step for `len(slots)` rows, write their new slots, and tally their losses."""
    y, weight, residual, motion, _ = rows
    positive, epsilon, band, step = state.positive, state.epsilon, state.band, state.step
    loss0 = loss1 = loss2 = loss3 = squares0 = squares1 = 0.0
    for k in range(len(slots)):
        row = np.uint64(first + k)
        r = residual[row] = residual[row] - step * motion[row]
        negative = (r < 0) & (positive < 0) | (y[row] != positive) & (positive >= 0)
        u = (-r if negative else r) - epsilon
        active, capped = (u >= 0) & (weight[row] > 0), u > band
        slots[k] = CAPPED * capped + negative if active else IDLE
        loss = weight[row] * u if active else 0.0
        inside, beyond = (0.0, loss) if capped else (loss, 0.0)
        up, down = (0.0, 1.0) if negative else (1.0, 0.0)
        loss0, loss1 = loss0 + up * inside, loss1 + down * inside
        loss2, loss3 = loss2 + up * beyond, loss3 + down * beyond
        squares0, squares1 = squares0 + up * inside * u, squares1 + down * inside * u
    results = (loss0, loss1, loss2, loss3, squares0, squares1)
    for k in range(6):
        tally[k] += results[k]


@jit
def measure(
    dense: Any, csr: Any, shift: Array, rows: Rows, first: int, last: int, state: Any, sums: Sums,
    lists: Array, codes: Array, factors: Array, panel: Array,
) -> float:  # fmt: skip
    """Take the step, add the rows to the sums, and return the largest shortfall in the band.

    The last four arrays are `new_scratch`.
    """
    keep_small()
    touched, entered, left, members = lists[0], lists[1], lists[2], lists[3]
    new_slots, places = codes[0], codes[1]
    corner: Any = np.intp(0)  # A literal would compile the callee once more.
    weight, slot, fresh, epsilon = rows.weight, rows.slot, state.fresh, state.epsilon
    # Without a tube, the two sides of the band make one parabola.
    seamless = state.positive < 0 and epsilon == 0
    worst, changed, in_band = 0.0, 0, 0
    for top in range(first, last, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, last - top)
        _move(rows, top, state, new_slots[:count], sums.tally)
        n_touched = n_members = n_entered = n_left = np.uint64(0)
        for k in range(count):
            new, old = new_slots[k], slot[np.uint64(top + k)]
            touched[n_touched] = k
            n_touched += np.uint64((new < CAPPED) | (new != old) | fresh & (new != IDLE))
        for k in touched[:n_touched]:
            row = np.uint64(top) + k
            new, old = new_slots[k], slot[row]
            slot[row] = new
            changed += (new != old) & ~(seamless & (new < CAPPED) & (old < CAPPED))
            old = IDLE if fresh else old
            sign = 1.0 - 2 * (new & 1)
            u = sign * rows.residual[row] - epsilon if new < CAPPED else 1.0
            worst = max(worst, u * (new < CAPPED))
            in_band += new < CAPPED
            members[n_members], places[n_members] = row, new
            factors[n_members] = sign * weight[row] * u
            n_members += np.uint64(new != IDLE)
            if old & CAPPED:
                members[n_members], places[n_members] = row, old
                factors[n_members] = (2 * (old & 1) - 1.0) * weight[row]
                n_members += np.uint64(1)
            entered[n_entered] = left[n_left] = row
            n_entered += np.uint64((new < CAPPED) & (old >= CAPPED))
            n_left += np.uint64((new >= CAPPED) & (old < CAPPED))
        add_rows(dense, csr, shift, members[:n_members], factors, places, sums.vectors)
        for leaving in range(2 if len(sums.gram) else 0):
            moved, sign = left[:n_left] if leaving else entered[:n_entered], 1.0 - 2 * leaving
            if csr is not None:
                add_sparse_gram(csr, shift, moved, weight, sign, panel[0], sums.gram)
            if dense is not None:
                for start in range(0, len(moved), PANEL_ROWS):
                    some = moved[start : start + PANEL_ROWS]
                    fill_panel(dense, shift, some, weight, panel)
                    add_products(panel[: len(some)], corner, len(shift) + 1, sign, sums.gram)
    sums.tally[IN_BAND] += in_band
    sums.tally[CHANGED] += changed
    return worst


@jit
def _write_duals(rows: Rows, state: Any, support: Array, duals: Array) -> Any:
    """Write the rows with a dual variable, and its value; return how many there are."""
    keep_small()
    count = np.uint64(0)
    for row in range(len(rows.slot)):
        slot = rows.slot[row]
        sign = 1.0 - 2 * (slot & 1)
        slope = min(state.stiffness * (sign * rows.residual[row] - state.epsilon), state.cap)
        value = rows.weight[row] * slope * state.shares[slot & 3]
        support[count], duals[count] = row, sign * value
        count += np.uint64((slot != IDLE) & (value > 0))
    return count


@jit
def classify(rows: Rows, state: Any) -> None:
    """Take the step and write the rows' slots, without summing anything."""
    _move(rows, 0, state, rows.slot, np.zeros(TALLY_SIZE))


def new_rows(y: Array, weight: Array, positive: int) -> Rows:
    """The rows under the model that is zero everywhere."""
    residual = y.copy() if positive < 0 else (y == positive) * 2.0 - 1.0
    return Rows(y, weight, residual, np.zeros(len(y)), np.full(len(y), IDLE, np.uint8))


def new_sums(n_columns: int, width: int) -> Sums:
    """Empty sums, with a Gram matrix of the given width."""
    return Sums(np.zeros((4, n_columns + 1)), np.zeros((width, width)), np.zeros(TALLY_SIZE))


def new_scratch(n_rows: int, width: int) -> tuple[Array, ...]:
    """Room for `measure` to work in. Allocating there would lengthen its compilation."""
    size = 2 * min(_CHUNK_ROWS, n_rows) + 2
    lists, codes = np.empty((4, size), np.uint64), np.empty((2, size), np.uint8)
    return lists, codes, np.empty(size), np.zeros((min(PANEL_ROWS, size), width))


def dual_variables(rows: Rows, state: Any) -> tuple[Array, Array]:
    """The rows whose balanced dual variable is not zero, and its signed values."""
    size = np.count_nonzero(rows.slot != IDLE) + 1
    support, duals = np.empty(size, np.intp), np.empty(size)
    count = _write_duals(rows, state, support, duals)
    return support[:count], duals[:count]
