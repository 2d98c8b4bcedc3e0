"""The model that ignores every feature, which any other must beat."""

from dataclasses import dataclass

import numpy as np

from marginfit.core.types import Array, Matrix


@dataclass(frozen=True)
class Baseline:
    """The same answer for each row: one amount, or the log of each class's share."""

    intercept_: Array

    def predict(self, X: Matrix) -> Array:
        return np.full(X.shape[0], self.intercept_[0])

    def decision_function(self, X: Matrix) -> Array:
        return np.tile(self.intercept_, (X.shape[0], 1))
