"""Summaries, intervals, diagnostics and collinearity, against statsmodels."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.stats.stattools import durbin_watson, jarque_bera
from support import in_batches

import marginfit as mf

ignore_dependence = pytest.mark.filterwarnings("ignore::marginfit.DependentColumnsWarning")


def problem(n_rows=120):
    rng = np.random.default_rng(3)
    X = rng.standard_normal((n_rows, 4)) @ rng.standard_normal((4, 4)) + 3
    y = X @ [1, 0, -0.5, 0.1] + rng.standard_normal(n_rows) * np.exp(X[:, 0] / 6)
    return X, y, rng.uniform(0.5, 3, n_rows), rng.integers(0, 15, n_rows)


def reference(X, y, weight, fit_intercept=True, **options):
    columns = sm.add_constant(X) if fit_intercept else X
    return sm.WLS(y, columns, 1.0 if weight is None else weight).fit(use_t=True, **options)


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "HC2", "HC3", "cluster"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_summary_equals_statsmodels(fit_intercept, weighted, cov):
    X, y, weight, groups = problem()
    weight, groups = weight if weighted else None, groups if cov == "cluster" else None
    model = mf.LinearRegression(fit_intercept=fit_intercept).fit(X, y, weight)
    ours = model.summary(
        X, y, sample_weight=weight, cov=cov, groups=groups, level=0.9, terms={"pair": [1, 3]}
    )
    options = {"cov_type": cov.replace("classical", "nonrobust")}
    if groups is not None:
        options["cov_kwds"] = {"groups": groups}
    theirs = reference(X, y, weight, fit_intercept, **options)
    pair = theirs.f_test(np.eye(4 + fit_intercept)[[-3, -1]])
    for found, expected in [
        (ours.coef, theirs.params),
        (ours.stderr, theirs.bse),
        (ours.t, theirs.tvalues),
        (ours.p, theirs.pvalues),
        (ours.conf_int, theirs.conf_int(0.1)),
        (ours.covariance, theirs.cov_params()),
        ([ours.r2, ours.adjusted_r2], [theirs.rsquared, theirs.rsquared_adj]),
        ([ours.residual_sd**2, ours.aic, ours.bic], [theirs.scale, theirs.aic, theirs.bic]),
        ([ours.f, ours.f_p], [theirs.fvalue, theirs.f_pvalue]),
        (ours.terms["pair"], [pair.fvalue, 2, pair.pvalue]),
    ]:
        assert_allclose(found, expected, rtol=1e-8)


@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3", "cluster"])
def test_frequency_weights_equal_repeated_rows(cov):
    X, y, weight, groups = problem()
    counts = np.round(weight - 0.3).astype(int)
    rows = np.repeat(np.arange(len(y)), counts)
    clustered = cov == "cluster"
    weighted = (
        mf.LinearRegression()
        .fit(X, y, counts)
        .summary(
            X,
            y,
            sample_weight=counts,
            cov=cov,
            groups=groups if clustered else None,
            weight_kind="frequency",
        )
    )
    repeated = (
        mf.LinearRegression()
        .fit(X[rows], y[rows])
        .summary(X[rows], y[rows], cov=cov, groups=groups[rows] if clustered else None)
    )
    assert_allclose([*weighted.stderr, weighted.bic], [*repeated.stderr, repeated.bic], rtol=1e-10)


def test_a_column_of_ones_counts_as_an_intercept():
    X, y, *_ = problem()
    ours = mf.LinearRegression(fit_intercept=False).fit(sm.add_constant(X), y).summary()
    theirs = reference(X, y, None)
    assert_allclose([ours.r2, ours.f, *ours.stderr], [theirs.rsquared, theirs.fvalue, *theirs.bse])


@pytest.mark.parametrize("cov", ["HC3", "cluster"])
def test_robust_errors_on_batches_and_sparse_rows(cov):
    X, y, weight, groups = problem(40_000)
    options = {"cov": cov, "groups": groups if cov == "cluster" else None}
    model = mf.LinearRegression().fit(X, y, weight)
    expected = model.summary(X, y, sample_weight=weight, **options).stderr
    assert_allclose(model.summary(in_batches(X, y, weight), **options).stderr, expected)
    assert_allclose(
        model.summary(sparse.csr_array(X), y, sample_weight=weight, **options).stderr, expected
    )


def test_hc3_is_nan_with_the_reason_for_a_level_with_one_row():
    X, y, *_ = problem()
    X = np.column_stack((X, np.arange(len(y)) == 5))
    summary = mf.LinearRegression().fit(X, y).summary(X, y, cov="HC3")
    assert np.isnan(summary.stderr).tolist() == [False] * 5 + [True]
    assert "leverage 1" in str(summary)
    without = reference(np.delete(X[:, :4], 5, axis=0), np.delete(y, 5), None, cov_type="HC3")
    assert_allclose(summary.stderr[:5], without.bse)


def test_misuse_is_refused():
    X, y, weight, _ = problem()
    model = mf.LinearRegression().fit(X, y, weight)
    for call, message in [
        (lambda: model.summary(cov="HC1"), "need the residuals"),
        (lambda: model.summary(X, y, cov="HC1"), "fitted on"),
        (lambda: model.summary(X, y, sample_weight=weight, cov="cluster"), "needs groups"),
        (lambda: model.predict_interval(X, level=95), "level"),
        (lambda: mf.LinearRegression(positive=True).fit(X, y).summary(), "positive=True"),
        (lambda: mf.LinearRegression().fit(X, X[:, :2] ** 2).summary(), "output="),
    ]:
        with pytest.raises(mf.InputError, match=message):
            call()


def test_names_stay_text():
    X, y, *_ = problem()
    frame = pd.DataFrame(X, columns=["<b>x</b>", "a\x1b[2Jb", "$a_$", "面积"])
    summary = mf.LinearRegression().fit(frame, y).summary()
    assert "\x1b" not in str(summary) and "a\\x1b[2Jb" in str(summary)
    assert "&lt;b&gt;x&lt;/b&gt;" in summary._repr_html_() and "<b>" not in summary._repr_html_()
    assert json.loads(json.dumps(summary.to_dict(), allow_nan=False))["names"][1] == "<b>x</b>"


@pytest.mark.parametrize("kind", ["prediction", "confidence"])
def test_intervals_equal_statsmodels(kind):
    X, y, weight, _ = problem()
    ours = (
        mf.LinearRegression()
        .fit(X, y, weight)
        .predict_interval(X[:9] + 1, 0.8, kind, sample_weight=weight[:9])
    )
    theirs = reference(X, y, weight).get_prediction(sm.add_constant(X[:9] + 1), weights=weight[:9])
    assert_allclose(ours, theirs.conf_int(obs=kind == "prediction", alpha=0.2))


@ignore_dependence
def test_a_row_that_breaks_a_dependence_has_no_interval():
    X, y, *_ = problem()
    model = mf.LinearRegression().fit(np.column_stack((X, X[:, 0] + X[:, 1])), y)
    intervals = model.predict_interval([[1, 2, 0, 0, 3], [1, 2, 0, 0, 4]])
    assert_allclose(intervals[:1], mf.LinearRegression().fit(X, y).predict_interval([[1, 2, 0, 0]]))
    assert intervals[1].tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize("weighted", [False, True])
def test_diagnostics_equal_statsmodels(weighted):
    X, y, weight, _ = problem()
    weight = weight if weighted else np.ones(len(y))
    passed = weight if weighted else None
    ours = mf.LinearRegression().fit(X, y, passed).diagnostics(in_batches(X, y, passed))
    root = np.sqrt(weight)
    theirs = sm.OLS(y * root, sm.add_constant(X) * root[:, None]).fit()
    influence = theirs.get_influence()
    assert_allclose(ours.leverage, influence.hat_matrix_diag)
    assert_allclose(ours.standardised_residuals, influence.resid_studentized_internal)
    assert_allclose(ours.studentised_residuals, influence.resid_studentized_external)
    assert_allclose(ours.cooks_distance, influence.cooks_distance[0])
    assert_allclose(ours.breusch_pagan, het_breuschpagan(theirs.resid, sm.add_constant(X))[:2])
    assert_allclose(ours.durbin_watson.statistic, durbin_watson(theirs.resid))
    assert_allclose(ours.jarque_bera, jarque_bera(theirs.resid)[:2])


def test_each_fault_gets_its_finding():
    rng = np.random.default_rng(0)
    X, noise = rng.random((400, 2)), rng.standard_normal(400)

    def findings(X, y):
        return " ".join(mf.LinearRegression().fit(X, y).diagnostics(X, y).findings)

    assert findings(X, noise) == "No check found a problem."
    assert "use HC3" in findings(X, noise * X[:, 0])
    assert "Neighbouring rows" in findings(X, noise + np.roll(noise, 1))
    assert "skewed" in findings(X, noise**2)
    X[17, 0], noise[17] = 6, 30
    assert "Row 17 (from 0) can move the fit alone" in findings(X, noise)


def test_vif_equals_statsmodels_at_any_shift_and_scale():
    X, *_ = problem()
    expected = [variance_inflation_factor(sm.add_constant(X), column) for column in range(1, 5)]
    found = mf.collinearity((X + 50) * [1e-11, 1, 1e11, 1])
    assert_allclose(found.vif, expected, rtol=1e-9)
    assert_allclose(found.singular_values**2, np.linalg.eigvalsh(np.corrcoef(X.T))[::-1])
    orthogonal = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    assert_allclose(mf.collinearity((orthogonal + 50) * 1e-11).vif, 1)


@ignore_dependence
def test_dependences_are_told_in_words():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((300, 4)), columns=["a", "b", "celsius", "d"])
    frame = frame.assign(
        total=frame.a + frame.b,
        fahrenheit=1.8 * frame.celsius + 32,
        near=frame.d + 0.05 * rng.standard_normal(300),
        one=1.0,
    )
    found = mf.collinearity(frame)
    lines = [str(each) for each in found.dependences]
    assert lines[:3] == [
        "total = 1·a + 1·b",
        "fahrenheit = 1.8·celsius + 32",
        "one is constant (1)",
    ]
    assert sorted(found.groups[3]) == ["d", "near"] and len(lines) == 4
    assert np.isinf(found.vif).tolist() == [True, True, True, False, True, True, False, False]
    assert np.isnan(found.vif[-1]) and found.rank == 5
    assert "Collinearity inflates" in str(
        mf.LinearRegression().fit(frame, rng.random(300)).summary()
    )
