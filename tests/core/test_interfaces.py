"""Lists, frames and columns take short cuts past scikit-learn's checks, to the same results."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.metrics import accuracy_score, r2_score

import marginfit as mf

rng = np.random.default_rng(0)
X = np.c_[rng.standard_normal(40), rng.integers(9, size=40), rng.random(40) < 0.5]
y = X @ [1, 0.5, -1] + rng.standard_normal(40)
labels = np.array(["b", "c", "a"])[np.digitize(y, [1, 2.5])]
columns = {"u": X[:, 0], "v": X[:, 1].astype(int), "w": X[:, 2] > 0}
forms = pytest.mark.parametrize(
    ("rows", "column"),
    [
        (X.tolist(), np.ndarray.tolist),
        (pd.DataFrame(columns), pd.Series),
        (pd.DataFrame(X), lambda values: pd.Series(values, dtype="category")),
        (pl.DataFrame(columns), pl.Series),
    ],
)


@forms
def test_every_form_gives_the_same_model_and_score(rows, column):
    ridge = mf.Ridge().fit(rows, column(y))
    np.testing.assert_allclose(ridge.coef_, mf.Ridge().fit(X, y).coef_)
    assert ridge.score(rows, column(y)) == pytest.approx(r2_score(y, ridge.predict(rows)), 1e-14)
    svm = mf.LinearSVC().fit(rows, column(labels))
    assert svm.classes_.tolist() == ["a", "b", "c"]
    assert svm.predict(rows).tolist() == mf.LinearSVC().fit(X, labels).predict(X).tolist()
    assert svm.score(rows, column(labels)) == accuracy_score(labels, svm.predict(rows))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_column_names_are_kept_and_checked(frame):
    model = mf.Ridge().fit(frame(columns), y)
    assert model.feature_names_in_.tolist() == ["u", "v", "w"]
    # Before 1.9, scikit-learn does not see a Polars frame's names, and our own check speaks.
    is_ours = frame is pl.DataFrame and sklearn.__version__.startswith("1.8.")
    with pytest.raises(ValueError, match="'w' where the fit had 'u'" if is_ours else "same order"):
        model.predict(frame(dict(reversed(columns.items()))))
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("present", [3, True])
def test_a_missing_cell_is_located(frame, present):
    with pytest.raises(mf.InputError, match="'v', contains NaN in row 1"):
        mf.Ridge().fit(frame({"u": [0.5, 1.0, 2.0], "v": [present, None, present]}), y[:3])


@pytest.mark.parametrize("column", [pd.Series, pl.Series])
def test_a_missing_label_is_refused(column):
    gappy = column([None, *labels[1:].tolist()])
    with pytest.raises((ValueError, TypeError)):
        mf.LinearSVC().fit(X, gappy)
    with pytest.raises((ValueError, TypeError)):
        mf.LinearSVC().fit(X, labels).score(X, gappy)


def test_unusual_targets_are_scored_as_scikit_learn_does():
    model = mf.Ridge().fit(X, y)
    assert model.score(X, np.ones(40)) == r2_score(np.ones(40), model.predict(X)) == 0
    assert model.score(X, y, X[:, 1]) == r2_score(y, model.predict(X), sample_weight=X[:, 1])
    with pytest.raises(ValueError, match="NaN"):
        model.score(X, y * np.nan)
    with pytest.raises(ValueError, match="continuous"):
        mf.LinearSVC().fit(X, y > 1).score(X, y)
