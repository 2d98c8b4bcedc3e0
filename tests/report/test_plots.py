from io import BytesIO

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import sparse
from sklearn.datasets import load_iris, make_moons
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import marginfit as mf
from marginfit import plot
from marginfit.report.plot.steps import _objective
from marginfit.report.plot.subject import subject_of

NAMES = ["<b>x</b>", "$a_$", "_hidden"]


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(80, 3)) * [1, 10, 0.1], columns=NAMES)
    return X, X @ np.array([1, 0.3, -20]) + rng.normal(size=80)


def new_axes():
    return Figure().add_subplot()


def texts(ax):
    ax.figure.savefig(BytesIO(), format="svg")
    return [text.get_text() for text in ax.figure.findobj(Text)]


def points(ax, collection=0):
    return np.asarray(ax.collections[collection].get_offsets())


def test_residual_panels_show_what_statsmodels_finds(rows):
    X, y = rows
    y[17] += 30
    fit = sm.OLS(y, sm.add_constant(X)).fit()
    influence = fit.get_influence()
    z = influence.resid_studentized_internal
    fitted, qq, scale, leverage = plot.residuals(mf.LinearRegression().fit(X, y), X, y)
    np.testing.assert_allclose(points(fitted).T, [fit.fittedvalues, fit.resid])
    np.testing.assert_allclose(points(qq)[:, 1], np.sort(z))
    np.testing.assert_allclose(points(scale)[:, 1], np.sqrt(abs(z)))
    np.testing.assert_allclose(points(leverage).T, [influence.hat_matrix_diag, z])
    assert fitted.texts[0].get_text() == "17"


def test_other_rows_get_no_leverage(rows):
    X, y = rows
    model = mf.LinearRegression().fit(X[:40], y[:40])
    assert plot.residuals(model, X[40:], y[40:])[3].get_ylabel() == "actual y"
    with pytest.raises(mf.InputError, match="fitted on"):
        plot.residuals(model, X[40:], y[40:], panels="leverage")


def test_many_rows_are_binned_and_none_is_lost():
    X = np.random.default_rng(0).normal(size=(250_000, 2))
    y = X[:, 0] + np.sin(np.arange(len(X)))
    y[123_456] = 40
    (ax,) = plot.residuals(mf.LinearRegression().fit(X, y), X, y, panels="fitted")
    assert not ax.collections and ax.images[0].get_array().sum() == len(X)
    assert ax.texts[0].get_text() == "123456"


def test_a_table_model_numbers_the_rows_of_the_table(sales):
    row = sales.dropna().index[-1]
    sales.loc[row, "price"] += 1000
    model = mf.fit_table(sales, "price", drop=["band", "dear"])
    assert model.n_rows < len(sales)
    assert plot.residuals(model, sales)[3].texts[0].get_text() == str(row + 1)


def test_coefficients_have_their_intervals_and_scale_by_the_spread(rows):
    X, y = rows
    ends = sm.OLS(y, sm.add_constant(X)).fit().conf_int()
    model = mf.LinearRegression().fit(X, y)
    for given, steps in ((None, dict.fromkeys(NAMES, 1)), (X, X.std(ddof=0))):
        ax = plot.coefficients(model, given, ax=new_axes())
        names = [tick.get_text() for tick in ax.get_yticklabels()]
        drawn = [line[:, 0] for line in ax.collections[0].get_segments()]
        np.testing.assert_allclose(drawn, [ends.loc[name] * steps[name] for name in names])


def test_a_table_models_coefficients_are_in_its_units(sales):
    model = mf.fit_table(sales, "price", "ridge", features=["area"])
    slope = model.coefficients["area"]
    assert plot.coefficients(model).lines[1].get_xdata() == pytest.approx([slope])
    effect = plot.coefficients(model, sales).lines[1].get_xdata()
    assert effect == pytest.approx([slope * sales["area"].std(ddof=0)])


