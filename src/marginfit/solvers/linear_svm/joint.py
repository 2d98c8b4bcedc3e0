"""Crammer and Singer's machine, which fits all classes at once.

It minimises ½‖W‖² + C Σ s·max_c([c ≠ y] + f_c − f_y). In the dual, each row spreads C over the
classes as shares a, and β = s(C·[c = y] − a). The dual value is Σ β_y − ½‖Xᵀβ‖², for Σβ = 0 in
every class. The fit stops when the gap is within `tol`.

Dual coordinate descent goes first. If that crawls and the model is small enough, Newton's method
takes over, on the augmented Lagrangian around the latest shares.
"""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve
from scipy.optimize import brentq
from sklearn.utils.extmath import row_norms

from marginfit.core import lapack
from marginfit.core.certificate import Certificate, relative_gap
from marginfit.core.design import ArrayDesign
from marginfit.core.memory import require_memory
from marginfit.core.progress import Advance
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array
from marginfit.solvers.linear_svm.descent import prepare
from marginfit.solvers.linear_svm.joint_kernels import project_rows, sweep_rows
from marginfit.solvers.linear_svm.matrix import operands
from marginfit.solvers.linear_svm.survey import survey_design
from marginfit.solvers.margin_problem import (
    ROUNDING_FLOOR,
    SMALLEST_TOL,
    MarginProblem,
    MarginSolution,
)

_MOST_NEWTON_SLOPES = 5000
# Descent gives up after this many passes without halving the gap, or sooner if Newton is cheap.
_MOST_PATIENCE, _NEWTON_PATIENCE = 5000.0, 100
_PASSES_PER_ROUND, _WORK_PER_CALL, _GAIN_PER_ROUND = 20, 2**27, 30.0
# The Lagrangian's stiffness, as a multiple of C: its growth at each new centre, and its limit.
_GROWTH, _TOP_STIFFNESS = 4.0, 1e7


