"""Linear regression and classification by batch, mini-batch or stochastic gradient descent."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.utils.metaestimators import available_if

from marginfit.core.certificate import Solution
from marginfit.core.design import ArrayDesign
from marginfit.core.errors import InputError
from marginfit.core.inputs import (
    as_design,
    check_features,
    check_weights,
    is_dask,
    require_in_memory,
    require_target,
)
from marginfit.core.losses import REGRESSION
from marginfit.core.types import Array
from marginfit.estimators.classes import as_labelled_anywhere, as_labels, weigh_classes
from marginfit.estimators.linear import LinearClassifier, LinearRegressor
from marginfit.estimators.partitions import over_partitions
from marginfit.estimators.sgd_base import DescentModel
from marginfit.solvers.descent.online import DescentState
from marginfit.solvers.descent.problem import DescentHistory


class SGDRegressor(LinearRegressor, DescentModel):
    """Linear regression by gradient descent, on raw columns and without tuning.

    Minimises Σ s·loss(y, x·w + b) / Σ s + alpha·penalty(w).

    Parameters
    ----------
    loss : "squared_error", "huber", "epsilon_insensitive" or "squared_epsilon_insensitive"
        The squared error is ½r².
    penalty : "l2", "l1", "elasticnet" or None
        ½‖w‖², ‖w‖₁, or their mixture. The L1 part gives exact zeros.
    alpha, l1_ratio : float
        The strength of the penalty, and the elastic net's share of L1.
    fit_intercept : bool
    max_iter : int or None
        The most epochs. None allows 1,000, or 10,000 automatic full-batch steps.
    tol, n_iter_no_change : float or None, int
        Stop after this many epochs in a row that improve on the best by less than `tol`: a share
        of the objective under "auto" or `early_stopping`, and otherwise an amount.
        `tol=None` runs all `max_iter` epochs.
    shuffle, replace : bool
        Meet the rows in a new random order in each epoch; draw them with replacement.
    verbose : int
        Show a progress bar.
    epsilon : float
        The width of the Huber and insensitive losses, in the units of y.
    n_jobs : int or None
        Threads, for whole passes and for classes. None uses all cores.
    random_state : int, RandomState or None
    learning_rate : str or callable
        "auto" preconditions, sets the step from the data, and averages. The others step by
        η·gradient on the data as given, where η at step t = 1, 2, ... is `eta0` ("constant"),
        `eta0 / t**power_t` ("invscaling"), 1 / (alpha·(t + t₀)) ("optimal"), `eta0` divided by 5
        at each stall ("adaptive"), or `learning_rate(t)`. "pa1" and "pa2" are passive-aggressive
        steps of aggressiveness `eta0`.
    eta0, power_t : float
    early_stopping, validation_fraction : bool, float
        Hold out this share of the rows, stop on their loss, and keep the best epoch.
    warm_start : bool
        Start `fit` from the present coefficients.
    average : bool or int
        Report the average of the iterates, from this step on. "auto" has its own averaging.
    batch_size : int or None
        The rows behind a step: 1 is stochastic descent, and None is the full batch.
    init : "zeros" or "random"
    record_path : bool
        Keep the model after each step in `history_`.

    Attributes
    ----------
    coef_ : ndarray of shape (columns,)
    intercept_ : ndarray of shape (1,)
    history_ : DescentHistory
        The loss and step size of each epoch of the last call.
    certificate_ : Certificate
        The objective of the model, and whether the stopping rule was met. Its gap is None,
        except after the dual steps that "auto" takes on wide data, which stop at a gap of `tol`.
    n_iter_, t_ : int, float
        The epochs of the last call, and one more than the steps taken in all.
    """

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        n_jobs: int | None = None,
        random_state: Any = None,
        learning_rate: str | Callable[[int], float] = "auto",
        eta0: float = 0.01,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
        batch_size: int | None = 1,
        replace: bool = False,
        init: str = "zeros",
        record_path: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def fit(
        self,
        X: Any,
        y: Any = None,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit to the rows, from the given coefficients if any. May raise `DivergenceError`."""
        _refuse_cluster(X)
        design, _ = as_design(self, X, y, sample_weight)
        self._fit(design, 1, REGRESSION, coef_init, intercept_init)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one pass over more rows. An error leaves the model as it was."""
        _refuse_cluster(X)
        design, _ = as_design(self, X, y, sample_weight, reset=not self.__sklearn_is_fitted__())
        self._partial_fit(design, 1, REGRESSION)
        return self

    def _store(self, solution: Solution, history: DescentHistory, state: DescentState) -> None:
        if history.coef is not None:
            history = replace(history, coef=history.coef[:, 0])
        super()._store(solution._replace(coef=solution.coef[0]), history, state)


def _has_probabilities(classifier: "SGDClassifier") -> bool:
    if classifier.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(
            f"probability estimates are not available for loss={classifier.loss!r}"
        )
    return True


class SGDClassifier(LinearClassifier, DescentModel):
    """Linear classification by gradient descent, with each class against the rest.

    The other parameters and attributes are those of `SGDRegressor`.

    Parameters
    ----------
    loss : "hinge", "log_loss", "squared_hinge", "modified_huber", "perceptron"
        Or a loss of `SGDRegressor`, on labels of ±1. The zero model minimises the perceptron's
        loss, so `learning_rate="auto"` gives it a margin, which makes it the hinge.
    class_weight : dict, "balanced" or None
        A factor on the weight of each class's rows.

    Attributes
    ----------
    classes_ : ndarray
    coef_ : ndarray of shape (classes, columns), or (1, columns) for two classes
    intercept_ : ndarray of shape (classes,), or (1,)
    """

    def __init__(
        self,
        loss: str = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        n_jobs: int | None = None,
        random_state: Any = None,
        learning_rate: str | Callable[[int], float] = "auto",
        eta0: float = 0.01,
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
        batch_size: int | None = 1,
        replace: bool = False,
        init: str = "zeros",
        record_path: bool = False,
        class_weight: dict[Any, float] | str | None = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(
        self,
        X: Any,
        y: Any = None,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit to the rows, from the given coefficients if any. May raise `DivergenceError`."""
        _refuse_cluster(X)
        design, classes, _ = as_labelled_anywhere(self, X, y, sample_weight, self.class_weight)
        self._fit(design, *_models_for(classes), coef_init, intercept_init)
        self.classes_ = classes
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Take one pass over more rows; the first call names all `classes`.

        An error leaves the model as it was.
        """
        classes = self._all_classes(classes)
        require_target(self, y)
        matrix = check_features(self, X, reset=not self.__sklearn_is_fitted__())
        # Labels are matched with the classes below, so a plain vector needs no other check.
        is_plain = (
            type(y) is np.ndarray and y.shape == matrix.shape[:1] and y.dtype == classes.dtype
        )
        labels = y if is_plain and y.dtype.kind == "f" else as_labels(y, matrix.shape[0])
        codes = classes.searchsorted(labels)
        if (unknown := classes.take(codes, mode="clip") != labels).any():
            raise InputError(
                f"y holds {labels[unknown].tolist()[0]!r}, which is not among {classes.tolist()}."
            )
        weight = check_weights(sample_weight, len(codes))
        if self.class_weight == "balanced":
            raise InputError(
                "class_weight 'balanced' is not supported for partial_fit, which cannot know how "
                "common each class is. Pass a dict, as from sklearn's compute_class_weight."
            )
        if self.class_weight is not None:
            factors = weigh_classes(self.class_weight, classes, np.ones(len(classes)))[codes]
            weight = factors if weight is None else weight * factors
        names = getattr(self, "feature_names_in_", None)
        design = ArrayDesign(matrix, codes.astype(np.float64), weight, names)
        self._partial_fit(design, *_models_for(classes))
        self.classes_ = classes
        return self

    def _all_classes(self, given: Any) -> Array:
        if not self.__sklearn_is_fitted__():
            if given is None:
                raise InputError("classes must be passed on the first call to partial_fit.")
            if len(classes := np.unique(given)) < 2:
                raise InputError(f"classes is {classes.tolist()}: more than one class is needed.")
            return classes
        if given is not None and set(np.asarray(given).tolist()) != set(self.classes_.tolist()):
            raise InputError(
                f"classes={given!r} is not the same as on the last call, {self.classes_.tolist()}."
            )
        return self.classes_

    @available_if(_has_probabilities)
    @over_partitions
    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, for the logistic and modified Huber losses."""
        if self.loss == "log_loss":
            return np.exp(self.predict_log_proba(X))
        scores = self._class_scores(X)
        shares = scores.clip(-1, 1) + 1
        # Clipping ties the most likely class with others; the slightest edge restores it.
        shares[np.arange(len(shares)), scores.argmax(axis=1)] += 1e-15
        shares[shares.max(axis=1) <= 1e-15] += 1
        return shares / shares.sum(axis=1, keepdims=True)

    @available_if(_has_probabilities)
    @over_partitions
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        if self.loss == "modified_huber":
            with np.errstate(divide="ignore"):
                return np.log(self.predict_proba(X))
        scores = self._class_scores(X)
        logs = special.log_expit(scores)
        if len(self.classes_) == 2:
            return logs
        logs[np.arange(len(logs)), scores.argmax(axis=1)] += 1e-15
        return special.log_softmax(logs, axis=1)

    def _class_scores(self, X: Any) -> Array:
        scores = self._scores(X)
        return np.hstack((-scores, scores)) if scores.shape[1] == 1 else scores


def _models_for(classes: Array) -> tuple[int, int]:
    """The number of models, and the class that the first one favours."""
    return (1, 1) if len(classes) == 2 else (len(classes), 0)


def _refuse_cluster(X: Any) -> None:
    if is_dask(X):
        remedy = "Its steps are sequential: use Ridge, Lasso or a linear SVM, or stream the files."
        require_in_memory(X, "Gradient descent", remedy)