def test_sparse_rows_give_the_dense_picture(rows):
    X, y = rows[0].to_numpy(), rows[1]
    model = mf.Ridge().fit(X, y)
    dense, thin = (
        plot.coefficients(model, Z).lines[1].get_xdata() for Z in (X, sparse.csr_array(X))
    )
    np.testing.assert_allclose(thin, dense)
    assert len(points(plot.residuals(model, sparse.csr_array(X), y, panels="qq")[0])) == 80


def test_names_stay_text(rows):
    X, y = rows
    lasso = make_pipeline(StandardScaler(), mf.LassoCV()).fit(X, y)
    for draw in (
        lambda ax: plot.coefficients(lasso, ax=ax),
        lambda ax: plot.path(lasso, ax=ax),
        lambda ax: plot.selection(lasso, ax=ax),
        lambda ax: plot.reliance(lasso, X, y, ax=ax),
        lambda ax: plot.correlation(X, ax=ax),
    ):
        assert set(NAMES) <= set(texts(draw(new_axes())))
    assert "$a_$" in texts(plot.fitted_curve(lasso, X, y, "$a_$", ax=new_axes()))
    labels = np.where(y > 0, "$a_$", "_no")
    svm = mf.SVC().fit(X[NAMES[:2]], labels)
    for draw in (plot.decision_boundary, plot.confusion):
        assert {"$a_$", "_no"} <= set(texts(draw(svm, X[NAMES[:2]], labels, ax=new_axes())))


def test_paths_and_curves_are_the_fitted_ones(rows):
    X, y = rows
    lasso = mf.LassoCV().fit(X, y)
    np.testing.assert_array_equal(plot.cv_curve(lasso).lines[0].get_ydata(), lasso.cv_mean_)
    ax = plot.path(mf.lasso_path(X, y, alphas=[1, 0.1]), names=NAMES)
    assert len(ax.get_legend().get_texts()) == np.count_nonzero(
        mf.lasso_path(X, y, alphas=[0.1])[1]
    )
    ridge = mf.RidgeCV([10, 0.1, 1]).fit(X, y)
    assert plot.cv_curve(ridge).lines[0].get_ydata().min() == -ridge.best_score_


def test_degrees_and_the_fitted_curve():
    x = np.linspace(-1, 2, 60)[:, None]
    y = x[:, 0] ** 3 + np.sin(40 * x[:, 0]) / 10
    model = mf.PolynomialRegressionCV(5).fit(x, y)
    held_out = plot.degrees(model).lines[1].get_ydata()
    np.testing.assert_array_equal(held_out, model.validation_mse_.mean(axis=1))
    along, curve = plot.fitted_curve(model, x, y).lines[0].get_data()
    np.testing.assert_allclose(curve, model.predict(along[:, None]))


@pytest.mark.parametrize("settings", [{}, {"loss": "huber", "penalty": "elasticnet", "alpha": 0.1}])
def test_steps_lie_over_the_models_own_objective(rows, settings):
    X, y = rows[0][NAMES[:1]], rows[1]
    models = [
        mf.SGDRegressor(batch_size=size, record_path=True, random_state=0, **settings).fit(X, y)
        for size in (None, 8, 1)
    ]
    ax = plot.descent_steps(models, X, y)
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == ["batch", "mini-batch of 8", "stochastic"] and ax.get_ylabel() == "intercept"
    assert ax.lines[0].get_xdata()[-1] == models[0].history_.coef[-1, 0]
    end = np.append(models[0].coef_, models[0].intercept_)[None]
    height = _objective(subject_of(models[0], X, y), end)
    assert height == pytest.approx([models[0].certificate_.objective])
    np.testing.assert_array_equal(
        plot.descent(models).lines[2].get_ydata(), models[2].history_.loss
    )


