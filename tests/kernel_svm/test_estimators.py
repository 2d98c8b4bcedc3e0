"""SVC and SVR as users meet them: attributes, weights, input types, probabilities and errors."""

import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from kernel_svm.oracles import curved, dense, kernel_matrix
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from marginfit import SVC, SVCCV, SVR, SVRCV, InputError, load, save
from marginfit.estimators import kernel_scores


def outputs(model, X):
    return model.decision_function(X) if hasattr(model, "classes_") else model.predict(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model",
    [
        SVC(tol=1e-12),
        SVR(tol=1e-12),
        SVCCV(Cs=[1.0], gammas=1, cv=2, tol=1e-12),
        SVRCV(Cs=[1.0], gammas=1, cv=2, tol=1e-12),
    ],
    ids=repr,
)
def test_scikit_learn_conventions(model):
    check_estimator(model)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("n_classes", [None, 2, 4])
def test_attributes_are_those_of_scikit_learn(n_classes, kernel, container):
    X, y = curved(90, n_classes=n_classes)
    X = container(X)
    kinds = (SVR, svm.SVR) if n_classes is None else (SVC, svm.SVC)
    ours, theirs = (kind(kernel=kernel, tol=1e-10).fit(X, y) for kind in kinds)
    names = ["support_", "support_vectors_", "n_support_", "dual_coef_", "intercept_", "shape_fit_"]
    for name in names + ["coef_"] * (kernel == "linear"):
        np.testing.assert_allclose(
            dense(getattr(ours, name)), dense(getattr(theirs, name)), 0, 2e-4
        )
    assert sparse.issparse(ours.dual_coef_) == sparse.issparse(X)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    assert hasattr(ours, "coef_") == (kernel == "linear")
    new = container(2 * curved(300, seed=1)[0])
    for changes in [
        {},
        {"break_ties": True},
        {"break_ties": False, "decision_function_shape": "ovo"},
    ]:
        for model in (ours, theirs) if n_classes else ():
            model.set_params(**changes)
        np.testing.assert_allclose(outputs(ours, new), outputs(theirs, new), atol=2e-4)
        np.testing.assert_allclose(ours.predict(new), theirs.predict(new), atol=2e-4)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        sparse.csc_matrix,
        pd.DataFrame,
        lambda X: X.astype(np.float32),
        lambda X: sparse.csr_array(
            (X.ravel(), np.tile(np.arange(4), len(X)), np.arange(0, X.size + 1, 4)), dtype=float
        ),
    ],
)
def test_every_container_gives_the_same_model(convert):
    X, y = curved(200, n_classes=3)
    X = X.astype(np.float32).astype(float)
    X.flags.writeable = False
    expected = SVC(tol=1e-9).fit(X, y).decision_function(X)
    model = SVC(tol=1e-9).fit(convert(X), y)
    for rows in (slice(None), slice(7, 8)):
        scores = model.decision_function(convert(X[rows]))
        np.testing.assert_allclose(scores, expected[rows], atol=1e-6)


@pytest.mark.parametrize("model", [SVR(tol=1e-9), SVC(tol=1e-9, class_weight="balanced")], ids=repr)
def test_integer_weights_are_repeated_rows(model):
    X, y = curved(120, n_classes=3)
    repeats = np.random.default_rng(0).integers(0, 4, 120) * (1 + (y == 1))
    expected = outputs(model.fit(np.repeat(X, repeats, axis=0), np.repeat(y, repeats)), X)
    np.testing.assert_allclose(outputs(model.fit(X, y, repeats), X), expected, atol=1e-6)
    assert repeats[model.support_].all()


def test_a_class_without_weight_is_deleted():
    X, codes = curved(120, n_classes=3)
    y = np.array(["a", "b", "c"])[codes]
    model = SVC().fit(X, y, 1.0 * (y != "a"))
    assert model.classes_.tolist() == ["b", "c"]
    assert (model.predict(X) == SVC().fit(X[y != "a"], y[y != "a"]).predict(X)).all()


@pytest.mark.parametrize("cache_size", [0.01, 200])
@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_precomputed_and_callable_kernels(n_classes, cache_size):
    X, y = curved(700, n_classes=n_classes)
    kind, new = SVR if n_classes is None else SVC, curved(40, seed=1)[0]

    def rbf(A, B):
        return kernel_matrix("rbf", A, B, 0.4)

    expected = outputs(kind(gamma=0.4, tol=1e-8).fit(X, y), new)
    called = kind(kernel=rbf, tol=1e-8, cache_size=cache_size).fit(X, y)
    given = kind(kernel="precomputed", tol=1e-8).fit(rbf(X, X), y)
    np.testing.assert_allclose(outputs(called, new), expected, atol=1e-5)
    np.testing.assert_allclose(outputs(given, rbf(new, X)), expected, atol=1e-5)
    assert called.certificate_.gap <= 1e-8 and given.certificate_.gap <= 1e-8


def test_a_callable_kernel_on_strings():
    def shared_letters(A, B):
        return np.array([[len(set(a) & set(b)) for b in B] for a in A])

    words, y = ["ab", "abc", "ac", "xy", "xyz", "yz"], [0, 0, 0, 1, 1, 1]
    model = SVC(kernel=shared_letters).fit(words, y)
    assert model.predict(["cab", "zx"]).tolist() == [0, 1]


def test_precomputed_kernels_are_cut_into_folds():
    X, y = curved(100)
    scores = cross_val_score(SVC(kernel="precomputed"), X @ X.T, y)
    np.testing.assert_array_equal(scores, cross_val_score(SVC(kernel="linear"), X, y))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_slack_and_margin_add_up_to_the_objective(n_classes):
    X, y = curved(150, n_classes=n_classes)
    model = SVC(C=3.0).fit(X, y)
    objective = np.sum(2 / model.margin_**2) + 3 * model.slack(X, y).sum()
    assert objective == pytest.approx(model.certificate_.objective, 1e-10)


