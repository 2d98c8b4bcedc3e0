"""From a file or a frame to a summary, a tuned model or predictions, beside the usual script."""

import atexit
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case


def synthetic_table(n_rows, n_numbers=20, seed=0):
    """Numbers with six decimals, categories of 4 and 12 levels, and the target y."""
    X, y = data.regression(n_rows, n_numbers, seed=seed)
    rng = np.random.default_rng(seed)
    columns = {f"x{j}": X[:, j].round(6) for j in range(n_numbers)}
    for name, size in (("region", 4), ("product", 12)):
        codes = rng.integers(size, size=n_rows)
        columns[name] = pa.array([f"{name}{level}" for level in range(size)]).take(codes)
        y = y + 0.1 * codes
    return pa.table({**columns, "y": y.round(6)})


def statsmodels_summary(frame, target):
    import statsmodels.api as sm

    frame = frame.dropna()
    X = pd.get_dummies(frame.drop(columns=target), drop_first=True, dtype=float)
    fit = sm.OLS(frame[target], sm.add_constant(X)).fit()
    fit.summary()
    return fit.rsquared


def our_summary(source, target, **options):
    model = mf.fit_table(source, target, **options)
    str(model)
    return model.summary.r2


def csv_to_summary(n_rows):
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    path = Path(folder.name) / "table.csv"
    pyarrow.csv.write_csv(synthetic_table(n_rows), path)
    peers = {
        f"pandas ({engine} reader) and statsmodels": lambda engine=engine: statsmodels_summary(
            pd.read_csv(path, engine=engine), "y"
        )
        for engine in ("c", "pyarrow")
    }
    return Case(partial(our_summary, path, "y"), peers, error=float)


def parquet_to_summary(name, target, drop=()):
    path = data.DATA / "regression" / f"{name}.parquet"

    def peer():
        return statsmodels_summary(pd.read_parquet(path).drop(columns=list(drop)), target)

    path.stat()
    ours = partial(our_summary, path, target, drop=drop)
    return Case(ours, {"pandas and statsmodels": peer}, error=float)


def pipeline(frame, estimator):
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = frame.select_dtypes("number").columns
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numbers),
        (OneHotEncoder(drop="first", sparse_output=False), frame.columns.difference(numbers)),
    )
    return make_pipeline(encoder, estimator)


def tuned_lasso(frame, target):
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import KFold

    X, y = frame.drop(columns=target), frame[target]
    lasso = LassoCV(
        eps=1e-4 if len(X) > X.shape[1] else 1e-2, cv=KFold(5, shuffle=True, random_state=0)
    )
    peers = {"scikit-learn pipeline": lambda: pipeline(X, lasso).fit(X, y)}
    return Case(partial(mf.fit_table, frame, target, "lasso"), peers)


def predictions(n_rows):
    from sklearn.linear_model import Ridge

    frame = synthetic_table(max(n_rows, 1000)).to_pandas()
    X, new = frame.drop(columns="y"), frame.drop(columns="y")[:n_rows]
    ours, peer = mf.fit_table(frame, "y", "ridge"), pipeline(X, Ridge()).fit(X, frame.y)
    return Case(partial(ours.predict, new), {"scikit-learn pipeline": partial(peer.predict, new)})


def real_frame(name):
    return pd.read_parquet(data.DATA / "regression" / f"{name}.parquet")


def help_screen():
    code = "from marginfit.cli.main import main; main(['--help'])"
    return Case(partial(subprocess.run, [sys.executable, "-c", code], capture_output=True), {})


CASES = {
    "1 GB CSV to a summary": partial(csv_to_summary, 4_600_000),
    "20 MB CSV to a summary": partial(csv_to_summary, 92_000),
    "500-row CSV to a summary": partial(csv_to_summary, 500),
    "flights to a summary": partial(
        parquet_to_summary, "flights", "arr_delay", ("tailnum", "time_hour")
    ),
    "diamonds to a summary": partial(parquet_to_summary, "diamonds", "price"),
    "tuned lasso, 500,000-row frame": lambda: tuned_lasso(
        synthetic_table(500_000).to_pandas(), "y"
    ),
    "tuned lasso, riboflavin": lambda: tuned_lasso(real_frame("riboflavin"), "y"),
    "predict, 1,000,000-row frame": partial(predictions, 1_000_000),
    "predict, one row": partial(predictions, 1),
    "marginfit --help": help_screen,
}
