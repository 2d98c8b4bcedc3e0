"""Ridge regression."""

from typing import Any

import numpy as np

from marginfit.core.design import Design
from marginfit.core.errors import InputError
from marginfit.core.moments import Moments
from marginfit.core.progress import progress
from marginfit.core.types import Array
from marginfit.estimators.parameters import check_choice, check_count, check_flag, check_number
from marginfit.estimators.squares import IncrementalSquaresModel, as_alphas
from marginfit.solvers.squares.problem import DEFAULT_TOL, Squares, SquaresFit
from marginfit.solvers.squares.solve import solve_each_alpha, solve_from_moments, solve_squares

_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


class Ridge(IncrementalSquaresModel):
    """Minimises Σ s (y - X w - b)² + alpha ‖w‖².

    Parameters
    ----------
    alpha : float or array of shape (n_targets,)
        The strength of the penalty, which never applies to the intercept.
    fit_intercept : bool
    positive : bool
        Keep every coefficient at zero or above.
    tol, max_iter
        The gap at which the iterative solver for large sparse data stops, and its most
        iterations. Other data is solved directly.
    n_jobs : int or None
        The most threads to use; None is all cores.
    verbose : bool
        Show a progress bar.
    copy_X, solver, random_state
        Accepted as scikit-learn has them, with no effect.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    certificate_ : Certificate
    rank_, condition_
        Those of the penalised problem.
    n_iter_ : array of shape (n_targets,)
    solver_ : str
        As in the certificate.
    """

    def __init__(
        self,
        alpha: float | Array = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = DEFAULT_TOL,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _problem(self) -> Squares:
        check_choice("solver", self.solver, _SOLVERS)
        return Squares(
            float(as_alphas("alpha", self.alpha, allow_zero=True).min()),
            check_flag("fit_intercept", self.fit_intercept),
            check_flag("positive", self.positive),
            check_number("tol", self.tol),
            None if self.max_iter is None else check_count("max_iter", self.max_iter),
        )

    def _solve(self, rows: Design | Moments, problem: Squares) -> SquaresFit:
        with progress(self.verbose, "Ridge") as advance:
            if not isinstance(self.alpha, float | int):
                alphas = as_alphas("alpha", self.alpha, allow_zero=True)
                if len(alphas) not in (1, rows.n_targets):
                    raise InputError(
                        "Number of targets and number of penalties do not correspond: "
                        f"{rows.n_targets} != {len(alphas)}."
                    )
                if len(alphas) > 1:
                    return solve_each_alpha(rows, problem, alphas, advance)
            if isinstance(rows, Moments):
                return solve_from_moments(rows, problem)
            return solve_squares(rows, problem, advance)

    @property
    def n_iter_(self) -> Array:
        return np.full(len(np.atleast_2d(self.coef_)), self.certificate_.iterations)

    @property
    def solver_(self) -> str:
        return self.certificate_.solver
