"""Published results: NIST's certified values, and The Elements of Statistical Learning."""

import json

import numpy as np
import pandas as pd
import pytest
from support import NIST_SETS, correct_digits, data_file, in_batches, nist_problem

import marginfit as mf


def by_fit(model, X, y):
    return model.fit(X, y)


def by_batches(model, X, y):
    return model.fit(in_batches(X, y))


def row_by_row(model, X, y):
    for row in range(len(y)):
        model.partial_fit(X[row : row + 1], y[row : row + 1])
    return model


@pytest.mark.filterwarnings("ignore::marginfit.DependentColumnsWarning")
@pytest.mark.parametrize("fit", [by_fit, by_batches, row_by_row])
@pytest.mark.parametrize("name", NIST_SETS)
def test_nist(name, fit):
    X, y, certified = nist_problem(name)
    X = np.hstack([X**power for power in range(1, certified["degree"] + 1)])
    model = fit(mf.LinearRegression(fit_intercept=certified["intercept"]), X, y)
    coef = np.r_[model.intercept_, model.coef_] if certified["intercept"] else model.coef_
    summary = model.summary()
    for found in (coef, summary.coef):
        assert correct_digits(found, certified["coef"]) >= (7 if name == "Filip" else 12)
    assert correct_digits(summary.stderr, certified["stderr"]) >= (7 if name == "Filip" else 10)
    assert summary.r2 == pytest.approx(float(certified["r_squared"]), abs=1e-9)
    assert model.rank_ == X.shape[1]


def test_prostate_table_to_every_printed_digit():
    book = json.loads(data_file("prostate_esl.json").read_text())
    frame = pd.read_csv(data_file("prostate.csv"))
    X = frame[book["terms"][1:]]
    X, train = (X - X.mean()) / X.std(), frame["train"] == "T"
    summary = mf.LinearRegression().fit(X[train], frame["lpsa"][train]).summary()
    for found, column in ((summary.coef, "coef"), (summary.stderr, "stderr"), (summary.t, "z")):
        assert np.round(found, 2).tolist() == book["table_3_2"][column]
