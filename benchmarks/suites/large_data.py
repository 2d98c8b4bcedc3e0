"""Fits of CSV beside merely reading it, and Dask fits beside other Dask solvers."""

import atexit
import logging
import os
import shutil
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet

import marginfit as mf
from benchmarks import data
from benchmarks.harness import Case
from marginfit.io.read import read_table


def table_of(n_rows, n_columns, dtype=np.float64, digits=None):
    X, y = data.regression(n_rows, n_columns)
    values = np.column_stack([X, y]).astype(dtype)
    values = values if digits is None else values.round(digits)
    return pa.table(list(values.T.copy()), names=[*(f"x{j}" for j in range(n_columns)), "y"])


def scratch_folder():
    folder = Path(tempfile.mkdtemp(prefix="marginfit-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def csv(fit):
    path = scratch_folder() / "table.csv"
    table = table_of(100_000, 20, digits=6)
    pyarrow.csv.write_csv(pa.concat_tables([table] * 20), path)
    peers = {"pyarrow.csv.read_csv": lambda: pyarrow.csv.read_csv(path).num_rows}
    if fit:
        return Case(lambda: mf.LinearRegression().fit(mf.scan(path, "y")), peers)
    return Case(lambda: read_table(path).table.num_rows, peers)


@cache
def cluster():
    from distributed import Client

    client = Client(
        n_workers=os.cpu_count(),
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )
    atexit.register(client.close)
    return client


def on_dask(n_rows, n_columns, n_partitions):
    """The error is the share by which the residual sum of squares exceeds the least."""
    import dask.array as da
    from distributed import wait

    client = cluster()
    X, y = data.regression(n_rows, n_columns)
    least = np.linalg.lstsq(X - X.mean(0), y - y.mean())[1][0]

    def scattered(values):
        parts = np.array_split(values, n_partitions)
        futures = zip(client.scatter(parts, hash=False), parts, strict=True)
        return da.concatenate([da.from_delayed(f, p.shape, p.dtype) for f, p in futures]).persist()

    lazy_X, lazy_y = scattered(X), scattered(y)
    with_ones = scattered(np.column_stack([X, np.ones(n_rows)]))
    wait([lazy_X, lazy_y, with_ones])

    def coefficients(model):
        model.fit(lazy_X, lazy_y)
        return np.append(model.coef_, model.intercept_)

    peers = {"dask.array.linalg.lstsq": lambda: da.linalg.lstsq(with_ones, lazy_y)[0].compute()}
    try:
        from dask_ml.linear_model import LinearRegression

        peers["dask-ml"] = lambda: coefficients(LinearRegression())
    except ImportError:
        pass
    return Case(
        lambda: coefficients(mf.LinearRegression()),
        peers,
        lambda w: abs(round(float(np.sum((y - X @ w[:-1] - w[-1]) ** 2) / least - 1), 13)),
    )


CASES = {
    "CSV, 0.4 GB, read only": partial(csv, fit=False),
    "CSV, 0.4 GB": partial(csv, fit=True),
    "Dask, 1,000,000 × 100 in 16 partitions": partial(on_dask, 1_000_000, 100, 16),
    "Dask, 1,000,000 × 20 in 8 partitions": partial(on_dask, 1_000_000, 20, 8),
    "Dask, 1,000,000 × 50 in 200 partitions": partial(on_dask, 1_000_000, 50, 200),
}
