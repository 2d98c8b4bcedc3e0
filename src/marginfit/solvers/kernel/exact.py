"""Exact kernel machines: the dual solver, applied to each problem of a task."""

import math

import numpy as np

from marginfit.core.certificate import Certificate
from marginfit.core.kernel_gram import Gram
from marginfit.core.threads import map_tasks, split_range, use_threads
from marginfit.core.types import Array
from marginfit.solvers.kernel.dual import SOLVER, Problem, Stopping, solve_dual
from marginfit.solvers.kernel.machine import Machine, Task, Trainer, pair_scores
from marginfit.solvers.kernel.small import GAP, ITERATIONS, OBJECTIVE, solve_small_pairs

TUNE = dict(warm="ray")


class ExactTrainer(Trainer):
    """Trains on a kernel matrix. A machine's `state` holds its residuals, NaN where unknown."""

    def __init__(self, gram: Gram) -> None:
        self.gram, self.thread_safe = gram, gram.thread_safe

    def solve(
        self, task: Task, C: float, stopping: Stopping, start: Machine | None = None
    ) -> Machine:
        with use_threads(None if self.thread_safe else 1):
            return self._solve(task, C, stopping, start)

    def _solve(self, task: Task, C: float, stopping: Stopping, start: Machine | None) -> Machine:
        shape = (task.n_classes - 1, len(task.rows))
        coef, residuals = np.zeros(shape), np.full(shape, np.nan)
        outcomes = np.zeros((task.n_problems, 5))
        if task.starts is not None and math.isfinite(C) and stopping.max_iter is None:
            solve_small_pairs(self.gram, task, C, stopping.tol, coef, outcomes)

        def solve(index: int) -> bool:
            lines, places, target = task.problem(index)
            bounds = C * task.weight[places]
            if task.starts is None:
                lower, upper = -bounds, bounds
            else:
                lower, upper = np.where(target < 0, -bounds, 0.0), np.where(target > 0, bounds, 0.0)
            problem = Problem(self.gram, task.rows[places], target, lower, upper, task.epsilon)
            begun, residual = coef[lines, places], None
            if start is not None and not begun.any():
                cells = start.coef[lines, places], start.state[lines, places]
                begun, residual = _warm_start(problem, *cells, C / start.C if start.C < C else 1)
            fit = solve_dual(problem, stopping, begun if begun.any() else None, residual)
            coef[lines, places], residuals[lines, places] = fit.coef, fit.residual
            report = fit.certificate
            iterations = max(1, report.iterations)
            outcomes[index] = (
                fit.intercept,
                fit.squared_norm,
                report.objective,
                report.gap,
                iterations,
            )
            return report.converged

        unsolved = np.flatnonzero(outcomes[:, ITERATIONS] == 0).tolist()
        converged = all(task.map_problems(solve, unsolved)) if unsolved else True
        intercepts, squared_norms = outcomes[:, 0].copy(), outcomes[:, 1].copy()
        iterations = outcomes[:, ITERATIONS].astype(np.int32)
        definite = self.gram.definite and not (squared_norms < -outcomes[:, OBJECTIVE] * 1e-6).any()
        certificate = Certificate(
            float(outcomes[:, OBJECTIVE].sum()),
            float(outcomes[:, GAP].max()) if definite else None,
            converged and definite,
            int(iterations.max()),
            SOLVER,
        )
        return Machine(C, coef, intercepts, squared_norms, iterations, certificate, None, residuals)

    def carry_over(self, machine: Machine, solved: Task, task: Task) -> Machine:
        places = np.full(max(solved.rows.max(), task.rows.max()) + 1, -1)
        places[solved.rows] = np.arange(len(solved.rows))
        places = places[task.rows]
        coef = np.where(places >= 0, machine.coef[:, places], 0.0)
        return machine._replace(coef=coef, state=np.full(coef.shape, np.nan))

    def scores(self, machine: Machine, task: Task, rows: Array) -> Array:
        used = machine.coef.any(axis=0)
        support, coef = task.rows[used], np.ascontiguousarray(machine.coef[:, used])
        if len(coef) == 1:
            return self.gram.product(rows, support, coef[0])[:, None] + machine.intercepts
        starts = task.subset(used).starts
        assert starts is not None
        pieces = split_range(len(rows), 1 + len(rows) // 256)
        with use_threads(None if self.thread_safe else 1):
            parts = map_tasks(
                lambda piece: pair_scores(self.gram.tile(rows[piece], support), coef, starts),
                pieces,
            )
        return np.concatenate(parts) + machine.intercepts


def _warm_start(
    problem: Problem, coef: Array, residual: Array, growth: float
) -> tuple[Array, Array | None]:
    """A feasible point, from the solution for other rows or for a C that was `growth` times less."""
    _, _, target, lower, upper, epsilon = problem
    if not np.isnan(residual[0]):
        linear = coef @ target - epsilon * np.abs(coef).sum()
        quadratic = coef @ (target - residual)
        best = linear / quadratic if quadratic > 0 else 1.0
        factor = {"ray": min(growth, max(best, 1.0)), "all": growth, "none": 1.0, "cold": 0.0}[
            TUNE["warm"]
        ]
        return np.clip(factor * coef, lower, upper), target - factor * (target - residual)
    coef = np.clip(coef, lower, upper)
    # Rows on the heavier side leave, one by one, until the sum is zero again.
    excess = coef.sum()
    heavy = np.flatnonzero(coef * excess > 0)
    sizes = np.abs(coef[heavy])
    coef[heavy] = np.sign(excess) * np.clip(np.cumsum(sizes) - abs(excess), 0, sizes)
    return coef, None
