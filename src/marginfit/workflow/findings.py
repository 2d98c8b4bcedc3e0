"""What a user should know about a fit, in plain words, judged on a sample of its rows."""

import numpy as np
import pyarrow as pa

from marginfit.core.types import Array
from marginfit.workflow.checks import explained_alone, leak_findings, sentinel_findings
from marginfit.workflow.encoding import Encoding
from marginfit.workflow.features import NumberFeature
from marginfit.workflow.predictor import Predictor, Request
from marginfit.workflow.rows import spread_rows
from marginfit.workflow.target import ClassTarget, NumberTarget

_CHECKED_ROWS = 10_000
# Coverage is judged among the largest tenth of the predictions, if there are enough of them.
_LEAST_TOP_ROWS = 50
_POOR_COVERAGE = 0.85


def fewer_rows(sample: pa.Table) -> pa.Table:
    """Enough rows to judge each column by."""
    if sample.num_rows <= _CHECKED_ROWS:
        return sample
    return sample.take(spread_rows(sample.num_rows, _CHECKED_ROWS))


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


def fit_findings(
    predictor: Predictor, sample: pa.Table, predicted: Array, n_rows: int
) -> list[str]:
    """Predictions that the target cannot take, and intervals that do not hold."""
    target = predictor.encoding.target
    if not isinstance(target, NumberTarget):
        return []
    findings = []
    can_log = target.low > 0 and not target.log
    if target.low >= 0 and (negative := int((predicted < 0).sum())):
        rows = "training rows" if len(predicted) == n_rows else "sampled rows"
        findings.append(
            f"The prediction is negative for {negative:,} of {len(predicted):,} {rows}, though "
            f"{target.name!r} never is." + can_log * f" Try --log {_typed(target.name)}."
        )
    top = np.argsort(predicted)[len(predicted) - len(predicted) // 10 :]
    if len(top) >= _LEAST_TOP_ROWS and hasattr(predictor.estimator, "predict_interval"):
        table = sample.take(top)
        bounds = pa.concat_tables(predictor.predict(table, 0, Request(interval=0.95))[0])
        y = target.read(table, predictor.encoding.na)
        missed = (y < bounds["lower"].to_numpy()) | (y > bounds["upper"].to_numpy())
        if (covered := 1 - missed.mean()) < _POOR_COVERAGE:
            findings.append(
                f"Errors grow with the prediction: among the largest tenth, 95% prediction "
                f"intervals cover only {covered:.0%} of the rows. "
                + can_log * f"Try --log {_typed(target.name)}. "
                + "--cov HC3 gives standard errors that allow for it."
            )
    return findings


def _typed(name: str) -> str:
    return name if name.isidentifier() else repr(name)
