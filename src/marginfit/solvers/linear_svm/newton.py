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
from collections.abc import Callable
from typing import Any

import numpy as np

from marginfit.core.certificate import Certificate
from marginfit.core.design import ArrayDesign, Design
from marginfit.core.jit import jit
from marginfit.core.progress import Advance
from marginfit.core.separation import require_separable
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array
from marginfit.solvers.linear_svm import control
from marginfit.solvers.linear_svm.blocked import (
    PANEL_ROWS,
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
    new_sums,
    probe,
)
from marginfit.solvers.linear_svm.survey import Survey
from marginfit.solvers.linear_svm.walkers import MemoryWalker, StreamWalker, new_bins
from marginfit.solvers.margin_problem import MarginProblem, MarginSolution

# Below the first gap, stiffness only adds rounding; a stall below the second is no failure.
SMALLEST_TOL, ROUNDING_FLOOR = 1e-13, 1e-9
_MOST_STEPS = 100_000
_STEPS_PER_CALL = 50
# Up to these sizes, Python's share of a step would exceed what threads save.
_SMALL_COLUMNS, _SMALL_VALUES = PANEL_ROWS - 1, 2**19
_FIRST_STIFFNESS = 1e2
_WARM_BAND = 0.2

# Overwrites minus the gradient with Newton's direction, given the rows and the state.
SystemSolver = Callable[[Rows, Any, Array], None]


def is_small(design: Design) -> bool:
    """Whether the design is best solved by one compiled loop, as a dense array in C order."""
    return (
        isinstance(design, ArrayDesign)
        and design.n_columns <= _SMALL_COLUMNS
        and design.n_rows * design.n_columns <= _SMALL_VALUES
    )


def new_state(survey: Survey, problem: MarginProblem, tol: float, max_iter: int | None) -> Any:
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
    state["best_gap"], state["growth"] = math.inf, 1.0
    if regression:
        state["smallest_objective"] = 1e-13 * C * survey.weight * unit ** (1 + problem.squared)
    return state


def _begin(
    state: Any, survey: Survey, problem: MarginProblem, start: MarginSolution | None
) -> Array:
    """Set the first stiffness, and return the points, whose direction leads to the start."""
    points = np.zeros((4, len(survey.shift) + 1))
    regression = problem.positive is None
    unit = (survey.target_spread or 1.0) if regression else 1.0
    stiffness = 2 * problem.C if problem.squared else 0.5 * problem.C / unit
    if start is not None and not problem.squared:
        stiffness = problem.C / (_WARM_BAND * unit)
    if not regression and not (start is not None and problem.squared):
        # Beyond this the first stage would be as hard as the hard margin itself.
        stiffness = min(
            stiffness, _FIRST_STIFFNESS / ((survey.radius**2 or 1.0) * state["row_weight"])
        )
    if start is None:
        points[DIRECTION, -1] = survey.target_mean if regression else 0.0
    else:
        points[DIRECTION, :-1] = start.coef
        points[DIRECTION, -1] = problem.fit_intercept * (
            start.intercept + start.coef @ survey.shift
        )
        if start.stiffness > stiffness:
            state["fallback"], stiffness = stiffness, start.stiffness
    control.set_stiffness(state, stiffness)
    return points


@jit
def _load(state: Any, gram: Array, factor: Array, floors: Array) -> None:
    ridge = np.empty(len(floors))
    for j in range(len(ridge)):
        ridge[j] = 1.0
    if state.fit_intercept:
        # With an empty band nothing bends the intercept: it moves as if one row did.
        ridge[-1] = state.stiffness * state.row_weight * (state.in_band == 0)
    load_system(gram, state.stiffness, ridge, factor, floors)


