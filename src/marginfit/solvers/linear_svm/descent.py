"""Dual coordinate descent, for wide data such as text.

It maximises Σ(βy − ε|β|) − ½‖Xᵀβ‖² (− Σβ²/4Cs if squared) over the box, with Σβ = 0. Plain
descent crawls when a few columns, such as frequent words, make up most of each row's norm. Such
a heavy column is therefore tied to a proximal centre that follows it from sweep to sweep, which
scales it down without changing the solution. The intercept is the heaviest of all.

Each round measures the true gap on all rows, and then sweeps those that may still move. The
method stops when that gap is within `tol`, and gives up when it stops shrinking.
"""

import math

import numpy as np
from scipy.special import entr

from marginfit.core.certificate import Certificate, relative_gap
from marginfit.core.design import ArrayDesign
from marginfit.core.progress import Advance
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array
from marginfit.solvers.linear_svm.matrix import operands, sum_rows, write_residuals
from marginfit.solvers.linear_svm.survey import Survey
from marginfit.solvers.linear_svm.sweeps import (
    BETA,
    GROUP,
    RECORD_SIZE,
    Loss,
    add_column_squares,
    choose_rows,
    heavy_level,
    pack,
    primal_loss,
    sweep,
)
from marginfit.solvers.margin_problem import SMALLEST_TOL, MarginProblem, MarginSolution

# A column is heavy above the level of this many typical rows' squared norms. Once scaled, no
# column exceeds `_HEAVIEST` levels.
_HEAVY_ROWS, _HEAVIEST = 0.5, 64.0
# A round aims to divide the gap by this, and at `tol` itself once the right rows are known.
_GAIN_PER_ROUND, _SETTLED_GAP = 100.0, 0.1
# The first round is short, as most of its rows will rest.
_FIRST_SWEEPS, _SWEEPS_PER_ROUND = 4, 60
# Rows further than this from moving, in units of the margin, never join a later round.
_FURTHEST = 0.25
# With fewer halvings of the gap left than this, each is worth a longer wait.
_NEAR_HALVINGS = 8.0
# A visit to a row far out of cache costs as much as this many values.
_VALUES_PER_CALL, _VISIT_COST = 2**27, 100


def prepare(design: ArrayDesign, survey: Survey) -> ArrayDesign:
    """The design as the kernels read it: dense in C order, or CSR with its shift applied."""
    X = design.by_rows
    if not design.is_sparse:
        X = np.ascontiguousarray(X)
    elif survey.shift.any():
        X = X.astype(np.float64)
        X.data -= survey.shift[X.indices]
    return ArrayDesign(X, design.y, design.weight)


