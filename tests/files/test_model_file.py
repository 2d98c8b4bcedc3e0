"""Model files: every model comes back the same, and no damaged file comes back at all."""

import datetime
import json
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from safetensors import safe_open
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, RepeatedKFold

import marginfit as mf
from marginfit.workflow.model_file import checksum
from marginfit.workflow.model_file_classes import MODULE_OF, listed_class
from marginfit.workflow.registry import MODELS

EXPORTED = [getattr(mf, name) for name in mf.__all__]
ESTIMATORS = [c for c in EXPORTED if isinstance(c, type) and issubclass(c, BaseEstimator)]
OUTPUTS = ("predict", "decision_function", "predict_proba")


def problem(classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = X @ [1, -2, 0.5] + rng.normal(size=60)
    return X, np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])] if classes else y


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(model):
        mf.save(model, tmp_path / "model.mfit")
        return mf.load(tmp_path / "model.mfit")

    return reloaded


@pytest.fixture
def saved(tmp_path):
    mf.save(mf.Lasso(0.1).fit(*problem(False)), path := tmp_path / "model.mfit")
    return path


def rewrite(path, change, sign=True):
    with safe_open(path, "numpy") as file:
        metadata, tensors = file.metadata(), {n: file.get_tensor(n) for n in sorted(file.keys())}
    change(metadata, tensors)
    if sign:
        metadata["sha256"] = checksum(metadata, tensors)
    safetensors.numpy.save_file(tensors, path, metadata)


@pytest.mark.parametrize("form", ["frame", "sparse"])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_estimator_predicts_the_same(reloaded, kind, form):
    model = kind()
    if "probability" in model.get_params():
        model.set_params(probability=True)
    X, y = problem(is_classifier(model))
    X = pd.DataFrame(X, columns=[*"abc"]) if form == "frame" else sparse.csr_array(X)
    copy = reloaded(model.fit(X, y))
    assert (type(copy), repr(copy), vars(copy).keys()) == (kind, repr(model), vars(model).keys())
    assert copy.certificate_ == model.certificate_
    for method in (name for name in OUTPUTS if hasattr(model, name)):
        np.testing.assert_array_equal(
            getattr(copy, method)(X), getattr(model, method)(X), strict=True
        )


@pytest.mark.filterwarnings("ignore:.*(cell is missing|cells were filled)")
@pytest.mark.parametrize(("name", "task"), [(n, t) for n in MODELS for t in MODELS[n].tasks])
def test_every_table_model_predicts_the_same(reloaded, name, task):
    X, y = problem(task == "classification")
    frame = pd.DataFrame({"a": X[:, 0], "b": np.exp(X[:, 1]), "y": y})
    frame["kind"] = np.where(X[:, 2] > 0, "é", "=x")
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(60) % 17, "D")
    frame.loc[3, "a"] = np.nan
    model = mf.fit_table(frame, target="y", model=name, log="b", interact="a:kind")
    copy = reloaded(model)
    np.testing.assert_array_equal(copy.predict(frame), model.predict(frame))
    assert str(copy) == str(model)


def test_a_loaded_model_summarises_and_learns_on(reloaded):
    X, y = problem(False)
    model = mf.LinearRegression().partial_fit(X[:30], y[:30])
    copy = reloaded(model)
    assert str(copy.summary()) == str(model.summary())
    np.testing.assert_array_equal(*(m.partial_fit(X[30:], y[30:]).coef_ for m in (copy, model)))


def test_splitters_and_random_states_are_settings(reloaded):
    X, y = problem(False)
    folds = KFold(3, shuffle=True, random_state=np.random.RandomState(1))
    model = mf.LassoCV(cv=folds).fit(X, y)
    copy = reloaded(model)
    np.testing.assert_array_equal(copy.fit(X, y).mse_path_, model.fit(X, y).mse_path_)


def test_settings_as_users_give_them_are_kept(reloaded):
    X, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2
    folds = RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)
    ridge = mf.RidgeCV(pd.Series([1.0, 9.0]), cv=folds).fit(X, y)
    assert (reloaded(ridge).fit(X, y).cv_scores_ == ridge.cv_scores_).all()
    weighted = mf.SGDClassifier(class_weight=Counter({0: 1, 1: 3})).fit(X, y)
    assert reloaded(weighted).class_weight == {0: 1, 1: 3}


def test_plain_values_keep_their_types(reloaded):
    plain = [None, True, 2**70, -0.0, np.inf, "é\ud800", (1, [2]), {(1, 2): {3}}, range(1, 9, 2)]
    plain += [{"type": "object"}, datetime.date(2024, 1, 2), np.float32(0.1), np.str_("a")]
    assert repr(reloaded(plain)) == repr(plain)
    arrays = [np.arange(6.0).reshape(2, 3).T, np.arange(9)[::2], np.zeros((0, 3)), np.array(1.5)]
    arrays += [np.array([[1, "a"]], object), np.array(["NaT", "2024"], "M8[D]"), np.array([True])]
    for copy, array in zip(reloaded(arrays), arrays, strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)
        assert copy.flags.writeable


def test_code_and_unfitted_models_are_not_saved(saved):
    before = saved.read_bytes()
    model = mf.Lasso().fit(*problem(False))
    model.alpha = print
    with pytest.raises(mf.InputError, match=r"model\.alpha is a builtins"):
        mf.save(model, saved)
    with pytest.raises(NotFittedError):
        mf.save(mf.Lasso(), saved)
    assert saved.read_bytes() == before


def test_every_truncation_is_refused(saved):
    content = saved.read_bytes()
    for length in [*range(0, len(content), 7), len(content) - 1]:
        saved.write_bytes(content[:length])
        with pytest.raises(mf.InputError, match="truncated"):
            mf.load(saved)


def test_every_altered_byte_is_refused(saved):
    content = saved.read_bytes()
    for position in range(len(content)):
        altered = bytearray(content)
        altered[position] ^= 1 << position % 8
        saved.write_bytes(altered)
        with pytest.raises(mf.InputError):
            mf.load(saved)


def test_a_newer_format_asks_for_an_upgrade(saved):
    rewrite(saved, lambda metadata, _: metadata.update(format_version="2"), sign=False)
    with pytest.raises(mf.InputError, match=r"format '2'.*Upgrade"):
        mf.load(saved)


def test_a_pickle_or_a_foreign_class_is_not_run(saved):
    foreign = json.dumps({"type": "object", "class": "pathlib.Path", "state": {}})
    rewrite(saved, lambda metadata, _: metadata.update(model=foreign))
    with pytest.raises(mf.InputError, match="not one of this version's classes"):
        mf.load(saved)
    saved.write_bytes(pickle.dumps(mf.Lasso()))
    with pytest.raises(mf.InputError, match="not a marginfit model file"):
        mf.load(saved)


def test_sparse_indices_are_checked(saved):
    mf.save(sparse.csr_array(np.eye(2)), saved)
    rewrite(saved, lambda _, tensors: tensors["model[1]"].fill(99))
    with pytest.raises(mf.InputError, match="cannot be loaded"):
        mf.load(saved)


def test_the_listed_classes_exist():
    assert all(listed_class(name).__name__ == name for name in MODULE_OF)
