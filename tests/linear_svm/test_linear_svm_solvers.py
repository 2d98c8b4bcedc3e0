"""Every method reaches the optimum, and proves it, on every form of the data."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_svmlight_file
from support import data_file, in_batches

from marginfit import LinearSVC, LinearSVR, LinearSVRCV, NotSeparableError
from marginfit.core.design import ArrayDesign, Design
from marginfit.solvers import linear_svm
from marginfit.solvers.linear_svm import choice, l1_descent, wide
from marginfit.solvers.linear_svm.narrowing import without_zeros
from marginfit.solvers.margin_problem import ROUNDING_FLOOR, MarginProblem

L2_MODELS = [
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVR(),
    LinearSVR(epsilon=0.3),
    LinearSVR(epsilon=0.3, loss="squared_epsilon_insensitive"),
]
each_l2_model = pytest.mark.parametrize("model", L2_MODELS, ids=repr)
each_model = pytest.mark.parametrize("model", [*L2_MODELS, LinearSVC(penalty="l1")], ids=repr)


def sample(model, n_rows, n_columns, density=None):
    rng = np.random.default_rng(0)
    if density is None:
        X = rng.standard_normal((n_rows, n_columns)) + 1
    else:
        X = sparse.random_array((n_rows, n_columns), density=density, format="csr", rng=rng)
    score = X @ rng.standard_normal(n_columns)
    score = (score - score.mean()) / score.std() + 0.4 * rng.standard_normal(n_rows)
    return X, (score > 0.3) * 1 if is_classifier(model) else score, rng.integers(0, 4, n_rows) * 1.0


@each_model
@pytest.mark.parametrize("shape", [(60, 4), (25, 40)])
@pytest.mark.parametrize(("C", "fit_intercept"), [(0.05, True), (30.0, True), (1.0, False)])
def test_small_problems_match_cvxpy(model, shape, C, fit_intercept, optimum, true_gap):
    X, y, weight = sample(model, *shape)
    model = clone(model).set_params(C=C, fit_intercept=fit_intercept).fit(X, y, weight)
    objective, coef = optimum(model, X, y, weight)
    assert model.certificate_.objective == pytest.approx(objective, rel=2e-6)
    np.testing.assert_allclose(model.coef_.ravel(), coef, atol=1e-3)
    assert true_gap(model, X, y, weight) <= 1e-6


@each_model
def test_every_form_of_the_rows_gives_one_model(model, true_gap):
    X, y, weight = sample(model, 400, 70, density=0.2)
    model = clone(model).set_params(tol=1e-10)
    coef = model.fit(X, y, weight).coef_
    assert true_gap(model, X, y, weight) <= 1e-9
    assert (weight[model.support_] > 0).all()
    repeats = np.repeat(np.arange(400), weight.astype(int))
    dense = X.toarray()
    forms = [(dense, y, weight), (X.tocsc(), y, weight), (X[repeats], y[repeats])]
    for form in [*forms, (in_batches(dense, y, weight),), (in_batches(X, y, weight),)]:
        np.testing.assert_allclose(model.fit(*form).coef_, coef, atol=1e-5)
    assert not hasattr(model, "support_")


def test_layouts_and_types_agree():
    X, y, _ = sample(LinearSVC(), 9000, 65)
    X = X.astype(np.float32)
    long_indices = sparse.csr_array(X)
    long_indices.indices = long_indices.indices.astype(np.int64)
    long_indices.indptr = long_indices.indptr.astype(np.int64)
    coef = LinearSVC(n_jobs=1).fit(X.astype(float), y).coef_
    for form in (np.asfortranarray(X), long_indices):
        np.testing.assert_allclose(LinearSVC().fit(form, y).coef_, coef, atol=1e-6)


class Remote(Design):
    """A design that pickles all that crosses it, and notes the largest result."""

    def __init__(self, source):
        self.source, self.largest = source, 0
        self.n_rows, self.n_columns, self.n_targets = source.n_rows, source.n_columns, 1

    def reduce(self, function, *args):
        function, args = pickle.loads(pickle.dumps((function, args)))
        result = pickle.dumps(self.source.reduce(function, *args))
        self.largest = max(self.largest, len(result))
        return pickle.loads(result)


@each_model
def test_no_rows_leave_a_design(model):
    X, y, _ = sample(model, 30_000, 3)
    design = Remote(ArrayDesign(X, y * 1.0))
    objective = clone(model).fit(design).certificate_.objective
    assert objective == pytest.approx(clone(model).fit(X, y).certificate_.objective, rel=1e-6)
    assert design.largest < len(y)


def test_a_stream_can_give_its_dual_variables():
    X, y, weight = sample(LinearSVC(), 300, 5)
    solution = linear_svm.solve_linear_svm(in_batches(X, y, weight), MarginProblem(2.0))
    np.testing.assert_allclose(solution.dual_coef @ X[solution.support], solution.coef, atol=1e-5)


@each_l2_model
@pytest.mark.parametrize("density", [None, 0.01])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_wide_data_is_solved_by_descent(model, density, fit_intercept, true_gap):
    X, y, weight = sample(model, 120, 2600, density)
    model = clone(model).set_params(fit_intercept=fit_intercept).fit(X, y, weight)
    assert true_gap(model, X, y, weight) <= 1e-6
    assert model.certificate_.solver == "dual coordinate descent"


@each_l2_model
@pytest.mark.parametrize("direct_rows", [3000, 0])
def test_newton_takes_over_on_wide_data(model, direct_rows, monkeypatch, true_gap):
    monkeypatch.setattr(choice, "_WIDE_PATIENCE", 0.0)
    monkeypatch.setattr(wide, "_MOST_DIRECT_ROWS", direct_rows)
    X, y, weight = sample(model, 80, 2600, 0.004)
    X = sparse.hstack([X, 1e6 + 1e4 * np.random.default_rng(1).random((80, 1))], format="csr")
    model = clone(model).fit(X, y, weight)
    assert model.certificate_.solver == "primal Newton"
    assert true_gap(model, X, y, weight) <= 1e-6


@each_l2_model
@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, np.float32])
def test_an_array_of_mostly_zeros_is_solved_as_sparse(model, convert, true_gap):
    X, y, weight = sample(model, 400, 150, 0.05)
    X = convert(X.toarray())
    X[-1] = X[:, -1] = 0
    stored = without_zeros(ArrayDesign(X)).X
    assert stored.nnz == np.count_nonzero(X) and (stored.toarray() == X).all()
    assert true_gap(clone(model).fit(X, y, weight), X.astype(float), y, weight) <= 1e-6
    X[7, 9] = np.nan
    with pytest.raises(ValueError, match=r"x9.* NaN in row 7"):
        clone(model).fit(X, y)


@each_l2_model
def test_wide_dense_rows_are_solved_in_their_own_span(model, monkeypatch, true_gap):
    X, y, weight = sample(model, 40, 3000)
    X[1], X[:, 0] = X[0], X[:, 0] + 1e4
    objective = clone(model).fit(X, y, weight).certificate_.objective
    assert true_gap(clone(model).fit(X, y, weight), X, y, weight) <= 1e-6
    monkeypatch.setattr(choice.RowSpace, "pays", lambda *_: False)
    direct = clone(model).fit(X, y, weight)
    assert direct.certificate_.objective == pytest.approx(objective, rel=2e-6)


@each_model
def test_empty_columns_change_nothing(model):
    X, y, weight = sample(model, 150, 90, 0.1)
    places = np.arange(90) * 1000 + 7
    spread = sparse.csr_array((X.data, places[X.indices], X.indptr), (150, 100_000))
    coef = clone(model).fit(X, y, weight).coef_
    wide_model = clone(model).set_params(warm_start=True)
    for _ in range(2):
        found = wide_model.fit(spread, y, weight).coef_
        np.testing.assert_allclose(found[..., places], coef, atol=2e-3)
        assert not np.delete(found, places, axis=-1).any()
    spread.data[0] = np.nan
    with pytest.raises(ValueError, match=f"'x{spread.indices[0]}'"):
        wide_model.fit(spread, y)


@pytest.mark.parametrize("shape", [(300, 2000, 0.01), (80, 500, None), (500, 150, 0.5)])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("gives_up", [False, True])
def test_l1_by_descent_and_its_hand_over(shape, fit_intercept, gives_up, monkeypatch, true_gap):
    if gives_up:
        monkeypatch.setattr(l1_descent, "_SWEEPS", 0)
        monkeypatch.setattr(l1_descent, "_SWEEPS_PER_COLUMN", 0)
    model = LinearSVC(penalty="l1", C=0.3, fit_intercept=fit_intercept)
    X, y, weight = sample(model, *shape)
    assert true_gap(model.fit(X, y, weight), X, y, weight) <= 1e-6
    assert model.certificate_.solver == ("proximal Newton" if gives_up else l1_descent.SOLVER)


@each_model
@pytest.mark.parametrize(("scale", "offset"), [(1e5, 0.0), (1.0, 1e5), (1e7, 1.7e9)])
def test_raw_columns(model, scale, offset, true_gap):
    X, y, _ = sample(model, 200, 3)
    X[:, 0] *= scale
    centred = clone(model).fit(X, y)
    assert true_gap(centred, X, y) <= 1e-6
    X[:, 0] += offset
    for form in [(X, y), (in_batches(X, y),), (in_batches(sparse.csr_array(X), y),)]:
        moved = clone(model).fit(*form)
        np.testing.assert_allclose(moved.coef_, centred.coef_, rtol=1e-3)


def test_a_tube_that_holds_every_row(true_gap):
    X, y, _ = sample(LinearSVR(), 10, 40)
    model = LinearSVR(C=1000.0, epsilon=0.3).fit(100 * X, y)
    assert model.slack(100 * X, y).max() == 0
    assert true_gap(model, 100 * X, y) <= 1e-6


def test_years():
    X, y = np.r_[2000:2010, 2012:2022][:, None], np.repeat([0, 1], 10)
    model = LinearSVC(loss="hinge").fit(X, y)
    assert model.coef_[0, 0] == pytest.approx(2 / 3, rel=1e-6)
    assert -model.intercept_[0] / model.coef_[0, 0] == pytest.approx(2010.5, abs=1e-5)
    assert model.support_.tolist() == [9, 10]
    assert model.margin_ == pytest.approx(3.0, rel=1e-6)


@pytest.mark.parametrize(("n_columns", "density"), [(4, None), (2600, 0.01)])
def test_hard_margin(n_columns, density, true_gap):
    X, y, _ = sample(LinearSVC(), 100, n_columns, density)
    y = y if density else X[:, 0] + X[:, 1] > 2
    model = LinearSVC(C=np.inf, loss="hinge").fit(X, y)
    assert model.slack(X, y).max() == 0
    assert true_gap(model, X, y) <= 1e-6
    with pytest.raises(NotSeparableError, match="no margin is wider"):
        model.fit(X[np.r_[0:100, 0]], np.append(y, 1 - y[0]))


@pytest.mark.parametrize("x", [[0, 1, 2], [5, 5, 5], [1e9, 1e9 + 1, 1e9 + 2]])
def test_no_hard_margin_on_a_line(x):
    with pytest.raises(NotSeparableError):
        LinearSVC(C=np.inf).fit(np.c_[x], [1, -1, 1])


@each_model
@pytest.mark.parametrize("seed", range(6))
def test_degenerate_tables(model, seed, true_gap):
    """Few distinct rows, repeated and constant columns, and labels that may mean nothing."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, (80, 4)) * 10.0 ** rng.integers(-2, 3, 4)
    X, y = np.c_[X, X[:, 0], np.full(80, 3.0)], (rng.random(80) < 0.3) * 1.0
    model = clone(model).set_params(C=10.0 ** (seed - 2)).fit(X, y)
    assert true_gap(model, X, y) <= 1e-6


