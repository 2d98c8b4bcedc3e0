import html
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from base64 import b64decode
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

import marginfit as mf
from marginfit.cli.main import main
from marginfit.report.page import write_report

ODD_NAMES = {"area": "<b>x</b>", "age": "$a_$", "town": '"><img src=y>', "price": "</title>{{ 1 }}"}


def run(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main([str(each) for each in arguments])
    return stopped.value.code


def titles(page):
    return re.findall(r"<h3>(.*?)</h3>", page)


def plot_texts(page):
    images = map(b64decode, re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', page))
    return {text for svg in images for text in ElementTree.fromstring(svg).itertext()}


@pytest.fixture
def page_of(tmp_path):
    def write(result, data=None):
        write_report(result, tmp_path / "page.html", data)
        return (tmp_path / "page.html").read_text(encoding="utf-8")

    return write


@pytest.fixture
def odd_page(sales, page_of):
    table = sales.drop(columns=["band", "dear"]).rename(columns=ODD_NAMES)
    table["a" * 150] = np.sin(np.arange(len(table)))
    return page_of(mf.fit_table(table, ODD_NAMES["price"]), table)


@pytest.mark.parametrize(
    ("target", "options", "expected"),
    [
        ("price", {"model": "lasso"}, ["Choice of the penalty", "How sure the selection is"]),
        ("price", {"degree": "auto", "features": ["sold"]}, ["The fit along sold"]),
        ("price", {"model": "baseline"}, ["Actual against predicted"]),
        ("dear", {"model": "svm"}, ["Decision boundary", "Choice of C and gamma"]),
        ("band", {"model": "sgd"}, ["Largest effects", "Course of the descent", "Classes"]),
    ],
    ids=str,
)
def test_each_model_gets_the_plots_that_suit_it(sales, page_of, target, options, expected):
    page = page_of(mf.fit_table(sales, target, **{"features": ["area", "age"], **options}), sales)
    assert set(expected) <= set(titles(page))
    assert page.count("<img") == page.count("<figcaption")


def test_findings_come_first_and_say_what_the_fit_found(sales, page_of):
    row = sales.dropna().index[-1]
    sales.loc[row, ["age", "price"]] = 90, 600
    model = mf.fit_table(sales, "price", drop=["band", "dear"])
    page = html.unescape(page_of(model, sales))
    sections = ["Findings", "Plots", "In numbers", "What was done to the data"]
    assert re.findall(r"<h2>(.*?)</h2>", page) == sections
    assert f"more of 'area' goes with {model.coefficients['area']:.3g} more of 'price'" in page
    assert f"Row {row + 1} can move the fit alone" in page


def test_names_stay_text_and_nothing_is_fetched(odd_page):
    for name in ODD_NAMES.values():
        assert name in html.unescape(odd_page)
    assert "<b>" not in odd_page and "<img src=y" not in odd_page
    assert odd_page.count("</title>") == 1
    assert {"<b>x</b>", "$a_$"} <= plot_texts(odd_page)
    addresses = re.findall(r'(?:src|href)="(.{5})', odd_page)
    assert set(addresses) == {"data:"} and not re.search(r"<script|url\(|@import", odd_page)


def test_the_users_matplotlib_settings_neither_matter_nor_change(sales, page_of):
    result = mf.inspect_table(sales, "price")
    plain = page_of(result, sales)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert page_of(result, sales) == plain
        assert matplotlib.rcParams["font.size"] == 30


def test_a_perfect_fit_of_a_few_rows_and_a_saved_model(page_of, tmp_path):
    table = pd.DataFrame({"x": [1.5, 2.5, 4.5, 9.5], "y": [3.0, 5.0, 9.0, 19.0]})
    mf.save(mf.fit_table(table, "y"), tmp_path / "m.mfit")
    assert "The fit along x" in titles(page_of(mf.load(tmp_path / "m.mfit"), table))
    assert titles(page_of(mf.load(tmp_path / "m.mfit")))[-1] == "Coefficients"


def test_a_large_table_makes_a_small_page(page_of):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300_000, 3)), columns=["a", "b", "y"])
    page = page_of(mf.fit_table(table, "y"), table)
    assert "Rows that move the fit" in titles(page) and len(page) < 500_000


