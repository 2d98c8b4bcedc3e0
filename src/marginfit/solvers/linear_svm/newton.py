"""Newton's method on the primal, for every loss with the penalty ½‖w‖².

The loss of a shortfall u is replaced by one whose slope is min(κ·u, cap), and the stiffness κ
is raised in stages. For the hinge the cap is C and κ grows without end; for the squared hinge
there is no cap, and κ = 2C is exact; for the hard margin there is neither limit. Each stage is
piecewise quadratic, so a few Newton steps with an exact line search solve it, and the first
step of the next stage, taken with the same rows in the band, follows the tangent of the path.

The slopes are a dual point β. It is balanced to Σβ = 0, and the method stops when the gap
between the true objective and Σ(βy − ε|β|) − ½‖Xᵀβ‖² (− Σβ²/4Cs if squared) is within `tol`.
"""

import math
from typing import Any

import numpy as np

from marginfit.core.certificate import Certificate
from marginfit.core.compile_hints import keep_small
from marginfit.core.design import ArrayDesign, Design
from marginfit.core.jit import jit
from marginfit.core.progress import Advance
from marginfit.core.separation import require_separable
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array
from marginfit.solvers.linear_svm import control
from marginfit.solvers.linear_svm.audit import audit, residual_error
from marginfit.solvers.linear_svm.blocked import (
    PANEL_ROWS,
    factorise,
    factorise_panel,
    load_system,
    padded,
    substitute,
)
from marginfit.solvers.linear_svm.control import (
    DIRECTION,
    MODEL,
    RUNNING,
    reset_sums,
    review,
    take_step,
)
from marginfit.solvers.linear_svm.passes import (
    Rows,
    Sums,
    dual_variables,
    measure,
    new_rows,
    new_scratch,
    new_sums,
    probe,
)
from marginfit.solvers.linear_svm.survey import Survey
from marginfit.solvers.linear_svm.walkers import MemoryWalker, StreamWalker, new_bins
from marginfit.solvers.linear_svm.wide import solve_wide_system
from marginfit.solvers.margin_problem import (
    ROUNDING_FLOOR,
    SMALLEST_TOL,
    MarginProblem,
    MarginSolution,
)

_MOST_STEPS = 100_000
_STEPS_PER_CALL = 50
# The tube's first inset as a share of ε·tol, and the share of `tol` that a second may cost.
_INSET, _INSET_COST = 1e-4, 0.4
# Up to these sizes, Python's share of a step would exceed what threads save.
_SMALL_COLUMNS, _SMALL_VALUES = PANEL_ROWS - 1, 2**19
# The first stiffness, as a multiple of 1/radius², and the first band of a warm start.
_FIRST_STIFFNESS, _WARM_BAND = 1e2, 0.2
# Beyond this, rows in memory are solved without the Gram matrix of the columns.
MOST_GRAM_COLUMNS = 2500


def is_small(design: Design) -> bool:
    """Whether the design is best solved by one compiled loop, as a dense array in C order."""
    return (
        isinstance(design, ArrayDesign)
        and design.n_columns <= _SMALL_COLUMNS
        and design.n_rows * design.n_columns <= _SMALL_VALUES
    )


def new_state(
    survey: Survey, problem: MarginProblem, tol: float, max_iter: int | None, inset: float
) -> Any:
    """The record that steers a solve, before a stiffness is set."""
    state = np.zeros(1, control.STATE)[0]
    C, regression = problem.C, problem.positive is None
    unit = survey.target_spread if regression else 1.0
    state["C"], state["epsilon"], state["squared"] = C, problem.epsilon, problem.squared
    state["positive"] = -1 if regression else problem.positive
    state["cap"], state["top_stiffness"] = (math.inf, 2 * C) if problem.squared else (C, math.inf)
    state["fit_intercept"], state["radius"] = problem.fit_intercept, survey.radius
    state["row_weight"] = survey.weight / survey.n_weighted
    state["tol"], state["max_iter"] = (
        max(tol, SMALLEST_TOL),
        _MOST_STEPS if max_iter is None else max_iter,
    )
    state["best_gap"], state["last_smooth"], state["growth"] = math.inf, math.inf, 1.0
    if regression and not problem.squared:
        # Rows on the tube's edge then end inside it, where rounding times C costs nothing.
        state["inset"], state["epsilon"] = inset, problem.epsilon - inset
        if not problem.epsilon:
            state["rounding"] = C * survey.weight * residual_error(survey)
    if regression:
        state["smallest_objective"] = 1e-13 * C * survey.weight * unit ** (1 + problem.squared)
    return state


