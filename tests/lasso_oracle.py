"""Independent checks of elastic-net solutions, from the rows and the coefficients alone."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


def correlated(n_rows, n_columns, correlation=0.6, seed=0):
    """Columns with that correlation between neighbours, and a noisy target on a few of them."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    for j in range(1, n_columns):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    true = rng.choice(n_columns, min(8, n_columns), replace=False)
    return X, X[:, true] @ rng.standard_normal(len(true)) + 0.5 * rng.standard_normal(n_rows)


def scattered(n_rows, n_columns, stored, seed=0):
    """A sparse matrix of positive values, and a noisy target."""
    rng = np.random.default_rng(seed)
    places = rng.integers(n_rows, size=stored), rng.integers(n_columns, size=stored)
    X = sparse.csr_array((rng.exponential(size=stored), places), shape=(n_rows, n_columns))
    coef = rng.standard_normal(n_columns) * (rng.random(n_columns) < 0.1)
    return X, X @ coef + 0.3 * rng.standard_normal(n_rows)


@dataclass
class Oracle:
    """One problem in dense, centred form; the fields after `weight` are the estimators'."""

    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None = None
    l1_ratio: float = 1.0
    fit_intercept: bool = True
    penalty_factor: np.ndarray | float = 1.0
    lower: np.ndarray | float = -np.inf
    upper: np.ndarray | float = np.inf
    standardize: bool = False

    def __post_init__(self):
        X = np.asarray(self.X.toarray() if sparse.issparse(self.X) else self.X, dtype=float)
        share = np.ones(len(X)) if self.weight is None else self.weight
        share = share / share.sum()

        def centre(values):
            shifted = values - values[share.argmax()]
            return shifted - share @ shifted

        spread = np.sqrt(share @ centre(X) ** 2)
        scale = np.where(spread > 0, spread, 1) if self.standardize else np.ones(X.shape[1])
        X, y = (centre(X), centre(self.y)) if self.fit_intercept else (X, self.y)
        self.Z, self.z = X * np.sqrt(share)[:, None], y * np.sqrt(share)
        self.l1 = self.l1_ratio * self.penalty_factor * scale
        self.l2 = (1 - self.l1_ratio) * self.penalty_factor * scale**2
        self.lower, self.upper = self.lower + 0 * scale, self.upper + 0 * scale

    def objective(self, alpha, w):
        r = self.z - self.Z @ w
        return r @ r / 2 + alpha * (self.l1 @ np.abs(w) + self.l2 @ w**2 / 2)

    def gap(self, alpha, w):
        """The relative duality gap, at the residual corrected by one Newton step."""
        assert (self.lower <= w).all() and (w <= self.upper).all()
        l1, l2, norm = alpha * self.l1, alpha * self.l2, np.linalg.norm(self.Z, axis=0)
        r = self.z - self.Z @ w
        bound = self._bound(r, l1, l2, norm)
        objective = self.objective(alpha, w)
        scale = max(objective, 1e-12 * self.z @ self.z / 2, 1e-300)
        free = ((w != 0) | (l1 == 0)) & (self.lower < w) & (w < self.upper) & (norm > 0)
        if objective - bound > 1e-10 * scale and free.any():
            unit = self.Z[:, free] / norm[free]
            ridge = l2[free] / norm[free] ** 2
            aim = (l1 * np.sign(w) + l2 * w)[free] / norm[free]
            inverse = np.linalg.pinv(np.vstack([unit, np.diag(np.sqrt(ridge))]), rcond=1e-12)
            for _ in range(3):
                step = inverse @ (inverse.T @ (unit.T @ r - aim))
                r, aim = r - unit @ step, aim + ridge * step
            bound = max(bound, self._bound(r, l1, l2, norm))
        return (objective - bound) / scale

    def _bound(self, r, l1, l2, norm):
        pull = self.Z.T @ r
        size = np.maximum(np.abs(pull) - 8 * 2.0**-52 * norm * np.linalg.norm(r), 0)
        reach = np.where(pull > 0, self.upper, -self.lower)
        hard = (l2 == 0) & np.isinf(reach)
        over = hard & (size > l1)
        t = np.min(l1[over] / size[over], initial=1.0)
        surplus = np.where(hard, 0, np.maximum(t * size - l1, 0))
        v = np.minimum(np.divide(surplus, l2, out=np.where(hard, 0, reach), where=l2 > 0), reach)
        return t * r @ self.z - t * t * r @ r / 2 - (surplus @ v - l2 @ v**2 / 2)

    def worst_gap(self, alphas, coefs):
        """The largest gap along a path, whose `coefs` have one column for each alpha."""
        return max(self.gap(alpha, w) for alpha, w in zip(alphas, coefs.T, strict=True))

    def by_cvxpy(self, alpha):
        """The solution of an interior-point method."""
        import cvxpy as cp

        w = cp.Variable(self.Z.shape[1])
        cost = self.l1 @ cp.abs(w) + self.l2 @ cp.square(w) / 2
        floors, ceilings = np.isfinite(self.lower), np.isfinite(self.upper)
        limits = [w[j] >= self.lower[j] for j in np.flatnonzero(floors)]
        limits += [w[j] <= self.upper[j] for j in np.flatnonzero(ceilings)]
        problem = cp.Problem(
            cp.Minimize(cp.sum_squares(self.z - self.Z @ w) / 2 + alpha * cost), limits
        )
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
        return w.value
