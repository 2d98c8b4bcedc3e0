"""The decision values of a fitted kernel machine."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from marginfit.core.design import ArrayDesign
from marginfit.core.inputs import as_matrix, check_features
from marginfit.core.kernel import Basis, Kernel
from marginfit.core.products import linear_predictions
from marginfit.core.threads import use_threads
from marginfit.core.types import Array, Matrix
from marginfit.estimators.linear import CertifiedEstimator
from marginfit.solvers.kernel.machine import pair_scores

# For each estimator: a fitted attribute, the kernel, and the form of them that predicts quickly.
_PREPARED: WeakKeyDictionary[Any, tuple[Any, Kernel, Any]] = WeakKeyDictionary()
# Sparse slopes are made dense for predictions, up to this many.
_MOST_DENSE_SLOPES = 2**23


def _by_columns(coef: Matrix) -> Matrix:
    """Sparse slopes in the form that multiplies rows without a copy."""
    few = coef.shape[0] * coef.shape[1] <= _MOST_DENSE_SLOPES
    return coef.toarray(order="F") if few else coef.tocsc()


class KernelScorer(CertifiedEstimator):
    """An estimator whose scores are sums of kernel values with its support vectors."""

    kernel: Any
    degree: int
    coef0: float
    n_jobs: int | None

    gamma_: float
    support_: Array
    support_vectors_: Any
    n_support_: Array
    dual_coef_: Matrix
    coef_: Matrix
    intercept_: Array
    _on_landmarks: bool

    def _kernel(self, gamma: float) -> Kernel:
        return Kernel(self.kernel, gamma, int(self.degree), float(self.coef0))

    def _prepared(self, source: Any, prepare: Callable[[Kernel, Any], Any]) -> Any:
        kernel, known = self._kernel(self.gamma_), _PREPARED.get(self)
        if known is None or known[0] is not source or known[1] != kernel:
            known = _PREPARED[self] = source, kernel, prepare(kernel, source)
        return known[2]

    def _require_finite(self, X: Matrix, witness: Array) -> None:
        """Name the bad value in X, if the `witness`, which it would have spoilt, has one."""
        if not np.isfinite(witness).all():
            ArrayDesign(X, column_names=getattr(self, "feature_names_in_", None)).require_finite()

    def _linear_scores(self, X: Matrix) -> Array:
        coef = self.coef_
        if not isinstance(coef, np.ndarray):
            coef = self._prepared(coef, lambda _, slopes: _by_columns(slopes))
        if isinstance(coef, np.ndarray):
            scores = linear_predictions(X, coef, self.intercept_)
            self._require_finite(X, scores)
            return scores
        self._require_finite(X, X if isinstance(X, np.ndarray) else X.data)
        scores = X @ coef.T
        return (scores if isinstance(scores, np.ndarray) else scores.toarray()) + self.intercept_

    def _kernel_scores(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        coef, intercepts = self.dual_coef_, self.intercept_
        coef = coef if isinstance(coef, np.ndarray) else coef.toarray()
        if self.kernel == "precomputed" and len(coef) == 1:  # Whole rows beat picking columns.
            spread = np.zeros((1, self.n_features_in_))
            spread[:, self.support_] = coef
            scores = linear_predictions(X, spread, intercepts)
            self._require_finite(X, scores)
            return finish(scores)
        if not callable(self.kernel) or self._on_landmarks:
            self._require_finite(X, X if isinstance(X, np.ndarray) else X.data)
        vectors = self.support_ if self.kernel == "precomputed" else self.support_vectors_
        basis: Basis = self._prepared(vectors, Kernel.against)
        if len(coef) == 1:
            return finish(basis.product(X, coef[0])[:, None] + intercepts)
        if self._on_landmarks:
            return basis.map_tiles(X, lambda tile: finish(tile @ coef.T + intercepts), len(coef))
        starts = np.concatenate([[0], self.n_support_.cumsum()])
        return basis.map_tiles(
            X,
            lambda tile: finish(pair_scores(tile, coef, starts) + intercepts),
            4 * len(intercepts),
        )

    def _evaluate(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """What `finish` makes of the decision values: a row of them for each row of X."""
        self._require_fitted()
        if not callable(self.kernel) or self._on_landmarks:
            if self.kernel == "precomputed" and getattr(X, "shape", ())[1:] != (
                self.n_features_in_,
            ):
                ArrayDesign(as_matrix(X, self)).require_finite()  # That error comes first.
            X = check_features(self, X, reset=False)
            if not isinstance(X, np.ndarray):
                X = X.toarray() if self.kernel == "precomputed" else X.tocsr()
        with use_threads(self.n_jobs):
            if hasattr(self, "coef_"):
                return finish(self._linear_scores(X))
            return self._kernel_scores(X, finish)