class _Descent:
    """A primal point and a dual point, which meet at the optimum."""

    def __init__(self, design: ArrayDesign, survey: Survey, problem: MarginProblem) -> None:
        self.problem, self.matrix = problem, operands(design.X)
        self.shift = np.zeros(design.n_columns) if design.is_sparse else survey.shift
        C, squared, one_sided = problem.C, problem.squared, problem.positive is not None
        if problem.logistic:
            self.loss = Loss(C, C, 4 / C, 0.0, one_sided=True, logistic=True)
        else:
            cap = math.inf if squared else C
            self.loss = Loss(C, cap, 0.5 / C * squared, problem.epsilon, one_sided)
        self.table = np.zeros((4, design.n_rows))
        self.target, self.weight, self.beta, self.residual = self.table
        y = design.y[:, 0]
        self.target[:] = (
            (y == problem.positive) * 2.0 - 1.0 if one_sided else y - survey.target_mean
        )
        self.weight[:] = 1.0 if design.weight is None else design.weight
        self.residual[:] = self.target
        self.spare_w = np.zeros(design.n_columns + GROUP)
        self.w = self.spare_w[: design.n_columns + 1]
        self.lists = np.empty((2, design.n_rows + 1), np.uint64)
        self.records, self.packed = np.empty((design.n_rows, RECORD_SIZE)), None
        if design.is_sparse:
            room = design.X.nnz + GROUP * design.n_rows
            columns = np.empty(room, np.min_scalar_type(max(design.n_columns + GROUP, 256)))
            self.packed = np.empty(room), columns, np.empty(design.n_rows + 1, np.uint64)
        self.sides = np.zeros((2, design.n_columns + 1))
        self.unit = 1.0 if one_sided else survey.target_spread
        # Where C is small, the loss and not the data limits each step, and no column is heavy.
        give = 8.0 if problem.logistic else 1.0 if squared else self.unit
        self.least_level = 2 * give / (C * survey.weight / survey.n_weighted)
        self.most_visits = max(
            1, _VALUES_PER_CALL // (design.X.size // design.n_rows + _VISIT_COST)
        )
        self.seed = np.ones(1, np.uint64)

    def resume(self, start: MarginSolution, intercept: float) -> None:
        """Start from an earlier solution, with its dual variables clipped to this box."""
        self.w[:-1], self.w[-1] = start.coef, intercept
        if len(start.support) and start.support[-1] < len(self.beta):
            self.beta[start.support] = start.dual_coef
            caps = self.weight * np.where(self.weight > 0, self.loss.cap, 0.0)
            np.clip(self.beta, -caps, caps, out=self.beta)
            if self.loss.one_sided:
                self.beta[self.beta * self.target < 0] = 0.0

    def certify(self, tol: float) -> tuple[float, float]:
        """The primal and dual objectives; sets the rescaling and the balanced dual point."""
        problem, w = self.problem, self.w[:-1]
        if self.w.any():
            write_residuals(*self.matrix, self.shift, self.target, self.w, self.residual)
        if problem.logistic:
            losses = np.logaddexp(0, self.target * self.residual - 1)
            loss, worst = float(self.weight @ losses), math.inf
        else:
            loss, worst = primal_loss(self.table, self.loss)
        penalty = 0.5 * float(w @ w)
        primal, self.rescale = penalty + (problem.C * loss if loss else 0.0), 1.0
        least_margin = 1 - worst - 1e-3 * tol
        if self.loss.one_sided and least_margin > 0 and penalty / least_margin**2 < primal:
            primal, self.rescale = penalty / least_margin**2, 1 / least_margin

        self.support = np.flatnonzero(self.beta != 0)
        beta = self.beta[self.support]
        negative = (beta < 0).view(np.uint8)
        self.sides.fill(0.0)
        rows = self.support.view(np.uint64)
        sum_rows(*self.matrix, self.shift, rows, beta, negative, self.sides)
        shares, totals = np.ones(2), np.abs(self.sides[:, -1])
        if problem.fit_intercept and totals.any():
            shares[totals.argmax()] = totals.min() / totals.max()
        self.duals = beta = beta * shares[negative]
        pull = shares @ self.sides[:, :-1]
        if problem.logistic:
            caps = problem.C * self.weight[self.support]
            chances = np.minimum(np.abs(beta) / caps, 1.0)
            return primal, float(caps @ (entr(chances) + entr(1 - chances)) - 0.5 * (pull @ pull))
        costs = problem.epsilon * np.abs(beta).sum() + 0.5 * (pull @ pull)
        costs += 0.5 * self.loss.softness * (beta @ (beta / self.weight[self.support]))
        return primal, float(beta @ self.target[self.support] - costs)

    def improve(
        self, distance: float, wanted_gap: float, most_sweeps: int
    ) -> tuple[int, int, float]:
        """Sweep the rows within `distance` of moving; returns what `sweep` does."""
        n_rows, n_free = choose_rows(self.table, self.loss, distance, *self.lists)
        rows = self.lists[0, :n_rows]
        scale, heavy = self._scale_columns(self.lists[1, :n_free] if len(self.support) else rows)
        centre = self.w[heavy] / scale[heavy]
        # Light columns follow the dual point at once; heavy ones lag behind at their centre.
        np.add(self.sides[0], self.sides[1], out=self.w)
        lag = np.where(heavy < len(self.shift), 1 - scale[heavy] ** 2, 1.0)
        self.w[heavy] = scale[heavy] * self.w[heavy] + lag * centre
        working = self.shift, rows, scale, self.records, self.loss
        pack(
            *self.matrix, self.shift, self.table, self.loss, rows, scale, self.records, self.packed
        )
        outcome = sweep(
            self.matrix[0], self.packed, *working, self.spare_w, heavy, centre, self.seed,
            wanted_gap, most_sweeps, self.most_visits,
        )  # fmt: skip
        self.w *= scale
        self.beta[rows.view(np.intp)] = self.records[:n_rows, BETA]
        return outcome

    def _scale_columns(self, free: Array) -> tuple[Array, Array]:
        """The factor for each column, and the columns that are heavy on the free rows."""
        squares = np.zeros(len(self.w))
        add_column_squares(*self.matrix, self.shift, free, squares)
        n_free = max(len(free), 1)
        level = heavy_level(squares, _HEAVY_ROWS / n_free, self.least_level) or 1.0
        squares[-1] = 2 * level * self.problem.fit_intercept
        heavy, scale = np.flatnonzero(squares > level), np.ones(len(self.w))
        # Heavy columns are mostly alike, as words follow a text's length, so their own part is
        # small. Scaling them all the way down to the level would leave their centres crawling.
        ratio = level / squares[heavy]
        scale[heavy] = np.minimum(np.cbrt(ratio), np.sqrt(_HEAVIEST * ratio))
        intercept_norm = min(_HEAVIEST / n_free, 0.5) * level
        scale[-1] = self.problem.fit_intercept * math.sqrt(intercept_norm)
        return scale, heavy


