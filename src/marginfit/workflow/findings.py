"""What a user should know about a fit, in plain words, judged on a sample of its rows."""

import numpy as np
import pyarrow as pa

from marginfit.core.types import Array
from marginfit.workflow.checks import explained_alone, leak_findings, sentinel_findings
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.features import NumberFeature
from marginfit.workflow.predictor import Predictor
from marginfit.workflow.rows import spread_rows
from marginfit.workflow.sample import fewer_rows
from marginfit.workflow.target import ClassTarget, NumberTarget

# Coverage is judged among the largest tenth of the predictions, if there are enough of them.
_LEAST_TOP_ROWS = 50
_MOST_TOP_ROWS = 6000
_POOR_COVERAGE = 0.85


def data_findings(encoding: Encoding, sample: pa.Table) -> list[str]:
    """Marks for missing values, and possible leaks."""
    table, target = fewer_rows(sample), encoding.target
    y = target.read(table, encoding.na)
    has_classes = isinstance(target, ClassTarget)
    plain: dict[str, Array] = {} if has_classes else {target.name: y}
    shares = {}
    for feature, cells in zip(encoding.features, encoding.read(table), strict=True):
        if isinstance(feature, NumberFeature) and feature.origin is None:
            plain[feature.name] = cells
        # A model of one column is meant to explain the target by it.
        if len(encoding.features) > 1:
            shares[feature.name] = explained_alone(cells, y, has_classes)
    return [*sentinel_findings(plain), *leak_findings(shares, target.name)]


def _try_log(target: NumberTarget) -> str:
    name = target.name if target.name.isidentifier() else repr(target.name)
    return f" Try --log {name}." if target.low > 0 and not target.log else ""


def sign_findings(target: NumberTarget, predicted: Array, n_rows: int) -> list[str]:
    """Negative predictions of a target that never is."""
    if target.low < 0 or not (negative := int((predicted < 0).sum())):
        return []
    rows = "training rows" if len(predicted) == n_rows else "sampled rows"
    return [
        f"The prediction is negative for {negative:,} of {len(predicted):,} {rows}, though "
        f"{target.name!r} never is.{_try_log(target)}"
    ]


def interval_findings(
    target: NumberTarget, predictor: Predictor, sample: pa.Table, predicted: Array
) -> list[str]:
    """Prediction intervals of least squares that do not hold where predictions are large."""
    if (n_top := len(predicted) // 10) < _LEAST_TOP_ROWS:
        return []
    top = np.sort(np.argpartition(predicted, -n_top)[-n_top:])
    table, encoding = sample.take(top[spread_rows(n_top, _MOST_TOP_ROWS)]), predictor.encoding
    lower, upper = predictor.interval(encoding.matrix(table), 0.95)
    y = target.read(table, encoding.na)
    # An exact fit misses its empty intervals by rounding alone.
    slack = 1e-9 * np.abs(y).max()
    missed = (y < lower - slack) | (y > upper + slack)
    if (covered := 1 - missed.mean()) >= _POOR_COVERAGE:
        return []
    return [
        "Errors grow with the prediction: among the largest tenth, 95% prediction intervals cover "
        f"only {covered:.0%} of the rows.{_try_log(target)} --cov HC3 gives standard errors that "
        "allow for it."
    ]
