"""Rows gathered a tray at a time give the same steps as rows laid out once."""

import numpy as np
import pytest
from scipy import sparse

from marginfit import SGDClassifier
from marginfit.solvers.descent import feed, walk

rng = np.random.default_rng(0)
# Empty rows, full columns and a few long rows, which overflow a tray's first room.
presence = np.where(rng.random((400, 1)) < 0.03, 1.0, 0.15) * (rng.random((400, 1)) < 0.9)
X = rng.standard_normal((400, 21)) * (rng.random((400, 21)) < presence)
X[presence[:, 0] > 0, :2] += 3
labels = np.digitize(X @ rng.standard_normal(21), [-1, 1])
weight = rng.integers(3, size=400).astype(float)
collinear = np.c_[X[:, :5] + 50 * X[:, :1], X[:, :1]]


@pytest.mark.parametrize("rows", [X, sparse.csr_array(X), collinear, sparse.csr_array(collinear)])
@pytest.mark.parametrize("batch_size", [1, 7, 150])
@pytest.mark.parametrize(
    "settings", [{}, {"penalty": "l1"}, {"learning_rate": "invscaling", "average": True}]
)
def test_trays_and_threads_change_nothing(monkeypatch, rows, batch_size, settings):
    model = SGDClassifier(batch_size=batch_size, max_iter=2, tol=None, random_state=0, **settings)
    at_once = model.fit(rows, labels, sample_weight=weight).coef_
    monkeypatch.setattr(feed, "_CACHED_VALUES", 0)
    monkeypatch.setattr(feed, "_TRAY_VALUES", 250)
    monkeypatch.setattr(walk, "_THREAD_VALUES", 0)
    in_trays = model.fit(rows, labels, sample_weight=weight).coef_
    np.testing.assert_allclose(in_trays, at_once, rtol=1e-9, atol=1e-12)
    assert at_once.any()


def test_a_path_is_recorded_step_by_step_from_trays(monkeypatch):
    model = SGDClassifier(record_path=True, max_iter=1, tol=None, random_state=0)
    at_once = model.fit(X, labels).history_.coef
    monkeypatch.setattr(feed, "_CACHED_VALUES", 0)
    np.testing.assert_allclose(model.fit(X, labels).history_.coef, at_once, atol=1e-12)
    assert len(at_once) == 401


def test_sparse_coefficients_predict_and_learn_alike():
    settings = {"penalty": "l1", "alpha": 0.05, "random_state": 0}
    dense, thin = (SGDClassifier(**settings).fit(X, labels) for _ in range(2))
    assert thin.sparsify().coef_.nnz == np.count_nonzero(dense.coef_) < dense.coef_.size
    for rows in (X, sparse.csr_array(X)):
        np.testing.assert_allclose(thin.decision_function(rows), dense.decision_function(X))
    np.testing.assert_array_equal(thin.densify().coef_, dense.coef_)
    thin.sparsify().partial_fit(X, labels)
    np.testing.assert_array_equal(thin.coef_, dense.partial_fit(X, labels).coef_)
