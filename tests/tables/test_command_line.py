import csv
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from marginfit import fit_table
from marginfit.cli.options import INFERENCE, MODELLING, TARGET
from marginfit.workflow.options import TableOptions


@pytest.fixture
def saved(run, houses):
    houses.to_csv("houses.csv", index=False)
    assert run("fit", "houses.csv", "--target", "price", "--out", "m.mfit")[0] == 0
    return fit_table(houses, "price")


def test_fit_prints_one_json_object(run):
    status, out, _ = run("fit", "sample:diabetes", "--json")
    report = json.loads(out)
    assert status == 0 and report["rows"] == 442 and report["certificate"]["converged"]
    assert report["coefficients"]["bmi"] == pytest.approx(5.60296, abs=1e-5)
    assert report["intercept"] == pytest.approx(-334.567, abs=1e-3)


def test_fit_predict_and_score(run, saved, houses):
    assert run("predict", "m.mfit", "houses.csv", "--out", "p.csv", "--interval")[0] == 0
    written = pd.read_csv("p.csv")
    assert list(written) == ["prediction", "lower", "upper"]
    assert_allclose(written.prediction, saved.predict(houses))
    assert len(run("predict", "m.mfit", "houses.csv")[1].splitlines()) == 301
    report = json.loads(run("score", "m.mfit", "houses.csv", "--json")[1])
    assert report["r2"] == pytest.approx(saved.summary.r2)


def test_compare_saves_what_it_recommends_and_inspect_describes(run, saved):
    settings = "houses.csv", "--target", "price", "--json"
    report = json.loads(run("compare", *settings, "--models", "ols", "--out", "best.mfit")[1])
    assert report["recommended"] == "ols" and list(report["models"]) == ["baseline", "ols"]
    assert run("predict", "best.mfit", "houses.csv")[1] == run("predict", "m.mfit", "houses.csv")[1]
    assert json.loads(run("inspect", *settings)[1])["columns"]["sold"]["type"] == "date"


def test_a_resaved_file_gives_the_same_model(run, saved, houses):
    other = houses.assign(sold=houses.sold.dt.strftime("%d.%m.%Y")).rename(columns=str.title)
    other.to_csv("other.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    other.to_excel("other.xlsx", index=False, startrow=2)
    for name in ("other.csv", "other.xlsx"):
        report = json.loads(run("fit", name, "--target", "price", "--json")[1])
        assert_allclose([*report["coefficients"].values()], [*saved.coefficients.values()])
        assert run("predict", "m.mfit", name)[1] == run("predict", "m.mfit", "houses.csv")[1]


def test_the_model_remembers_how_cells_were_read(run, houses):
    houses["code"] = houses.town.map({"Avon": "007", "Bray": "7", "Cork": "X"})
    houses.loc[0, "area"] = -1
    houses.to_csv("train.csv", index=False)
    new = houses[houses.code == "007"].assign(area=-1)
    new.to_csv("new.csv", index=False)
    options = "--features", "area,code", "--categorical", "code", "--na=-1", "--missing", "impute"
    assert run("fit", "train.csv", "--target", "price", *options, "--out", "m.mfit")[0] == 0
    _, _, messages = run("predict", "m.mfit", "new.csv")
    assert "filled in" in messages and "never met" not in messages


@pytest.mark.parametrize("width", [3, 3000])
def test_libsvm_text_of_another_width(run, width):
    rows = [f"{1 - 2 * (i % 2):+d} {1 + i % 2}:{1 + i % 7} {width}:{i % 3 + 1}" for i in range(40)]
    Path("train.svm").write_text("\n".join(rows))
    Path("new.svm").write_text(f"+1 1:4\n-1 2:4\n-1 2:5 {width + 9}:1\n")
    assert run("fit", "train.svm", "--model", "linear-svm", "--out", "m.mfit")[0] == 0
    assert run("predict", "m.mfit", "new.svm")[1].split()[1:] == ["1", "-1", "-1"]


@pytest.mark.parametrize(
    "arguments",
    [
        "fit absent.csv --target price",
        "fit houses.csv",
        "fit houses.csv --target cost",
        "fit houses.csv --target rooms",
        "fit houses.csv --target price --reference town",
        "fit houses.csv --target price --max-levels many",
        "fit houses.csv --target price --modle lasso",
        "fit houses.csv --target price --out houses.csv",
        "fit houses.csv --target price --out absent/m.mfit",
        "predict houses.csv houses.csv",
        "predict m.mfit houses.csv --out m.mfit",
        "predict m.mfit houses.csv --proba",
        "predict m.mfit houses.csv --level 95",
        "predict m.mfit sample:diabetes",
        "predict m.mfit",
        "score absent.mfit houses.csv",
        "compare houses.csv --target price --metric auc",
        "inspect houses.csv --target cost",
    ],
)
def test_a_mistake_is_one_line_and_status_two(run, saved, arguments):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, messages = run(*arguments.split())
    assert (status, out) == (2, "") and len(messages.splitlines()) == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_users_text_stays_text(run, patients):
    odd = patients.rename(columns={"dose": "[red]dose\x1b[2J", "ward": "=ward"})
    odd["cured"] = odd.cured.map({"yes": "=1+1", "no": "\x1b]0;no\x07"})
    odd.to_parquet("odd.parquet")
    fitted = run("fit", "odd.parquet", "--target", "cured", "--model", "sgd", "--out", "m.mfit")
    others = [run("inspect", "odd.parquet"), run("score", "m.mfit", "odd.parquet")]
    for _, out, messages in [fitted, *others, run("fit", "odd.parquet", "--target", "\x1b[2J")]:
        assert "\x1b" not in out + messages and "\x07" not in out + messages
    assert r"[red]dose\x1b[2J" in fitted[1]
    run("predict", "m.mfit", "odd.parquet", "--keep", "=ward", "--out", "p.csv")
    cells = [cell for row in csv.reader(Path("p.csv").read_text().splitlines()) for cell in row]
    assert "'=1+1" in cells and not any(cell.startswith("=") for cell in cells)


def test_every_option_of_the_workflow_is_on_the_command_line():
    assert {*TARGET, *MODELLING, *INFERENCE, "na"} == set(TableOptions.__dataclass_fields__)


def test_inspect_does_not_load_scikit_learn(tmp_path):
    path = tmp_path / "small.csv"
    path.write_text("a,b,y\n" + "".join(f"{i},{i * i % 7},{i % 5}.5\n" for i in range(30)))
    code = (
        "import atexit, sys; from marginfit.cli.main import main; "
        "atexit.register(lambda: print('sklearn' in sys.modules)); main()"
    )
    command = [sys.executable, "-c", code, "inspect", path, "--target", "y"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Pearson" in done.stdout and done.stdout.endswith("False\n")


def test_help_loads_nothing_heavy():
    code = (
        "import atexit, sys; from marginfit.cli.main import main; "
        "atexit.register(lambda: print(sys.modules.keys() & {'numpy', 'pyarrow', 'numba'})); "
        "main(['fit', '--help'])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--target" in done.stdout and done.stdout.endswith("set()\n")
