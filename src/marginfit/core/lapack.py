"""Dense factorisations during which Ctrl-C lands and other threads run.

SciPy's Python wrappers of LAPACK hold the GIL. These call the same library through its Cython
table, or use NumPy's. Results are SciPy's; input is float64, and is not checked for NaN.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import lapack

from marginfit.core.threads import interruptibly
from marginfit.core.types import Array

# Below this order a call takes under a millisecond, and SciPy's wrapper is the quicker way in.
_SMALL = 200


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def _call(name: str, flops: float, *arguments: bytes | int | Array) -> int:
    """Run a routine, whose arguments are all passed by reference, and return its status."""
    status = np.zeros(1, np.intc)
    held = [
        np.array(each, np.intc if isinstance(each, int) else None, copy=None) for each in arguments
    ]
    held.append(status)
    # The closure keeps the arrays alive for as long as the routine runs.
    interruptibly(lambda: _routine(name, len(held))(*(each.ctypes.data for each in held)), flops)
    return int(status[0])


def _in_columns(matrix: Array, overwrite: bool) -> Array:
    return np.array(matrix, np.float64, order="F", copy=None if overwrite else True)


def _side(lower: bool) -> bytes:
    return b"L" if lower else b"U"


def dpotrf(matrix: Array, lower: bool = False, overwrite_a: bool = False) -> tuple[Array, int]:
    """The Cholesky factor, with zeros in its other triangle, and a nonzero status on failure."""
    if (n := len(matrix)) < _SMALL:
        return lapack.dpotrf(matrix, lower=lower, overwrite_a=overwrite_a)
    factor = _in_columns(matrix, overwrite_a)
    status = _call("dpotrf", n**3 / 3, _side(lower), n, factor, n)
    for column in range(n):
        factor[slice(column) if lower else slice(column + 1, n), column] = 0.0
    return factor, status


def dpotri(factor: Array, lower: bool = False, overwrite_c: bool = False) -> tuple[Array, int]:
    """One triangle of the inverse of the matrix with this Cholesky factor, and the status."""
    if (n := len(factor)) < _SMALL:
        return lapack.dpotri(factor, lower=lower, overwrite_c=overwrite_c)
    inverse = _in_columns(factor, overwrite_c)
    return inverse, _call("dpotri", 2 * n**3 / 3, _side(lower), n, inverse, n)


def dtrtri(upper: Array) -> tuple[Array, int]:
    """The inverse of an upper triangle, and the status."""
    if (n := len(upper)) < _SMALL:
        return lapack.dtrtri(upper)
    inverse = _in_columns(upper, False)
    return inverse, _call("dtrtri", n**3 / 3, b"U", b"N", n, inverse, n)


def dpstrf(matrix: Array, tol: float) -> tuple[Array, Array, int, int]:
    """The pivoted upper Cholesky factor, its pivots (from 1), the rank and the status."""
    if (n := len(matrix)) < _SMALL:
        return lapack.dpstrf(matrix, tol=tol)
    factor, pivots, rank = _in_columns(matrix, False), np.zeros(n, np.intc), np.zeros(1, np.intc)
    floor, scratch = np.array([tol], np.float64), np.empty(2 * n)
    status = _call("dpstrf", n**3 / 3, b"U", n, factor, n, pivots, rank, floor, scratch)
    return factor, pivots, int(rank[0]), status


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues and the eigenvectors, from the lower triangle."""
    return interruptibly(lambda: np.linalg.eigh(matrix), 9 * len(matrix) ** 3)


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The thin singular value decomposition: U, the values and Vᵀ."""
    flops = 20 * matrix.size * min(matrix.shape)
    return interruptibly(lambda: np.linalg.svd(matrix, full_matrices=False), flops)


def singular_values(matrix: Array) -> Array:
    """The singular values, largest first."""
    return interruptibly(lambda: np.linalg.svdvals(matrix), 10 * matrix.size * min(matrix.shape))
