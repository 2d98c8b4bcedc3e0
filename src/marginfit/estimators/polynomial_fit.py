"""Fits on monomials, with raw coefficients as accurate as the input allows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from marginfit.core import double_double as dd
from marginfit.core.design import ArrayDesign, Design
from marginfit.core.moments import Moments, first_precision, moments_of
from marginfit.core.monomials import Monomials
from marginfit.core.types import Array
from marginfit.estimators.polynomial_terms import PolynomialTerms
from marginfit.solvers.squares.factor import shortest
from marginfit.solvers.squares.problem import Squares, SquaresFit
from marginfit.solvers.squares.tall import solve_moments
from marginfit.stats.estimable import Estimable

# Up to this many multiply-adds, under a millisecond's worth, the exact expansion is simply used.
_ALWAYS_EXACT = 2**20
# Up to this many, under a second's worth, it is used for ill-conditioned or nearly exact fits.
_AFFORDABLY_EXACT = 2**32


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


def least_squares(terms: PolynomialTerms) -> tuple[PolynomialFit, SquaresFit]:
    """Fit in the stable basis; where terms are dependent, the raw slopes are the shortest."""
    design, fit_intercept = terms.source, terms.expansion.fit_intercept
    work = design.n_rows * terms.n_columns**2 if isinstance(design, ArrayDesign) else np.inf

    def precise_moments() -> Moments:
        if work <= _AFFORDABLY_EXACT:
            return replace(_exact_moments(design, terms.monomials), rounding=terms.rounding)
        return replace(moments_of(terms, "double-double"), rounding=terms.rounding)

    if work <= _ALWAYS_EXACT:
        moments = precise_moments()
    else:
        moments = replace(moments_of(terms, first_precision(terms)), rounding=terms.rounding)
        if work <= _AFFORDABLY_EXACT:  # Precise sums of rounded terms are not yet the best.
            moments = replace(moments, precise=False)
    fit = solve_moments(moments, Squares(0.0, fit_intercept), precise_moments)
    monomials = terms.monomials
    fits = [Estimable.of(fit.moments or moments, fit_intercept, t) for t in range(design.n_targets)]
    stable, columns = np.concatenate([each.coef for each in fits], axis=2), fits[0].columns
    both = np.concatenate((stable, monomials.to_raw(stable)), axis=1)
    if len(columns.factor.dropped):
        null = columns.with_intercept(columns.null)
        null = np.concatenate((null, monomials.to_raw(null)), axis=1)
        both = shortest(both, null, slice(-len(monomials), None))
    return PolynomialFit(*np.hsplit(both[0].T, 2)), fit


def penalised(terms: PolynomialTerms, estimator: Any) -> PolynomialFit:
    """Fit a linear estimator to the monomials."""
    source = terms.source
    rows: Design = terms
    if isinstance(source, ArrayDesign) and terms.n_columns > source.n_rows:
        # The whole expansion is then smaller than its moments.
        X = terms.monomials.expand(source.X)
        rows = ArrayDesign(X, source.y, source.weight, terms.column_names)
    slopes = np.atleast_2d(estimator.fit(rows).coef_)
    stable = np.column_stack((np.broadcast_to(estimator.intercept_, len(slopes)), slopes))
    return PolynomialFit(stable, terms.monomials.to_raw(dd.widen(stable.T))[0].T)
