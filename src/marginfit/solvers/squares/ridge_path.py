"""Ridge for many alphas from one decomposition: coefficients and leave-one-out residuals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, lapack, svd

from marginfit.core.design import ArrayDesign, Block, Design, merge_all
from marginfit.core.errors import InputError
from marginfit.core.memory import require_memory
from marginfit.core.moments import Moments, first_precision, moments_of, safe_cholesky
from marginfit.core.products import linear_predictions
from marginfit.core.types import Array
from marginfit.solvers.squares.centred import Centred
from marginfit.solvers.squares.centred_sparse import centre
from marginfit.solvers.squares.factor import RESOLUTION, factorise, penalised_gram
from marginfit.solvers.squares.problem import Squares, SquaresFit, stack_fits
from marginfit.solvers.squares.solve import (
    MOST_DIRECT,
    factor_size,
    is_wide,
    solve_squares,
    target_groups,
)
from marginfit.solvers.squares.tall import solve_moments, solve_tall
from marginfit.solvers.squares.wide import deflated_kernel, row_space, solve_wide

# An eigendecomposition keeps enough digits for a spectrum this broad; an SVD keeps twice as many.
_BROADEST_SPECTRUM = 1e8
_PIECE_VALUES = 2**17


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
        """The coefficients in the basis V, (directions, targets, alphas)."""
        return self.projections[:, :, None] * self.shrinkage[:, None, :]

    def path(self) -> Path:
        coef = np.tensordot(self.components(), self.V, (0, 1)).transpose(1, 0, 2)
        n_columns = len(self.V)
        return Path(coef, self.mean[n_columns:] - coef @ self.mean[:n_columns])


def spectrum_of(moments: Moments, alphas: Array, fit_intercept: bool) -> Spectrum | None:
    """Decompose for positive alphas, or return None if that needs precise moments.

    With RᵀR = XᵀX + (least alpha) I, it is R⁻¹ that is decomposed. Its large singular values
    are the directions that a penalty acts on, so columns of very unequal scale lose nothing.
    """
    least, n_columns = float(alphas.min()), moments.n_columns
    gram, _ = penalised_gram(moments, least, fit_intercept)
    if found := safe_cholesky(gram[0, :n_columns, :n_columns]):
        inverse = lapack.dtrtri(found[0])[0] / found[1][:, None]
        whitened = inverse.T @ gram[0, :n_columns, n_columns:]
    elif moments.precise:
        factor = factorise(gram, RESOLUTION * np.sqrt(gram[0].diagonal()[:n_columns]))
        inverse, whitened = factor.inverse, factor.R[0, :, n_columns:]
    else:
        return None
    if alphas.max() * np.vdot(inverse, inverse) <= _BROADEST_SPECTRUM:
        values, turn = eigh(inverse.T @ inverse, driver="evd", check_finite=False)
    else:
        turn, roots, _ = svd(inverse.T, check_finite=False)
        values = roots**2
    return Spectrum(
        inverse @ turn,
        1.0 / (1.0 + np.outer(np.maximum(values, 0.0), alphas - least)),
        turn.T @ whitened,
        moments.mean * fit_intercept,
        fit_intercept / moments.weight,
    )


def _measure(design: Design, alphas: Array, fit_intercept: bool) -> tuple[Moments, Spectrum]:
    moments = moments_of(design, first_precision(design))
    while (spectrum := spectrum_of(moments, alphas, fit_intercept)) is None:
        moments = moments_of(design, "double-double")
    return moments, spectrum


class _RowSpectrum(NamedTuple):
    """A Aᵀ = Q diag(values) Qᵀ, off the direction that centring removed."""

    Q: Array
    inverses: Array  # 1 / (values + alpha), (directions, alphas).

    def duals(self, rows: Centred) -> Array:
        """(A Aᵀ + alpha I)⁻¹ y, with shape (rows, targets, alphas)."""
        components = (rows.targets @ self.Q).T[:, :, None] * self.inverses[:, None, :]
        return np.tensordot(self.Q, components, 1)


def _row_spectrum(rows: Centred, kernel: Array, alphas: Array) -> _RowSpectrum | None:
    values, Q = eigh(kernel, driver="evd", check_finite=False)
    if rows.n_rows == 1 or values[-1] > 10 * _BROADEST_SPECTRUM * (values[0] + alphas.min()):
        return None
    kept = slice(rows.n_rows - rows.fit_intercept)
    return _RowSpectrum(Q[:, kept], 1.0 / np.add.outer(values[kept], alphas))


def _in_row_space(rows: Centred) -> tuple[Array, ArrayDesign]:
    """A basis of the rows, and the tall design that has the same ridge fits in that basis."""
    basis, coordinates = row_space(rows)
    return basis, ArrayDesign(coordinates / rows.root[:, None], rows.design.y, rows.design.weight)


def _wide_path(rows: Centred, kernel: Array, alphas: Array) -> Path:
    if spectrum := _row_spectrum(rows, kernel, alphas):
        duals = spectrum.duals(rows).T
        coef = rows.pull_back(duals.reshape(-1, rows.n_rows))[0].reshape(*duals.shape[:2], -1)
    else:
        basis, reduced = _in_row_space(rows)
        coef = _measure(reduced, alphas, rows.fit_intercept)[1].path().coef @ basis.T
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
        return _wide_path(rows, deflated_kernel(rows), alphas)
    paths = [_measure(group, alphas, fit_intercept)[1].path() for group in target_groups(design)]
    return Path(*(np.concatenate(parts, axis=1) for parts in zip(*paths, strict=True)))


class LeaveOneOut(NamedTuple):
    """What each row's residual would be, had the row been left out of the fit."""

    squares: Array  # The weighted sums of their squares, (targets, alphas).
    residuals: Array | None  # (rows, targets, alphas), if asked for.
    n_rows: int  # Those of positive weight.
    refit: Callable[[Squares], SquaresFit]  # A fit of all rows that reuses the work.


