"""Ridge regression that chooses its own alpha."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np

from marginfit.core.design import ArrayDesign, Design
from marginfit.core.errors import InputError
from marginfit.core.folds import SplitMoments, split_moments
from marginfit.core.inputs import as_design, require_in_memory
from marginfit.core.moments import Precision, first_precision
from marginfit.core.products import linear_predictions
from marginfit.core.progress import progress
from marginfit.core.threads import use_threads
from marginfit.core.types import Array
from marginfit.estimators.parameters import check_choice, check_flag, check_jobs
from marginfit.estimators.search import HeldOutRegressor, Split, choose_scorer, search
from marginfit.estimators.squares import SquaresModel, as_alphas
from marginfit.solvers.squares.leave_one_out import leave_one_out
from marginfit.solvers.squares.problem import Squares, SquaresFit
from marginfit.solvers.squares.ridge_path import moments_path, ridge_path
from marginfit.solvers.squares.solve import (
    blas_for_design,
    solve_each_alpha,
    solve_squares,
    suits_moments,
)
from marginfit.solvers.squares.tall import solve_tall

_SCORES_FROM_SUMS = (None, "r2", "neg_mean_squared_error", "neg_root_mean_squared_error")


class RidgeCV(SquaresModel):
    """Ridge regression, with alpha chosen by exact leave-one-out or any cross-validation.

    Parameters
    ----------
    alphas : array of floats
        The candidates. Leave-one-out needs them positive.
    fit_intercept : bool
    scoring : str, callable or None
        As scikit-learn's. None is the negative mean squared error for leave-one-out, else R².
    cv : None, int, splitter or iterable of splits
        None is leave-one-out. Folds with a squared-error score cost one pass over tall data.
    store_cv_results : bool
        With leave-one-out, keep each row's weighted squared error or, under `scoring`, prediction.
    alpha_per_target : bool
        With leave-one-out, choose an alpha for each target.
    n_jobs : int or None
        The most threads to use; None is all cores.
    verbose : bool
        Show a progress bar.
    gcv_mode
        Accepted as scikit-learn has it, with no effect.

    Attributes
    ----------
    alpha_, best_score_ : float or array of shape (n_targets,)
    cv_scores_ : array of shape (n_alphas,) or (n_targets, n_alphas)
        The score of each candidate.
    cv_results_ : array of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
    coef_, intercept_, certificate_, rank_, condition_
        As `Ridge` has them, for all rows at `alpha_`.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score each alpha, and fit all rows with the best. `groups` goes to the splitter."""
        alphas = as_alphas("alphas", self.alphas, allow_zero=self.cv is not None)
        problem = Squares(fit_intercept=check_flag("fit_intercept", self.fit_intercept))
        check_choice("gcv_mode", self.gcv_mode, (None, "auto", "svd", "eigen"))
        for name in ("store_cv_results", "alpha_per_target"):
            if check_flag(name, getattr(self, name)) and self.cv is not None:
                raise InputError(f"cv!=None and {name}=True are incompatible: it needs cv=None.")
        if self.cv is None and groups is not None:
            raise InputError("Leave-one-out ignores groups. Pass a cv such as GroupKFold().")
        design, is_vector = as_design(self, X, y, sample_weight, several_targets=True)
        self.__dict__.pop("cv_results_", None)

        with use_threads(check_jobs(self.n_jobs)), blas_for_design(design):
            if self.cv is None:
                with progress(self.verbose, "Leaving one out"):
                    scores, refit = self._score_rows(design, alphas, is_vector)
            elif self.scoring in _SCORES_FROM_SUMS and suits_moments(design):
                with progress(self.verbose, "Cross-validating"):
                    scores, refit = self._score_moments(design, alphas, groups)
            else:
                scores = self._score_predictions(design, alphas, groups, is_vector)
                refit = partial(solve_squares, design)
            best = np.nan_to_num(scores, nan=-np.inf).argmax(axis=-1)
            self.cv_scores_, self.best_score_ = scores, np.fmax.reduce(scores, axis=-1)
            self.alpha_ = alphas[best] if scores.ndim > 1 else float(alphas[best])
            problem = problem._replace(alpha=float(np.min(self.alpha_)))
            fit: SquaresFit = (
                solve_each_alpha(design, problem, alphas[best])
                if scores.ndim > 1
                else refit(problem)
            )
        self._keep(fit, problem, design, is_vector)
        return self

    def _score_rows(self, design: Design, alphas: Array, is_vector: bool) -> tuple[Array, Any]:
        needs_rows = self.store_cv_results or self.scoring is not None
        if needs_rows:
            require_in_memory(design, "Leave-one-out with scoring or store_cv_results", "Use cv=5.")
        left_out = leave_one_out(design, alphas, self.fit_intercept, needs_rows)
        per_target = self.alpha_per_target and design.n_targets > 1
        scores = -left_out.squares.T / left_out.n_rows
        scores = scores if per_target else scores.mean(axis=0)
        if left_out.residuals is not None and isinstance(design, ArrayDesign):
            if self.scoring is None:
                results = left_out.residuals.mT**2
                results *= 1.0 if design.weight is None else design.weight[:, None, None]
            else:
                results = design.y[:, :, None] - left_out.residuals.mT
                scorer = choose_scorer(self, design.weight is not None)
                parts = range(design.n_targets) if per_target else [0 if is_vector else slice(None)]
                table = [
                    [
                        scorer(HeldOutRegressor(guess), design.X, design.y[:, part], design.weight)
                        for guess in np.moveaxis(results[:, part], -1, 0)
                    ]
                    for part in parts
                ]
                scores = np.reshape(table, scores.shape)
            if self.store_cv_results:
                self.cv_results_ = results[:, 0] if is_vector else results
        return scores, left_out.refit

    def _score_split(self, split: SplitMoments, alphas: Array) -> Array | None:
        if (path := moments_path(split.train, alphas, self.fit_intercept)) is None:
            return None
        test = split.test
        sums = np.array(
            [
                test.residual_sums(path.coef[:, t], path.intercept[:, t], t)
                for t in range(test.n_targets)
            ]
        )
        if self.scoring == "neg_mean_squared_error":
            return -sums.mean(axis=0) / test.weight
        if self.scoring == "neg_root_mean_squared_error":
            return -np.sqrt(sums / test.weight).mean(axis=0)
        if test.rows < 2:
            raise InputError('R² needs two held-out rows. Use scoring="neg_mean_squared_error".')
        # As in `r2_score`, a constant target scores one if it is met exactly, and otherwise zero.
        total = test.second_moments().diagonal()[test.n_columns :, None]
        return 1.0 - np.divide(sums, total, (sums > 0) * 1.0, where=total > 0).mean(axis=0)

    def _score_moments(self, design: Design, alphas: Array, groups: Any) -> tuple[Array, Any]:
        cv = self.cv if not isinstance(self.cv, Iterator) else list(self.cv)
        precision: Precision = first_precision(design)
        while True:
            total, splits = split_moments(design, cv, groups, precision)
            scores = [self._score_split(split, alphas) for split in splits]
            if all(score is not None for score in scores):
                return np.mean(np.array(scores), axis=0), partial(solve_tall, design, moments=total)
            precision = "double-double"

    def _score_predictions(self, design: Any, alphas: Array, groups: Any, is_vector: bool) -> Array:
        require_in_memory(design, f"scoring={self.scoring!r}", "Score by r2 or the squared error.")
        X, y = design.by_rows, design.y[:, 0] if is_vector else design.y

        def path(split: Split, _: dict[str, Any], rising: Array) -> Iterator[HeldOutRegressor]:
            models, held_out = (
                ridge_path(design.take(split.train), rising, self.fit_intercept),
                X[split.test],
            )
            for coef, intercept in zip(*models, strict=True):
                predictions = linear_predictions(held_out, coef, intercept)
                yield HeldOutRegressor(predictions[:, 0] if is_vector else predictions)

        found = search(self, X, y, path, alphas, sample_weight=design.weight, groups=groups)
        return found.cv_results["mean_test_score"]
