import itertools
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn.feature_selection import SelectFdr, SelectKBest
from support import in_batches

from marginfit import InputError, pearson, spearman
from marginfit.core.design import ArrayDesign
from marginfit.stats.ranks import rank_columns

both = pytest.mark.parametrize("correlate", [pearson, spearman])
ORACLE = {pearson: stats.pearsonr, spearman: stats.spearmanr}


def table(n_rows=700, n_columns=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns)).cumsum(axis=1)
    X[:, 1] = X[:, 1].round()
    X[rng.random(n_rows) < 0.7, 2] = 0
    return X, rng.standard_normal(n_rows) * 8 - X[:, 0]


@both
@pytest.mark.parametrize("shape", [(12, 3), (700, 5), (200, 1500), (30_000, 12)])
def test_values_equal_scipy(correlate, shape):
    X, y = table(*shape)
    matrix, vector = correlate(X), correlate(X, y)
    for j in range(3):
        for got, partner in ((vector, y), (matrix, X[:, -1])):
            place = j if got is vector else (j, -1)
            want = ORACLE[correlate](X[:, j], partner)
            assert got.statistic[place] == pytest.approx(want.statistic, abs=1e-13)
            assert got.pvalue[place] == pytest.approx(want.pvalue, rel=1e-8, abs=1e-8)
    assert (matrix.statistic == matrix.statistic.T).all()
    assert (matrix.statistic.diagonal() == 1).all()


@both
@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        sparse.csr_array,
        sparse.csc_matrix,
        np.float32,
        pl.DataFrame,
        np.ndarray.tolist,
    ],
)
def test_storage_changes_nothing(correlate, convert):
    X, y = table()
    X = (X + np.array([0, 0, 0, 1e4, 0])).astype(np.float32).astype(float)
    X.flags.writeable = False
    for target in (None, y):
        want = correlate(X, target).statistic
        np.testing.assert_allclose(correlate(convert(X), target).statistic, want, atol=1e-12)


def hard_columns():
    rng = np.random.default_rng(1)
    close = 1 + rng.integers(3000, size=4000) * 2.0**-52
    extremes = [-np.inf, -1.7e308, -5e-324, -0.0, 0.0, 5e-324, 1e-310, 1.7e308, np.inf, np.nan]
    return np.column_stack(
        [
            np.r_[-1.0, close[1:]],
            np.r_[-1.0, 1 + rng.integers(2, size=3999) * 2.0**-52 + rng.integers(900, size=3999)],
            rng.choice(extremes, 4000),
            1.7e18 + 256.0 * rng.integers(10**6, size=4000),
            np.zeros(4000),
            rng.integers(-2, 3, size=4000),
        ]
    )


def test_ranks_of_values_that_differ_in_their_last_bits():
    X = hard_columns()
    np.testing.assert_array_equal(rank_columns(X), stats.rankdata(X, axis=0, nan_policy="omit"))


def test_sparse_ranks_are_counted_from_the_zeros():
    X = hard_columns()
    shift = stats.rankdata(X, axis=0, nan_policy="omit") - rank_columns(sparse.csr_array(X))
    np.testing.assert_array_equal(np.nanmin(shift, axis=0), np.nanmax(shift, axis=0))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_rows", [20, 200_000])
def test_timestamps_correlate_perfectly(convert, n_rows):
    k = np.arange(n_rows) % 20.0
    X = convert(np.c_[1.7e9 + k, k])
    np.testing.assert_allclose(pearson(X).statistic, 1, rtol=1e-14)
    np.testing.assert_allclose(pearson(X, 1.7e15 - k).statistic, -1, rtol=1e-14)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e200])
def test_units_do_not_matter(convert, scale):
    X, y = table()
    for target in (None, y):
        got = pearson(convert(X * [scale, 1, scale, 1, 1]), target)
        np.testing.assert_allclose(got.statistic, pearson(X, target).statistic, atol=1e-13)


