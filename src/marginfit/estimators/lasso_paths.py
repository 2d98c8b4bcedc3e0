"""`lasso_path` and `enet_path`."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from marginfit.core.certificate import combine, warn_unless_converged
from marginfit.core.design import ArrayDesign, Design
from marginfit.core.errors import InputError
from marginfit.core.inputs import (
    as_matrix,
    as_targets,
    check_weights,
    column_names_of,
    is_dask,
    lazy_design,
)
from marginfit.core.progress import progress
from marginfit.core.threads import blas_for, serial_blas, use_threads
from marginfit.estimators.lasso_settings import REMEDY, check_alphas, check_settings, check_start
from marginfit.estimators.parameters import check_flag, check_jobs, check_number
from marginfit.solvers.lasso.multi_task import multi_task_path
from marginfit.solvers.lasso.path import alpha_grid, solve_path
from marginfit.solvers.lasso.problems import problems_of
from marginfit.solvers.lasso.refinement import Rows


def _design_of(X: Any, y: Any, sample_weight: Any) -> Design:
    if isinstance(X, Design) or is_dask(X):
        design = lazy_design(None, X, y, sample_weight)
        if not design.n_targets:
            raise InputError("These rows have no target. Name it in scan(target=...).")
        return design
    if y is None:
        raise InputError("A path requires y to be passed, but the target y is None.")
    matrix = as_matrix(X)
    targets = as_targets(y, matrix.shape[0], several=True)
    weight = check_weights(sample_weight, matrix.shape[0])
    return ArrayDesign(matrix, targets, weight, column_names_of(X))


def _refuse_single_target_options(given: SimpleNamespace) -> None:
    used = [name for name in ("positive", "relax") if getattr(given, name)]
    used += [n for n in ("penalty_factor", "lower", "upper") if getattr(given, n) is not None]
    if used:
        raise InputError(
            f"{used[0]} is not allowed with several columns of y, which the multi-task penalty "
            "ties together. Call the path once for each."
        )


def enet_path(
    X: Any,
    y: Any = None,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    alphas: Any = None,
    n_alphas: int = 100,
    precompute: Any = "auto",
    Xy: Any = None,
    copy_X: bool = True,
    coef_init: Any = None,
    verbose: bool | int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    check_input: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-8,
    max_iter: int | None = None,
    random_state: Any = None,
    selection: str = "cyclic",
    fit_intercept: bool = False,
    penalty_factor: Any = None,
    lower: Any = None,
    upper: Any = None,
    standardize: bool = False,
    relax: bool = False,
    n_jobs: int | None = None,
) -> tuple[Any, ...]:
    """Solve the elastic net for a decreasing sequence of alphas.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_rows, n_columns)
    y : array of shape (n_rows,) or (n_rows, n_targets)
        Several targets get the multi-task penalty, which keeps or drops each column for all of
        them. It takes no bounds, `penalty_factor` or `relax`.
    alphas : int or list of float, default=100
        The penalties, or how many to space evenly on a log scale, from the least that zeroes
        every penalised coefficient down to `eps` times that. `n_alphas` is the older name of
        the count.
    coef_init : array of shape (n_columns,) or (n_targets, n_columns), optional
        Where to start. It changes the time, not the answer.
    return_n_iter : bool, default=False
        Whether to return the rounds spent on each alpha as well.
    fit_intercept : bool, default=False
        Whether to centre X and y, which leaves sparse input sparse. The intercepts are then
        mean(y) - mean(X) @ coefs.
    precompute, Xy, copy_X, check_input, random_state, selection
        Accepted for compatibility with scikit-learn; they have no effect.

    The other parameters are those of `ElasticNet` and its `fit`.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,)
    coefs : ndarray of shape (n_columns, n_alphas) or (n_targets, n_columns, n_alphas)
    dual_gaps : ndarray of shape (n_alphas,)
        The duality gaps, in the units of the objective.
    n_iters : list of int
        Only with `return_n_iter`.
    """
    given = SimpleNamespace(**locals())
    design = _design_of(X, y, sample_weight)
    settings = check_settings(given, l1_ratio, design.n_columns)
    grid = check_alphas(n_alphas if alphas is None else alphas)
    eps = check_number("eps", eps, above=True)
    count = grid if isinstance(grid, int) else len(grid)
    shape = (design.n_targets, design.n_columns)
    start = None if coef_init is None else check_start("coef_init", coef_init, shape)
    if design.n_targets > 1:
        _refuse_single_target_options(given)
    with (
        use_threads(check_jobs(n_jobs)),
        blas_for(min(design.n_columns, 1000)),
        progress(verbose, "Elastic net path", count) as advance,
    ):
        problems = problems_of(design, check_flag("fit_intercept", fit_intercept), count)
        if design.n_targets == 1:
            if isinstance(grid, int):
                grid = alpha_grid(problems[0], settings, count, eps)
            first = None if start is None else start[0]
            path = solve_path(problems[0], settings, grid, first, Rows(design, 0), advance)
            coefs = path.coef.T[None] if np.ndim(y) == 2 else path.coef.T
            worst, gaps = path.worst_certificate(), path.gaps * path.objectives
            rounds = path.iterations.tolist()
        else:
            if isinstance(grid, int):
                pull = np.hypot.reduce([problem.correlation for problem in problems])
                grid = alpha_grid(problems[0], settings, count, eps, pull)
            with serial_blas():
                coefs, certificates = multi_task_path(problems, settings, grid, start, advance)
            worst, rounds = combine(certificates), [each.iterations for each in certificates]
            gaps = np.array([(each.gap or 0.0) * each.objective for each in certificates])
    warn_unless_converged(worst, settings.stopping.tol, REMEDY)
    return (grid, coefs, gaps, rounds) if return_n_iter else (grid, coefs, gaps)


def lasso_path(X: Any, y: Any = None, **options: Any) -> tuple[Any, ...]:
    """Solve the lasso for a decreasing sequence of alphas: `enet_path` with `l1_ratio=1`."""
    return enet_path(X, y, l1_ratio=1.0, **options)
