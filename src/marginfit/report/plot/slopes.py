"""Plots of what each column does in a model."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy import sparse

from marginfit.core.dense import dense
from marginfit.core.errors import InputError
from marginfit.core.inputs import as_matrix
from marginfit.core.types import Array
from marginfit.estimators.parameters import check_count
from marginfit.report.plot.fitted import (
    coefficient_names,
    lacking,
    linear_part,
    target_scale,
    unwrap,
)
from marginfit.report.plot.style import (
    BLUE,
    GREY,
    MARKERS,
    axes_for,
    colour,
    label,
    legend_above,
    name_rows,
    short,
)
from marginfit.report.plot.subject import Subject, affordable_rows, subject_of
from marginfit.stats.summary import RegressionSummary
from marginfit.workflow.rows import spread_rows
from marginfit.workflow.table_model import TableModel

MOST_SHUFFLED_COLUMNS = 200
_MOST_SHUFFLED_ROWS = 2000


class _Slopes(NamedTuple):
    names: list[str]
    values: Array  # (outputs, names)
    ends: Array | None = None  # (names, 2)
    level: float = 0.0


def _summary_of(model: Any) -> RegressionSummary | None:
    if isinstance(model, TableModel):
        return model.summary
    try:
        estimator, _ = unwrap(model)
        return estimator.summary() if hasattr(estimator, "summary") else None
    except InputError:  # Penalised, constrained, wide, or of several targets.
        return None


def _slopes(model: Any) -> _Slopes:
    if isinstance(model, RegressionSummary):
        summary: Any = model
        names = model.names[model.names[0] == "intercept" :]
    elif hasattr(unwrap(model)[0], "coef_"):
        summary, names = _summary_of(model), coefficient_names(model)
    else:
        raise lacking(model, "coefficients", "Try plot.reliance.")
    if summary is None:
        return _Slopes(names, np.atleast_2d(dense(unwrap(model)[0].coef_)) * target_scale(model))
    slopes = slice(len(summary.names) - len(names), None)
    return _Slopes(names, summary.coef[None, slopes], summary.conf_int[slopes], summary.level)


def _steps(model: Any, X: Any) -> Array:
    """The standard deviation of each of the estimator's columns, or 1 for an indicator."""
    if isinstance(X, Subject):
        X = X.X
    elif isinstance(model, TableModel):
        X = subject_of(model, X).X
    elif not isinstance(model, RegressionSummary) and (before := unwrap(model)[1]) is not None:
        X = before.transform(X)
    X = as_matrix(X)
    if sparse.issparse(X):
        X = sparse.csc_array(X, dtype=np.float64)
        spread = np.sqrt(np.maximum(X.power(2).mean(axis=0) - X.mean(axis=0) ** 2, 0))
        return np.where((X != 0).sum(axis=0) == (X == 1).sum(axis=0), 1.0, spread)
    return np.where(((X == 0) | (X == 1)).all(axis=0), 1.0, X.std(axis=0, dtype=np.float64))


def _largest(sizes: Array, most: int) -> Array:
    """The positions of the largest sizes, leaving out zero and NaN unless all fit."""
    order = np.argsort(-np.nan_to_num(sizes), kind="stable")
    most = check_count("most", most)
    return order if len(order) <= most else order[: np.clip((sizes > 0).sum(), 1, most)]


