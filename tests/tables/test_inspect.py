import numpy as np
import pytest
from scipy import stats

from marginfit import inspect_table


def test_correlations_are_pairwise_and_equal_scipys(houses):
    houses.loc[:9, "area"], houses.loc[5:14, "price"] = np.nan, np.nan
    area = inspect_table(houses, "price").to_dict()["columns"]["area"]
    known = houses.dropna()
    assert (area["type"], area["missing"]) == ("number", 10)
    assert area["pearson"] == pytest.approx(stats.pearsonr(known.area, known.price).statistic)
    assert area["spearman"] == pytest.approx(stats.spearmanr(known.area, known.price).statistic)


def test_two_classes_count_as_zero_and_one(patients):
    expected = stats.pearsonr(patients.dose, patients.cured == "yes").statistic
    assert inspect_table(patients, "cured").columns["dose"].pearson == pytest.approx(expected)


def test_pairs_and_collinear_groups(houses):
    houses = houses.assign(total=houses.area + 2 * houses.rooms, year=2024, blank=None)
    houses.loc[:4, "area"] = np.nan
    result = inspect_table(houses, "price")
    assert set(result.pairs()[0][:2]) == {"area", "total"}
    assert result.to_dict()["collinear_groups"] == [["area", "rooms", "total"]]
    assert "total = 1·area + 2·rooms" in str(result)
    assert result.columns["town"].levels == 3 and result.columns["blank"].missing == 300


@pytest.mark.parametrize("target", [None, "town", "sold", "price"])
@pytest.mark.parametrize("n_rows", [1, 3, 300])
def test_any_table_can_be_described(houses, target, n_rows):
    houses.loc[2, "area"] = np.inf
    assert f"{n_rows} row" in str(inspect_table(houses[:n_rows], target))
