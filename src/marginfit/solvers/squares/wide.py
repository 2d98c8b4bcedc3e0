"""Least squares and ridge with more columns than rows, through the products of the rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import blas, qr
from scipy.linalg.lapack import dpocon

from marginfit.core import lapack
from marginfit.core.design import ArrayDesign
from marginfit.core.memory import require_memory
from marginfit.core.moments import safe_cholesky
from marginfit.core.products import column_products, pooled_product
from marginfit.core.threads import interruptibly
from marginfit.core.types import Array
from marginfit.solvers.squares.centred import Centred
from marginfit.solvers.squares.factor import cholesky_solve, column_noise
from marginfit.solvers.squares.problem import EPSILON, Squares, SquaresFit, certify
from marginfit.solvers.squares.tall import solve_tall

# Each step of refinement gains the digits that this condition number leaves.
_REFINABLE_CONDITION = 1e11
_UNREFINED_CONDITION = 1e4
_MOST_REFINEMENTS = 4
_LEAST_PIVOT = 1e-13
_VANISHED = 1e-10
_SLIGHT = 1e-6


def _size(matrix: Array) -> float:
    """A bound on a kernel's eigenvalues: its Frobenius norm or, if that overflows, its trace."""
    return float(min(np.sqrt(np.einsum("ij,ij", matrix, matrix)), matrix.trace()))


def deflated_kernel(rows: Centred) -> Array:
    """A Aᵀ, with the direction that centring removed given its largest eigenvalue."""
    require_memory(
        32 * rows.n_rows**2, f"The products of {rows.n_rows:,} rows", "Use fewer rows or columns."
    )
    kernel = rows.kernel()
    if rows.fit_intercept:
        above_all = 1.5 * _size(kernel) or 1.0
        # The update is symmetric, so BLAS may apply it in place to the transpose.
        blas.dger(above_all / rows.weight, rows.root, rows.root, a=kernel.T, overwrite_a=True)
    return kernel


def rounding_noise(rows: Centred) -> Array:
    """The norm of each column's rounding errors."""
    return column_noise(np.sqrt(rows.squares), np.sqrt(rows.weight) * rows.mean, rows.rounding)


def _orthonormal(columns: Array, pivoting: bool) -> Array:
    factorise = partial(qr, columns, mode="economic", pivoting=pivoting, check_finite=False)
    return interruptibly(factorise, 8 * columns.size * columns.shape[1])[0]


def row_space(rows: Centred) -> tuple[Array, Array]:
    """An orthonormal basis Q of the space that the rows span, and A @ Q.

    The rank is judged on equilibrated columns. Householder's method, on rows sorted by size and
    with pivoting, keeps the small coordinates of the basis accurate beside large ones.
    """
    require_memory(
        48 * rows.n_rows * rows.n_columns,
        "Solving ill-conditioned wide data",
        "Bring the columns to similar scales, or use Ridge with a larger alpha.",
    )
    A = rows.dense()
    scale, noise = np.sqrt(rows.squares), rounding_noise(rows)
    varying = np.flatnonzero(scale > noise)
    varying = varying[np.argsort(-scale[varying], kind="stable")]
    if not len(varying):
        return np.zeros((rows.n_columns, 1)), np.zeros((rows.n_rows, 1))
    right, values, _ = lapack.svd((A[:, varying] / scale[varying]).T)
    blur = np.linalg.norm(right * (noise[varying] / scale[varying])[:, None], axis=0)
    spanned = right[:, values > np.maximum(blur, 2.0**-46 * values[0])] * scale[varying, None]
    basis = np.zeros((rows.n_columns, spanned.shape[1]))
    basis[varying] = _orthonormal(spanned, pivoting=True)
    return basis, pooled_product(A, basis)


def _by_row_space(rows: Centred, problem: Squares) -> SquaresFit:
    basis, coordinates = row_space(rows)
    reduced = ArrayDesign(coordinates, np.ascontiguousarray(rows.targets.T))
    fit = solve_tall(reduced, problem._replace(fit_intercept=False))
    coef = fit.coef @ basis.T
    values = lapack.singular_values(coordinates)
    return SquaresFit(
        coef,
        rows.intercepts(coef),
        replace(fit.certificate, solver="row-space-svd"),
        fit.rank,
        condition=float(values[0] / values[-1]) if values[-1] else 1.0,
        singular=np.pad(values, (0, rows.n_rows - len(values))),
    )


