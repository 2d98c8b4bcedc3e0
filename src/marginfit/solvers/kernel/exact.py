"""Exact kernel machines: the dual solver, applied to each problem of a task."""

import math
from typing import NamedTuple

import numpy as np

from marginfit.core.certificate import Certificate
from marginfit.core.errors import InputError
from marginfit.core.kernel_cache import with_cache
from marginfit.core.kernel_gram import Gram
from marginfit.core.memory import require_memory
from marginfit.core.threads import map_tasks, split_range, thread_count, use_threads
from marginfit.core.types import Array
from marginfit.solvers.kernel.dual import SOLVER, Problem, Stopping, solve_dual
from marginfit.solvers.kernel.machine import Machine, Task, Trainer, pair_scores
from marginfit.solvers.kernel.residuals import Start
from marginfit.solvers.kernel.small import GAP, ITERATIONS, OBJECTIVE, solve_small_pairs

# With more problems than this, their tiles would take too much memory to keep for the next C.
_FEW_PROBLEMS = 6


class _State(NamedTuple):
    """For warm starts: residuals laid out as the coefficients are, NaN where unknown; and tiles."""

    residuals: Array
    tiles: dict[int, Array | None]


class ExactTrainer(Trainer):
    """Trains on a kernel matrix."""

    def __init__(self, gram: Gram, cache_bytes: float = 0.0) -> None:
        self.gram, self.cache_bytes = gram, cache_bytes

    def solve(
        self, task: Task, C: float, stopping: Stopping, start: Machine | None = None
    ) -> Machine:
        if math.isinf(C) and not self.gram.definite:
            raise InputError("An indefinite kernel has no margin to maximise. Use a finite C.")
        require_memory(
            24 * (task.n_classes - 1) * len(task.rows) + 200 * task.n_problems,
            f"One against one on {task.n_classes:,} classes",
            "If y is a quantity, use SVR; otherwise use LinearSVC, or merge classes.",
        )
        with use_threads(None if self.gram.thread_safe else 1):
            return self._solve(task, C, stopping, start)

    def _solve(self, task: Task, C: float, stopping: Stopping, start: Machine | None) -> Machine:
        shape = (task.n_classes - 1, len(task.rows))
        coef, state = np.zeros(shape), _State(np.full(shape, np.nan), {})
        outcomes = np.zeros((task.n_problems, 5))
        if task.starts is not None and math.isfinite(C) and stopping.max_iter is None:
            solve_small_pairs(self.gram, task, C, stopping.tol, coef, outcomes)

        cache_bytes = self.cache_bytes / min(task.n_problems, thread_count())

        def solve(index: int) -> bool:
            lines, places, target = task.problem(index)
            rows = task.rows[places]
            gram = with_cache(self.gram, rows, cache_bytes)
            problem = Problem(gram, rows, target, *task.bounds(C, places, target), task.epsilon)
            begun = None
            if coef[lines, places].any():  # Pair steps were too slow for a small problem.
                begun = problem.start_at(coef[lines, places], settled=True)
            elif start is not None:
                begun = _warm_start(problem, C, start, index)
            fit = solve_dual(problem, stopping, begun)
            coef[lines, places], state.residuals[lines, places] = fit.coef, fit.residual
            state.tiles[index] = fit.tile if task.n_problems <= _FEW_PROBLEMS else None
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
        return Machine(
            task, C, coef, intercepts, squared_norms, iterations, certificate, None, state
        )

    def scores(self, machine: Machine, rows: Array) -> Array:
        task = machine.task
        assert task is not None
        used = np.asarray(machine.coef.any(axis=0))
        support, coef = task.rows[used], np.ascontiguousarray(machine.coef[:, used])
        if len(coef) == 1:
            return self.gram.product(rows, support, coef[0])[:, None] + machine.intercepts
        starts = task.subset(used).starts
        assert starts is not None
        pieces = split_range(len(rows), 1 + len(rows) // min(256, 1 + 2**20 // task.n_problems))
        with use_threads(None if self.gram.thread_safe else 1):
            parts = map_tasks(
                lambda piece: pair_scores(self.gram.tile(rows[piece], support), coef, starts),
                pieces,
            )
        return np.concatenate(parts) + machine.intercepts


def _warm_start(problem: Problem, C: float, machine: Machine, index: int) -> Start | None:
    """A feasible point near the machine's solution of its problem `index`."""
    assert machine.task is not None
    lines, places, target = machine.task.problem(index)
    rows, weight = machine.task.rows[places], machine.task.weight[places]
    old, residual = machine.coef[lines, places], machine.state.residuals[lines, places]
    if C != machine.C:
        # Multipliers at their bounds grow with C. Free ones grow only as far as it pays.
        factor = C / machine.C
        linear = old @ target - problem.epsilon * np.abs(old).sum()
        quadratic = old @ (target - residual)
        bounded = np.abs(old) == machine.C * weight
        if np.count_nonzero(bounded) < 0.6 * np.count_nonzero(old) or math.isinf(C):
            factor = min(factor, linear / quadratic if quadratic > 0 else 1.0)
        old = factor * old
        if factor == C / machine.C:  # Rounding must not set them free.
            old[bounded] = np.copysign(C * weight, old)[bounded]
        residual = target - factor * (target - residual)

    kept = slice(None) if len(rows) == len(problem.rows) else np.isin(rows, problem.rows)
    coef = problem.feasible(old[kept])
    if np.isnan(residual[0]) or math.isinf(C) or not coef.any():
        return problem.start_at(coef)
    change = -old
    change[kept] += coef
    changed = np.flatnonzero(change)
    tile = machine.state.tiles[index] if len(rows) == len(coef) else None
    return Start(coef, residual[kept], rows[changed], change[changed], tile)
