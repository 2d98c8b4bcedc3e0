"""The outer level of the dual solver, which serves classification and regression alike.

It maximises  D(β) = tᵀβ − ε‖β‖₁ − ½βᵀKβ  subject to  Σβ = 0  and  lower ≤ β ≤ upper.
With f = Kβ + b, the primal value is

    P = ½βᵀKβ + Σ upper·max(0, t − f − ε) − Σ lower·max(0, f − t − ε).

A classifier has t = ±1, ε = 0 and one bound of each row at zero. The solver stops when, in
float64, P − D ≤ tol·P and the violation of the optimality conditions is at most 10·tol.

Each iteration optimises the few hundred worst rows within their tile of K, then updates the
residuals of the active rows by one product with the columns that changed.
"""

import math
from typing import NamedTuple

import numpy as np

from marginfit.core.certificate import Certificate, relative_gap
from marginfit.core.errors import InputError, NotSeparableError
from marginfit.core.kernel_gram import Gram
from marginfit.core.kernel_sweep import PANEL
from marginfit.core.progress import Advance, silent
from marginfit.core.separation import require_separable
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array
from marginfit.solvers.kernel.newton import newton_point
from marginfit.solvers.kernel.residuals import Residuals, Start
from marginfit.solvers.kernel.smo import Dual, assess, optimise_tile
from marginfit.solvers.kernel.working_set import choose_rows

SOLVER = "two-level SMO"
# Working sets have about the usual number of rows: fewer in a small problem, more if many are free.
_FEWEST_ROWS, _USUAL_ROWS, _MOST_ROWS = 128, 768, 2048
# The share of a working set that may be kept for the next, and the factor on its violation.
_KEPT, _REDUCTION = 0.4, 0.1
# A row is set aside once it is pressed against its bound by this share of the violation.
_CLEARANCE = 0.4
# Over-relaxation, for when the free rows take several working sets to visit.
_STRETCH = 1.4
_MOST_NEWTON_ROWS = 2500
_PATIENCE = 50
# A nearly singular problem moves so far that rows set aside become violators. They return once
# the violation has fallen to this share of its peak, before the others are polished in vain.
_RECALL = 2e-4
# A fit that rounding stops below this gap has converged, whatever `tol` asked for.
_ROUNDING_GAP = 1e-8


class Problem(NamedTuple):
    """The dual over `rows` of a kernel matrix. The vectors have an entry for each of them."""

    gram: Gram
    rows: Array
    target: Array
    lower: Array
    upper: Array
    epsilon: float = 0.0

    def start_at(self, coef: Array, settled: bool = False) -> Start | None:
        """A start from β alone, made feasible; None if that leaves nothing of it."""
        coef = self.feasible(coef)
        support = np.flatnonzero(coef)
        start = Start(coef, self.target, self.rows[support], coef[support], settled=settled)
        return start if len(support) else None

    def feasible(self, coef: Array) -> Array:
        """β within its bounds. Rows on the heavier side leave, one by one, until Σβ = 0."""
        coef = np.clip(coef, self.lower, self.upper)
        if abs(excess := coef.sum()) > 1e-13 * np.abs(coef).sum():
            heavy = np.flatnonzero(coef * excess > 0)
            bounded = (coef == self.lower) | (coef == self.upper)
            heavy = heavy[np.argsort(bounded[heavy], kind="stable")]
            sizes = np.abs(coef[heavy])
            coef[heavy] = np.sign(excess) * np.clip(np.cumsum(sizes) - abs(excess), 0, sizes)
        return coef


class Stopping(NamedTuple):
    """When to stop, and whom to tell of the progress."""

    tol: float = 1e-4
    max_iter: int | None = None
    advance: Advance = silent


class DualFit(NamedTuple):
    """β, b and ‖w‖². The rest is for a `Start`."""

    coef: Array
    intercept: float
    squared_norm: float
    certificate: Certificate
    residual: Array
    tile: Array | None


