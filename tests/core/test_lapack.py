import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import lapack as scipys

from marginfit.core import lapack, threads


@pytest.fixture(params=[5, 230])
def gram(request, monkeypatch):
    monkeypatch.setattr(threads, "_BRIEF_FLOPS", 0)
    rows = np.random.default_rng(0).standard_normal((2 * request.param, request.param))
    return rows.T @ rows


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("lower", [False, True])
def test_cholesky_and_its_inverse_are_scipys(gram, lower):
    before = gram.copy()
    factor, status = lapack.dpotrf(gram.T, lower)
    assert_same((factor, status), scipys.dpotrf(gram, lower))
    assert_same(lapack.dpotri(factor, lower), scipys.dpotri(factor, lower))
    assert_array_equal(gram, before)
    assert np.shares_memory(lapack.dpotrf(gram.T, lower, overwrite_a=True)[0], gram)
    assert lapack.dpotrf(-before, lower)[1] == 1


def test_triangular_inverse_and_pivoted_cholesky_are_scipys(gram):
    assert_same(lapack.dtrtri(np.triu(gram)), scipys.dtrtri(np.triu(gram)))
    gram[-1], gram[:, -1] = 0, 0
    assert_same(lapack.dpstrf(gram, 1e-9), scipys.dpstrf(gram, tol=1e-9))


def test_spectra_rebuild_the_matrix(gram):
    values, vectors = lapack.eigh(gram)
    assert_allclose(vectors * values @ vectors.T, gram, atol=1e-9)
    left, values, right = lapack.svd(gram[:3])
    assert_allclose(left * values @ right, gram[:3], atol=1e-9)
    assert_allclose(lapack.singular_values(gram[:3]), values)
