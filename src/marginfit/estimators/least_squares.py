"""Ordinary and weighted least squares."""

import numpy as np

from marginfit.core.design import Design
from marginfit.core.errors import InputError
from marginfit.core.moments import Moments
from marginfit.core.progress import progress
from marginfit.core.types import Array
from marginfit.estimators.inference import InferenceMixin
from marginfit.estimators.parameters import check_flag, check_number
from marginfit.estimators.squares import IncrementalSquaresModel
from marginfit.solvers.squares.problem import DEFAULT_TOL, Squares, SquaresFit
from marginfit.solvers.squares.solve import solve_from_moments, solve_squares


class LinearRegression(IncrementalSquaresModel, InferenceMixin):
    """Minimises Σ s (y - X w - b)²; where columns are dependent, with the shortest such w.

    Parameters
    ----------
    fit_intercept : bool
    positive : bool
        Keep every coefficient at zero or above.
    tol : float
        The gap at which the iterative solver for large sparse data stops. Other data is solved
        directly, and `tol` never sets the rank.
    n_jobs : int or None
        The most threads to use; None is all cores.
    verbose : bool
        Show a progress bar.
    copy_X
        Accepted as scikit-learn has it, with no effect: X is never modified.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    certificate_ : Certificate
    rank_ : int or None
        The rank of the centred columns. None if the iterative solver found them dependent.
    condition_ : float
    singular_ : array of shape (min(n_rows, n_features),)
    """

    _flattens_one_target = False

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = DEFAULT_TOL,
        n_jobs: int | None = None,
        positive: bool = False,
        verbose: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive
        self.verbose = verbose

    def _problem(self) -> Squares:
        return Squares(
            0.0,
            check_flag("fit_intercept", self.fit_intercept),
            check_flag("positive", self.positive),
            check_number("tol", self.tol),
        )

    def _solve(self, rows: Design | Moments, problem: Squares) -> SquaresFit:
        if isinstance(rows, Moments):
            return solve_from_moments(rows, problem)
        with progress(self.verbose, "Least squares") as advance:
            return solve_squares(rows, problem, advance)

    def _require_plain_least_squares(self) -> int:
        if self.certificate_.solver.startswith("active-set"):
            raise InputError("Standard errors do not hold under positive=True. Fit without it.")
        return len(np.atleast_2d(self.coef_))

    @property
    def singular_(self) -> Array:
        """The singular values of the centred, weighted X, largest first."""
        self._require_fitted()
        if self._singular is not None:
            return self._singular
        values = self._factor().singular_values()
        return values if self._moments is None else values[: self._moments.rows]
