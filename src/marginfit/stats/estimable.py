"""The part of a least-squares fit that the data identifies, on which all inference rests."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marginfit.core import double_double as dd
from marginfit.core.moments import Moments
from marginfit.core.types import Array, Matrix
from marginfit.solvers.squares.factor import (
    Factor,
    factorise,
    null_vectors,
    penalised_gram,
    rough_factor,
)

_FEW_COLUMNS = 64


@dataclass(frozen=True)
class Columns:
    """The columns of X, factorised in their order, and how the later ones depend on the earlier."""

    moments: Moments
    fit_intercept: bool
    gram: Array  # Double-double, of [X y].
    factor: Factor
    null: Array  # Double-double null vectors, one column for each dropped column of X.

    @classmethod
    def of(cls, moments: Moments, fit_intercept: bool) -> "Columns":
        gram, noise = penalised_gram(moments, 0.0, fit_intercept)
        # Digits beyond those of float64 moments are not worth a large precise factor.
        is_rough = not moments.precise and moments.n_columns > _FEW_COLUMNS
        factor = (is_rough and rough_factor(gram, noise)) or factorise(gram, noise)
        return cls(moments, fit_intercept, gram, factor, null_vectors(factor, gram, noise))

    @cached_property
    def precise_mean(self) -> Array:
        """The double-double means of [X y], or zeros without an intercept."""
        return self.moments.precise_mean() * self.fit_intercept

    @property
    def mean(self) -> Array:
        """The means of the columns, or zeros without an intercept."""
        return self.precise_mean[0, : self.moments.n_columns]

    @property
    def n_parameters(self) -> int:
        """The number of estimable coefficients, with the intercept."""
        return len(self.factor.kept) + self.fit_intercept

    def with_intercept(self, slopes: Array) -> Array:
        """Double-double columns of slopes, below the intercepts that centre them."""
        mean = self.precise_mean[:, None, : self.moments.n_columns]
        return np.concatenate((dd.product(-mean, slopes), slopes), axis=1)

    def whiten(self, X: Matrix) -> Array:
        """Rows in coordinates where the weighted training rows are orthonormal, intercept first."""
        inverse = self.factor.inverse
        inverse = inverse[:, self.factor.kept] if len(self.factor.dropped) else inverse
        rows = np.empty((X.shape[0], self.n_parameters))
        rows[:, : int(self.fit_intercept)] = self.moments.weight**-0.5
        if isinstance(X, np.ndarray):
            np.matmul(X - self.mean, inverse, out=rows[:, int(self.fit_intercept) :])
        else:
            rows[:, int(self.fit_intercept) :] = X @ inverse - self.mean @ inverse
        return rows

    def is_estimable(self, X: Matrix) -> Array:
        """Whether each row obeys the training rows' dependences, so that its mean is identified."""
        null = self.null[0]
        spread = np.sqrt(np.abs(self.gram[0].diagonal()[: len(null)]) / self.moments.weight)
        size = abs(X) @ np.abs(null) + np.abs(self.mean) @ np.abs(null)
        slack = 1e-9 * spread @ np.abs(null) + 8 * self.moments.rounding * size
        return (np.abs(X @ null - self.mean @ null) <= slack).all(axis=1)

    def covariance_root(self) -> Array:
        """Double-double L, with L Lᵀ the inverse Gram matrix of [1 X]; it undoes `whiten`."""
        kept, first = self.factor.kept, int(self.fit_intercept)
        inverse = np.zeros((2, self.moments.n_columns, first + len(kept)))
        if self.moments.precise or self.factor.R[1].any():
            inverse[0, kept, first + np.arange(len(kept))] = 1.0
            inverse = self.factor.back_substitute(inverse)
        else:  # A float64 factor has no more digits to give.
            inverse[0, :, first:] = self.factor.inverse[:, kept]
        root = self.with_intercept(inverse)
        root[0, 0, :first] = self.moments.weight**-0.5
        return root

    def inflation(self) -> Array:
        """Each column's variance inflation factor among the kept columns; NaN for dropped ones."""
        squares = self.gram[0].diagonal()[: self.moments.n_columns]
        factors = np.add.reduce(self.factor.inverse**2, axis=1) * squares
        factors[self.factor.dropped] = np.nan
        return factors


@dataclass(frozen=True)
class Estimable:
    """The fit of one target on the independent columns; the dependent ones have zero slopes."""

    columns: Columns
    coef: Array  # Double-double, (1 + columns, 1): the intercept, even if zero, comes first.
    residual_sum: float

    @classmethod
    def of(cls, moments: Moments, fit_intercept: bool, target: int = 0) -> "Estimable":
        n_columns = moments.n_columns
        if moments.n_targets > 1:
            moments = moments.select(np.arange(n_columns), np.array([target]))
        columns = Columns.of(moments, fit_intercept)
        coef = columns.with_intercept(columns.factor.regress(np.array([n_columns])))
        coef[:, 0] = dd.add_multiple(coef[:, 0].copy(), (1.0, 0.0), columns.precise_mean[:, -1:])
        explained = columns.factor.R[:, :, -1:]
        left = dd.add_product(columns.gram[:, -1:, -1:].copy(), -explained.mT, explained)
        return cls(columns, coef, max(float(left[0, 0, 0]), 0.0))

    def count(self, frequency: bool) -> float:
        """The number of observations: rows, or the sum of the weights if those are frequencies."""
        return self.columns.moments.weight if frequency else self.columns.moments.rows

    def degrees(self, frequency: bool) -> float:
        """The residual degrees of freedom."""
        return self.count(frequency) - self.columns.n_parameters

    def variance(self, frequency: bool) -> float:
        """The estimated variance of the error of an observation of weight one."""
        degrees = self.degrees(frequency)
        return self.residual_sum / degrees if degrees > 0 else np.nan

    def residuals(self, whitened: Array, y: Array) -> Array:
        """y less the fitted values of whitened rows."""
        columns = self.columns
        effects = columns.factor.R[0, columns.factor.kept, -1]
        centred = y - columns.moments.mean[-1] * columns.fit_intercept
        return centred - whitened[:, int(columns.fit_intercept) :] @ effects
