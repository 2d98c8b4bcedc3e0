"""Tiles and products against the kernels' definitions, in every layout of the rows."""

import numpy as np
import pytest
from kernel_svm.oracles import dense, kernel_matrix
from scipy import sparse

from marginfit.core.design import ArrayDesign
from marginfit.core.kernel import Kernel, scale_gamma


def rows_of(layout, n_rows, seed):
    rng = np.random.default_rng(seed)
    if layout in ("narrow", "wide"):
        return rng.standard_normal((n_rows, 3 if layout == "narrow" else 90))
    if layout == "fortran32":
        return np.asfortranarray(rng.standard_normal((n_rows, 40)), np.float32)
    if layout == "long csr":
        return sparse.random_array((n_rows, 400), density=0.2, format="csr", rng=seed)
    X = rng.standard_normal((n_rows, 70)) * (rng.random((n_rows, 70)) < 0.1)
    X[:, 5] = rng.standard_normal(n_rows)
    if layout == "csr":
        return sparse.csr_array(X)
    return X + np.linspace(0, 0.5, 70) if layout == "mostly constant" else X


LAYOUTS = ["narrow", "wide", "fortran32", "mostly zero", "mostly constant", "csr", "long csr"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid", "laplacian"])
def test_values_follow_the_definition(name, layout):
    A, B = rows_of(layout, 23, 0), rows_of(layout, 601, 1)
    kernel, coef = Kernel(name, 0.03, 3, 0.4), np.sin(np.arange(601.0))
    expected = kernel_matrix(name, A, B, 0.03, 3, 0.4)
    basis = kernel.against(B)
    for query in (A, dense(A), sparse.csr_array(A)):
        np.testing.assert_allclose(basis.tile(query), expected, rtol=1e-13, atol=1e-13)
    for rows in (slice(None), slice(4, 5)):
        np.testing.assert_allclose(basis.product(A[rows], coef), expected[rows] @ coef, atol=1e-11)

    gram, rows = kernel.gram(B), np.random.default_rng(2).permutation(601)
    whole = kernel_matrix(name, B, B, 0.03, 3, 0.4)[np.ix_(rows, rows)]
    np.testing.assert_allclose(gram.square(rows)[:, :601], whole, rtol=1e-13, atol=1e-13)
    np.testing.assert_allclose(gram.square(rows, np.float32)[:, :601], whole, 1e-5, 1e-5)
    np.testing.assert_allclose(
        gram.leading_product(rows, coef[:550]), whole[:, :550] @ coef[:550], atol=1e-11
    )


def test_exponential_is_accurate_over_its_whole_range():
    x = np.linspace(0, 500, 20_001)[:, None]
    values = Kernel("laplacian", 1.0).against(np.zeros((1, 1))).tile(x)
    assert (np.abs(values / np.exp(-x) - 1) <= 3e-16 * (2 + x)).all()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_columns", [2, 60])
def test_distances_survive_timestamps(container, n_columns):
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((300, n_columns)) < 0.05)
    X[:, 0] = (1.7e9 + 1e5 * rng.integers(3, size=300) + rng.random(300)) * (rng.random(300) < 0.4)
    values = Kernel("rbf", 1.0).against(container(X)).tile(container(X))
    np.testing.assert_allclose(values, kernel_matrix("rbf", X, X, 1.0), atol=1e-6)


def test_a_billion_sparse_columns_cost_nothing():
    X = sparse.random_array((60, 40), density=0.2, rng=0).toarray()
    X[:30, 7] = 0
    small = sparse.csr_array(X)
    parts = small.data, small.indices.astype(np.int64) * 10**8, small.indptr.astype(np.int64)
    huge = sparse.csr_array(parts, shape=(60, 4 * 10**9))
    values = Kernel("rbf", 0.5).against(huge[:30]).tile(huge[30:])
    np.testing.assert_allclose(values, kernel_matrix("rbf", small[30:], small[:30], 0.5), 1e-13)


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_scale_gamma_counts_weights_as_repeats(container):
    X, repeats = rows_of("mostly zero", 3000, 0), np.arange(3000) % 3
    expected = 1 / (70 * np.repeat(X, repeats, axis=0).var())
    assert scale_gamma(ArrayDesign(container(X), None, 1.0 * repeats)) == pytest.approx(expected)
    assert scale_gamma(ArrayDesign(container(X))) == pytest.approx(1 / (70 * X.var()))
    assert scale_gamma(ArrayDesign(container(X + 1e8))) == pytest.approx(1 / (70 * X.var()))
