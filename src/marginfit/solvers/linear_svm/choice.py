"""The choice of a method for the data's shape, and the hand-over from one that gives up."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from marginfit.core.design import ArrayDesign, Design
from marginfit.core.progress import Advance
from marginfit.solvers.linear_svm.descent import prepare, solve_descent
from marginfit.solvers.linear_svm.l1_descent import solve_l1_by_descent
from marginfit.solvers.linear_svm.narrowing import RowSpace
from marginfit.solvers.linear_svm.newton import MOST_GRAM_COLUMNS, is_small, solve_newton
from marginfit.solvers.linear_svm.survey import Survey, survey_design
from marginfit.solvers.margin_problem import MarginProblem, MarginSolution

# Costs are counted in passes over X. Descent is tried first where Newton's factorisations
# would cost more than it usually needs, and may spend a share of that on halving its gap.
_USUAL_DESCENT, _PATIENCE_SHARE, _WIDE_PATIENCE = 300.0, 0.05, 300.0
# Unless the rows far outnumber the columns, most of them soon rest. A trial that fails then adds
# a tenth to Newton's time, and one that succeeds saves most of it.
_TALL, _WORTH_A_TRIAL = 40, 35.0
# Descent needs fewer passes where C‖x‖² is small: so many, and so many for each unit of that.
_EASY_DESCENT, _PASSES_IF_SQUARED, _PASSES_IF_NOT = 50.0, 15.0, 40.0
# Below this gap, Newton's method takes over with a band that narrows as the gap's root.
_NEAR_GAP, _BAND_PER_ROOT_GAP = 1e-3, 0.05
# With the L1 penalty, descent beats Newton's steps below this many rows for each column, and on
# small inputs. Its copy of dense rows is bounded.
_L1_ROWS_PER_COLUMN, _L1_SMALL_VALUES, _L1_MOST_DENSE_VALUES = 50, 2**16, 2**22

Solver = Callable[[MarginProblem, MarginSolution | None], MarginSolution]


class Goal(NamedTuple):
    """What is asked of every problem."""

    tol: float
    max_iter: int | None
    with_dual: bool
    advance: Advance


def _newton_passes(design: ArrayDesign, problem: MarginProblem) -> float:
    """Roughly what Newton's linear algebra costs, in passes of descent."""
    values, size = max(design.X.size, 1), design.n_columns
    if size > MOST_GRAM_COLUMNS:
        return np.inf
    steps, value_cost = 15 if problem.squared else 60, 16 if design.is_sparse else 6
    gram = values / design.n_rows * (1.0 if design.is_sparse else 0.5 / value_cost)
    return steps * size**3 / 6 / (value_cost * values) + gram


def _descent_passes(survey: Survey, problem: MarginProblem) -> float:
    """Roughly what descent needs, if the data suits it."""
    has_units = problem.positive is None and not problem.squared
    unit = (survey.target_spread or 1.0) if has_units else 1.0
    hardness = problem.C * survey.weight / survey.n_weighted * survey.radius**2 / unit
    rate = _PASSES_IF_SQUARED if problem.squared else _PASSES_IF_NOT
    return min(_USUAL_DESCENT, _EASY_DESCENT + rate * hardness)


def _for_newton(
    tried: MarginSolution, survey: Survey, problem: MarginProblem
) -> MarginSolution | None:
    """What descent reached, as a start whose smoothing costs about as much as its gap."""
    gap = tried.certificate.gap or 0.0
    if not gap < 0.5:
        return None
    if problem.squared or np.isinf(problem.C) or not 0 < gap < _NEAR_GAP:
        return tried
    unit = (survey.target_spread or 1.0) if problem.positive is None else 1.0
    return tried._replace(least_stiffness=problem.C / (_BAND_PER_ROOT_GAP * gap**0.5 * unit))


