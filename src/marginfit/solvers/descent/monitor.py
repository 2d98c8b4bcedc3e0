"""Judging each epoch: whether to stop, and which models to keep."""

import math
from dataclasses import dataclass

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


@dataclass
class Progress:
    """One model's best value so far, and the epochs since it last fell by `tol`."""

    tol: float
    floor: float | None  # With a floor under the values, `tol` is relative to them.
    best: float = math.inf
    stale: int = 0

    def update(self, value: float) -> bool:
        """Take in an epoch's value, and tell whether it is the best yet."""
        needed = self.tol if self.floor is None else self.tol * max(value, self.floor)
        self.stale = 0 if value + needed < self.best else self.stale + 1
        if is_best := value < self.best:
            self.best = value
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
        self.reference, self.objective, self.tol = reference, reference.copy(), tol
        self.active = np.arange(problem.n_models)
        starts = reference.tolist()
        # Under the automatic schedule the start is a candidate too.
        self.training = self.judge = [
            Progress(tol, _FLOOR * value, value) if plan.is_auto else Progress(tol, None)
            for value in starts
        ]
        if self.held_out is not None:
            self.judge = [Progress(tol, _FLOOR * value) for value in starts]
        self._latest = [0.0] * len(starts), [0.0] * len(starts)
        self._epochs: list[tuple[float, float, float]] = []
        self._path: list[tuple[Array, Array]] = []
        self.record(*start)

    @property
    def is_active(self) -> Array:
        """For each model, whether it is among `active`, those that have not stopped."""
        return np.bincount(self.active, minlength=self.problem.n_models) > 0

    def losses(self, design: Design, coef: Array, intercept: Array) -> Array:
        """The exact mean loss of each active model, and zero for the others."""
        active, problem = self.active, self.problem
        if len(active) == len(coef):
            return mean_losses(design, problem.loss, coef, intercept, problem.positives)
        values = np.zeros(len(coef))
        values[active] = mean_losses(
            design, problem.loss, coef[active], intercept[active], problem.positives[active]
        )
        return values

    def record(self, coef: Array, intercept: Array) -> None:
        """Add a point to the path, if that is wanted."""
        if self.plan.record_path:
            if len(self._path) % 1024 == 1:
                size = (len(self._path) + 2048) * coef.nbytes
                require_memory(size, "The path of the coefficients", "Set record_path=False.")
            self._path.append((coef.copy(), intercept.copy()))

    def end_epoch(self, coef: Array, intercept: Array, objective: Array, steps: Array) -> None:
        """Judge an epoch of the active models."""
        (latest, held_out), is_auto, longest = self._latest, self.plan.is_auto, 0.0
        checked = None if self.held_out is None else self.losses(self.held_out, coef, intercept)
        for k in self.active.tolist():
            latest[k], longest = objective.item(k), max(longest, steps.item(k))
            is_kept = self.training[k].update(latest[k]) or not is_auto
            if checked is not None:
                held_out[k] = checked.item(k)
                is_kept = self.judge[k].update(held_out[k])
            if is_kept:
                self.coef[k], self.intercept[k] = coef[k], intercept[k]
                self.objective[k] = latest[k]
        self._epochs.append((sum(latest), longest, sum(held_out)))
        if not is_auto:
            self.require_bounded(objective, _WILD)

    def stop_stalled(self, steps: Array, factors: Array | None = None) -> None:
        """Stop the models that have run out of patience, or cut their "adaptive" step factors."""
        if self.plan.tol is None:
            return
        for k in self.active.tolist():
            if self.judge[k].stale < self.plan.patience:
                continue
            if factors is not None and self.plan.schedule == "adaptive" and steps[k] > 1e-6:
                self.judge[k].stale = 0
                factors[k] /= 5
            else:
                self.active = self.active[self.active != k]

    def require_bounded(self, objective: Array, factor: float = _WORSE) -> None:
        """Raise if a model has blown up."""
        pairs = zip(objective.tolist(), self.reference.tolist(), strict=True)
        if any(has_blown_up(self.problem, value, factor * start) for value, start in pairs):
            raise divergence(self.design, self.problem, self.plan, self.history())

    def history(self) -> DescentHistory:
        loss, step_size, held_out = np.array(self._epochs).T.copy()
        path = map(np.array, zip(*self._path, strict=True))
        return DescentHistory(loss, step_size, None if self.held_out is None else held_out, *path)


def has_blown_up(problem: Problem, objective: float, limit: float) -> bool:
    """Whether an objective is not finite or, where that shows a useless model, beyond `limit`.

    Steps on a margin loss of bounded slope cannot diverge, and too long a w still classifies.
    """
    cannot_diverge = problem.first_positive >= 0 and problem.loss.cap < math.inf
    return not (math.isfinite(objective) and (cannot_diverge or objective <= limit))