def test_a_stream_is_reported_on_as_if_it_were_in_memory(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400_000, 3)), columns=["a", "b", "y"])
    table.loc[399_990, ["a", "y"]] = 500, 900
    table.to_parquet(data := tmp_path / "long.parquet", row_group_size=20_000)
    report = tmp_path / "r.html"
    assert run("fit", data, "--target", "y", "--memory", "16MB", "--report", report) == 0
    assert "Row 399991 can move the fit alone" in report.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("command", "extra", "title"),
    [
        ("fit", ["--model", "ridge", "--json"], "Choice of the penalty"),
        ("fit", ["--seed", "0"], "Rows that move the fit"),
        ("compare", ["--models", "ols"], "Held-out RMSE"),
        ("inspect", [], "Missing cells"),
    ],
)
def test_the_command_on_the_page_reproduces_it(sales, tmp_path, capsys, command, extra, title):
    sales.to_csv(data := tmp_path / "my sales.csv", index=False)
    options = ["--target", "price", "--drop", "band", "--drop", "dear", "--na=-200", *extra]
    report = tmp_path / "r.html"
    assert run(command, data, *options, "--report", report) == 0
    page, printed = report.read_text(encoding="utf-8"), capsys.readouterr().out
    assert title in titles(page)
    shown = html.unescape(re.sub("</?code>", "", re.search("<pre>(.*)</pre>", page)[1]))
    typed = ["marginfit", command, str(data), *options, "--report", str(report)]
    assert sorted(shlex.split(shown)) == sorted(typed)
    if "--json" in extra:
        assert run(*shlex.split(shown)[1:]) == 0
        assert json.loads(capsys.readouterr().out) == json.loads(printed)


def test_standard_input_is_read_once(sales, tmp_path, monkeypatch):
    sales[["area", "price"]].to_csv(tmp_path / "in.csv", index=False)
    with open(tmp_path / "in.csv") as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        assert run("fit", "-", "--target", "price", "--report", tmp_path / "r.html") == 0
    assert "The fit along area" in titles((tmp_path / "r.html").read_text(encoding="utf-8"))


def test_a_report_overwrites_neither_the_data_nor_the_model(sales, tmp_path, capsys):
    sales.to_csv(data := tmp_path / "sales.csv")
    before, out = data.read_bytes(), tmp_path / "m"
    assert run("inspect", data, "--report", data) == 2
    assert run("fit", data, "--target", "price", "--out", out, "--report", out) == 2
    assert "Two outputs" in capsys.readouterr().err
    with pytest.raises(mf.InputError, match="overwritten"):
        write_report(mf.inspect_table(data), data, data)
    assert data.read_bytes() == before and not out.exists()


MEASURE = """<script>onload = () => document.body.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentWindow: view, contentDocument: page}) => ({
    requests: view.performance.getEntriesByType("resource").length,
    drawn: [...page.images].map(image => image.naturalWidth > 0),
    overflowing: [...page.querySelectorAll("html, h1, li, p, dd, th, td, pre, figure")]
      .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.tagName),
    markup: page.querySelectorAll("b, script").length,
    title: page.title,
  })))</script>"""


def test_a_browser_shows_the_whole_page_at_every_width(odd_page, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    frames = (
        f'<iframe width={w} srcdoc="{html.escape(odd_page)}"></iframe>' for w in (340, 900, 1280)
    )
    (outer := tmp_path / "frames.html").write_text(
        f"<meta charset=utf-8>{MEASURE}{''.join(frames)}", encoding="utf-8"
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path / 'profile'}", outer.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", shown, re.S)[1]))
    title = f"Least squares for {ODD_NAMES['price']}"
    whole = {"requests": 0, "drawn": [True] * 6, "overflowing": [], "markup": 0, "title": title}
    assert seen == [whole] * 3
