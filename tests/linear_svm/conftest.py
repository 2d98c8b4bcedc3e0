"""An oracle and a checker of certificates, neither of which shares code with the solvers."""

import numpy as np
import pytest


def _terms(model, y):
    """The targets, ε, and whether the loss is squared, for a model with one problem."""
    classifies = hasattr(model, "classes_")
    target = np.where(y == model.classes_[1], 1.0, -1.0) if classifies else y
    return classifies, target, getattr(model, "epsilon", 0.0), model.loss.startswith("squared")


@pytest.fixture
def true_gap():
    """The relative gap from public attributes, after checking that the dual point is feasible."""

    def compute(model, X, y, weight=None):
        classifies, target, epsilon, squared = _terms(model, y)
        weight = np.ones(len(y)) if weight is None else weight
        w, (beta,), rows = model.coef_.ravel(), model.dual_coef_, model.support_
        residual = target - (X @ w + model.intercept_)
        slack = np.maximum(0, target * residual if classifies else abs(residual) - epsilon)
        loss, cost = weight @ slack ** (1 + squared), model.C * weight[rows]
        assert not model.fit_intercept or abs(beta.sum()) <= 1e-10 * abs(beta).sum()
        assert not classifies or (beta * target[rows] > 0).all()
        assert squared or (abs(beta) <= cost * (1 + 1e-15)).all()
        pull = X[rows].T @ beta
        penalty, conjugate = w @ w / 2, pull @ pull / 2
        if getattr(model, "penalty", "l2") == "l1":
            penalty, conjugate, beta = abs(w).sum(), 0, beta / max(1, abs(pull).max())
        primal = penalty + (model.C * loss if loss else 0)
        dual = beta @ target[rows] - epsilon * abs(beta).sum() - conjugate
        dual -= squared * (beta**2 / (4 * cost)).sum()
        assert model.certificate_.objective == pytest.approx(primal, rel=1e-7)
        return (primal - dual) / primal

    return compute


@pytest.fixture
def optimum():
    """The optimal objective and slopes of a fitted model's problem, by CVXPY."""
    cp = pytest.importorskip("cvxpy")

    def solve(model, X, y, weight):
        classifies, target, epsilon, squared = _terms(model, y)
        w, b = cp.Variable(X.shape[1]), cp.Variable() if model.fit_intercept else 0
        residual = target - X @ w - b
        slack = cp.pos(cp.multiply(target, residual) if classifies else cp.abs(residual) - epsilon)
        penalty = cp.norm1(w) if getattr(model, "penalty", "") == "l1" else cp.sum_squares(w) / 2
        loss = weight @ (cp.square(slack) if squared else slack)
        return cp.Problem(cp.Minimize(penalty + model.C * loss)).solve(cp.CLARABEL), w.value

    return solve
