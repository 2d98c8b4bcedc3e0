"""The squared hinge with the penalty ‖w‖₁, by coordinate descent on rows in memory.

Each round measures the gap on all rows and columns. It then descends on the
columns that are in use or pull hardest, and on the rows that fall short or nearly do. The method
stops when the gap is within `tol`, and gives up when Newton's steps would be quicker.
"""

import numpy as np

from marginfit.core.certificate import Certificate
from marginfit.core.design import ArrayDesign
from marginfit.core.progress import Advance
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array
from marginfit.solvers.linear_svm.l1_gap import Shortfalls, certify
from marginfit.solvers.linear_svm.l1_sweeps import (
    CURRENT,
    LAST_STEP,
    N_VECTORS,
    Columns,
    count_values,
    descend,
    pack_columns,
)
from marginfit.solvers.linear_svm.matrix import operands, sum_rows, write_residuals
from marginfit.solvers.linear_svm.survey import Survey
from marginfit.solvers.margin_problem import SMALLEST_TOL, MarginProblem, MarginSolution

SOLVER = "primal coordinate descent"
# Columns that pull with this share of the penalty may join; at least so many, or twice the support.
_NEAR_PULL, _NEW_COLUMNS = 0.9, 100
# Rows within this distance of the margin take part, as do those that fell short in recent rounds.
_NEAR_MARGIN, _RECENT_ROUNDS = 0.25, 3
# A column that this share of the rows store is centred, since it would act like the intercept.
_FILLED = 0.3
# A round ends when its sweeps gain this share of the first; its square if no column was left out.
_REDUCTION = 0.03
# Up to this many values, choosing rows and columns costs more than sweeping them all.
_FEW_VALUES = 2**13
_SWEEPS_PER_ROUND, _VALUES_PER_CALL = 100, 2**26
# The sweeps allowed in all, and for each column in use; and the rounds that may gain nothing.
_SWEEPS, _SWEEPS_PER_COLUMN, _PATIENCE = 300, 10, 8


