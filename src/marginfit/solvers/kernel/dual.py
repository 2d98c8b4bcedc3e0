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
from marginfit.core.errors import InputError
from marginfit.core.kernel_gram import Gram
from marginfit.core.progress import Advance, silent
from marginfit.core.separation import require_separable
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array
from marginfit.solvers.kernel.newton import newton_point
from marginfit.solvers.kernel.residuals import Residuals
from marginfit.solvers.kernel.smo import Dual, assess, optimise_tile
from marginfit.solvers.kernel.working_set import choose_rows

SOLVER = "two-level SMO"
_MOST_NEWTON_ROWS = 2500
_PATIENCE = 50
# A fit that rounding stops below this gap has converged, whatever `tol` asked for.
_ROUNDING_GAP = 1e-8
TUNE = dict(
    theta=0.5, red=0.1, keep=0.5, stretch=1.4, q=512, gv=1.0, grow=3, nw=15, whole=1.5, log=0, div=6
)


class Problem(NamedTuple):
    """The dual over `rows` of a kernel matrix. The vectors have an entry for each of them."""

    gram: Gram
    rows: Array
    target: Array
    lower: Array
    upper: Array
    epsilon: float = 0.0


class Stopping(NamedTuple):
    """When to stop, and whom to tell of the progress."""

    tol: float = 1e-4
    max_iter: int | None = None
    advance: Advance = silent


class DualFit(NamedTuple):
    """β, b and ‖w‖². `residual` is t − Kβ, where it is known, for warm starts."""

    coef: Array
    intercept: float
    squared_norm: float
    certificate: Certificate
    residual: Array | None = None


class _Standing(NamedTuple):
    """How good the current point is. Multiplying β by `scale` gives the `gap` stated."""

    violation: float
    intercept: float
    gap: float
    value: float
    n_free: int
    scale: float = 1.0

    def meets(self, tol: float) -> bool:
        return self.violation <= 10 * tol and self.gap * (1 - tol) <= tol * self.value


def solve_dual(
    problem: Problem, stopping: Stopping, coef: Array | None = None, residual: Array | None = None
) -> DualFit:
    """Solve from zero, or from a feasible `coef`, with its `residual` if that is known."""
    return _Solver(problem, stopping, coef, residual).run()


