"""The size and time of report pages, and how closely ONNX Runtime follows our predictions.

python -m benchmarks.reports [pages|onnx]
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import marginfit as mf
from benchmarks.data import DATA

MILLION = 1_000_000


def made_up(n_rows, n_numbers=20):
    """Numbers, a category and a timestamp, with an amount and a class that depend on them."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_numbers))
    table = pd.DataFrame(X).add_prefix("x")
    table["kind"] = pd.Categorical.from_codes(rng.integers(10, size=n_rows), list("abcdefghij"))
    table["when"] = pd.to_datetime(rng.integers(1.5e9, 1.7e9, n_rows), unit="s")
    amount = X @ rng.normal(size=n_numbers) + X[:, 0] ** 2 + rng.standard_t(5, n_rows)
    return table.assign(amount=amount), table.assign(label=np.where(amount > 0, "yes", "no"))


def pages():
    amounts, labels = made_up(MILLION)
    landmarks = {"landmarks": 200, "tune_rows": 500}
    cases = {
        "least squares": (mf.fit_table, amounts, {"target": "amount"}),
        "degree 2": (mf.fit_table, amounts, {"target": "amount", "degree": 2}),
        "lasso": (mf.fit_table, amounts, {"target": "amount", "model": "lasso"}),
        "linear SVM": (mf.fit_table, labels, {"target": "label", "model": "linear-svm"}),
        "SVM, 200 landmarks": (mf.fit_table, labels, {"target": "label", **landmarks}),
        "inspect": (mf.inspect_table, amounts, {"target": "amount"}),
    }
    print("| Report of 1,000,000 rows, 23 columns | Seconds | kB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder) / "page.html"
        for name, (work, table, options) in cases.items():
            result = work(table, **options)
            start = time.perf_counter()
            mf.write_report(result, page, table)
            seconds = time.perf_counter() - start
            print(f"| {name} | {seconds:.1f} | {page.stat().st_size / 1000:.0f} |", flush=True)


def onnx_input(column):
    if column.dtype.kind == "M":
        return column.to_numpy("datetime64[us]").view(np.int64)
    if column.dtype.kind in "fiu":
        return column.to_numpy(np.float64)
    return column.astype(object).fillna("").to_numpy(object)


def onnx():
    import onnxruntime

    flights = {"features": ["time_hour", "dep_delay", "air_time", "carrier", "origin", "tailnum"]}
    cases = [
        ("regression/diamonds", "price", {"model": "ols", "degree": 3}),
        ("regression/diamonds", "price", {"model": "svm", "log": ["price"]}),
        ("regression/flights", "arr_delay", {"model": "ols", **flights}),
        ("regression/flights", "arr_delay", {"model": "lasso", **flights}),
        ("classification/adult", "income", {"model": "svm"}),
        ("classification/letter", "lettr", {"model": "svm", "tune_rows": 500}),
    ]
    print("| Data | Model | Largest difference |\n|---|---|---|")
    for name, target, options in cases:
        table = pd.read_parquet(DATA / f"{name}.parquet").sample(12_000, random_state=0)
        if "time_hour" in table:
            table["time_hour"] = pd.to_datetime(table["time_hour"], utc=True)
        model, new = mf.fit_table(table[:6000], target, **options), table[6000:]
        session = onnxruntime.InferenceSession(mf.export_onnx(model).SerializeToString())
        feed = {each.name: onnx_input(new[each.name]) for each in session.get_inputs()}
        found = session.run(None, feed)[-1]
        ours = model.predict(new) if model.classes is None else model.predict_proba(new)
        assert (np.isnan(found) == np.isnan(ours)).all()
        worst = np.nanmax(abs(found - ours) / np.maximum(abs(ours), 1))
        print(f"| {Path(name).name} | {model.title} | {worst:.0e} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for part in sys.argv[1:] or ["pages", "onnx"]:
        {"pages": pages, "onnx": onnx}[part]()
