"""Fits reach the optimum, and their certificates say truly how nearly."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_svm.oracles import assert_certified, curved, kernel_matrix, recompute
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import MinMaxScaler
from support import data_file

from marginfit import SVC, SVR, NotSeparableError

DEFINITE = ["linear", "poly", "rbf", "laplacian"]


def primal_optimum(K, y, C, epsilon=None):
    values, vectors = np.linalg.eigh(K)
    features = vectors * np.sqrt(np.maximum(values, 0))
    w, b = cp.Variable(len(K)), cp.Variable()
    f = features @ w + b
    if np.isinf(C):
        return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2), [cp.multiply(y, f) >= 1]).solve()
    slack = cp.pos(1 - cp.multiply(y, f) if epsilon is None else cp.abs(y - f) - epsilon)
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + C * cp.sum(slack))).solve("CLARABEL")


@pytest.mark.parametrize("C", [0.01, 100.0])
@pytest.mark.parametrize("kernel", DEFINITE)
def test_small_problems_match_cvxpy(kernel, C):
    X, y = curved(50, n_classes=None)
    K, signs = kernel_matrix(kernel, X, X, 0.3, 3, 1.0), np.sign(y)
    chosen = {"kernel": kernel, "gamma": 0.3, "coef0": 1.0, "C": C, "tol": 1e-8}
    classifier, regressor = SVC(**chosen).fit(X, signs), SVR(epsilon=0.2, **chosen).fit(X, y)
    assert recompute(classifier, X, signs)[0] == pytest.approx(primal_optimum(K, signs, C), 1e-6)
    assert recompute(regressor, X, y)[0] == pytest.approx(primal_optimum(K, y, C, 0.2), 1e-6)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    kernel=st.sampled_from(["poly", "rbf", "laplacian"]),
    n_rows=st.sampled_from([7, 60, 450, 900]),
    n_classes=st.sampled_from([None, 2, 3, 6]),
    log_C=st.integers(-3, 3),
    seed=st.integers(0, 99),
)
def test_the_certificate_can_be_recomputed(kernel, n_rows, n_classes, log_C, seed):
    X, y = curved(n_rows, 3, n_classes, seed)
    X[: n_rows // 5] = X[-(n_rows // 5) :]  # Twins, often with different targets.
    weight = np.random.default_rng(seed).uniform(0.1, 2, n_rows)
    model = (SVR if n_classes is None else SVC)(kernel=kernel, C=10.0**log_C)
    assert_certified(model.fit(X, y, weight), X, y, weight)


@pytest.mark.parametrize(
    "model",
    [SVC(), SVC(C=3000.0), SVC(tol=1e-9), SVC(kernel="poly"), SVR(), SVR(epsilon=0.0, gamma=3.0)],
    ids=repr,
)
def test_large_fits_search_in_float32_and_finish_in_float64(model):
    X, y = curved(5000, n_classes=2 if isinstance(model, SVC) else None)
    assert_certified(model.fit(X, y), X, y)


@pytest.mark.parametrize("cache_size", [1e-3, 3, 200])
@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_many_columns_with_any_cache(n_classes, cache_size):
    X, y = curved(1100, 200, n_classes)
    X[:, :2] *= 20
    model = (SVR if n_classes is None else SVC)(cache_size=cache_size)
    assert_certified(model.fit(X, y), X, y)


def test_many_small_classes_beside_a_large_one():
    X, y = curved(1500, n_classes=30)
    y[y > 22] = 11
    assert_certified(SVC(C=5.0).fit(X, y), X, y)


@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_the_linear_solvers_give_the_same_attributes(n_classes):
    X, y = curved(900, n_classes=n_classes)
    kind = SVR if n_classes is None else SVC
    model = kind(kernel="linear").fit(X, y)
    twin = kind(kernel="poly", degree=1, gamma=1.0, tol=1e-8).fit(X, y)
    assert model.certificate_.solver != twin.certificate_.solver
    assert recompute(model, X, y)[1] <= 1e-4
    assert len(np.setxor1d(model.support_, twin.support_)) <= 3
    method = "predict" if n_classes is None else "decision_function"
    np.testing.assert_allclose(getattr(model, method)(X), getattr(twin, method)(X), atol=5e-3)


def test_a_tolerance_below_rounding_stops_quietly():
    X, y = curved(500)
    assert recompute(SVC(tol=1e-300).fit(X, y), X, y)[1] < 1e-12


def test_an_unfinished_fit_warns_with_its_true_gap():
    X, y = curved(5000)
    with pytest.warns(ConvergenceWarning, match="against tol=0.0001"):
        model = SVC(max_iter=3).fit(X, y)
    assert (model.n_iter_[0], model.fit_status_) == (3, 1)
    assert model.certificate_.gap == pytest.approx(recompute(model, X, y)[1], 1e-6)


@pytest.mark.parametrize("scale", [1e-12, 1e9])
def test_targets_of_any_scale(scale):
    X, y = curved(600, n_classes=None)
    plain = SVR(tol=1e-6).fit(X, y).predict(X)
    model = SVR(C=scale, epsilon=0.1 * scale, tol=1e-6).fit(X, scale * (y + 100))
    np.testing.assert_allclose(model.predict(X) / scale - 100, plain, atol=1e-3)


def test_a_target_inside_the_tube_needs_no_support_vectors():
    X, _ = curved(30)
    for rows in (X, sparse.csr_array(X)):
        model = SVR().fit(rows, np.full(30, 7.0))
        assert len(model.support_) == 0 and model.certificate_.gap == 0
        np.testing.assert_allclose(model.predict(rows), 7.0)


def test_a_polynomial_far_from_the_origin():
    rng = np.random.default_rng(0)
    y = np.repeat([-1.0, 1.0], 40)
    X = rng.standard_normal((80, 2)) + y[:, None] + 100
    features = np.column_stack([X**2, np.sqrt(2) * X.prod(axis=1)])
    w, b = cp.Variable(3), cp.Variable()
    slack = cp.pos(1 - cp.multiply(y, (features - features.mean(axis=0)) @ w + b))
    optimum = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(slack))).solve("CLARABEL")
    model = SVC(kernel="poly", degree=2, gamma=1.0).fit(X, y)
    assert recompute(model, X, y)[0] == pytest.approx(optimum, 1e-4)


@pytest.mark.parametrize("change", [lambda X: X + 1e5, lambda X: X * [1e5, 1, 1, 1]])
def test_a_linear_kernel_on_raw_columns(change):
    X, y = curved(100)
    model = SVC(kernel="linear").fit(change(X), y)
    assert model.certificate_.gap <= 1e-4 and model.score(change(X), y) > 0.75


@pytest.mark.parametrize("C", [np.inf, 1e12])
@pytest.mark.parametrize("kernel", DEFINITE)
def test_the_hard_margin(kernel, C):
    X, _ = curved(60)
    y = np.sign(X[:, 0] + X[:, 1])
    model = SVC(C=C, kernel=kernel, gamma=0.5, coef0=1.0).fit(X, y)
    optimum = primal_optimum(kernel_matrix(kernel, X, X, 0.5, 3, 1.0), y, np.inf)
    assert model.margin_ == pytest.approx(2 / np.sqrt(2 * optimum), 1e-3)
    assert model.slack(X, y).max() <= 1e-9
    assert model.certificate_.gap <= 1e-4


def test_a_narrow_hard_margin_through_noisy_labels():
    X, y = curved(1500)
    model = SVC(C=np.inf).fit(X, y)
    assert model.margin_ < 0.01 and model.slack(X, y).max() <= 1e-6


@pytest.mark.parametrize(
    ("chosen", "X", "y"),
    [
        ({"kernel": "linear"}, [[0.0], [1.0], [2.0]], [1, -1, 1]),
        ({"kernel": "poly", "degree": 1}, [[0.0], [1.0], [2.0]], [1, -1, 1]),
        ({"kernel": "rbf"}, [[0.0], [1.0], [1.0], [2.0]], [1, -1, 1, -1]),
        ({"kernel": "rbf"}, [[1.0], [1.0]], [1, -1]),
        ({"gamma": 1e-6}, [[0.0], [1.0], [1.0], [2.0]], [1, -1, 1, -1]),
        ({"kernel": "poly", "coef0": 1.0}, *curved(3000)),
        ({"kernel": "rbf"}, *curved(3000, 2, 3)),
    ],
)
def test_no_hard_margin(chosen, X, y):
    with pytest.raises(NotSeparableError, match="no margin is wider than"):
        SVC(C=np.inf, **chosen).fit(X, y)


def test_indefinite_kernels_end_uncertified():
    X, y = curved(700)
    noise = np.random.default_rng(0).standard_normal((700, 700))
    cases = [("sigmoid", X), ("precomputed", noise + noise.T), ("precomputed", X @ X.T + noise)]
    for kernel, rows in cases:
        with pytest.warns(ConvergenceWarning, match="indefinite"):
            model = SVC(kernel=kernel).fit(rows, y)
        assert model.certificate_.gap is None and not model.certificate_.converged
        assert np.isfinite(model.decision_function(rows)).all()


@pytest.mark.parametrize(
    ("name", "scaled", "C", "gamma", "percent"),
    [
        ("svmguide1", False, 1, "auto", 66.925),
        ("svmguide1", True, 1, "auto", 96.15),
        ("svmguide1", True, 2, 2, 96.875),
        ("svmguide3", False, 1, "auto", 2.43902),
        ("svmguide3", True, 1, "auto", 12.1951),
        ("svmguide3", True, 128, 0.125, 87.8049),
    ],
)
def test_accuracies_of_the_libsvm_guide(name, scaled, C, gamma, percent):
    X, y = load_svmlight_file(data_file(f"classification/{name}.svm.gz"))
    path = data_file(f"classification/{name}_test.svm.gz")
    X_test, y_test = load_svmlight_file(path, n_features=X.shape[1])
    if scaled:
        scaler = MinMaxScaler((-1, 1)).fit(X.toarray())
        X, X_test = scaler.transform(X.toarray()), scaler.transform(X_test.toarray())
    model = SVC(C=C, gamma=gamma).fit(X, y)
    assert_certified(model, X, y)
    assert abs(model.score(X_test, y_test) - percent / 100) * len(y_test) <= 2.001
