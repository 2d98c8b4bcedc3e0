"""What a fitted model says, in plain words."""

import numpy as np

from marginfit.core.types import Array
from marginfit.report.content import amount
from marginfit.report.plot.fitted import linear_part, target_scale
from marginfit.report.plot.subject import Subject
from marginfit.workflow.features import NumberFeature
from marginfit.workflow.table_model import TableModel
from marginfit.workflow.target import ClassTarget
from marginfit.workflow.wording import count, quoted, series

_HIGH_COOK = 0.5
_ROWS_FOR_A_TERM = 5


def accuracy_findings(model: TableModel) -> list[str]:
    """How well the model predicts its own rows and, where tuning found out, held-out ones."""
    target, scores, found = model.encoding.target, model.training_scores, []
    if scores is not None and isinstance(target, ClassTarget) and scores.confusion is not None:
        totals = scores.confusion.sum(axis=1)
        found.append(
            f"The model gets {scores.metrics['accuracy']:.1%} of its training rows right. Always "
            f"answering {target.levels[totals.argmax()]!r} would get "
            f"{totals.max() / totals.sum():.1%}."
        )
        recall = np.diag(scores.confusion) / np.where(totals > 0, totals, np.nan)
        if (worst := np.nanmin(recall)) < scores.metrics["accuracy"] - 0.05:
            hardest = target.levels[np.nanargmin(recall)]
            found.append(f"The hardest class is {hardest!r}: it finds {worst:.0%} of those rows.")
    elif scores is not None:
        r2 = scores.metrics["r2"]
        share = "none" if not r2 >= 0.0005 else "over 99.9%" if r2 > 0.999 else f"{r2:.1%}"
        found.append(
            f"On its training rows, the model explains {share} of the variation in "
            f"{target.name!r}, and misses by {amount(scores.metrics['mae'])} on average."
        )
    return found + _held_out(model)


def _held_out_rmse(model: TableModel) -> float | None:
    if not hasattr(inner := linear_part(model), "cv_mean_"):
        return None
    square = inner.cv_mean_[np.abs(inner.path_.alphas - inner.alpha_).argmin()]
    return float(np.sqrt(square) * target_scale(model))


def _held_out(model: TableModel) -> list[str]:
    if "mean_test_score" in (search := model.search or {}):
        best = np.nanmax(search["mean_test_score"])
        if model.classes is None:
            score = f"the R² of {model.encoding.target.label!r} was {best:.3f}"
        else:
            weighted = "class-weighted " * (model.options.class_weight is not None)
            score = f"{weighted}accuracy was {best:.1%}"
    elif (error := _held_out_rmse(model)) is not None:
        score = f"the RMSE of {model.encoding.target.label!r} was {amount(error)}"
    else:
        return []
    return [f"On rows held out while tuning, {score}. That is the better guide to new rows."]


def _flattery(model: TableModel) -> list[str]:
    """A warning where the training scores say little about new rows."""
    terms, target = model.linear_terms(), model.encoding.target
    if terms is None or (used := np.count_nonzero(terms.sizes)) * _ROWS_FOR_A_TERM < model.n_rows:
        return []
    return [
        f"With {count(int(used), 'coefficient')} for {count(model.n_rows, 'row')}, the model can "
        f"follow chance in {target.name!r}, so its training scores and residuals flatter it. "
        "For held-out scores, use compare."
    ]


def selection_findings(model: TableModel) -> list[str]:
    """Which columns a lasso kept, and how surely."""
    if (terms := model.linear_terms()) is None or terms.frequency is None:
        return []
    kept = [j for j in np.argsort(-terms.sizes, kind="stable") if terms.sizes[j]]
    sentence = f"It kept {len(kept):,} of {count(len(terms.names), 'column')}."
    if sure := [terms.names[j] for j in kept if terms.frequency[j] == 1]:
        sentence += f" Every fold of the cross-validation agrees on {quoted(sure, 5)}."
    if len(sure) < len(kept):
        sentence += f" Other rows might well replace {len(kept) - len(sure):,} of those kept."
    return [sentence]


def column_findings(model: TableModel, reliance: Array) -> list[str]:
    """The columns that the model leans on, and what the first numeric one does."""
    features = model.encoding.features
    leading = [j for j in np.argsort(-reliance)[:3] if reliance[j] > 0.1 * reliance.max()]
    if not leading:
        return []
    names = quoted(features[j].name for j in leading)
    found = [f"Its predictions lean most on {names}."] if len(features) > 1 else []
    crossed = {j for pair in model.encoding.interactions for j in pair}
    numeric = [j for j in leading if isinstance(features[j], NumberFeature) and j not in crossed]
    if numeric and model.classes is None and "degree" not in model.settings:
        found += _slope_finding(model, numeric[0])
    return found


def _slope_finding(model: TableModel, position: int) -> list[str]:
    feature, column = model.encoding.features[position], model.encoding.spans()[position].start
    terms = model.linear_terms()
    if terms is None or not np.isfinite(slope := terms.slopes[0, column]):
        return []
    is_date = isinstance(feature, NumberFeature) and feature.origin is not None
    step = "day" if is_date else "unit"
    others = "With the other columns held equal, one" if len(terms.names) > 1 else "One"
    interval = ""
    if model.summary is not None and np.isfinite(ends := model.summary.conf_int[1 + column]).all():
        low, high = map(amount, np.sort(ends * np.sign(slope)))
        interval = f" ({model.summary.level:.0%} interval {low} to {high})"
    return [
        f"{others} {step} more of {feature.label!r} goes with {amount(abs(slope))} "
        f"{'less' if slope < 0 else 'more'} of {model.encoding.target.label!r}{interval}."
    ]


def warnings_of(model: TableModel, subject: Subject | None) -> list[str]:
    """What needs attention."""
    found = [*model.findings, *_flattery(model), *(model.summary.notes if model.summary else ())]
    proof = getattr(model.estimator, "certificate_", None)
    if proof is not None and not proof.converged:
        found.append("The solver stopped short of its tolerance, so this is not the best such fit.")
    if subject is not None and (checks := subject.diagnostics) is not None:
        cook = np.nan_to_num(checks.cooks_distance)
        if len(rows := np.flatnonzero(cook > _HIGH_COOK)):
            numbers = subject.row_numbers[rows[np.argsort(-cook[rows])]]
            found.append(
                f"{'Row' if len(rows) == 1 else 'Each of rows'} {series(map(str, numbers), 5)} can "
                f"move the fit alone (Cook's distance up to {amount(cook.max())}): check the "
                "values, and compare a fit without."
            )
    return found
