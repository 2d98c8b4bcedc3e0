"""Commands give the same results within a memory budget, and on a cluster, as in memory."""

import io
import json
import socket

import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose

import marginfit as mf
from marginfit.cli.main import main
from marginfit.io.read import ReadOptions
from marginfit.workflow.file_rows import StreamedRows, file_rows

SMALL = ("--memory", "200KB")
MODEL = ("--target", "y", "--drop", "grade,w")


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        output, messages = capfd.readouterr()
        assert (stop.value.code or 0) == status, messages
        return messages if status else output

    return run


def test_the_budget_decides_whether_to_stream(folders):
    assert isinstance(file_rows(folders["csv"], ReadOptions(memory=SMALL[1])), StreamedRows)
    assert file_rows(folders["csv"], ReadOptions(memory="1GB")).table.num_rows == 3000


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("model", ["ols", "ridge", "lasso"])
def test_fit(run, folders, kind, model):
    command = ("fit", folders[kind] / "*", *MODEL, "--model", model, "--json")
    whole, streamed = (json.loads(run(*command, *budget)) for budget in ((), SMALL))
    assert streamed["rows"] == whole["rows"] == 3000
    assert streamed["coefficients"] == pytest.approx(whole["coefficients"], rel=1e-9)
    assert "kind=tiny" in streamed["coefficients"]


@pytest.mark.parametrize("model", [("sgd",), ("linear-svm",), ("svm", "--landmarks", "20")])
def test_classifiers_stream(run, folders, model):
    command = ("fit", folders["parquet"], "--target", "grade", "--features", "a,count,time")
    accuracies = []
    for budget in ((), SMALL):
        run(*command, "--tune-rows", "100", "--model", *model, "--out", "m.mfit", *budget)
        scores = json.loads(run("score", "m.mfit", folders["csv"], "--json", *budget))
        accuracies.append(scores["accuracy"])
    assert accuracies[1] == pytest.approx(accuracies[0], abs=0.02)


def test_predict_score_and_inspect(run, folders):
    folder = folders["csv"]
    run("fit", folder, *MODEL, "--out", "m.mfit")
    whole, streamed = (
        pd.read_csv(io.StringIO(run("predict", "m.mfit", folder, *budget)))
        for budget in ((), SMALL)
    )
    assert_allclose(streamed["prediction"], whole["prediction"], atol=1e-9)
    for command in (("score", "m.mfit", folder), ("inspect", folder, *MODEL)):
        assert run(*command, *SMALL) == run(*command)


def test_files_that_a_shell_has_expanded_are_one_table(run, folders):
    files = sorted(folders["parquet"].iterdir())
    assert run("fit", *files, *MODEL, "--out", "m.mfit") == run("fit", folders["parquet"], *MODEL)
    assert run("predict", "m.mfit", *files) == run("predict", "m.mfit", folders["parquet"])
    assert "is an input" in run("predict", "m.mfit", *files, "--out", files[-1], status=2)
    assert "alone" in run("inspect", files[0], "sample:iris", status=2)


def test_what_cannot_stream_says_so(run, folders):
    assert "memory" in run("compare", folders["csv"], *MODEL, *SMALL, status=2)
    assert "--landmarks" in run("fit", folders["csv"], *MODEL, "--model", "svm", *SMALL, status=2)


def test_a_scheduler_that_does_not_answer_is_named(run, folders):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{reserved.getsockname()[1]}", "127.0.0.1:port"):
            message = run("fit", folders["csv"], *MODEL, "--scheduler", address, status=2)
            assert "No Dask scheduler answers" in message


def listening():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    connections = (each for process in processes for each in process.net_connections())
    return {each.laddr for each in connections if each.status == "LISTEN"}


def test_a_local_cluster_listens_on_loopback_and_ends_with_its_rows(folders, frame):
    before = listening()
    rows = mf.scan(folders["parquet"], features=["a", "y"], scheduler="local")
    assert_allclose(mf.pearson(rows).statistic, frame[["a", "y"]].corr(), atol=1e-12)
    assert {address.ip for address in listening() - before} == {"127.0.0.1"}
    del rows
    assert not listening() - before
