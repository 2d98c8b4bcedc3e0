"""Keeping a linear model's coefficients as a sparse matrix, for very wide models with few."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.utils.extmath import safe_sparse_dot

from marginfit.core.design import ArrayDesign
from marginfit.core.inputs import check_features
from marginfit.core.types import Array
from marginfit.estimators.linear import LinearModel


class SparseCoefficients(LinearModel):
    """A linear model whose `coef_` may be made sparse, and dense again."""

    def sparsify(self) -> Self:
        """Store `coef_` as a CSR matrix. Predictions stay the same."""
        self._require_fitted()
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array, as after a fit."""
        self._require_fitted()
        self.coef_ = self._dense_coef()
        return self

    def _dense_coef(self) -> Array:
        coef: Any = self.coef_
        if not isinstance(coef, np.ndarray) and sparse.issparse(coef):
            coef = coef.toarray()[0] if is_regressor(self) else coef.toarray()
        return np.asarray(coef, np.float64)

    def _scores(self, X: Any) -> Array:
        self._require_fitted()
        if not sparse.issparse(self.coef_):
            return super()._scores(X)
        matrix = check_features(self, X, reset=False)
        ArrayDesign(matrix, column_names=getattr(self, "feature_names_in_", None)).require_finite()
        scores = safe_sparse_dot(matrix, self.coef_.T, dense_output=True) + self.intercept_
        return scores[:, 0] if is_regressor(self) else scores