def _repeated_rows(rows: Centred, kernel: Array) -> Array | None:
    """An orthonormal basis of the combinations of rows that vanish, if the kernel shows them."""
    factor, pivots, rank, _ = lapack.dpstrf(kernel, tol=_LEAST_PIVOT * kernel.diagonal().max())
    if not 0 < rank < len(kernel):
        return None
    null = np.empty((len(kernel), len(kernel) - rank))
    tied = pooled_product(np.triu(lapack.dtrtri(factor[:rank, :rank])[0]), factor[:rank, rank:])
    null[pivots - 1] = np.vstack((-tied, np.eye(null.shape[1])))
    null = _orthonormal(null, pivoting=False)
    # A heavy column can hide light ones from the kernel, but not from this check on each.
    mixed = null @ np.random.default_rng(0).standard_normal(null.shape[1])
    left = np.abs(rows.pull_back(mixed[None] / np.linalg.norm(mixed))[0][0])
    return null if (left <= _VANISHED * np.sqrt(rows.squares)).all() else None


def _refined(
    rows: Centred, targets: Array, alpha: float, solve: Callable[[Array], Array], condition: float
) -> tuple[Array, Array, Array]:
    """The slopes, their fitted values and the excess of their objectives, from true residuals."""
    duals, fitted, mismatch = np.zeros_like(targets), np.zeros_like(targets), targets
    coef = np.zeros((len(targets), rows.n_columns))
    for _ in range(_MOST_REFINEMENTS):
        step = solve(mismatch)
        coef_step, fitted_step = rows.pull_back(step)
        duals, coef, fitted = duals + step, coef + coef_step, fitted + fitted_step
        mismatch = targets - fitted - alpha * duals
        if np.linalg.norm(step) * condition <= _UNREFINED_CONDITION * np.linalg.norm(duals):
            break
    # For any duals, the primal objective exceeds the dual one by exactly this much.
    return coef, fitted, (mismatch**2).sum(axis=1)


def solve_wide(rows: Centred, problem: Squares, kernel: Array | None = None) -> SquaresFit:
    """Solve (A Aᵀ + alpha I) a = y by Cholesky, and return w = Aᵀa.

    Above a condition number of about 1e4 the answer is refined against true residuals. Above
    1e11, rows that repeat others are set aside, and if that is not the cause, as with very
    unequal columns, the problem moves to a basis of the row space.
    """
    kernel = deflated_kernel(rows) if kernel is None else kernel.copy()
    kernel.flat[:: rows.n_rows + 1] += problem.alpha
    targets, rank = rows.targets, rows.n_rows - rows.fit_intercept
    found = safe_cholesky(kernel, _REFINABLE_CONDITION)
    if found is None and (null := _repeated_rows(rows, kernel)) is not None:
        kernel += 2 * _size(kernel) * column_products(null.T)
        targets, rank = targets - targets @ null @ null.T, rank - null.shape[1]
        found = safe_cholesky(kernel, _REFINABLE_CONDITION)
    if found is None:
        return _by_row_space(rows, problem)
    factor, scale = found
    condition = 1.0 / dpocon(factor, 1.0)[0]

    def solve(values: Array) -> Array:
        return cholesky_solve((factor, scale), values.T).T

    # The kernel then knows the residuals as well as the rows do, unless they nearly vanish.
    if condition <= _UNREFINED_CONDITION and problem.alpha > _SLIGHT * scale.max() ** 2:
        duals = solve(targets)
        coef, fitted = rows.slopes(duals), targets - problem.alpha * duals
        excess = (EPSILON * condition) ** 2 * rows.n_rows * rows.null_objectives
    else:
        coef, fitted, excess = _refined(rows, targets, problem.alpha, solve, condition)
    objectives = ((rows.targets - fitted) ** 2).sum(axis=1) + problem.alpha * np.einsum(
        "ij,ij->i", coef, coef
    )
    certificate = certify(objectives, excess, rows.null_objectives, "dual-normal-equations")
    fit = SquaresFit(coef, rows.intercepts(coef), certificate, rank, condition=condition**0.5)
    if not (problem.alpha or rows.design.is_sparse):
        squares = interruptibly(partial(np.linalg.eigvalsh, kernel), 4 * rows.n_rows**3)
        values = np.sqrt(np.maximum(squares[:rank][::-1], 0.0))
        fit.singular = np.pad(values, (0, rows.n_rows - rank))
        fit.condition = float(values[0] / values[-1]) if rank else 1.0
    return fit
