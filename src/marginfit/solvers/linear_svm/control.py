"""The decisions between passes: how far to step, when to stiffen the loss, and when to stop.

They are compiled functions of one record, so that a loop in Python and a compiled loop for
small inputs take the same steps.
"""

import math
from typing import Any

import numpy as np

from marginfit.core.compile_hints import keep_small
from marginfit.core.jit import inner, jit
from marginfit.core.separation import SMALLEST_MARGIN
from marginfit.core.types import Array
from marginfit.solvers.linear_svm.passes import (
    BIN_ENDS,
    CAPPED,
    CHANGED,
    CROSSED,
    CURVATURE,
    ENTERED,
    IDLE,
    IN_BAND,
    LOSS,
    MOMENT,
    N_BINS,
    SQUARES,
    Sums,
)

RUNNING, CERTIFIED, STALLED, OUT_OF_STEPS, NOT_SEPARABLE = range(5)
# The rows of a table of points, each of which holds slopes and then the intercept.
MODEL, DIRECTION, DESCENT = range(3)

_NUMBERS = (
    # The problem. `cap` bounds a dual variable, and the loss is exact at `top_stiffness`.
    "C epsilon inset cap top_stiffness tol radius row_weight smallest_objective rounding "
    # The smoothing, and the stiffness to fall back on if a resumed one does not certify.
    "stiffness band growth fallback "
    # The line: the furthest step looked at, the step taken, and the slope at its start.
    "reach closer_reach step slope "
    # The certificate: the factor on the model, and Σ|β| and ‖Xᵀβ‖².
    "objective gap rescale dual_sum dual_norm "
    # Progress.
    "in_band fullest drift last_smooth lowest_smooth lowest_gap best_gap"
)
_COUNTS = "positive iterations best_iteration max_iter idle failed_stages status"
_FLAGS = "squared fit_intercept searching fresh"
STATE = np.dtype(
    [(name, "f8") for name in _NUMBERS.split()]
    + [("shares", "f8", IDLE)]
    + [(name, "i8") for name in _COUNTS.split()]
    + [(name, "?") for name in _FLAGS.split()],
    align=True,
)

_GROWTH, _TOP_GROWTH = 3.0, 243.0
_NEAR_REACH, _FAR_REACH = 2.0, 2.0**16
# A stage is solved once a nearly whole step gains this share of what smoothing still costs.
_STAGE_ACCURACY = 0.1
_PATIENCE = 6
# A penalty this many times the last objective comes from a solve that rounding has wrecked. The
# residuals, which are only ever updated, have then lost their digits and can certify nothing.
_RUNAWAY = 1e8
_EPSILON = 2.0**-52
_WHOLE = (1.0, 1.0, 1.0, 1.0)


@jit
def set_stiffness(state: Any, stiffness: float) -> None:
    """Start a stage. Its first step is taken whole, and its sums are made afresh."""
    state.stiffness = min(stiffness, state.top_stiffness)
    state.band = state.cap / state.stiffness
    state.searching, state.fresh, state.step, state.idle = False, True, 1.0, 0
    state.lowest_smooth = state.lowest_gap = math.inf


@inner
def _pull(state: Any, vectors: Array, j: int, shares: Any) -> float:
    """Entry j of Σβx, with a factor on each slot."""
    inside = shares[0] * vectors[0, j] + shares[1] * vectors[1, j]
    beyond = shares[2] * vectors[2, j] + shares[3] * vectors[3, j]
    return state.stiffness * inside + (state.cap * beyond if beyond else 0.0)


@inner
def _balance(state: Any, vectors: Array) -> tuple[float, float, float, float]:
    """The factors on the slots that shrink the heavier side of the dual point until Σβ = 0.

    Rows in the band give way first, since their loss is small and so is the cost to the dual.
    """
    keep_small()
    ones = vectors.shape[1] - 1
    excess = _pull(state, vectors, ones, _WHOLE) * state.fit_intercept
    side = int(excess < 0)
    inside = state.stiffness * abs(vectors[side, ones])
    inner_share = outer_share = 1.0
    if 0 < abs(excess) <= inside:
        inner_share = 1 - abs(excess) / inside
    elif excess:
        inner_share, beyond = 0.0, abs(vectors[CAPPED + side, ones])
        outer_share = max(0.0, 1 - (abs(excess) - inside) / (state.cap * beyond)) if beyond else 1.0
    shares = (1.0, inner_share, 1.0, outer_share) if side else (inner_share, 1.0, outer_share, 1.0)
    for slot in range(IDLE):
        state.shares[slot] = shares[slot]
    state.dual_sum = _pull(state, vectors, ones, (shares[0], -shares[1], shares[2], -shares[3]))
    return shares


