"""The interface of the single fits and the path functions."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from lasso_oracle import Oracle, correlated
from scipy import sparse
from sklearn import linear_model
from sklearn.utils.estimator_checks import check_estimator
from support import in_batches

from marginfit import ElasticNet, ElasticNetCV, InputError, Lasso, LassoCV, enet_path, lasso_path
from marginfit.solvers.lasso.active_set import ROUNDS, ActiveSet, Stopping
from marginfit.solvers.lasso.penalty import Penalty

both_shapes = pytest.mark.parametrize("shape", [(90, 12), (30, 150)], ids=["tall", "wide"])


def assert_same_model(model, other, atol=1e-9):
    np.testing.assert_allclose(model.coef_, other.coef_, atol=atol)
    np.testing.assert_allclose(model.intercept_, other.intercept_, atol=atol)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [Lasso(), ElasticNet(), LassoCV(), ElasticNetCV()], ids=repr)
def test_scikit_learn_checks(estimator):
    check_estimator(estimator)


@both_shapes
@pytest.mark.parametrize("targets", [None, 1, 3])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"positive": True}])
def test_agrees_with_scikit_learn(shape, targets, options):
    X, y = correlated(*shape)
    y = y if targets is None else y[:, None] * np.arange(1, targets + 1) + X[:, :targets] + 2
    ours = ElasticNet(0.1, **options).fit(X, y)
    theirs = linear_model.ElasticNet(0.1, tol=1e-13, max_iter=10**5, **options).fit(X, y)
    assert_same_model(ours, theirs, 1e-4)
    for name in ("coef_", "intercept_", "dual_gap_", "n_iter_", "sparse_coef_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
    assert ours.predict(X).shape == theirs.predict(X).shape


@both_shapes
@pytest.mark.parametrize("positive", [False, True])
def test_path_agrees_with_scikit_learn(shape, positive):
    X, y = correlated(*shape)
    ours = lasso_path(X, y, eps=0.05, positive=positive, return_n_iter=True)
    theirs = linear_model.lasso_path(
        X, y, alphas=ours[0], positive=positive, tol=1e-12, max_iter=10**5
    )
    top = (X.T @ y if positive else np.abs(X.T @ y)).max() / len(y)
    np.testing.assert_allclose(ours[0], np.geomspace(top, top / 20, 100))
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-6)
    assert len(ours[2]) == len(ours[3]) == 100


@both_shapes
def test_given_alphas_are_sorted_and_may_repeat_or_be_zero(shape):
    X, y = correlated(*shape)
    alphas, coefs, _ = lasso_path(X, y, alphas=[0.1, 0, 50, 0.1], coef_init=np.ones(shape[1]))
    assert alphas.tolist() == [50, 0.1, 0.1, 0] and not coefs[:, 0].any()
    np.testing.assert_allclose(coefs[:, 1], Lasso(0.1, fit_intercept=False).fit(X, y).coef_)
    np.testing.assert_allclose(X.T @ (y - X @ coefs[:, 3]), 0, atol=1e-9)


@both_shapes
def test_grid_starts_where_the_first_penalised_column_enters(shape):
    X, y = correlated(*shape)
    factor = np.r_[0, 0, np.full(shape[1] - 2, 2.0)]
    _, coefs, _ = enet_path(X, y, alphas=2, eps=0.9999, penalty_factor=factor, standardize=True)
    assert np.count_nonzero(coefs, axis=0).tolist() == [2, 3]


@both_shapes
@pytest.mark.parametrize("standardize", [False, True])
def test_weights_are_repeated_rows(shape, standardize):
    X, y = correlated(*shape)
    counts = np.resize([0, 1, 3], len(y))
    weighted = Lasso(0.05, standardize=standardize).fit(X, y, counts)
    repeated = Lasso(0.05, standardize=standardize).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_same_model(weighted, repeated)


@pytest.mark.parametrize("shape", [(90, 12), (30, 1100)], ids=["tall", "wide"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"relax": True}, {"l1_ratio": 0}])
def test_batches_are_one_array(shape, form, options):
    X, y = correlated(*shape)
    y, weight = np.column_stack([y, X[:, 0]]), np.resize([1, 0.5, 2], len(y))
    options = {"alpha": 0.3, "l1_ratio": 0.9} | options
    batched = ElasticNet(**options).fit(in_batches(form(X), y, weight))
    assert_same_model(batched, ElasticNet(**options).fit(X, y, weight), 1e-7)


@both_shapes
def test_sparse_indices_of_64_bits_and_strided_read_only_input(shape):
    X, y = correlated(*shape)
    expected = Lasso(0.05).fit(X, y)
    wide_indices = sparse.csc_array(X)
    wide_indices.indices = wide_indices.indices.astype(np.int64)
    wide_indices.indptr = wide_indices.indptr.astype(np.int64)
    strided = X.repeat(2, axis=1)[:, ::2]
    strided.flags.writeable = y.flags.writeable = False
    assert_same_model(Lasso(0.05).fit(wide_indices, y), expected)
    assert_same_model(Lasso(0.05).fit(strided, y), expected)


@both_shapes
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_standardize_equals_scaling_by_hand_and_skips_constant_columns(shape, form):
    X, y = correlated(*shape)
    X *= np.geomspace(1e-6, 1e6, shape[1])
    scale = X.std(axis=0)
    by_hand = ElasticNet(0.05).fit(X / scale, y)
    model = ElasticNet(0.05, standardize=True).fit(form(np.c_[X, np.full(len(y), 0.1)]), y)
    np.testing.assert_allclose(model.coef_[:-1] * scale, by_hand.coef_, atol=1e-9)
    assert model.coef_[-1] == 0


@both_shapes
def test_infinite_factor_leaves_a_column_out(shape):
    X, y = correlated(*shape)
    best = np.abs(Lasso(0.05).fit(X, y).coef_).argmax()
    model = Lasso(0.05, penalty_factor=np.where(np.arange(shape[1]) == best, np.inf, 1)).fit(X, y)
    expected = Lasso(0.05).fit(np.delete(X, best, 1), y).coef_
    np.testing.assert_allclose(model.coef_, np.insert(expected, best, 0), atol=1e-10)


@both_shapes
@pytest.mark.parametrize("upper", [np.inf, 0.4])
def test_relax_refits_the_chosen_columns(shape, upper):
    X, y = correlated(*shape)
    chosen = Lasso(0.2, upper=upper).fit(X, y).coef_ != 0
    oracle = Oracle(X[:, chosen], y, upper=upper)
    model = Lasso(0.2, upper=upper, relax=True).fit(X, y)
    path = lasso_path(X, y, alphas=[1, 0.2], upper=upper, relax=True, fit_intercept=True)[1]
    for coef in (model.coef_, path[:, 1]):
        np.testing.assert_allclose(coef[chosen], oracle.by_cvxpy(0), atol=1e-6)
        assert not coef[~chosen].any()
    assert model.certificate_.objective == pytest.approx(oracle.objective(0, model.coef_[chosen]))


@both_shapes
def test_warm_start_gives_the_same_answer_sooner(shape):
    X, y = correlated(*shape, 0.95)
    model = Lasso(0.01, warm_start=True).fit(X, y)
    assert model.n_iter_ > 1 and model.fit(X, y).n_iter_ == 1
    model.set_params(alpha=0.05, positive=True).fit(X, y)
    assert_same_model(model, Lasso(0.05, positive=True).fit(X, y))
    with pytest.raises(InputError, match="With warm_start, coef_ has shape"):
        model.fit(X[:, 1:], y)


@both_shapes
def test_nothing_to_fit(shape):
    X, y = correlated(*shape)
    for rows, target in ((X, np.full(len(y), 0.3)), (0 * X, y), (X[:1], y[:1])):
        model = Lasso(1e-3).fit(rows, target)
        assert not model.coef_.any() and model.intercept_ == pytest.approx(target.mean())
        assert not lasso_path(rows, target, fit_intercept=True, relax=True)[1].any()


def test_concurrent_fits_are_identical():
    X, y = correlated(100, 4000)
    with ThreadPoolExecutor(3) as pool:
        paths = list(pool.map(lambda _: lasso_path(X, y, eps=0.1)[1], range(4)))
    assert all(np.array_equal(path, paths[0]) for path in paths)


@both_shapes
@pytest.mark.parametrize("estimator", [Lasso(), LassoCV()], ids=repr)
def test_bad_values_are_named(shape, estimator):
    X, y = correlated(*shape)
    frame = pd.DataFrame(X).add_prefix("c")
    for value, message in ((np.nan, "'c3', contains NaN in row 5"), (1e200, "'c3' is so large")):
        frame.iloc[5, 3] = value
        with pytest.raises(InputError, match=message):
            estimator.fit(frame, y)
    with pytest.raises(InputError, match="y contains infinity in row 0"):
        estimator.fit(sparse.csr_array(X), np.r_[np.inf, y[1:]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "'alpha' parameter must be a number at least 0"),
        ({"l1_ratio": 1.5}, "at most 1"),
        ({"penalty_factor": [1, 2]}, r"shape \(2,\), but X has 3 columns"),
        ({"penalty_factor": [1, np.nan, 1]}, "at least 0. Got nan for column 1"),
        ({"lower": 0.5}, "'lower' parameter must be at most 0"),
        ({"upper": "high"}, "'upper' parameter must hold numbers"),
        ({"max_iter": 0}, "'max_iter'"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        ElasticNet(**options).fit(*correlated(10, 3))


@pytest.mark.parametrize("shape", [(40, 5), (20, 150)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_coefficients_that_overflow_end_in_an_error(shape):
    X, y = correlated(*shape)
    with pytest.raises(InputError, match="overflow"):
        lasso_path(X * 1e-157, y * 1e152)


@pytest.mark.filterwarnings("ignore")
def test_a_target_whose_squares_underflow_ends():
    X, y = correlated(40, 5)
    assert np.isfinite(ElasticNet(1e-11).fit(X * 1e150, y * 1e-161).coef_).all()


def test_the_active_set_ends_on_a_matrix_of_nan():
    terms = Penalty(1.0).terms(np.ones(3), np.ones(3))
    gram = np.where(np.eye(3) > 0, 1.0, np.nan)
    _, records = ActiveSet(gram, np.ones(3), terms, 5.0).solve(np.ones(1) / 9, Stopping(0.0, 2**53))
    assert records[0, ROUNDS] < 100
