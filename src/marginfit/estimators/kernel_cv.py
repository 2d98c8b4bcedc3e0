"""Kernel machines that choose C and gamma by cross-validation."""

import threading
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from marginfit.core.design import ArrayDesign
from marginfit.core.errors import InputError
from marginfit.core.inputs import require_in_memory
from marginfit.core.nystroem import nystroem_map
from marginfit.core.threads import use_threads
from marginfit.core.types import Array
from marginfit.estimators.classes import weigh_classes
from marginfit.estimators.kernel_base import KernelMachine, Training
from marginfit.estimators.search import (
    HeldOutClassifier,
    HeldOutRegressor,
    Split,
    as_grid,
    search,
)
from marginfit.estimators.svc import KernelClassifier
from marginfit.estimators.svr import KernelRegressor
from marginfit.estimators.votes import Votes, fit_temperature
from marginfit.solvers.kernel.exact import ExactTrainer
from marginfit.solvers.kernel.machine import Machine, Task, Trainer, make_task

# The ends of the default grids. Those of gamma are multiples of gamma="scale".
_C_RANGE = (0.1, 1000.0)
_REGRESSION_C_RANGE = (0.1, 100.0)
_GAMMA_RANGE = (1 / 16, 16.0)
_DOT_GAMMA_RANGE = (1 / 16, 1.0)
# From this size on, folds gain by starting from the fit to all rows.
_SEEDED_ROWS = 1200


class _KernelSearch(KernelMachine):
    """Fits a path over C for each gamma and fold, and then all rows at the best pair."""

    Cs: Any
    gammas: Any

    def _fold_task(self, training: Training, rows: Array) -> Task:
        raise NotImplementedError

    def _held_out(self, trainer: Trainer, task: Task, machine: Machine, scores: Array) -> Any:
        raise NotImplementedError

    def _gamma_grid(self, training: Training) -> list[float]:
        if not self._uses_gamma():
            return [self._resolve_gamma("auto", training)]
        scale = self._resolve_gamma("scale", training)
        low, high = _GAMMA_RANGE if self.kernel in ("rbf", "laplacian") else _DOT_GAMMA_RANGE
        return as_grid("gammas", self.gammas, low * scale, high * scale).tolist()

    def _search(self, training: Training, y: Array, Cs: Array, groups: Any) -> None:
        design, unbalanced = training.design, training.unbalanced
        assert isinstance(design, ArrayDesign) and isinstance(unbalanced, ArrayDesign)
        stopping, whole, lock = self._stopping(), training.task(), threading.Lock()
        latest: dict[float, tuple[Trainer, Machine | None]] = {}

        def shared(gamma: float, seeded: bool) -> tuple[Trainer, Machine | None]:
            """The trainer, and its fit to all rows at the least C, from which folds can start."""
            with lock:
                if gamma not in latest:
                    latest.clear()  # All folds of one gamma come before the next.
                    kernel = self._kernel(gamma)
                    features = None if landmarks is None else nystroem_map(kernel, landmarks)
                    trainer = self._trainer(training, kernel, Cs.max(), features, searching=True)
                    latest[gamma] = trainer, None
                trainer, seed = latest[gamma]
                if seeded and seed is None and isinstance(trainer, ExactTrainer):
                    seed = trainer.solve(whole, float(Cs.min()), stopping)
                    latest[gamma] = trainer, seed
                return trainer, seed if seeded else None

        def path(split: Split, others: dict[str, Any], rising: Array) -> Iterator[Any]:
            train, test = np.sort(split.train).astype(np.intp), split.test.astype(np.intp)
            task = self._fold_task(training, train)
            most_rows = (
                len(task.rows) >= max(0.75 * len(whole.rows), _SEEDED_ROWS) and np.diff(train).all()
            )
            seeded = most_rows and task.n_classes == whole.n_classes and Cs.min() < np.inf
            trainer, machine = shared(others["gamma"], bool(seeded))
            for C in rising.tolist():
                machine = trainer.solve(task, C, stopping, machine)
                yield self._held_out(trainer, task, machine, trainer.scores(machine, test))

        with use_threads(self.n_jobs):
            landmarks = None if self.n_components is None else self._landmarks(training)
            found = search(
                self,
                design.by_rows,
                y,
                path,
                Cs,
                {"gamma": self._gamma_grid(training)},
                sample_weight=unbalanced.weight,
                groups=groups,
                parallel=not callable(self.kernel),
            )
        latest.clear()
        self.cv_results_, self.best_params_, self.best_score_, self.best_index_ = found
        self.C_ = self.best_params_["C"]
        self._fit(training, self.C_, self.best_params_["gamma"])


