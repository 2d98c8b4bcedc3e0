"""The geometry that linear and kernel support vector machines expose."""

from itertools import combinations
from typing import Any

import numpy as np

from marginfit.core.errors import InputError
from marginfit.core.inputs import as_targets
from marginfit.core.types import Array
from marginfit.estimators.classes import as_labels


def margin_width(squared_norm: Array | float) -> Any:
    """2/‖w‖: a float for one problem, an array for several, and infinity where w = 0."""
    with np.errstate(divide="ignore"):
        widths = 2 / np.sqrt(np.maximum(squared_norm, 0.0))
    return widths.item() if widths.size == 1 else widths


def one_against_rest(n_classes: int) -> Array:
    """The sign of each class (row) in each problem (column). Two classes make one problem."""
    return np.array([[-1.0], [1.0]]) if n_classes == 2 else 2 * np.eye(n_classes) - 1


def one_against_one(n_classes: int) -> Array:
    """As `one_against_rest`, for pairs in LIBSVM's order; other classes have sign 0."""
    if n_classes == 2:
        return one_against_rest(2)
    first, second = np.array(list(combinations(range(n_classes), 2))).T
    return np.eye(n_classes)[:, first] - np.eye(n_classes)[:, second]


class MarginMixin:
    """Gives a classifier `slack`. The hooks' defaults suit one-against-rest."""

    classes_: Array
    decision_function: Any

    def _problem_scores(self, X: Any) -> Array:
        """The decision value of each row in each two-class problem."""
        return self.decision_function(X)

    def _problem_signs(self) -> Array:
        return one_against_rest(len(self.classes_))

    def _row_signs(self, y: Any, n_rows: int) -> Array:
        """The sign of each label in each problem."""
        labels, codes = np.unique(as_labels(y, n_rows), return_inverse=True)
        positions = {label: index for index, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in labels.tolist() if label not in positions]:
            raise InputError(f"y has the labels {unknown}, but the classes are {list(positions)}.")
        return self._problem_signs()[[positions[label] for label in labels.tolist()]][codes]

    def slack(self, X: Any, y: Any) -> Array:
        """ξ = max(0, 1 − y·f(x)): 0 beyond the margin, above 1 on the wrong side.

        With more than two classes there is a column for each two-class problem.
        """
        scores = self._problem_scores(X)
        signs = self._row_signs(y, len(scores))
        slack = np.maximum(0.0, np.abs(signs) - signs * scores.reshape(signs.shape))
        return slack[:, 0] if slack.shape[1] == 1 else slack


class TubeMixin:
    """Gives a regressor with an `epsilon` parameter `slack`."""

    epsilon: float
    predict: Any

    def slack(self, X: Any, y: Any) -> Array:
        """ξ = max(0, |y − f(x)| − ε): how far each row lies outside the tube."""
        predictions = self.predict(X)
        targets = as_targets(y, len(predictions), several=False)
        if not np.isfinite(targets).all():
            row = int(np.argmin(np.isfinite(targets)))
            raise InputError(f"y is {targets[row]} in row {row}. Remove such rows.")
        return np.maximum(0.0, np.abs(targets - predictions) - self.epsilon)
