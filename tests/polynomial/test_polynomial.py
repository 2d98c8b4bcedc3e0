import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from support import NIST_SETS, correct_digits, exact_ridge, in_batches, nist_problem

import marginfit as mf


def problem(n_rows=150, n_columns=3):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns)) * np.arange(1, n_columns + 1) + 2
    return X, X[:, 0] ** 3 - X[:, 0] * X[:, -1] + rng.standard_normal(n_rows), rng.random(n_rows)


@pytest.mark.parametrize("name", NIST_SETS)
def test_nist_to_twelve_digits(name):
    X, y, certified = nist_problem(name)
    model = mf.PolynomialRegression(certified["degree"], fit_intercept=certified["intercept"])
    summary = model.fit(X, y).summary()
    coef = np.r_[model.intercept_, model.coef_] if certified["intercept"] else model.coef_
    assert correct_digits(coef, certified["coef"]) >= 12
    assert correct_digits(summary.coef, certified["coef"]) >= 12
    assert correct_digits(summary.stderr, certified["stderr"]) >= 12


@pytest.mark.parametrize("n_rows", [150, 6000])
@pytest.mark.parametrize("interaction_only", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_equals_statsmodels_on_raw_monomials(fit_intercept, interaction_only, n_rows):
    X, y, weight = problem(n_rows)
    frame = pd.DataFrame(X, columns=["area", "rooms", "age"])
    model = mf.PolynomialRegression(3, None, interaction_only, fit_intercept).fit(frame, y, weight)
    features = PolynomialFeatures(3, interaction_only=interaction_only, include_bias=fit_intercept)
    theirs = sm.WLS(y, features.fit_transform(frame), weight).fit(cov_type="HC1")
    summary = model.summary(frame, y, sample_weight=weight, cov="HC1")
    assert model.term_names_ == features.get_feature_names_out()[int(fit_intercept) :].tolist()
    assert (model.powers_ == features.powers_[int(fit_intercept) :]).all()
    assert_allclose(model.coef_, theirs.params[int(fit_intercept) :], atol=1e-10)
    assert_allclose(summary.stderr, theirs.bse, rtol=1e-8)
    assert_allclose(model.predict(frame), theirs.fittedvalues, atol=1e-9)
    assert_allclose(model.predict_interval(frame).mean(axis=1), theirs.fittedvalues, atol=1e-9)


@pytest.mark.parametrize("n_rows", [150, 12])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("name", ["Ridge", "Lasso", "ElasticNet"])
def test_a_penalty_applies_to_monomials_of_standardised_columns(name, fit_intercept, n_rows):
    X, y, _ = problem(n_rows)
    ours = mf.PolynomialRegression(
        3, getattr(mf, name)(0.3, tol=1e-12), fit_intercept=fit_intercept
    )
    theirs = make_pipeline(
        StandardScaler(with_mean=fit_intercept),
        PolynomialFeatures(3, include_bias=False),
        getattr(linear_model, name)(0.3, fit_intercept=fit_intercept, tol=1e-13, max_iter=10**6),
    )
    assert_allclose(ours.fit(X, y).predict(X), theirs.fit(X, y).predict(X), atol=1e-5)
    raw = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    assert_allclose(raw @ ours.coef_ + ours.intercept_, ours.predict(X), atol=1e-9)
    with pytest.raises(mf.InputError, match="under a penalty"):
        ours.summary()


def test_predictions_on_timestamps_use_the_stable_basis():
    u = np.linspace(-1, 1, 257)
    X, y = 1.7e9 + 1024 * u[:, None], u**8 - u**3
    assert_allclose(mf.PolynomialRegression(8).fit(X, y).predict(X), y, atol=1e-13)


def test_dependent_terms_give_the_shortest_raw_slopes():
    X, y, _ = problem(40, 2)
    X[:, 1] = X[:, 1] > 2
    with pytest.warns(mf.DependentColumnsWarning, match=r"x1\^2"):
        model = mf.PolynomialRegression(2).fit(X, y)
    features = PolynomialFeatures(2, include_bias=False).fit(X)
    assert_allclose(model.coef_, exact_ridge(features.transform(X), y)[0], rtol=1e-10)
    assert_allclose(
        model.predict(X + 1), features.transform(X + 1) @ model.coef_ + model.intercept_
    )
    assert model.summary().estimable.tolist() == [True] * 5 + [False]


def test_only_the_listed_columns_are_expanded():
    X, y, _ = problem()
    model = mf.PolynomialRegression(columns=["a", 2]).fit(pd.DataFrame(X, columns=list("abc")), y)
    assert model.term_names_ == ["a", "b", "c", "a^2", "a c", "c^2"]
    raw = np.prod(X[:, None, :] ** model.powers_, axis=2)
    assert_allclose(model.coef_, exact_ridge(raw, y)[0], rtol=1e-10)


def test_batches_sparse_rows_and_several_targets():
    X, y, weight = problem(5000)
    expected = mf.PolynomialRegression(4).fit(X, y, weight).coef_
    assert_allclose(
        mf.PolynomialRegression(4).fit(in_batches(X, y, weight)).coef_, expected, atol=1e-11
    )
    both = mf.PolynomialRegression(4).fit(sparse.csr_array(X), np.column_stack((y, -y)), weight)
    assert_allclose(both.coef_, [expected, -expected], atol=1e-11)


def test_a_huge_expansion_is_refused_with_its_size():
    with pytest.raises(MemoryError, match="makes 96,560,645 terms"):
        mf.PolynomialRegression(5).fit(np.ones((10, 100)), np.ones(10))


@pytest.mark.parametrize("estimator", [None, mf.Ridge(2.0)])
def test_cv_errors_equal_refitting(estimator):
    X, y, _ = problem(150, 2)
    cv = KFold(3, shuffle=True, random_state=0)
    model = mf.PolynomialRegressionCV(4, estimator, cv=cv).fit(X, y)
    for index, degree in enumerate(model.degrees_):
        scores = cross_validate(
            mf.PolynomialRegression(degree, estimator),
            X,
            y,
            cv=cv,
            scoring="neg_mean_squared_error",
            return_train_score=True,
        )
        assert_allclose(model.validation_mse_[index], -scores["test_score"])
        assert_allclose(model.train_mse_[index], -scores["train_score"])
    assert model.degree_ == 3


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_default_cv_finds_the_degree_of_sorted_data_in_batches_too(noise):
    x = np.linspace(1990, 2025, 200)[:, None]
    y = ((x[:, 0] - 2008) / 10) ** 3 + noise * np.random.default_rng(0).standard_normal(200)
    model = mf.PolynomialRegressionCV(rule="1se").fit(x, y)
    assert model.degree_ == 3 and model.degrees_.tolist() == list(range(1, 11))
    batched = mf.PolynomialRegressionCV(rule="1se").fit(in_batches(x, y))
    assert_allclose(batched.validation_mse_, model.validation_mse_, atol=1e-12)
