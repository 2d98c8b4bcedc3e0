"""A fit on files equals the fit on the same rows in memory."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import marginfit as mf
from marginfit.core.cold_copy import cold_copy
from marginfit.io.column_store import ColumnStore
from marginfit.io.read import ReadOptions, open_table
from marginfit.workflow.column_stats import describe_columns
from marginfit.workflow.file_rows import parse_memory

NUMBERS = ["a", "near", "time", "count"]
ONE_PASS = {
    "LinearRegression": {},
    "Ridge": {"alpha": 1e-3},
    "RidgeCV": {"cv": 4, "alphas": [1e-6, 1e-2, 10]},
    "Lasso": {"alpha": 0.01},
    "ElasticNet": {"alpha": 0.01},
    "LassoCV": {"cv": 4, "alphas": [1e-3, 1e-1]},
    "ElasticNetCV": {"cv": 4, "alphas": [1e-3, 1e-1]},
}


def indicators(frame):
    X = frame[NUMBERS].copy()
    for level in ("small", "tiny"):
        X[f"kind={level}"] = frame["kind"] == level
    return X.astype(float)


@pytest.fixture(params=["csv", "parquet"])
def folder(request, folders):
    return folders[request.param]


@pytest.mark.parametrize("name", ONE_PASS)
def test_one_pass_gives_the_coefficients_of_one_array(folder, frame, name):
    model = getattr(mf, name)(**ONE_PASS[name])
    expected = clone(model).fit(frame[NUMBERS], frame["y"], sample_weight=frame["w"])
    rows = mf.scan(folder, "y", features=NUMBERS, weights="w", memory="2MB")
    model.fit(rows)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-9)
    assert_allclose(model.intercept_, expected.intercept_, rtol=1e-9)
    assert (rows.rows.passes, list(model.feature_names_in_)) == (1, NUMBERS)


def test_a_level_that_first_appears_in_the_last_file(folder, frame):
    expected = mf.LinearRegression().fit(indicators(frame), frame["y"])
    rows = mf.scan(folder, "y", drop=["grade", "w"])
    model = mf.LinearRegression().fit(rows)
    assert_array_equal(model.feature_names_in_, expected.feature_names_in_)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-9)
    assert_allclose(model.summary().stderr, expected.summary().stderr, rtol=1e-9)
    assert rows.rows.passes == 2

    first_file = sorted(folder.iterdir())[0]
    predicted = model.predict(mf.scan(first_file, like=rows))
    assert_allclose(predicted, expected.predict(indicators(frame)[:700]), atol=1e-8)
    with pytest.raises(mf.InputError, match="5 columns, but the fit had 6"):
        model.predict(mf.scan(first_file, "y", drop=["grade", "w"]))


@pytest.mark.filterwarnings("ignore::marginfit.DependentColumnsWarning")
@pytest.mark.parametrize(
    "model",
    [
        mf.PolynomialRegression(6, columns=["a", "time"]),
        mf.PolynomialRegression(2, fit_intercept=False, columns=["a", "count"]),
        mf.PolynomialRegression(3, interaction_only=True),
        mf.PolynomialRegression(3, mf.Ridge(50.0)),
        mf.PolynomialRegression(2, mf.LassoCV(cv=3, alphas=[1e-3, 1e-2])),
        mf.PolynomialRegression(5, columns=["w"]),  # Four values, so two powers are dependent.
        mf.PolynomialRegressionCV(),
    ],
    ids=repr,
)
def test_polynomials_take_one_pass_over_sorted_rows(folders, frame, model):
    X = frame[["a", "time", "count", "w"]]
    expected = clone(model).fit(X, frame["y"])
    rows = mf.scan(folders["parquet"], "y", features=list(X), memory="1MB")
    model = clone(model).fit(rows)
    assert rows.rows.passes == 1
    assert getattr(model, "rank_", None) == getattr(expected, "rank_", None)
    assert_allclose(model.stable_coef_, expected.stable_coef_, rtol=1e-9, atol=1e-9)
    assert_allclose(model.predict(rows), expected.predict(X), atol=1e-9)


def test_levels_are_found_without_reading_the_numbers(tmp_path):
    lines = [f"{n},{'ab'[n % 2]},{n}\n" for n in range(30_000)]
    (tmp_path / "t.csv").write_text("x,kind,y\n" + "".join(lines) + "oops,c,1\n")
    rows = mf.scan(tmp_path / "t.csv", "y")
    assert rows.column_names == ["x", "kind=b", "kind=c"]
    with pytest.raises(mf.InputError, match="'oops' is not a number"):
        mf.Ridge().fit(rows)


def test_levels_come_from_the_names_of_folders_too(frame, tmp_path):
    frame[["a", "kind", "y"]].to_parquet(tmp_path, partition_cols=["kind"], index=False)
    expected = mf.Ridge().fit(indicators(frame).drop(columns=NUMBERS[1:]), frame["y"])
    assert_allclose(mf.Ridge().fit(mf.scan(tmp_path, "y")).coef_, expected.coef_, rtol=1e-9)


def test_correlation_and_collinearity(folders, frame):
    rows = mf.scan(folders["parquet"], features=NUMBERS)
    assert_allclose(mf.pearson(rows).statistic, frame[NUMBERS].corr(), atol=1e-10)
    assert_allclose(mf.collinearity(rows).vif, mf.collinearity(frame[NUMBERS]).vif, rtol=1e-9)
    assert rows.rows.passes == 2


@pytest.mark.parametrize(
    ("name", "target", "settings"),
    [
        ("LinearSVC", "grade", {"class_weight": "balanced"}),
        ("LinearSVC", "grade", {"loss": "hinge"}),
        ("LinearSVR", "y", {}),
        ("SVC", "grade", {"n_components": 20}),
        ("SVR", "y", {"n_components": 20}),
    ],
)
def test_machines_reach_the_objective_of_one_array(folders, frame, name, target, settings):
    model, X = getattr(mf, name)(**settings), frame[["a", "count"]]
    expected = clone(model).fit(X, frame[target], sample_weight=frame["w"])
    rows = mf.scan(folders["parquet"], target, features=["a", "count"], weights="w")
    model.fit(rows)
    assert model.certificate_.objective == pytest.approx(expected.certificate_.objective, model.tol)
    assert model.score(X, frame[target]) == pytest.approx(model.score(rows, frame[target]))
    assert_array_equal(getattr(model, "classes_", ()), getattr(expected, "classes_", ()))


def test_gradient_descent_passes_over_the_files(folders, frame):
    X, rows = frame[["a", "count"]], mf.scan(folders["parquet"], "y", features=["a", "count"])
    best = mf.LinearRegression().fit(X, frame["y"]).score(X, frame["y"])
    assert mf.SGDRegressor(random_state=0).fit(rows).score(X, frame["y"]) > best - 0.1


@pytest.mark.parametrize("work", [lambda rows: mf.SVR().fit(rows), lambda rows: mf.spearman(rows)])
def test_what_cannot_stream_says_so_before_reading(folders, work):
    rows = mf.scan(folders["csv"], "y", features=NUMBERS)
    with pytest.raises(mf.InputError, match="in memory"):
        work(rows)
    assert (rows.rows.passes, rows.rows.n_rows) == (0, None)


def test_missing_cells_are_refused_or_dropped_and_counted(tmp_path):
    (tmp_path / "1.csv").write_text("x,y\n1,2\n2,4\n")
    (tmp_path / "2.csv").write_text("x,y\n3,6\n,7\n")
    with pytest.raises(mf.InputError, match="'x', contains NaN in row 3"):
        mf.LinearRegression().fit(mf.scan(tmp_path, "y"))
    rows = mf.scan(tmp_path, "y", missing="drop")
    assert mf.LinearRegression().fit(rows).coef_ == pytest.approx([2])
    assert rows.n_rows == 3
    assert "1 incomplete" in rows.notes[-1]


def test_mistakes_are_named(folders, frame):
    rows = mf.scan(folders["parquet"], "grade", features=NUMBERS)
    with pytest.raises(mf.InputError, match="Use a classifier"):
        mf.Ridge().fit(rows)
    with pytest.raises(mf.InputError, match="carry their own target"):
        mf.LinearSVC().fit(rows, frame["grade"])
    with pytest.raises(mf.InputError, match="no target"):
        mf.Ridge().fit(mf.scan(folders["parquet"], features=NUMBERS))
    with pytest.raises(mf.InputError, match="not negative"):
        mf.Ridge().fit(mf.scan(folders["parquet"], "y", features=["count"], weights="a"))


def test_a_file_that_changes_between_passes_is_refused(tmp_path):
    (path := tmp_path / "log.csv").write_text("x,y\n1,2\n2,4\n")
    rows = mf.scan(path, "y")
    path.write_text("x,y\n1,2\n2,4\n3,1\n")
    with pytest.raises(mf.InputError, match="changed while"):
        mf.Ridge().fit(rows)


def first_cells(table, first_row):
    return [(first_row, table["n"][0].as_py(), table.num_rows)]


def test_batches_know_their_first_rows_whatever_the_threads(tmp_path):
    lines = [f"{n},1\n" + ",\n" * (n % 9000 == 0) for n in range(60_000)]
    (tmp_path / "t.csv").write_text("n,m\n" + "".join(lines))
    source = open_table(tmp_path / "t.csv", ReadOptions(), batch_bytes=2**14)
    assert source.count_rows() == 60_000
    batches = source.reduce(first_cells, ())
    assert len(batches) > 20
    assert all(first_row == cell for first_row, cell, _ in batches)
    with threadpool_limits(1):
        assert source.reduce(first_cells, ()) == batches


def held_by_arrow(table, first_row):
    return [pa.total_allocated_bytes()]


def test_a_large_row_group_is_never_held_whole(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 2**21))
    settings = {"row_group_size": 2**21, "use_dictionary": False, "compression": "none"}
    pq.write_table(pa.table(list(values), names=["x", "y"]), tmp_path / "t.parquet", **settings)
    before = pa.total_allocated_bytes()
    held = open_table(tmp_path / "t.parquet", batch_bytes=2**19).reduce(held_by_arrow, ())
    assert max(held) - before < values.nbytes / 4


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", ["LinearRegression", "Lasso"])
def test_a_memory_mapped_array_is_not_copied(tmp_path, name, order):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "X.npy", np.asarray(rng.normal(size=(40_000, 50)), order=order))
    X, y = np.load(tmp_path / "X.npy", mmap_mode="r"), rng.normal(size=40_000)
    model = getattr(mf, name)()
    model.fit(X, y).predict(X)
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_budgets():
    assert [parse_memory(text) for text in ("1GB", "1.5 g", "2MiB", 5000)] == [
        1e9,
        1.5e9,
        2**21,
        5000,
    ]
    for text in ("lots", "2", "-1GB"):
        with pytest.raises(mf.InputError, match="such as 500MB"):
            parse_memory(text)


@pytest.mark.parametrize("room", [np.inf, 200_000, 70_000, 0])
@pytest.mark.parametrize("group_rows", [3072, 9216])
def test_any_room_for_decoders_gives_the_same_batches(tmp_path, room, group_rows):
    table = pa.table({"n": np.arange(9216), "text": np.arange(9216).astype(str)})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=group_rows)
    source = open_table(tmp_path / "t.parquet", batch_bytes=4096)
    source.room = room
    assert source.reduce(first_cells, ()) == [(n, n, 1024) for n in range(0, 9216, 1024)]
    assert source.read() == pa.concat_tables(source.batches()).cast(table.schema) == table


def test_a_wide_file_is_decoded_within_its_room(tmp_path):
    values = np.random.default_rng(0).normal(size=(40, 30_000))
    pq.write_table(pa.table(list(values), names=list(map(str, range(40)))), tmp_path / "t.parquet")
    before, source = pa.total_allocated_bytes(), open_table(tmp_path / "t.parquet", None, 2**17)
    source.room = values.nbytes / 4
    assert max(source.reduce(held_by_arrow, ())) - before < 1.25 * source.room


@pytest.mark.parametrize("n_rows", [1, 3, 8, 37])
def test_columns_are_described_as_numpy_does(n_rows):
    X = np.random.default_rng(n_rows).normal(1e6, size=(n_rows, 40))
    expected = [X.min(0), X.max(0), X.mean(0), n_rows * X.var(0)]
    assert_allclose(describe_columns(X).T, expected, rtol=1e-12)


@pytest.mark.parametrize("length", [0, 5, 1003])
@pytest.mark.parametrize("offset", [0, 3])
def test_a_cold_copy_of_any_length_and_alignment(length, offset):
    source, space = np.arange(1, length + 1).astype(np.uint8), np.zeros(1100, np.uint8)
    cold_copy(source, space[offset : offset + length])
    assert_array_equal(space, np.pad(source, (offset, 1100 - offset - length)))


def test_a_store_reuses_a_buffer_only_once_its_columns_are_gone():
    store = ColumnStore()

    def keep(value):
        return store.keep(iter([pa.array(np.full(999, value)), pa.nulls(999)]), 2)[0]

    view = keep(1.0)[5:].to_numpy()
    second = keep(2.0)
    address = second.buffers()[1].address
    del second
    assert keep(3.0).buffers()[1].address == address
    assert (view == 1).all()


def test_a_store_keeps_every_type_and_its_missing_cells():
    whole = pa.array(np.arange(999), mask=np.arange(999) % 7 == 3)
    types = ["int64", "int16", "float32", "float64", "timestamp[ms]", "bool", "string"]
    columns = [whole.cast(pa.type_for_alias(name)) for name in types]
    assert ColumnStore().keep(iter(columns), len(columns)) == columns
