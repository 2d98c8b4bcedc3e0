"""Linear support vector machines: the choice of a method for the data's shape."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from marginfit.core.design import ArrayDesign, Design
from marginfit.core.memory import require_memory
from marginfit.core.progress import Advance, silent
from marginfit.core.threads import map_tasks, serial_blas, thread_count
from marginfit.solvers.linear_svm.descent import prepare, solve_descent
from marginfit.solvers.linear_svm.newton import MOST_GRAM_COLUMNS, is_small, solve_newton
from marginfit.solvers.linear_svm.survey import survey_design
from marginfit.solvers.margin_problem import MarginProblem, MarginSolution

# Costs are counted in passes over X. Descent is tried first where Newton's factorisations
# would cost more than it usually needs, and may spend a share of that on halving its gap.
_USUAL_DESCENT, _PATIENCE_SHARE, _MOST_PATIENCE = 300.0, 0.05, 300.0
_SERIAL_VALUES = 2**15


def _standard_form(design: ArrayDesign) -> ArrayDesign:
    """The design with the few array types that the kernels are compiled for."""
    X = design.by_rows
    if is_small(design):
        X = X.toarray() if design.is_sparse else X
        X = X if X.flags.carray and X.dtype == np.float64 else np.array(X, np.float64, order="C")
    y, weight = (a if a is None or a.flags.carray else a.copy() for a in (design.y, design.weight))
    return ArrayDesign(X, y, weight, design.column_names)


def _newton_passes(design: ArrayDesign, problem: MarginProblem) -> float:
    """Roughly what Newton's linear algebra costs, in passes of descent."""
    values, size = max(design.X.size, 1), design.n_columns
    if size > MOST_GRAM_COLUMNS:
        return np.inf
    steps, value_cost = 15 if problem.squared else 60, 16 if design.is_sparse else 6
    gram = values / design.n_rows * (1.0 if design.is_sparse else 0.5 / value_cost)
    return steps * size**3 / 6 / (value_cost * values) + gram


def _l2_solver(
    design: Design,
    first: MarginProblem,
    tol: float,
    max_iter: int | None,
    with_dual: bool,
    advance: Advance,
) -> Callable[..., MarginSolution]:
    """Newton's method, after a trial of coordinate descent if the data is wide."""
    survey = survey_design(design, first.fit_intercept)
    for_descent, patience = None, 0.0
    passes = _newton_passes(design, first) if isinstance(design, ArrayDesign) else 0.0
    if isinstance(design, ArrayDesign) and passes > _USUAL_DESCENT and not is_small(design):
        for_descent = prepare(design, survey)
        patience = min(_PATIENCE_SHARE * passes, _MOST_PATIENCE)

    def solve(problem: MarginProblem, start: MarginSolution | None) -> MarginSolution:
        if for_descent is None:
            return solve_newton(design, survey, problem, tol, max_iter, start, with_dual, advance)
        tried = solve_descent(for_descent, survey, problem, tol, max_iter, start, patience, advance)
        sweeps = tried.certificate.iterations
        if tried.certificate.converged or sweeps == max_iter:
            return tried
        start = tried if (tried.certificate.gap or 0.0) < 0.5 else None
        steps = None if max_iter is None else max_iter - sweeps
        solution = solve_newton(design, survey, problem, tol, steps, start, with_dual, advance)
        total = sweeps + solution.certificate.iterations
        return solution._replace(certificate=replace(solution.certificate, iterations=total))

    return solve


def solve_linear_svms(
    design: Design,
    problems: Sequence[MarginProblem],
    tol: float = 1e-6,
    max_iter: int | None = None,
    starts: Sequence[MarginSolution] | None = None,
    with_dual: bool = True,
    advance: Advance = silent,
) -> list[MarginSolution]:
    """Solve problems that differ only in their positive class, each to a relative gap of `tol`.

    Without `with_dual`, the solutions may leave out their dual variables, and nothing that
    grows with the rows leaves the design's `reduce`.
    """
    if isinstance(design, ArrayDesign):
        design = _standard_form(design)
    else:
        job = f"A linear SVM on a stream of {design.n_columns:,} columns"
        remedy = "Load the rows into memory, where wide data needs no Gram matrix."
        require_memory(8 * (3 + 2 * thread_count()) * design.n_columns**2, job, remedy)
    is_tiny = isinstance(design, ArrayDesign) and is_small(design)
    with nullcontext() if is_tiny else serial_blas():
        return _solve_each(design, problems, tol, max_iter, starts, with_dual, advance)


def _solve_each(
    design: Design,
    problems: Sequence[MarginProblem],
    tol: float,
    max_iter: int | None,
    starts: Sequence[MarginSolution] | None,
    with_dual: bool,
    advance: Advance,
) -> list[MarginSolution]:
    first = problems[0]
    solve: Callable[..., MarginSolution]
    if first.l1:
        # The lasso's modules take a while to load, and only this penalty needs them.
        from marginfit.solvers.linear_svm.l1 import solve_l1

        design.require_finite()
        solve = partial(
            solve_l1, design, tol=tol, max_iter=max_iter, with_dual=with_dual, advance=advance
        )
    else:
        solve = _l2_solver(design, first, tol, max_iter, with_dual, advance)

    def finish(index: int) -> MarginSolution:
        solution = solve(problems[index], start=None if starts is None else starts[index])
        advance(1, solution.certificate.gap)
        return solution

    # A stream is read by one problem at a time, so that only one batch is held.
    if isinstance(design, ArrayDesign) and design.X.size * len(problems) > _SERIAL_VALUES:
        return map_tasks(finish, range(len(problems)))
    return [finish(index) for index in range(len(problems))]


def solve_linear_svm(
    design: Design,
    problem: MarginProblem,
    tol: float = 1e-6,
    max_iter: int | None = None,
    start: MarginSolution | None = None,
    with_dual: bool = True,
    advance: Advance = silent,
) -> MarginSolution:
    """`solve_linear_svms` for one problem."""
    starts = None if start is None else [start]
    return solve_linear_svms(design, [problem], tol, max_iter, starts, with_dual, advance)[0]
