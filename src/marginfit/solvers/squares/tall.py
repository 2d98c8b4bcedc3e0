"""Least squares and ridge from the moments of the rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from marginfit.core import double_double as dd
from marginfit.core.design import Design
from marginfit.core.double_double import ZERO, add_row
from marginfit.core.jit import jit
from marginfit.core.moments import SAFE_CONDITION, Moments, safe_cholesky
from marginfit.core.products import pooled_product
from marginfit.core.sharpening import precise_moments
from marginfit.core.short_moments import quick_moments
from marginfit.core.types import Array
from marginfit.solvers.squares.factor import (
    RESOLUTION,
    cholesky_solve,
    condition_limit,
    factorise,
    null_vectors,
    penalised_gram,
    shortest,
)
from marginfit.solvers.squares.problem import EPSILON, Squares, SquaresFit, certify, stack_fits
from marginfit.solvers.squares.targets import (
    Targets,
    has_many_targets,
    measure_targets,
    target_groups,
)

# Below this share of the target's variation, float64 moments leave the residual sum few digits.
_NEARLY_EXACT = 1e-6


@jit
def _measure(gram: Array, coef: Array, target: int, descent: Array) -> float:
    n_columns, own = len(coef), len(coef) + target
    products = np.empty((2, 1, gram.shape[1]))
    for j in range(gram.shape[1]):
        products[0, 0, j], products[1, 0, j] = gram[0, own, j], gram[1, own, j]
    for j in range(n_columns):
        add_row(products, ZERO, (-coef[j, target], 0.0), gram, j, ZERO)
    objective = products[0, 0, own]
    for j in range(n_columns):
        descent[j, target] = products[0, 0, j]
        objective -= coef[j, target] * products[0, 0, j]
    return float(objective) if objective > 0 else 0.0


def _objectives_and_descent(gram: Array, coef: Array) -> tuple[Array, Array]:
    """The objectives at float64 `coef` (columns, targets), and minus half their gradients."""
    descent = np.empty(coef.shape)
    return np.array([_measure(gram, coef, t, descent) for t in range(coef.shape[1])]), descent


def _finish(
    moments: Moments, problem: Squares, coef: Array, objectives: Array, excess: Array,
    null: Array, solver: str, target_mean: Array | None = None,
) -> SquaresFit:  # fmt: skip
    """Add the intercepts, and charge the certificate for rounding the model to float64."""
    n_columns, intercept = moments.n_columns, np.zeros(len(null))
    if problem.fit_intercept:
        mean = moments.precise_mean()
        exact = (mean[:, n_columns:] if target_mean is None else target_mean)[:, None].copy()
        intercept, lost = dd.add_product(exact, -mean[:, None, :n_columns], coef)[:, 0]
        bias = moments.weight * (lost + mean[0, :n_columns] @ coef[1]) ** 2
        objectives, excess = objectives + bias, excess + bias
    certificate = certify(objectives, excess, null, solver)
    return SquaresFit(coef[0].T.copy(), intercept, certificate, n_columns, moments=moments)


def _by_normal_equations(
    moments: Moments, problem: Squares, gram: Array, noise: Array, targets: Targets | None = None
) -> SquaresFit | None:
    """The fit by a float64 Cholesky factor, or None where that would not be safe."""
    n_columns = moments.n_columns
    squares, matrix = gram[0].diagonal(), gram[0, :n_columns, :n_columns]
    cross, null, mean = targets or (gram[0, :n_columns, n_columns:], squares[n_columns:], None)
    (constant,) = (squares[:n_columns] == 0).nonzero()
    if len(constant):
        matrix, noise = matrix.copy(), noise.copy()
        matrix[constant, constant], noise[constant] = 1.0, 0.0
    found = safe_cholesky(matrix, condition_limit(matrix, noise))
    if found is None:
        return None
    first = cholesky_solve(found, cross)
    if moments.precise:
        objectives, descent = _objectives_and_descent(gram, first)
        coef = dd.difference(first, -cholesky_solve(found, descent))
    else:  # A step of refinement would gain nothing that these moments know.
        objectives = null - np.einsum("ij,ij->j", first, 2 * cross - pooled_product(matrix, first))
        coef = dd.widen(first)
    if (objectives < _NEARLY_EXACT * null).any():
        return None
    # The moments are off by about ε times this size, which the inverse magnifies.
    size = np.sqrt(null) + found[1] @ np.abs(first)
    excess = (EPSILON * size) ** 2 * (1.0 if moments.precise else SAFE_CONDITION)
    fit = _finish(moments, problem, coef, objectives, excess, null, "normal-equations", mean)
    fit.rank, fit.dependent = n_columns - len(constant), constant.tolist()
    return fit


def _by_precise_factor(moments: Moments, problem: Squares, gram: Array, noise: Array) -> SquaresFit:
    n_columns = moments.n_columns
    factor = factorise(gram, noise)
    coef = factor.regress(np.arange(n_columns, gram.shape[1]))
    dependent = np.zeros(n_columns, dtype=bool)
    if len(factor.dropped):
        null_space = null_vectors(factor, gram, noise)
        coef, dependent = shortest(coef, null_space), null_space[0].any(axis=1)
    objectives, descent = _objectives_and_descent(gram, coef[0])
    norms = np.sqrt(np.abs(gram[0].diagonal()))
    size = norms[n_columns:] + norms[:n_columns] @ np.abs(coef[0])
    # The root of the sum of the variance inflation factors, which bounds the inverse's norm.
    magnification = np.linalg.norm(factor.inverse * norms[:n_columns, None])
    excess = np.add.reduce((factor.inverse.T @ descent) ** 2)
    excess += (RESOLUTION**2 * magnification * size) ** 2
    # Moments may be precise in their weak directions only.
    excess += EPSILON**2 * SAFE_CONDITION * objectives
    null = gram[0].diagonal()[n_columns:]
    fit = _finish(moments, problem, coef, objectives, excess, null, "double-double-svd")
    fit.rank, fit.dependent = len(factor.kept), np.flatnonzero(dependent).tolist()
    return fit


def solve_moments(
    moments: Moments, problem: Squares, sharpen: Callable[[], Moments] | None = None
) -> SquaresFit:
    """Solve the unconstrained problem directly.

    The normal equations serve where their equilibrated condition number is at most 1e6 and the
    fit is not nearly exact. Otherwise the factor is computed in double-double, which decides
    the rank. That needs precise moments, which `sharpen` is asked for if these are not.
    """
    gram, noise = penalised_gram(moments, problem.alpha, problem.fit_intercept)
    if fit := _by_normal_equations(moments, problem, gram, noise):
        return fit
    if sharpen is not None and not moments.precise:
        return solve_moments(sharpen(), problem)
    return _by_precise_factor(moments, problem, gram, noise)


def solve_tall(
    design: Design,
    problem: Squares,
    moments: Moments | None = None,
    targets: Targets | None = None,
) -> SquaresFit:
    """Solve the unconstrained problem from moments, in one pass unless the rows are in memory.

    The `moments` may be known already; with `targets`, they are those of the columns alone.
    """
    if moments is None and has_many_targets(design):
        moments, targets = measure_targets(design, problem.fit_intercept)
    rough = moments or quick_moments(design)
    if targets is None:
        return solve_moments(rough, problem, lambda: precise_moments(design, rough))
    gram, noise = penalised_gram(rough, problem.alpha, problem.fit_intercept)
    if fit := _by_normal_equations(rough, problem, gram, noise, targets):
        return fit
    fits = [solve_moments(precise_moments(group), problem) for group in target_groups(design)]
    alone = fits[0].moments and fits[0].moments.select(np.arange(design.n_columns), np.arange(0))
    return replace(stack_fits(fits), moments=alone)
