"""The lasso and the elastic net at one alpha."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from marginfit.core.certificate import combine, warn_unless_converged
from marginfit.core.inputs import as_design
from marginfit.core.progress import progress
from marginfit.core.threads import use_threads
from marginfit.core.types import Matrix
from marginfit.estimators.lasso_paths import enet_path
from marginfit.estimators.lasso_settings import REMEDY, check_settings, check_start
from marginfit.estimators.linear import LinearRegressor
from marginfit.estimators.parameters import check_flag, check_jobs, check_number
from marginfit.solvers.lasso.single import solve_single


class ElasticNet(MultiOutputMixin, LinearRegressor):
    """Linear regression with an L1 and an L2 penalty, solved exactly.

    With weights s, S = Σ s and r = y - Xw - b, it minimises

        Σ s r² / 2S + alpha Σⱼ fⱼ (l1_ratio |wⱼ| + ½ (1 - l1_ratio) wⱼ²).

    Several targets are fitted independently, from one pass over X.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty; 0 gives least squares.
    l1_ratio : float, default=0.5
        From 0, a ridge, to 1, the lasso.
    fit_intercept : bool, default=True
        Whether to fit b, which is never penalised.
    max_iter : int, optional
        The most rounds of the solver. By default it runs until certified or stalled.
    tol : float, default=1e-8
        The duality gap to reach, as a share of the objective.
    warm_start : bool, default=False
        Whether to start from the last fit's `coef_`. It changes the time, not the answer.
    positive : bool, default=False
        The same as `lower=0`.
    penalty_factor : float or array of shape (n_columns,), optional
        The factors f, used as given. 0 leaves a column unpenalised, and infinity leaves it out.
    lower, upper : float or array of shape (n_columns,), optional
        Bounds on the coefficients, in the original units. They must enclose zero.
    standardize : bool, default=False
        Whether to penalise the coefficients that columns of unit variance would have. `coef_`
        stays in the original units.
    relax : bool, default=False
        Whether to refit the chosen columns without the penalty, within their bounds.
    verbose : bool, default=False
        Whether to show a progress bar.
    n_jobs : int, optional
        The most threads to use; all cores by default.
    precompute, copy_X, random_state, selection
        Accepted for compatibility with scikit-learn; they have no effect.

    Attributes
    ----------
    coef_ : ndarray of shape (n_columns,) or (n_targets, n_columns)
        Columns that are not chosen have exact zeros. `sparse_coef_` holds the same in CSR form.
    intercept_ : float or ndarray of shape (n_targets,)
    certificate_ : Certificate
        With `relax`, its objective is that of the refit.
    dual_gap_ : float or ndarray of shape (n_targets,)
        The duality gap, in the units of the objective.
    n_iter_ : int or list of int
    """

    __metadata_request__fit: ClassVar[dict[str, str]] = {"check_input": UNUSED}
    path = staticmethod(enet_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int | None = None,
        copy_X: bool = True,
        tol: float = 1e-8,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
        lower: Any = None,
        upper: Any = None,
        standardize: bool = False,
        relax: bool = False,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha, self.l1_ratio, self.fit_intercept = alpha, l1_ratio, fit_intercept
        self.max_iter, self.tol, self.warm_start = max_iter, tol, warm_start
        self.positive, self.lower, self.upper = positive, lower, upper
        self.penalty_factor, self.standardize, self.relax = penalty_factor, standardize, relax
        self.verbose, self.n_jobs = verbose, n_jobs
        self.precompute, self.copy_X = precompute, copy_X
        self.random_state, self.selection = random_state, selection

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, check_input: bool = True
    ) -> Self:
        """Fit the model. The input is always checked, whatever `check_input` says."""
        alpha = check_number("alpha", self.alpha)
        centred = check_flag("fit_intercept", self.fit_intercept)
        design, is_vector = as_design(self, X, y, sample_weight, several_targets=True)
        settings = check_settings(self, self.l1_ratio, design.n_columns)
        starts: Any = [None] * design.n_targets
        if check_flag("warm_start", self.warm_start) and hasattr(self, "coef_"):
            shape = (design.n_targets, design.n_columns)
            starts = check_start("With warm_start, coef_", self.coef_, shape)

        with (
            use_threads(check_jobs(self.n_jobs)),
            progress(self.verbose, type(self).__name__, design.n_targets) as advance,
        ):
            solutions = solve_single(design, centred, settings, alpha, starts, advance)

        coefs, intercepts, certificates = zip(*solutions, strict=True)
        gaps = [certificate.gap * certificate.objective for certificate in certificates]
        rounds = [certificate.iterations for certificate in certificates]
        if len(solutions) == 1:
            self.coef_, self.dual_gap_, self.n_iter_ = coefs[0], gaps[0], rounds[0]
        else:
            self.coef_, self.dual_gap_, self.n_iter_ = np.array(coefs), np.array(gaps), rounds
        self.intercept_ = (intercepts[0] if is_vector else np.array(intercepts)) if centred else 0.0
        self.certificate_ = certificates[0] if len(solutions) == 1 else combine(certificates)
        warn_unless_converged(self.certificate_, settings.stopping.tol, REMEDY)
        return self

    @property
    def sparse_coef_(self) -> Matrix:
        """`coef_` as a CSR matrix with one row for each target."""
        return sparse.csr_matrix(np.atleast_2d(self.coef_))


class Lasso(ElasticNet):
    """Linear regression with an L1 penalty, solved exactly.

    With weights s, S = Σ s and r = y - Xw - b, it minimises Σ s r² / 2S + alpha Σⱼ fⱼ |wⱼ|.
    The parameters and attributes are those of `ElasticNet`, with `l1_ratio` fixed at 1.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-8,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
        lower: Any = None,
        upper: Any = None,
        standardize: bool = False,
        relax: bool = False,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            alpha, l1_ratio=1.0, fit_intercept=fit_intercept, precompute=precompute,
            max_iter=max_iter, copy_X=copy_X, tol=tol, warm_start=warm_start, positive=positive,
            random_state=random_state, selection=selection, penalty_factor=penalty_factor,
            lower=lower, upper=upper, standardize=standardize, relax=relax, verbose=verbose,
            n_jobs=n_jobs,
        )  # fmt: skip
