"""Fits on a cluster of worker processes equal those on one array."""

import os
import pickle
import uuid

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import marginfit as mf
from marginfit.core.dask_design import DaskDesign
from marginfit.core.moments import block_moments
from marginfit.io.read import ReadOptions, open_table

NUMBERS = ["a", "near", "time", "count"]
LENGTHS = (700, 0, 1, 1799, 500)


@pytest.fixture(autouse=True)
def on_the_cluster(client):
    # Not in Dask's configuration, which is pickled for the replacement of a killed worker.
    with client.as_current():
        yield


@pytest.fixture
def arrays(frame):
    X, y = frame[NUMBERS].to_numpy(float), frame["y"].to_numpy()
    return X, y, da.from_array(X, (LENGTHS, (1, 3))), da.from_array(y, 1000)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("LinearRegression", {}),
        ("RidgeCV", {"cv": 4, "alphas": [1e-6, 1e-2, 10]}),
        ("LassoCV", {"cv": 4, "alphas": [1e-3, 1e-1]}),
    ],
)
def test_arrays_cut_in_any_way(arrays, frame, name, settings):
    X, y, lazy_X, lazy_y = arrays
    weight = frame["w"].to_numpy()
    expected = getattr(mf, name)(**settings).fit(X, y, sample_weight=weight)
    model = clone(expected).fit(lazy_X, lazy_y, sample_weight=weight)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-9)
    assert_allclose(model.intercept_, expected.intercept_, rtol=1e-9)


def test_filtered_data_frames_and_several_targets(folders, frame):
    lazy = dd.read_parquet(folders["parquet"])
    lazy, kept = lazy[lazy["a"] > -1], frame[frame["a"] > -1]
    expected = mf.Ridge().fit(kept[NUMBERS], kept[["y", "w"]])
    model = mf.Ridge().fit(lazy[NUMBERS], lazy[["y", "w"]])
    assert_allclose(model.coef_, expected.coef_, rtol=1e-9)
    assert list(model.feature_names_in_) == NUMBERS
    assert_allclose(model.predict(lazy[NUMBERS]).compute(), model.predict(kept[NUMBERS]), atol=1e-9)
    with pytest.raises(mf.InputError, match="'count' where the fit had 'a'"):
        model.predict(lazy[NUMBERS[::-1]])


@pytest.mark.parametrize(
    ("name", "settings"),
    [("LinearSVC", {"class_weight": "balanced"}), ("SVC", {"n_components": 9})],
)
def test_machines_with_text_labels(frame, name, settings):
    X, lazy = frame[["a", "count"]], dd.from_pandas(frame, npartitions=2)
    expected = getattr(mf, name)(**settings).fit(X, frame["grade"])
    model = clone(expected).fit(lazy[["a", "count"]], lazy["grade"])
    assert model.certificate_.objective == pytest.approx(expected.certificate_.objective, model.tol)
    assert_array_equal(model.predict(lazy[["a", "count"]]).compute(), model.predict(X))
    scores = model.decision_function(lazy[["a", "count"]])
    assert_allclose(scores.compute(), model.decision_function(X), atol=1e-9)


def test_a_data_frame_is_computed_once_and_need_not_be_cut_like_its_target(frame, tmp_path):
    def mark(part):
        (tmp_path / uuid.uuid4().hex).touch()
        return part

    lazy = dd.from_pandas(frame[[*NUMBERS, "y"]], npartitions=3)
    watched = lazy.map_partitions(mark, meta=lazy._meta)
    expected = mf.LinearRegression().fit(frame[NUMBERS], frame["y"]).coef_
    assert_allclose(mf.LinearRegression().fit(watched[NUMBERS], lazy["y"]).coef_, expected, 1e-9)
    assert len(os.listdir(tmp_path)) == 3
    y = da.from_array(frame["y"].to_numpy(), ((5, 2000, 995),))
    assert_allclose(mf.LinearRegression().fit(lazy[NUMBERS], y).coef_, expected, 1e-9)
    weight = lazy["a"].abs().mask(lazy["time"] == frame["time"][2500], -1.0)
    with pytest.raises(mf.InputError, match="in row 2500"):
        mf.Ridge().fit(lazy[NUMBERS], lazy["y"], weight)


