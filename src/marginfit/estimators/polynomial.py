"""Polynomial regression."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, clone

from marginfit.core.design import ArrayDesign, Block, Design
from marginfit.core.errors import InputError
from marginfit.core.inputs import as_design, check_features
from marginfit.core.memory import require_memory
from marginfit.core.monomials import count_terms
from marginfit.core.threads import serial_blas, thread_count, use_threads
from marginfit.core.types import Array
from marginfit.estimators import polynomial_fit
from marginfit.estimators.inference import InferenceMixin
from marginfit.estimators.least_squares import LinearRegression
from marginfit.estimators.linear import LinearRegressor
from marginfit.estimators.parameters import check_count, check_flag, check_jobs
from marginfit.estimators.partitions import over_partitions
from marginfit.estimators.polynomial_terms import Expansion, PolynomialTerms
from marginfit.estimators.scoring import Regressor
from marginfit.estimators.squares import warn_of_dependence
from marginfit.stats.estimable import Estimable
from marginfit.stats.render import name_list

# Beyond this, monomials are dependent in any precision that we have.
HIGHEST_DEGREE = 100


def _predictions(block: Block, stable: Array) -> list[Array]:
    return [block.X @ stable[:, 1:].T + stable[:, 0]]


class PolynomialModel(MultiOutputMixin, Regressor, InferenceMixin):
    """What `PolynomialRegression` and its cross-validated form share."""

    estimator: Any
    interaction_only: bool
    fit_intercept: bool
    columns: Any

    def _is_least_squares(self) -> bool:
        if self.estimator is not None and not isinstance(self.estimator, LinearRegressor):
            raise InputError(
                "The 'estimator' parameter must be None or one of marginfit's linear regressors, "
                f"such as Ridge, Lasso or ElasticNet. Got {self.estimator!r}."
            )
        return self.estimator is None or (
            isinstance(self.estimator, LinearRegression) and not self.estimator.positive
        )

    def _expanded_columns(self, design: Design) -> Array:
        check_flag("interaction_only", self.interaction_only)
        check_flag("fit_intercept", self.fit_intercept)
        if self.columns is None:
            return np.arange(design.n_columns)
        known: dict[Any, int] = {index: index for index in range(design.n_columns)}
        if design.column_names is not None:
            known |= {name: index for index, name in enumerate(design.column_names)}
        for column in self.columns:
            if isinstance(column, bool | np.bool_) or column not in known:
                raise InputError(
                    f"columns lists {column!r}, which is no name or index of a column."
                )
        return np.unique(np.array([known[column] for column in self.columns], dtype=np.intp))

    def _require_room(self, design: Design, expanded: Array, degree: int) -> None:
        n_terms = count_terms(design.n_columns, len(expanded), degree, self.interaction_only)
        length = n_terms
        if isinstance(design, ArrayDesign) and not self._is_least_squares():
            length = min(n_terms, design.n_rows // 4)
        require_memory(
            min(n_terms * (500 + 64 * length * thread_count()), 10**300),
            f"Degree {degree} in {len(expanded):,} columns makes {n_terms:,} terms, and that",
            "Lower the degree, expand fewer columns, or use a kernel machine.",
        )
        if degree > HIGHEST_DEGREE:
            raise InputError(f"The degree may be at most {HIGHEST_DEGREE}. Got {degree}.")

    def _terms(self, design: Design, degree: int) -> PolynomialTerms:
        expanded = self._expanded_columns(design)
        self._require_room(design, expanded, degree)
        expansion = Expansion(expanded, self.interaction_only, self.fit_intercept)
        return PolynomialTerms(design, expansion, degree)

    def _fit_terms(self, terms: PolynomialTerms, is_vector: bool) -> None:
        self.term_names_ = list(terms.column_names or ())
        self._moments, self.estimator_ = None, None
        if self._is_least_squares():
            fit, squares = polynomial_fit.least_squares(terms)
            self._moments, self.rank_, certificate = (
                squares.moments,
                squares.rank,
                squares.certificate,
            )
            warn_of_dependence(squares, self.fit_intercept, terms)
        else:
            self.estimator_ = clone(self.estimator).set_params(fit_intercept=self.fit_intercept)
            fit = polynomial_fit.penalised(terms, self.estimator_)
            certificate = self.estimator_.certificate_
        raw = fit.raw[0] if is_vector else fit.raw
        self.coef_, self.intercept_ = raw[..., 1:].copy(), raw[..., 0].copy()[()]
        self.monomials_ = terms.monomials
        self.stable_coef_ = fit.stable[0] if is_vector else fit.stable
        self._centred, self.certificate_ = self.fit_intercept, certificate

    @property
    def powers_(self) -> Array:
        """The power of each column in each term, with shape (n_terms, n_features)."""
        self._require_fitted()
        size = self.n_features_in_
        return np.array([np.bincount(term, minlength=size) for term in self.monomials_.factors()])

    @over_partitions
    def predict(self, X: Any) -> Array:
        """The predictions for the rows of X, evaluated in the stable basis."""
        self._require_fitted()
        design = ArrayDesign(check_features(self, X, reset=False))
        design.column_names = getattr(self, "feature_names_in_", None)
        design.require_finite()
        with use_threads(self.n_jobs):
            terms = self.monomials_.design(design, named=False)
            predictions = np.concatenate(
                terms.reduce(_predictions, np.atleast_2d(self.stable_coef_))
            )
        return predictions[:, 0] if self.stable_coef_.ndim == 1 else predictions

    def _require_plain_least_squares(self) -> int:
        if self._moments is None:
            raise InputError("Standard errors do not hold under a penalty. Use estimator=None.")
        return self._moments.n_targets

    def _expand(self, design: Design) -> Design:
        return self.monomials_.design(design)

    def _reported(self, fit: Estimable) -> tuple[list[str], list[str], Callable[[Array], Array]]:
        notes = []
        if dropped := [self.term_names_[term] for term in fit.columns.factor.dropped]:
            notes.append(
                f"Not estimable, as earlier terms determine them: {name_list(dropped, 20)}."
            )
        return self.term_names_, notes, self.monomials_.to_raw


class PolynomialRegression(PolynomialModel):
    """Least squares, or a penalised linear model, on all monomials up to a degree.

    Rows are expanded a block at a time, as monomials of the standardised columns. A penalty
    applies to those; without an intercept, columns are scaled but never shifted.

    Parameters
    ----------
    degree : int
    estimator : None, Ridge, Lasso, ElasticNet or one of their cross-validated forms
        None is least squares, which also gives `summary`, `predict_interval` and `diagnostics`.
    interaction_only : bool
        Leave out terms in which a column repeats.
    fit_intercept : bool
        Overrides the estimator's own.
    columns : list of names or indices, or None
        The columns to expand; the others enter as they are. None is all.
    n_jobs : int or None
        The most threads to use; None is all cores.

    Attributes
    ----------
    coef_, intercept_
        Of the raw monomials, in the order of `PolynomialFeatures(include_bias=False)`.
    term_names_ : list of str
    powers_ : array of shape (n_terms, n_features)
    monomials_, stable_coef_
        The standardised basis, and the [intercept, slopes] in it that `predict` uses.
    estimator_ : the fitted copy of `estimator`, or None for least squares
    certificate_ : Certificate
    rank_ : int, for least squares
    """

    def __init__(
        self,
        degree: int = 2,
        estimator: Any = None,
        interaction_only: bool = False,
        fit_intercept: bool = True,
        *,
        columns: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.degree = degree
        self.estimator = estimator
        self.interaction_only = interaction_only
        self.fit_intercept = fit_intercept
        self.columns = columns
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the monomials of the rows of X to y, a vector or one column for each target."""
        degree = check_count("degree", self.degree)
        design, is_vector = as_design(self, X, y, sample_weight, several_targets=True)
        with use_threads(check_jobs(self.n_jobs)), serial_blas():
            self._fit_terms(self._terms(design, degree), is_vector)
        return self
