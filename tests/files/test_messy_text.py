"""A file as people save it gives the clean file's table, or a message that settles it."""

import csv
import datetime
import gzip
import io
import unicodedata

import numpy as np
import pytest
from support import data_file

from marginfit import InputError
from marginfit.io.read import ReadOptions, open_table, read_table

NAMES = ["day", "city", "price", "area", "sold"]


def houses(n_rows):
    rng = np.random.default_rng(n_rows)
    start = datetime.datetime(2024, 1, 13)
    return {
        "day": [start + datetime.timedelta(int(d)) for d in [0, *rng.integers(0, 700, n_rows - 1)]],
        "city": rng.choice(["Zürich", "Bern, BE", "Genève", "Basel"], n_rows).tolist(),
        "price": (rng.integers(-(10**6), 10**7, n_rows) / 4).tolist(),
        "area": [None if i % 7 == 3 else float(20 + i % 180) for i in range(n_rows)],
        "sold": (rng.random(n_rows) < 0.5).tolist(),
    }


def saved(
    columns,
    date="%Y-%m-%d",
    number="{}".format,
    missing="",
    cell=str,
    above="",
    below="",
    **dialect,
):
    out = io.StringIO()
    writer = csv.writer(out, **{"lineterminator": "\n", **dialect})
    writer.writerow(map(cell, NAMES))
    for day, city, price, area, sold in zip(*columns.values(), strict=True):
        cells = [day.strftime(date), city, number(price), missing if area is None else area, sold]
        writer.writerow(map(cell, cells))
    return above + out.getvalue() + below


def with_line(text, position, line):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:position], line + "\n", *lines[position:]])


def european(thousands):
    return lambda value: f"{value:,}".translate({ord(","): thousands, ord("."): ","})


