"""On wide data the automatic schedule proves its gap."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import marginfit as mf

DUAL = "stochastic dual descent"
MARGINS = {
    "hinge": lambda margin: cp.pos(1 - margin),
    "squared_hinge": lambda margin: cp.pos(1 - margin) ** 2,
    "log_loss": lambda margin: cp.logistic(-margin),
}
RESIDUALS = {
    "squared_error": lambda r: r**2 / 2,
    "epsilon_insensitive": lambda r: cp.pos(cp.abs(r) - 0.1),
    "squared_epsilon_insensitive": lambda r: cp.pos(cp.abs(r) - 0.1) ** 2,
}
rng = np.random.default_rng(0)
X = sparse.random_array((120, 200), density=0.05, format="csr", rng=rng)
y = X @ rng.standard_normal(200) + 0.5
weight = rng.integers(0, 4, 120) * 1.0


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("rows", [X, X.toarray()], ids=["sparse", "dense"])
@pytest.mark.parametrize("loss", [*MARGINS, *RESIDUALS])
def test_the_gap_bounds_the_true_excess(loss, rows, fit_intercept):
    kind, target = (mf.SGDClassifier, np.sign(y)) if loss in MARGINS else (mf.SGDRegressor, y)
    model = kind(loss, alpha=1e-3, fit_intercept=fit_intercept)
    certificate = model.fit(rows, target, sample_weight=weight).certificate_
    w, b = cp.Variable(200), cp.Variable()
    f = X @ w + fit_intercept * b
    losses = MARGINS[loss](cp.multiply(target, f)) if loss in MARGINS else RESIDUALS[loss](y - f)
    objective = weight @ losses / weight.sum() + 1e-3 / 2 * cp.sum_squares(w)
    optimum = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    w.value, b.value = model.coef_.ravel(), model.intercept_[0]
    assert certificate.solver == DUAL
    assert certificate.objective == pytest.approx(objective.value) == model.history_.loss[-1]
    assert 1 - optimum / objective.value - 1e-7 <= certificate.gap <= model.tol
    assert len(model.history_.step_size) == model.n_iter_


def test_each_class_gets_its_own_problem_and_learning_can_go_on():
    labels = np.digitize(y, [0, 1])
    model = mf.SGDClassifier("log_loss", tol=1e-8).fit(X, labels)
    alone = mf.SGDClassifier("log_loss", tol=1e-8).fit(X, labels == 2)
    assert model.certificate_.solver == DUAL
    np.testing.assert_allclose(model.coef_[2], alone.coef_[0], atol=1e-2)
    assert model.partial_fit(X[:9], labels[:9]).score(X, labels) > 0.95


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "squared_error"},
        {"loss": "modified_huber"},
        {"penalty": "elasticnet"},
        {"penalty": None},
        {"batch_size": 4},
        {"shuffle": False},
        {"record_path": True},
        {"early_stopping": True},
        {"tol": None},
        {"max_iter": 1},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_other_problems_and_plans_keep_plain_steps(settings):
    model = mf.SGDClassifier(**{"max_iter": 20, "random_state": 0} | settings).fit(X, y > 0)
    assert model.certificate_.solver != DUAL and model.certificate_.gap is None
