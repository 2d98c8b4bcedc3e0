"""Linear support vector machines: several problems on one design."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from marginfit.core.design import ArrayDesign, Design
from marginfit.core.memory import require_memory
from marginfit.core.progress import Advance, silent
from marginfit.core.threads import map_tasks, serial_blas, thread_count
from marginfit.solvers.linear_svm.choice import Goal, l1_solver, l2_solver
from marginfit.solvers.linear_svm.narrowing import (
    with_empty_columns,
    without_empty_columns,
    without_zeros,
)
from marginfit.solvers.linear_svm.newton import is_small
from marginfit.solvers.margin_problem import MarginProblem, MarginSolution

# Problems go to threads from this many values in all or, if Python steers them, in each.
_SERIAL_VALUES, _SERIAL_STEERED_VALUES = 2**15, 2**16
_CONVERTED_VALUES = 2**19


def _standard_form(design: ArrayDesign) -> ArrayDesign:
    """The design with the few array types that the kernels are compiled for."""
    X = design.by_rows
    if is_small(design) and design.is_sparse:
        X = X.toarray()
    usual = not isinstance(X, np.ndarray) or (X.flags.carray and X.dtype == np.float64)
    if not usual and X.size <= _CONVERTED_VALUES:
        X = np.array(X, np.float64, order="C")
    y, weight = (a if a is None or a.flags.carray else a.copy() for a in (design.y, design.weight))
    return ArrayDesign(X, y, weight, design.column_names)


def _require_room(design: ArrayDesign, n_columns: int, n_problems: int) -> None:
    """Refuse a job whose solutions, and whose solvers' vectors, would not fit."""
    if design.n_rows + n_columns * n_problems > _CONVERTED_VALUES:
        working = min(n_problems, thread_count()) * (design.n_rows + design.n_columns)
        kept = n_problems * (2 * n_columns + design.n_rows)
        job = f"A linear SVM with {n_problems:,} × {n_columns:,} slopes and {design.n_rows:,} rows"
        require_memory(80 * working + 8 * kept, job, "Use fewer columns, or stream the rows.")


def _solve_each(
    design: Design,
    problems: Sequence[MarginProblem],
    starts: Sequence[MarginSolution] | None,
    goal: Goal,
) -> list[MarginSolution]:
    if problems[0].joint:
        # SciPy's optimisers take a while to load, and only this problem needs them.
        from marginfit.solvers.linear_svm.joint import solve_jointly

        assert isinstance(design, ArrayDesign)
        with serial_blas():
            return solve_jointly(
                design, problems[0], len(problems), goal.tol, goal.max_iter, goal.advance
            )
    solve = (l1_solver if problems[0].l1 else l2_solver)(design, problems, goal)

    def finish(index: int) -> MarginSolution:
        solution = solve(problems[index], None if starts is None else starts[index])
        goal.advance(1, solution.certificate.gap)
        return solution

    # A stream is read by one problem at a time, so that only one batch is held.
    if isinstance(design, ArrayDesign):
        compiled = is_small(design) and not problems[0].l1
        least = _SERIAL_VALUES / len(problems) if compiled else _SERIAL_STEERED_VALUES
        if design.X.size * (1 + design.is_sparse) > least:
            return map_tasks(finish, range(len(problems)))
    return [finish(index) for index in range(len(problems))]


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
    n_columns, used = design.n_columns, None
    if isinstance(design, ArrayDesign):
        design = without_zeros(design)
        design, used = without_empty_columns(design) or (design, None)
        _require_room(design, n_columns, len(problems))
        design = _standard_form(design)
    else:
        job = f"A linear SVM on a stream of {n_columns:,} columns"
        remedy = "Load the rows into memory, where wide data needs no Gram matrix."
        require_memory(8 * (3 + 2 * thread_count()) * n_columns**2, job, remedy)
    if used is not None and starts is not None:
        starts = [start._replace(coef=start.coef[used]) for start in starts]
    with nullcontext() if is_small(design) else serial_blas():
        solutions = _solve_each(design, problems, starts, Goal(tol, max_iter, with_dual, advance))
    if used is None:
        return solutions
    return [with_empty_columns(solution, used, n_columns) for solution in solutions]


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
