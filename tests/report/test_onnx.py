import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import marginfit as mf
from marginfit.cli.main import main
from marginfit.workflow.onnx_export import export_onnx

FEATURES = ["area", "age", "sold", "town"]


def run(exported, feed):
    onnx.checker.check_model(exported, full_check=True)
    return onnxruntime.InferenceSession(exported.SerializeToString()).run(None, feed)


def feed_of(exported, table):
    def cells(column):
        if column.dtype.kind == "M":
            return column.to_numpy("datetime64[us]").view(np.int64)
        return column.to_numpy() if column.dtype.kind == "f" else column.fillna("").to_numpy(object)

    return {each.name: cells(table[each.name]) for each in exported.graph.input}


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9, equal_nan=True, strict=True)


@pytest.fixture
def new(sales):
    """Rows with unseen and padded levels, and cells that allow no prediction."""
    rows = sales[FEATURES].copy()
    rows.loc[:4, "town"] = ["Oslo", "  New York ", "   ", "New", "-999"]
    rows.loc[5:9, "area"] = [np.nan, -999, np.inf, 0, -4]
    return rows


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"model": "ols"},
        {"model": "ols", "missing": "impute", "log": ["area", "price"], "na": ["-999"]},
        {"model": "ols", "missing": "impute", "degree": 3},
        {"model": "ridge", "interact": ["area:town", "age:sold"], "max_levels": 3},
        {"model": "lasso", "degree": 2},
        {"model": "elastic-net"},
        {"model": "sgd"},
        {"model": "svm"},
        {"model": "svm", "landmarks": 30, "missing": "drop"},
    ],
    ids=str,
)
def test_amounts_match(sales, new, options):
    model = mf.fit_table(sales, "price", features=FEATURES, **options)
    exported = export_onnx(model)
    (found,) = run(exported, feed_of(exported, new))
    assert_close(found, model.predict(new))
    assert np.isnan(found[7]) and np.isfinite(found).sum() > 190


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("target", ["dear", "band"])
@pytest.mark.parametrize(
    "options",
    [{"model": "linear-svm"}, {"model": "sgd"}, {"model": "svm"}, {"landmarks": 30}],
    ids=str,
)
def test_classes_and_probabilities_match(sales, new, target, options):
    model = mf.fit_table(sales, target, features=FEATURES, **options)
    exported = export_onnx(model)
    classes, shares = run(exported, feed_of(exported, new))
    assert classes.tolist() == [name or "" for name in model.predict(new)]
    assert_close(shares, model.predict_proba(new))
    facts = {entry.key: json.loads(entry.value) for entry in exported.metadata_props}
    assert facts["classes"] == list(model.classes)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("rows", [[], [2], [0]])
def test_no_rows_or_one_blank_row(sales, new, rows):
    model = mf.fit_table(sales, "price", "ridge", features=FEATURES)
    exported = export_onnx(model)
    assert_close(run(exported, feed_of(exported, new.iloc[rows]))[0], model.predict(new)[rows])


@pytest.mark.parametrize("spread", [1 + 2e-8, 0.7])
def test_the_optimiser_rounds_no_factor_to_float32(spread):
    x = np.random.default_rng(0).normal(size=50)
    x = (x - x.mean()) / x.std() * spread
    table = pd.DataFrame({"prediction": x, "y": x[::-1] * 1e-9 + x})
    model = mf.fit_table(table, "y", "ridge")
    exported = export_onnx(model)
    assert [each.name for each in exported.graph.output] == ["prediction_"]
    found = run(exported, {"prediction": x})[0]
    np.testing.assert_allclose(found, model.predict(table), rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    "estimator",
    [
        *(mf.SVC(kernel=k, coef0=0.3) for k in ("linear", "rbf", "poly", "laplacian")),
        mf.SVC(break_ties=True),
        mf.LinearSVC(),
    ],
    ids=repr,
)
def test_bare_classifiers(estimator):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(400, 3)), rng.integers(4, size=400)
    classes, scores = run(export_onnx(estimator.fit(X, y)), {"X": X})
    assert classes.astype(int).tolist() == estimator.predict(X).tolist()
    if isinstance(estimator, mf.SVC):
        estimator.set_params(decision_function_shape="ovo")
    assert_close(scores, estimator.decision_function(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("estimator", "shift", "n_targets"),
    [
        (mf.SVR(), 1e6, 1),
        (mf.SVR(epsilon=100), 0, 1),
        (mf.SVR(kernel="sigmoid", gamma=0.01), 0, 1),
        (mf.Ridge(), 0, 2),
        (mf.PolynomialRegression(4), 2000, 2),
    ],
    ids=repr,
)
def test_bare_regressors(estimator, shift, n_targets):
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(90, 2)) + shift, rng.normal(size=(90, n_targets)).squeeze()
    assert_close(run(export_onnx(estimator.fit(X, y)), {"X": X})[0], estimator.predict(X))


def test_sparse_coefficients():
    X = sparse.random(60, 9, 0.4, "csr", random_state=0)
    y, feed = X @ np.arange(9.0), {"X": X.toarray()}
    for model in (mf.SGDRegressor().fit(X, y).sparsify(), mf.SVR(kernel="linear").fit(X, y)):
        found = run(export_onnx(model), feed)[0]
        assert found.shape == y.shape
        assert_close(found, model.predict(X))


def test_wide_libsvm_text_takes_one_matrix(tmp_path):
    X = sparse.random(60, 30_000, 0.001, "csr", random_state=0)
    dump_svmlight_file(X, np.arange(60) % 2, path := str(tmp_path / "wide.svm"))
    model = mf.fit_table(path, model="sgd")
    feed = {"features": X[:, : model.encoding.sparse.width].toarray()}
    assert_close(run(export_onnx(model), feed)[1], model.predict_proba(path))


def exit_status(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main([str(each) for each in arguments])
    return stopped.value.code


def test_the_command_writes_the_file_and_spares_the_model(sales, tmp_path, capsys):
    model, saved = mf.fit_table(sales, "price", "ridge", features=["area"]), tmp_path / "m.mfit"
    mf.save(model, saved)
    assert exit_status("export", saved, "--onnx", tmp_path / "m.onnx") == 0
    exported = onnx.load(tmp_path / "m.onnx")
    assert_close(run(exported, feed_of(exported, sales))[0], model.predict(sales))
    assert exit_status("export", saved, "--onnx", saved) == 2
    assert "would be overwritten" in capsys.readouterr().err
    assert mf.load(saved).n_rows == model.n_rows


def test_what_cannot_be_exported_is_named(sales):
    with pytest.raises(mf.InputError, match="baseline"):
        export_onnx(mf.fit_table(sales, "price", "baseline"))
    with pytest.raises(mf.InputError, match="precomputed"):
        export_onnx(mf.SVC(kernel="precomputed").fit(np.eye(4), [0, 1, 0, 1]))
    with pytest.raises(mf.InputError, match="fitted"):
        export_onnx(mf.Ridge())


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['onnx'] = None; import marginfit.workflow.onnx_graph"
    failed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "onnx extra" in failed.stderr
