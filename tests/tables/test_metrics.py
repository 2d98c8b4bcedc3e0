"""Scores and leak checks against direct definitions."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from marginfit.workflow.checks import explained_alone
from marginfit.workflow.metrics import ClassTally


def test_the_area_under_the_curve_with_ties_and_weights():
    rng = np.random.default_rng(0)
    codes, weight = rng.integers(3, size=400), rng.random(400)
    scores = (np.eye(3)[codes] + rng.normal(size=(400, 3))).round(1)
    areas = [roc_auc_score(codes == k, scores[:, k], sample_weight=weight) for k in range(3)]
    assert ClassTally.of(codes, scores, weight).scores()["auc"] == pytest.approx(np.mean(areas))


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_what_a_column_explains_as_a_line_or_in_bins(unit):
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=60), rng.integers(5, size=900)
    y = x + rng.normal(size=60)
    adjusted = 1 - (1 - np.corrcoef(x, y)[0, 1] ** 2) * 59 / 58
    assert explained_alone((x + 1e4) * unit, y, False) == pytest.approx(adjusted)
    y = (counts - 2.0) ** 2 + rng.normal(size=900)
    within = sum(np.var(y[counts == k]) * np.sum(counts == k) for k in range(5))
    adjusted = 1 - within / (900 - 5) / np.var(y, ddof=1)
    assert explained_alone(counts * unit, y, False) == pytest.approx(adjusted)
    assert explained_alone(counts * unit, np.full(900, 0.1), False) == 0
