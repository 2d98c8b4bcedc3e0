"""Ridge for many alphas from one decomposition."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from marginfit.core import lapack
from marginfit.core.design import ArrayDesign, Design
from marginfit.core.moments import SAFE_CONDITION, Moments, safe_cholesky
from marginfit.core.products import column_products, pooled_product
from marginfit.core.sharpening import precise_moments
from marginfit.core.short_moments import quick_moments
from marginfit.core.types import Array
from marginfit.solvers.squares.centred import Centred
from marginfit.solvers.squares.centred_sparse import centre
from marginfit.solvers.squares.factor import RESOLUTION, factorise, penalised_gram
from marginfit.solvers.squares.problem import Squares, SquaresFit
from marginfit.solvers.squares.solve import MOST_DIRECT, is_wide, solve_squares
from marginfit.solvers.squares.tall import solve_moments
from marginfit.solvers.squares.targets import (
    Targets,
    has_many_targets,
    measure_targets,
    target_groups,
)
from marginfit.solvers.squares.wide import deflated_kernel, row_space

# An eigendecomposition keeps enough digits for a spectrum this broad; an SVD keeps twice as many.
BROADEST_SPECTRUM = 1e8
# A Gram matrix whose diagonal spans no more than this is decomposed as it stands.
_EVEN_SCALES = 1e3


class Path(NamedTuple):
    """Models for each alpha and target."""

    coef: Array  # (alphas, targets, columns)
    intercept: Array  # (alphas, targets)


class Spectrum(NamedTuple):
    """(XᵀX + alpha I)⁻¹ = V diag(shrinkage[:, alpha]) Vᵀ, for centred X and each alpha."""

    V: Array
    shrinkage: Array
    projections: Array  # VᵀXᵀy, (directions, targets).
    mean: Array  # Of [X y]; zero without an intercept.
    intercept_leverage: float

    def components(self) -> Array:
        """The coefficients in the basis V, (directions, alphas, targets)."""
        return self.projections[:, None, :] * self.shrinkage[:, :, None]

    def path(self) -> Path:
        coef = np.tensordot(self.components(), self.V, (0, 1))
        n_columns = len(self.V)
        return Path(coef, self.mean[n_columns:] - coef @ self.mean[:n_columns])


def _even_spectrum(matrix: Array, extra: Array) -> tuple[Array, Array] | None:
    """V and the shrinkage for each extra penalty, if the unscaled matrix is well-conditioned."""
    if not matrix.diagonal().max() <= _EVEN_SCALES * matrix.diagonal().min():
        return None
    values, V = lapack.eigh(matrix)
    if not values[-1] <= SAFE_CONDITION * values[0]:
        return None
    return V, 1.0 / np.add.outer(values, extra)


def spectrum_of(
    moments: Moments, alphas: Array, fit_intercept: bool, targets: Targets | None = None
) -> Spectrum | None:
    """Decompose for positive alphas, or return None if that needs precise moments.

    With RᵀR = XᵀX + (least alpha) I, it is R⁻¹ that is decomposed, unless the columns are of like
    scale. Its large singular values are the directions that a penalty acts on, so columns of very
    unequal scale lose nothing.
    """
    least, n_columns = float(alphas.min()), moments.n_columns
    gram, _ = penalised_gram(moments, least, fit_intercept)
    matrix, extra = gram[0, :n_columns, :n_columns], alphas - least
    cross = gram[0, :n_columns, n_columns:] if targets is None else targets.cross
    mean = moments.mean if targets is None else np.append(moments.mean, targets.mean[0])
    rest = mean * fit_intercept, fit_intercept / moments.weight
    if found := safe_cholesky(matrix):
        if extra.any() and (even := _even_spectrum(matrix, extra)):
            return Spectrum(*even, even[0].T @ cross, *rest)
        inverse = lapack.dtrtri(found[0])[0] / found[1][:, None]
        whitened = inverse.T @ cross
    elif moments.precise:
        factor = factorise(gram, RESOLUTION * np.sqrt(matrix.diagonal()))
        inverse, whitened = factor.inverse, factor.R[0, :, n_columns:]
    else:
        return None
    if not extra.any():
        return Spectrum(inverse, np.ones((n_columns, len(alphas))), whitened, *rest)
    if alphas.max() * np.linalg.norm(inverse) ** 2 <= BROADEST_SPECTRUM:
        values, turn = lapack.eigh(column_products(inverse))
    else:
        turn, roots, _ = lapack.svd(inverse.T)
        values = roots**2
    shrinkage = 1.0 / (1.0 + np.outer(np.maximum(values, 0.0), extra))
    return Spectrum(pooled_product(inverse, turn), shrinkage, turn.T @ whitened, *rest)


class Measured(NamedTuple):
    """Tall rows with some or all of their targets, summarised and decomposed."""

    design: Design
    moments: Moments
    targets: Targets | None
    spectrum: Spectrum


def measure(design: Design, alphas: Array, fit_intercept: bool) -> list[Measured]:
    """The spectrum for all targets or, if they are many and need precision, for each group."""
    if has_many_targets(design):
        moments, targets = measure_targets(design, fit_intercept)
        if spectrum := spectrum_of(moments, alphas, fit_intercept, targets):
            return [Measured(design, moments, targets, spectrum)]
        return [measure(group, alphas, fit_intercept)[0] for group in target_groups(design)]
    moments = quick_moments(design)
    while (spectrum := spectrum_of(moments, alphas, fit_intercept)) is None:
        moments = precise_moments(design, moments)
    return [Measured(design, moments, None, spectrum)]


def _tall_path(design: Design, alphas: Array, fit_intercept: bool) -> Path:
    paths = [part.spectrum.path() for part in measure(design, alphas, fit_intercept)]
    return Path(*(np.concatenate(parts, axis=1) for parts in zip(*paths, strict=True)))


class RowSpectrum(NamedTuple):
    """(A Aᵀ + alpha I)⁻¹ = Q diag(inverses[:, alpha]) Qᵀ, on centred vectors."""

    Q: Array
    inverses: Array

    def duals(self, rows: Centred) -> Array:
        """(A Aᵀ + alpha I)⁻¹ y, with shape (rows, alphas, targets)."""
        components = (rows.targets @ self.Q).T[:, None, :] * self.inverses[:, :, None]
        duals = pooled_product(self.Q, components.reshape(len(components), -1))
        return duals.reshape(rows.n_rows, *components.shape[1:])


def row_spectrum(rows: Centred, kernel: Array, alphas: Array) -> RowSpectrum | None:
    """The decomposition of a deflated kernel, or None if that would keep too few digits."""
    values, Q = lapack.eigh(kernel)
    if rows.n_rows == 1 or values[-1] > 10 * BROADEST_SPECTRUM * (values[0] + alphas.min()):
        return None
    kept = slice(rows.n_rows - rows.fit_intercept)
    return RowSpectrum(Q[:, kept], 1.0 / np.add.outer(values[kept], alphas))


def in_row_space(rows: Centred) -> tuple[Array, ArrayDesign]:
    """A basis of the rows, and the tall design that has the same ridge fits in that basis."""
    basis, coordinates = row_space(rows)
    return basis, ArrayDesign(coordinates / rows.root[:, None], rows.design.y, rows.design.weight)


def wide_path(rows: Centred, kernel: Array, alphas: Array) -> Path:
    """The ridge fit for each positive alpha, from the deflated kernel."""
    if spectrum := row_spectrum(rows, kernel, alphas):
        duals = spectrum.duals(rows).reshape(rows.n_rows, -1).T
        coef = rows.slopes(duals).reshape(len(alphas), -1, rows.n_columns)
    else:
        basis, reduced = in_row_space(rows)
        coef = _tall_path(reduced, alphas, rows.fit_intercept).coef @ basis.T
    return Path(coef, rows.intercepts(coef))


def one_by_one(solve: Callable[[float], SquaresFit], alphas: Array) -> Path:
    """A path from a separate solve for each alpha."""
    fits = [solve(alpha) for alpha in alphas.tolist()]
    return Path(np.array([fit.coef for fit in fits]), np.array([fit.intercept for fit in fits]))


def moments_path(moments: Moments, alphas: Array, fit_intercept: bool) -> Path | None:
    """The ridge fit for each alpha, or None if that needs precise moments."""
    if alphas.all():
        spectrum = spectrum_of(moments, alphas, fit_intercept)
        return None if spectrum is None else spectrum.path()
    if not moments.precise:
        return None
    return one_by_one(lambda alpha: solve_moments(moments, Squares(alpha, fit_intercept)), alphas)


def ridge_path(design: ArrayDesign, alphas: Array, fit_intercept: bool) -> Path:
    """The ridge fit for each alpha."""
    if not alphas.all() or (design.is_sparse and min(design.X.shape) > MOST_DIRECT // 2):
        return one_by_one(lambda a: solve_squares(design, Squares(a, fit_intercept)), alphas)
    if is_wide(design):
        rows = centre(design, fit_intercept)
        return wide_path(rows, deflated_kernel(rows), alphas)
    return _tall_path(design, alphas, fit_intercept)
