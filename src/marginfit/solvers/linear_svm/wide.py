"""Newton's system when the Gram matrix of the columns would be too large.

Only the rows in the band bend the objective. If they are few, the system is solved exactly
through their own Gram matrix; otherwise by conjugate gradients.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.sparse.linalg import LinearOperator, cg

from marginfit.core.design import ArrayDesign
from marginfit.core.threads import checkpoint
from marginfit.core.types import Array, Matrix
from marginfit.solvers.linear_svm.blocked import factorise, padded
from marginfit.solvers.linear_svm.passes import CAPPED, Rows
from marginfit.solvers.linear_svm.sweeps import heavy_level

_MOST_DIRECT_ROWS = 3000
# Columns this far above the heavy level would drown the others in the rows' Gram matrix.
_OVERWHELMING, _MOST_OVERWHELMING = 1e3, 256
_CG_TOLERANCE, _MOST_CG_STEPS = 1e-3, 2000


def _inverse_root(gram: Array, ridge: Array, vectors: Array) -> tuple[Array, Array]:
    """R and R⁻ᵀ·vectors, where RᵀR = gram + diag(ridge)."""
    size = len(gram)
    factor = np.zeros((padded(size), padded(size)))
    factor[:size, :size] = gram
    factorise(factor, 1.0, ridge, factor)
    root = factor[:size, :size]
    return root, solve_triangular(root, vectors, trans="T", check_finite=False)


def _solve_by_rows(band: Matrix, ones: Array, apart: Array, direction: Array) -> None:
    """Eliminate the ordinary columns through the rows; those set `apart` stay columns."""
    border = band[:, apart].toarray() if sparse.issparse(band) else band[:, apart]
    ridge, kept = np.ones(len(apart)), apart
    if ones.any():
        border, ridge = np.column_stack([border, ones]), np.append(ridge, 0.0)
        kept = np.append(apart, band.shape[1])
    if sparse.issparse(band):
        band.data[np.isin(band.indices, apart)] = 0.0
        gram = (band @ band.T).toarray()
    else:
        band[:, apart] = 0.0
        gram = band @ band.T
    both = np.column_stack([border, band @ direction[:-1]])
    root, whitened = _inverse_root(gram, np.ones(len(gram)), both)
    border, pull = whitened[:, :-1], whitened[:, -1]
    if len(kept):
        small, half = _inverse_root(border.T @ border, ridge, direction[kept] - pull @ border)
        direction[kept] = solve_triangular(small, half, check_finite=False)
    pull = pull + border @ direction[kept]
    direction[:-1] -= band.T @ solve_triangular(root, pull, check_finite=False)


def _solve_by_gradients(band: Matrix, ones: Array, diagonal: Array, direction: Array) -> None:
    transposed, shape = band.T, (len(direction), len(direction))
    scale = 1 / np.sqrt(np.append(diagonal, ones @ ones or 1.0))

    def bend(scaled: Array) -> Array:
        checkpoint()
        vector = scaled * scale
        motion = band @ vector[:-1] + ones * vector[-1]
        return np.append(vector[:-1] + transposed @ motion, ones @ motion) * scale

    system = LinearOperator(shape, bend, dtype=np.float64)
    direction[:] = (
        scale * cg(system, scale * direction, rtol=_CG_TOLERANCE, maxiter=_MOST_CG_STEPS)[0]
    )


def solve_wide_system(
    design: ArrayDesign, shift: Array, rows: Rows, state: Any, direction: Array
) -> None:
    """Overwrite minus the gradient with Newton's direction."""
    members = np.flatnonzero(rows.slot < CAPPED)
    if not len(members):
        direction[-1] /= state["stiffness"] * state["row_weight"]
        return
    roots = np.sqrt(state["stiffness"] * rows.weight[members])
    band = design.by_rows[members].astype(np.float64, copy=False)
    if design.is_sparse:
        band.data = (band.data - shift[band.indices]) * np.repeat(roots, np.diff(band.indptr))
        squares = np.bincount(band.indices, band.data**2, len(shift)).astype(np.float64)
    else:
        band -= shift
        band *= roots[:, None]
        squares = np.einsum("ij,ij->j", band, band)
    level, ones = heavy_level(squares, 1 / len(members), 1.0), roots * state["fit_intercept"]
    if len(members) > _MOST_DIRECT_ROWS:
        _solve_by_gradients(band, ones, np.maximum(squares, level), direction)
    else:
        apart = np.flatnonzero(squares > _OVERWHELMING * level)
        _solve_by_rows(
            band, ones, apart[np.argsort(-squares[apart])[:_MOST_OVERWHELMING]], direction
        )
