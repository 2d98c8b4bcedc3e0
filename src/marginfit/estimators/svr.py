"""Support vector regression with a kernel."""

from typing import Any, Self

from marginfit.core.inputs import as_design
from marginfit.core.types import Array
from marginfit.estimators.kernel_base import KernelMachine, Training
from marginfit.estimators.margin import TubeMixin
from marginfit.estimators.parameters import check_number
from marginfit.estimators.partitions import over_partitions
from marginfit.estimators.scoring import Regressor


class KernelRegressor(TubeMixin, Regressor, KernelMachine):
    """A kernel machine with the ε-insensitive loss."""

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Training:
        self._check_settings(X)
        epsilon = check_number("epsilon", self.epsilon)
        design, _ = as_design(self, self._stand_in(X), y, sample_weight)
        return self._training(X, design, design, 2, epsilon)

    @over_partitions
    def predict(self, X: Any) -> Array:
        """The predictions for the rows of X, in float64."""
        return self._evaluate(X, lambda scores: scores[:, 0])


class SVR(KernelRegressor):
    """Support vector regressor: minimises ½‖w‖² + C Σ s·max(0, |y − f(x)| − ε) in feature space.

    Parameters
    ----------
    C : float, default=1.0
        The cost of lying outside the tube. It is in the target's units, as `epsilon` is, so the
        defaults suit a standardised target.
    epsilon : float, default=0.1
        The tube's half width.
    kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter
        As for `SVC`.
    n_components, random_state, n_jobs
        As for `SVC`.

    Attributes
    ----------
    support_ : ndarray of shape (n_SV,)
        The row numbers of the support vectors, or of the landmarks.
    support_vectors_ : array of shape (n_SV, n_features)
    dual_coef_ : array of shape (1, n_SV)
        Sparse if X was.
    intercept_, n_support_ : ndarray of shape (1,)
    coef_ : ndarray of shape (1, n_features)
        Only for the linear kernel.
    n_iter_ : int
    margin_, gamma_, certificate_, fit_status_
        As for `SVC`.
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int | None = None,
        n_components: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_components = n_components
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows of X and their targets. A row's weight multiplies its C."""
        C = check_number("C", self.C, above=True)
        self._fit(self._prepare(X, y, sample_weight), C, self.gamma)
        return self