@jit
def _iterate_small(
    X: Array, shift: Array, rows: Rows, state: Any, points: Array, sums: Sums, bins: Array
) -> None:
    """The loop of `_iterate`, for at most `_STEPS_PER_CALL` steps on a small design."""
    size, first, last = len(shift) + state.fit_intercept, np.intp(0), len(X)
    factor, floors = np.zeros(sums.gram.shape), np.empty(size)
    for _ in range(_STEPS_PER_CALL):
        probe(X, None, shift, rows, first, last, points[DIRECTION], state, bins)
        take_step(state, points, bins)
        reset_sums(state, sums)
        worst = measure(X, None, shift, rows, first, last, state, sums)
        if review(state, points, shift, sums.vectors, sums.tally, worst):
            _load(state, sums.gram, factor, floors)
            factorise_panel(factor, floors, first)
            substitute(factor, points[DIRECTION, :size])
        if state.status != RUNNING:
            break


def _iterate(
    walker: MemoryWalker | StreamWalker,
    points: Array,
    solve: Callable[[Sums, Array], None],
    advance: Advance,
) -> None:
    state = walker.state
    while state["status"] == RUNNING:
        take_step(state, points, walker.probe(points))
        sums, worst = walker.measure(points)
        if review(state, points, walker.shift, sums.vectors, sums.tally, worst):
            solve(sums, points[DIRECTION])
        advance(0, state["gap"])


def _column_solver(state: Any, n_columns: int) -> Callable[[Sums, Array], None]:
    width, size = padded(n_columns + 1), n_columns + int(state["fit_intercept"])
    factor, floors = np.zeros((width, width)), np.empty(size)

    def solve(sums: Sums, direction: Array) -> None:
        _load(state, sums.gram, factor, floors)
        for top in range(0, size, PANEL_ROWS):
            checkpoint()
            factorise_panel(factor, floors, top)
        substitute(factor, direction[:size])

    return solve


def solve_newton(
    design: Design,
    survey: Survey,
    problem: MarginProblem,
    tol: float,
    max_iter: int | None,
    start: MarginSolution | None,
    with_dual: bool,
    advance: Advance,
    system: SystemSolver | None = None,
) -> MarginSolution:
    """Solve the problem; without `system`, through the Gram matrix of the columns."""
    state = new_state(survey, problem, tol, max_iter)
    points = _begin(state, survey, problem, start)
    n_columns, width = design.n_columns, padded(design.n_columns + 1)
    duals = np.empty(0, np.intp), np.empty(0)
    if isinstance(design, ArrayDesign) and is_small(design):
        weight = np.ones(design.n_rows) if design.weight is None else design.weight
        rows = new_rows(design.y[:, 0], weight, state["positive"])
        sums, bins = new_sums(n_columns, width), new_bins()
        while state["status"] == RUNNING:
            checkpoint()
            _iterate_small(design.X, survey.shift, rows, state, points, sums, bins)
            advance(0, state["gap"])
        duals = dual_variables(rows, state) if with_dual else duals
    else:
        walker: MemoryWalker | StreamWalker
        if not isinstance(design, ArrayDesign):
            walker, solve = (
                StreamWalker(design, survey, state, width),
                _column_solver(state, n_columns),
            )
        elif system is None:
            walker, solve = (
                MemoryWalker(design, survey, state, width),
                _column_solver(state, n_columns),
            )
        else:
            walker = MemoryWalker(design, survey, state, 0)
            rows = walker.rows

            def solve(sums: Sums, direction: Array) -> None:
                system(rows, state, direction)

        _iterate(walker, points, solve, advance)
        duals = walker.duals() if with_dual else duals

    if state["status"] == control.NOT_SEPARABLE:
        require_separable(state["dual_sum"], state["dual_norm"], survey.radius)
    gap = float(state["gap"])
    floor = ROUNDING_FLOOR if state["status"] == control.STALLED else SMALLEST_TOL
    objective, steps = float(state["objective"]), int(state["iterations"])
    certificate = Certificate(objective, gap, gap <= max(tol, floor), steps, "primal Newton")
    model = points[MODEL] * state["rescale"]
    intercept = float(model[-1] - model[:-1] @ survey.shift)
    return MarginSolution(model[:-1], intercept, certificate, *duals, float(state["stiffness"]))