def _gentle(stiffness: float, survey: Survey, row_weight: float) -> float:
    """The first stiffness, lowered if that stage would be as hard as the hard margin itself."""
    if not survey.radius or stiffness * row_weight * survey.radius**2 <= _FIRST_STIFFNESS:
        return stiffness if stiffness < math.inf else 1.0
    # A few large columns make the radius large, but not the problem hard.
    variances = np.sort(survey.variance[survey.variance > 0])
    usual = np.minimum(variances, variances[3 * (len(variances) - 1) // 4]).sum()
    return min(stiffness, _FIRST_STIFFNESS / (usual * row_weight))


def _begin(
    state: Any, survey: Survey, problem: MarginProblem, start: MarginSolution | None, gently: bool
) -> Array:
    """Set the first stiffness, and return the points, whose direction leads to the start."""
    points = np.zeros((3, len(survey.shift) + 1))
    regression = problem.positive is None
    unit = (survey.target_spread or 1.0) if regression else 1.0
    stiffness = 2 * problem.C if problem.squared else 0.5 * problem.C / unit
    if start is not None and not problem.squared:
        stiffness = problem.C / (_WARM_BAND * unit)
    if gently and not (start is not None and problem.squared):
        stiffness = _gentle(stiffness, survey, state["row_weight"])
    if start is None:
        points[DIRECTION, -1] = survey.target_mean if regression else 0.0
    else:
        points[DIRECTION, :-1] = start.coef
        points[DIRECTION, -1] = problem.fit_intercept * (
            start.intercept + start.coef @ survey.shift
        )
        stiffness = max(stiffness, start.least_stiffness)
        if start.stiffness > stiffness:
            state["fallback"], stiffness = stiffness, start.stiffness
    control.set_stiffness(state, stiffness)
    return points


@jit
def _set_ridge(state: Any, ridge: Array) -> None:
    keep_small()
    for j in range(len(ridge)):
        ridge[j] = 1.0
    if state.fit_intercept:
        # With an empty band nothing bends the intercept: it moves as if one row did.
        ridge[-1] = state.stiffness * state.row_weight * (state.in_band == 0)


@jit
def _iterate_small(
    X: Array, shift: Array, rows: Rows, state: Any, points: Array, sums: Sums, bins: Array,
    scratch: Any, system: Array,
) -> None:  # fmt: skip
    """The loop of `_iterate`, for at most `_STEPS_PER_CALL` steps on a small design."""
    keep_small()
    first: Any = np.intp(0)  # A literal would compile the callees once more.
    size, last = len(shift) + state.fit_intercept, len(X)
    factor, ridge, floors = system[2:], system[0, :size], system[1, :size]
    lists, codes, factors, panel = scratch
    for _ in range(_STEPS_PER_CALL):
        probe(X, None, shift, rows, first, last, points[DIRECTION], state, bins)
        take_step(state, points, bins)
        reset_sums(state, sums)
        worst = measure(
            X, None, shift, rows, first, last, state, sums, lists, codes, factors, panel
        )
        if review(state, points, shift, sums.vectors, sums.tally, worst):
            _set_ridge(state, ridge)
            load_system(sums.gram, state.stiffness, ridge, factor, floors)
            factorise_panel(factor, floors, first)
            substitute(factor, points[DIRECTION, :size])
        if state.status != RUNNING:
            break


def _iterate(design: Design, survey: Survey, state: Any, points: Array, advance: Advance) -> Any:
    """Step until the status changes, and return the walker that took the passes."""
    in_memory = isinstance(design, ArrayDesign)
    width = (
        0 if in_memory and design.n_columns > MOST_GRAM_COLUMNS else padded(design.n_columns + 1)
    )
    kind: Any = MemoryWalker if in_memory else StreamWalker
    walker = kind(design, survey, state, width)
    factor, ridge = np.zeros((width, width)), np.empty(design.n_columns + state["fit_intercept"])
    while state["status"] == RUNNING:
        take_step(state, points, walker.probe(points))
        sums, worst = walker.measure(points)
        unsolved = review(state, points, survey.shift, sums.vectors, sums.tally, worst)
        if unsolved and width:
            _set_ridge(state, ridge)
            factorise(sums.gram, state["stiffness"], ridge, factor)
            substitute(factor, points[DIRECTION, : len(ridge)])
        elif unsolved and isinstance(design, ArrayDesign):
            solve_wide_system(design, survey.shift, walker.rows, state, points[DIRECTION])
        advance(0, state["gap"])
    return walker


def _attempt(
    design: Design, survey: Survey, state: Any, points: Array, with_dual: bool, advance: Advance
) -> tuple[Array, Array]:
    """Step until the status changes, and return the support and its dual variables."""
    none = np.empty(0, np.intp), np.empty(0)
    if not (isinstance(design, ArrayDesign) and is_small(design)):
        walker = _iterate(design, survey, state, points, advance)
        return walker.duals() if with_dual else none
    weight = np.ones(design.n_rows) if design.weight is None else design.weight
    rows = new_rows(design.y[:, 0], weight, state["positive"])
    width = padded(design.n_columns + 1)
    sums, bins = new_sums(design.n_columns, width), new_bins()
    scratch, system = new_scratch(design.n_rows, width), np.zeros((width + 2, width))
    while state["status"] == RUNNING:
        checkpoint()
        _iterate_small(design.X, survey.shift, rows, state, points, sums, bins, scratch, system)
        advance(0, state["gap"])
    return dual_variables(rows, state) if with_dual else none


def solve_newton(
    design: Design,
    survey: Survey,
    problem: MarginProblem,
    tol: float,
    max_iter: int | None,
    start: MarginSolution | None,
    with_dual: bool,
    advance: Advance,
) -> MarginSolution:
    """Solve the problem. A small design must be a writable float64 array in C order."""

    def solve(
        start: MarginSolution | None, inset: float, gently: bool, steps: int | None
    ) -> tuple[MarginSolution, Any]:
        stalled = False
        while True:
            state = new_state(survey, problem, tol, steps, inset)
            points = _begin(state, survey, problem, start, gently)
            duals = _attempt(design, survey, state, points, with_dual, advance)
            stalled, repeated = stalled or state["status"] == control.STALLED, stalled
            if repeated or not stalled or state["gap"] <= max(tol, 2 * state["best_gap"]):
                break
            # Steps that rounding led astray spoil the residuals too, so the way back to the best
            # point is from the start.
            steps = int(state["best_iteration"])
        if state["status"] == control.NOT_SEPARABLE:
            require_separable(state["dual_sum"], state["dual_norm"], survey.radius)
        model = points[MODEL] * state["rescale"]
        coef, intercept = model[:-1], float(model[-1] - model[:-1] @ survey.shift)
        objective, gap, rounding = float(state["objective"]), float(state["gap"]), 0.0
        if problem.positive is None:
            objective, gap, rounding = audit(design, survey, problem, state, coef, intercept)
        converged = gap - rounding <= max(tol, ROUNDING_FLOOR if stalled else SMALLEST_TOL)
        steps = int(state["iterations"])
        certificate = Certificate(objective, gap, converged, steps, "primal Newton")
        solution = MarginSolution(coef, intercept, certificate, *duals, float(state["stiffness"]))
        return solution, state if stalled and not converged else None

    regression, accuracy = problem.positive is None, min(tol, 1e-6)
    epsilon = 0.0 if problem.squared else problem.epsilon
    first, stall = solve(start, _INSET * accuracy * epsilon, not regression, max_iter)
    if stall is None or (start is None and not regression):
        return first
    # A tube that holds every row is reached at shortfalls that are lost in the digits of ε,
    # unless its inset is the widest that the gap can pay for.
    affordable = _INSET_COST * accuracy * (first.coef @ first.coef / 2) / (stall["dual_sum"] or 1.0)
    second, _ = solve(None, min(affordable, 0.01 * epsilon), True, max_iter)
    return min(first, second, key=lambda solution: solution.certificate.gap or 0.0)
