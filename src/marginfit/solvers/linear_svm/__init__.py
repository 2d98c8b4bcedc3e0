"""Linear support vector machines: the choice of a method for the data's shape."""

from collections.abc import Sequence

import numpy as np

from marginfit.core.design import ArrayDesign, Design
from marginfit.core.progress import Advance, silent
from marginfit.core.threads import map_tasks
from marginfit.solvers.linear_svm.newton import is_small, solve_newton
from marginfit.solvers.linear_svm.survey import survey_design
from marginfit.solvers.margin_problem import MarginProblem, MarginSolution


def solve_linear_svms(
    design: Design,
    problems: Sequence[MarginProblem],
    tol: float = 1e-6,
    max_iter: int | None = None,
    starts: Sequence[MarginSolution] | None = None,
    with_dual: bool = True,
    advance: Advance = silent,
) -> list[MarginSolution]:
    if isinstance(design, ArrayDesign) and is_small(design):
        X = design.X.toarray() if design.is_sparse else design.X
        design = ArrayDesign(
            np.require(X, np.float64, "CW"), design.y, design.weight, design.column_names
        )
    survey = survey_design(design, problems[0].fit_intercept)

    def solve(index: int) -> MarginSolution:
        start = None if starts is None else starts[index]
        return solve_newton(
            design, survey, problems[index], tol, max_iter, start, with_dual, advance
        )

    return map_tasks(solve, range(len(problems)))


def solve_linear_svm(
    design: Design,
    problem: MarginProblem,
    tol: float = 1e-6,
    max_iter: int | None = None,
    start: MarginSolution | None = None,
    with_dual: bool = True,
    advance: Advance = silent,
) -> MarginSolution:
    starts = None if start is None else [start]
    return solve_linear_svms(design, [problem], tol, max_iter, starts, with_dual, advance)[0]