def _piece_residuals(
    piece: Block, spectrum: Spectrum, components: Array, keep: bool
) -> tuple[Array, list[Array]]:
    n_columns = len(spectrum.V)
    if isinstance(piece.X, np.ndarray):
        U = (piece.X - spectrum.mean[:n_columns]) @ spectrum.V
    else:
        U = piece.X @ spectrum.V - spectrum.mean[:n_columns] @ spectrum.V
    weight = np.ones(len(U)) if piece.weight is None else piece.weight
    residuals = (U @ components).reshape(*piece.y.shape, -1)
    np.subtract((piece.y - spectrum.mean[n_columns:])[:, :, None], residuals, out=residuals)
    unexplained = np.square(U, out=U) @ spectrum.shrinkage
    unexplained *= -weight[:, None]
    unexplained += (1.0 - weight * spectrum.intercept_leverage)[:, None]
    residuals /= unexplained[:, None, :]
    return np.tensordot(weight, residuals**2, 1), [residuals] if keep else []


def _block_residuals(block: Block, spectrum: Spectrum, keep: bool) -> tuple[Array, list[Array]]:
    components = spectrum.components().reshape(len(spectrum.V), -1)
    pieces = block.pieces(max(256, _PIECE_VALUES // max(components.shape)))
    return merge_all(_piece_residuals(piece, spectrum, components, keep) for piece in pieces)


def _tall_leave_one_out(
    design: Design, alphas: Array, fit_intercept: bool, keep: bool
) -> LeaveOneOut:
    moments, spectrum = _measure(design, alphas, fit_intercept)
    _require_two_rows(moments.rows)
    squares, pieces = design.reduce(_block_residuals, spectrum, keep)
    residuals = np.concatenate(pieces) if keep else None
    return LeaveOneOut(squares, residuals, moments.rows, lambda p: solve_tall(design, p, moments))


def _wide_leave_one_out(
    design: ArrayDesign, alphas: Array, fit_intercept: bool, keep: bool
) -> LeaveOneOut:
    rows = centre(design, fit_intercept)
    _require_two_rows(rows.n_rows)
    kernel = deflated_kernel(rows)
    if spectrum := _row_spectrum(rows, kernel, alphas):
        weighted = spectrum.duals(rows) / (spectrum.Q**2 @ spectrum.inverses)[:, None, :]
        squares, residuals = (weighted**2).sum(axis=0), weighted / rows.root[:, None, None]
    else:
        squares, residuals, *_ = _tall_leave_one_out(
            _in_row_space(rows)[1], alphas, fit_intercept, True
        )
    if keep and design.weight is not None and rows.n_rows < design.n_rows:
        # A row without weight is left out of the full fit already.
        coef, intercept = _wide_path(rows, kernel, alphas)
        fitted = linear_predictions(design.X, coef.reshape(-1, rows.n_columns), intercept.ravel())
        everywhere = design.y[:, :, None] - fitted.reshape(-1, *intercept.shape).mT
        everywhere[np.flatnonzero(design.weight)] = residuals
        residuals = everywhere
    return LeaveOneOut(squares, residuals, rows.n_rows, lambda p: solve_wide(rows, p, kernel))


def _require_two_rows(n_rows: int) -> None:
    if n_rows < 2:
        raise InputError("Leave-one-out needs two rows of positive weight, but n_samples=1.")


def leave_one_out(design: Design, alphas: Array, fit_intercept: bool, keep: bool) -> LeaveOneOut:
    """Exact leave-one-out residuals for positive alphas: r / (1 - leverage) for each row."""
    kept = 2 * design.n_rows * design.n_targets * len(alphas) if keep else 0
    require_memory(
        8 * (10 * factor_size(design) ** 2 + kept),
        "Exact leave-one-out",
        "Use k folds, such as cv=5.",
    )
    if isinstance(design, ArrayDesign) and is_wide(design):
        return _wide_leave_one_out(design, alphas, fit_intercept, keep)
    parts = [
        _tall_leave_one_out(group, alphas, fit_intercept, keep) for group in target_groups(design)
    ]
    if len(parts) == 1:
        return parts[0]
    return LeaveOneOut(
        np.concatenate([part.squares for part in parts]),
        np.hstack([p.residuals for p in parts if p.residuals is not None]) if keep else None,
        parts[0].n_rows,
        lambda problem: stack_fits([part.refit(problem) for part in parts]),
    )