class _Standing(NamedTuple):
    """How good the current point is. Multiplying β by `scale` gives the `gap` stated."""

    violation: float
    intercept: float
    gap: float
    value: float
    n_free: int
    scale: float = 1.0

    @property
    def relative_gap(self) -> float:
        finite = self.gap < math.inf
        return relative_gap(self.value + self.gap, self.value, 0.0) if finite else 1.0

    def meets(self, tol: float) -> bool:
        return self.violation <= 10 * tol and self.gap * (1 - tol) <= tol * self.value


def solve_dual(problem: Problem, stopping: Stopping, start: Start | None = None) -> DualFit:
    """Solve the problem, from zero unless there is a `start`."""
    return _Solver(problem, stopping, start).run()


class _Solver:
    def __init__(self, problem: Problem, stopping: Stopping, start: Start | None) -> None:
        gram, rows, target, lower, upper, epsilon = self.problem = problem
        self.stopping = stopping
        self.dual = Dual(target, lower, upper, epsilon, np.zeros(len(rows)), target.copy())
        self.hard = math.isinf(upper.max())
        self.radius = self._least_radius() if self.hard else 0.0
        self.least_size = _USUAL_ROWS
        if len(rows) > 1.5 * _USUAL_ROWS or gram.cost > 100:
            self.least_size = min(_USUAL_ROWS, max(_FEWEST_ROWS, len(rows) // 6 // PANEL * PANEL))
        # Whether tiles are float32. Updates may be too.
        self.coarse = len(rows) > 3 * _FEWEST_ROWS and not self.hard and gram.has_single
        self.residuals = Residuals(gram, rows, self.dual, self.coarse and gram.rounds_products)
        if start is None:
            self.residuals.begin_with_sample(4 * _USUAL_ROWS)
        else:
            self.residuals.begin_at(start)
        # The violation at which a sample's solution is good enough to go on from.
        self.rough = float(target.std()) / 2 if self.residuals.sampling else 0.0
        self.working = rows[:0]
        self.tile: Array | None = None
        if start is not None and start.tile is not None and self.coarse:
            self.working, self.tile = self.residuals.active, start.tile
        # D(β), which is followed step by step while some rows are set aside.
        self.value = 0.0
        self.iterations = 0
        # Pair steps, and the nanoseconds that iterations should have taken, since Newton's step.
        self.steps = self.effort = math.inf if start is not None and start.settled else 0.0
        # The violation, dual value and iteration when progress was last made.
        self.record = (math.inf, -math.inf, 0)

    def run(self) -> DualFit:
        residuals, (tol, max_iter, advance) = self.residuals, self.stopping
        most_iterations = 20_000 + len(self.problem.rows) if max_iter is None else max_iter
        # A violation that iterations have failed to improve on.
        impasse = 0.0
        # The worst violation since all rows were last active.
        peak = 0.0
        while True:
            checkpoint()
            standing = self._stand()
            violation = standing.violation
            # Rounding gets a little room, so that the float64 check seldom fails.
            done = standing.meets(tol if residuals.exact else 0.95 * tol)
            spent = self.iterations >= most_iterations
            stuck = violation <= max(impasse, residuals.floor)
            peak = violation if residuals.complete else max(peak, violation)
            if violation < (self.rough if residuals.sampling else _RECALL * peak):
                residuals.widen()
            elif not (done or spent or stuck or residuals.noise > violation):
                advance(1, standing.relative_gap)
                if not self._iterate(standing) or self._stalled(standing):
                    impasse = 0.0 if self.coarse else 2 * violation
                    self._leave_single()
            elif not residuals.complete:
                residuals.widen()
            elif not residuals.exact:
                residuals.refresh(standing.intercept)
            else:
                return self._finish(standing, spent)

    def _leave_single(self) -> None:
        if self.coarse:
            self.coarse, self.tile, self.record = False, None, (math.inf, -math.inf, 0)
            self.residuals.leave_single()

    def _stand(self) -> _Standing:
        if self.hard and self.iterations:
            self._best_multiple()
        violation, intercept, gap, value, n_free = assess(self.dual, self.residuals.active)
        if not math.isfinite(violation + value):
            raise InputError("The objective overflows. Scale X and y, or lower C.")
        if self.residuals.complete:
            self.value = value
        standing = _Standing(violation, intercept, gap, self.value, n_free)
        tol = self.stopping.tol
        if (self.hard or violation <= 10 * tol) and not standing.meets(tol):
            return self._rescaled(standing)
        return standing

    def _linear_and_quadratic(self) -> tuple[float, float]:
        """tᵀβ and βᵀKβ."""
        target, _, _, _, coef, residual = self.dual
        return float(coef @ target), float(coef @ (target - residual))

    def _rescaled(self, standing: _Standing) -> _Standing:
        """Where all margins are nearly 1, stretch them to 1: a large C then pays for no slack."""
        target, lower, upper, _, coef, residual = self.dual
        if lower[0] < 0 < upper[0] or (coef == np.where(target > 0, upper, lower)).any():
            return standing
        active = self.residuals.active
        positive, errors = target[active] > 0, residual[active]
        top, bottom = errors[positive].max(initial=-np.inf), errors[~positive].min(initial=np.inf)
        margin = 1 - (top - bottom) / 2 - self.residuals.floor
        if not (
            0 < margin < np.inf and ((lower * margin <= coef) & (coef <= upper * margin)).all()
        ):
            return standing
        linear, quadratic = (part / margin for part in self._linear_and_quadratic())
        gap, value = quadratic / margin - linear, linear - quadratic / margin / 2
        if gap >= standing.gap:
            return standing
        intercept = float(top + bottom) / 2
        return standing._replace(intercept=intercept, gap=gap, value=value, scale=1 / margin)

    def _least_radius(self) -> float:
        """Half the largest distance from the first row to a sample of others, in feature space."""
        sample = self.problem.rows[:: 1 + len(self.problem.rows) // 256]
        tile = self.problem.gram.square(sample)[:, : len(sample)]
        return math.sqrt(max(0.0, (tile.diagonal() + tile[0, 0] - 2 * tile[0]).max())) / 2

    def _separation(self) -> tuple[float, float]:
        """Σα, and an upper bound on ‖w‖² that allows for rounding."""
        linear, quadratic = self._linear_and_quadratic()
        rounding = self.residuals.floor * float(np.linalg.norm(self.dual.coef))
        return linear, max(quadratic, 0.0) + (rounding if self.radius else 0.0)

    def _best_multiple(self) -> None:
        """Without bounds, move to the best point on the ray through β, unless there is none."""
        linear, quadratic = self._separation()
        require_separable(linear, quadratic, self.radius)
        if linear > 1.5 * quadratic:
            self.residuals.multiply(linear / quadratic)

    def _iterate(self, standing: _Standing) -> bool:
        """One step of either kind; False if nothing could be changed."""
        self.iterations += 1
        if self._newton_is_due(standing.n_free):
            self.steps = self.effort = 0.0
            if self._newton_step():
                return True
        return self._tile_step(standing)

    def _newton_is_due(self, n_free: int) -> bool:
        """Whether pair steps have gone round the free rows for longer than Newton's would take."""
        if not 1 < n_free <= _MOST_NEWTON_ROWS or self.steps < 20 * n_free:
            return False
        return self.effort > 2e5 + 1e4 * n_free + n_free**3 / 20 + 2 * self._update_time(n_free)

    def _update_time(self, n_changed: int) -> float:
        return n_changed * len(self.residuals.active) * self.problem.gram.cost / 40

    def _tile_step(self, standing: _Standing) -> bool:
        violation, intercept, gap, value, n_free, _ = standing
        size = max(self.least_size, min(3 * n_free, _USUAL_ROWS), min(n_free // 2, _MOST_ROWS))
        if self.tile is None or self.working is not self.residuals.active:
            self.tile = None  # Its memory can serve the next one.
            self.working = self._choose(size, standing)
            self.tile = self.residuals.square(
                self.working, np.float32 if self.coarse else np.float64
            )
        rows, whole = self.working, self.working is self.residuals.active
        # Near the optimum, the gap is proportional to the violation.
        tol = self.stopping.tol
        goal = min(10 * tol, violation * tol * value / gap) if 0 < gap < math.inf else 10 * tol
        stop = max(_REDUCTION ** (1 + whole) * violation, min(goal, violation) / 2)
        stretch = _STRETCH if n_free > size and not whole else 1.0
        before = self.dual.coef[rows]
        most_steps = 2000 + 4 * len(rows)
        steps = optimise_tile(
            self.tile, self.dual, rows, intercept, violation, stop, most_steps, stretch
        )
        self.steps += steps
        self.effort += steps * (50 + len(rows))
        if self.coarse and self.residuals.single_error(self.dual.coef[rows] - before) > violation:
            self._leave_single()
        return self._moved(rows, before)

    def _choose(self, size: int, standing: _Standing) -> Array:
        """The next working set: all active rows if they are few. Idle rows are set aside."""
        residuals = self.residuals
        if len(residuals.active) <= 1.5 * size:
            return residuals.active
        chosen, idle = np.empty(size, np.intp), np.empty(len(residuals.active), bool)
        kept = self.working, int(size * _KEPT)
        limits = standing.intercept, _CLEARANCE * standing.violation
        count, n_idle = choose_rows(self.dual, residuals.active, *kept, *limits, chosen, idle)
        if n_idle > len(idle) // 10:
            residuals.set_aside(idle)
        return residuals.active if len(residuals.active) <= 1.5 * size else chosen[:count]

    def _newton_step(self) -> bool:
        _, lower, upper, epsilon, coef, residual = self.dual
        rows = self.residuals.active
        rows = rows[((coef != 0) & (lower < coef) & (coef < upper))[rows]]
        before, positive = coef[rows], coef[rows] > 0
        coef[rows] = newton_point(
            self.problem.gram.square(self.problem.rows[rows])[:, : len(rows)],
            residual[rows] - np.where(positive, epsilon, -epsilon),
            before,
            np.where(positive, 0.0, lower[rows]),
            np.where(positive, upper[rows], 0.0),
        )
        return self._moved(rows, before)

    def _moved(self, rows: Array, before: Array) -> bool:
        """Account for a change of these rows' coefficients; False if there was none."""
        _, _, _, epsilon, coef, residual = self.dual
        changed = np.flatnonzero(coef[rows] != before)
        rows, before = rows[changed], before[changed]
        after, rates = coef[rows], residual[rows]
        change = after - before
        self.residuals.update(rows, change)
        self.value += float(change @ (rates + residual[rows])) / 2
        if epsilon:
            self.value -= epsilon * float((np.abs(after) - np.abs(before)).sum())
        self.effort += 1e5 + self._update_time(len(rows))
        return len(rows) > 0

    def _stalled(self, standing: _Standing) -> bool:
        """Whether many iterations have improved neither the violation nor the dual value."""
        violation, value, since = self.record
        if standing.violation < 0.9 * violation or self.value > value + 1e-12 * abs(value):
            self.record = (min(violation, standing.violation), self.value, self.iterations)
            return False
        return self.iterations > since + _PATIENCE

    def _finish(self, standing: _Standing, spent: bool) -> DualFit:
        target, _, _, _, coef, residual = self.dual
        _, intercept, gap, value, _, scale = standing
        if self.hard and gap == math.inf and not spent:
            linear, quadratic = self._separation()
            raise NotSeparableError(
                "The classes are not separable in float64: no margin is wider than "
                f"{2 * math.sqrt(quadratic) / linear:.2g}, which is lost in the rounding of the "
                "kernel's values. Use a finite C, or standardise the columns."
            )
        squared_norm = scale**2 * self._linear_and_quadratic()[1]
        if scale != 1:
            coef, residual = scale * coef, target - scale * (target - residual)
        relative, tol = standing.relative_gap, self.stopping.tol
        converged = standing.meets(tol) or (not spent and relative <= max(tol, _ROUNDING_GAP))
        certificate = Certificate(value + gap, relative, converged, self.iterations, SOLVER)
        tile = self.tile if self.coarse and len(self.working) == len(coef) else None
        return DualFit(coef, scale * intercept, squared_norm, certificate, residual, tile)