def test_correlation(arrays):
    X, _, lazy_X, _ = arrays
    assert_allclose(mf.pearson(lazy_X).statistic, np.corrcoef(X.T), atol=1e-10)


def test_rows_stay_on_the_workers_and_predict_is_lazy(arrays, tmp_path):
    # Workers cannot import this module, so what they run is local, and pickled by value.
    def mark_process(block):
        (tmp_path / str(os.getpid())).touch()
        return block

    X, y, lazy_X, lazy_y = arrays
    watched = lazy_X.map_blocks(mark_process, meta=X[:0])
    model = mf.LinearRegression().fit(X, y)
    expected, predictions = model.predict(X), model.predict(watched)
    assert (predictions.chunks, os.listdir(tmp_path)) == ((LENGTHS,), [])
    model.fit(watched, -lazy_y)
    assert_allclose(predictions.compute(), expected, atol=1e-9)
    assert str(os.getpid()) not in os.listdir(tmp_path)


def test_what_reaches_the_client_does_not_grow_with_the_rows():
    designs = [DaskDesign(da.ones((n_rows, 5), chunks=(500, 5))) for n_rows in (1000, 10_000)]
    small, large = (len(pickle.dumps(design.reduce(block_moments))) for design in designs)
    assert small == large < 2000


def test_mistakes_are_named(arrays, frame):
    X, y, lazy_X, lazy_y = arrays
    X = X.copy()
    X[2600, 2] = np.nan
    cases = {
        "'x2', contains NaN in row 2600": (da.from_array(X, 1000), y),
        "inconsistent numbers": (lazy_X, lazy_y[1:]),
        "not negative": (lazy_X, lazy_y, -lazy_y),
        "'kind' holds": (dd.from_pandas(frame[["a", "kind"]], npartitions=1), y),
        "two dimensions": (lazy_y, lazy_y),
    }
    for message, arguments in cases.items():
        with pytest.raises(mf.InputError, match=message):
            mf.Ridge().fit(*arguments)
    with pytest.raises(mf.InputError, match="n_components"):
        mf.SVR().fit(lazy_X, lazy_y)
    with pytest.raises(mf.InputError, match="continuous"):
        mf.LinearSVC().fit(lazy_X, lazy_y)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_workers_read_the_files(client, folders, frame, kind, monkeypatch):
    monkeypatch.delattr("marginfit.io.parts.Part.batches")  # In this process only.
    read = ReadOptions(scheduler=client.scheduler.address)
    model = mf.fit_table(folders[kind], "y", drop=["grade", "w"], read=read)
    expected = mf.fit_table(frame, "y", drop=["grade", "w"])
    assert_allclose(model.summary.coef, expected.summary.coef, rtol=1e-9)
    assert_allclose(model.predict(folders[kind], read), expected.predict(frame), atol=1e-8)


def test_stretches_of_one_text_file_are_separate_tasks(client, tmp_path):
    x = np.random.default_rng(0).normal(size=100_000).round(4)
    pd.DataFrame({"x": x, "y": x**3}).to_csv(path := tmp_path / "t.csv", index=False)
    assert len(open_table(path).files[0].remote_pieces(2**20)) > 2
    rows = mf.scan(path, "y", scheduler=client.scheduler.address, memory="1MB")
    model, expected = mf.LassoCV().fit(rows), mf.LassoCV().fit(x[:, None], x**3)
    assert_allclose(model.mse_path_, expected.mse_path_, rtol=1e-9)


def test_a_worker_killed_in_mid_fit_changes_nothing(arrays, client, tmp_path):
    def die_once(block, block_id=None):
        if block_id == (3, 0) and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return block

    X, _, lazy_X, lazy_y = arrays
    expected = mf.LinearRegression().fit(lazy_X, lazy_y)
    doomed = lazy_X.map_blocks(die_once, meta=X[:0])
    model = mf.LinearRegression().fit(doomed, lazy_y)
    client.wait_for_workers(2, timeout=120)  # Later tests get a whole cluster.
    assert (tmp_path / "died").exists()
    assert_array_equal(model.coef_, expected.coef_)