class SVCCV(_KernelSearch, KernelClassifier):
    """`SVC` with C and gamma chosen by cross-validation, as `GridSearchCV` would choose them.

    Parameters
    ----------
    Cs : int or list of float, default=5
        The values of C, or how many to take from 0.1 to 1,000 on a log scale.
    gammas : int or list of float, default=5
        The values of gamma, or how many to take from 1/16 to 16 times gamma="scale" (up to 1
        times for "poly" and "sigmoid"). Kernels without a gamma ignore it.
    cv : int, splitter or iterable, default=None
        As for `GridSearchCV`: five stratified folds by default.
    scoring : str or callable, default=None
        Accuracy by default.
    kernel, degree, coef0, shrinking, probability, tol, cache_size, class_weight, verbose, max_iter
        As for `SVC`.
    decision_function_shape, break_ties, n_components, random_state, n_jobs
        As for `SVC`.

    Attributes
    ----------
    C_, gamma_ : float
        The best values. All attributes of `SVC` describe the fit to all rows with them.
    cv_results_, best_params_, best_score_, best_index_
        As for `GridSearchCV`.
    """

    def __init__(
        self,
        *,
        Cs: Any = 5,
        gammas: Any = 5,
        cv: Any = None,
        scoring: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-4,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        n_components: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.n_components = n_components
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then fit to all rows. Weights count in the fits and in the scores."""
        require_in_memory(X, "SVCCV", "Choose C and gamma on a sample.")
        Cs = as_grid("Cs", self.Cs, *_C_RANGE, infinite=True)
        training = self._prepare(X, y, sample_weight)
        design = training.design
        assert isinstance(design, ArrayDesign)
        labels = (
            self.classes_[design.y[:, 0].astype(np.intp)] if y is None else np.asarray(y).ravel()
        )
        self._search(training, labels, Cs, groups)
        return self

    def _fold_task(self, training: Training, rows: Array) -> Task:
        design = training.design
        assert isinstance(design, ArrayDesign)
        task = make_task(rows, design.y[:, 0], design.weight, None)
        if task.n_classes < 2:
            raise InputError("A fold's training rows have one class. Use stratified folds.")
        if isinstance(self.class_weight, str):  # Balanced within the fold, as a fit to it would be.
            codes = task.target.astype(np.intp)
            weight = task.weight / self.class_weight_[codes]
            factors = weigh_classes(self.class_weight, self.classes_, np.bincount(codes, weight))
            return task._replace(weight=weight * factors[codes])
        return task

    def _held_out(
        self, trainer: Trainer, task: Task, machine: Machine, scores: Array
    ) -> HeldOutClassifier:
        assert task.starts is not None
        classes = self.classes_[task.target[task.starts[:-1]].astype(np.intp)]
        votes = Votes(scores, len(classes), self.break_ties)
        by_pair = self.decision_function_shape == "ovo" and len(classes) > 2
        shown = scores if by_pair else votes.class_scores()
        held_out = HeldOutClassifier(classes, classes[votes.winners()], shown)

        def predict_proba(X: Any) -> Array:
            settings = self._stopping(), self.break_ties, self._seed()
            return np.exp(
                votes.log_probabilities(fit_temperature(trainer, task, machine, *settings))
            )

        if self.probability:  # Only a scorer that asks for probabilities pays for them.
            held_out.predict_proba = predict_proba
        return held_out


class SVRCV(_KernelSearch, KernelRegressor):
    """`SVR` with C and gamma chosen by cross-validation, as `GridSearchCV` would choose them.

    Parameters
    ----------
    Cs : int or list of float, default=5
        The values of C, or how many to take on a log scale from 0.1 to 100 times the target's
        standard deviation.
    gammas, cv
        As for `SVCCV`, but the folds are not stratified.
    scoring : str or callable, default=None
        R² by default.
    kernel, degree, coef0, tol, epsilon, shrinking, cache_size, verbose, max_iter
        As for `SVR`.
    n_components, random_state, n_jobs
        As for `SVR`.

    Attributes
    ----------
    C_, gamma_ : float
        The best values. All attributes of `SVR` describe the fit to all rows with them.
    cv_results_, best_params_, best_score_, best_index_
        As for `GridSearchCV`.
    """

    def __init__(
        self,
        *,
        Cs: Any = 5,
        gammas: Any = 5,
        cv: Any = None,
        scoring: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-4,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int | None = None,
        n_components: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.tol = tol
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_components = n_components
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then fit to all rows. Weights count in the fits and in the scores."""
        require_in_memory(X, "SVRCV", "Choose C and gamma on a sample.")
        training = self._prepare(X, y, sample_weight)
        design = training.design
        assert isinstance(design, ArrayDesign)
        target = design.y[:, 0]
        deviations = target - np.average(target, weights=design.weight)
        spread = float(np.sqrt(np.average(deviations**2, weights=design.weight))) or 1.0
        Cs = as_grid("Cs", self.Cs, *(spread * end for end in _REGRESSION_C_RANGE))
        self._search(training, target, Cs, groups)
        return self

    def _fold_task(self, training: Training, rows: Array) -> Task:
        design = training.design
        assert isinstance(design, ArrayDesign)
        task = make_task(rows, design.y[:, 0], design.weight, training.epsilon)
        if not len(task.rows):
            raise InputError("A fold's training rows all have zero weight.")
        return task

    def _held_out(
        self, trainer: Trainer, task: Task, machine: Machine, scores: Array
    ) -> HeldOutRegressor:
        return HeldOutRegressor(scores[:, 0])
