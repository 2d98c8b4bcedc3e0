"""Least squares and ridge on large sparse data, by preconditioned conjugate gradients."""

from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from marginfit.core.certificate import scaled_gap
from marginfit.core.design import ArrayDesign
from marginfit.core.jit import jit_fast
from marginfit.core.progress import Advance, silent
from marginfit.core.threads import checkpoint, serial_blas
from marginfit.core.types import Array
from marginfit.solvers.squares.centred_sparse import CentredSparse, Query
from marginfit.solvers.squares.problem import DEFAULT_TOL, EPSILON, Squares, SquaresFit, certify
from marginfit.solvers.squares.wide import rounding_noise

# Scaling columns unequally changes which solution is the shortest. Those this much heavier than
# the median add under 1e-8 to its squared norm, so they may be scaled down to here.
_HEAVY_SQUARES = 1e8
# The probe's optimum is zero, so its gap is a share of 1e-12 of its first objective.
_PROBE_TOL = 1e-4
# A planted coefficient that is missed by this share of its size is not identified.
_MISSED = 1e-4
_LEAST_TOL = 1e-18
# How far a trial may fall behind a steady rate.
_LEEWAY = 1e3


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


@jit_fast
def _step(
    coef: Array,
    descent: Array,
    direction: Array,
    image: Array,
    scaling: Array,
    alpha: float,
    curvature: float,
    size: float,
) -> tuple[float, float]:
    """Move to the minimum along `direction`, and renew it; return the step and new size."""
    for j in range(len(coef)):
        curvature += alpha * direction[j] ** 2
    step, new_size = size / curvature if curvature > 0 else 0.0, 0.0
    for j in range(len(coef)):
        coef[j] += step * direction[j]
        descent[j] += step * (image[j] - alpha * direction[j])
        new_size += scaling[j] * descent[j] ** 2
    for j in range(len(coef)):
        direction[j] = scaling[j] * descent[j] + new_size / size * direction[j]
    return step, new_size


# A run yields the products that it needs, so that two runs can share each pass over the rows.
_Running = Generator[Query, tuple[Array, float], _Run]


def _conjugate_gradients(
    rows: CentredSparse, problem: Squares, scaling: Array, start: Query, is_trial: bool,
    advance: Advance = silent,
) -> _Running:  # fmt: skip
    """Minimise the start's residuals, plus the penalty.

    With g the gradient and M the inverse of `scaling`, the excess over the optimum is estimated
    as gᵀM⁻¹g over the least Ritz value. The run stops when that is within `tol`, as recomputed
    from true residuals, or when restarting from those no longer halves it. A probe, which has no
    target, also stops once every slope has found its way to zero. A trial gives up as soon as its
    rate shows that `max_iter` will not do.
    """
    alpha, coef, aim = problem.alpha, start.coef.copy(), max(problem.tol, _LEAST_TOL)
    diagonal = rows.squares + alpha
    per_square = np.divide(scaling > 0, diagonal, np.zeros_like(diagonal), where=diagonal > 0)
    most = problem.max_iter or 20 * min(rows.n_rows, rows.n_columns) + 100
    low, high, iterations, best, null = 1.0, 1.0, 0, np.inf, 0.0
    first_size, found = 0.0, _MISSED * np.sqrt(scaling)

    def excess_of(descent: Array, size: float) -> float:
        # Light columns can hide from the Ritz values, but not from the second estimate.
        return max(size / low, float((descent * per_square) @ descent))

    def is_settled() -> bool:
        return scaled_gap(excess_of(descent, size), objective, null) <= aim

    while True:
        descent, objective = yield Query(coef, start.target)
        descent -= alpha * coef
        objective += alpha * float(coef @ coef)
        null = null or objective
        direction = scaling * descent
        size = float(direction @ descent)
        excess = excess_of(descent, size)
        is_done = (iterations or not size) and is_settled()
        if is_done or excess > 0.5 * best or iterations >= most:
            converged = bool(is_done) or (iterations < most and excess <= EPSILON * null)
            return _Run(coef, objective, excess, (high / low) ** 0.5, iterations, converged)
        best, first_size = excess, first_size or size
        steps: list[float] = []
        ratios: list[float] = []
        while iterations < most and size:
            image, curvature = yield Query(direction)
            step, new_size = _step(coef, descent, direction, image, scaling, alpha, curvature, size)
            if not step:
                break
            steps.append(step)
            ratios.append(new_size / size)
            objective, size, iterations = objective - step * size, new_size, iterations + 1
            advance(1, gap := scaled_gap(size / low, objective, null))
            if start.target is None and (np.abs(coef) <= found).all():
                return _Run(coef, objective, 0.0, 1.0, iterations, True)
            if is_trial and size > _LEEWAY * first_size * DEFAULT_TOL ** (iterations / most):
                return _Run(coef, objective, np.inf, 1.0, iterations, False)
            if (gap <= aim and is_settled()) or iterations == most:
                least, greatest = _extreme_eigenvalues(steps, ratios)
                best *= max(1.0, low / least)  # The start was further off than it seemed.
                low, high = min(low, least), max(high, greatest)
                if is_settled():
                    break


