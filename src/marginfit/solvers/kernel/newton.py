"""Newton's method on the free rows, for where pair steps crawl: large C, or a low rank."""

import numpy as np

from marginfit.core import lapack
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array

# Relative to the largest entry. It makes the step a proximal one, so a singular matrix is fine.
_RIDGE = 1e-11


def newton_point(matrix: Array, rates: Array, coef: Array, lower: Array, upper: Array) -> Array:
    """Coefficients with the same sum that raise ratesᵀΔ − ½ΔᵀKΔ, where Δ is their change.

    It walks towards the maximum. A row that meets its bound on the way is held there, by
    eliminating it from the inverse of K. If nothing is gained, `coef` itself is returned.
    """
    size = len(coef)
    inverse = _regularised_inverse(matrix)
    if inverse is None:
        return coef
    rates = rates - rates.mean()
    point, direction, moving = coef.copy(), inverse @ rates, np.ones(size)
    eliminated = np.empty((size, size))
    column = inverse.sum(axis=1)
    pivot, excess = column.sum(), direction.sum()
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for count in range(1, size):
            if not pivot > 0:
                break
            checkpoint()
            direction -= excess / pivot * column
            direction -= direction @ moving / (size + 1 - count)
            direction *= moving
            eliminated[count - 1] = column / np.sqrt(pivot)
            bounds = np.where(direction > 0, upper, lower)
            rooms = np.where(direction == 0, np.inf, (bounds - point) / direction)
            row = rooms.argmin()
            if rooms[row] >= 1:
                point += direction
                break
            point += rooms[row] * direction
            direction *= 1 - rooms[row]
            point[row], moving[row] = bounds[row], 0
            column = inverse[row] - eliminated[:count, row] @ eliminated[:count]
            pivot, excess = column[row], direction[row]

    point = np.clip(point, lower, upper)
    slack = np.minimum(point - lower, upper - point)
    row, drift = slack.argmax(), (point - coef).sum()
    point[row] -= drift
    change = point - coef
    gained = abs(drift) <= slack[row] and change @ (rates - matrix @ change / 2) > 0
    return point if gained else coef


def _regularised_inverse(matrix: Array) -> Array | None:
    """None for an indefinite matrix."""
    ridged = np.array(matrix, order="C")
    ridged.flat[:: len(ridged) + 1] += _RIDGE * max(matrix.diagonal().max(), 1e-100)
    factor, failed = lapack.dpotrf(ridged.T, lower=True, overwrite_a=True)
    if failed:
        return None
    triangle = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    inverse = np.add(triangle, triangle.T, order="C")
    inverse.flat[:: len(inverse) + 1] /= 2
    return inverse
