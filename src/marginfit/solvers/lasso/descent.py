"""Supports too large to factorise: coordinate descent, with conjugate gradients between sweeps.

Sweeps choose the free coefficients and their signs. Conjugate gradients then solve on those from
products with the columns alone, and the step is projected back onto the signs and bounds. A
point is finished when the duality gap is within `tol`.
"""

import numpy as np

from marginfit.core.threads import checkpoint
from marginfit.core.types import Array
from marginfit.solvers.lasso.active_set import Stopping
from marginfit.solvers.lasso.columns import ColumnSet
from marginfit.solvers.lasso.penalty import (
    EPSILON,
    L1,
    L2,
    LOWER,
    ROUNDING,
    UPPER,
    duality_gap,
)

_SWEEPS = 4
_CALL_COST = 50_000  # Python's share of one product, in multiply-adds.
_MOST_STEPS = 200
_MOST_IDLE_ROUNDS = 50
_MOST_HALVINGS = 12


class Descent:
    """A solver on a set of columns, with the interface of `ActiveSet`.

    Given a finite `budget` of multiply-adds, it gives up and sets `exhausted` when that is spent,
    or when it stalls.
    """

    def __init__(
        self, columns: ColumnSet, norm: Array, target: Array, terms: Array, budget: float = np.inf
    ) -> None:
        self.columns, self.norm, self.target, self.terms = columns, norm, target, terms
        self.w = np.zeros(len(norm))
        self.budget, self.exhausted = budget, False
        self.work = 0
        self._cost = columns.cost + _CALL_COST

    def solve(self, alphas: Array, stopping: Stopping) -> tuple[Array, Array]:
        """The coefficients and the records for each alpha, starting from `w`."""
        coefs, records = np.empty((len(alphas), len(self.w))), np.zeros((len(alphas), 5))
        for point, alpha in enumerate(alphas):
            if not self.exhausted:
                records[point] = self._solve_one(alpha, stopping)
            coefs[point] = self.w
        return coefs, records

    def _solve_one(self, alpha: float, stopping: Stopping) -> tuple[float, ...]:
        w, norm, terms = self.w, self.norm, self.terms
        rounds = idle = 0
        best_objective = best_gap = np.inf
        while True:
            rounds += 1
            residual = self.target - self.columns.times(w)
            for _ in range(_SWEEPS):
                checkpoint()
                self.columns.sweep(norm, terms, alpha, w, residual)
            residual = self.target - self.columns.times(w)
            pull = self.columns.pulls(residual)
            self.work += (3 + 2 * _SWEEPS) * self._cost
            reach = float(np.sqrt(self.target @ self.target) + norm @ np.abs(w))
            squares = float(residual @ residual)
            objective, gap, _ = duality_gap(w, pull, squares, terms, alpha, norm, ROUNDING * reach)
            noise = EPSILON * reach * np.sqrt(squares)
            idle = 0 if objective < best_objective - noise or gap < 0.9 * best_gap else idle + 1
            best_objective, best_gap = min(objective, best_objective), min(gap, best_gap)
            # Half of tol leaves room for the allowance for rounding.
            done = gap <= 0.5 * stopping.tol * objective or rounds >= stopping.max_rounds
            stalled = idle >= _MOST_IDLE_ROUNDS
            self.exhausted = not done and self.budget < (np.inf if stalled else self.work)
            if done or stalled or self.exhausted:
                return objective, gap, noise, rounds, idle
            self._newton_step(alpha, pull)

    def _newton_step(self, alpha: float, pull: Array) -> None:
        terms = self.terms
        inside = (terms[LOWER] < self.w) & (self.w < terms[UPPER])
        free = np.flatnonzero(inside & ((self.w != 0) | (alpha * terms[L1] == 0)))
        if len(free) == 0:
            return
        columns = self.columns if len(free) == len(self.w) else self.columns.take(free)
        w, l1, l2 = self.w[free], alpha * terms[L1, free], alpha * terms[L2, free]
        low = np.where((w > 0) & (l1 > 0), 0.0, terms[LOWER, free]) - w
        high = np.where((w < 0) & (l1 > 0), 0.0, terms[UPPER, free]) - w
        slope = pull[free] - l1 * np.sign(w) - l2 * w
        diagonal = self.norm[free] ** 2 + l2
        if len(free) > 2 * len(self.target) and l2.all():
            diagonal = l2  # Most eigenvalues then coincide.

        def gain_of(step: Array) -> float:
            fitted = columns.times(step)
            return float(step @ (slope - 0.5 * l2 * step) - 0.5 * (fitted @ fitted))

        step = self._conjugate_gradients(columns, l2, diagonal, slope, low, high)
        for _ in range(_MOST_HALVINGS):
            projected = np.clip(step, low, high)
            self.work += self._cost
            if gain_of(projected) > 0:
                self.w[free] = np.clip(w + projected, terms[LOWER, free], terms[UPPER, free])
                break
            step *= 0.4

    def _conjugate_gradients(
        self, columns: ColumnSet, l2: Array, diagonal: Array, slope: Array, low: Array, high: Array
    ) -> Array:
        """Approach the Newton step, but less closely once it has left the signs or bounds."""
        step, rest = np.zeros(len(slope)), slope.copy()
        direction = rest / diagonal
        first = size = float(rest @ direction)
        for count in range(1, _MOST_STEPS):
            checkpoint()
            image = columns.pulls(columns.times(direction)) + l2 * direction
            self.work += 2 * self._cost
            if not (curvature := float(direction @ image)) > 0:
                break
            step += size / curvature * direction
            rest -= size / curvature * image
            scaled = rest / diagonal
            size, previous = float(rest @ scaled), size
            if size < 1e-8 * first:
                break
            if count % 5 == 0:
                outside = np.count_nonzero((step < low) | (step > high))
                if outside and (size < 1e-2 * first or outside * count > 0.1 * len(step)):
                    break
            direction = scaled + size / previous * direction
        return step
