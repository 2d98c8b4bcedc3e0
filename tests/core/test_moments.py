from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import KFold, ShuffleSplit
from support import in_batches

from marginfit.core.column_view import ColumnView, Indicator
from marginfit.core.design import ArrayDesign, Block
from marginfit.core.errors import InputError
from marginfit.core.folds import InterleavedFolds, split_moments
from marginfit.core.moments import block_moments, moments_of
from marginfit.core.products import highest_columns, linear_predictions


def scatter(Z, weight):
    return np.cov(Z.T, aweights=weight, bias=True) * weight.sum()


@pytest.mark.parametrize("precision", ["working", "adaptive", "double-double"])
@pytest.mark.parametrize("n_columns", [1, 2, 3, 6, 11, 14, 23, 41])
def test_every_panel_count_gives_the_covariance(n_columns, precision):
    rng = np.random.default_rng(n_columns)
    Z, weight = rng.standard_normal((20_001, n_columns + 1)) + 100, rng.random(20_001)
    X, y = Z[:, :-1].copy(), Z[:, -1].copy()
    for design in (ArrayDesign(X, y, weight), in_batches(X, y, weight)):
        moments = moments_of(design, precision)
        assert_allclose(moments.mean, np.average(Z, 0, weight), rtol=1e-13)
        assert_allclose(moments.second_moments(), scatter(Z, weight), atol=1e-9)
        assert_allclose(moments.second_moments(centred=False), Z.T * weight @ Z, rtol=1e-13)


@pytest.mark.parametrize("density", [1.0, 0.05])
def test_precise_moments_have_twenty_eight_digits(density):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((700, 12)) * (rng.random((700, 12)) < density)
    X[:, 0] = 1.7e9 + rng.random(700)
    y = rng.random(700)
    rows = X if density == 1 else sparse.csr_array(X)
    found = moments_of(in_batches(rows, y), "double-double").precise_second_moments()
    exact = np.vectorize(Fraction, otypes=[object])
    centred = exact(X[:, :3]) - exact(X[:, :3]).sum(axis=0) / 700
    errors = (exact(found[:, :3, :3]).sum(axis=0) - centred.T @ centred).astype(float)
    norms = np.sqrt(found[0].diagonal()[:3])
    assert np.abs(errors / np.outer(norms, norms)).max() < 1e-28


@pytest.mark.parametrize(
    "cv",
    [
        3,
        KFold(4, shuffle=True, random_state=0),
        InterleavedFolds(3),
        ShuffleSplit(2, random_state=0),
    ],
)
def test_split_moments_are_those_of_the_rows(cv):
    rng = np.random.default_rng(0)
    X, y, weight = rng.standard_normal((101, 3)), rng.standard_normal(101), rng.random(101)
    total, splits = split_moments(in_batches(X, y, weight), cv)
    Z, coef = np.column_stack((X, y)), rng.standard_normal((2, 3))
    assert_allclose(total.second_moments(), scatter(Z, weight))
    indices = (KFold(cv) if isinstance(cv, int) else cv).split(X)
    for split, (train, test) in zip(splits, indices, strict=True):
        assert_allclose(split.train.second_moments(), scatter(Z[train], weight[train]))
        residuals = y[test] - coef @ X[test].T - 0.5
        assert_allclose(split.test.residual_sums(coef, 0.5), residuals**2 @ weight[test])


def test_a_fold_without_weight_is_refused():
    with pytest.raises(InputError, match="Split 0 has no rows of positive weight"):
        split_moments(ArrayDesign(np.eye(4), np.ones(4), np.array([0.0, 0, 1, 1])), 2)


@pytest.mark.parametrize("n_outputs", [1, 2, 5])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_predictions_accumulate_in_float64(convert, dtype, n_outputs):
    rng = np.random.default_rng(0)
    X, coef = rng.integers(2000, 2026, (30_000, 19)), rng.standard_normal((n_outputs, 19))
    found = linear_predictions(convert(X.astype(dtype)), coef, np.arange(n_outputs))
    assert_allclose(found, X @ coef.T + np.arange(n_outputs), atol=1e-10)


@pytest.mark.parametrize("n_columns", [2, 7, 40])
def test_the_first_of_equal_scores_wins(n_columns):
    scores = np.random.default_rng(0).integers(-3, 3, (2000, n_columns)).astype(float)
    assert (highest_columns(scores) == scores.argmax(axis=1)).all()


@pytest.mark.parametrize("precision", ["working", "double-double"])
def test_a_view_of_separate_columns_has_the_moments_of_their_array(precision):
    rng = np.random.default_rng(0)
    singles = [*rng.standard_normal((9, 5000), np.float32)]
    codes, doubles = rng.integers(-1, 3, 5000), rng.standard_normal((5000, 3)) + 50
    view = ColumnView([*singles, codes, Indicator(codes, 2), *doubles.T])
    X, rows = np.column_stack([*singles, codes, codes == 2, doubles]), slice(7, None, 2)
    found = block_moments(Block(view[rows], np.empty((2497, 0)), None, 0), precision)
    assert_allclose(found.second_moments(), scatter(X[rows], np.ones(2497)), atol=1e-9)
    assert (view.extremes == [X[rows].min(axis=0), X[rows].max(axis=0)]).all()
    assert (view.toarray() == X).all()
    with pytest.raises(IndexError):
        view[np.array([5000])]
