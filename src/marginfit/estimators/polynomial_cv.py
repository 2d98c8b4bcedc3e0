"""Polynomial regression that chooses its own degree."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from marginfit.core.design import Design
from marginfit.core.errors import InputError
from marginfit.core.folds import InterleavedFolds, SplitMoments, index_splits, split_moments
from marginfit.core.inputs import as_design, require_in_memory
from marginfit.core.monomials import count_terms
from marginfit.core.progress import Advance, progress
from marginfit.core.threads import serial_blas, use_threads
from marginfit.core.types import Array
from marginfit.estimators.parameters import check_choice, check_count, check_jobs
from marginfit.estimators.polynomial import PolynomialModel, PolynomialRegression
from marginfit.estimators.polynomial_terms import PolynomialTerms
from marginfit.solvers.squares.problem import Squares
from marginfit.solvers.squares.tall import solve_moments

_HIGHEST_DEFAULT_DEGREE = 10
_MOST_DEFAULT_TERMS = 400
# Errors below this share of the target's mean square are rounding, and so count as ties.
_ROUNDING = 1e-26


class PolynomialRegressionCV(PolynomialModel):
    """`PolynomialRegression`, with the degree chosen by cross-validation.

    Parameters
    ----------
    degrees : int, list of int or None
        The candidates, or the highest of 1, 2, ... By default up to 10, as far as there are at
        most 400 terms and two rows for each.
    cv : None, int, splitter or iterable of splits
        None is five folds that take rows in turn, which suits sorted data; an int is `KFold`.
    rule : "min" or "1se"
        Take the least validation error, or the lowest degree within a standard error of it.
    verbose : bool
        Show a progress bar.
    estimator, interaction_only, fit_intercept, columns, n_jobs
        As `PolynomialRegression` has them. Least squares scores all degrees and folds in one pass.

    Attributes
    ----------
    degree_ : int
    degrees_ : array of shape (n_degrees,)
    train_mse_, validation_mse_ : array of shape (n_degrees, n_splits)
    coef_, intercept_, certificate_, ...
        As `PolynomialRegression` has them, for all rows at `degree_`.
    """

    def __init__(
        self,
        degrees: Any = None,
        estimator: Any = None,
        interaction_only: bool = False,
        fit_intercept: bool = True,
        *,
        cv: Any = None,
        rule: str = "min",
        columns: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.degrees = degrees
        self.estimator = estimator
        self.interaction_only = interaction_only
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.rule = rule
        self.columns = columns
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _candidates(self, design: Design, expanded: Array) -> list[int]:
        if self.degrees is None:
            most = min(_MOST_DEFAULT_TERMS, design.n_rows // 2)
            sizes = self._sizes(design, expanded, list(range(1, _HIGHEST_DEFAULT_DEGREE + 1)))
            return [1] + [d + 1 for d in range(1, len(sizes)) if sizes[d - 1] < sizes[d] <= most]
        if np.ndim(self.degrees) == 0:
            highest = check_count("degrees", self.degrees)
            self._require_room(design, expanded, highest)
            return list(range(1, highest + 1))
        if not (degrees := sorted({check_count("degrees", degree) for degree in self.degrees})):
            raise InputError("The 'degrees' parameter lists no degree.")
        self._require_room(design, expanded, degrees[-1])
        return degrees

    def _sizes(self, design: Design, expanded: Array, degrees: list[int]) -> list[int]:
        return [
            count_terms(design.n_columns, len(expanded), d, self.interaction_only) for d in degrees
        ]

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score each degree, and fit all rows with the best. `groups` goes to the splitter."""
        check_choice("rule", self.rule, ("min", "1se"))
        design, is_vector = as_design(self, X, y, sample_weight, several_targets=True)
        expanded = self._expanded_columns(design)
        degrees = self._candidates(design, expanded)
        cv = InterleavedFolds() if self.cv is None else self.cv
        with use_threads(check_jobs(self.n_jobs)), serial_blas():
            with progress(self.verbose, "Cross-validating") as advance:
                if self._is_least_squares():
                    highest = self._terms(design, degrees[-1])
                    total, splits = split_moments(highest, cv, groups, "adaptive")
                    scores = self._by_moments(highest, degrees, splits, advance)
                    terms_of = partial(highest.up_to, moments=total)
                else:
                    scores = self._by_refits(design, degrees, cv, groups, advance)
                    terms_of = partial(self._terms, design)
                errors = np.array(list(scores)).T
            self.degrees_ = np.array(degrees)
            self.train_mse_, self.validation_mse_, mean_squares = errors
            mean = np.maximum(self.validation_mse_.mean(axis=1), _ROUNDING * mean_squares.mean())
            good_enough, best = mean.min(), self.validation_mse_[mean.argmin()]
            if self.rule == "1se" and len(best) > 1:
                good_enough += best.std(ddof=1) / np.sqrt(len(best))
            self.degree_ = degrees[int(np.argmax(mean <= good_enough))]
            self._fit_terms(terms_of(self.degree_), is_vector)
        return self

    def _by_moments(
        self,
        terms: PolynomialTerms,
        degrees: list[int],
        splits: list[SplitMoments],
        advance: Advance,
    ) -> Iterator[list[list[float]]]:
        """For each split and degree: training error, validation error and y's mean square.

        Least squares does not depend on the standardisation, so all folds may share one, and
        the terms of a lower degree are the first of the highest degree's.
        """
        sizes = self._sizes(terms.source, terms.expansion.expanded, degrees)
        targets = np.arange(terms.n_targets)

        def errors(split: SplitMoments, size: int) -> list[float]:
            train, test = (side.select(np.arange(size), targets) for side in split)
            train = replace(train, rounding=terms.rounding)
            fit = solve_moments(train, Squares(0.0, self.fit_intercept))
            missed = sum(
                test.residual_sums(fit.coef[[t]], fit.intercept[t], t)[0] for t in targets.tolist()
            )
            squares = test.second_moments(centred=False).diagonal()[size:].sum()
            advance()
            totals = [
                fit.certificate.objective / train.weight,
                missed / test.weight,
                squares / test.weight,
            ]
            return [total / len(targets) for total in totals]

        for split in splits:
            yield [errors(split, size) for size in sizes]

    def _by_refits(
        self, design: Any, degrees: list[int], cv: Any, groups: Any, advance: Advance
    ) -> Iterator[list[list[float]]]:
        """As `_by_moments`, but a penalty depends on each fold's own standardisation."""
        require_in_memory(design, "Choosing the degree of a penalised model", "Fix the degree.")
        expanded = self._expanded_columns(design)

        def errors(train: Any, test: Any, degree: int) -> list[float]:
            model = PolynomialRegression(
                degree, self.estimator, self.interaction_only, self.fit_intercept, columns=expanded
            )
            model.fit(train.X, train.y, train.weight)
            advance()
            squares = [(side, (side.y - model.predict(side.X)) ** 2) for side in (train, test)]
            return [
                float(np.average(values.mean(axis=1), weights=side.weight))
                for side, values in (*squares, (test, test.y**2))
            ]

        for rows in index_splits(design, cv, groups):
            train, test = map(design.take, rows)
            yield [errors(train, test, degree) for degree in degrees]
