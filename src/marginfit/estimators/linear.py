"""What all estimators with `coef_` and `intercept_` share."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from marginfit.core.certificate import Certificate
from marginfit.core.design import ArrayDesign
from marginfit.core.inputs import check_features
from marginfit.core.products import highest_columns, linear_predictions
from marginfit.core.threads import use_threads
from marginfit.core.types import Array
from marginfit.estimators.partitions import over_partitions
from marginfit.estimators.scoring import Classifier, Regressor


class CertifiedEstimator(BaseEstimator):
    """An estimator that takes sparse input, and is fitted once it has a certificate."""

    certificate_: Certificate
    n_features_in_: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")

    def _require_fitted(self) -> None:
        # scikit-learn's check builds the tags, which costs more than a small prediction.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)


class LinearModel(CertifiedEstimator):
    """An estimator whose scores are X @ coef_.T + intercept_."""

    coef_: Array
    intercept_: Any

    def _scores(self, X: Any) -> Array:
        self._require_fitted()
        matrix = check_features(self, X, reset=False)
        with use_threads(getattr(self, "n_jobs", None)):
            scores = linear_predictions(matrix, self.coef_, self.intercept_)
        # NaN and infinity reach the scores even through a zero coefficient.
        if not np.isfinite(scores).all():
            names = getattr(self, "feature_names_in_", None)
            ArrayDesign(matrix, column_names=names).require_finite()
        return scores


class LinearRegressor(Regressor, LinearModel):
    """A linear model of numeric targets."""

    @over_partitions
    def predict(self, X: Any) -> Array:
        """The predictions for the rows of X, in float64."""
        return self._scores(X)


class LinearClassifier(Classifier, LinearModel):
    """A linear model with one row of `coef_` for each class, or a single row for two classes."""

    classes_: Array

    @over_partitions
    def decision_function(self, X: Any) -> Array:
        """The score of each class; with two classes, one score that favours `classes_[1]`."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @over_partitions
    def predict(self, X: Any) -> Array:
        """The class with the highest score."""
        scores = self.decision_function(X)
        winners = (scores > 0).astype(np.intp) if scores.ndim == 1 else highest_columns(scores)
        return self.classes_[winners]
