"""What `SGDRegressor` and `SGDClassifier` share: calling the solver, and naming its results."""

import copy
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from marginfit.core.certificate import Solution
from marginfit.core.design import Design
from marginfit.core.errors import InputError
from marginfit.core.memory import require_memory
from marginfit.core.progress import progress
from marginfit.core.threads import use_threads
from marginfit.core.types import Array
from marginfit.estimators.parameters import check_flag, check_jobs, check_number
from marginfit.estimators.sgd_settings import problem_and_plan
from marginfit.estimators.sparse_coefficients import SparseCoefficients
from marginfit.solvers.descent.fit import descend
from marginfit.solvers.descent.online import DescentState, learn
from marginfit.solvers.descent.problem import DescentHistory, Problem
from marginfit.solvers.descent.rows import weighty_batches


class DescentModel(SparseCoefficients):
    """A linear model fitted by gradient descent. Subclasses store the parameters."""

    loss: str
    verbose: int
    n_jobs: int | None
    random_state: Any
    early_stopping: bool
    validation_fraction: float
    warm_start: bool

    history_: DescentHistory
    _state: DescentState

    def _store_parameters(self, parameters: dict[str, Any]) -> None:
        self.__dict__.update((name, value) for name, value in parameters.items() if name != "self")

    def _seed(self) -> int:
        # Seeding NumPy's generator takes as long as a small fit's steps.
        if isinstance(self.random_state, int) and 0 <= self.random_state < 2**32:
            return self.random_state << 30
        return int(check_random_state(self.random_state).randint(2**62, dtype=np.int64))

    def _fit(
        self, design: Design, n_models: int, first_positive: int, coef: Any, intercept: Any
    ) -> None:
        problem, plan = problem_and_plan(self, n_models, first_positive)
        _require_room(design, n_models)
        fraction = check_number("validation_fraction", self.validation_fraction, high=1, above=True)
        if check_flag("warm_start", self.warm_start) and hasattr(self, "coef_"):
            coef = self._dense_coef() if coef is None else coef
            intercept = self.intercept_ if intercept is None else intercept
        start = None
        if coef is not None or intercept is not None:
            start = _as_start(coef, intercept, problem, design.n_columns)
        held_out = fraction if check_flag("early_stopping", self.early_stopping) else None
        total = plan.max_iter if plan.tol is None else None
        with (
            use_threads(check_jobs(self.n_jobs)),
            progress(self.verbose, "Epochs", total) as advance,
        ):
            solution, history, state = descend(
                design, problem, plan, self._seed(), start, held_out, advance
            )
        self._store(solution, history, state)
        if plan.tol is not None and not solution.certificate.converged:
            warnings.warn(
                f"The fit stopped at its limit of {self.n_iter_} epochs, before progress had "
                f"stayed below tol={plan.tol:.2g} for {plan.patience} of them. Raise max_iter, "
                "or set tol=None to run a fixed number of epochs.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _partial_fit(self, design: Design, n_models: int, first_positive: int) -> None:
        problem, plan = problem_and_plan(self, n_models, first_positive)
        if self.early_stopping:
            raise InputError("early_stopping should be False with partial_fit.")
        with use_threads(check_jobs(self.n_jobs)):
            for batch in weighty_batches(design):
                if self.__sklearn_is_fitted__():
                    state = self._state if self._state.is_writable else copy.deepcopy(self._state)
                    start = (
                        self._dense_coef().reshape(n_models, -1),
                        np.array(self.intercept_, float, ndmin=1),
                    )
                else:
                    _require_room(design, n_models)
                    state, start = DescentState(self._seed()), None
                self._store(*learn(batch, problem, plan, state, start), state)

    def _store(self, solution: Solution, history: DescentHistory, state: DescentState) -> None:
        self.coef_, self.intercept_, self.certificate_ = solution
        self.history_, self._state = history, state
        self.n_iter_, self.t_ = solution.certificate.iterations, state.steps_taken + 1.0


def _require_room(design: Design, n_models: int) -> None:
    size = n_models * design.n_columns
    needed = 80 * size + 120 * design.n_columns
    require_memory(needed, f"A model of {size:,} coefficients", "Use fewer columns.")


def _as_start(coef: Any, intercept: Any, problem: Problem, n_columns: int) -> tuple[Array, Array]:
    def checked(name: str, values: Any, shape: tuple[int, ...]) -> Array:
        array = np.zeros(shape) if values is None else np.array(values, dtype=np.float64)
        if array.squeeze().shape != tuple(size for size in shape if size != 1):
            raise InputError(f"Provided {name} has shape {array.shape}, but {shape} is needed.")
        if not np.isfinite(array).all():
            raise InputError(f"Provided {name} contains NaN or infinity.")
        return array.reshape(shape)

    return (
        checked("coef_init", coef, (problem.n_models, n_columns)),
        checked("intercept_init", intercept, (problem.n_models,)) * problem.fit_intercept,
    )
