"""Support vector classification with a kernel."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from marginfit.core.design import ArrayDesign, Design
from marginfit.core.errors import InputError
from marginfit.core.inputs import check_weights, is_dask, lazy_design, require_in_memory
from marginfit.core.nystroem import NystroemMap
from marginfit.core.types import Array
from marginfit.estimators.classes import as_labelled_anywhere
from marginfit.estimators.kernel_base import KernelMachine, Training
from marginfit.estimators.margin import MarginMixin, one_against_one
from marginfit.estimators.parameters import check_choice, check_flag, check_number
from marginfit.estimators.partitions import over_partitions
from marginfit.estimators.scoring import Classifier
from marginfit.estimators.votes import Votes, fit_temperature
from marginfit.solvers.kernel.dual import Stopping
from marginfit.solvers.kernel.machine import Machine, Task, Trainer


def _has_probability(classifier: Any) -> bool:
    if not classifier.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class KernelClassifier(MarginMixin, Classifier, KernelMachine):
    """A kernel machine for each pair of classes, and their vote."""

    class_weight: Any
    probability: bool
    decision_function_shape: str
    break_ties: bool

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Training:
        self._check_settings(X)
        check_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        check_flag("break_ties", self.break_ties)
        if check_flag("probability", self.probability):
            require_in_memory(X, "probability=True")
        design, self.classes_, self.class_weight_ = as_labelled_anywhere(
            self, self._stand_in(X), y, sample_weight, self.class_weight
        )
        unbalanced = design
        if self.class_weight is not None and (isinstance(X, Design) or is_dask(X)):
            unbalanced = lazy_design(self, X, y, sample_weight, labels=True)
        elif self.class_weight is not None and isinstance(design, ArrayDesign):
            unbalanced = ArrayDesign(design.X, None, check_weights(sample_weight, design.n_rows))
        self.__dict__.pop("temperature_", None)
        return self._training(X, design, unbalanced, len(self.classes_), None)

    def _holds_features(self, training: Training, features: NystroemMap) -> bool:
        return self.probability or super()._holds_features(training, features)

    def _calibrate(
        self, trainer: Trainer, task: Task, machine: Machine, stopping: Stopping
    ) -> None:
        if self.probability:
            self.temperature_ = fit_temperature(
                trainer, task, machine, stopping, self.break_ties, self._seed()
            )

    def _problem_scores(self, X: Any) -> Array:
        return self._evaluate(X, np.asarray)

    def _problem_signs(self) -> Array:
        return one_against_one(len(self.classes_))

    def _from_votes(self, X: Any, read: Callable[[Votes], Array]) -> Array:
        return self._evaluate(
            X, lambda scores: read(Votes(scores, len(self.classes_), self.break_ties))
        )

    @over_partitions
    def decision_function(self, X: Any) -> Array:
        """With two classes, one score that favours `classes_[1]`.

        With more, a score for each class or, if `decision_function_shape` is "ovo", for each pair.
        """
        self._require_fitted()
        if self.decision_function_shape == "ovo" and len(self.classes_) > 2:
            return self._problem_scores(X)
        return self._from_votes(X, Votes.class_scores)

    @over_partitions
    def predict(self, X: Any) -> Array:
        """The class that wins the most pairs."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
        winners = self._from_votes(X, Votes.winners)
        return self.classes_[winners]

    @available_if(_has_probability)
    @over_partitions
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        self._require_fitted()
        if not hasattr(self, "temperature_"):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._from_votes(X, lambda votes: votes.log_probabilities(self.temperature_))

    @available_if(_has_probability)
    @over_partitions
    def predict_proba(self, X: Any) -> Array:
        """The probability of each class. The largest is always that of the predicted class."""
        return np.exp(self.predict_log_proba(X))


class SVC(KernelClassifier):
    """Support vector classifier: minimises ½‖w‖² + C Σ s·max(0, 1 − y·f(x)) in feature space.

    More than two classes are handled one against one.

    Parameters
    ----------
    C : float, default=1.0
        The cost of slack. `inf` asks for the hard margin, and raises `NotSeparableError` if there
        is none.
    kernel : {"rbf", "linear", "poly", "sigmoid", "laplacian", "precomputed"} or callable
        A callable takes two sets of rows, of any type, and returns their kernel matrix.
    degree : int, default=3
        The degree of "poly".
    gamma : {"scale", "auto"} or float, default="scale"
        "scale" is 1 / (columns × the weighted variance of X), and "auto" is 1 / columns.
    coef0 : float, default=0.0
        The constant in "poly" and "sigmoid".
    shrinking : bool, default=True
        Has no effect.
    probability : bool, default=False
        Whether to fit `temperature_` to five folds, for `predict_proba`.
    tol : float, default=1e-4
        Stop when the relative duality gap is at most `tol`, and the violation of the optimality
        conditions at most 10 × `tol`.
    cache_size : float, default=200
        Megabytes in which kernel values may be kept, where computing them again would be slower.
    class_weight : dict or "balanced", default=None
        Multiplies C for each class.
    verbose : bool, default=False
        Whether to show a progress bar with the current gap.
    max_iter : int, default=None
        The most outer iterations. None or -1 goes on until the fit is certified or stalls.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` scores classes or pairs of classes.
    break_ties : bool, default=False
        Whether a tied vote goes to the class with the higher score, and not to the first.
    n_components : int, default=None
        Train a linear machine on a Nyström map of this many landmarks: an approximation, whose
        cost is linear in the rows. X may then be a stream or a Dask collection.
    random_state : int or RandomState, default=None
        Chooses the landmarks and the folds of `probability`. None always chooses the same ones.
    n_jobs : int, default=None
        The most threads to use. None uses all cores.

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (n_classes,)
    support_ : ndarray of shape (n_SV,)
        The row numbers of the support vectors, or of the landmarks, grouped by class.
    support_vectors_ : array of shape (n_SV, n_features)
        Empty for a precomputed kernel.
    n_support_ : ndarray of shape (n_classes,)
    dual_coef_ : array of shape (n_classes - 1, n_SV)
        Signed multipliers in LIBSVM's layout; sparse if X was. With `n_components`, a row of
        coefficients of all landmarks for each pair of classes.
    intercept_, n_iter_ : ndarray of shape (n_pairs,)
    coef_ : ndarray of shape (n_pairs, n_features)
        Only for the linear kernel.
    margin_ : float, or ndarray of shape (n_pairs,)
        2/‖w‖.
    gamma_ : float
        The value of `gamma` that was used.
    temperature_ : float
        With `probability`. For two classes, P(`classes_[1]`) = 1 / (1 + exp(−f / temperature)).
    certificate_ : Certificate
        Its gap is None if the kernel is indefinite.
    fit_status_ : int
        0 if the fit converged, and otherwise 1.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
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
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows of X and their labels. A row's weight multiplies its C."""
        C = check_number("C", self.C, above=True, allow_infinity=True)
        self._fit(self._prepare(X, y, sample_weight), C, self.gamma)
        return self
