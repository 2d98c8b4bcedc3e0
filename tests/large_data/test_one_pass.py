"""A table model from the survey's own moments equals the one from encoded rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import marginfit as mf
from marginfit.io.read import ReadOptions
from marginfit.workflow.file_rows import file_rows
from marginfit.workflow.row_filter import RowFilter
from marginfit.workflow.rows import Rows
from marginfit.workflow.sample import sample_rows


@pytest.fixture(scope="module")
def table(frame):
    rng = np.random.default_rng(1)
    table = frame.drop(columns="grade").assign(
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 900, len(frame)), "D"),
        price=rng.lognormal(size=len(frame)).astype(np.float32),
        flag=rng.random(len(frame)) < 0.2,
        shop=rng.choice([*"abcdefghijkl", " a"], len(frame)),
        name=[f"row {i}" for i in range(len(frame))],
        same=7.0,
    )
    table.loc[::17, "y"] = np.nan
    return table


@pytest.fixture(scope="module")
def gappy(table):
    table = table.copy()
    for name, rows in (("time", slice(5, 90)), ("day", slice(2000, None, 7)), ("shop", [9, 2900])):
        table.loc[rows, name] = None
    return table


def streamed(table, tmp_path, kind="parquet"):
    for index, start in enumerate(range(0, len(table), 1100)):
        getattr(table[start : start + 1100], f"to_{kind}")(
            tmp_path / f"{index}.{kind}", index=False
        )
    return file_rows(tmp_path, ReadOptions(streamed=True))


def assert_same_fit(rows, options, monkeypatch, passes):
    monkeypatch.setattr("marginfit.workflow.tuning._MOST_SHUFFLED_ROWS", 100)
    model = mf.fit_table(rows, "y", **options)
    assert rows.passes == passes
    monkeypatch.setattr("marginfit.workflow.fitting.surveyed_folds", lambda *_: 0)
    expected = mf.fit_table(rows, "y", **options)
    assert model.coefficients == pytest.approx(expected.coefficients, rel=1e-9, abs=1e-13)
    assert model.intercept == pytest.approx(expected.intercept, rel=1e-9)
    assert model.settings == pytest.approx(expected.settings, rel=1e-9)
    assert (model.notes, model.findings) == (expected.notes, expected.findings)
    if expected.summary is not None:
        assert_allclose(model.summary.stderr, expected.summary.stderr, rtol=1e-9)
        assert model.summary.aic == pytest.approx(expected.summary.aic, rel=1e-9)


@pytest.mark.parametrize("model", ["ols", "ridge", "lasso"])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "log": "price", "categorical": "count"}])
def test_complete_features_take_one_pass(table, tmp_path, monkeypatch, model, options):
    assert_same_fit(streamed(table, tmp_path), {"model": model, **options}, monkeypatch, 1)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("options", "passes"),
    [
        ({"model": "ridge"}, 1),
        ({"model": "ols", "missing": "impute"}, 1),
        ({"model": "ols"}, 2),
        ({"model": "ridge", "max_levels": 5}, 2),
        ({"model": "ridge", "interact": "a:kind"}, 2),
    ],
)
def test_missing_cells_and_what_takes_a_pass_more(
    gappy, tmp_path, monkeypatch, kind, options, passes
):
    assert_same_fit(streamed(gappy, tmp_path, kind), options, monkeypatch, passes)


def test_nan_that_is_not_null_is_missing_and_infinity_is_named():
    x, z, y = np.random.default_rng(0).normal(size=(3, 5000))
    x[4000] = np.nan
    model = mf.fit_table({"x": x, "z": z, "y": y}, "y", missing="impute")
    filled = np.column_stack([np.nan_to_num(x, nan=np.nanmean(x)), np.isnan(x), z, np.ones(5000)])
    assert_allclose(list(model.coefficients.values()), np.linalg.lstsq(filled, y)[0][:3], 1e-9)
    assert (model.encoding.features[1].low, model.encoding.features[1].high) == (z.min(), z.max())
    z[17] = -np.inf
    with pytest.raises(mf.InputError, match="'z' holds -inf"):
        mf.fit_table({"x": x, "z": z, "y": y}, "y")


def test_a_sample_is_even_and_does_not_depend_on_the_batches():
    table = pa.table({"n": np.where(np.arange(600_000) % 3, np.arange(600_000.0), np.nan)})
    batched = Rows(lambda: [table[:7], table[7:250_000], table[250_000:]], table.schema)
    whole, cut = (sample_rows(r, RowFilter(("n",)), 400_000) for r in (Rows.of(table), batched))
    assert whole == cut
    for groups in (whole["n"].to_numpy() // 60_000, whole["n"].to_numpy() % 10):
        assert_allclose(np.bincount(groups.astype(int)), 10_000, rtol=0.01)