class _Solver:
    def __init__(
        self, problem: Problem, stopping: Stopping, coef: Array | None, residual: Array | None
    ) -> None:
        gram, rows, target, lower, upper, epsilon = self.problem = problem
        self.stopping = stopping
        self.dual = Dual(target, lower, upper, epsilon, np.zeros(len(rows)), target.copy())
        self.hard = math.isinf(upper.max())
        self.least_size = min(TUNE["q"], max(128, len(rows) // TUNE["div"] // 64 * 64))
        single = len(rows) > 3 * self.least_size and not self.hard and gram.has_single
        self.residuals = Residuals(gram, rows, self.dual, single)
        if coef is None:
            self.residuals.begin_with_sample(6 * self.least_size, TUNE["grow"])
        else:
            self.residuals.begin_at(coef, None if self.hard else residual)
        self.working = rows[:0]
        self.tile: Array | None = None
        self.value = 0.0
        self.iterations = 0
        # Pair steps, and the nanoseconds that iterations should have taken, since Newton's step.
        self.steps, self.effort = 0, 0.0
        self.record = (math.inf, -math.inf, 0)
        self.spread = float(target.std()) if self.residuals.sampling else 0.0
        self.radius = self._least_radius() if self.hard else 0.0

    def run(self) -> DualFit:
        residuals, (tol, max_iter, advance) = self.residuals, self.stopping
        most_iterations = 20_000 + len(self.problem.rows) if max_iter is None else max_iter
        # A violation that iterations have failed to improve on.
        impasse = 0.0
        while True:
            checkpoint()
            standing = self._stand()
            violation = standing.violation
            # Rounding gets a little room, so that the float64 check seldom fails.
            done = standing.meets(tol if residuals.exact else 0.95 * tol)
            spent = self.iterations >= most_iterations
            stuck = violation <= max(impasse, residuals.floor)
            if residuals.sampling and violation < TUNE["gv"] * self.spread:
                residuals.widen()
            elif not (done or spent or stuck or residuals.noise > violation):
                advance(1, min(1.0, standing.gap / max(standing.value + standing.gap, 1e-300)))
                if not self._iterate(standing) or self._stalled(standing):
                    impasse = 2 * violation
            elif not residuals.complete:
                residuals.widen()
            elif not residuals.exact or (residuals.single and not (done or spent)):
                residuals.refresh(standing.intercept, give_up_single=stuck and not done)
                self.tile, self.record, impasse = None, (math.inf, -math.inf, 0), 0.0
            else:
                return self._finish(standing, spent)

    def _stand(self) -> _Standing:
        if self.hard and self.iterations:
            self._best_multiple()
        violation, intercept, gap, value, n_free = assess(self.dual, self.residuals.active)
        if not math.isfinite(violation + value):
            raise InputError("The kernel's values overflow. Scale X, or lower gamma or degree.")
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
        if (lower * (upper > 0)).any() or (coef == np.where(target > 0, upper, lower)).any():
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

    def _best_multiple(self) -> None:
        """Without bounds, move to the best point on the ray through β, unless there is none."""
        linear, quadratic = self._linear_and_quadratic()
        require_separable(linear, quadratic, self.radius)
        if linear > 1.5 * quadratic:
            self.residuals.multiply(linear / quadratic)

    def _iterate(self, standing: _Standing) -> bool:
        """One step of either kind; False if nothing could be changed."""
        self.iterations += 1
        n_free, n_active = standing.n_free, len(self.residuals.active)
        if TUNE["log"] and self.iterations % TUNE["log"] == 0:
            print(self.iterations, standing, n_active, self.residuals.single, self.steps)
        if 1 < n_free <= _MOST_NEWTON_ROWS and self.steps > TUNE["nw"] * n_free:
            product = n_free * n_active * self.problem.gram.cost / 40
            if self.effort > 2e5 + 1e4 * n_free + n_free**3 / 20 + 2 * product:
                self.steps, self.effort = 0, 0.0
                if self._newton_step():
                    return True
        return self._tile_step(standing)

    def _tile_step(self, standing: _Standing) -> bool:
        residuals, tol = self.residuals, self.stopping.tol
        violation, intercept, gap, value, n_free, _ = standing
        size = min(max(self.least_size, n_free // 128 * 64, min(3 * n_free, TUNE["q"])), 2048)
        if self.tile is None or self.working is not residuals.active:
            self._choose(size, standing)
        assert self.tile is not None
        rows, whole = self.working, self.working is residuals.active
        goal = min(10 * tol, violation * tol * value / gap) if 0 < gap < math.inf else 10 * tol
        stop = max((0.01 if whole else TUNE["red"]) * violation, min(goal, violation) / 2)
        stretch = TUNE["stretch"] if n_free > size and not whole else 1.0
        before = self.dual.coef[rows]
        most_steps = 2000 + 4 * len(rows)
        steps = optimise_tile(
            self.tile, self.dual, rows, intercept, violation, stop, most_steps, stretch
        )
        self.steps += steps
        self.effort += steps * (50 + len(rows))
        return self._moved(rows, before)

    def _choose(self, size: int, standing: _Standing) -> None:
        """Set idle rows aside, and compute the tile of the next working set."""
        residuals = self.residuals
        if len(residuals.active) > TUNE["whole"] * size:
            chosen, idle = np.empty(size, np.intp), np.empty(len(residuals.active), bool)
            clearance = (
                TUNE["theta"] * standing.violation
                if self.steps or self.iterations > 1
                else math.inf
            )
            kept = int(size * TUNE["keep"])
            count, n_idle = choose_rows(
                self.dual,
                residuals.active,
                self.working,
                kept,
                standing.intercept,
                clearance,
                chosen,
                idle,
            )
            self.working = chosen[:count]
            if n_idle > len(idle) // 10:
                residuals.set_aside(idle)
        if len(residuals.active) <= TUNE["whole"] * size:
            self.working = residuals.active
        self.tile = residuals.square(self.working)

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
        self.value += change @ (rates + residual[rows]) / 2
        if epsilon:
            self.value -= epsilon * (np.abs(after) - np.abs(before)).sum()
        self.effort += 1e5 + len(rows) * len(self.residuals.active) * self.problem.gram.cost / 40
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
        squared_norm = scale**2 * self._linear_and_quadratic()[1]
        if scale != 1:
            coef, residual = scale * coef, target - scale * (target - residual)
        relative = relative_gap(value + gap, value, 0.0) if gap < math.inf else 1
        tol = self.stopping.tol
        converged = standing.meets(tol) or (not spent and relative <= max(tol, _ROUNDING_GAP))
        certificate = Certificate(value + gap, float(relative), converged, self.iterations, SOLVER)
        return DualFit(coef, scale * intercept, squared_norm, certificate, residual)