@inner
def _dual_loss(state: Any, tally: Array, shares: Any) -> float:
    """Σ|β|u, less the conjugate of a squared loss."""
    total = 0.0
    for side in range(2):
        slope = shares[side] * state.stiffness
        total += slope * tally[SQUARES + side] * (1 - 0.5 * slope / state.top_stiffness)
        if tally[LOSS + CAPPED + side]:
            total += shares[CAPPED + side] * state.cap * tally[LOSS + CAPPED + side]
    return total


@inner
def _certify(
    state: Any, model: Array, shift: Array, vectors: Array, tally: Array, worst: float
) -> tuple[float, float]:
    """Record the true gap; return the smoothed objective and the gap due to smoothing alone."""
    keep_small()
    shares = _balance(state, vectors)
    penalty = overlap = norm = 0.0
    magnitude = 1.0
    for j in range(len(model) - 1):
        pull = _pull(state, vectors, j, shares)
        penalty += 0.5 * model[j] ** 2
        overlap += model[j] * pull
        norm += pull**2
        magnitude += abs(model[j] * shift[j])
    dual = overlap - 0.5 * norm + _dual_loss(state, tally, shares)

    squares = tally[SQUARES] + tally[SQUARES + 1]
    beyond = tally[LOSS + CAPPED] + tally[LOSS + CAPPED + 1]
    loss = squares if state.squared else tally[LOSS] + tally[LOSS + 1] + beyond
    # The solver's tube is narrower than the user's by the inset, which may hold every row.
    dual -= state.inset * state.dual_sum
    loss = 0.0 if beyond == 0 and worst < 0.5 * state.inset else loss
    state.objective, state.rescale = penalty + (state.C * loss if loss else 0.0), 1.0
    # If every row is on its right side, a slightly larger model has no loss at all. The
    # allowance keeps it so when the user's arithmetic rounds differently.
    least_margin = 1 - worst - 1e-3 * state.tol - 8 * _EPSILON * magnitude
    if state.positive >= 0 and beyond == 0 and least_margin > 0:
        rescaled = penalty / least_margin**2
        if rescaled < state.objective:
            state.objective, state.rescale = rescaled, 1 / least_margin
    scale = max(state.objective, state.smallest_objective)
    state.gap = (
        1.0 if scale == math.inf else max(state.objective - dual, 0.0) / scale if scale else 0.0
    )
    state.dual_norm = norm
    if not penalty <= _RUNAWAY * state.last_smooth:
        state.gap = math.inf

    smooth = penalty + 0.5 * state.stiffness * squares
    if beyond:
        ones = len(model) - 1
        smooth += state.cap * (beyond - 0.5 * state.band * (vectors[2, ones] - vectors[3, ones]))
    solved_dual = penalty + _dual_loss(state, tally, _WHOLE)
    return smooth, state.objective - solved_dual


@jit
def review(
    state: Any, points: Array, shift: Array, vectors: Array, tally: Array, worst: float
) -> bool:
    """Judge the point just measured, and set `state.status`.

    While that is RUNNING, True asks for Newton's system to be solved for the DESCENT point,
    minus the gradient. False means that the DIRECTION is already written.
    """
    keep_small()
    model, descent = points[MODEL], points[DESCENT]
    smooth, smoothing_gap = _certify(state, model, shift, vectors, tally, worst)
    filling, state.in_band = tally[IN_BAND] > state.fullest, tally[IN_BAND]
    state.drift = 0.0 if state.fresh else state.drift + tally[CHANGED]
    # Room is left for what rounding the predictions may add to the gap.
    scale = max(state.objective, state.smallest_objective)
    aim = max(state.tol - state.rounding / scale, 0.1 * state.tol) if scale else state.tol
    state.last_smooth = smooth
    if state.gap == math.inf:
        state.status = STALLED
    elif state.gap <= aim:
        state.status = CERTIFIED
    elif (
        math.inf == state.C
        and state.dual_sum > 0
        and (2 * math.sqrt(state.dual_norm) / state.dual_sum <= SMALLEST_MARGIN * state.radius)
    ):
        state.status = NOT_SEPARABLE
    elif state.iterations >= state.max_iter:
        state.status = OUT_OF_STEPS
    if state.status != RUNNING:
        return False
    if state.gap < state.best_gap:
        state.best_gap, state.best_iteration = state.gap, state.iterations
    improved = smooth < state.lowest_smooth * (1 - 1e-14) or state.gap < 0.7 * state.lowest_gap
    # A step that only brings another row into the band gains next to nothing, yet is needed.
    state.idle = 0 if improved or filling else state.idle + 1
    state.fullest = state.in_band if improved or filling else state.fullest
    state.lowest_smooth = min(state.lowest_smooth, smooth)
    state.lowest_gap = min(state.lowest_gap, state.gap)

    exact = tally[CHANGED] == 0 and abs(state.step - 1) < 0.01 and state.iterations > 0
    close = (
        state.searching
        and state.step > 0.7
        and -state.slope < _STAGE_ACCURACY * min(smoothing_gap, smooth)
    )
    stuck = state.idle >= _PATIENCE
    too_smooth = smoothing_gap >= 0.5 * aim * scale and state.stiffness < state.top_stiffness
    state.failed_stages += stuck
    if stuck and (not too_smooth or state.failed_stages > _PATIENCE):
        state.status = STALLED
        return False
    state.iterations += 1
    if state.fallback:  # The resumed stiffness did not certify: soften it, and measure again.
        set_stiffness(state, state.fallback)
        state.fallback = 0.0
        for j in range(len(model)):
            points[DIRECTION, j] = 0.0
        return False
    added = 0.0
    if too_smooth and (exact or close or stuck):
        # While no row changes its slot, the path is smooth and may be followed ever faster.
        on_course = exact and not state.searching
        state.growth = min(_GROWTH * state.growth, _TOP_GROWTH) if on_course else _GROWTH
        if state.inset:  # Shortfalls far below the inset would only lose their digits.
            state.growth = min(state.growth, max(3 * worst / state.inset, _GROWTH))
        added = min(state.stiffness * state.growth, state.top_stiffness) - state.stiffness
        set_stiffness(state, state.stiffness + added)
    else:
        lost = state.in_band == 0 or (state.searching and state.step == state.reach)
        closer = state.closer_reach if state.searching else 0.0
        state.searching, state.reach = True, closer or (_FAR_REACH if lost else _NEAR_REACH)
    for j in range(len(model)):
        inside, beyond = vectors[0, j] + vectors[1, j], vectors[2, j] + vectors[3, j]
        pull = state.stiffness * inside + (state.cap * beyond if beyond else 0.0)
        value = pull - model[j] if j < len(shift) else pull
        # A whole step answers only the added stiffness. What is left of the old gradient may
        # point where no row in the band resists, and would carry the step far away.
        if added and not exact:
            value = added * inside
        descent[j] = points[DIRECTION, j] = value * (j < len(shift) or state.fit_intercept)
    return True


