"""Stochastic steps that remember each row's slope, for wide data with an L2 penalty.

There, plain steps are so noisy that they need hundreds of passes. If a step instead replaces the
row's last gradient by its new one, at the size 1/(l2·Σ s), the noise dies out: this is the linear
machines' dual coordinate descent. It stops at a relative duality gap of `tol`.
"""

import math

import numpy as np

from marginfit.core.certificate import Certificate, Solution, combine
from marginfit.core.design import ArrayDesign
from marginfit.core.losses import LOGISTIC, MARGIN, REGRESSION, RESIDUAL
from marginfit.core.progress import silent
from marginfit.core.threads import map_tasks
from marginfit.solvers.descent.problem import DescentHistory, Plan, Problem
from marginfit.solvers.linear_svm.descent import prepare, solve_descent
from marginfit.solvers.linear_svm.survey import survey_design
from marginfit.solvers.margin_problem import MarginProblem, MarginSolution

_FEWEST_COLUMNS = 129
# The passes that halving the gap may take, before plain steps are the better hope.
_PATIENCE = 12.0


def suits_dual_steps(design: ArrayDesign, problem: Problem, plan: Plan) -> bool:
    """Whether dual descent solves the problem, the data is wide, and the plan leaves it free to."""
    loss = problem.loss
    is_huber = loss.kind != LOGISTIC and loss.softness > 0 and loss.cap < math.inf
    regresses_labels = loss.kind == RESIDUAL and problem.first_positive != REGRESSION
    is_wide = design.is_sparse or design.n_columns > design.n_rows
    is_free = plan.is_auto and plan.batch_size == 1 and plan.shuffle and plan.tol is not None
    return (
        not (is_huber or regresses_labels)
        and problem.l2 > 0
        and not problem.l1
        and is_wide
        and design.n_columns >= _FEWEST_COLUMNS
        and is_free
        and not (plan.replace or plan.random_start or plan.record_path)
    )


def dual_steps(
    design: ArrayDesign, problem: Problem, plan: Plan
) -> tuple[Solution, DescentHistory, int] | None:
    """The models, their history and the passes taken, if `max_iter` passes certify them all.

    An epoch of the history is a round of passes, after which the gap is measured.
    """
    loss, survey = problem.loss, survey_design(design, problem.fit_intercept)
    rows, step = prepare(design, survey), 1 / (problem.l2 * survey.weight)
    is_squared = loss.cap == math.inf
    C = step / (2 * loss.softness) if is_squared else step
    epsilon = 0.0 if loss.kind == MARGIN else loss.edge
    courses: list[list[float]] = [[] for _ in range(problem.n_models)]
    failed: list[int] = []

    def solve(k: int) -> MarginSolution | None:
        if failed:
            return None
        positive = None if problem.first_positive == REGRESSION else problem.first_positive + k
        own = MarginProblem(
            C, positive, epsilon, is_squared, problem.fit_intercept, logistic=loss.kind == LOGISTIC
        )
        limits = plan.tol or 0.0, plan.max_iter
        found = solve_descent(rows, survey, own, *limits, None, _PATIENCE, silent, courses[k])
        if not found.certificate.converged:
            failed.append(k)
        return found

    solutions = [each for each in map_tasks(solve, range(problem.n_models)) if each is not None]
    if failed:
        return None
    epochs = max(2, *map(len, courses))
    padded = [course + course[-1:] * (epochs - len(course)) for course in courses]
    losses = problem.l2 * np.sum(padded, axis=0)[1:]
    worst = combine(each.certificate for each in solutions)
    certificate = Certificate(
        float(losses[-1]), worst.gap, True, len(losses), "stochastic dual descent"
    )
    coef = np.array([each.coef for each in solutions])
    solution = Solution(coef, np.array([each.intercept for each in solutions]), certificate)
    return solution, DescentHistory(losses, np.full(len(losses), step)), worst.iterations
