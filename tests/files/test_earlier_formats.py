"""Model files as each format version wrote them must open, whole, in every later release.

The files beside this one are never rewritten. A new format adds a folder, with
`python tests/files/test_earlier_formats.py`, and keeps these tests passing by a migration.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, is_classifier

import marginfit as mf
from marginfit.workflow.model_file import FORMAT_VERSION

HERE = Path(__file__).parent
ROW = np.arange(40)
TABLE = pd.DataFrame(
    {
        "a": ROW * 7 % 11 / 4,
        "b": 1 + ROW * 5 % 13 / 8,
        "kind": np.array(["x", "y", "z"])[ROW % 3],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(ROW * 3 % 17, "D"),
        "amount": 5.1 + ROW * 7 % 11 / 2 - ROW * 5 % 13 / 4 + ROW % 7 / 5,
    }
)
TABLE["grade"] = pd.qcut(TABLE["amount"], 3, ["low", "mid", "top"]).astype(str)


def outputs(model):
    """All that the model says of the table, as plain lists."""
    rows = TABLE if isinstance(model, mf.TableModel) else TABLE[["a", "b"]]
    found = {"predict": model.predict(rows)}
    if isinstance(model, BaseEstimator):
        found["objective"] = [model.certificate_.objective]
        for method in ("decision_function", "predict_proba"):
            if hasattr(model, method):
                found[method] = getattr(model, method)(rows)
        if hasattr(model, "summary"):
            found["stderr"] = model.summary().stderr
    return {name: np.asarray(values)[:5].tolist() for name, values in found.items()}


@pytest.mark.parametrize("path", sorted(HERE.glob("format_*/*.mfit")), ids=lambda p: p.stem)
def test_an_earlier_file_gives_its_answers(path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    model = mf.load(path)
    found = outputs(model)
    assert str(model) and found.keys() == expected.keys()
    for name, values in expected.items():
        is_text = isinstance(values[0], str)
        assert found[name] == values if is_text else np.allclose(found[name], values, rtol=1e-10)


def test_the_present_format_has_its_files():
    assert (HERE / f"format_{FORMAT_VERSION}" / "expected.json").exists()


def write_present_format():
    models = {}
    for name in mf.__all__:
        if isinstance(kind := getattr(mf, name), type) and issubclass(kind, BaseEstimator):
            model = kind(probability=True) if kind is mf.SVC else kind()
            target = TABLE["grade" if is_classifier(model) else "amount"]
            models[name] = model.fit(TABLE[["a", "b"]], target)
    amounts, grades = TABLE.drop(columns="grade"), TABLE.drop(columns="amount")
    for name in ("ols", "lasso", "baseline"):
        models[f"table-{name}"] = mf.fit_table(amounts, target="amount", model=name, log="b")
    models["table-svm"] = mf.fit_table(grades, target="grade")
    (folder := HERE / f"format_{FORMAT_VERSION}").mkdir()
    for name, model in models.items():
        mf.save(model, folder / f"{name}.mfit")
    expected = {name: outputs(model) for name, model in models.items()}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_present_format()
