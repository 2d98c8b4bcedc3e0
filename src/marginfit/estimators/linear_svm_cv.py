"""Linear support vector machines that choose C by warm-started cross-validation."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from marginfit.core.design import ArrayDesign
from marginfit.core.inputs import (
    as_matrix,
    as_targets,
    check_weights,
    require_in_memory,
    require_target,
)
from marginfit.core.threads import use_threads
from marginfit.core.types import Array
from marginfit.estimators.classes import as_labels
from marginfit.estimators.linear_svm import (
    LinearMachineClassifier,
    LinearMachineRegressor,
    LinearSVC,
    LinearSVR,
)
from marginfit.estimators.parameters import check_jobs
from marginfit.estimators.search import Split, as_grid, search

_LOWEST_C, _HIGHEST_C = 1e-4, 1e2


def _search_and_refit(
    estimator: Any, plain: Any, X: Any, y: Any, sample_weight: Any, groups: Any
) -> None:
    """Choose C with the class `plain`, and fit the estimator to all rows at that value."""
    name = type(estimator).__name__
    require_in_memory(X, name, f"{plain.__name__} with a given C does not.")
    require_target(estimator, y)
    matrix, classifies = as_matrix(X, estimator), is_classifier(estimator)
    n_rows = matrix.shape[0]
    y = as_labels(y, n_rows) if classifies else as_targets(y, n_rows, several=False)
    weight = check_weights(sample_weight, n_rows)
    design = ArrayDesign(matrix, None if classifies else y, None, getattr(X, "columns", None))
    design.require_finite()
    rows = design.by_rows

    unit = 1.0
    if estimator.loss == "epsilon_insensitive":  # Its best C grows with the units of y.
        unit = np.average((y - np.average(y, weights=weight)) ** 2, weights=weight) ** 0.5 or 1.0
    Cs = as_grid("Cs", estimator.Cs, unit * _LOWEST_C, unit * _HIGHEST_C, infinite=classifies)
    estimator._problem(Cs.max())
    settings = estimator.get_params(deep=False)
    for own in ("Cs", "cv", "scoring", "verbose", "n_jobs"):
        del settings[own]

    def path(split: Split, _: dict[str, Any], rising: Array) -> Iterator[Any]:
        model = plain(warm_start=True, **settings)
        if 2 * len(split.train) < n_rows:
            fold = (
                rows[split.train],
                y[split.train],
                None if weight is None else weight[split.train],
            )
        else:  # Weighing the held-out rows at nothing spares each thread a copy of X.
            counts = np.bincount(np.arange(n_rows)[split.train], minlength=n_rows)
            fold = rows, y, counts if weight is None else counts * weight
        for model.C in rising:
            yield model.fit(*fold)

    with use_threads(check_jobs(estimator.n_jobs)):
        found = search(
            estimator, rows, y, path, Cs, sample_weight=weight, groups=groups, parallel=True
        )
    estimator.Cs_, estimator.C_ = Cs, found.best_params["C"]
    estimator.cv_results_, estimator.best_score_ = found.cv_results, found.best_score
    estimator._fit(X, y, weight, estimator.C_, warm=False)


class LinearSVCCV(LinearMachineClassifier):
    """`LinearSVC` with C chosen by cross-validation, and then fitted to all rows.

    Parameters
    ----------
    Cs : int or list of float, default 13
        The values to try, or their number from 1e-4 to 100 on a log scale, which suits
        standardised columns. Of equal scores, the earlier value wins.
    cv : int, splitter, iterable of splits or None, default None
        As for `GridSearchCV`: five stratified folds by default.
    scoring : str, callable or None, default None
        As for `GridSearchCV`: accuracy by default. Sample weights also weigh the scores.
    penalty, loss, tol, fit_intercept, class_weight, max_iter, verbose, n_jobs
        As for `LinearSVC`.

    Attributes
    ----------
    C_ : float
        The best value.
    Cs_ : array
        The values tried.
    best_score_ : float
    cv_results_ : dict
        In the layout of `GridSearchCV`.
    coef_, intercept_, classes_, support_, dual_coef_, margin_, certificate_, n_iter_
        As for `LinearSVC`, from the last fit.
    """

    def __init__(
        self,
        *,
        Cs: Any = 13,
        cv: Any = None,
        scoring: Any = None,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        tol: float = 1e-6,
        fit_intercept: bool = True,
        class_weight: Any = None,
        max_iter: int | None = None,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.Cs = Cs
        self.cv = cv
        self.scoring = scoring
        self.penalty = penalty
        self.loss = loss
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search and refit; `groups` goes to the splitter."""
        _search_and_refit(self, LinearSVC, X, y, sample_weight, groups)
        return self


class LinearSVRCV(LinearMachineRegressor):
    """`LinearSVR` with C chosen by cross-validation, and then fitted to all rows.

    Parameters
    ----------
    Cs : int or list of float, default 13
        The values to try, or their number from 1e-4 to 100 on a log scale. With the unsquared
        loss, that range is multiplied by the standard deviation of y.
    cv, scoring
        As for `GridSearchCV`: five folds and R² by default.
    epsilon, loss, tol, fit_intercept, max_iter, verbose, n_jobs
        As for `LinearSVR`.

    Attributes
    ----------
    C_, Cs_, best_score_, cv_results_
        As for `LinearSVCCV`.
    coef_, intercept_, support_, dual_coef_, margin_, certificate_, n_iter_
        As for `LinearSVR`, from the last fit.
    """

    def __init__(
        self,
        *,
        Cs: Any = 13,
        cv: Any = None,
        scoring: Any = None,
        epsilon: float = 0.0,
        loss: str = "epsilon_insensitive",
        tol: float = 1e-6,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.Cs = Cs
        self.cv = cv
        self.scoring = scoring
        self.epsilon = epsilon
        self.loss = loss
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search and refit; `groups` goes to the splitter."""
        _search_and_refit(self, LinearSVR, X, y, sample_weight, groups)
        return self
