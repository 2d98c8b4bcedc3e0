"""The iterates of all models, and a pass of stochastic steps over a batch of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from marginfit.core.design import ArrayDesign
from marginfit.core.memory import require_memory
from marginfit.core.threads import checkpoint, map_tasks, split_range, thread_count
from marginfit.core.types import Array, Matrix
from marginfit.solvers.descent import steps
from marginfit.solvers.descent.basis import Basis
from marginfit.solvers.descent.problem import Plan, Problem, frozen

# The values that one call of the kernel handles, so that Ctrl-C lands.
_CALL_VALUES = 2**24
_ROTATED_VALUES = 2**17
_THREAD_VALUES = 2**18
_AS_GIVEN = np.empty(0), np.empty(0), np.empty(0, np.int32), np.empty(0, np.uint32)


@dataclass(eq=False)
class Walk:
    """The state that `steps.take_steps` advances; without a basis, in the user's units."""

    vectors: Array
    scalars: Array
    basis: Basis | None
    average_from: float
    steps_taken: int = 0

    @classmethod
    def start(
        cls, coef: Array, intercept: Array, basis: Basis | None, average_from: float
    ) -> "Walk":
        require_memory(
            80 * coef.size, f"A model of {coef.size:,} coefficients", "Use fewer columns."
        )
        vectors = np.zeros((len(coef), 4, coef.shape[1]))
        scalars = np.zeros((len(coef), steps.N_SCALARS))
        vectors[:, steps.KEEP] = vectors[:, steps.RATE] = 1.0
        scalars[:, steps.SCALE] = scalars[:, steps.STEP] = 1.0
        vectors[:, steps.SUM] = coef if basis is None else basis.coordinates(coef)
        scalars[:, steps.INTERCEPT] = (
            intercept if basis is None else intercept + coef @ basis.centre
        )
        return cls(vectors, scalars, basis, average_from)

    def models(self, averaged: bool = True) -> tuple[Array, Array]:
        """The coefficients and intercepts in the user's units."""
        coef, intercept = steps.read_models(self.vectors, self.scalars, averaged)
        if self.basis is not None:
            coef = self.basis.coef(coef)
            intercept -= coef @ self.basis.centre
        return coef, intercept

    def set_steps(self, sizes: Array, problem: Problem, batch_size: int, memory: float) -> None:
        """Give each model of a walk with a basis its step size, and restart the averages.

        The L1 penalty remembers the gradients of at most `memory` steps of the new size: older
        ones would hold at zero a coefficient that has since become useful.
        """
        assert self.basis is not None
        vectors, scalars = self.vectors, self.scalars
        if problem.l2:
            ridge = self.basis.ridge / self.basis.presence
            vectors[:, steps.KEEP] = 1 / (1 + np.outer(sizes / batch_size, ridge))
        if problem.l1:
            before, held = self._limits(), self._held()
            scalars[:, steps.SHRINK] = np.minimum(
                scalars[:, steps.SHRINK], memory * sizes * problem.l1
            )
            vectors[:, steps.RATE] = self.basis.scale * vectors[:, steps.KEEP]
            vectors[:, steps.SUM] -= held
            vectors[:, steps.SUM] += (
                np.divide(held, before, held, where=before > 0) * self._limits()
            )
        scalars[:, steps.STEP] = sizes
        scalars[:, steps.MASS :] = vectors[:, steps.DEBT] = 0.0

    def _limits(self) -> Array:
        return self.vectors[:, steps.RATE] * self.scalars[:, steps.SHRINK, None]

    def _held(self) -> Array:
        """The part of each sum of gradients that the L1 penalty cancels."""
        limits = self._limits()
        return self.vectors[:, steps.SUM].clip(-limits, limits)

    def place(self, coef: Array, intercept: Array, basis: Basis) -> None:
        """Move a walk with a basis to the given models, in a basis that may be new."""
        self.vectors[:, steps.SUM], self.scalars[:, steps.INTERCEPT] = self._state(
            coef, intercept, basis
        )
        self.basis = basis

    def restart(self, chosen: Array, coef: Array, intercept: Array) -> None:
        """Put the chosen models back, whatever has become of them."""
        fresh = Walk.start(coef[chosen], intercept[chosen], self.basis, self.average_from)
        self.vectors[chosen], self.scalars[chosen] = fresh.vectors, fresh.scalars

    def resume_average(self, coef: Array, intercept: Array, mass: float) -> None:
        """After `set_steps`, let the average so far be the given models, with weight `mass`."""
        assert self.basis is not None
        sums, centred = self._state(coef, intercept, self.basis)
        self.vectors[:, steps.DEBT] = mass * (self.vectors[:, steps.SUM] - sums)
        self.scalars[:, steps.MASS] = self.scalars[:, steps.SCALE_TOTAL] = mass
        self.scalars[:, steps.SHRINK_TOTAL] = mass * self.scalars[:, steps.SHRINK]
        self.scalars[:, steps.INTERCEPT_TOTAL] = mass * centred

    def _state(self, coef: Array, intercept: Array, basis: Basis) -> tuple[Array, Array]:
        sums = basis.coordinates(coef)
        sums = np.where(sums == 0, self._held(), sums + np.copysign(self._limits(), sums))
        return sums, intercept + coef @ basis.centre

    def jump(self, coef: Array, intercept: Array) -> None:
        """Take one step, computed elsewhere, of a walk without a basis."""
        vectors, scalars = self.vectors, self.scalars
        vectors[:, steps.DEBT] += scalars[:, steps.SCALE_TOTAL, None] * (
            coef - vectors[:, steps.SUM]
        )
        vectors[:, steps.SUM], scalars[:, steps.INTERCEPT] = coef, intercept
        self.steps_taken += 1
        if self.steps_taken >= self.average_from:
            scalars[:, [steps.MASS, steps.SCALE_TOTAL]] += 1
            scalars[:, steps.INTERCEPT_TOTAL] += intercept

    def sweep(
        self,
        batch: ArrayDesign,
        problem: Problem,
        plan: Plan,
        models: Array,
        weight_unit: float,
        seed: int,
        passes: int = 1,
        after_step: Callable[[], None] | None = None,
    ) -> float:
        """Step `models` through the rows of positive weight. Returns the schedule's last size."""
        order = _row_order(batch, plan, seed + self.steps_taken, passes)
        X, y, weight = batch.by_rows, frozen(batch.y), frozen(batch.weight)
        size = plan.batch_size or len(order)
        is_rotated = self.basis is not None and self.basis.rotation is not None
        width = 1 + (batch.n_columns if is_rotated else X.size // batch.n_rows)
        work = len(models) * width
        most_steps = (
            _ROTATED_VALUES // width if is_rotated else _CALL_VALUES // (work + 32)
        ) // size
        most_rows = size * (1 if after_step else max(1, most_steps))
        lanes = [models]
        if len(models) > 1 and work * min(most_rows, len(order)) > _THREAD_VALUES:
            lanes = [models[lane] for lane in split_range(len(models), thread_count())]
        call = None if is_rotated else self._kernel_call(X, problem, plan, size, weight_unit)
        for start in range(0, len(order), most_rows):
            checkpoint()
            rows = order[start : start + most_rows]
            sizes = plan.step_sizes(self.steps_taken, -(-len(rows) // size))
            if call is not None:
                task = partial(call, y, weight, rows, sizes)
            else:
                rotated = self._kernel_call(self._rotate(X, rows), problem, plan, size, weight_unit)
                weights = frozen(weight[rows]) if len(weight) else weight
                task = partial(rotated, frozen(y[rows]), weights, np.arange(len(rows)), sizes)
            map_tasks(task, lanes)
            self.steps_taken += len(sizes)
            if after_step:
                after_step()
        return float(sizes[-1])

    def _rotate(self, X: Matrix, rows: Array) -> Array:
        assert self.basis is not None
        taken = X.take(rows, axis=0) if isinstance(X, np.ndarray) else X[rows].toarray()
        return (taken - self.basis.centre) @ self.basis.rotation

    def _kernel_call(
        self, X: Matrix, problem: Problem, plan: Plan, size: int, weight_unit: float
    ) -> Callable[..., None]:
        """`steps.take_steps` on X, lacking only the rows, the step sizes and the models."""
        basis, loss = self.basis, problem.loss
        scaling: tuple[Array, ...] = _AS_GIVEN
        if basis is not None and basis.rotation is None:
            scaling = basis.centre, basis.scale, basis.slots, basis.centred
        stored: tuple[Any, ...]
        if isinstance(X, np.ndarray):
            stored, width = (frozen(X), None, None), X.shape[1]
        else:
            unsigned = f"u{X.indices.itemsize}"
            indptr = X.indptr.astype(X.indices.dtype, copy=False)
            stored = frozen(X.data), frozen(X.indices.view(unsigned)), frozen(indptr.view(unsigned))
            longest = min(X.shape[1], X.nnz) if size == 1 else int(np.diff(X.indptr).max())
            width = longest + len(scaling[3])
        require_memory(12 * size * width, f"A batch of {size:,} rows", "Lower batch_size.")
        if plan.schedule == "pa2":
            loss = loss._replace(softness=0.5, cap=np.inf)
        settings = (
            problem.l2 if basis is None else 0.0,
            problem.l1,
            weight_unit,
            problem.fit_intercept / (1.0 if basis is None else basis.curvature),
            float(plan.schedule in ("auto", "pa1", "pa2")),
            float(basis is not None),
        )

        def call(y: Array, weight: Array, rows: Array, sizes: Array, models: Array) -> None:
            arguments: tuple[Any, ...] = (
                *stored,
                y,
                weight,
                rows,
                sizes,
                *scaling,
                self.vectors,
                self.scalars,
                models,
                problem.first_positive,
                tuple(loss),
                (*settings, float(self.steps_taken), self.average_from),
                np.empty((size, width)),
                None if stored[1] is None else np.empty((size, width), np.uint32),
                np.empty(size, np.int64),
                np.empty(size),
            )
            steps.take_steps(*arguments)

        return call


def _row_order(batch: ArrayDesign, plan: Plan, seed: int, passes: int) -> Array:
    rows = None if batch.weight is None else np.flatnonzero(batch.weight)
    n_rows = batch.n_rows if rows is None else len(rows)
    if plan.shuffle or plan.replace:
        order = steps.draw_order(seed, n_rows, passes, plan.replace)
    else:
        order = np.tile(np.arange(n_rows), passes)
    return order if rows is None else rows[order]
