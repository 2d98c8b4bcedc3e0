"""Kernel machines whose features are explicit, through the linear solvers."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from marginfit.core.certificate import combine
from marginfit.core.design import ArrayDesign, Block, Design, MappedDesign
from marginfit.core.kernel_gram import CalledGram
from marginfit.core.memory import require_memory
from marginfit.core.nystroem import NystroemMap
from marginfit.core.products import linear_predictions
from marginfit.core.types import Array, Matrix
from marginfit.solvers.kernel.dual import Problem, Stopping, solve_dual
from marginfit.solvers.kernel.machine import Machine, Task, Trainer, class_pairs
from marginfit.solvers.linear_svm import solve_linear_svm
from marginfit.solvers.margin_problem import MarginProblem, MarginSolution

_MOST_ITERATIONS = 20
# Pair steps crawl through overlapping classes as C‖x‖² grows. They are used up to the first value
# on few rows, and up to the second where each pair is wide, or the pairs are many and small.
_MILD, _BEARABLE = 1e3, 1e6
_FEW_ROWS, _MANY_CLASSES = 384, 4
# Up to these many rows in a wide pair, its kernel matrix costs less than the linear solvers.
_WIDE_DENSE_ROWS, _WIDE_SPARSE_ROWS = 4000, 1200


def suits_dual(X: Matrix, n_classes: int, C: float) -> bool:
    """Whether the dual solver is likely to beat the linear ones on a linear kernel."""
    is_dense, rows = isinstance(X, np.ndarray), 2 * X.shape[0] / n_classes
    few = rows <= _FEW_ROWS
    wide = rows <= min(2 * X.shape[1], _WIDE_DENSE_ROWS if is_dense else _WIDE_SPARSE_ROWS)
    if not (few or wide):
        return False
    limit = _BEARABLE if wide or n_classes >= _MANY_CLASSES else _MILD
    return C * float(row_norms(X, squared=True).max()) <= limit


class LinearTrainer(Trainer):
    """Trains on the rows of X. Without `with_dual`, machines have `weights` but no `coef`."""

    def __init__(self, X: Matrix, with_dual: bool) -> None:
        self.X, self.with_dual = X, with_dual

    def solve(
        self, task: Task, C: float, stopping: Stopping, start: Machine | None = None
    ) -> Machine:
        coef = np.zeros((task.n_classes - 1, len(task.rows) if self.with_dual else 0))
        job = f"The slopes of {task.n_problems:,} pairs of classes"
        require_memory(16 * task.n_problems * self.X.shape[1], job, "Use LinearSVC.")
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
                start=start.state[index] if start is not None and start.task is task else None,
                with_dual=self.with_dual,
                advance=stopping.advance,
            )
            if self.with_dual:
                bounds = task.bounds(C, places, target)
                dual = Problem(_LinearGram(X), np.arange(len(y)), target, *bounds, task.epsilon)
                solution = _reconcile(solution, X, dual, stopping)
                coef[lines[solution.support], places[solution.support]] = solution.dual_coef
            return solution

        solutions = task.map_problems(solve, range(task.n_problems))
        return _machine(task, C, coef, solutions, stopping.tol)

    def scores(self, machine: Machine, rows: Array) -> Array:
        assert machine.weights is not None
        return linear_predictions(self.X[rows], machine.weights, machine.intercepts)


class _LinearGram(CalledGram):
    """X Xᵀ, whose products take two passes over X however many columns they have."""

    cost = 0.0

    def __init__(self, X: Matrix) -> None:
        super().__init__(
            lambda a, b: safe_sparse_dot(_rows(X, a), _rows(X, b).T, dense_output=True)
        )
        self.X = X

    def product(self, rows: Array, columns: Array, coef: Array, dtype: Any = np.float64) -> Array:
        few = 4 * len(rows) < self.X.shape[0]
        weights = coef @ _rows(self.X, columns)
        scores = linear_predictions(self.X[rows] if few else self.X, weights, 0.0)
        return scores if few else scores[rows]


def _rows(X: Matrix, rows: Array) -> Matrix:
    return X[rows].astype(np.float64, copy=False)


def _reconcile(
    solution: MarginSolution, X: Matrix, dual: Problem, stopping: Stopping
) -> MarginSolution:
    """Finish in the dual, so that w = Σβx holds for the certified model, as for other kernels.

    A linear solver's w and β are each nearly optimal, but differ by the root of the gap. They are
    left so where the columns are too large for Σβx to be accurate.
    """
    coef = np.zeros(len(dual.rows))
    coef[solution.support] = solution.dual_coef
    values = X if isinstance(X, np.ndarray) else X.data
    largest = float(max(values.max(initial=0), -values.min(initial=0)))
    reliable = solution.certificate.gap is not None and solution.certificate.gap < 1e-3
    if not (reliable and largest**2 * np.abs(coef).max() < 1e9 and stopping.max_iter is None):
        return solution
    fit = solve_dual(dual, Stopping(stopping.tol, _MOST_ITERATIONS), dual.start_at(coef, True))
    if not fit.certificate.converged:
        return solution
    support, first = np.flatnonzero(fit.coef), solution.certificate
    iterations = first.iterations + fit.certificate.iterations
    return solution._replace(
        coef=fit.coef[support] @ _rows(X, support),
        intercept=fit.intercept,
        certificate=replace(fit.certificate, solver=first.solver, iterations=iterations),
        support=support,
        dual_coef=fit.coef[support],
    )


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
    return _machine(None, problem.C, np.empty((n_classes - 1, 0)), solutions, stopping.tol)


def _keep_pair(positive: int, negative: int, block: Block) -> Block:
    member = (block.y[:, 0] == positive) | (block.y[:, 0] == negative)
    return block._replace(weight=member * (1.0 if block.weight is None else block.weight))


def _machine(
    task: Task | None, C: float, coef: Array, solutions: list[MarginSolution], tol: float
) -> Machine:
    weights = np.array([solution.coef for solution in solutions])
    certificate = combine(solution.certificate for solution in solutions)
    if certificate.gap is not None and certificate.gap <= tol:
        certificate = replace(certificate, converged=True)
    return Machine(
        task,
        C,
        coef,
        np.array([solution.intercept for solution in solutions]),
        np.einsum("ij,ij->i", weights, weights),
        np.array([max(1, solution.certificate.iterations) for solution in solutions], np.int32),
        certificate,
        weights,
        solutions,
    )