class _Machine:
    """A model of the shifted columns, with the intercepts last, and the rows' shares."""

    def __init__(self, design: ArrayDesign, n_classes: int, problem: MarginProblem) -> None:
        survey = survey_design(design, problem.fit_intercept)
        X = prepare(design, survey).X
        self.X = X.astype(np.float64, copy=False) if design.is_sparse else X - survey.shift
        self.shift, self.C, self.free = survey.shift, problem.C, problem.fit_intercept
        self.labels = design.y[:, 0].astype(np.intp)
        self.weight = np.ones(design.n_rows) if design.weight is None else design.weight.copy()
        self.own = np.arange(design.n_rows), self.labels
        self.model = np.zeros((design.n_columns + 1, n_classes))
        self.shares = np.zeros((design.n_rows, n_classes))
        self.shares[self.own] = self.C
        self.steps = 0

    def scores(self, model: Array) -> Array:
        """f_c − f_y, for each row and class."""
        scores = self.X @ model[:-1] + model[-1]
        return scores - scores[self.own][:, None]

    def duals(self, shares: Array) -> Array:
        """β, with a row's own entry summed from the others so that no digits cancel."""
        beta = shares * -self.weight[:, None]
        beta[self.own] = 0.0
        beta[self.own] = -beta.sum(axis=1)
        return beta

    def certify(self) -> float:
        """The gap. Each class's rows are scaled down until every class gives what it takes."""
        self.costs = self.scores(self.model) + 1.0
        self.costs[self.own] = 0.0
        self.beta = beta = self.duals(self.shares)
        if self.free:
            flows = np.array([np.bincount(self.labels, part, beta.shape[1]) for part in beta.T])
            factors = np.maximum(1 - np.linalg.lstsq(flows, flows.sum(axis=1), 1e-13)[0], 0.0)
            beta *= (factors / (factors.max() or 1.0))[self.labels, None]
        slopes, pull = self.model[:-1], self.X.T @ beta
        loss = self.weight @ self.costs.max(axis=1)
        self.objective = float(np.vdot(slopes, slopes) / 2 + self.C * loss)
        self.dual = float(beta[self.own].sum() - np.vdot(pull, pull) / 2)
        self.gap = relative_gap(self.objective, self.dual, 0.0)
        return self.gap

    def descend(self, tol: float, most_steps: float, patience: float, advance: Advance) -> None:
        """Sweep until `patience` passes go by without halving the gap."""
        X, n_rows = sparse.csr_array(self.X), len(self.labels)
        norms, centre, seed = row_norms(X, True), np.zeros(self.model.shape[1]), np.ones(1, "u8")
        stiffness = self.free * (norms.mean() or 1.0) * min(32 / n_rows, 0.25)
        work = (X.nnz / n_rows + 10) * len(centre)
        most_visits = int(min(_PASSES_PER_ROUND * n_rows, _WORK_PER_CALL / work)) + 1
        lowest, waited, caution = np.inf, 0.0, 0.5
        while self.certify() > tol and waited <= patience and self.steps < most_steps:
            checkpoint()
            advance(0, self.gap)
            if self.gap < 0.5 * lowest:
                lowest, waited = self.gap, 0.0
            caution *= 0.5 if self.gap < _GAIN_PER_ROUND * tol else 1.0
            wanted = max(self.gap / _GAIN_PER_ROUND, caution * tol) * max(self.dual, 0.0)
            visits = sweep_rows(
                operands(X)[1], self.labels, self.weight, norms, self.C, stiffness,
                np.flatnonzero(self.weight).view(np.uint64), self.shares, self.model, centre, seed,
                wanted, most_visits if self.steps else min(3 * n_rows, most_visits),
            )  # fmt: skip
            self.steps, waited = self.steps + 1, waited + 2 + visits / n_rows

    def _shares_at(self, anchor: Array, stiffness: float, costs: Array) -> Array:
        shares = anchor + stiffness * costs
        project_rows(shares, self.C)
        return shares

    def _newton_direction(self, stiffness: float, descent: Array) -> Array:
        """Each pair of classes that share a row bends the difference of their scores on it."""
        (size, n_classes), active = self.model.shape, self.shares > 0
        counts = active.sum(axis=1)
        rows = np.flatnonzero(counts > 1)
        X = self.X[rows] if isinstance(self.X, np.ndarray) else self.X[rows].toarray()
        X = np.column_stack([X, np.full(len(rows), float(self.free))])
        X *= np.sqrt(stiffness * self.weight[rows] / counts[rows])[:, None]
        active, hessian = active[rows].T.copy(), np.zeros((n_classes, size, n_classes, size))
        for c, d in combinations(range(n_classes), 2):
            if len(shared := X[active[c] & active[d]]):
                checkpoint()
                gram = shared.T @ shared
                hessian[c, :, d] = hessian[d, :, c] = -gram
                hessian[c, :, c] += gram
                hessian[d, :, d] += gram
        matrix, ridge = hessian.reshape(descent.size, -1), np.ones((n_classes, size))
        ridge[:, -1] = 1e-4 * stiffness * self.weight.mean()  # Only differences of them matter.
        matrix.flat[:: len(matrix) + 1] += ridge.ravel() + 1e-13 * matrix.diagonal()
        factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        if failed:
            return np.zeros(descent.shape)
        direction = cho_solve((factor, False), descent.T.ravel(), check_finite=False)
        return direction.reshape(n_classes, size).T

    def _newton_step(self, anchor: Array, stiffness: float) -> float:
        """Step on the Lagrangian, and return about twice what a whole step would gain."""
        self.shares = self._shares_at(anchor, stiffness, self.costs)
        beta = self.duals(self.shares)
        descent = np.vstack([self.X.T @ beta - self.model[:-1], self.free * beta.sum(axis=0)])
        direction = self._newton_direction(stiffness, descent)
        motion, gain = self.scores(direction), float(np.vdot(descent, direction))
        weighted, start = motion * self.weight[:, None], self.shares
        curvature = np.vdot(direction[:-1], direction[:-1])

        def slope(step: float) -> float:
            self.shares = self._shares_at(anchor, stiffness, self.costs + step * motion)
            return step * curvature + np.vdot(self.shares - start, weighted) - gain

        step = 1.0
        if gain > 0 and slope(1.0) > 1e-3 * gain:
            slope(step := brentq(slope, 0.0, 1.0, xtol=1e-100, rtol=0.01, disp=False))
        self.model += step * (gain > 0) * direction
        return gain

    def finish_by_newton(self, tol: float, most_steps: float, advance: Advance) -> None:
        """Step until the gap has stopped shrinking."""
        anchor, stiffness, lowest, waited = self.shares, self.C, np.inf, 0
        best = self.gap, self.model.copy(), self.shares
        while self.gap > tol and waited < _NEWTON_PATIENCE and self.steps < most_steps:
            gain = self._newton_step(anchor, stiffness)
            advance(0, self.certify())
            lowest, waited = (self.gap, 0) if self.gap < 0.7 * lowest else (lowest, waited + 1)
            best = (self.gap, self.model.copy(), self.shares) if self.gap < best[0] else best
            self.steps += 1
            if gain < 0.2 * self.weight @ row_norms(self.shares - anchor, True) / stiffness:
                anchor, stiffness = self.shares, min(_GROWTH * stiffness, _TOP_STIFFNESS * self.C)
        _, self.model, self.shares = best
        self.certify()


def solve_jointly(
    design: ArrayDesign,
    problem: MarginProblem,
    n_classes: int,
    tol: float,
    max_iter: int | None,
    advance: Advance,
) -> list[MarginSolution]:
    """A solution for each class. Their certificates share the objective equally."""
    n_slopes, values = (design.n_columns + 1) * n_classes, design.X.size + design.n_rows
    by_newton = n_slopes <= _MOST_NEWTON_SLOPES
    size = 40 * values + 64 * n_classes * design.n_rows + 8 * n_slopes * (4 + by_newton * n_slopes)
    require_memory(size, "The Crammer-Singer machine", "Use multi_class='ovr'.")
    machine, solver = _Machine(design, n_classes, problem), "dual coordinate descent"
    goal, most_steps = max(tol, SMALLEST_TOL), np.inf if max_iter is None else max_iter
    # Ten of Newton's steps, in passes of descent.
    newton_passes = 30 + (n_slopes**3 / 10 + 1e6) / (values * n_classes)
    patience = min(newton_passes, _MOST_PATIENCE) if by_newton else _MOST_PATIENCE
    machine.descend(goal, most_steps, patience, advance)
    if by_newton and machine.gap > goal and machine.steps < most_steps:
        solver = "augmented Lagrangian"
        machine.finish_by_newton(goal, most_steps, advance)
    converged = machine.gap <= max(goal, ROUNDING_FLOOR * (machine.steps < most_steps))
    share = Certificate(
        machine.objective / n_classes, machine.gap, converged, machine.steps, solver
    )
    slopes = machine.model[:-1]
    intercepts = machine.model[-1] - machine.shift @ slopes
    return [
        MarginSolution(coef, float(intercept), share, np.flatnonzero(beta), beta[beta != 0])
        for coef, intercept, beta in zip(
            slopes.T, intercepts - intercepts.mean(), machine.beta.T, strict=True
        )
    ]
