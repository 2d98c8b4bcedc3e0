"""Fits on monomials, with raw coefficients as accurate as the input allows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from marginfit.core import double_double as dd
from marginfit.core.design import ArrayDesign, Design
from marginfit.core.moments import Moments, first_precision, moments_of
from marginfit.core.monomials import Monomials
from marginfit.core.types import Array
from marginfit.solvers.squares.factor import factorise, penalised_gram, shortest
from marginfit.solvers.squares.problem import EPSILON, Squares, SquaresFit
from marginfit.solvers.squares.tall import solve_moments
from marginfit.stats.estimable import Estimable

# Up to this many multiply-adds, under a millisecond's worth, the exact expansion is simply used.
_ALWAYS_EXACT = 2**20
# Up to this many, under a second's worth, it is used for ill-conditioned or nearly exact fits.
_AFFORDABLY_EXACT = 2**32


class Standardised(NamedTuple):
    """How columns are shifted and scaled, and the relative noise of the result."""

    shift: Array
    scale: Array
    rounding: float


def standardise(design: Design, expanded: Array, fit_intercept: bool) -> Standardised:
    """Scale the expanded columns and, with an intercept, centre them; it takes one pass."""
    moments = moments_of(design, "adaptive")
    gram, noise = penalised_gram(moments, 0.0, True)
    spread = np.sqrt(np.abs(gram[0].diagonal()[: design.n_columns]))
    is_constant = spread <= noise
    shift, scale = np.zeros(design.n_columns), np.ones(design.n_columns)
    shift[expanded] = moments.mean[expanded] * fit_intercept
    scale[expanded] = np.where(is_constant, 1.0, spread / np.sqrt(moments.weight))[expanded]
    if fit_intercept:
        # Exactly constant columns vanish when shifted; nearly constant ones must be kept out.
        scale[is_constant & (spread > 0)] = np.inf
    # The columns' own rounding matters only where it hides a dependence among them.
    rounding = EPSILON
    if not is_constant[factorise(gram, noise).dropped].all():
        rounding = float((noise / np.where(is_constant, np.inf, spread)).max())
    return Standardised(shift, scale, rounding)


def _exact_moments(design: Design, monomials: Monomials) -> Moments:
    """The moments of unrounded monomials: those of their high and low parts, added up."""
    parts, size = (
        moments_of(monomials.design(design, exactly=True), "double-double"),
        len(monomials),
    )
    low, origin = slice(size, 2 * size), parts.origin.copy()
    origin[low] = 0.0
    sums = parts.sums_about(origin)
    for _ in ("rows", "columns"):
        sums[:, :size] = dd.add_multiple(sums[:, :size].copy(), (1.0, 0.0), sums[:, low])
        sums = np.delete(sums, low, axis=1).mT
    return replace(parts, n_columns=size, origin=np.delete(origin, low), sums=sums.copy())


class PolynomialFit(NamedTuple):
    """Rows of [intercept, slopes] for each target, in the stable basis and in raw monomials."""

    stable: Array
    raw: Array


def least_squares(
    design: Design, monomials: Monomials, rounding: float, fit_intercept: bool
) -> tuple[PolynomialFit, SquaresFit]:
    """Fit in the stable basis; where terms are dependent, the raw slopes are the shortest."""
    terms = monomials.design(design)
    work = design.n_rows * len(monomials) ** 2 if isinstance(design, ArrayDesign) else np.inf

    def precise_moments() -> Moments:
        if work <= _AFFORDABLY_EXACT:
            return replace(_exact_moments(design, monomials), rounding=rounding)
        return replace(moments_of(terms, "double-double"), rounding=rounding)

    if work <= _ALWAYS_EXACT:
        moments = precise_moments()
    else:
        moments = replace(moments_of(terms, first_precision(terms)), rounding=rounding)
        if work <= _AFFORDABLY_EXACT:  # Precise sums of rounded terms are not yet the best.
            moments = replace(moments, precise=False)
    fit = solve_moments(moments, Squares(0.0, fit_intercept), precise_moments)
    fits = [Estimable.of(fit.moments or moments, fit_intercept, t) for t in range(design.n_targets)]
    stable, columns = np.concatenate([each.coef for each in fits], axis=2), fits[0].columns
    both = np.concatenate((stable, monomials.to_raw(stable)), axis=1)
    if len(columns.factor.dropped):
        null = columns.with_intercept(columns.null)
        null = np.concatenate((null, monomials.to_raw(null)), axis=1)
        both = shortest(both, null, slice(-len(monomials), None))
    return PolynomialFit(*np.hsplit(both[0].T, 2)), fit


def penalised(design: Design, monomials: Monomials, estimator: Any) -> PolynomialFit:
    """Fit a linear estimator to the monomials."""
    terms: Design = monomials.design(design)
    if isinstance(design, ArrayDesign) and len(monomials) > design.n_rows:
        # The whole expansion is then smaller than its moments.
        terms = ArrayDesign(monomials.expand(design.X), design.y, design.weight, terms.column_names)
    slopes = np.atleast_2d(estimator.fit(terms).coef_)
    stable = np.column_stack((np.broadcast_to(estimator.intercept_, len(slopes)), slopes))
    return PolynomialFit(stable, monomials.to_raw(dd.widen(stable.T))[0].T)
