"""Exact leave-one-out residuals of ridge, for many alphas: r / (1 - leverage) for each row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from marginfit.core import lapack
from marginfit.core.design import ArrayDesign, Block, Design, merge_all
from marginfit.core.errors import InputError
from marginfit.core.memory import require_memory
from marginfit.core.moments import safe_cholesky
from marginfit.core.products import linear_predictions
from marginfit.core.threads import map_tasks
from marginfit.core.types import Array
from marginfit.solvers.squares.centred import Centred
from marginfit.solvers.squares.centred_sparse import centre
from marginfit.solvers.squares.problem import Squares, SquaresFit, stack_fits
from marginfit.solvers.squares.ridge_path import (
    BROADEST_SPECTRUM,
    RowSpectrum,
    Spectrum,
    in_row_space,
    measure,
    row_spectrum,
    wide_path,
)
from marginfit.solvers.squares.solve import factor_size
from marginfit.solvers.squares.tall import solve_tall
from marginfit.solvers.squares.wide import deflated_kernel, solve_wide

_PIECE_VALUES = 2**17
_SEVERAL_TARGETS = 8
# Up to this many alphas, inverting a Cholesky factor for each costs less than one decomposition.
_FEW_ALPHAS = 4


class LeaveOneOut(NamedTuple):
    """What each row's residual would be, had the row been left out of the fit."""

    squares: Array  # The weighted sums of their squares, (alphas, targets).
    residuals: Array | None  # (rows, alphas, targets), if asked for.
    n_rows: int  # Those of positive weight.
    refit: Callable[[Squares], SquaresFit]  # A fit of all rows that reuses the work.


def _require_two_rows(n_rows: int) -> None:
    if n_rows < 2:
        raise InputError("Leave-one-out needs two rows of positive weight, but n_samples=1.")


def _piece_residuals(
    piece: Block, spectrum: Spectrum, components: Array, keep: bool
) -> tuple[Array, list[Array]]:
    n_columns, (n_rows, n_targets) = len(spectrum.V), piece.y.shape
    if isinstance(piece.X, np.ndarray):
        U = (piece.X - spectrum.mean[:n_columns]) @ spectrum.V
    else:
        U = piece.X @ spectrum.V - spectrum.mean[:n_columns] @ spectrum.V
    weight = np.ones(n_rows) if piece.weight is None else piece.weight
    residuals = (U @ components).reshape(n_rows, -1, n_targets)
    np.subtract((piece.y - spectrum.mean[n_columns:])[:, None], residuals, out=residuals)
    unexplained = np.square(U, out=U) @ spectrum.shrinkage
    unexplained *= -weight[:, None]
    unexplained += (1.0 - weight * spectrum.intercept_leverage)[:, None]
    if keep or n_targets < _SEVERAL_TARGETS:
        residuals /= unexplained[:, :, None]
        squares = weight @ np.square(residuals, out=None if keep else residuals).reshape(n_rows, -1)
    else:  # The divisors, which the targets share, can go with the weights.
        shares = np.divide(weight, unexplained.T**2, order="C")[:, None]
        squares = shares @ np.square(residuals, out=residuals).transpose(1, 0, 2)
    return squares.reshape(-1, n_targets), [residuals] if keep else []


def _block_residuals(block: Block, spectrum: Spectrum, keep: bool) -> tuple[Array, list[Array]]:
    components = np.ascontiguousarray(spectrum.components().reshape(len(spectrum.V), -1))
    pieces = block.pieces(
        max(min(256, 16 + len(components)), _PIECE_VALUES // max(components.shape))
    )
    return merge_all(_piece_residuals(piece, spectrum, components, keep) for piece in pieces)


def _tall(design: Design, alphas: Array, fit_intercept: bool, keep: bool) -> LeaveOneOut:
    parts = measure(design, alphas, fit_intercept)
    _require_two_rows(n_rows := parts[0].moments.rows)
    found = [part.design.reduce(_block_residuals, part.spectrum, keep) for part in parts]
    residuals = None
    if keep:
        groups = [np.concatenate(pieces) for _, pieces in found]
        residuals = groups[0] if len(groups) == 1 else np.concatenate(groups, axis=2)

    def refit(problem: Squares) -> SquaresFit:
        return stack_fits([solve_tall(p.design, problem, p.moments, p.targets) for p in parts])

    return LeaveOneOut(np.hstack([squares for squares, _ in found]), residuals, n_rows, refit)


def _inverted(rows: Centred, kernel: Array, alpha: float) -> RowSpectrum | None:
    penalised = kernel.copy()
    penalised.flat[:: rows.n_rows + 1] += alpha
    if (found := safe_cholesky(penalised, BROADEST_SPECTRUM)) is None:
        return None
    root = lapack.dtrtri(found[0])[0]
    root /= found[1][:, None]
    if rows.fit_intercept:
        root -= np.outer(rows.root @ root, rows.root / rows.weight).T
    return RowSpectrum(root, np.ones((rows.n_rows, 1)))


def _weighted_residuals(rows: Centred, kernel: Array, alphas: Array) -> Array | None:
    """The residuals times the roots of the weights, or None if the kernel keeps too few digits."""

    def residuals(spectrum: RowSpectrum | None) -> Array | None:
        if spectrum is None:
            return None
        return spectrum.duals(rows) / (spectrum.Q**2 @ spectrum.inverses)[:, :, None]

    if len(alphas) <= _FEW_ALPHAS:
        parts = map_tasks(lambda alpha: residuals(_inverted(rows, kernel, alpha)), alphas.tolist())
        if len(found := [part for part in parts if part is not None]) == len(alphas):
            return np.hstack(found)
    return residuals(row_spectrum(rows, kernel, alphas))


def _wide(design: ArrayDesign, alphas: Array, fit_intercept: bool, keep: bool) -> LeaveOneOut:
    rows = centre(design, fit_intercept)
    _require_two_rows(rows.n_rows)
    kernel, residuals = deflated_kernel(rows), None
    if (weighted := _weighted_residuals(rows, kernel, alphas)) is not None:
        squares = np.einsum("ijk,ijk->jk", weighted, weighted)
        residuals = weighted / rows.root[:, None, None] if keep else None
    else:
        squares, residuals, *_ = _tall(in_row_space(rows)[1], alphas, fit_intercept, keep)
    if keep and design.weight is not None and rows.n_rows < design.n_rows:
        # A row without weight is left out of the full fit already.
        coef, intercept = wide_path(rows, kernel, alphas)
        fitted = linear_predictions(design.X, coef.reshape(-1, rows.n_columns), intercept.ravel())
        everywhere = design.y[:, None] - fitted.reshape(-1, *intercept.shape)
        everywhere[np.flatnonzero(design.weight)] = residuals
        residuals = everywhere
    return LeaveOneOut(squares, residuals, rows.n_rows, lambda p: solve_wide(rows, p, kernel))


def leave_one_out(design: Design, alphas: Array, fit_intercept: bool, keep: bool) -> LeaveOneOut:
    """The residuals' sums of squares for positive alphas and, if `keep`, the residuals."""
    size, outputs = factor_size(design), design.n_targets * len(alphas)
    require_memory(
        8 * (12 * size**2 + 3 * size * outputs + 2 * design.n_rows * outputs * keep),
        "Exact leave-one-out",
        "Use k folds, such as cv=5.",
    )
    # Even with few columns: 1 - leverage cancels where a slight penalty fits every row.
    if isinstance(design, ArrayDesign) and design.n_columns + fit_intercept >= design.n_rows:
        return _wide(design, alphas, fit_intercept, keep)
    return _tall(design, alphas, fit_intercept, keep)
