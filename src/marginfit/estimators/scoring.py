"""`score` without scikit-learn's checks of plain vectors, which cost more than most predictions.

Anything unusual goes to its metrics, so results, warnings and errors stay theirs.
"""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from marginfit.core.inputs import plain_array


class Regressor(RegressorMixin):
    """An estimator of numbers, scored by R²."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the variance of y that the predictions for X explain."""
        predicted, known = self.predict(X), plain_array(y)
        if sample_weight is None and _are_vectors(known, predicted) and known.dtype.kind in "fiu":
            with np.errstate(all="ignore"):
                errors, spread = known - predicted, known - known.mean(dtype=np.float64)
                left, total = np.square(errors).sum(), np.square(spread).sum()
            if 0 < total < np.inf and left < np.inf:
                return float(1 - left / total)
        return float(r2_score(y, predicted, sample_weight=sample_weight))


class Classifier(ClassifierMixin):
    """An estimator of classes, scored by accuracy."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows of X whose class in y is predicted."""
        predicted, known = self.predict(X), plain_array(y)
        if sample_weight is None and _are_vectors(known, predicted):
            try:
                is_right = known == predicted
                if set(known[~is_right].tolist()) <= set(self.classes_.tolist()):
                    return float(is_right.mean())
            except TypeError:  # Such as a missing label, which has no truth value.
                pass
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))


def _are_vectors(known: Any, predicted: Any) -> bool:
    is_plain = type(known) is np.ndarray and type(predicted) is np.ndarray
    return is_plain and known.ndim == 1 and known.shape == predicted.shape