@both
@pytest.mark.parametrize("value", [0.0, 0.1])
@pytest.mark.parametrize("n_rows", [8, 40_000])
def test_a_constant_column_spoils_only_itself(correlate, value, n_rows):
    X, y = table(n_rows)
    X[:, 0] = value
    result = correlate(X)
    for values in (result.statistic, result.pvalue, *result.confidence_interval()):
        assert np.isnan(values[0]).all() and np.isnan(values[:, 0]).all()
        assert np.isfinite(values[1:, 1:]).all()
    assert np.isnan(correlate(X, y).statistic).tolist() == [True] + [False] * 4
    assert "Undefined for x0" in str(result)


def test_four_rows_in_perfect_order():
    statistic, pvalue = spearman([1, 2, 3, 4], [10, 20, 30, 90])
    assert (statistic, pvalue) == pytest.approx((1, 1 / 12))


@pytest.mark.parametrize("n_rows", [10, 11, 30])
def test_a_perfect_order_is_never_impossible(n_rows):
    x = np.arange(n_rows)
    assert spearman(x, -x).pvalue == pytest.approx(2 / math.factorial(n_rows), rel=1e-12, abs=0)


@pytest.mark.parametrize("n_rows", range(2, 8))
def test_exact_pvalues_equal_a_count_of_all_orders(n_rows):
    rng = np.random.default_rng(n_rows)
    X = np.c_[rng.integers(4, size=(n_rows, 6)), rng.random(n_rows)]
    ranks = stats.rankdata(X, axis=0) - (n_rows + 1) / 2
    orders = np.array(list(itertools.permutations(range(n_rows))))
    got = spearman(X).pvalue
    for i, j in itertools.product(np.flatnonzero(ranks.any(axis=0)), repeat=2):
        products = np.abs(ranks[orders, i] @ ranks[:, j])
        assert got[i, j] == pytest.approx(np.mean(products >= products[0]))


@both
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, np.ma.masked_invalid])
def test_omit_is_pairwise(correlate, convert):
    X, y = table()
    rng = np.random.default_rng(2)
    X[:, :2][rng.random((700, 2)) < 0.3] = np.nan
    X[9:, 3], y[::7] = np.nan, np.nan
    matrix = correlate(convert(X), nan_policy="omit")
    vector = correlate(convert(X), y, nan_policy="omit")
    for i, j in itertools.product(range(5), range(6)):
        pair = np.c_[X, y][:, [i, j]]
        pair = pair[~np.isnan(pair).any(axis=1)]
        got, place = (vector, i) if j == 5 else (matrix, (i, j))
        assert got.n_rows[place] == len(pair)
        want = correlate(*pair.T)
        assert got.statistic[place] == pytest.approx(want.statistic, abs=1e-13, nan_ok=True)
        assert got.pvalue[place] == pytest.approx(want.pvalue, abs=1e-9, nan_ok=True)


@both
def test_omit_with_distant_constant_or_empty_overlaps(correlate):
    nan = np.nan
    X = np.array(
        [
            [0, 0.1, nan, 1, nan],
            [1e15 + 1, 7.3, 1, nan, nan],
            [1e15 + 2, 7.3, 2, nan, nan],
            [1e15 + 3, 7.3, 3, nan, nan],
        ]
    )
    result = correlate(X, nan_policy="omit")
    np.testing.assert_allclose(result.statistic[2], [1, nan, 1, nan, nan])
    assert result.n_rows[2].tolist() == [3, 3, 3, 0, 0]
    assert np.isnan(result.pvalue[2, 3:]).all()


def test_batches_and_weights_equal_repeated_rows():
    X, y = table()
    weight = np.random.default_rng(3).integers(3, size=len(y))
    X += 1e9
    repeated = X.repeat(weight, axis=0)
    for target, partner in ((y, y.repeat(weight)), (np.empty((len(y), 0)), None)):
        for stored in (X, sparse.csr_array(X)):
            got = pearson(in_batches(stored, target, weight.astype(float)))
            want = pearson(repeated, partner).statistic
            np.testing.assert_allclose(got.statistic, want, atol=1e-13)
            assert (got.n_rows == np.count_nonzero(weight)).all()