@each_model
def test_an_unreachable_tolerance_ends_quietly(model):
    X, y, _ = sample(model, 100, 5)
    certificate = clone(model).set_params(tol=0.0).fit(X, y).certificate_
    assert certificate.converged
    assert certificate.gap < ROUNDING_FLOOR


@pytest.mark.parametrize("name", ["svmguide1", "svmguide3", "sms_spam"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_reference_sets(name, loss, true_gap):
    X, y = load_svmlight_file(str(data_file(f"classification/{name}.svm.gz")))
    for C in (1e-3, 1.0, 1e3):
        assert true_gap(LinearSVC(C=C, loss=loss).fit(X, y), X, y) <= 1e-6


def badly_scaled(seed, n_rows, n_columns):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    return X * 10.0 ** rng.integers(-2, 5, n_columns), X @ rng.standard_normal(n_columns)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("epsilon", [0.0, 0.3])
@pytest.mark.parametrize("shape", [(5, 10), (5, 40), (20, 40), (60, 3)])
def test_nearly_exact_regressions_never_understate_their_gap(shape, epsilon, true_gap):
    for seed in range(25):
        X, y = badly_scaled(seed, *shape)
        model = LinearSVR(epsilon=epsilon, warm_start=True)
        for C in (10.0, 1000.0):
            certificate = model.set_params(C=C).fit(X, y).certificate_
            assert certificate.converged
            if certificate.objective:
                assert true_gap(model, X, y) <= certificate.gap + 1e-8
                rounding = 1e-15 * C * (abs(X) @ abs(model.coef_) + abs(y)).sum()
                assert certificate.gap <= 1e-6 + 2 * rounding / certificate.objective


@pytest.mark.filterwarnings("error")
def test_the_search_over_c_converges_on_a_small_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = X @ [1, -2, 0.5] + rng.normal(size=60)
    assert LinearSVRCV().fit(X, y).certificate_.gap <= 1e-6
