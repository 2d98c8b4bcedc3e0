"""Least squares and ridge from the moments of the rows."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from marginfit.core import double_double as dd
from marginfit.core.design import Design
from marginfit.core.moments import (
    SAFE_CONDITION,
    Moments,
    first_precision,
    moments_of,
    safe_cholesky,
)
from marginfit.core.types import Array
from marginfit.solvers.squares.factor import (
    RESOLUTION,
    factorise,
    null_vectors,
    penalised_gram,
    shortest,
)
from marginfit.solvers.squares.problem import EPSILON, Squares, SquaresFit, certify

# Below this share of the target's variation, float64 moments leave the residual sum few digits.
_NEARLY_EXACT = 1e-6


def _directions(coef: Array) -> Array:
    """For double-double `coef` (columns, targets), the rows d with d · [x y] the residuals."""
    n_columns, n_targets = coef.shape[1:]
    directions = np.zeros((2, n_targets, n_columns + n_targets))
    directions[:, :, :n_columns] = -coef.mT
    directions[0].flat[n_columns :: n_columns + n_targets + 1] = 1.0
    return directions


def _objectives_and_descent(gram: Array, coef: Array) -> tuple[Array, Array]:
    """The objectives at float64 `coef`, and minus half their gradients."""
    directions = _directions(dd.widen(coef))
    products = dd.product(directions, gram)[0]
    objectives = np.maximum(np.add.reduce(products * directions[0], axis=1), 0.0)
    return objectives, products[:, : len(coef)].T


def _finish(
    moments: Moments,
    problem: Squares,
    coef: Array,
    objectives: Array,
    excess: Array,
    null: Array,
    solver: str,
) -> SquaresFit:
    """Add the intercepts, and charge the certificate for rounding the model to float64."""
    intercept = np.zeros(moments.n_targets)
    if problem.fit_intercept:
        mean = moments.precise_mean()
        exact = dd.product(_directions(coef), mean[:, :, None])[:, :, 0]
        intercept = exact[0]
        bias = moments.weight * (exact[1] + mean[0, : moments.n_columns] @ coef[1]) ** 2
        objectives, excess = objectives + bias, excess + bias
    certificate = certify(objectives, excess, null, solver)
    return SquaresFit(coef[0].T.copy(), intercept, certificate, moments.n_columns, moments=moments)


def _by_normal_equations(
    moments: Moments, problem: Squares, gram: Array, noise: Array
) -> SquaresFit | None:
    """The fit by a float64 Cholesky factor, or None where that would not be safe."""
    n_columns = moments.n_columns
    squares = gram[0].diagonal()
    matrix, null = gram[0, :n_columns, :n_columns], squares[n_columns:]
    constant = np.flatnonzero(squares[:n_columns] == 0)
    if len(constant):
        matrix, noise = matrix.copy(), noise.copy()
        matrix[constant, constant], noise[constant] = 1.0, 0.0
    # Columns within their noise of a dependence must go to the factor that can tell.
    blur = float(noise @ (noise / np.abs(matrix.diagonal())))
    found = safe_cholesky(matrix, 1.0 / (1.0 / SAFE_CONDITION + 4.0 * blur))
    if found is None:
        return None
    factor, scale = found[0], found[1][:, None]

    def solve(values: Array) -> Array:
        return lapack.dpotrs(factor, values / scale)[0] / scale

    first = solve(gram[0, :n_columns, n_columns:])
    objectives, descent = _objectives_and_descent(gram, first)
    if (objectives < _NEARLY_EXACT * null).any():
        return None
    coef = dd.difference(first, -solve(descent))
    size = np.sqrt(null) + np.add.reduce(np.abs(coef[0]) * scale)
    # The moments are off by about ε times this size, which the inverse magnifies.
    excess = (EPSILON * size) ** 2 * (1.0 if moments.precise else SAFE_CONDITION)
    fit = _finish(moments, problem, coef, objectives, excess, null, "normal-equations")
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
    condition = factor.condition()
    excess = np.add.reduce((factor.inverse.T @ descent) ** 2)
    excess += (RESOLUTION**2 * condition * size) ** 2
    null = gram[0].diagonal()[n_columns:]
    fit = _finish(moments, problem, coef, objectives, excess, null, "double-double-svd")
    fit.rank, fit.dependent = len(factor.kept), np.flatnonzero(dependent).tolist()
    fit.condition = condition
    return fit


def solve_moments(
    moments: Moments, problem: Squares, precise_moments: Callable[[], Moments] | None = None
) -> SquaresFit:
    """Solve the unconstrained problem directly.

    The normal equations serve where their equilibrated condition number is at most 1e6 and the
    fit is not nearly exact. Otherwise the factor is computed in double-double, which decides
    the rank, and its singular values give the condition number. That needs precise moments,
    which are asked for if these are not.
    """
    gram, noise = penalised_gram(moments, problem.alpha, problem.fit_intercept)
    if fit := _by_normal_equations(moments, problem, gram, noise):
        return fit
    if precise_moments is not None and not moments.precise:
        return solve_moments(precise_moments(), problem)
    return _by_precise_factor(moments, problem, gram, noise)


def solve_tall(design: Design, problem: Squares, moments: Moments | None = None) -> SquaresFit:
    """Solve the unconstrained problem from moments, in one pass unless the rows are in memory."""
    moments = moments or moments_of(design, first_precision(design))
    return solve_moments(moments, problem, lambda: moments_of(design, "double-double"))