class _Descent:
    """A model of the shifted columns, and how far each row falls short under it."""

    def __init__(self, design: ArrayDesign, survey: Survey, problem: MarginProblem) -> None:
        self.X, self.problem, self.matrix = design.X, problem, operands(design.X)
        self.shift = np.zeros(design.n_columns) if design.is_sparse else survey.shift
        self.spread = np.sqrt(survey.variance) + 1e-100
        self.sign = (design.y[:, 0] == problem.positive) * 2.0 - 1.0
        self.weight = np.ones(design.n_rows) if design.weight is None else design.weight
        self.w, self.u = np.zeros(design.n_columns + 1), np.ones(design.n_rows)
        # The last round in which each row fell short.
        self.seen = np.zeros(design.n_rows, np.int32) - _RECENT_ROUNDS

    def shortfalls(self, w: Array) -> Array:
        """1 − y·f for each row."""
        residual = np.empty(len(self.sign))
        write_residuals(*self.matrix, self.shift, self.sign, w, residual)
        return np.multiply(residual, self.sign, out=residual)

    def measure(self) -> Shortfalls:
        """The sums over the rows that fall short, which are noted."""
        self.short = short = np.flatnonzero((self.u > 0) & (self.weight > 0))
        u, self.negative = self.u[short], (self.sign[short] < 0).view(np.uint8)
        self.losses, sums = self.weight[short] * u, np.zeros((2, len(self.w)))
        sum_rows(*self.matrix, self.shift, short.view(np.uint64), self.losses, self.negative, sums)
        squares = np.bincount(self.negative, self.losses * u, 2)
        return Shortfalls(len(short), sums[:, :-1], sums[:, -1], squares)

    def choose_columns(self, sums: Shortfalls) -> tuple[Array, bool]:
        """The support and the columns that pull hardest, and whether no other one pulls."""
        pulls, used = 2 * self.problem.C * np.abs(sums.pulls[0] - sums.pulls[1]), self.w[:-1] != 0
        columns = np.flatnonzero(used | (pulls > _NEAR_PULL))
        n_used = int(np.count_nonzero(used))
        if len(columns) <= (size := n_used + max(n_used, _NEW_COLUMNS)):
            return columns, True
        losses = np.where(used[columns], -np.inf, (1 - pulls[columns]) / self.spread[columns])
        return np.sort(columns[np.argpartition(losses, size)[:size]]), False

    def choose_rows(self, turn: int) -> Array:
        """The rows that fall short, nearly do, or did lately."""
        self.seen[self.short] = turn
        near = (self.u > -_NEAR_MARGIN) | (self.seen > turn - _RECENT_ROUNDS)
        return np.flatnonzero(near & (self.weight > 0))

    def _pack(self, rows: Array, columns: Array, factors: Array) -> tuple[Columns, Array]:
        """factors * (X − means) and then the factors themselves, as columns; and those means."""
        size, weight = len(columns) + 1, self.weight[rows]
        share = self.problem.fit_intercept / (weight.sum() or 1.0)
        counts, means = np.full(size, len(rows), np.uint64), np.zeros(size)
        pointers, means[-1] = np.zeros(size + 1, np.uint64), -1.0 * self.problem.fit_intercept
        if (csr := self.matrix[1]) is None:
            block = np.zeros((size, len(rows)))
            wide = len(self.shift) > 4 * size  # Taking whole rows is several times quicker.
            taken = self.X[rows[:, None], columns] if wide else self.X[rows].take(columns, axis=1)
            block[:-1] = (taken - self.shift[columns]).T
            means[:-1] = block[:-1] @ weight * share
            np.cumsum(counts, out=pointers[1:])
            places = np.tile(np.arange(len(rows), dtype=np.uint32), size)
            block -= means[:, None]
            block *= factors
            return Columns(block.ravel(), places, pointers), means
        slots, sums = np.full(len(self.shift), size, np.uint32), np.zeros((size + 1, 2))
        slots[columns], rows = np.arange(size - 1), rows.view(np.uint64)
        count_values(csr, rows, self.weight, slots, sums)
        filled = sums[: size - 1, 0] > _FILLED * len(rows)
        counts[:-1] = np.where(filled, len(rows), sums[: size - 1, 0])
        means[:-1] = filled * sums[: size - 1, 1] * share
        stored = np.cumsum(counts, out=pointers[1:])[-1]
        packed = Columns(np.empty(stored), np.empty(stored, np.uint32), pointers)
        pack_columns(csr, rows, factors, slots, means, packed)
        return packed, means

    def improve(
        self, rows: Array, columns: Array, reduction: float, violation: float
    ) -> tuple[Array, int, bool]:
        """A better model for these rows and columns, and then what `descend` returns."""
        roots = np.sqrt(2 * self.problem.C * self.weight[rows])
        packed, means = self._pack(rows, columns, roots * self.sign[rows])
        w, r = np.zeros((N_VECTORS, len(means))), np.zeros((N_VECTORS, len(rows)))
        w[:LAST_STEP, :-1], r[:LAST_STEP] = self.w[columns], roots * self.u[rows]
        penalty, order = np.ones(len(means)), np.arange(len(means))
        penalty[-1] = 0.0
        most_sweeps = min(_SWEEPS_PER_ROUND, 1 + _VALUES_PER_CALL // (1 + len(packed.values)))
        outcome = descend(packed, penalty, w, r, order, reduction, violation, most_sweeps)
        model = self.w.copy()
        model[columns] = w[CURRENT, :-1]
        model[-1] += w[CURRENT, -1] - means[:-1] @ (w[CURRENT, :-1] - self.w[columns])
        return model, *outcome

    def step_towards(self, model: Array, objective: float, turn: int) -> bool:
        """Go as far as the rows that were left out allow; returns whether that was all the way."""
        u = self.shortfalls(model)
        self.seen[u > 0] = turn + 1
        for halvings in range(30):
            loss = self.weight @ np.square(np.maximum(u, 0.0))
            if np.abs(model[:-1]).sum() + self.problem.C * loss <= objective * (1 + 1e-13):
                self.w, self.u = model, u
                return halvings == 0
            model, u = (model + self.w) / 2, (u + self.u) / 2
        return False


def solve_l1_by_descent(
    design: ArrayDesign,
    survey: Survey,
    problem: MarginProblem,
    tol: float,
    max_iter: int | None,
    start: MarginSolution | None,
    advance: Advance,
) -> MarginSolution:
    """Descend on a `prepare`d design, for as long as that seems to pay."""
    descent, tol = _Descent(design, survey, problem), max(tol, SMALLEST_TOL)
    if start is not None:
        shifted = start.intercept + start.coef @ survey.shift
        descent.w[:-1], descent.w[-1] = start.coef, problem.fit_intercept * shifted
        descent.u = descent.shortfalls(descent.w)
    rounds = sweeps = idle = 0
    violation, lowest, lowest_gap, whole_step = 0.5 * tol, np.inf, np.inf, True
    while True:
        checkpoint()
        sums = descent.measure()
        objective, gap, factors, _ = certify(sums, descent.w[:-1], problem)
        advance(0, gap)
        idle = 0 if objective < lowest * (1 - 1e-9) or gap < 0.7 * lowest_gap else idle + 1
        lowest, lowest_gap = min(lowest, objective), min(lowest_gap, gap)
        if gap <= tol or rounds == max_iter or idle >= _PATIENCE:
            break
        if sweeps > _SWEEPS + _SWEEPS_PER_COLUMN * np.count_nonzero(descent.w):
            break
        if design.X.size <= _FEW_VALUES and design.n_columns <= _NEW_COLUMNS:
            rows, columns = np.flatnonzero(descent.weight), np.arange(design.n_columns)
            reduction = 0.0
        else:
            rows, (columns, complete) = descent.choose_rows(rounds), descent.choose_columns(sums)
            reduction = _REDUCTION ** (1 + (complete and whole_step))
        model, made, settled = descent.improve(rows, columns, reduction, violation)
        whole_step = descent.step_towards(model, objective, rounds)
        rounds, sweeps = rounds + 1, sweeps + made
        violation *= 0.3 if settled else 1.0

    coef, duals = descent.w[:-1], descent.losses * (factors * [1, -1])[descent.negative]
    certificate = Certificate(objective, gap, gap <= tol, rounds, SOLVER)
    intercept, kept = float(descent.w[-1] - coef @ survey.shift), duals != 0
    return MarginSolution(coef, intercept, certificate, descent.short[kept], duals[kept])
