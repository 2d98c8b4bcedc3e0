"""What SVC, SVR and their searches share: settings, the choice of a trainer, and the results."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import Tags, check_random_state

from marginfit.core.certificate import warn_unless_converged
from marginfit.core.design import ArrayDesign, Design
from marginfit.core.errors import InputError
from marginfit.core.inputs import require_in_memory
from marginfit.core.kernel import KERNELS, Kernel, count_rows, scale_gamma, take_rows
from marginfit.core.memory import available_memory, require_memory
from marginfit.core.nystroem import Landmarks, NystroemMap, choose_landmarks, nystroem_map
from marginfit.core.progress import progress
from marginfit.core.threads import serial_blas, use_threads
from marginfit.estimators.kernel_scores import KernelScorer
from marginfit.estimators.margin import margin_width
from marginfit.estimators.parameters import (
    check_choice,
    check_count,
    check_flag,
    check_jobs,
    check_number,
)
from marginfit.solvers.kernel.dual import Stopping
from marginfit.solvers.kernel.exact import ExactTrainer
from marginfit.solvers.kernel.linear import LinearTrainer, solve_in_passes, suits_dual
from marginfit.solvers.kernel.machine import Machine, Task, Trainer, make_task, pair_slopes
from marginfit.solvers.margin_problem import MarginProblem

# Beside X, a row takes about this much in the task, the solver and the result.
_BYTES_PER_ROW = 200


class Training(NamedTuple):
    """Checked input. For a callable kernel, `samples` is X as given and the design's X is blank."""

    design: Design
    samples: Any
    # The design with the sample weights alone, from which gamma="scale" is found.
    unbalanced: Design
    n_classes: int
    epsilon: float | None  # None for classes.

    def task(self) -> Task:
        """All rows, of a design in memory."""
        design = self.design
        assert isinstance(design, ArrayDesign)
        job = f"A kernel machine on {design.n_rows:,} rows"
        require_memory(_BYTES_PER_ROW * design.n_rows, job, "Fit a sample of the rows.")
        return make_task(np.arange(design.n_rows), design.y[:, 0], design.weight, self.epsilon)