def test_confidence_intervals():
    X, y = table(40)
    want = stats.pearsonr(X, y[:, None]).confidence_interval(0.9)
    np.testing.assert_allclose(pearson(X, y).confidence_interval(0.9), want)
    r = stats.spearmanr(X[:, 0], y).statistic
    half = stats.norm.ppf(0.975) * np.sqrt((1 + r**2 / 2) / 37)
    want = np.tanh(np.arctanh(r) + np.array([-half, half]))
    np.testing.assert_allclose(spearman(X[:, 0], y).confidence_interval(), want)
    assert pearson([1, 2, 4], [3, 1, 2]).confidence_interval() == (-1, 1)


@both
def test_selectors_keep_a_strong_negative_correlation(correlate):
    X = np.random.default_rng(4).standard_normal((300, 4))
    y = X[:, 1] - 3 * X[:, 3]
    assert SelectKBest(correlate, k=1).fit(X, y).get_support(indices=True).tolist() == [3]
    selector = SelectFdr(lambda X, y: correlate(X, y).scores, alpha=1e-3).fit(X, y)
    assert selector.get_support(indices=True).tolist() == [1, 3]
    assert np.asarray(correlate(np.column_stack([X, y])))[3, 4] < -0.9


@both
def test_a_wide_table_needs_no_matrix_against_y_and_is_refused_without(correlate):
    X = sparse.random_array((50, 2_000_000), density=1e-5, rng=0, format="csr")
    assert correlate(X, np.arange(50.0)).statistic.shape == (2_000_000,)
    with pytest.raises(MemoryError, match="2,000,000 columns"):
        correlate(X)


@both
def test_bad_input_is_named(correlate):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": [1, np.nan, 2]})
    for arguments, message in [
        ((frame,), r"'b'.*NaN in row 1.*omit"),
        ((frame, [1, 2, 3]), "'b'.*NaN in row 1"),
        ((frame[["a"]], frame.b), "y contains NaN"),
        ((frame.assign(b=list("xyz")),), r"\['b'\] hold text"),
        ((frame.a,), "single column"),
        ((frame[:1],), "at least 2 rows"),
        ((frame, [1, 2]), "inconsistent"),
    ]:
        with pytest.raises(InputError, match=message):
            correlate(*arguments)
    with pytest.raises(InputError, match="nan_policy"):
        correlate(frame, nan_policy="drop")


def test_infinity_is_an_error_for_pearson_and_a_rank_for_spearman():
    X = np.array([[np.nan, 1], [1, 2], [2, 3], [3, np.inf]])
    with pytest.raises(InputError, match=r"'x1'.*infinity in row 3"):
        pearson(X, nan_policy="omit")
    assert spearman(X, nan_policy="omit").statistic[0, 1] == 1


def test_spearman_refuses_what_it_cannot_rank():
    X, y = table()
    with pytest.raises(InputError, match="in memory"):
        spearman(in_batches(X, y))
    with pytest.raises(InputError, match="weights"):
        spearman(ArrayDesign(X, y, np.ones(len(y))))


@pytest.mark.parametrize("n_columns", [3, 30])
def test_names_are_shown_as_text(n_columns):
    X, y = table(50, n_columns)
    X[:, 0], X[:, 1] = y, -y
    names = ["<script>", "\x1b[2J", *map(str, range(n_columns - 2))]
    frame = pd.DataFrame(X, columns=names)
    assert pearson(frame).strongest_pairs(1) == [(*names[:2], pytest.approx(-1))]
    for result in (pearson(frame), pickle.loads(pickle.dumps(spearman(frame, y)))):
        assert result.names == names
        assert "<script>" in str(result) and "\x1b" not in str(result)
        assert "&lt;script&gt;" in result._repr_html_() and "<script>" not in result._repr_html_()


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_an_outlying_first_row_costs_no_digits(convert):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((50_000, 2)), rng.standard_normal(50_000)
    X[0, 0] = 1e9
    expected = [np.corrcoef(column, y)[0, 1] for column in X.T]
    np.testing.assert_allclose(pearson(convert(X), y).statistic, expected, rtol=1e-10)
