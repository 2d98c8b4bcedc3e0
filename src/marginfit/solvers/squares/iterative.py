"""Least squares and ridge on large sparse data, by preconditioned conjugate gradients."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from marginfit.core.certificate import scaled_gap
from marginfit.core.progress import Advance, silent
from marginfit.core.threads import checkpoint, serial_blas
from marginfit.core.types import Array
from marginfit.solvers.squares.centred import CentredSparse
from marginfit.solvers.squares.problem import EPSILON, Squares, SquaresFit, certify
from marginfit.solvers.squares.wide import rounding_noise

# Scaling columns unequally changes which solution is the shortest. Those this much heavier than
# the median add under 1e-8 to its squared norm, so they may be scaled down to here.
_HEAVY_SQUARES = 1e8
# The probe's optimum is zero, so its gap is a share of 1e-12 of its first objective.
_PROBE_TOL = 1e-4
# A planted coefficient that is missed by this share of its size is not identified.
_MISSED = 1e-4


class _Run(NamedTuple):
    coef: Array
    objective: float
    excess: float
    condition: float
    iterations: int
    converged: bool


def _extreme_eigenvalues(steps: list[float], ratios: list[float]) -> tuple[float, float]:
    """Those of the Lanczos matrix behind the steps so far: they estimate the operator's."""
    per_step, ratio = 1.0 / np.array(steps), np.array(ratios[:-1])
    diagonal = per_step.copy()
    diagonal[1:] += ratio * per_step[:-1]
    beside = np.sqrt(ratio) * per_step[:-1]
    low, high = (
        eigvalsh_tridiagonal(diagonal, beside, "i", (k, k), check_finite=False)[0]
        for k in (0, len(steps) - 1)
    )
    return max(low, EPSILON * high), high


def _conjugate_gradients(
    rows: CentredSparse,
    problem: Squares,
    scaling: Array,
    target: int | None,
    start: Array,
    advance: Advance = silent,
) -> _Run:
    """Minimise from `start`; without a target, the residuals are just those of the slopes.

    With g the gradient and M the inverse of `scaling`, the excess over the optimum is estimated
    as gᵀM⁻¹g over the least Ritz value. The run stops when that is within `tol`, as recomputed
    from true residuals, or when restarting from those no longer halves it.
    """
    alpha, coef = problem.alpha, start.copy()
    diagonal = rows.squares + alpha
    per_square = np.divide(scaling > 0, diagonal, np.zeros_like(diagonal), where=diagonal > 0)
    most = problem.max_iter or 20 * min(rows.n_rows, rows.n_columns) + 100
    low, high, iterations, best, null = 1.0, 1.0, 0, np.inf, None

    def excess_of(descent: Array, size: float) -> float:
        # Light columns can hide from the Ritz values, but not from the second estimate.
        return max(size / low, float((descent * per_square) @ descent))

    while True:
        descent, objective = rows.descend(coef, target)
        descent -= alpha * coef
        objective += alpha * float(coef @ coef)
        null = objective if null is None else null
        direction = scaling * descent
        size = float(direction @ descent)
        excess = excess_of(descent, size)
        is_done = (iterations or not size) and scaled_gap(excess, objective, null) <= problem.tol
        if is_done or excess > 0.5 * best or iterations >= most:
            converged = bool(is_done) or (iterations < most and excess <= 1e-16 * null)
            return _Run(coef, objective, excess, (high / low) ** 0.5, iterations, converged)
        best = excess if iterations else np.inf
        steps: list[float] = []
        ratios: list[float] = []
        while iterations < most and size:
            checkpoint()
            minus_image, curvature = rows.descend(direction)
            if alpha:
                minus_image -= alpha * direction
                curvature += alpha * float(direction @ direction)
            if not curvature > 0:
                break
            step = size / curvature
            coef += step * direction
            descent += step * minus_image
            objective -= step * size
            scaled = scaling * descent
            size, previous = float(scaled @ descent), size
            direction *= size / previous
            direction += scaled
            steps.append(step)
            ratios.append(size / previous)
            iterations += 1
            advance(1, gap := scaled_gap(size / low, objective, null))
            if gap <= max(problem.tol, 1e-18) or iterations == most:
                least, greatest = _extreme_eigenvalues(steps, ratios)
                low, high = min(low, least), max(high, greatest)
                if scaled_gap(excess_of(descent, size), objective, null) <= max(problem.tol, 1e-18):
                    break


def _unidentified(rows: CentredSparse, problem: Squares, scaling: Array) -> tuple[Array, _Run]:
    """The columns in some dependence: there, minimising ‖A w‖ from a random w does not reach 0."""
    planted = np.random.default_rng(0).standard_normal(rows.n_columns) * np.sqrt(scaling)
    probe = _conjugate_gradients(rows, problem._replace(tol=_PROBE_TOL), scaling, None, planted)
    return np.abs(probe.coef) > _MISSED * np.sqrt(scaling), probe


def solve_iteratively(
    rows: CentredSparse, problem: Squares, advance: Advance = silent
) -> SquaresFit:
    """Run conjugate gradients on each target, until its estimated gap is within `tol`.

    Columns are equilibrated, except those that may be dependent: starting from zero with one
    scale for all of those ends at the shortest solution.
    """
    is_constant = rows.squares <= rounding_noise(rows) ** 2
    diagonal = np.where(is_constant, np.inf, rows.squares + problem.alpha)
    is_wide = rows.n_columns - is_constant.sum() > rows.n_rows - rows.fit_intercept
    with serial_blas():
        tied = ~is_constant if is_wide else np.zeros(rows.n_columns, dtype=bool)
        is_sure = True
        if not (is_wide or problem.alpha):
            tied, probe = _unidentified(rows, problem, 1.0 / diagonal)
            is_sure = probe.converged
        if tied.any():
            typical = np.median(diagonal[tied])
            diagonal[tied] = np.maximum(typical, diagonal[tied] / _HEAVY_SQUARES)
        zero = np.zeros(rows.n_columns)
        runs = [
            _conjugate_gradients(rows, problem, 1.0 / diagonal, target, zero, advance)
            for target in range(len(rows.targets))
        ]
    coef, objectives, excess, conditions, iterations, converged = map(
        np.array, zip(*runs, strict=True)
    )
    certificate = certify(
        objectives, excess, rows.null_objectives, "conjugate-gradients", int(iterations.max())
    )
    return SquaresFit(
        coef,
        rows.intercepts(coef),
        replace(certificate, converged=bool(converged.all())),
        None if tied.any() or not is_sure else int((~is_constant).sum()),
        np.flatnonzero(is_constant | (tied & is_sure)).tolist(),
        condition=float(conditions.max()),
    )