@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize("n_classes", [2, 6])
def test_probabilities_agree_with_predict(n_classes, break_ties):
    X, y = curved(150, n_classes=n_classes)
    new = 2 * curved(3000, seed=1)[0]
    model = SVC(probability=True, break_ties=break_ties).fit(X, y)
    probabilities, labels = model.predict_proba(new), model.predict(new)
    np.testing.assert_array_equal(labels, SVC(break_ties=break_ties).fit(X, y).predict(new))
    np.testing.assert_array_equal(labels, probabilities.argmax(axis=1))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(np.log(probabilities), model.predict_log_proba(new), atol=1e-15)


@pytest.mark.parametrize("chosen", [{}, {"kernel": "linear"}, {"n_components": 100}], ids=str)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_are_calibrated(n_classes, chosen):
    X, y = curved(4000, n_classes=n_classes)
    model = SVC(probability=True, **chosen).fit(X[:1000], y[:1000])
    platt = CalibratedClassifierCV(SVC(**chosen), ensemble=False).fit(X[:1000], y[:1000])
    probabilities = model.predict_proba(X[1000:])
    assert abs(probabilities.max(axis=1).mean() - model.score(X[1000:], y[1000:])) < 0.04
    theirs = log_loss(y[1000:], platt.predict_proba(X[1000:]))
    assert log_loss(y[1000:], probabilities) < 1.05 * theirs


def test_probabilities_with_classes_of_one_row():
    X = np.arange(6.0)[:, None]
    for y in ([0, 0, 0, 1, 1, 2], [0, 1, 2, 3, 4, 5]):
        model = SVC(probability=True, C=100.0).fit(X, y)
        assert model.predict_proba(X).argmax(axis=1).tolist() == y
    assert not hasattr(SVC(), "predict_proba")


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"C": 0}, "'C' parameter"),
        ({"gamma": -1.0}, "'gamma' parameter"),
        ({"gamma": "large"}, "'scale', 'auto'"),
        ({"kernel": "gauss"}, "'laplacian'"),
        ({"degree": 1.5}, "'degree' parameter"),
        ({"max_iter": -2}, "'max_iter' parameter"),
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": "sigmoid", "C": np.inf}, "indefinite kernel"),
        ({"kernel": lambda A, B: A}, "returned the shape"),
        ({"kernel": "poly", "degree": 400, "gamma": 1e3}, "overflow"),
    ],
)
def test_bad_settings_are_named(chosen, message):
    with pytest.raises(InputError, match=message):
        SVC(**chosen).fit(*curved(20))


def test_too_many_classes_are_refused_at_once():
    with pytest.raises(InputError, match=r"1,000,000 classes needs .* use SVR"):
        SVC().fit(np.zeros((10**6, 1)), np.arange(10**6))


def test_missing_values_are_named():
    X, y = curved(20)
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = SVC().fit(frame, y)
    frame.loc[3, "c"] = np.nan
    for call in (lambda: SVC().fit(frame, y), lambda: model.predict(frame)):
        with pytest.raises(InputError, match="column 'c', contains NaN in row 3"):
            call()


@pytest.mark.parametrize(
    "model", [SVC(probability=True), SVR(), SVC(n_components=9), SVCCV(Cs=2, gammas=2)], ids=repr
)
def test_saved_models_predict_the_same(model, tmp_path):
    X, y = curved(60, n_classes=3)
    X = sparse.csr_array(X)
    expected = outputs(model.fit(X, y), X)
    save(model, tmp_path / "model.mfit")
    for copy in (load(tmp_path / "model.mfit"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(outputs(copy, X), expected)


def test_concurrent_fits_are_bit_identical():
    X, y = curved(4000)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: SVC().fit(X, y).dual_coef_, range(3))
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_ctrl_c_ends_a_long_fit(n_classes):
    X, y = curved(200_000, 20, n_classes)
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            SVC(C=1000.0).fit(X, y)
    finally:
        timer.cancel()


def test_the_progress_bar_shows_the_gap(capsys):
    SVC(verbose=True).fit(*curved(1000))
    assert "gap" in capsys.readouterr().err


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("C", [1.0, 1e7], ids=["dual solver", "linear solver"])
@pytest.mark.parametrize("most_dense", [0, 10**6])
def test_a_linear_kernel_on_sparse_rows_has_sparse_slopes(n_classes, C, most_dense, monkeypatch):
    monkeypatch.setattr(kernel_scores, "_MOST_DENSE_SLOPES", most_dense)
    rng = np.random.default_rng(0)
    X, y = sparse.random_array((60, 90), density=0.2, format="csr", rng=rng), np.arange(60)
    settings = {"kernel": "linear", "C": C, "tol": 1e-9, "decision_function_shape": "ovo"}
    model, dense = (SVC(**settings).fit(rows, y % n_classes) for rows in (X, X.toarray()))
    np.testing.assert_allclose(model.coef_.toarray(), dense.coef_, atol=1e-4)
    for rows in (X, X.toarray()):
        expected = dense.decision_function(rows)
        np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-4)
    X.data[0] = np.nan
    with pytest.raises(InputError, match="NaN in row 0"):
        model.predict(X)


def test_values_whose_variance_overflows_are_refused():
    with pytest.raises(InputError, match="overflow"):
        SVC().fit([[1e308], [1e307], [0.0]], [0, 1, 0])


@pytest.mark.parametrize("kind", [SVC, SVR])
def test_scikit_learns_checks_of_a_precomputed_kernel(kind):
    check_estimator(kind(kernel="precomputed", tol=1e-12), on_skip=None)
