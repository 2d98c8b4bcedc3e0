"""Linear support vector machines for classes and for numbers."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from marginfit.core.certificate import combine, warn_unless_converged
from marginfit.core.design import ArrayDesign, Design
from marginfit.core.errors import InputError
from marginfit.core.inputs import as_design, require_in_memory
from marginfit.core.progress import progress
from marginfit.core.threads import use_threads
from marginfit.core.types import Array
from marginfit.estimators.classes import as_labelled_anywhere
from marginfit.estimators.linear import LinearClassifier, LinearModel, LinearRegressor
from marginfit.estimators.margin import MarginMixin, TubeMixin, margin_width
from marginfit.estimators.parameters import (
    check_choice,
    check_count,
    check_flag,
    check_jobs,
    check_number,
)
from marginfit.estimators.sparse_coefficients import SparseCoefficients
from marginfit.solvers.linear_svm import solve_linear_svms
from marginfit.solvers.margin_problem import MarginProblem, MarginSolution


class LinearMachine(LinearModel):
    """What the linear machines share: solving their problems, and naming the results."""

    tol: float
    max_iter: int | None
    verbose: int
    n_jobs: int | None

    def _solve(self, design: Design, problems: Sequence[MarginProblem], warm: bool) -> None:
        tol = check_number("tol", self.tol)
        max_iter = None if self.max_iter is None else check_count("max_iter", self.max_iter, 0)
        starts = self._starts(design, len(problems)) if warm else None
        self.__dict__.pop("certificate_", None)
        in_memory = isinstance(design, ArrayDesign)
        with (
            use_threads(check_jobs(self.n_jobs)),
            progress(self.verbose, type(self).__name__, len(problems)) as advance,
        ):
            solutions = solve_linear_svms(
                design, problems, tol, max_iter, starts, in_memory, advance
            )
        # In Fortran order, as scikit-learn's are, the slopes multiply sparse rows without a copy.
        order: Any = "F" if isinstance(design, ArrayDesign) and design.is_sparse else "C"
        slopes = [solution.coef for solution in solutions]
        coef = slopes[0][None] if len(slopes) == 1 else np.array(slopes, order=order)
        self.coef_ = coef[0] if problems[0].positive is None else coef
        intercept = np.array([solution.intercept for solution in solutions])
        self.intercept_ = intercept if problems[0].fit_intercept else 0.0
        # Each problem keeps its own support, since a table of all of them can outgrow X.
        self._duals = [(each.support, each.dual_coef) for each in solutions] if in_memory else None
        self._stiffness = [solution.stiffness for solution in solutions]
        certificates = [solution.certificate for solution in solutions]
        self.certificate_ = combine(certificates) if len(solutions) > 1 else certificates[0]
        self.n_iter_ = self.certificate_.iterations
        stopped = max_iter is not None and self.n_iter_ >= max_iter
        remedy = "Raise max_iter." if stopped else "Standardise the columns, or lower C."
        warn_unless_converged(self.certificate_, tol, remedy)

    def _dense_coef(self) -> Array:
        return self.coef_

    def _starts(self, design: Design, n_problems: int) -> list[MarginSolution] | None:
        """The last fit, if its shape suits these problems."""
        if not self.__sklearn_is_fitted__():
            return None
        coef = np.atleast_2d(self._dense_coef())
        if coef.shape != (n_problems, design.n_columns):
            return None
        intercept = np.broadcast_to(self.intercept_, n_problems)
        duals = self._duals or [(np.empty(0, np.intp), np.empty(0))] * n_problems
        return [
            MarginSolution(coef[k], intercept[k], self.certificate_, *duals[k], self._stiffness[k])
            for k in range(n_problems)
        ]

    def _require_duals(self) -> list[tuple[Array, Array]]:
        self._require_fitted()
        if self._duals is None:
            raise AttributeError("A fit on a stream or on Dask keeps no support_ or dual_coef_.")
        return self._duals

    @property
    def support_(self) -> Array:
        """The rows that have a dual variable in any problem, in rising order."""
        supports = [support for support, _ in self._require_duals()]
        if len(supports) == 1:
            return supports[0]
        return np.flatnonzero(np.bincount(np.concatenate(supports)))

    @property
    def dual_coef_(self) -> Array:
        """The signed dual variables: a row for each problem, a column for each of `support_`."""
        duals, rows = self._require_duals(), self.support_
        table = np.zeros((len(duals), len(rows)))
        for line, (support, values) in zip(table, duals, strict=True):
            line[np.searchsorted(rows, support)] = values
        return table

    @property
    def margin_(self) -> Any:
        """2/‖w‖, the width of the margin: a float, or an array for more than two classes."""
        self._require_fitted()
        return margin_width(np.square(self._dense_coef()).sum(axis=-1))


class LinearMachineClassifier(MarginMixin, LinearClassifier, LinearMachine):
    """A linear machine for classes, whatever chooses its C."""

    penalty: str
    loss: str
    fit_intercept: bool
    class_weight: Any

    def _problem(self, C: Any) -> MarginProblem:
        check_choice("penalty", self.penalty, ("l1", "l2"))
        check_choice("loss", self.loss, ("hinge", "squared_hinge"))
        C = check_number("C", C, above=True, allow_infinity=True)
        l1, squared = self.penalty == "l1", self.loss == "squared_hinge"
        if l1 and not squared:
            raise InputError(
                "The combination of penalty='l1' and loss='hinge' is not supported. "
                "Use loss='squared_hinge'."
            )
        if l1 and math.inf == C:
            raise InputError("The hard margin, C=inf, needs penalty='l2'.")
        fit_intercept = check_flag("fit_intercept", self.fit_intercept)
        return MarginProblem(C, 1, 0.0, squared and math.inf > C, fit_intercept, l1)

    def _fit(self, X: Any, y: Any, sample_weight: Any, C: Any, warm: bool) -> Self:
        problem = self._problem(C)
        design, classes, _ = as_labelled_anywhere(self, X, y, sample_weight, self.class_weight)
        warm = warm and np.array_equal(getattr(self, "classes_", ()), classes)
        self.classes_ = classes
        self._solve(design, self._class_problems(problem, design), warm)
        return self

    def _class_problems(self, problem: MarginProblem, design: Design) -> list[MarginProblem]:
        n_classes = len(self.classes_)
        if n_classes == 2:
            return [problem]
        return [problem._replace(positive=code) for code in range(n_classes)]


class LinearMachineRegressor(TubeMixin, LinearRegressor, LinearMachine):
    """A linear machine for numbers, whatever chooses its C."""

    loss: str
    fit_intercept: bool

    def _problem(self, C: Any) -> MarginProblem:
        check_choice("loss", self.loss, ("epsilon_insensitive", "squared_epsilon_insensitive"))
        return MarginProblem(
            check_number("C", C, above=True),
            None,
            check_number("epsilon", self.epsilon),
            self.loss == "squared_epsilon_insensitive",
            check_flag("fit_intercept", self.fit_intercept),
        )

    def _fit(self, X: Any, y: Any, sample_weight: Any, C: Any, warm: bool) -> Self:
        problem = self._problem(C)
        self._solve(as_design(self, X, y, sample_weight)[0], [problem], warm)
        return self


class LinearSVC(SparseCoefficients, LinearMachineClassifier):
    """A linear support vector classifier: minimises ½‖w‖² + C Σ s·loss, one class against the rest.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default "l2"
        "l1" replaces ½‖w‖² by ‖w‖₁, and needs the squared hinge.
    loss : {"squared_hinge", "hinge"}, default "squared_hinge"
    tol : float, default 1e-6
        The relative duality gap to reach.
    C : float, default 1.0
        The weight of the loss. Infinity asks for the hard margin, and raises
        `NotSeparableError` if there is none.
    multi_class : {"ovr", "crammer_singer"}, default "ovr"
        The second fits all classes at once, and ignores `penalty`, `loss` and `warm_start`.
    fit_intercept : bool, default True
        The intercept is never penalised.
    class_weight : dict, "balanced" or None, default None
        A factor on the weight of each class's rows.
    verbose : int, default 0
        Show a progress bar with the current gap.
    max_iter : int or None, default None
        The most Newton steps or sweeps. None runs until the fit is certified or stalls.
    warm_start : bool, default False
        Start from the last fit.
    n_jobs : int or None, default None
        The most threads to use. None uses all cores.
    dual, intercept_scaling, random_state
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
    coef_ : array of shape (problems, columns)
        Two classes make one problem, and more make one each.
    intercept_ : array of shape (problems,), or 0.0 without an intercept
    classes_ : array
    support_ : array
        The rows with a dual variable. A fit on a stream keeps neither this nor `dual_coef_`.
    dual_coef_ : array of shape (problems, len(support_))
        With the L2 penalty, `coef_` is `dual_coef_ @ X[support_]` to within the gap.
    margin_ : float or array
        2/‖w‖ for each problem.
    certificate_ : Certificate
    n_iter_ : int
    """

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-6,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. X may be a stream or a design that carries its own labels."""
        check_choice("multi_class", self.multi_class, ("ovr", "crammer_singer"))
        return self._fit(X, y, sample_weight, self.C, check_flag("warm_start", self.warm_start))

    def slack(self, X: Any, y: Any) -> Array:
        """ξ = max(0, 1 − y·f(x)): 0 beyond the margin, above 1 on the wrong side.

        With more than two classes there is a column for each. Crammer and Singer's machine has
        one value instead: how far the row's class falls short of leading all others by one.
        """
        if self.multi_class == "ovr" or (scores := self.decision_function(X)).ndim == 1:
            return super().slack(X, y)
        own = self._row_signs(y, len(scores)) > 0
        return (scores + ~own).max(axis=1) - scores[own]

    def _problem(self, C: Any) -> MarginProblem:
        if self.multi_class == "ovr":
            return super()._problem(C)
        fit_intercept = check_flag("fit_intercept", self.fit_intercept)
        return MarginProblem(
            check_number("C", C, above=True), fit_intercept=fit_intercept, joint=True
        )

    def _class_problems(self, problem: MarginProblem, design: Design) -> list[MarginProblem]:
        if problem.joint and len(self.classes_) == 2:  # The two classes' slopes are ±w/2.
            problem = problem._replace(C=2 * problem.C, joint=False)
        if problem.joint:
            require_in_memory(design, "multi_class='crammer_singer'", "'ovr' does not.")
        return super()._class_problems(problem, design)


class LinearSVR(LinearMachineRegressor):
    """Linear support vector regression: minimises ½‖w‖² + C Σ s·max(0, |y − f| − ε).

    Parameters
    ----------
    epsilon : float, default 0.0
        Half the width of the tube inside which errors cost nothing, in the units of y.
    tol : float, default 1e-6
        The relative duality gap to reach.
    C : float, default 1.0
        The weight of the loss.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default "epsilon_insensitive"
    fit_intercept, verbose, max_iter, warm_start, n_jobs
        As for `LinearSVC`.
    dual, intercept_scaling, random_state
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
    coef_ : array of shape (columns,)
    intercept_ : array of shape (1,), or 0.0 without an intercept
    support_, dual_coef_, margin_, certificate_, n_iter_
        As for `LinearSVC` with one problem.
    """

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-6,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. X may be a stream or a design that carries its own target."""
        return self._fit(X, y, sample_weight, self.C, check_flag("warm_start", self.warm_start))
