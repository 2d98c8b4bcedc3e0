import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from marginfit import InputError, fit_table, load, save
from marginfit.workflow.registry import MODELS


def output(model, frame, **request):
    predictions = model.predictions(frame, **request)
    return predictions.to_arrow().to_pandas(), " ".join(predictions.notes)


def test_columns_match_by_name_in_any_order_and_case(houses):
    model = fit_table(houses, "price")
    other = houses[houses.columns[::-1]].rename(columns=str.upper).assign(extra="?")
    assert_array_equal(model.predict(other.drop(columns="PRICE")), model.predict(houses))
    assert model.predict(houses[:0]).shape == (0,)
    with pytest.raises(InputError, match="needs 'area'"):
        model.predict(houses.drop(columns="area"))
    with pytest.raises(InputError, match="'sold' must hold dates"):
        model.predict(houses.assign(sold=3.0))


def test_odd_rows_keep_their_place_and_are_reported(houses):
    model = fit_table(houses, "price", log="area")
    new = houses[:6].copy()
    new.loc[1, "area"], new.loc[2, "town"], new.loc[3, "rooms"] = np.nan, "Dover", 40
    new.loc[4, "area"] = -1
    table, notes = output(model, new, keep="town", interval=0.9)
    assert list(table) == ["town", "prediction", "lower", "upper"]
    assert table.prediction.isna().tolist() == [False, True, False, False, True, False]
    assert_allclose(table.prediction[[0, 5]], model.predict(houses)[[0, 5]])
    for words in ("'area' (row 2)", "'town' (row 3, 'Dover')", "'rooms' (row 4)", "'area' (row 5)"):
        assert words in notes
    in_each_town = model.predict(new.loc[[2] * 300].assign(town=houses.town.to_numpy()))
    assert table.prediction[2] == pytest.approx(in_each_town.mean())


def test_imputing_models_predict_incomplete_rows(houses):
    model = fit_table(houses, "price", "ridge")
    table, notes = output(model, houses[:2].assign(area=None))
    assert_allclose(table.prediction, model.predict(houses[:2].assign(area=houses.area.mean())))
    assert "filled in" in notes
    with pytest.raises(InputError, match="Row 1 lacks 'area'"):
        fit_table(houses, "price", missing="error").predict(houses.assign(area=None))


def test_intervals_equal_statsmodels_in_the_targets_units(houses):
    model = fit_table(houses, "price", drop="sold", log="price")
    oracle = smf.ols("np.log(price) ~ area + rooms + town", houses).fit().get_prediction(houses)
    table, _ = output(model, houses, interval=0.8)
    assert_allclose(table[["lower", "upper"]], np.exp(oracle.conf_int(obs=True, alpha=0.2)))


@pytest.mark.parametrize("name", ["linear-svm", "svm", "sgd"])
def test_probabilities_are_calibrated_and_agree_with_predictions(patients, name):
    model = fit_table(patients, "cured", name)
    shares = model.predict_proba(patients)
    truth = 1 / (1 + np.exp(-(patients.dose - 55) / 5 - (patients.ward == "west")))
    # Calibrated: among the rows given about the same probability, that is the true one.
    for rows in np.array_split(np.argsort(shares[:, 1]), 4):
        assert shares[rows, 1].mean() == pytest.approx(truth[rows].mean(), abs=0.1)
    assert_array_equal(model.predict(patients), np.array(model.classes)[shares.argmax(axis=1)])
    table, _ = output(model, patients, proba=True, threshold=0.2)
    assert_array_equal(table.prediction == "yes", table.probability_yes >= 0.2)


@pytest.mark.parametrize("name", ["linear-svm", "svm"])
def test_several_classes_one_of_them_with_a_single_row(name):
    rng = np.random.default_rng(0)
    kind = np.repeat([2, 10, 30, 7], [40, 40, 40, 1])
    frame = pd.DataFrame({"a": np.log(kind) + rng.normal(0, 0.2, 121), "b": rng.random(121)})
    model = fit_table(frame.assign(kind=kind), "kind", name, task="classification")
    assert model.classes == (2, 7, 10, 30)
    assert np.mean(model.predict(frame) == kind) > 0.9
    assert_allclose(model.predict_proba(frame).sum(axis=1), 1)


def test_class_weights_favour_their_class(patients):
    def share(class_weight):
        model = fit_table(patients, "cured", "linear-svm", class_weight=class_weight)
        return np.mean(model.predict(patients) == "yes")

    assert share({"no": 9}) < share(None) < share("balanced") < share("yes=9")
    with pytest.raises(InputError, match="the classes are 'no' and 'yes'"):
        share("maybe=2")


def test_requests_that_do_not_suit_the_model(houses, patients):
    ridge, svm = fit_table(houses, "price", "ridge"), fit_table(patients, "cured", "linear-svm")
    for model, frame, request in [
        (ridge, houses, {"interval": 0.9}),
        (ridge, houses, {"proba": True}),
        (svm, patients, {"threshold": 1.5}),
        (svm, patients, {"keep": "nothing"}),
    ]:
        with pytest.raises(InputError):
            model.predictions(frame, **request)


def test_a_penalised_polynomial_has_no_intervals(houses):
    model = fit_table(pd.concat([houses, houses]), "price", "ridge", degree=2)
    with pytest.raises(InputError, match="need --model ols"):
        model.predictions(houses, interval=0.9)


def test_scores_equal_scikit_learns(houses, patients):
    houses["w"] = 1 + np.arange(300) % 3
    model = fit_table(houses[:200], "price", weights="w")
    new = houses[200:].assign(price=houses.price.mask(houses.index == 200))
    known = new.dropna()
    with pytest.warns(UserWarning, match="outside"):
        pair = known.price, model.predict(known)
    oracles = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    scores = model.score(new)
    assert_allclose([*scores.metrics.values()], [f(*pair, sample_weight=known.w) for f in oracles])
    assert scores.n_rows == 99 and "not scored" in " ".join(scores.notes)

    model = fit_table(patients, "cured", "linear-svm")
    pair = patients.cured, model.predict(patients)
    expected = [metrics.accuracy_score(*pair), metrics.balanced_accuracy_score(*pair)]
    expected.append(metrics.roc_auc_score(patients.cured, model.predict_proba(patients)[:, 1]))
    assert_allclose([*model.score(patients).metrics.values()], expected)
    assert_array_equal(model.score(patients).confusion, metrics.confusion_matrix(*pair))
    assert model.score(patients.assign(cured="maybe")).metrics["accuracy"] == 0


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in MODELS),
        ("ols", {"degree": "auto", "cov": "HC1", "group": "rooms"}),
        ("ridge", {"degree": 2, "time": "sold"}),
        ("svm", {"landmarks": 20}),
        ("svm", {"target": "town", "log": ()}),
        ("linear-svm", {"target": "town", "log": ()}),
        ("sgd", {"target": "town", "log": (), "batch_size": 16}),
    ],
)
def test_a_saved_model_predicts_and_prints_the_same(houses, tmp_path, name, options):
    houses = houses[:120].copy()
    houses.loc[:4, "area"] = np.nan
    settings = {"target": "price", "log": "price", "interact": "area:rooms", "missing": "impute"}
    model = fit_table(houses, model=name, **settings | options)
    save(model, tmp_path / "model.mfit")
    loaded = load(tmp_path / "model.mfit")
    assert loaded.predictions(houses).to_arrow() == model.predictions(houses).to_arrow()
    assert str(loaded) == str(model) and loaded.to_dict() == model.to_dict()
