import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def sales():
    """Numbers, a timestamp and categories, with gaps in each, and three kinds of target."""
    rng, n_rows = np.random.default_rng(0), 240
    days = rng.uniform(0, 900, n_rows)
    table = pd.DataFrame(
        {
            "area": rng.lognormal(4, 0.4, n_rows),
            "age": rng.normal(30, 9, n_rows),
            "sold": (pd.Timestamp("2021-03-01") + pd.to_timedelta(days, "D")).as_unit("us"),
            "town": rng.choice(
                ["Bath", "New York", "Köln", "東京"], n_rows, p=[0.5, 0.3, 0.1, 0.1]
            ),
        }
    )
    signal = 3 * table["area"] - table["age"] + days / 9 + 40 * (table["town"] == "Bath")
    table["price"] = 100 + signal + rng.normal(0, 15, n_rows)
    table["band"] = pd.qcut(table["price"], 4, ["low", "mid", "high", "top"]).astype(str)
    table["dear"] = np.where(table["price"] > table["price"].median(), "yes", "no")
    for name in ("age", "sold", "town"):
        table.loc[rng.choice(n_rows, 12), name] = None
    return table