def solve_descent(
    design: ArrayDesign,
    survey: Survey,
    problem: MarginProblem,
    tol: float,
    max_iter: int | None,
    start: MarginSolution | None,
    patience: float,
    advance: Advance,
    objectives: list[float] | None = None,
) -> MarginSolution:
    """Descend on a `prepare`d design, until `patience` passes go by without halving the gap.

    The objective at the start and after each round is appended to `objectives`.
    """
    descent = _Descent(design, survey, problem)
    offset = survey.target_mean if problem.positive is None else 0.0
    if start is not None:
        shifted = start.intercept + start.coef @ survey.shift - offset
        descent.resume(start, problem.fit_intercept * shifted)
    sweeps, distance, lowest, waited, caution = 0, math.inf, math.inf, 0.0, 0.5
    while True:
        checkpoint()
        primal, dual = descent.certify(tol)
        gap = relative_gap(primal, dual, 0.0) if primal < math.inf else 1.0
        advance(0, gap)
        if objectives is not None:
            objectives.append(primal)
        if gap < 0.5 * lowest:
            lowest, waited = gap, 0.0
        halvings = math.log2(max(gap / max(tol, SMALLEST_TOL), 2.0))
        if (
            gap <= tol
            or not waited <= patience * max(1.0, _NEAR_HALVINGS / halvings)
            or (max_iter is not None and sweeps >= max_iter)
        ):
            break
        scale = dual if dual > 0 else primal
        aim = min(gap, 1.0) / _GAIN_PER_ROUND if gap > _SETTLED_GAP else 0.0
        wanted = max(aim, caution * tol) * scale
        if gap < _GAIN_PER_ROUND * tol:
            caution *= 0.7
        allowed = _SWEEPS_PER_ROUND if sweeps or start else _FIRST_SWEEPS
        allowed = allowed if max_iter is None else min(allowed, max_iter - sweeps)
        made, visits, distance = descent.improve(
            distance, wanted if sweeps or start else 0.0, allowed
        )
        distance = min(distance, _FURTHEST * descent.unit)
        sweeps, waited = sweeps + max(made, 1), waited + 2 + visits / design.n_rows

    model = descent.w * descent.rescale
    intercept = float(model[-1] + offset - model[:-1] @ survey.shift)
    certificate = Certificate(primal, gap, gap <= tol, sweeps, "dual coordinate descent")
    kept = descent.duals != 0
    return MarginSolution(
        model[:-1], intercept, certificate, descent.support[kept], descent.duals[kept]
    )
