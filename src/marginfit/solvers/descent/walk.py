"""The iterates of all models, and a pass of stochastic steps over a batch of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import Any

import numpy as np

from marginfit.core.gram import aligned_zeros
from marginfit.core.threads import map_tasks, split_range, thread_count
from marginfit.core.types import Array
from marginfit.solvers.descent import steps
from marginfit.solvers.descent.basis import Basis
from marginfit.solvers.descent.feed import Feed, dense_width
from marginfit.solvers.descent.problem import Plan, Problem
from marginfit.solvers.descent.rows import row_order

# The values that one call of the kernel handles, so that Ctrl-C lands.
_CALL_VALUES = 2**26
_THREAD_VALUES = 2**19
# A row's fixed cost, in values.
_ROW_VALUES = 64
_NONE = np.empty(0)


@dataclass(eq=False)
class Walk:
    """The state that `steps.take_steps` advances; unless a basis rotates, in the user's units."""

    cells: Array  # One row for each model, with its four vectors.
    layout: tuple[int, int]  # How far apart the vectors, and the columns, lie in that row.
    n_columns: int
    scalars: Array
    basis: Basis | None
    average_from: float
    steps_taken: int = 0

    @classmethod
    def start(
        cls,
        coef: Array,
        intercept: Array,
        basis: Basis | None,
        average_from: float,
        by_column: bool = False,
    ) -> "Walk":
        """`by_column` gives each column one cache line, which suits sparse rows and only those."""
        n_models, n_columns = coef.shape
        layout = (1, 4) if by_column else (dense_width(n_columns), 1)
        cells = aligned_zeros(n_models, 4 * dense_width(n_columns))
        scalars = np.zeros((n_models, steps.N_SCALARS))
        walk = cls(cells, layout, n_columns, scalars, basis, average_from)
        walk._set(slice(None), coef, intercept)
        return walk

    @property
    def vectors(self) -> Array:
        """A view of the cells, of shape (models, 4, columns)."""
        if self.layout[1] == 1:
            return self.cells.reshape(len(self.cells), 4, -1)[:, :, : self.n_columns]
        return self.cells.reshape(len(self.cells), -1, 4)[:, : self.n_columns].swapaxes(1, 2)

    def _set(self, chosen: slice | int, coef: Array, intercept: Array) -> None:
        vectors, scalars, basis = self.vectors[chosen], self.scalars[chosen], self.basis
        vectors[..., steps.SUM, :] = coef if basis is None else basis.turned(coef)
        vectors[..., steps.KEEP :, :] = scalars[..., steps.SCALE] = scalars[..., steps.STEP] = 1.0
        scalars[..., steps.INTERCEPT] = intercept + (0 if basis is None else coef @ basis.centre)

    def restart(self, k: int, coef: Array, intercept: Array) -> None:
        """Put a model back, whatever has become of it."""
        self.cells[k] = self.scalars[k] = 0.0
        self._set(k, coef[k], intercept[k])

    def models(self, averaged: bool = True) -> tuple[Array, Array]:
        """The coefficients and intercepts in the user's units."""
        basis, coef = self.basis, np.empty((len(self.cells), self.n_columns))
        state = self.cells, self.layout, self.scalars, averaged
        if basis is None or basis.rotation is None:
            return coef, steps.read_models(*state, _NONE if basis is None else basis.centre, coef)
        intercept = steps.read_models(*state, _NONE, coef)
        coef = basis.coef(coef)
        return coef, intercept - coef @ basis.centre

    def set_steps(self, sizes: Array, problem: Problem, batch_size: int, memory: float) -> None:
        """Give each model of a walk with a basis its step size, and restart the averages.

        The L1 penalty remembers the gradients of at most `memory` steps of the new size: older
        ones would hold at zero a coefficient that has since become useful.
        """
        basis = self.basis
        assert basis is not None
        ridge = basis.ridge / (basis.presence * batch_size)
        gains = basis.scale**2 if basis.rotation is None else np.ones(self.n_columns)
        steps.retune(
            self.cells, self.layout, self.scalars, sizes, ridge, gains, memory * problem.l1
        )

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

    def resume_average(self, coef: Array, intercept: Array, mass: float) -> None:
        """After `set_steps`, let the average so far be the given models, with weight `mass`."""
        assert self.basis is not None
        sums, centred = self._state(coef, intercept, self.basis)
        self.vectors[:, steps.DEBT] = mass * (self.vectors[:, steps.SUM] - sums)
        self.scalars[:, steps.MASS] = self.scalars[:, steps.SCALE_TOTAL] = mass
        self.scalars[:, steps.SHRINK_TOTAL] = mass * self.scalars[:, steps.SHRINK]
        self.scalars[:, steps.INTERCEPT_TOTAL] = mass * centred

    def _state(self, coef: Array, intercept: Array, basis: Basis) -> tuple[Array, Array]:
        sums = basis.turned(coef)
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
        feed: Feed,
        problem: Problem,
        plan: Plan,
        models: Array,
        weight_unit: float,
        seed: int,
        passes: int = 1,
        after_step: Callable[[], None] | None = None,
    ) -> float:
        """Step `models` through the rows of positive weight. Returns the schedule's last size."""
        order = row_order(feed.batch, plan, seed + self.steps_taken, passes)
        size = plan.batch_size or len(order)
        work = len(models) * (feed.width + _ROW_VALUES)
        most_steps = 1 if after_step else max(1, _CALL_VALUES // (work * size))
        lanes = [models]
        if len(models) > 1 and work * min(most_steps * size, len(order)) > _THREAD_VALUES:
            lanes = [models[lane] for lane in split_range(len(models), thread_count())]
        fixed = self._arguments(problem, plan, weight_unit)

        def step(calls: list[tuple[Any, ...]], lane: Array) -> float:
            slopes = None if size == 1 else np.empty(size)
            return [steps.take_steps(*each, *(lane, *fixed, slopes)) for each in calls][-1]

        for ready, refills in feed.rounds(order, size, most_steps):
            calls = []
            for rows, piece in ready:
                sizes = plan.called_sizes(self.steps_taken, count := -(-len(piece) // size))
                calls.append((*rows, piece, sizes, float(self.steps_taken)))
                self.steps_taken += count
            done: list[Any] = map_tasks(
                call, [partial(step, calls, lane) for lane in lanes if calls] + refills
            )
            if after_step and calls:
                after_step()
        return done[0]

    def _arguments(self, problem: Problem, plan: Plan, weight_unit: float) -> tuple[Any, ...]:
        """The kernel's arguments from `vectors` to `schedule`."""
        basis, loss = self.basis, problem.loss
        if plan.schedule == "pa2":
            loss = loss._replace(softness=0.5, cap=np.inf)
        settings = (
            problem.l2 if basis is None else 0.0,
            problem.l1,
            weight_unit,
            problem.fit_intercept / (1.0 if basis is None else basis.curvature),
            float(plan.schedule in ("auto", "pa1", "pa2")),
            float(basis is not None),
            self.average_from,
        )
        state = self.cells, self.layout, self.scalars
        return *state, problem.first_positive, tuple(loss), settings, plan.formula
