"""What every estimator promises, checked from one table."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import in_batches

import marginfit as mf

pytestmark = pytest.mark.filterwarnings("ignore::marginfit.DependentColumnsWarning")

TIGHT = 1e-12
# Hyperparameters are fixed, so the answer is a function of the data alone.
EXACT = [
    mf.LinearRegression(),
    mf.Ridge(),
    mf.Ridge(positive=True),
    mf.PolynomialRegression(),
    mf.PolynomialRegression(estimator=mf.Ridge()),
    mf.Lasso(0.01, tol=TIGHT),
    mf.ElasticNet(0.01, tol=TIGHT),
    mf.LinearSVC(tol=TIGHT),
    mf.LinearSVC(loss="hinge", tol=TIGHT),
    mf.LinearSVR(tol=TIGHT),
    mf.SVC(tol=TIGHT),
    mf.SVR(tol=TIGHT),
]
TUNED = [
    mf.RidgeCV(),
    mf.PolynomialRegressionCV(2, cv=3),
    mf.LassoCV(alphas=8, cv=3, tol=TIGHT),
    mf.ElasticNetCV(alphas=8, cv=3, tol=TIGHT),
    mf.LinearSVCCV(Cs=[0.1, 1], cv=3, tol=TIGHT),
    mf.LinearSVRCV(Cs=[0.1, 1], cv=3, tol=TIGHT),
    mf.SVCCV(Cs=[1, 3], gammas=1, cv=3, tol=TIGHT),
    mf.SVRCV(Cs=[1, 3], gammas=1, cv=3, tol=TIGHT),
]
STOCHASTIC = [mf.SGDRegressor(random_state=0), mf.SGDClassifier(random_state=0)]
EVERY = EXACT + TUNED + STOCHASTIC
KERNEL_MACHINES = (mf.SVC, mf.SVR)

seeds = given(seed=st.integers(0, 2**16))
quickly = settings(max_examples=8, derandomize=True, deadline=None, database=None)


def each(estimators):
    return pytest.mark.parametrize("estimator", estimators, ids=repr)


def expected_failures(estimator):
    if not isinstance(estimator, mf.SGDRegressor | mf.SGDClassifier):
        return {}
    reason = "One step of twice the weight is not two steps."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


def test_the_table_holds_every_estimator():
    exported = (getattr(mf, name) for name in mf.__all__)
    classes = {
        each for each in exported if isinstance(each, type) and issubclass(each, BaseEstimator)
    }
    assert classes == set(map(type, EVERY))


@parametrize_with_checks(
    list({type(each): each for each in reversed(EVERY)}.values()),
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def problem(estimator, seed, n_rows=60):
    rng = np.random.default_rng(seed)
    X = rng.integers(-64, 64, (n_rows, 4)) / 32 * (rng.random((n_rows, 4)) < 0.7)
    y = X @ rng.standard_normal(4) + rng.standard_normal(n_rows)
    if is_classifier(estimator):
        y = np.digitize(y, np.quantile(y, [0.3, 0.6][: 1 + seed % 2]))
    return X, y, rng


def fitted(estimator, X, y=None, weight=None, **changes):
    model = clone(estimator)
    if isinstance(model, KERNEL_MACHINES):
        changes.setdefault("gamma", 0.3)
    return model.set_params(**changes).fit(X, y, sample_weight=weight)


def assert_same_model(first, second, X, X_second=None):
    """The objectives agree within the certificates, and the scores as far as that implies."""
    assert second.certificate_.objective == pytest.approx(first.certificate_.objective, rel=1e-9)
    method = "decision_function" if is_classifier(first) else "predict"
    scores = getattr(first, method)(X), getattr(second, method)(X if X_second is None else X_second)
    assert_allclose(*scores, atol=1e-4)


@each(EXACT)
@quickly
@seeds
def test_shifting_columns_moves_only_the_intercept(estimator, seed):
    X, y, rng = problem(estimator, seed)
    shifted = X + rng.choice([0, 2000, -1e5, 1e7], 4)
    assert_same_model(fitted(estimator, X, y), fitted(estimator, shifted, y), X, shifted)


@each(EXACT)
@quickly
@seeds
def test_the_order_of_rows_does_not_matter(estimator, seed):
    X, y, rng = problem(estimator, seed)
    order = rng.permutation(len(y))
    assert_same_model(fitted(estimator, X, y), fitted(estimator, X[order], y[order]), X)


@each(EXACT + TUNED)
@quickly
@seeds
def test_sparse_and_float32_equal_dense(estimator, seed):
    X, y, rng = problem(estimator, seed)
    stored = (sparse.csr_array, sparse.csc_matrix)[seed % 2](X)
    width = rng.choice([np.int32, np.int64])
    stored.indices, stored.indptr = stored.indices.astype(width), stored.indptr.astype(width)
    dense = fitted(estimator, X, y)
    assert_same_model(dense, fitted(estimator, stored, y), X, stored)
    assert_same_model(dense, fitted(estimator, np.asfortranarray(X, np.float32), y), X)


@each(EXACT)
@quickly
@seeds
def test_integer_weights_equal_repeated_rows(estimator, seed):
    X, y, rng = problem(estimator, seed)
    counts = rng.integers(0, 4, len(y))
    repeated = fitted(estimator, X.repeat(counts, axis=0), y.repeat(counts))
    assert_same_model(repeated, fitted(estimator, X, y, counts), X)


@each([each for each in EXACT if not isinstance(each, KERNEL_MACHINES)])
@quickly
@seeds
def test_batches_equal_one_array(estimator, seed):
    X, y, rng = problem(estimator, seed)
    weight = rng.random(len(y))
    batches = in_batches(X, y, weight, np.sort(rng.random(3)))
    assert_same_model(fitted(estimator, X, y, weight), fitted(estimator, batches), X)


@each([each for each in EXACT if each.get_params().get("tol") == TIGHT])
@quickly
@seeds
def test_a_certificate_is_never_below_the_true_error(estimator, seed):
    X, y, rng = problem(estimator, seed, 300)
    X[:, 0] = X[:, 1] + X[:, 0] / 16
    y = y > 0 if is_classifier(estimator) else y
    rough = fitted(estimator, X, y, tol=10.0 ** -rng.integers(1, 4)).certificate_
    best = fitted(estimator, X, y).certificate_.objective
    assert rough.objective - best <= (rough.gap + 1e-13) * rough.objective


@each(EVERY)
def test_reruns_are_identical_and_inputs_stay_untouched(estimator):
    X, y, rng = problem(estimator, 0)
    weight = rng.random(len(y))
    for array in (X, y, weight):
        array.setflags(write=False)
    first, second = (fitted(estimator, X, y, weight) for _ in range(2))
    assert first.certificate_ == second.certificate_
    assert (first.predict(X) == pickle.loads(pickle.dumps(second)).predict(X)).all()


@each(EVERY)
def test_a_missing_value_is_located(estimator):
    X, y, _ = problem(estimator, 0)
    model = fitted(estimator, X, y)
    X[5, 2] = np.nan
    for call in (lambda: fitted(estimator, X, y), lambda: model.predict(X)):
        with pytest.raises(mf.InputError, match="column 'x2', contains NaN in row 5"):
            call()


@each(EVERY)
def test_weights_are_routed_through_a_searched_pipeline(estimator):
    X, y, rng = problem(estimator, 0)
    weight = rng.random(len(y))
    with config_context(enable_metadata_routing=True):
        last = clone(estimator).set_fit_request(sample_weight=True)
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scaler, last.set_score_request(sample_weight=True))
        search = GridSearchCV(pipeline, {}, cv=KFold(2), error_score="raise")
        search.fit(X, y, sample_weight=weight)
    expected = clone(estimator).fit(StandardScaler().fit_transform(X), y, sample_weight=weight)
    assert search.best_estimator_[-1].certificate_ == expected.certificate_
