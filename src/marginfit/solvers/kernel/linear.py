"""Kernel machines whose features are explicit, through the linear solvers."""

from dataclasses import replace
from functools import partial

import numpy as np

from marginfit.core.certificate import combine
from marginfit.core.design import ArrayDesign, Block, Design, MappedDesign
from marginfit.core.nystroem import NystroemMap
from marginfit.core.products import linear_predictions
from marginfit.core.types import Array, Matrix
from marginfit.solvers.kernel.dual import Stopping
from marginfit.solvers.kernel.machine import Machine, Task, Trainer, class_pairs
from marginfit.solvers.linear_svm import solve_linear_svm
from marginfit.solvers.margin_problem import MarginProblem, MarginSolution


class LinearTrainer(Trainer):
    """Trains on the rows of X. Without `with_dual`, machines have `weights` but no `coef`."""

    def __init__(self, X: Matrix, with_dual: bool) -> None:
        self.X, self.with_dual = X, with_dual

    def solve(
        self, task: Task, C: float, stopping: Stopping, start: Machine | None = None
    ) -> Machine:
        coef = np.zeros((task.n_classes - 1, len(task.rows) if self.with_dual else 0))
        problem = MarginProblem(C, None if task.starts is None else 1, task.epsilon)
        # The support, unlike the weights, is sharp only once the gap is far below `tol`.
        tol = stopping.tol / 100 if self.with_dual else stopping.tol

        def solve(index: int) -> MarginSolution:
            lines, places, target = task.problem(index)
            order = np.argsort(task.rows[places], kind="stable")
            lines, places, target = lines[order], places[order], target[order]
            X = self.X if len(places) == self.X.shape[0] else self.X[task.rows[places]]
            y, weight = target if task.starts is None else (target + 1) / 2, task.weight[places]
            design = ArrayDesign(X, y, None if (weight == 1).all() else weight)
            solution = solve_linear_svm(
                design,
                problem,
                tol=tol,
                max_iter=stopping.max_iter,
                start=None if start is None else start.state[index],
                with_dual=self.with_dual,
                advance=stopping.advance,
            )
            if self.with_dual:
                coef[lines[solution.support], places[solution.support]] = solution.dual_coef
            return solution

        return _machine(C, coef, task.map_problems(solve, range(task.n_problems)), stopping.tol)

    def carry_over(self, machine: Machine, solved: Task, task: Task) -> None:
        return None

    def scores(self, machine: Machine, task: Task, rows: Array) -> Array:
        assert machine.weights is not None
        return linear_predictions(self.X[rows], machine.weights, machine.intercepts)


def solve_in_passes(
    design: Design,
    features: NystroemMap,
    problem: MarginProblem,
    n_classes: int,
    stopping: Stopping,
) -> Machine:
    """The machine on a Nyström map that is computed anew in each pass over the rows."""
    solutions = []
    for positive, negative in zip(*class_pairs(n_classes), strict=True):
        pair = design
        if n_classes > 2:
            pair = MappedDesign(design, partial(_keep_pair, positive, negative), design.n_columns)
            problem = problem._replace(positive=int(positive))
        mapped = MappedDesign(pair, features, features.projection.shape[1])
        tol, max_iter, advance = stopping
        solutions.append(
            solve_linear_svm(mapped, problem, tol, max_iter, with_dual=False, advance=advance)
        )
    return _machine(problem.C, np.empty((n_classes - 1, 0)), solutions, stopping.tol)


def _keep_pair(positive: int, negative: int, block: Block) -> Block:
    member = (block.y[:, 0] == positive) | (block.y[:, 0] == negative)
    return block._replace(weight=member * (1.0 if block.weight is None else block.weight))


def _machine(C: float, coef: Array, solutions: list[MarginSolution], tol: float) -> Machine:
    weights = np.array([solution.coef for solution in solutions])
    certificate = combine(solution.certificate for solution in solutions)
    if certificate.gap is not None and certificate.gap <= tol:
        certificate = replace(certificate, converged=True)
    return Machine(
        C,
        coef,
        np.array([solution.intercept for solution in solutions]),
        np.einsum("ij,ij->i", weights, weights),
        np.array([max(1, solution.certificate.iterations) for solution in solutions], np.int32),
        certificate,
        weights,
        solutions,
    )
