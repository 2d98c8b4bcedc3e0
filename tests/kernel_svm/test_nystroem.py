"""Kernel machines on landmarks, in memory and in batches."""

import numpy as np
import pytest
from kernel_svm.oracles import curved, kernel_matrix
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from support import in_batches

from marginfit import SVC, SVR, InputError


def raw_scores(model, X):
    if isinstance(model, SVR):
        return model.predict(X)
    return model.set_params(decision_function_shape="ovo").decision_function(X)


@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_with_every_row_as_a_landmark_it_is_exact(n_classes):
    X, y = curved(80, n_classes=n_classes)
    kind = SVR if n_classes is None else SVC
    exact, mapped = kind(tol=1e-9).fit(X, y), kind(tol=1e-9, n_components=500).fit(X, y)
    assert mapped.certificate_.objective == pytest.approx(exact.certificate_.objective, 1e-7)
    np.testing.assert_allclose(raw_scores(mapped, X), raw_scores(exact, X), atol=1e-3)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_batches_give_the_model_of_one_array(n_classes, container):
    X, y = curved(400, n_classes=n_classes)
    X, weight = container(X), np.arange(400) % 3 * 1.0
    chosen = {"n_components": 30, "tol": 1e-8, "random_state": 1}
    chosen |= {} if n_classes is None else {"class_weight": {0: 2.0}}
    kind = SVR if n_classes is None else SVC
    whole, streamed = kind(**chosen).fit(X, y, weight), kind(**chosen).fit(in_batches(X, y, weight))
    np.testing.assert_array_equal(streamed.support_, whole.support_)
    assert len(whole.support_) == 30 and weight[whole.support_].all()
    np.testing.assert_allclose(raw_scores(streamed, X), raw_scores(whole, X), atol=1e-3)


def test_scores_are_sums_over_the_landmarks():
    X, y = curved(3000, n_classes=3)
    model = SVC(n_components=100).fit(X, y)
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    K = kernel_matrix("rbf", X, model.support_vectors_, model.gamma_)
    np.testing.assert_allclose(
        raw_scores(model, X), K @ model.dual_coef_.T + model.intercept_, atol=1e-9
    )
    assert model.score(X, y) > SVC().fit(X, y).score(X, y) - 0.02


def test_a_stream_is_never_approximated_unasked():
    stream = in_batches(*curved(50))
    with pytest.raises(InputError, match="Set n_components"):
        SVC().fit(stream)
    with pytest.raises(InputError, match="probability=True needs the rows in memory"):
        SVC(n_components=5, probability=True).fit(stream)


def test_a_precomputed_kernel_has_the_same_map():
    X = np.random.default_rng(0).standard_normal((200, 3))
    y, gram = np.digitize(X[:, 0] * X[:, 1], [-0.3, 0.3]), rbf_kernel(X, gamma=0.4)
    settings = {"n_components": 40, "tol": 1e-10, "decision_function_shape": "ovo"}
    given = SVC(kernel="precomputed", **settings).fit(gram, y).decision_function(gram)
    computed = SVC(gamma=0.4, **settings).fit(X, y).decision_function(X)
    np.testing.assert_allclose(given, computed, atol=1e-4)


def test_an_indefinite_map_is_not_certified():
    X = np.random.default_rng(0).standard_normal((200, 3))
    with pytest.warns(ConvergenceWarning, match="indefinite"):
        model = SVC(kernel="sigmoid", n_components=40).fit(X, X[:, 0] > 0)
    assert model.score(X, X[:, 0] > 0) > 0.95
