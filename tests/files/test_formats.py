"""Parquet, workbooks, LIBSVM text, samples, pipes and several files as one table."""

import datetime
import decimal
import gzip
import io
import sys

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import dump_svmlight_file
from support import data_file

from marginfit import InputError
from marginfit.io.read import ReadOptions, find_files, open_table, read_table
from marginfit.io.samples import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_each_sample_has_its_target(name):
    result = read_table(f"sample:{name}")
    assert result.default_target == result.table.column_names[-1]


def test_a_sample_takes_options_and_an_unknown_one_lists_the_rest():
    table = read_table("sample:diabetes", ReadOptions(types={"SEX": "text"}, drop=("bmi",))).table
    assert (table["age"][0].as_py(), table["sex"][0].as_py()) == (59, "2")
    assert "bmi" not in table.column_names
    with pytest.raises(InputError, match="sample:iris"):
        read_table("sample:irises")


def test_parquet_columns_come_in_a_few_simple_types(tmp_path):
    noon = datetime.datetime(2024, 3, 1, 12)
    stored = {
        "small": pa.array([1, None], pa.uint8()),
        "money": [decimal.Decimal("1.25"), None],
        "level": pa.array([" a ", "?"]).dictionary_encode(),
        "code": ["007", "12"],
        "zoned": pa.array([noon, None], pa.timestamp("ns", "UTC")),
        "spelled": ["2024-03-01T12:00:00Z", None],
        "span": [datetime.timedelta(minutes=1), None],
        "nested": [[1], [2]],
    }
    pq.write_table(pa.table(stored), tmp_path / "t")
    result = read_table(tmp_path / "t")
    assert result.table.to_pydict() == {
        "small": [1, None],
        "money": [1.25, None],
        "level": ["a", None],
        "code": ["007", "12"],
        "zoned": [noon, None],
        "spelled": [noon, None],
        "span": [60, None],
    }
    assert "nested" in result.notes[0]
    forced = read_table(tmp_path / "t", ReadOptions(types={"small": "text", "code": "number"}))
    assert forced.table.select(["small", "code"]).to_pylist()[0] == {"small": "1", "code": 7}


def test_a_workbook_is_read_like_its_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet("Sales")
    day = datetime.datetime(2024, 2, 1)
    for row in [["Sales"], [], [None, "day", "rate", "sold"], [None, day, 1.234, True]]:
        sheet.append(row)
    sheet.append([None, day, "n/a", False])
    book.create_sheet("Other").append(["a", "b"])
    book["Other"].append([1, 2])
    book["Other"].append(["oops", 2])
    book["Other"].append([3, 2])
    book.save(path := tmp_path / "book.xlsx")
    expected = {"day": [day, day], "rate": [1.234, None], "sold": [True, False]}
    for options in (ReadOptions(), ReadOptions(sheet="sales", decimal=","), ReadOptions(sheet="2")):
        assert read_table(path, options).table.to_pydict() == expected
    with pytest.raises(InputError, match="sheet 'Other', row 3, column 'a'"):
        read_table(path, ReadOptions(sheet="Other"))
    with pytest.raises(InputError, match=r"no sheet 'Sale'.*'Sales'"):
        read_table(path, ReadOptions(sheet="Sale"))


def test_narrow_libsvm_text_is_a_table(tmp_path):
    (path := tmp_path / "t").write_text("-1\n+1 1:.5 3:2 # remark\n\n-1 2:1e1\n")
    result = read_table(path)
    columns = {"label": [-1, 1, -1], "x1": [0, 0.5, 0], "x2": [0, 0, 10], "x3": [0, 2, 0]}
    assert (result.default_target, result.table.to_pydict()) == ("label", columns)
    later = read_table(path, ReadOptions(columns=("x2", "x9"))).table
    assert later.to_pydict() == {"x2": [0, 0, 10], "x9": [0, 0, 0]}
    path.write_text("1 1:2\n1 3:1 2:1\n")
    with pytest.raises(InputError, match="line 2 is not a label"):
        read_table(path)


def test_wide_libsvm_text_stays_sparse(tmp_path):
    X = np.eye(30, 2000, 1970)
    dump_svmlight_file(X, np.arange(30) % 2, str(tmp_path / "t"), zero_based=False)
    result = read_table(tmp_path / "t")
    assert result.table.column_names == ["label"]
    np.testing.assert_array_equal(result.sparse_features[:, 1:].toarray(), X)


def test_real_libsvm_text_that_starts_with_bare_labels():
    assert read_table(data_file("classification/w8a.svm.gz")).table.shape == (49_749, 301)


def test_standard_input(monkeypatch):
    piped = io.TextIOWrapper(io.BytesIO(gzip.compress(b"a;b\n1,5;x\n")))
    monkeypatch.setattr(sys, "stdin", piped)
    assert read_table("-").table.to_pylist() == [{"a": 1.5, "b": "x"}]


def test_damaged_and_absent_files_are_refused(tmp_path):
    pq.write_table(pa.table({"a": np.arange(1000.0)}), tmp_path / "whole")
    text = b"a,b\n" + b"".join(b"%d,1\n" % i for i in range(100_000))
    damaged = {
        "truncated or damaged": (tmp_path / "whole").read_bytes()[:-20],
        "could not be read": gzip.compress(text, 1)[:-200],
        "not a workbook": b"PK\x03\x04 and no more",
        "is empty": b"\n\n",
        "not text": bytes(range(256)),
    }
    for message, content in damaged.items():
        (tmp_path / "t").write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_table(tmp_path / "t")
    with pytest.raises(InputError, match="There is no file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="No file matches"):
        read_table(tmp_path / "*.csv")


def test_several_files_are_one_table_matched_by_name(tmp_path):
    (tmp_path / "part2.csv").write_text("x,kind\n")
    (tmp_path / "part3.csv").write_text("KIND;x\nb;2.5\n")
    pq.write_table(pa.table({"x": [1], "kind": ["a"]}), tmp_path / "part1.parquet")
    (tmp_path / "part10.csv.gz").write_bytes(gzip.compress(b"x,kind\n4,c\n"))
    for ignored in ("_SUCCESS", "README.md", ".part1.csv"):
        (tmp_path / ignored).write_text("not a table")
    expected = {"x": [1, 2.5, 4], "kind": ["a", "b", "c"]}
    for source in (tmp_path, tmp_path / "part*", find_files(tmp_path)):
        assert read_table(source).table.to_pydict() == expected
        assert pa.concat_tables(open_table(source).batches()).to_pydict() == expected
    (tmp_path / "part4.csv").write_text("x,y\n1,2\n")
    with pytest.raises(InputError, match=r"part4\.csv lacks the column 'kind'"):
        read_table(tmp_path)


def test_partition_folders_give_their_column(tmp_path):
    table = pa.table({"x": [1.0, 2.0], "land": ["CH", "DE"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["land"])
    assert read_table(tmp_path).table.to_pydict() == table.to_pydict()
