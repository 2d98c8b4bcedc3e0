"""A table that arrives in batches gives the model of the whole table."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from marginfit import InputError, compare, fit_table, inspect_table
from marginfit.workflow.rows import Rows


def in_pieces(frame, cuts=(0, 7, 7, 20, 150, None)):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    batches = [table[start:stop] for start, stop in pairwise(cuts)]
    return Rows(lambda: batches, table.schema, names=table.column_names)


@pytest.fixture
def awkward(houses):
    """The first batch has no usable row, and one level first appears in the last."""
    houses.loc[:6, "price"], houses.loc[30:39, "area"] = np.nan, np.nan
    houses.loc[290:, "town"] = "Dover"
    return houses.assign(w=1 + np.arange(300) % 3, street=np.arange(300) % 11)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "ols", "weights": "w"},
        {"model": "ols", "cluster_by": "street", "degree": 2},
        {"model": "ridge"},
        {"model": "lasso", "group": "street"},
        {"model": "linear-svm"},
        {"model": "linear-svm", "target": "town", "class_weight": "balanced", "weights": "w"},
    ],
)
def test_batches_give_the_same_fit(awkward, options):
    options = {"target": "price", **options}
    whole, batched = fit_table(awkward, **options), fit_table(in_pieces(awkward), **options)
    tolerance = 1e-2 if options["model"] == "linear-svm" else 1e-8
    assert_allclose(
        batched.linear_terms().slopes, whole.linear_terms().slopes, tolerance, tolerance
    )
    assert (batched.n_rows, batched.notes) == (whole.n_rows, whole.notes)
    if whole.summary is not None:
        assert_allclose(batched.summary.stderr, whole.summary.stderr)


def test_gradient_descent_steps_through_batches(awkward):
    assert fit_table(in_pieces(awkward), "price", "sgd").training_scores.metrics["r2"] > 0.9


def test_batches_give_the_same_predictions_and_scores(awkward):
    model = fit_table(awkward[:280], "price")
    whole, batched = model.predictions(awkward), model.predictions(in_pieces(awkward))
    assert_allclose(batched.to_arrow()["prediction"], whole.to_arrow()["prediction"])
    assert sorted(batched.notes) == sorted(whole.notes)
    assert model.score(in_pieces(awkward)).metrics == pytest.approx(model.score(awkward).metrics)


def test_a_long_table_is_encoded_in_slices():
    rng = np.random.default_rng(0)
    n = 150_000
    x, level = rng.normal(size=n), rng.integers(60, size=n)
    y = 2 * x + level + rng.normal(size=n)
    y[rng.random(n) < 0.1] = np.nan
    model = fit_table({"x": x, "level": level, "y": y}, "y", categorical="level", cov="HC0")
    known = ~np.isnan(y)
    x, y, level = x[known], y[known], level[known]
    x, y = (v - (np.bincount(level, v) / np.bincount(level))[level] for v in (x, y))
    slope = x @ y / (x @ x)
    assert model.coefficients["x"] == pytest.approx(slope, rel=1e-10)
    assert model.summary.stderr[1] == pytest.approx(np.linalg.norm(x * (y - slope * x)) / (x @ x))


def test_inspecting_batches(awkward):
    whole, batched = (inspect_table(rows, "price") for rows in (awkward, in_pieces(awkward)))
    assert str(batched) == str(whole)


def test_what_cannot_stream_says_so_before_any_pass(patients):
    rows = Rows(lambda: pytest.fail("read"), pa.Table.from_pandas(patients).schema)
    with pytest.raises(InputError, match="in memory"):
        compare(rows, "cured")
    with pytest.raises(InputError, match="--landmarks"):
        fit_table(rows, "cured")
