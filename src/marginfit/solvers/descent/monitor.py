"""Judging each epoch: whether to stop, and which models to keep."""

import numpy as np

from marginfit.core.design import Design
from marginfit.core.memory import require_memory
from marginfit.core.types import Array
from marginfit.solvers.descent.problem import (
    DescentHistory,
    Plan,
    Problem,
    divergence,
    mean_losses,
)

# Progress below this share of the starting objective is no progress.
_FLOOR = 1e-8
# An epoch this many times worse than the start has diverged; so has a result worse by less.
_WILD, _WORSE = 1e6, 10.0


class Progress:
    """The best value of each model so far, and the epochs since it last fell by `tol`."""

    def __init__(self, tol: float, floor: Array | None) -> None:
        """With a `floor` under the values, `tol` is relative to them."""
        self.tol, self.floor = tol, floor
        self.best: Array = np.array(np.inf)
        self.stale: Array = np.array(0)

    def update(self, values: Array) -> Array:
        """Take in an epoch's values, and tell which are the best yet."""
        needed = self.tol if self.floor is None else self.tol * np.maximum(values, self.floor)
        self.stale = np.where(values + needed < self.best, 0, self.stale + 1)
        is_best = values < self.best
        self.best = np.fmin(self.best, values)
        return is_best


class Monitor:
    """Stops each model after `patience` epochs without progress, and writes the history.

    The automatic schedule and early stopping keep each model's best epoch; others keep the last.
    """

    def __init__(
        self,
        designs: tuple[Design, Design | None],
        problem: Problem,
        plan: Plan,
        start: tuple[Array, Array],
        reference: Array,
        tol: float,
    ) -> None:
        """`reference` is the start's objective or, for a named schedule, at least that of zero."""
        (self.design, self.held_out), self.problem, self.plan = designs, problem, plan
        self.coef, self.intercept = start[0].copy(), start[1].copy()
        self.reference, self.objective = reference, reference.copy()
        self.active = np.ones(problem.n_models, bool)
        self.training = Progress(tol, _FLOOR * reference if plan.is_auto else None)
        self.judge = self.training if self.held_out is None else Progress(tol, _FLOOR * reference)
        if plan.is_auto:  # The start is a candidate too.
            self.training.update(reference)
        self._latest = np.zeros((2, problem.n_models))
        self._epochs: list[tuple[float, float, float]] = []
        self._path: list[tuple[Array, Array]] = []
        self.record(*start)

    def objectives(self, coef: Array, intercept: Array) -> Array:
        """The exact objective of the active models; the last known one of the others."""
        values = self._latest[0].copy()
        values[self.active] = self._losses(self.design, coef, intercept)
        return values + np.where(self.active, self.problem.penalty(coef), 0.0)

    def _losses(self, design: Design, coef: Array, intercept: Array) -> Array:
        active, problem = self.active, self.problem
        return mean_losses(
            design, problem.loss, coef[active], intercept[active], problem.positives[active]
        )

    def record(self, coef: Array, intercept: Array) -> None:
        """Add a point to the path, if that is wanted."""
        if self.plan.record_path:
            if len(self._path) % 1024 == 1:
                size = (len(self._path) + 2048) * coef.nbytes
                require_memory(size, "The path of the coefficients", "Set record_path=False.")
            self._path.append((coef.copy(), intercept.copy()))

    def end_epoch(self, coef: Array, intercept: Array, objective: Array, steps: Array) -> Array:
        """Judge an epoch, and return which models made no progress on the training rows."""
        active, plan = self.active, self.plan
        self._latest[0, active] = objective[active]
        kept = self.training.update(objective)
        if self.held_out is not None:
            self._latest[1, active] = self._losses(self.held_out, coef, intercept)
            kept = self.judge.update(self._latest[1])
        elif not plan.is_auto:
            kept = active
        kept = kept & active
        self.coef[kept], self.intercept[kept] = coef[kept], intercept[kept]
        self.objective[kept] = objective[kept]
        loss, held_out = self._latest.sum(axis=1)
        self._epochs.append((loss, steps[active].max(), held_out))
        if not plan.is_auto:
            self.require_bounded(objective, _WILD)
        return self.training.stale > 0

    def stop_stalled(self, steps: Array) -> Array:
        """Stop the models that have run out of patience; return the factor for each step size."""
        stalled = (self.judge.stale >= self.plan.patience) & (self.plan.tol is not None)
        retried = stalled & (steps > 1e-6) & (self.plan.schedule == "adaptive")
        self.judge.stale[retried] = 0
        self.active &= ~stalled | retried
        return np.where(retried, 0.2, 1.0)

    def require_bounded(self, objective: Array, factor: float = _WORSE) -> None:
        """Raise if a model has blown up."""
        if has_blown_up(self.problem, objective, factor * self.reference):
            raise divergence(self.design, self.problem, self.plan, self.history())

    def history(self) -> DescentHistory:
        loss, step_size, held_out = np.array(self._epochs).T.copy()
        path = map(np.array, zip(*self._path, strict=True))
        return DescentHistory(loss, step_size, None if self.held_out is None else held_out, *path)


def has_blown_up(problem: Problem, objective: Array, limit: Array | float) -> bool:
    """Whether an objective is not finite or, where that shows a useless model, beyond `limit`.

    Steps on a margin loss of bounded slope cannot diverge, and too long a w still classifies.
    """
    if problem.first_positive >= 0 and problem.loss.cap < np.inf:
        limit = np.inf
    return not (np.isfinite(objective) & (objective <= limit)).all()