RESAVED = {
    "clean": saved,
    "Windows line ends": lambda t: saved(t, lineterminator="\r\n"),
    "old Mac line ends": lambda t: saved(t, lineterminator="\r"),
    "no final line end": lambda t: saved(t).rstrip(),
    "byte-order mark": lambda t: saved(t).encode("utf-8-sig"),
    "Latin-1": lambda t: saved(t).encode("latin-1"),
    "UTF-16 with tabs": lambda t: saved(t, delimiter="\t").encode("utf-16"),
    "split accents": lambda t: unicodedata.normalize("NFD", saved(t)),
    "gzip": lambda t: gzip.compress(saved(t).encode()),
    "bars": lambda t: saved(t, delimiter="|"),
    "blanks": lambda t: saved(t, delimiter=" ", missing="?").replace(" 2", " \t  2"),
    "all quoted": lambda t: saved(t, quoting=csv.QUOTE_ALL),
    "space before quotes": lambda t: saved(t, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "padded": lambda t: saved(t, cell=" {} ".format, missing="NA"),
    "sep line": lambda t: saved(t, delimiter=";", above="sep=;\n"),
    "decimal commas": lambda t: saved(t, delimiter=";", number=european("")),
    "thousands points": lambda t: saved(t, delimiter=";", number=european(".")),
    "thousands spaces": lambda t: saved(t, delimiter=";", number=european("\u202f")),
    "thousands commas": lambda t: saved(t, number="{:,}".format),
    "currency": lambda t: saved(t, number=lambda v: f"(${-v:,})" if v < 0 else f"${v:,}"),
    "unit": lambda t: saved(t, number=lambda v: f"{v} CHF".replace("-", "−")),
    "spreadsheet errors": lambda t: saved(t, missing="#DIV/0!"),
    "day first": lambda t: saved(t, date="%d/%m/%Y"),
    "month first": lambda t: saved(t, date="%m/%d/%y %I:%M %p"),
    "dotted dates": lambda t: saved(t, date="%d.%m.%Y"),
    "month names": lambda t: saved(t, date="%B %d, %Y"),
    "time zone": lambda t: saved(t, date="%Y-%m-%dT05:30:00+05:30"),
    "title": lambda t: saved(t, above="Sales, first half\n\n"),
    "padded title": lambda t: saved(t, above="Sales,,,,\nRows:,12,,,\n,,,,\n"),
    "group names": lambda t: saved(t, above="Where,,How much,,\n"),
    "units row": lambda t: with_line(saved(t), 1, ",,CHF,m²,"),
    "empty rows": lambda t: with_line(with_line(saved(t), -3, ",,,,"), -2, "  ") + ",,,,\n\n",
    "empty columns": lambda t: "".join(f",{line},,\n" for line in saved(t).splitlines()),
    "second block": lambda t: with_line(saved(t), -4, "\nSecond half\n" + ",".join(NAMES)),
    "totals": lambda t: saved(t, below="Total,,123,456,\n"),
    "footnote": lambda t: saved(t, below=",,,,\nSource: land registry,,,,\n"),
}


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


# The longer file has chunks that PyArrow parses, after the first one.
@pytest.mark.parametrize("n_rows", [9, 4500])
@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_file_gives_the_clean_table(write, form, n_rows):
    columns = houses(n_rows)
    source = open_table(write(RESAVED[form](columns)), batch_bytes=2**13)
    assert source.read().to_pydict() == columns
    counted = {"units row": 1, "second block": 2, "totals": 1, "footnote": 1}
    assert source.skipped_rows == counted.get(form, 0)


@pytest.mark.parametrize("n_rows", [9, 9000])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2024-01-01,Bern,about 5,3,true", r"column 'price': 'about 5' is not a number.*--na"),
        ("2024-02-30,Bern,5,3,true", r"column 'day': '2024-02-30' is not a date"),
        ("2024-01-01,Bern,5 3,true", r"has 4 cells.*5 columns.*--skip-bad-lines"),
        ("2024-01-01,Bern,5,5,3,true", r"has 6 cells"),
        ('2024-01-01,"Bern,5,3,true', "opens a quotation mark"),
    ],
)
def test_a_bad_line_is_named(write, n_rows, line, message):
    path = write(with_line(saved(houses(n_rows)), n_rows - 2, line))
    with pytest.raises(InputError, match=rf"line {n_rows - 1}\b.*{message}"):
        read_table(path)


def test_the_options_that_messages_name_settle_them(write):
    path = write("a,b\n1,x\n2,y\nlots,x\n4\n5,y\n")
    result = read_table(path, ReadOptions(na=("lots",), skip_bad_lines=True))
    assert result.table["a"].to_pylist() == [1, 2, None, 5]
    assert result.skipped_rows == 1
    assert "line 5" in result.notes[-1]
    as_text = read_table(path, ReadOptions(types={"A": "text"}, skip_bad_lines=True))
    assert as_text.table["a"].to_pylist() == ["1", "2", "lots", "5"]
    dropped = read_table(path, ReadOptions(drop=("a",), skip_bad_lines=True))
    assert (dropped.table.column_names, dropped.names) == (["b"], ("a", "b"))


