"""A long Nyström map is made in pieces."""

import numpy as np
import pytest
from scipy import sparse

import marginfit as mf
from marginfit.core import nystroem


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, sparse.csc_array])
def test_pieces_give_the_same_model(store, monkeypatch):
    X = np.random.default_rng(0).standard_normal((300, 4))
    model, y = mf.SVR(n_components=20, tol=1e-9), np.sin(X[:, 0])
    whole = model.fit(store(X), y).predict(X)
    monkeypatch.setattr(nystroem, "_PIECE_VALUES", 700)
    np.testing.assert_allclose(model.fit(store(X), y).predict(X), whole, atol=1e-6)