def test_the_boundary_marks_support_vectors_and_violations():
    X, y = make_moons(120, noise=0.3, random_state=0)
    model = mf.SVC().fit(X, y)
    ax = plot.decision_boundary(model, X, y)
    np.testing.assert_array_equal(points(ax, -2), X[np.sort(model.support_)])
    np.testing.assert_array_equal(points(ax, -1), X[model.slack(X, y) > 0.01])
    for contour, level in zip(ax.collections[1:4], (-1, 0, 1), strict=True):
        corners = np.vstack(contour.allsegs[0])
        np.testing.assert_allclose(model.decision_function(corners), level, atol=0.01)
    assert "support vector" not in texts(plot.decision_boundary(model, X[::-1], y[::-1]))


def test_the_surface_frames_the_chosen_cell():
    X, y = make_moons(80, noise=0.3, random_state=0)
    grid = {"svc__C": [0.1, 10], "svc__gamma": [0.01, 1, 100]}
    search = GridSearchCV(make_pipeline(StandardScaler(), mf.SVC()), grid, cv=3).fit(X, y)
    ax = plot.search_surface(search)
    scores = search.cv_results_["mean_test_score"].reshape(2, 3)
    np.testing.assert_array_equal(ax.images[0].get_array(), scores)
    row, column = divmod(search.best_index_, 3)
    assert ax.patches[0].get_xy() == (column - 0.5, row - 0.5)
    np.testing.assert_array_equal(plot.cv_curve(search).lines[0].get_ydata(), scores.max(axis=1))


def test_confusion_and_roc_agree_with_scikit_learn():
    X, y = load_iris(return_X_y=True)
    X, weight = X[:, :2], 1 + np.arange(150) % 3
    model = mf.LinearSVC().fit(X, y)
    shares = confusion_matrix(y, model.predict(X), sample_weight=weight, normalize="true")
    np.testing.assert_allclose(
        plot.confusion(model, X, y, weight).images[0].get_array(), 100 * shares
    )
    area = roc_auc_score(y == 1, model.decision_function(X)[:, 1], sample_weight=weight)
    assert f"1: AUC {area:.3f}" in texts(plot.roc(model, X, y, weight))
    assert "violation" in texts(plot.decision_boundary(model, X, y))


def test_a_wide_heat_map_keeps_the_strongest_columns():
    X = np.random.default_rng(0).normal(size=(50, 40))
    X[:, 31], X[:, 5] = -X[:, 7], 1.0
    ax = plot.correlation(X, most=2)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["x7", "x31"]
    np.testing.assert_allclose(ax.images[0].get_array(), [[1, -1], [-1, 1]])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model, X, y: plot.path(model), "LassoCV"),
        (lambda model, X, y: plot.degrees(model), "PolynomialRegressionCV"),
        (lambda model, X, y: plot.descent(model), "SGDRegressor"),
        (lambda model, X, y: plot.search_surface(model), "SVCCV"),
        (lambda model, X, y: plot.roc(model, X, y), "classes"),
        (lambda model, X, y: plot.residuals(model), "X and y"),
        (lambda model, X, y: plot.residuals(model, X, y[1:]), "inconsistent"),
        (lambda model, X, y: plot.fitted_curve(model, X, y), "column="),
        (lambda model, X, y: plot.coefficients(mf.SVR().fit(X, y)), "reliance"),
        (lambda model, X, y: plot.decision_boundary(mf.SVC().fit(X, y > 0), X, y > 0), "two col"),
    ],
)
def test_a_plot_that_does_not_suit_says_why(rows, draw, message):
    with pytest.raises(mf.InputError, match=message):
        draw(mf.Ridge().fit(*rows), *rows)


def test_sparsified_coefficients_are_drawn_as_dense_ones():
    X = np.random.default_rng(0).normal(size=(60, 3))
    model = mf.SGDRegressor(random_state=0).fit(X, X @ [3.0, -2.0, 1.0])
    slopes = model.coef_.copy()
    drawn = mf.plot.coefficients(model.sparsify()).lines[-1].get_xdata()
    np.testing.assert_array_equal(drawn, slopes)
