"""The choice of a least-squares solver, by the shape and storage of the rows."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import cast

import numpy as np

from marginfit.core.design import ArrayDesign, Design
from marginfit.core.memory import require_memory
from marginfit.core.moments import Moments
from marginfit.core.progress import Advance, silent
from marginfit.core.sharpening import precise_moments
from marginfit.core.threads import blas_for, serial_blas, thread_count
from marginfit.core.types import Array
from marginfit.solvers.squares.centred_sparse import centre
from marginfit.solvers.squares.factor import factorise, penalised_gram
from marginfit.solvers.squares.iterative import solve_iteratively
from marginfit.solvers.squares.nonnegative import solve_nonnegative
from marginfit.solvers.squares.problem import Squares, SquaresFit, stack_fits
from marginfit.solvers.squares.subproblems import array_subproblems, moment_subproblems
from marginfit.solvers.squares.tall import solve_moments, solve_tall
from marginfit.solvers.squares.targets import has_many_targets
from marginfit.solvers.squares.wide import solve_wide

# Up to here moments are cheap for any shape, and they make summaries and `partial_fit` possible.
_FEW_COLUMNS = 48
_FEW_SPARSE_COLUMNS = 256
# Sparse data with more rows and more columns than this is never solved directly.
MOST_DIRECT = 4096
_FEWEST_ITERATIONS = 28


def is_wide(design: Design) -> bool:
    """Whether the products of rows serve better than those of columns."""
    return isinstance(design, ArrayDesign) and design.n_columns > max(design.n_rows, _FEW_COLUMNS)


def factor_size(design: Design) -> int:
    """The order of the matrix that a direct solver factorises."""
    return design.n_rows if is_wide(design) else design.n_columns


def blas_for_design(design: Design) -> AbstractContextManager[None]:
    """The BLAS threading that suits a fit.

    Products with many targets go to the pool. So do those of wide rows, before and after the
    factor, and on few cores BLAS threads that spin after it cost more than they saved.
    """
    size = factor_size(design)
    shares_cores = is_wide(design) and _FEW_COLUMNS < size < 2500 and thread_count() <= 4
    return serial_blas() if shares_cores or has_many_targets(design) else blas_for(size)


def suits_moments(design: Design) -> bool:
    """Whether one summary of all columns and targets is the cheapest way to the solution."""
    if not isinstance(design, ArrayDesign):
        return True
    is_large_sparse = design.is_sparse and design.n_columns > 4 * _FEW_SPARSE_COLUMNS
    return not (is_wide(design) or is_large_sparse or has_many_targets(design))


def _solve_directly(design: Design, problem: Squares) -> SquaresFit:
    if isinstance(design, ArrayDesign) and is_wide(design):
        return solve_wide(centre(design, problem.fit_intercept), problem)
    return solve_tall(design, problem)


def _iterations_for_direct_cost(design: ArrayDesign) -> float:
    """How many iterations cost as much as a direct solve, by rough times in nanoseconds."""
    size, length = sorted(design.X.shape)
    if size > MOST_DIRECT:
        return np.inf
    stored = design.X.nnz
    products = min(stored**2 / length, 0.02 * size**2 * length)
    direct = products + 40 * size**2 + size**3 / 100
    return direct / (
        design.n_targets * (2 * stored + 3 * design.n_rows + 8 * design.n_columns + 6e4)
    )


def _solve_sparse(design: ArrayDesign, problem: Squares, advance: Advance) -> SquaresFit:
    """Iterate while that promises to end sooner than a direct solve, which is the fallback."""
    budget = _iterations_for_direct_cost(design)
    keeps_moments = design.n_columns <= _FEW_SPARSE_COLUMNS and not problem.alpha
    if keeps_moments or budget < _FEWEST_ITERATIONS:
        return _solve_directly(design, problem)
    if budget == np.inf:
        return solve_iteratively(design, problem, advance)
    fit = solve_iteratively(design, problem._replace(max_iter=int(budget)), advance, is_trial=True)
    knows_rank = fit.rank is not None or problem.alpha or is_wide(design)
    return fit if fit.certificate.converged and knows_rank else _solve_directly(design, problem)


def solve_from_moments(moments: Moments, problem: Squares) -> SquaresFit:
    """Solve any `Squares` problem from precise moments."""
    if not problem.positive:
        return solve_moments(moments, problem)
    free = problem._replace(positive=False)
    subs = (moment_subproblems(moments, free, target) for target in range(moments.n_targets))
    return replace(stack_fits([solve_nonnegative(sub) for sub in subs]), moments=moments)


def _solve_stored_columns(
    design: ArrayDesign, problem: Squares, advance: Advance
) -> SquaresFit | None:
    """The fit without the empty columns, if those are most, as they are in hashed features."""
    if design.n_columns <= max(design.n_rows, MOST_DIRECT):
        return None
    X = design.by_rows
    job = f"A fit of {design.n_columns:,} columns"
    require_memory((9 + 8 * design.n_targets) * design.n_columns, job, "Use fewer columns.")
    is_stored = np.zeros(design.n_columns, bool)
    is_stored[X.indices] = True
    if not 0 < len(stored := np.flatnonzero(is_stored)) < design.n_columns / 2:
        return None
    places = np.empty(design.n_columns, X.indices.dtype)
    places[stored] = np.arange(len(stored))
    narrow = type(X)((X.data, places[X.indices], X.indptr), shape=(design.n_rows, len(stored)))
    if not np.isfinite(X.data.sum()):  # The error must name the column as the user knows it.
        design.require_finite()
    fit = solve_squares(ArrayDesign(narrow, design.y, design.weight), problem, advance)
    coef = np.zeros((design.n_targets, design.n_columns))
    coef[:, stored] = fit.coef
    condition = fit.condition
    if condition is None and fit.moments is not None:
        gram = penalised_gram(fit.moments, problem.alpha, problem.fit_intercept)
        condition = factorise(*gram).condition()
    return SquaresFit(coef, fit.intercept, fit.certificate, fit.rank, condition=condition)


def solve_squares(design: Design, problem: Squares, advance: Advance = silent) -> SquaresFit:
    """Solve any `Squares` problem on any design."""
    is_sparse = isinstance(design, ArrayDesign) and design.is_sparse
    if is_sparse and (fit := _solve_stored_columns(cast(ArrayDesign, design), problem, advance)):
        return fit
    if not problem.positive:
        if is_sparse:
            return _solve_sparse(cast(ArrayDesign, design), problem, advance)
        return _solve_directly(design, problem)
    if isinstance(design, ArrayDesign) and not suits_moments(design):
        free = problem._replace(positive=False)
        designs = (design.with_targets(slice(t, t + 1)) for t in range(design.n_targets))
        return stack_fits(
            [solve_nonnegative(array_subproblems(d, free, solve_squares)) for d in designs]
        )
    return solve_from_moments(precise_moments(design), problem)


def solve_each_alpha(
    rows: Design | Moments, problem: Squares, alphas: Array, advance: Advance = silent
) -> SquaresFit:
    """Solve with one alpha for each target; targets that share an alpha share the work."""
    if not isinstance(rows, ArrayDesign | Moments):
        rows = precise_moments(rows)
    groups = [np.flatnonzero(alphas == alpha) for alpha in np.unique(alphas)]
    fits = []
    for targets in groups:
        own = problem._replace(alpha=float(alphas[targets[0]]))
        if isinstance(rows, Moments):
            fits.append(solve_from_moments(rows.select(np.arange(rows.n_columns), targets), own))
        else:
            fits.append(solve_squares(rows.with_targets(targets), own, advance))
    fit, order = stack_fits(fits), np.argsort(np.concatenate(groups))
    moments = rows if isinstance(rows, Moments) else None
    return replace(fit, coef=fit.coef[order], intercept=fit.intercept[order], moments=moments)