def coefficients(model: Any, X: Any = None, *, most: int = 20, ax: Axes | None = None) -> Axes:
    """The largest slopes, with confidence intervals for least squares.

    Parameters
    ----------
    model : a fitted linear model, or a `RegressionSummary`
        Pass a summary to show robust intervals or another level.
    X : optional
        Rows, with which each slope is scaled to one standard deviation of its column, so that
        columns in different units compare. Columns of 0 and 1 keep their slopes.
    most : int
        The most columns to show.
    """
    names, values, ends, level = _slopes(model)
    title = "coefficient"
    if X is not None:
        if len(steps := _steps(model, X)) != len(names):
            raise InputError(
                f"X has {len(steps)} columns, but there are {len(names)} coefficients. Leave X "
                "out or, for a polynomial, use plot.fitted_curve."
            )
        values, title = values * steps, "effect"
        ends = None if ends is None else ends * steps[:, None]
    elif isinstance(model, TableModel) and (terms := model.linear_terms()) is not None:
        values = terms.slopes
    shown = _largest(abs(values).max(axis=0), most)
    ax, places = axes_for(ax, 1.2 + 0.22 * len(shown)), np.arange(len(shown))
    ax.axvline(0, color=GREY, linewidth=0.8)
    if ends is not None:
        ax.hlines(places, ends[shown, 0], ends[shown, 1], color=BLUE, linewidth=1.5)
        title += f", {level:.0%} interval"
    marks = [
        ax.plot(row[shown], places, MARKERS[k % len(MARKERS)], color=colour(k), markersize=4)[0]
        for k, row in enumerate(values)
    ]
    if 1 < len(marks) <= len(MARKERS):
        legend_above(ax, list(zip(marks, _output_names(model, len(marks)), strict=True)), 3)
    ax.grid(axis="y", color="#EEEEEE")
    ax.set_axisbelow(True)
    name_rows(ax, [names[j] for j in shown])
    return label(ax, title)


def _output_names(model: Any, n_outputs: int) -> list[str]:
    estimator, _ = unwrap(model)
    classes = model.classes if isinstance(model, TableModel) else getattr(estimator, "classes_", ())
    names = [short(name, 10) for name in (() if classes is None else classes)]
    if hasattr(estimator, "decision_function_shape"):
        return [f"{a} / {b}" for i, a in enumerate(names) for b in names[i + 1 :]]
    return names or [f"target {output}" for output in range(n_outputs)]


def bars(ax: Axes | None, names: list[str], sizes: Array, title: str, most: int = 20) -> Axes:
    """A bar for each of the largest sizes."""
    shown = _largest(sizes, most)
    ax = axes_for(ax, 1.2 + 0.22 * len(shown))
    ax.barh(range(len(shown)), sizes[shown], 0.65, color=BLUE)
    name_rows(ax, [names[j] for j in shown])
    return label(ax, title)


def selection(model: Any, *, most: int = 20, ax: Axes | None = None) -> Axes:
    """How often the folds of `LassoCV` or `ElasticNetCV` keep each column."""
    shares = getattr(linear_part(model), "selection_frequency_", None)
    if shares is None:
        raise lacking(model, "folds that select columns", "Fit LassoCV or ElasticNetCV.")
    ax = bars(ax, coefficient_names(model), shares, "folds that keep it", most)
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def reliance_of(subject: Subject) -> Array:
    """The mean change in the model's answers when each column in turn is shuffled."""
    if not 0 < (n_columns := len(subject.columns)) <= MOST_SHUFFLED_COLUMNS:
        raise InputError(f"Reliance is measured for 1 to {MOST_SHUFFLED_COLUMNS} dense columns.")
    budget = affordable_rows(subject.estimator, subject.X.shape[1]) // (3 * n_columns)
    cells = subject.cells[spread_rows(len(subject.y), np.clip(budget, 100, _MOST_SHUFFLED_ROWS))]
    order = np.random.default_rng(0).permutation(len(cells))
    before, changes = subject.answers(subject.prepare(cells)), []
    for column in range(n_columns):
        shuffled = cells.copy()
        shuffled[:, column] = cells[order, column]
        changes.append(np.abs(subject.answers(subject.prepare(shuffled)) - before).mean())
    # Two classes share one score, half each.
    return np.array(changes) * (2 if len(subject.classes) == 2 else 1)


def reliance(
    model: Any, X: Any = None, y: Any = None, *, most: int = 20, ax: Axes | None = None
) -> Axes:
    """How far predictions move when a column is shuffled. It suits kernel models too."""
    subject = subject_of(model, X, y)
    names = [column.name for column in subject.columns]
    return bars(ax, names, reliance_of(subject), "change when shuffled", most)