class KernelMachine(KernelScorer):
    """An estimator that finds its support vectors and their coefficients."""

    shrinking: bool
    tol: float
    cache_size: float
    verbose: bool | int
    max_iter: int | None
    n_components: int | None
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def _check_settings(self, X: Any) -> None:
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, KERNELS)
        check_count("degree", self.degree, 0)
        check_number("coef0", self.coef0, -math.inf)
        check_flag("shrinking", self.shrinking)
        check_number("cache_size", self.cache_size, above=True)
        check_jobs(self.n_jobs)
        if self.kernel == "precomputed" and sparse.issparse(X):
            raise InputError("Sparse precomputed kernels are not supported. Pass X.toarray().")
        if self.n_components is None:
            remedy = "Set n_components, such as 1000, to train on a Nyström map."
            require_in_memory(X, "An exact kernel machine", remedy)
        else:
            check_count("n_components", self.n_components)

    def _stopping(self) -> Stopping:
        limit = None if self.max_iter in (None, -1) else check_count("max_iter", self.max_iter, 0)
        return Stopping(check_number("tol", self.tol, above=True), limit)

    def _seed(self) -> int:
        if self.random_state is None:
            return 0
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _stand_in(self, X: Any) -> Any:
        """X; or blank rows, if only the user's kernel function is to read it."""
        if not callable(self.kernel) or self.n_components is not None or isinstance(X, Design):
            return X
        n_columns = X.shape[1] if len(getattr(X, "shape", ())) == 2 else 1
        return sparse.csr_array((count_rows(X), n_columns))

    def _training(
        self, X: Any, design: Design, unbalanced: Design, n_classes: int, epsilon: float | None
    ) -> Training:
        design.require_finite()
        if self.kernel == "precomputed" and design.n_rows != design.n_columns:
            raise InputError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {design.n_rows}x{design.n_columns} matrix."
            )
        if self._stand_in(X) is X:
            X = design.by_rows if isinstance(design, ArrayDesign) else None
        return Training(design, X, unbalanced, n_classes, epsilon)

    def _resolve_gamma(self, gamma: Any, training: Training) -> float:
        if not isinstance(gamma, str):
            return check_number("gamma", gamma)
        check_choice("gamma", gamma, ("scale", "auto"))
        if gamma == "auto" or not self._uses_gamma():
            return 1 / training.design.n_columns
        return scale_gamma(training.unbalanced)

    def _uses_gamma(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel not in ("linear", "precomputed")

    def _landmarks(self, training: Training) -> Landmarks:
        assert self.n_components is not None
        landmarks = choose_landmarks(training.design, self.n_components, self._seed())
        if training.epsilon is None:
            return landmarks.take(np.argsort(landmarks.y, kind="stable"))
        return landmarks

    def _trainer(
        self,
        training: Training,
        kernel: Kernel,
        largest_C: float,
        features: NystroemMap | None,
        searching: bool = False,
    ) -> Trainer:
        X = training.samples
        if features is not None:
            require_memory(
                _feature_bytes(training, features),
                "Cross-validation on this Nyström map",
                "Lower n_components, or use a sample of the rows.",
            )
            return LinearTrainer(features.features(X), with_dual=False)
        if kernel.kind == "linear" and not suits_dual(X, training.n_classes, largest_C):
            return LinearTrainer(X, with_dual=not searching)
        cache_bytes = 2**20 * self.cache_size
        if cache_bytes > 2**28:
            cache_bytes = min(cache_bytes, available_memory() / 2)
        # Reading values beats computing them again for five folds only if the rows are long.
        reused = searching or (
            getattr(self, "probability", False) and training.design.n_columns > 90
        )
        return ExactTrainer(kernel.gram(X, cache_bytes, reused), cache_bytes)

    def _fit(self, training: Training, C: float, gamma: Any) -> None:
        stopping = self._stopping()
        self.__dict__.pop("certificate_", None)
        with use_threads(self.n_jobs), progress(self.verbose, type(self).__name__) as advance:
            kernel = self._kernel(self._resolve_gamma(gamma, training))
            machine = self._train(training, kernel, C, stopping._replace(advance=advance))
        self.gamma_ = kernel.gamma
        self.shape_fit_ = (training.design.n_rows, training.design.n_columns)
        self.intercept_ = machine.intercepts
        self.margin_ = margin_width(machine.squared_norms)
        self.n_iter_ = (
            machine.iterations if training.epsilon is None else int(machine.iterations[0])
        )
        self.fit_status_ = int(not machine.certificate.converged)
        self.certificate_ = machine.certificate
        remedy = "Standardise the columns, lower C, or raise max_iter or tol."
        if machine.certificate.gap is None:
            remedy = "The kernel is indefinite, so the fit cannot be certified. 'rbf' can be."
        warn_unless_converged(self.certificate_, stopping.tol, remedy)

    def _train(self, training: Training, kernel: Kernel, C: float, stopping: Stopping) -> Machine:
        """Solve, and record the support vectors and their coefficients."""
        features = landmarks = None
        if self.n_components is not None:
            landmarks = self._landmarks(training)
            features = nystroem_map(kernel, landmarks)
        if features is not None and not self._holds_features(training, features):
            positive = 1 if training.epsilon is None else None
            problem = MarginProblem(C, positive, training.epsilon or 0.0)
            machine = solve_in_passes(
                training.design, features, problem, training.n_classes, stopping
            )
        else:
            task = training.task()
            trainer = self._trainer(training, kernel, C, features)
            # Holding BLAS once costs less than at each hand-over, but too much for a tiny fit.
            with serial_blas() if len(task.rows) > 400 else nullcontext():
                machine = trainer.solve(task, C, stopping)
                self._calibrate(trainer, task, machine, stopping)
        self.__dict__.pop("coef_", None)
        if features is None or landmarks is None:
            self._keep_support(training, task, machine)
            return machine
        assert machine.weights is not None
        self.support_, self.support_vectors_ = landmarks.rows, landmarks.X.astype(np.float64)
        if self.kernel == "precomputed":
            self.support_vectors_ = np.empty((0, 0))
        self.dual_coef_ = machine.weights @ features.projection.T
        self.n_support_ = np.array([len(landmarks.rows)], np.int32)
        if training.epsilon is None:
            counts = np.bincount(landmarks.y.astype(np.intp), minlength=training.n_classes)
            self.n_support_ = counts.astype(np.int32)
        self._on_landmarks = True
        if self.kernel == "linear":
            self.coef_ = np.asarray(self.dual_coef_ @ self.support_vectors_)
        if not features.definite:
            certificate = replace(machine.certificate, gap=None, converged=False)
            return machine._replace(certificate=certificate)
        return machine

    def _holds_features(self, training: Training, features: NystroemMap) -> bool:
        """Whether to keep the Nyström features, and not compute them in every pass."""
        in_memory = isinstance(training.design, ArrayDesign)
        return in_memory and 2 * _feature_bytes(training, features) < available_memory()

    def _calibrate(
        self, trainer: Trainer, task: Task, machine: Machine, stopping: Stopping
    ) -> None:
        """Fit whatever else needs the trainer."""

    def _keep_support(self, training: Training, task: Task, machine: Machine) -> None:
        used = np.flatnonzero(machine.coef.any(axis=0))
        starts = np.array([0, len(used)]) if task.starts is None else used.searchsorted(task.starts)
        coef = np.ascontiguousarray(machine.coef[:, used])
        self.support_ = task.rows[used].astype(np.int32)
        self.n_support_ = (starts[1:] - starts[:-1]).astype(np.int32)
        self._on_landmarks = False
        if self.kernel == "precomputed":
            vectors = np.empty((0, 0))
        elif callable(self.kernel):
            vectors = take_rows(training.samples, self.support_)
        else:
            vectors = training.samples[self.support_].astype(np.float64, copy=False)
        self.support_vectors_ = vectors
        keeps_sparse = sparse.issparse(vectors) and not callable(self.kernel)
        self.dual_coef_ = type(vectors)(coef) if keeps_sparse else coef
        if self.kernel == "linear":
            slopes = machine.weights
            slopes = pair_slopes(vectors, coef, starts) if slopes is None else slopes
            self.coef_ = type(vectors)(slopes) if keeps_sparse else slopes
            if keeps_sparse:  # Predictions use a copy, which would not follow an edit.
                self.coef_.data.flags.writeable = False


def _feature_bytes(training: Training, features: NystroemMap) -> int:
    """The features, and a copy of most of them for a fold or a pair of classes."""
    return 16 * training.design.n_rows * features.projection.shape[1]
