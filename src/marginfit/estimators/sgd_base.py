"""What `SGDRegressor` and `SGDClassifier` share: settings in, fitted attributes out."""

import copy
import math
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from marginfit.core.certificate import Solution
from marginfit.core.design import Design
from marginfit.core.errors import InputError
from marginfit.core.losses import MARGIN_LOSSES, Loss
from marginfit.core.progress import progress
from marginfit.core.threads import use_threads
from marginfit.core.types import Array
from marginfit.estimators.parameters import (
    check_choice,
    check_count,
    check_flag,
    check_jobs,
    check_number,
)
from marginfit.estimators.sparse_coefficients import SparseCoefficients
from marginfit.solvers.descent.fit import descend
from marginfit.solvers.descent.online import DescentState, learn
from marginfit.solvers.descent.problem import SCHEDULES, DescentHistory, Plan, Problem
from marginfit.solvers.descent.rows import weighty_batches

_L1_SHARE = {None: 0.0, "l2": 0.0, "l1": 1.0}


class DescentModel(SparseCoefficients):
    """A linear model fitted by gradient descent. Subclasses store the parameters."""

    loss: str
    penalty: str | None
    alpha: float
    l1_ratio: float | None
    fit_intercept: bool
    max_iter: int | None
    tol: float | None
    shuffle: bool
    verbose: int
    epsilon: float
    n_jobs: int | None
    random_state: Any
    learning_rate: Any
    eta0: float
    power_t: float
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    warm_start: bool
    average: bool | int
    batch_size: int | None
    replace: bool
    init: str
    record_path: bool

    history_: DescentHistory
    _state: DescentState

    def _store_parameters(self, parameters: dict[str, Any]) -> None:
        self.__dict__.update((name, value) for name, value in parameters.items() if name != "self")

    def _losses(self, epsilon: float) -> dict[str, Loss]:
        raise NotImplementedError

    def _settings(self, n_models: int, first_positive: int) -> tuple[Problem, Plan]:
        losses = self._losses(check_number("epsilon", self.epsilon))
        check_choice("loss", self.loss, losses)
        check_choice("penalty", self.penalty, ("l2", "l1", "elasticnet", None))
        check_choice("init", self.init, ("zeros", "random"))
        alpha = check_number("alpha", self.alpha)
        strength = 0.0 if self.penalty is None else alpha
        if self.l1_ratio is not None or self.penalty == "elasticnet":
            check_number("l1_ratio", self.l1_ratio, high=1)
        share = float(_L1_SHARE.get(self.penalty, self.l1_ratio or 0.0))
        # The zero model is the perceptron's minimum, so it has to be given a margin.
        is_margin_perceptron = self.loss == "perceptron" and self.learning_rate == "auto"
        problem = Problem(
            MARGIN_LOSSES["hinge"] if is_margin_perceptron else losses[self.loss],
            strength * share,
            strength * (1 - share),
            check_flag("fit_intercept", self.fit_intercept),
            n_models,
            first_positive,
        )
        is_flag = isinstance(self.average, bool | np.bool_)
        average = int(self.average) if is_flag else check_count("average", self.average, 0)
        return problem, Plan(
            schedule=self.learning_rate,
            eta0=self._first_step(alpha),
            power_t=check_number("power_t", self.power_t),
            alpha=alpha,
            batch_size=None
            if self.batch_size is None
            else check_count("batch_size", self.batch_size),
            shuffle=check_flag("shuffle", self.shuffle),
            replace=check_flag("replace", self.replace),
            average_from=float(average or math.inf),
            random_start=self.init == "random",
            max_iter=None if self.max_iter is None else check_count("max_iter", self.max_iter),
            tol=None if self.tol is None else check_number("tol", self.tol),
            patience=check_count("n_iter_no_change", self.n_iter_no_change),
            record_path=check_flag("record_path", self.record_path),
        )

    def _first_step(self, alpha: float) -> float:
        schedule = self.learning_rate
        if not callable(schedule):
            check_choice("learning_rate", schedule, SCHEDULES)
        if schedule in ("pa1", "pa2") and self.loss not in ("hinge", "epsilon_insensitive"):
            raise InputError(
                f"learning_rate={schedule!r} needs the loss 'hinge' or 'epsilon_insensitive'."
            )
        eta0 = check_number("eta0", self.eta0, above=True)
        if schedule != "optimal":
            return eta0
        if alpha == 0:
            raise InputError("alpha must be > 0 for learning_rate='optimal', which divides by it.")
        return float(alpha**-0.25)  # Bottou's guess at the size of a typical weight.

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**62, dtype=np.int64))

    def _fit(
        self, design: Design, n_models: int, first_positive: int, coef: Any, intercept: Any
    ) -> None:
        problem, plan = self._settings(n_models, first_positive)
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
        problem, plan = self._settings(n_models, first_positive)
        if self.early_stopping:
            raise InputError("early_stopping should be False with partial_fit.")
        with use_threads(check_jobs(self.n_jobs)):
            for batch in weighty_batches(design):
                if self.__sklearn_is_fitted__():
                    state = self._state
                    start = self._dense_coef().reshape(n_models, -1), self.intercept_
                    if not state.given[0].flags.writeable:  # As a memory-mapped file gives it.
                        state = copy.deepcopy(state)
                else:
                    state, start = DescentState(self._seed()), None
                self._store(*learn(batch, problem, plan, state, start), state)

    def _store(self, solution: Solution, history: DescentHistory, state: DescentState) -> None:
        self.coef_, self.intercept_, self.certificate_ = solution
        self.history_, self._state = history, state
        self.n_iter_, self.t_ = solution.certificate.iterations, state.steps_taken + 1.0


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