def _run_in_pairs(rows: CentredSparse, runs: list[_Running]) -> list[_Run]:
    queries = {index: next(run) for index, run in enumerate(runs)}
    results = {}
    while pair := list(queries)[:2]:
        checkpoint()
        for index, answer in zip(pair, rows.answer([queries[i] for i in pair]), strict=True):
            try:
                queries[index] = runs[index].send(answer)
            except StopIteration as end:
                results[index] = end.value
                del queries[index]
    return [results[index] for index in range(len(runs))]


def _one_scale(diagonal: Array, tied: Array) -> Array:
    """A preconditioner that scales the tied columns alike, but for very heavy ones."""
    typical = np.median(diagonal[tied]) if tied.any() else 0.0
    return 1.0 / np.where(tied, np.maximum(typical, diagonal / _HEAVY_SQUARES), diagonal)


def _typical_row(rows: CentredSparse) -> float:
    """The mean squared norm of a row, leaving out the hundredth of the columns that weigh most."""
    light = np.partition(rows.squares, count := rows.n_columns * 99 // 100)[: count + 1]
    return float(light.sum()) / rows.n_rows


def solve_iteratively(
    design: ArrayDesign, problem: Squares, advance: Advance = silent, is_trial: bool = False
) -> SquaresFit:
    """Run conjugate gradients on each target, until its estimated gap is within `tol`.

    Columns are equilibrated, except those that may be dependent: starting from zero with one
    scale for all of those ends at the shortest solution. In tall data a probe finds them, as
    the columns in which minimising ‖A w‖ from a random w does not reach zero.
    """
    with serial_blas(), np.errstate(invalid="ignore", over="ignore"):
        return _solve(CentredSparse(design, problem.fit_intercept), problem, advance, is_trial)


def _solve(rows: CentredSparse, problem: Squares, advance: Advance, is_trial: bool) -> SquaresFit:
    is_constant = rows.squares <= rounding_noise(rows) ** 2
    diagonal = np.where(is_constant, np.inf, rows.squares + problem.alpha)
    is_wide = rows.n_columns - is_constant.sum() > rows.n_rows - rows.fit_intercept
    tied, is_sure = ~is_constant & is_wide, True

    def targets(scaling: Array) -> list[_Running]:
        starts = (Query(np.zeros(rows.n_columns), t) for t in range(len(rows.targets)))
        return [_conjugate_gradients(rows, problem, scaling, s, is_trial, advance) for s in starts]

    scaling = _one_scale(diagonal, tied)
    if is_wide and problem.alpha:
        # Equilibrating would spread the many eigenvalues that equal alpha, so only columns that
        # outweigh a typical row, and with it the other eigenvalues, are scaled, and only halfway.
        scaling = np.minimum(scaling, 1.0 / (problem.alpha + 3 * _typical_row(rows)))
        scaling = np.minimum(scaling, np.sqrt(scaling / diagonal))
    if is_wide or problem.alpha:
        runs = _run_in_pairs(rows, targets(scaling))
    else:
        planted = np.random.default_rng(0).standard_normal(rows.n_columns) * np.sqrt(scaling)
        probing = _conjugate_gradients(
            rows, problem._replace(tol=_PROBE_TOL), scaling, Query(planted), is_trial
        )
        probe, *runs = _run_in_pairs(rows, [probing, *targets(scaling)])
        tied, is_sure = np.abs(probe.coef) > _MISSED * np.sqrt(scaling), probe.converged
        if tied.any() and not is_trial:  # Only a direct solver can tell the rank.
            runs = _run_in_pairs(rows, targets(_one_scale(diagonal, tied)))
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
