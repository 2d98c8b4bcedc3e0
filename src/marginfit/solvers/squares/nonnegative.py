"""Least squares and ridge with w ≥ 0, by an active set over the unconstrained solvers."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrs

from marginfit.core import lapack
from marginfit.core.certificate import Certificate, scaled_gap
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array
from marginfit.solvers.squares.problem import EPSILON, SquaresFit

# A guess goes on for at most so many rounds, and frees no column that gains less than this share.
_MOST_GUESSES, _LEAST_GAIN = 60, 1e-9


class Subproblems(NamedTuple):
    """One target's problem, as the active set sees it."""

    solve: Callable[[Array], SquaresFit]  # The unconstrained fit on the given columns.
    descent: Callable[[Array], Array]  # Minus half the gradient, at given coefficients.
    norms: Array  # Of the centred, penalised columns.
    null_objective: float
    null_intercept: float
    guess: Array | None = None  # Which columns are likely to be free.


class _Point(NamedTuple):
    coef: Array
    fit: SquaresFit

    @property
    def objective(self) -> float:
        return self.fit.certificate.objective


def _positive_slopes(matrix: Array, cross: Array) -> tuple[Array, Array] | None:
    """Solve, dropping all negative columns at once; return the places left and their slopes."""
    kept = np.arange(len(cross))
    while len(kept):
        factor, failed = lapack.dpotrf(matrix)
        if failed:
            break
        if (slopes := dpotrs(factor, cross[kept])[0]).min() > 0:
            return kept, slopes
        kept, matrix = kept[slopes > 0], matrix[slopes > 0][:, slopes > 0]
    return None


def guess_free(
    products: Callable[[Array], Array], descent: Callable[[Array], Array], norms: Array, room: int
) -> Array:
    """The likely free columns, of which `room` can be independent, by quick rounds in float64.

    `products` gives the Gram matrix of some columns. Each round frees those that gain most, and
    fewer after a round that failed to lower the objective.
    """
    coef, explained, count = np.zeros(len(norms)), 0.0, len(norms)
    cross, per_norm = descent(coef), 1.0 / np.where(norms > 0, norms, np.inf)
    gain = cross * per_norm
    least = _LEAST_GAIN * np.abs(gain).max()
    for _ in range(_MOST_GUESSES):
        (free,), (gaining,) = coef.nonzero(), ((gain > least) & (coef == 0)).nonzero()
        if (count := min(count, len(gaining), (room - len(free) + 1) // 2)) <= 0:
            break
        tried = np.concatenate((free, gaining[np.argsort(-gain[gaining])[:count]]))
        found = _positive_slopes(products(tried), cross[tried])
        if found is None or (better := found[1] @ cross[tried[found[0]]]) <= explained:
            count //= 2
            continue
        coef[:], explained, count = 0.0, better, 4 * count
        coef[tried[found[0]]] = found[1]
        gain = descent(coef) * per_norm
    return coef > 0


def _solve_on(sub: Subproblems, is_free: Array) -> _Point:
    checkpoint()
    coef = np.zeros(len(is_free))
    if not is_free.any():
        certificate = Certificate(sub.null_objective, 0.0, True, 1, "intercept")
        return _Point(coef, SquaresFit(coef[None], np.array([sub.null_intercept]), certificate, 0))
    fit = sub.solve(np.flatnonzero(is_free))
    coef[is_free] = fit.coef[0]
    return _Point(coef, fit)


def _bold_step(sub: Subproblems, is_free: Array) -> _Point:
    """Solve, dropping all negative columns at once, until none is negative."""
    while (point := _solve_on(sub, is_free)).coef.min() < 0:
        is_free = point.coef > 0
    return point


def _safe_step(sub: Subproblems, coef: Array, entering: int) -> _Point:
    """Lawson and Hanson's step: free one column, and go back to each first zero crossing."""
    is_free = coef > 0
    is_free[entering] = True
    while (point := _solve_on(sub, is_free)).coef.min() < 0:
        negative = np.flatnonzero(point.coef < 0)
        reach = coef[negative] / (coef[negative] - point.coef[negative])
        coef = np.maximum(coef + reach.min() * (point.coef - coef), 0.0)
        is_free[negative[reach == reach.min()]] = False
    return point


def solve_nonnegative(sub: Subproblems) -> SquaresFit:
    """Minimise over w ≥ 0. Stops when no zero column's gradient exceeds its rounding error.

    Each round frees every column that would gain. If that does not lower the objective, it
    takes a step that must, so the method is finite; a round that neither lowers ends it too.
    """
    point = _bold_step(sub, np.zeros(len(sub.norms), bool) if sub.guess is None else sub.guess)
    per_norm = np.divide(1.0, sub.norms, np.zeros_like(sub.norms), where=sub.norms > 0)
    rounds = 0
    while True:
        rounds += 1
        gain = np.where(point.coef > 0, 0.0, np.maximum(sub.descent(point.coef), 0.0)) * per_norm
        is_gaining = gain > 8 * EPSILON * (np.sqrt(sub.null_objective) + sub.norms @ point.coef)
        if not is_gaining.any():
            break
        better = _bold_step(sub, is_gaining | (point.coef > 0))
        if not better.objective < point.objective:
            better = _safe_step(sub, point.coef, int(gain.argmax()))
        if not better.objective < point.objective:
            break
        point = better
    inner = point.fit.certificate
    gap = (inner.gap or 0.0) + scaled_gap(float(gain @ gain), point.objective, sub.null_objective)
    certificate = replace(inner, gap=gap, iterations=rounds, solver=f"active-set/{inner.solver}")
    free = np.flatnonzero(point.coef)
    dependent = free[point.fit.dependent].tolist() if len(free) == point.fit.coef.shape[1] else []
    return SquaresFit(point.coef[None], point.fit.intercept, certificate, point.fit.rank, dependent)
