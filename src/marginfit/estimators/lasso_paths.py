"""`lasso_path` and `enet_path`."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from marginfit.core.certificate import warn_unless_converged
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
from marginfit.core.threads import use_threads
from marginfit.estimators.lasso_settings import REMEDY, check_alphas, check_settings, check_start
from marginfit.estimators.parameters import check_flag, check_jobs, check_number
from marginfit.solvers.lasso.path import alpha_grid, solve_path
from marginfit.solvers.lasso.problems import problems_of
from marginfit.solvers.lasso.refinement import Rows


def _one_target_design(X: Any, y: Any, sample_weight: Any) -> Design:
    if isinstance(X, Design) or is_dask(X):
        X = lazy_design(None, X, y, sample_weight)
    else:
        if y is None:
            raise InputError("A path requires y to be passed, but the target y is None.")
        matrix = as_matrix(X)
        targets = as_targets(y, matrix.shape[0], several=True)
        weight = check_weights(sample_weight, matrix.shape[0])
        X = ArrayDesign(matrix, targets, weight, column_names_of(X))
    if X.n_targets != 1:
        raise InputError(
            f"y has {X.n_targets} columns, but a path has one target. Call it once for each: "
            "the multi-task penalty, which ties the targets together, is not offered."
        )
    return X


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
    y : array of shape (n_rows,)
    alphas : int or list of float, default=100
        The penalties, or how many to space evenly on a log scale, from the least that zeroes
        every penalised coefficient down to `eps` times that. `n_alphas` is the older name of
        the count.
    coef_init : array of shape (n_columns,), optional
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
    coefs : ndarray of shape (n_columns, n_alphas)
    dual_gaps : ndarray of shape (n_alphas,)
        The duality gaps, in the units of the objective.
    n_iters : list of int
        Only with `return_n_iter`.
    """
    given = SimpleNamespace(**locals())
    design = _one_target_design(X, y, sample_weight)
    settings = check_settings(given, l1_ratio, design.n_columns)
    grid = check_alphas(n_alphas if alphas is None else alphas)
    eps = check_number("eps", eps, above=True)
    count = grid if isinstance(grid, int) else len(grid)
    start = None if coef_init is None else check_start("coef_init", coef_init, (design.n_columns,))
    with use_threads(check_jobs(n_jobs)), progress(verbose, "Elastic net path", count) as advance:
        (problem,) = problems_of(design, check_flag("fit_intercept", fit_intercept), count)
        if isinstance(grid, int):
            grid = alpha_grid(problem, settings, count, eps)
        path = solve_path(problem, settings, grid, start, Rows(design, 0), advance)
    warn_unless_converged(path.worst_certificate(), settings.stopping.tol, REMEDY)
    coefs = path.coef.T
    if np.ndim(y) == 2:
        coefs = coefs[None]
    result = (path.alphas, coefs, path.gaps * path.objectives)
    return (*result, path.iterations.tolist()) if return_n_iter else result


def lasso_path(X: Any, y: Any = None, **options: Any) -> tuple[Any, ...]:
    """Solve the lasso for a decreasing sequence of alphas: `enet_path` with `l1_ratio=1`."""
    return enet_path(X, y, l1_ratio=1.0, **options)
