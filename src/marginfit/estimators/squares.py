"""What the least-squares and ridge estimators share."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from marginfit.core.certificate import warn_unless_converged
from marginfit.core.design import Design
from marginfit.core.errors import DependentColumnsWarning, InputError
from marginfit.core.inputs import as_design
from marginfit.core.moments import Moments
from marginfit.core.sharpening import precise_moments
from marginfit.core.threads import blas_for, use_threads
from marginfit.core.types import Array
from marginfit.estimators.linear import LinearRegressor
from marginfit.estimators.parameters import check_jobs
from marginfit.solvers.squares.factor import Factor, factorise, penalised_gram
from marginfit.solvers.squares.problem import Squares, SquaresFit, require_finite_fit
from marginfit.solvers.squares.solve import blas_for_design
from marginfit.stats.render import inert, name_list


def warn_of_dependence(fit: SquaresFit, fit_intercept: bool, design: Design) -> None:
    """Name the dependent columns, unless there are so few rows that some must be."""
    if not fit.dependent:
        return
    n_rows = design.n_rows if fit.moments is None else fit.moments.rows
    if design.n_columns + fit_intercept <= n_rows:
        names = name_list([inert(design.column_name(column)) for column in fit.dependent], 20)
        warnings.warn(
            f"These columns are constant or depend on each other: {names}. The predictions are "
            "right, but many slopes fit equally well, and coef_ holds the shortest.",
            DependentColumnsWarning,
            stacklevel=4,
        )


class SquaresModel(MultiOutputMixin, LinearRegressor):
    """An estimator that solves a `Squares` problem."""

    n_jobs: int | None
    rank_: int | None
    _moments: Moments | None
    # Whether a single column of targets gives a vector of slopes, as in scikit-learn's ridge.
    _flattens_one_target = True

    def _keep(self, fit: SquaresFit, problem: Squares, design: Design, is_vector: bool) -> None:
        """Name the results, and warn of what the user should know about them."""
        require_finite_fit(np.isfinite(fit.coef.sum()))
        is_flat = is_vector or (self._flattens_one_target and len(fit.coef) == 1)
        self.coef_ = fit.coef[0] if is_flat else fit.coef
        self.intercept_ = fit.intercept[0] if is_vector else fit.intercept
        if not problem.fit_intercept:
            self.intercept_ = 0.0
        self.rank_, self.certificate_ = fit.rank, fit.certificate
        self._moments, self._condition, self._singular = fit.moments, fit.condition, fit.singular
        self._alpha, self._centred = problem.alpha, problem.fit_intercept
        warn_unless_converged(
            fit.certificate,
            problem.tol,
            "Raise max_iter or alpha, or remove near-duplicate columns.",
        )
        if not problem.alpha:
            warn_of_dependence(fit, problem.fit_intercept, design)

    def _factor(self) -> Factor:
        self._require_fitted()
        if self._moments is None:
            raise AttributeError(f"The {self.certificate_.solver} solver does not compute this.")
        return factorise(*penalised_gram(self._moments, self._alpha, self._centred))

    @property
    def condition_(self) -> float:
        """The condition number of the centred, equilibrated and penalised independent columns."""
        self._require_fitted()
        return self._factor().condition() if self._condition is None else self._condition


class IncrementalSquaresModel(SquaresModel):
    """A least-squares estimator that can also learn from batches."""

    def _problem(self) -> Squares:
        """The problem that the checked parameters state."""
        raise NotImplementedError

    def _solve(self, rows: Design | Moments, problem: Squares) -> SquaresFit:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the rows of X to y, a vector or one column for each target."""
        problem = self._problem()
        design, is_vector = as_design(self, X, y, sample_weight, several_targets=True)
        with use_threads(check_jobs(self.n_jobs)), blas_for_design(design):
            fit = self._solve(design, problem)
        self._keep(fit, problem, design, is_vector)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows: the model becomes the fit of all rows so far, however they were cut.

        A batch that is refused leaves the model as it was.
        """
        problem, is_first = self._problem(), not self.__sklearn_is_fitted__()
        earlier = None if is_first else self._moments
        if not is_first and (
            earlier is None or earlier.n_targets < np.size(self.coef_) // self.n_features_in_
        ):
            raise InputError(
                "fit kept no summary of these rows, as they were wide, sparse or had many targets. "
                "Use partial_fit for the first batch too."
            )
        if earlier is not None and sample_weight is not None and not np.any(sample_weight):
            return self
        design, is_vector = as_design(
            self, X, y, sample_weight, several_targets=True, reset=is_first
        )
        if earlier is not None and design.n_targets != earlier.n_targets:
            raise InputError(
                f"y has {design.n_targets} targets, but earlier batches had {earlier.n_targets}."
            )
        with use_threads(check_jobs(self.n_jobs)), blas_for(design.n_columns):
            moments = precise_moments(design)
            moments = moments if earlier is None else earlier + moments
            self._keep(self._solve(moments, problem), problem, design, is_vector)
        return self


def as_alphas(name: str, value: Any, *, allow_zero: bool) -> Array:
    """One or more penalties, as a vector."""
    try:
        given = np.asarray(value)
        alphas = np.empty(0) if given.dtype.kind in "US" else np.array(given, np.float64, ndmin=1)
    except (TypeError, ValueError):
        alphas = np.empty(0)
    in_range = (alphas >= 0 if allow_zero else alphas > 0) & (alphas < np.inf)
    if alphas.ndim != 1 or not len(alphas) or not in_range.all():
        bound = "at least 0" if allow_zero else "above 0"
        raise InputError(
            f"The {name!r} parameter must be one or more numbers {bound}. Got {value!r}."
        )
    return alphas
