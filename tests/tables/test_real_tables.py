"""Defaults on the reference data sets, where other tools mislead."""

import numpy as np
import pandas as pd
import pytest
from support import data_file

from marginfit import InputError, ReadOptions, fit_table, inspect_table


def test_flights_names_its_aliased_columns_and_counts_its_rows():
    flights = data_file("regression/flights.parquet")
    model = fit_table(flights, "arr_delay", drop="tailnum,time_hour", cov="HC3")
    assert (model.n_rows, sum(model.left_out.values())) == (327_346, 9_430)
    assert [name for name, slope in model.coefficients.items() if np.isnan(slope)] == ["minute"]
    errors = dict(zip(model.summary.names, model.summary.stderr, strict=True))
    assert np.isnan(errors["dest=LEX"]) and np.isfinite(errors["dep_delay"])
    for words in ("minute = 1·sched_dep_time - 100·hour", "'year': constant", "leverage 1"):
        assert words in str(model)


def test_diamonds_suggests_a_logarithm():
    diamonds = data_file("regression/diamonds.parquet")
    findings = " ".join(fit_table(diamonds, "price").findings)
    assert "negative for 3,863" in findings and "cover only" in findings
    assert "--log price" in findings
    assert "--log" not in " ".join(fit_table(diamonds, "price", log="price,carat").findings)


def test_a_kernel_regression_standardises_its_target():
    diamonds = pd.read_parquet(data_file("regression/diamonds.parquet")).sample(
        3000, random_state=0
    )
    model = fit_table(diamonds[:2000], "price", "svm", tune_rows=400)
    assert model.score(diamonds[2000:]).metrics["r2"] > 0.93


def test_air_quality_flags_its_mark_for_missing_values():
    path = data_file("messy/AirQualityUCI.csv")
    assert "--na=-200" in " ".join(inspect_table(path, "CO(GT)").findings)
    cleaned = inspect_table(path, "CO(GT)", na="-200")
    assert cleaned.columns["PT08.S1(CO)"].pearson == pytest.approx(0.88, abs=0.005)


def test_riboflavin_shows_how_often_each_gene_is_selected():
    model = fit_table(data_file("regression/riboflavin.parquet"), "y", "lasso")
    report = model.to_dict()
    assert 10 < len(report["kept"]) < 71 and report["summary"] is None
    assert len({report["selection_frequency"][gene] for gene in report["kept"]}) > 2


@pytest.mark.parametrize(
    ("name", "target", "options", "n_rows"),
    [
        ("messy/Auto.data", "mpg", {}, 392),
        ("messy/SeoulBikeData.csv", "rented bike count", {}, 8760),
        ("messy/winequality-red.csv", "quality", {"task": "regression"}, 1599),
        ("messy/Residential-Building-Data-Set.xlsx", "V-9", {"drop": "V-10"}, 372),
        (
            "messy/Algerian_forest_fires_dataset_UPDATE.csv",
            "classes",
            {"read": ReadOptions(skip_bad_lines=True)},
            243,
        ),
        ("regression/california_housing.parquet", "median_house_value", {}, 20_433),
    ],
)
def test_files_as_people_saved_them(name, target, options, n_rows):
    assert fit_table(data_file(name), target, **options).n_rows == n_rows


def test_a_line_without_its_comma_is_named():
    with pytest.raises(InputError, match="171"):
        fit_table(data_file("messy/Algerian_forest_fires_dataset_UPDATE.csv"), "Classes")
