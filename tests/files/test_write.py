"""Output never loses an earlier file, and never becomes a formula."""

import csv
import errno
import os
import subprocess
import sys

import pyarrow as pa
import pytest

from marginfit import InputError
from marginfit.io.read import read_table
from marginfit.io.write import atomic_write, write_table


@pytest.fixture
def earlier(tmp_path):
    (path := tmp_path / "out.csv").write_text("earlier")
    return path


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet"])
def test_batches_read_back_exactly(tmp_path, name):
    table = pa.table({"x": [0.1 + 0.2, -1e-300, None], "word": ['a "b", c', "é", "two\nlines"]})
    write_table([table.slice(0, 1), table.slice(1)], tmp_path / name)
    assert read_table(tmp_path / name).table.to_pydict() == table.to_pydict()


def test_no_cell_or_name_is_a_formula(tmp_path):
    cells = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "a;=1", "-1", "+2.5", "a-b"]
    write_table(pa.table({"=name": pa.array(cells).dictionary_encode()}), tmp_path / "t.csv")
    with open(tmp_path / "t.csv", newline="") as file:
        name, *written = (row[0] for row in csv.reader(file))
    assert name == "'=name"
    assert written == [*(f"'{cell}" for cell in cells[:6]), "a;'=1", *cells[7:]]


def test_missing_predictions_keep_their_lines(tmp_path):
    write_table(pa.table({"p": [None, float("nan"), None, 1.0, None]}), tmp_path / "t.csv")
    with open(tmp_path / "t.csv", newline="") as file:
        assert [row["p"] for row in csv.DictReader(file)] == ["", "", "", "1", ""]


def test_a_terminal_gets_no_control_codes(capsysbinary, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_table(pa.table({"a": ["\x1b[2Jé"]}), None)
    assert capsysbinary.readouterr().out.decode() == '"a"\n"\\x1b[2Jé"\n'


def test_a_full_disk_leaves_the_earlier_file(earlier, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(InputError, match=r"No space left.*unchanged"):
        write_table(pa.table({"a": [1]}), earlier)
    assert (earlier.read_text(), os.listdir(earlier.parent)) == ("earlier", [earlier.name])


def test_a_failure_between_batches_leaves_the_earlier_file(earlier):
    def batches():
        yield pa.table({"a": [1]})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_table(batches(), earlier)
    assert (earlier.read_text(), os.listdir(earlier.parent)) == ("earlier", [earlier.name])


def test_a_kill_leaves_the_earlier_file(earlier):
    script = (
        "import os, sys; from marginfit.io.write import atomic_write\n"
        "with atomic_write(sys.argv[1]) as f: f.write(b'half'); f.flush(); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, earlier]).returncode == 9
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_output_overwrites_an_input(earlier, link):
    link(earlier, alias := earlier.with_name("alias.csv"))
    with pytest.raises(InputError, match="is an input"):
        write_table(pa.table({"a": [1]}), alias, [earlier])
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize("source", ["", "*.csv"])
def test_no_output_overwrites_a_file_of_a_folder_or_glob(earlier, source):
    with pytest.raises(InputError, match="is an input"):
        write_table(pa.table({"a": [1]}), earlier, ["sample:iris", "-", earlier.parent / source])


def test_a_replaced_file_keeps_its_link_and_permissions(earlier):
    earlier.chmod(0o600)
    (alias := earlier.with_name("alias.csv")).symlink_to(earlier)
    with atomic_write(alias) as file:
        file.write(b"new")
    assert alias.is_symlink()
    assert (earlier.read_text(), earlier.stat().st_mode & 0o777) == ("new", 0o600)


def test_impossible_places_are_named(tmp_path):
    cases = {"is a folder": "", "does not exist": "no/t.csv", "Workbooks": "t.xlsx"}
    for message, name in cases.items():
        with pytest.raises(InputError, match=message):
            write_table(pa.table({"a": [1]}), tmp_path / name)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_table(pa.table({"x": [1]}), "~/out.csv")
    assert (tmp_path / "out.csv").read_text() == '"x"\n1\n'
