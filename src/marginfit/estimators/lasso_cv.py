"""The lasso and the elastic net, with alpha chosen by cross-validation."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from marginfit.core.certificate import Solution, combine, warn_unless_converged
from marginfit.core.errors import InputError
from marginfit.core.inputs import as_design
from marginfit.core.progress import progress
from marginfit.core.threads import blas_for, map_tasks, use_threads
from marginfit.core.types import Array
from marginfit.estimators.lasso_paths import enet_path, lasso_path
from marginfit.estimators.lasso_settings import REMEDY, check_alphas, check_settings
from marginfit.estimators.linear import LinearRegressor
from marginfit.estimators.parameters import check_choice, check_flag, check_jobs, check_number
from marginfit.solvers.lasso.path import Path, alpha_grid, solve_path
from marginfit.solvers.lasso.refinement import Rows
from marginfit.solvers.lasso.single import is_unbounded, refitted
from marginfit.solvers.lasso.validation import Trial, folds_of, selection_frequency, try_fold

# On fewer columns a path is mostly Python, which threads only slow down.
_THREADED_COLUMNS = 64


class ElasticNetCV(LinearRegressor):
    """`ElasticNet`, with `alpha` and `l1_ratio` chosen by cross-validation.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
        The values to try, from 0 to 1.
    eps : float, default=1e-3
        The smallest alpha of the grid, as a share of the largest.
    alphas : int or list of float, default=100
        The penalties, or how many to space evenly on a log scale, down from the least that
        zeroes every penalised coefficient.
    cv : int, splitter or list of splits, optional
        Five consecutive folds by default.
    rule : {"min", "1se"}, default="min"
        Take the alpha with the least mean error, or the largest within one standard error of it.
    standardize : bool, default=False
        As in `ElasticNet`. Each fold learns the scales from its own training rows.
    relax : bool, default=False
        As in `ElasticNet`. The folds score the refitted models, and `path_` holds them.

    The other parameters are those of `ElasticNet`.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
        The chosen values.
    alpha_min_, alpha_1se_ : float
        What each rule would choose, at `l1_ratio_`.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
    mse_path_ : ndarray of shape (n_alphas, n_folds) or (n_l1_ratios, n_alphas, n_folds)
        The mean squared error on each fold's held-out rows.
    path_ : Path
        The solutions on all rows at `l1_ratio_`: `alphas`, `coef`, `intercepts` and `gaps`.
    cv_mean_, cv_se_ : ndarray of shape (n_alphas,)
        The mean of the folds' errors along `path_`, and its standard error.
    selection_frequency_ : ndarray of shape (n_columns,)
        The share of folds in which each column is chosen at `alpha_`.
    coef_, intercept_, certificate_, dual_gap_, n_iter_
        As in `ElasticNet`, for the fit on all rows at `alpha_`.
    """

    path: Any = staticmethod(enet_path)

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int | None = None,
        tol: float = 1e-8,
        cv: Any = None,
        copy_X: bool = True,
        verbose: bool | int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
        lower: Any = None,
        upper: Any = None,
        standardize: bool = False,
        relax: bool = False,
        rule: str = "min",
    ) -> None:
        self.l1_ratio, self.eps, self.alphas = l1_ratio, eps, alphas
        self.cv, self.rule = cv, rule
        self.fit_intercept, self.max_iter, self.tol = fit_intercept, max_iter, tol
        self.positive, self.lower, self.upper = positive, lower, upper
        self.penalty_factor, self.standardize, self.relax = penalty_factor, standardize, relax
        self.verbose, self.n_jobs = verbose, n_jobs
        self.precompute, self.copy_X = precompute, copy_X
        self.random_state, self.selection = random_state, selection

    def get_metadata_routing(self) -> MetadataRouter:
        """Weights go to this estimator, and groups to its splitter."""
        mapping = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(splitter=check_cv(self.cv), method_mapping=mapping)

    def _groups(self, params: dict[str, Any]) -> Any:
        if params and get_config()["enable_metadata_routing"]:
            params = process_routing(self, "fit", **params).splitter.split
        if unknown := sorted(set(params) - {"groups"}):
            raise InputError(f"fit takes sample_weight and groups, but was also given {unknown}.")
        return params.get("groups")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Score every alpha on every fold, and fit all rows. `groups` goes to the splitter."""
        check_choice("rule", self.rule, ("min", "1se"))
        centred = check_flag("fit_intercept", self.fit_intercept)
        wanted, eps = check_alphas(self.alphas), check_number("eps", self.eps, above=True)
        groups = self._groups(params)
        design, _ = as_design(self, X, y, sample_weight)
        if np.size(self.l1_ratio) == 0:
            raise InputError("The 'l1_ratio' parameter must hold at least one number.")
        ratios = np.ravel(self.l1_ratio).tolist()
        choices = [check_settings(self, ratio, design.n_columns) for ratio in ratios]

        with use_threads(check_jobs(self.n_jobs)), blas_for(min(design.n_columns, 1000)):
            problem, folds = folds_of(design, centred, self.cv, groups)
            grids = [
                (
                    each,
                    alpha_grid(problem, each, wanted, eps) if isinstance(wanted, int) else wanted,
                )
                for each in choices
            ]
            steps = len(grids[0][1]) * (len(grids) * len(folds) + 1)
            with progress(self.verbose, type(self).__name__, steps) as advance:
                on_all_rows = partial(solve_path, problem, rows=Rows(design, 0), advance=advance)
                tasks: list[Callable[[], Any]]
                tasks = [partial(try_fold, fold, grids, advance) for fold in folds]
                if len(grids) == 1:
                    tasks.insert(0, partial(on_all_rows, *grids[0]))
                if design.n_columns < _THREADED_COLUMNS:
                    results = [task() for task in tasks]
                else:
                    results = map_tasks(lambda task: task(), tasks)
                trials = list(zip(*results[-len(folds) :], strict=True))
                errors = np.array([[trial.errors for trial in row] for row in trials])
                best = int(errors.mean(axis=1).min(axis=1).argmin())
                path = results[0] if len(grids) == 1 else on_all_rows(*grids[best])

        self.mse_path_ = np.squeeze(errors.transpose(0, 2, 1))
        shared = len(grids) == 1 or not isinstance(wanted, int)
        self.alphas_ = path.alphas if shared else np.array([alphas for _, alphas in grids])
        self.l1_ratio_ = ratios[best]
        solution = self._choose(path, errors[best], trials[best])
        if choices[best].relax and is_unbounded(choices[best].penalty):
            with use_threads(self.n_jobs):
                solution = refitted(design, 0, centred, solution)
        self.coef_, self.intercept_, self.certificate_ = solution
        self.dual_gap_ = (self.certificate_.gap or 0.0) * self.certificate_.objective
        self.n_iter_ = self.certificate_.iterations
        certificates = [trial.certificate for row in trials for trial in row]
        worst = [c for c in (path.worst_certificate(), *certificates) if not c.converged]
        if worst:
            warn_unless_converged(combine(worst), choices[0].stopping.tol, REMEDY)
        return self

    def _choose(self, path: Path, errors: Array, trials: tuple[Trial, ...]) -> Solution:
        """Record the errors and the alpha that the rule picks, and return its solution."""
        self.path_, self.cv_mean_ = path, errors.mean(axis=0)
        self.cv_se_ = errors.std(axis=0) / np.sqrt(max(1, len(errors) - 1))
        least = int(self.cv_mean_.argmin())
        simplest = int(np.argmax(self.cv_mean_ <= self.cv_mean_[least] + self.cv_se_[least]))
        self.alpha_min_, self.alpha_1se_ = float(path.alphas[least]), float(path.alphas[simplest])
        point = least if self.rule == "min" else simplest
        self.alpha_ = float(path.alphas[point])
        self.selection_frequency_ = selection_frequency(trials, point, path.n_columns)
        return path.solution_at(point)


class LassoCV(ElasticNetCV):
    """`Lasso`, with `alpha` chosen by cross-validation.

    The parameters and attributes are those of `ElasticNetCV`, with `l1_ratio` fixed at 1.
    """

    path = staticmethod(lasso_path)

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int | None = None,
        tol: float = 1e-8,
        copy_X: bool = True,
        cv: Any = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
        lower: Any = None,
        upper: Any = None,
        standardize: bool = False,
        relax: bool = False,
        rule: str = "min",
    ) -> None:
        super().__init__(
            l1_ratio=1.0, eps=eps, alphas=alphas, fit_intercept=fit_intercept,
            precompute=precompute, max_iter=max_iter, tol=tol, cv=cv, copy_X=copy_X,
            verbose=verbose, n_jobs=n_jobs, positive=positive, random_state=random_state,
            selection=selection, penalty_factor=penalty_factor, lower=lower, upper=upper,
            standardize=standardize, relax=relax, rule=rule,
        )  # fmt: skip