@pytest.mark.parametrize("ending", ['3,"c\n', '3,"c', '3,"c\n4,d\n'])
@pytest.mark.parametrize("n_rows", [3, 50_000])
def test_a_quote_left_open_at_the_end_is_refused(write, n_rows, ending):
    with pytest.raises(InputError, match=f"line {n_rows + 2} opens a quotation"):
        read_table(
            write("n,word\n" + "1,a\n2,b\n" * (n_rows // 2) + "1,a\n" * (n_rows % 2) + ending)
        )


def test_two_ditto_marks_do_not_swallow_the_rows_between(write):
    with pytest.raises(InputError, match="line 3 opens a quotation"):
        read_table(write('n,word,m\n1,a,1\n2,",2\n3,b,3\n4,",4\n5,c,5\n'))


def test_line_breaks_and_inches_in_cells_survive_any_cut(write):
    words = ['5" pipe', "two\nlines", 'say "so"', "plain"] * 4000
    quoted = {"two\nlines": '"two\nlines"', 'say "so"': '"say ""so"""'}
    text = "n,word\n" + "".join(f"{i},{quoted.get(w, w)}\n" for i, w in enumerate(words))
    assert open_table(write(text), batch_bytes=999).read()["word"].to_pylist() == words


def test_an_ambiguous_date_asks_and_a_late_one_settles_it(write):
    text = "day,y\n" + "01/02/2024,1\n" * 20_000
    with pytest.raises(InputError, match=r"line 2, column 'day'.*--date-order"):
        read_table(write(text))
    stated = read_table(write(text), ReadOptions(date_order="mdy"))
    assert stated.table["day"][0].as_py() == datetime.datetime(2024, 1, 2)
    settled = read_table(write(text + "13/02/2024,1\n"))
    assert settled.table["day"][0].as_py() == datetime.datetime(2024, 2, 1)


@pytest.mark.parametrize("text", ["a;b\n7;2\n1.234;3\n", 'a,b\n7,2\n"1,234",3\n'])
def test_an_ambiguous_number_asks(write, text):
    with pytest.raises(InputError, match=r"line 3, column 'a'.*--decimal"):
        read_table(write(text))
    readings = {read_table(write(text), ReadOptions(decimal=m)).table["a"][1].as_py() for m in ".,"}
    assert readings == {1.234, 1234}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a;b\n1.234;2,5\n7;3\n", 1234),
        ("a;b\n1.234;2.5\n7;3\n", 1.234),
        ("a,b\n1.234,2\n7,3\n", 1.234),
        ('a,b\n"1,234",2.5\n7,3\n', 1234),
    ],
)
def test_other_columns_settle_the_decimal_mark(write, text, value):
    assert read_table(write(text)).table["a"][0].as_py() == value


def test_what_only_late_rows_show(write):
    text = "n,late,word\n" + "1,,a\n2,,b\n" * 40_000 + "2.5,x,é\n"
    assert read_table(write(text.encode("latin-1"))).table.slice(80_000).to_pylist() == [
        {"n": 2.5, "late": "x", "word": "é"}
    ]
    with pytest.raises(InputError, match=r"line 2, column 'n': 'unknown' is not a number"):
        read_table(write("n,m\n" + "unknown,1\n" * 20_000 + "1.5,1\n2.5,1\n3.5,1\n"))
    with pytest.raises(InputError, match=r"line 40002.*no column name"):
        read_table(write("n,m,\n" + "1,2,\n" * 40_000 + "1,2,3\n"))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("1.5,2\n3,4\n", {"x1": [1.5, 3], "x2": [2, 4]}),
        (",y\n0,5\n1,7\n", {"column1": [0, 1], "y": [5, 7]}),
        ("0,1,2,y\n.5,.6,.7,1\n", {"0": [0.5], "1": [0.6], "2": [0.7], "y": [1]}),
        (
            "land,2019,2020\nCH,5,7\nDE,6,9\n",
            {"land": ["CH", "DE"], "2019": [5, 6], "2020": [7, 9]},
        ),
        ('"a" "b"\n"1" 5 7\n"2" 6 9\n', {"column1": [1, 2], "a": [5, 6], "b": [7, 9]}),
        ("# a b\n5.5 7\n6.5 9\n", {"a": [5.5, 6.5], "b": [7, 9]}),
        ("a,a,a_2\n1,2,3\n", {"a": [1], "a_3": [2], "a_2": [3]}),
        ("x\n1\n\n3\n\n", {"x": [1, None, 3]}),
        ("city\nNew York\nSan Jose\n", {"city": ["New York", "San Jose"]}),
        ("a,b\nx,None\ny,NA\nz,Oak\n", {"a": [*"xyz"], "b": ["None", None, "Oak"]}),
        ("a,b\n", {"a": [], "b": []}),
        ("n,a,b\nu,1,2\nv,2,2\nw,4,1\n,7,5\n", {"n": [*"uvw"], "a": [1, 2, 4], "b": [2, 2, 1]}),
    ],
)
def test_small_layouts(write, text, columns):
    assert read_table(write(text)).table.to_pydict() == columns