def _handed_over(
    tried: MarginSolution, max_iter: int | None, finish: Callable[[int | None], MarginSolution]
) -> MarginSolution:
    """What was `tried`; or if that gave up, what `finish` makes of the steps that are left."""
    spent = tried.certificate.iterations
    if tried.certificate.converged or spent == max_iter:
        return tried
    solution = finish(None if max_iter is None else max_iter - spent)
    total = spent + solution.certificate.iterations
    return solution._replace(certificate=replace(solution.certificate, iterations=total))


def l2_solver(design: Design, problems: Sequence[MarginProblem], goal: Goal) -> Solver:
    """Newton's method, after a trial of coordinate descent if the data is wide."""
    first, (tol, max_iter, with_dual, advance) = problems[0], goal
    survey = survey_design(design, first.fit_intercept)

    def by_newton(
        problem: MarginProblem, start: MarginSolution | None, steps: int | None = max_iter
    ) -> MarginSolution:
        return solve_newton(design, survey, problem, tol, steps, start, with_dual, advance)

    if not isinstance(design, ArrayDesign) or is_small(design):
        return by_newton
    is_tall = design.n_rows > _TALL * design.n_columns
    passes = _newton_passes(design, first)
    if passes <= (_descent_passes(survey, first) if is_tall else _WORTH_A_TRIAL):
        return by_newton
    rows = prepare(design, survey)
    patience = _PATIENCE_SHARE * passes if passes < np.inf else _WIDE_PATIENCE

    def by_descent(problem: MarginProblem, start: MarginSolution | None) -> MarginSolution:
        tried = solve_descent(rows, survey, problem, tol, max_iter, start, patience, advance)
        start = _for_newton(tried, survey, problem)
        return _handed_over(tried, max_iter, partial(by_newton, problem, start))

    if max_iter is not None or np.isinf(first.C) or not RowSpace.pays(rows, survey, len(problems)):
        return by_descent
    space = RowSpace(rows, survey)
    if space.design is None:
        return by_descent
    in_space = l2_solver(space.design, problems, goal._replace(tol=tol / 2, with_dual=True))

    def through_rows(problem: MarginProblem, start: MarginSolution | None) -> MarginSolution:
        # The lifted solution is only a start, so that the certificate is measured on X itself.
        near = space.lift(in_space(problem, None))
        unfinished = near._replace(certificate=replace(near.certificate, converged=False))
        return _handed_over(unfinished, None, lambda _: by_descent(problem, near))

    return through_rows


def l1_solver(design: Design, problems: Sequence[MarginProblem], goal: Goal) -> Solver:
    """Proximal Newton steps, after a trial of coordinate descent if the data is wide or small."""
    tol, max_iter, with_dual, advance = goal

    def by_newton(
        problem: MarginProblem, start: MarginSolution | None, steps: int | None = max_iter
    ) -> MarginSolution:
        # The lasso's modules take a while to load, and only this method needs them.
        from marginfit.solvers.linear_svm.l1_newton import solve_l1_by_newton

        return solve_l1_by_newton(design, problem, tol, steps, start, with_dual, advance)

    if not (isinstance(design, ArrayDesign) and _suits_l1_descent(design)):
        design.require_finite()
        return by_newton
    survey = survey_design(design, problems[0].fit_intercept)
    rows = prepare(design, survey)

    def by_descent(problem: MarginProblem, start: MarginSolution | None) -> MarginSolution:
        tried = solve_l1_by_descent(rows, survey, problem, tol, max_iter, start, advance)
        return _handed_over(tried, max_iter, partial(by_newton, problem, tried))

    return by_descent


def _suits_l1_descent(design: ArrayDesign) -> bool:
    n_rows, n_columns = design.n_rows, design.n_columns
    if not design.is_sparse and n_rows * min(n_rows, n_columns) > _L1_MOST_DENSE_VALUES:
        return False
    return n_rows < _L1_ROWS_PER_COLUMN * n_columns or design.X.size <= _L1_SMALL_VALUES