@inner
def _search_line(state: Any, slope: float, penalty_curvature: float, bins: Array) -> None:
    """Choose the step at which the objective's slope, which is piecewise linear, reaches zero.

    The bins give that slope exactly at their ends; inside one, its kinks are taken as one.
    """
    keep_small()
    stiffness, reach = state.stiffness, state.reach
    state.slope, state.closer_reach = slope, 0.0
    # In shares t of the reach, the slope is offset + rate * t.
    offset, rate = slope, reach * (penalty_curvature + stiffness * bins[0, CURVATURE])
    share, crossed, in_band = -1.0, 0.0, state.in_band
    for place in range(1, N_BINS + 1):
        if bins[place, CROSSED] == 0:
            continue
        start, end = BIN_ENDS[place - 1] if place > 1 else 0.0, BIN_ENDS[place]
        before = offset + rate * start
        if before >= 0:
            break
        bend, moment = (
            reach * stiffness * bins[place, CURVATURE],
            reach * stiffness * bins[place, MOMENT],
        )
        crossed, in_band = crossed + bins[place, CROSSED], in_band + bins[place, ENTERED]
        after = offset - moment + (rate + bend) * end
        if after >= 0 and place == 1:  # Too near to tell: stay, and look closer next time.
            share, state.closer_reach = 0.0, reach * end
            break
        if after >= 0:
            share = start + (end - start) * before / (before - after)
            kink = moment / bend
            if start <= kink <= end:
                at_kink = offset + rate * kink
                share = -offset / rate if at_kink >= 0 else (moment - offset) / (rate + bend)
            break
        offset, rate = offset - moment, rate + bend
    if share < 0:
        share = 0.0 if offset >= 0 else -offset / rate if rate > -offset else 1.0
    state.step = reach * share
    # Updating the sums is worth it while it is less work, and has lost few digits.
    state.fresh = crossed > in_band or state.drift > 8 * in_band


@jit
def take_step(state: Any, points: Array, bins: Array) -> None:
    """Move the model along the direction whose kinks `bins` holds, and empty them."""
    keep_small()
    model, direction, descent = points[MODEL], points[DIRECTION], points[DESCENT]
    if state.searching:
        slope = curvature = 0.0
        for j in range(len(model)):
            slope -= descent[j] * direction[j]
            curvature += direction[j] ** 2 * (j < len(model) - 1)
        _search_line(state, slope, curvature, bins)
        _clear(bins, len(bins))
    for j in range(len(model)):
        model[j] += state.step * direction[j]


@inner
def _clear(table: Array, n_rows: int) -> None:
    keep_small()
    for row in range(n_rows):
        for column in range(table.shape[1]):
            table[row, column] = 0.0


@jit
def reset_sums(state: Any, sums: Sums) -> None:
    """Empty the sums that the next `measure` makes afresh."""
    keep_small()
    for k in range(len(sums.tally)):
        sums.tally[k] = 0.0
    _clear(sums.vectors, IDLE if state.fresh else CAPPED)
    _clear(sums.gram, len(sums.gram) if state.fresh else 0)
