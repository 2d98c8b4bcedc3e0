"""How columns become features, checked against statsmodels' formulas."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm

from marginfit import InputError, fit_table

TOWN = "C(town, Treatment('Bray'))"


def with_days(frame):
    return frame.assign(days=(frame.sold - frame.sold.min()).dt.days)


def said(model, *words):
    return any(all(word in line for word in words) for line in (*model.notes, *model.findings))


def test_least_squares_equals_statsmodels(houses):
    model = fit_table(houses, "PRICE")
    oracle = smf.ols(f"price ~ area + rooms + {TOWN} + days", with_days(houses)).fit()
    order = ["Intercept", "area", "rooms", f"{TOWN}[T.Avon]", f"{TOWN}[T.Cork]", "days"]
    assert list(model.coefficients) == ["area", "rooms", "town=Avon", "town=Cork", "sold"]
    assert_allclose([model.intercept, *model.coefficients.values()], oracle.params[order])
    assert_allclose(model.summary.stderr, oracle.bse[order])
    assert_allclose(model.summary.terms["town"].f, anova_lm(oracle, typ=2).F[TOWN])
    assert_allclose(model.predict(houses), oracle.fittedvalues)
    assert said(model, "'town' against 'Bray'") and said(model, "days since 2020-01-01")


def test_every_kind_of_frame_gives_one_model(houses):
    expected = fit_table(houses, "price").coefficients
    texts = houses.assign(sold=houses.sold.dt.strftime("%d/%m/%Y"), town=" " + houses.town)
    frames = [
        pl.from_pandas(houses),
        pl.from_pandas(houses).with_columns(pl.col("town").cast(pl.Categorical)),
        pa.Table.from_pandas(houses),
        houses.astype({"town": "category", "rooms": "Int64"}).set_index(houses.index * 7),
        houses.sample(frac=1, random_state=0),
        {name: houses[name].tolist() for name in houses},
        texts,
    ]
    for frame in frames:
        assert fit_table(frame, "price").coefficients == pytest.approx(expected, rel=1e-9)


def test_reference_moves_the_contrasts_and_no_prediction(houses):
    plain, moved = (
        fit_table(houses, "price"),
        fit_table(houses, "price", reference={"town": "avon"}),
    )
    assert moved.coefficients["town=Bray"] == pytest.approx(-plain.coefficients["town=Avon"])
    assert_allclose(moved.predict(houses), plain.predict(houses))


def test_log_and_interactions_equal_statsmodels(houses):
    model = fit_table(houses, "price", drop="sold", log="price,area", interact=["area:town"])
    oracle = smf.ols(f"np.log(price) ~ np.log(area) * {TOWN} + rooms", houses).fit()
    slope = oracle.params[f"np.log(area):{TOWN}[T.Avon]"]
    assert model.coefficients["log(area):town=Avon"] == pytest.approx(slope)
    assert model.summary.terms["log(area):town"].df == 2
    assert_allclose(model.predict(houses), np.exp(oracle.fittedvalues))


@pytest.mark.parametrize("name", ["ridge", "lasso", "elastic-net", "linear-svm", "sgd"])
def test_coefficients_are_in_the_tables_units(houses, name):
    model = fit_table(houses, "price", name, interact="area:rooms,town:rooms")
    avon, cork = houses.town == "Avon", houses.town == "Cork"
    columns = [houses.area, houses.rooms, avon, cork, with_days(houses).days]
    columns += [houses.area * houses.rooms, avon * houses.rooms, cork * houses.rooms]
    by_hand = model.intercept + np.column_stack(columns) @ [*model.coefficients.values()]
    assert_allclose(model.predict(houses), by_hand.astype(float))
    assert model.training_scores.metrics["r2"] > 0.95


@pytest.mark.parametrize("cov", ["HC0", "HC3", "cluster"])
def test_robust_errors_equal_statsmodels(houses, cov):
    houses = houses.assign(street=np.arange(300) % 17, price=houses.price.mask(houses.index < 5))
    known = houses.dropna()
    options = {"cluster_by": "street"} if cov == "cluster" else {"cov": cov}
    model = fit_table(houses, "price", features="area,rooms", **options)
    groups = {"groups": known.street} if cov == "cluster" else None
    oracle = smf.ols("price ~ area + rooms", known).fit(cov_type=cov, cov_kwds=groups)
    assert_allclose(model.summary.stderr, oracle.bse)


def test_weights_count_rows_unless_they_are_frequencies(houses):
    houses = houses.drop(columns=["sold", "town"]).assign(w=np.arange(300) % 4)
    model = fit_table(houses, "price", weights="w")
    used = houses[houses.w > 0]
    assert_allclose(
        model.summary.stderr, smf.wls("price ~ area + rooms", used, weights=used.w).fit().bse
    )
    assert model.left_out == {"with zero weight": 75}
    counted = fit_table(houses, "price", weights="w", weight_kind="frequency")
    repeated = fit_table(houses.loc[houses.index.repeat(houses.w)], "price", drop="w")
    assert_allclose(counted.summary.stderr, repeated.summary.stderr)


def test_the_scale_of_weights_changes_no_svm(patients):
    weights = 1 + np.arange(400) % 3
    small, large = (
        fit_table(patients.assign(w=weights * size), "cured", "linear-svm", weights="w")
        for size in (1, 1e5)
    )
    assert large.coefficients == pytest.approx(small.coefficients, rel=1e-6)


def test_least_squares_drops_incomplete_rows_and_counts_them(houses):
    houses.loc[:9, "price"], houses.loc[5:19, "area"], houses.loc[18:22, "town"] = (
        np.nan,
        np.nan,
        None,
    )
    model = fit_table(houses, "price", drop="sold")
    assert model.n_rows == 277 and list(model.left_out.values()) == [10, 10, 3]
    assert model.coefficients == pytest.approx(
        fit_table(houses.dropna(), "price", drop="sold").coefficients
    )
    with pytest.raises(InputError, match=r"'area' \(10 rows\)"):
        fit_table(houses, "price", missing="error")


def test_imputation_is_the_mean_with_an_indicator_and_a_level(houses):
    houses.loc[:19, "area"], houses.loc[10:39, "town"] = np.nan, None
    model = fit_table(houses, "price", drop="sold", missing="impute")
    filled = houses.assign(gap=houses.area.isna() * 1.0).fillna(
        {"area": houses.area.mean(), "town": "none"}
    )
    oracle = smf.ols(f"price ~ area + gap + rooms + {TOWN}", filled).fit().params
    assert model.coefficients["area=(missing)"] == pytest.approx(oracle["gap"])
    assert model.coefficients["town=(missing)"] == pytest.approx(oracle[f"{TOWN}[T.none]"])
    assert fit_table(houses, "price", "ridge").n_rows == 300


def test_useless_columns_are_left_out_and_cost_no_rows(houses):
    extra = houses.assign(
        CustomerId=np.arange(300) * 7 + 1000,
        owner=[f"owner {i}" if i else None for i in range(300)],
        year=2024,
        blank=np.nan,
        paid=np.arange(300) * 7 + 1000,
    )
    model = fit_table(extra, "price")
    assert model.encoding.columns == ["area", "rooms", "town", "sold", "paid"]
    assert model.n_rows == 300
    assert said(model, "'CustomerId'", "'owner'", "identifier")
    assert said(model, "'year'", "constant") and said(model, "'blank'", "empty")
    assert "CustomerId" in fit_table(extra, "price", keep="customerid").coefficients


def test_a_column_that_counts_the_rows_is_kept_but_named(houses):
    model = fit_table(houses.assign(t=np.arange(300)), "price")
    assert "t" in model.coefficients and said(model, "'t' numbers the rows")


def test_rare_levels_are_pooled_beyond_the_cap(houses):
    houses["street"] = np.repeat([10, 9, 8, 7, 6], [150, 100, 30, 15, 5])
    model = fit_table(houses, "price", features="street", categorical="street", max_levels=4)
    assert list(model.coefficients) == ["street=8", "street=9", "street=(other)"]
    with pytest.warns(UserWarning, match="never met"):
        rare, new = model.predict({"street": [6.0, 99.0]})
    assert rare == new == pytest.approx(houses.price[houses.street < 8].mean())


def test_timestamps_that_add_up_are_aliased():
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(0, 10**6, 100), "s")
    length = pd.to_timedelta(rng.integers(60, 4000, 100), "s")
    frame = pd.DataFrame({"start": start, "length": length, "end": start + length})
    model = fit_table(frame.assign(y=rng.normal(size=100)), "y")
    assert np.isnan(model.coefficients["end"]) and "Not estimable: end" in str(model)


def test_degree_expands_only_numbers_of_several_values(houses):
    houses = houses.assign(pool=np.arange(300) % 2, price=houses.price + 0.05 * houses.area**2)
    model = fit_table(houses, "price", drop="sold", degree=2)
    squares = "I(area**2) + area:rooms + I(rooms**2)"
    oracle = smf.ols(f"price ~ area + rooms + {TOWN} + pool + {squares}", houses).fit()
    assert len(model.coefficients) == len(oracle.params) - 1
    assert model.coefficients["area^2"] == pytest.approx(oracle.params["I(area ** 2)"])
    assert_allclose(model.summary.terms["town"].f, anova_lm(oracle, typ=2).F[TOWN])
    for name in ("ols", "lasso"):
        chosen = fit_table(houses, "price", name, drop="sold", degree="auto")
        assert chosen.settings["degree"] == 2
        assert chosen.coefficients["area^2"] == pytest.approx(0.05, rel=0.05)


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (["a", "b", "c"], "classification"),
        ([True, False], "classification"),
        ([-1.0, 1.0], "classification"),
        ([0.5, 1.5, 2.5], "regression"),
        (list(range(30)), "regression"),
    ],
)
def test_the_target_tells_the_task(houses, values, task):
    model = fit_table(houses.assign(y=np.resize(values, 300)), "y", "baseline")
    assert model.task == task
    assert task == "regression" or set(model.classes) == set(values)


@pytest.mark.parametrize("n_rows", [2, 3, 20])
def test_a_wide_table_gets_the_lasso_unless_least_squares_is_asked_for(n_rows):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(n_rows, 30)))
    model = fit_table(frame, "0", task="regression")
    assert model.model == "lasso" and said(model, "29 slopes")
    with pytest.raises(InputError, match="--model lasso"):
        fit_table(frame, "0", "ols")


def test_a_few_whole_numbers_ask_for_the_task(houses):
    with pytest.raises(InputError, match="--task"):
        fit_table(houses, "rooms")
    assert fit_table(houses, "rooms", task="regression").model == "ols"
    assert fit_table(houses, "rooms", "ols").task == "regression"


def test_a_mark_for_missing_values_is_flagged_and_can_be_named(houses):
    assert not said(fit_table(houses, "price"), "--na")
    houses.loc[:14, "area"] = -999
    assert said(fit_table(houses, "price"), "'area'", "--na=-999")
    assert fit_table(houses, "price", na=-999).n_rows == 285


def test_a_leak_is_named(houses, patients):
    assert not fit_table(houses, "price").findings
    assert said(fit_table(houses.assign(tax=np.exp(houses.price / 50)), "price"), "leak", "'tax'")
    leaky = patients.assign(note=patients.cured.map({"yes": "home", "no": "stays"}))
    assert said(fit_table(leaky, "cured", "linear-svm"), "leak", "'note' (100%)")


def test_a_stray_word_in_a_frame_makes_no_categories(houses):
    houses["area"] = houses.area.astype(object)
    houses.loc[7, "area"] = "unknown"
    with pytest.raises(InputError, match=r"Row 8.*'area'.*'unknown'"):
        fit_table(houses, "price")
    assert fit_table(houses, "price", na="unknown").n_rows == 299


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "prise"}, "Did you mean 'price'"),
        ({"target": None}, "--target"),
        ({"target": "sold"}, "not dates"),
        ({"target": "town", "model": "ols"}, "classes"),
        ({"model": "forest"}, "--model must be one of"),
        ({"model": "ridge", "cov": "HC3"}, "--cov is for --model ols"),
        ({"batch_size": 8}, "--batch-size is for --model sgd"),
        ({"drop": "price"}, "both --target and --drop"),
        ({"drop": "area,rooms,town,sold"}, "No column is left"),
        ({"features": "price"}, "cannot also be"),
        ({"log": "town"}, "not a numeric column"),
        ({"reference": {"town": "Dover"}}, "levels of 'town' are"),
        ({"reference": {"rooms": 2}}, "--categorical"),
        ({"interact": "area"}, "as a:b"),
        ({"degree": "high"}, "or auto"),
        ({"cov": "cluster"}, "--cluster-by"),
        ({"class_weight": "balanced"}, "is for classes"),
        ({"weights": "town"}, "must hold numbers"),
        ({"time": "town", "model": "lasso"}, "no dates or numbers"),
    ],
)
def test_mistaken_options_name_the_remedy(houses, options, message):
    with pytest.raises(InputError, match=message):
        fit_table(houses, **{"target": "price", **options})


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"area": np.inf}, {}, "holds inf"),
        ({"area": 0.0}, {"log": "area"}, "positive values"),
        ({"area": -1.0}, {"weights": "area"}, "cannot be negative"),
    ],
)
def test_impossible_cells_are_refused(houses, change, options, message):
    houses.loc[3, list(change)] = list(change.values())
    with pytest.raises(InputError, match=message):
        fit_table(houses, "price", **options)


def test_tables_with_nothing_to_learn_are_refused(houses):
    for frame, message in [
        (houses[:0], "two rows"),
        (houses.assign(price=np.nan), "two rows"),
        (houses.assign(price=5.0), "every row"),
        (houses.rename(columns={"rooms": "area"}), "area"),
        (houses.to_numpy(), "data frame"),
    ]:
        with pytest.raises(InputError, match=message):
            fit_table(frame, "price")