def test_a_last_row_called_average_is_left_out_only_if_it_is_one(write):
    text = "grade,a,b\nGood,1,2\nPoor,2,2\nFair,4,1\n"
    assert read_table(write(text + "Average,2.333,1.667\n")).table.num_rows == 3
    assert read_table(write(text + "Average,2,2\n")).table.num_rows == 4


def test_rows_stay_when_the_wanted_columns_are_empty(write):
    path = write("name,x\n" + "a,1\nb,\n" * 30_000)
    table = read_table(path, ReadOptions(columns=("X",), types={"x": "number"})).table
    assert table.to_pydict() == {"x": [1, None] * 30_000}


def test_forced_types_match_those_of_training(write):
    path = write("code,flag,x\n1.0,TRUE,\n07,False,\n")
    options = ReadOptions(types={"code": "text", "flag": "number", "x": "text"})
    table = read_table(path, options).table
    assert table.to_pydict() == {"code": ["1", "07"], "flag": [1, 0], "x": [None, None]}
    with pytest.raises(InputError, match="line 2, column 'a': 'x' is not a number"):
        read_table(write("a,b\nx,1\ny,2\n"), ReadOptions(types={"a": "number"}))


def test_a_number_given_as_missing_matches_any_spelling(write):
    table = read_table(write("a;b\n-200,0;1\n2,5;-200\n"), ReadOptions(na=("-200",))).table
    assert table.to_pydict() == {"a": [None, 2.5], "b": [1, None]}


def test_a_no_break_space_makes_no_new_level(write):
    table = read_table(write("town,n\nLe Mans,1\nLe\u00a0Mans,2\n".encode())).table
    assert table["town"].to_pylist() == ["Le Mans", "Le Mans"]


def test_other_encodings_are_named(write):
    path = write("город,n\nМосква,1\n".encode("cp1251"))
    assert read_table(path, ReadOptions(encoding="cp1251")).names == ("город", "n")
    with pytest.raises(InputError, match="--encoding utf-16-le"):
        read_table(write("a,b\n1,2\n".encode("utf-16-le"), "unmarked.csv"))
    with pytest.raises(InputError, match="not a known encoding"):
        read_table(path, ReadOptions(encoding="klingon"))


@pytest.mark.parametrize(
    ("name", "shape", "column", "first"),
    [
        ("AirQualityUCI.csv", (9357, 15), "AH", 0.7578),
        ("AirQualityUCI.csv", (9357, 15), "Date", datetime.datetime(2004, 3, 10)),
        ("winequality-red.csv", (1599, 12), "density", 0.9978),
        ("Auto.data", (397, 9), "weight", 3504),
        ("SeoulBikeData.csv", (8760, 14), "Temperature(°C)", -5.2),
        ("SeoulBikeData.csv", (8760, 14), "Date", datetime.datetime(2017, 12, 1)),
        ("Residential-Building-Data-Set.xlsx", (372, 109), "V-9", 2200),
    ],
)
def test_real_messy_files(name, shape, column, first):
    table = read_table(data_file(f"messy/{name}")).table
    assert (table.shape, table[column][0].as_py()) == (shape, first)


def test_a_real_file_with_a_missing_comma():
    path = data_file("messy/Algerian_forest_fires_dataset_UPDATE.csv")
    with pytest.raises(InputError, match="line 171 has 13 cells"):
        read_table(path)
    result = read_table(path, ReadOptions(skip_bad_lines=True))
    assert (result.table.shape, result.skipped_rows) == ((243, 14), 3)
    assert set(result.table["Classes"].to_pylist()) == {"fire", "not fire"}
