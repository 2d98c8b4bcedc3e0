"""A real cluster on loopback, and a table in several uneven files."""

import logging
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from distributed import Client

CUTS = [0, 700, 700, 701, 2500, 3000]


@pytest.fixture(scope="session")
def client():
    with Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        set_as_default=False,
    ) as client:
        yield client


@pytest.fixture(scope="session")
def frame():
    """Timestamps, nearly equal columns, and a level that only the last rows have."""
    rng = np.random.default_rng(0)
    n_rows = CUTS[-1]
    a, b = rng.normal(size=(2, n_rows))
    frame = pd.DataFrame({"a": a, "near": a + 1e-4 * b, "time": 1.7e9 + 60.0 * np.arange(n_rows)})
    frame["count"] = rng.integers(0, 9, n_rows)
    frame["kind"] = rng.choice(["big", "small"], n_rows, p=[0.7, 0.3])
    frame.loc[CUTS[-2] + 100 :: 3, "kind"] = "tiny"
    signal = a + 0.3 * b + 1e-5 * (frame["time"] - 1.7e9) + 0.2 * frame["count"]
    frame["y"] = signal + (frame["kind"] == "tiny") + 0.3 * rng.normal(size=n_rows)
    frame["grade"] = np.array(["low", "mid", "top"])[np.digitize(frame["y"], [1, 2.5])]
    frame["w"] = rng.integers(0, 4, n_rows).astype(float)
    return frame


@pytest.fixture(scope="session")
def parts(frame):
    """Uneven parts, one empty and one of a single row."""
    return [frame[start:stop] for start, stop in pairwise(CUTS)]


@pytest.fixture(scope="session")
def folders(parts, tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in ("csv", "parquet")}
    for index, part in enumerate(parts):
        part.to_csv(folders["csv"] / f"{index}.csv{'.gz' * (index == 4)}", index=False)
        part.to_parquet(folders["parquet"] / f"{index}.parquet", index=False, row_group_size=500)
    return folders
