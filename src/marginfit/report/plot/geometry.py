"""Plots of a model over one or two of its columns."""

from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap

from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.report.plot.style import (
    INK,
    MARKERS,
    RED,
    axes_for,
    cloud,
    colour,
    label,
    legend_above,
    short,
)
from marginfit.report.plot.subject import Column, Subject, affordable_rows, subject_of
from marginfit.workflow.cells import MICROSECONDS_A_DAY
from marginfit.workflow.rows import spread_rows

_CURVE_POINTS = 300
_MOST_GRID = 200
_MOST_MARKED_ROWS = 800
# The solvers leave rows that are on the margin up to about this far inside it.
_ON_THE_MARGIN = 0.01


def placed(axis: Axis, column: Column, cells: Array) -> Array:
    """The cells as positions along an axis, which learns to show them if they are dates."""
    if column.kind != "date":
        return cells
    locator = dates.AutoDateLocator(minticks=2, maxticks=6)
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return cells / MICROSECONDS_A_DAY + dates.date2num(np.datetime64(0, "us"))


def _position_of(subject: Subject, column: str | int | None) -> int:
    names = [each.name for each in subject.columns]
    if column is None and len(names) != 1:
        raise InputError(f"The model has {len(names)} columns: choose one with column=.")
    if column is not None and column not in (*names, *range(len(names))):
        raise InputError(f"column is {column!r}, which is no name or index of a column.")
    position = names.index(column) if isinstance(column, str) else column or 0
    if subject.columns[position].kind == "category":
        raise InputError(f"A curve needs a column of numbers, and {names[position]!r} is not one.")
    return position


def _typical_row(subject: Subject) -> Array:
    def typical(column: Column, cells: Array) -> float:
        if column.kind == "category":
            codes, counts = np.unique(cells, return_counts=True)
            return codes[counts.argmax()]
        return np.nan if np.isnan(cells).all() else np.nanmedian(cells)

    few = subject.cells[spread_rows(len(subject.y), 5000)]
    return np.array([typical(*pair) for pair in zip(subject.columns, few.T, strict=True)])


def fitted_curve(
    model: Any,
    X: Any = None,
    y: Any = None,
    column: str | int | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The prediction along one column, over the rows, with least squares' 95% confidence band.

    Any other columns are held at their medians or commonest levels, and each row is then drawn
    at the curve plus its own residual.
    """
    subject = subject_of(model, X, y).require(classes=False)
    position = _position_of(subject, column)
    if not (known := np.isfinite(values := subject.cells[:, position])).any():
        raise InputError(f"The column {subject.columns[position].name!r} has no value to draw.")
    values = values[known]
    # Quantiles add points where the rows crowd, as they do before a logarithm.
    shares = np.linspace(0, 1, _CURVE_POINTS // 2)
    along = np.union1d(np.quantile(values, shares), values.min() + shares * np.ptp(values))
    rows = np.tile(_typical_row(subject), (len(along), 1))
    rows[:, position] = along
    curve = subject.answers(inputs := subject.prepare(rows))
    heights = subject.y[known]
    if len(subject.columns) > 1:
        heights = np.interp(values, along, curve) + heights - subject.fitted[known]
    ax, own = axes_for(ax), subject.columns[position]
    cloud(ax, placed(ax.xaxis, own, values), heights)
    along = placed(ax.xaxis, own, along)
    ax.plot(along, curve, color=RED, linewidth=1.8)
    ax.set_ylim(ax.get_ylim())
    if (band := _confidence_band(subject, inputs)) is not None:
        ax.fill_between(along, band[:, 0], band[:, 1], color=RED, alpha=0.2, linewidth=0)
    return label(ax, short(own.name, 36), short(subject.target, 30))


def _confidence_band(subject: Subject, X: Any) -> Array | None:
    if not hasattr(subject.estimator, "predict_interval"):
        return None
    try:
        ends = subject.estimator.predict_interval(X, kind="confidence")
    except InputError:  # Penalised, constrained, or with no rows to spare.
        return None
    return np.where(np.isfinite(ends), ends * subject.scale + subject.centre, np.nan)


def _margin_marks(subject: Subject) -> dict[str, Array]:
    """Which rows of the sample are support vectors, and which lie inside the margin or beyond."""
    estimator = subject.estimator
    if not hasattr(estimator, "slack"):
        return {}
    slack = estimator.slack(subject.X, estimator.classes_[subject.y]).reshape(len(subject.y), -1)
    violates = slack.max(axis=1) > _ON_THE_MARGIN
    supports = np.isin(subject.positions, getattr(estimator, "support_", ()))
    counted = violates if subject.weight is None else violates & (subject.weight > 0)
    # Row numbers mean nothing for other rows than the training ones, which alone pass this test.
    is_training = supports[counted].all() and supports.any()
    return {**({"support vector": supports} if is_training else {}), "violation": violates}


def decision_boundary(
    model: Any, X: Any = None, y: Any = None, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """The regions of a classifier of two columns, with margins, support vectors and violations.

    Margins are drawn for two classes. Support vectors are circled if X holds the training rows.
    """
    subject = subject_of(model, X, y, sample_weight).require(classes=True)
    if [column.kind != "category" for column in subject.columns] != [True, True]:
        raise InputError("A boundary is drawn for a model of exactly two columns of numbers.")
    cells, n_classes = subject.cells, len(subject.classes)
    low, high = np.nanmin(cells, axis=0), np.nanmax(cells, axis=0)
    pad = np.where(high > low, 0.06 * (high - low), 1.0)
    # A positive column may be under a logarithm.
    low = np.where(low > 0, np.maximum(low - pad, low / 2), low - pad)
    size = min(_MOST_GRID, int(np.sqrt(affordable_rows(subject.estimator, 2))))
    sides = np.linspace(low, high + pad, size).T
    grid = subject.prepare(np.stack(np.meshgrid(*sides), axis=2).reshape(-1, 2))

    ax = axes_for(ax, 4.8)
    both = list(zip((ax.xaxis, ax.yaxis), subject.columns, strict=True))
    across, up = (placed(*pair, side) for pair, side in zip(both, sides, strict=True))
    x, y = (placed(*pair, side) for pair, side in zip(both, cells.T, strict=True))
    tints = ListedColormap([colour(k) for k in range(n_classes)])
    marks = _margin_marks(subject)
    if n_classes == 2:
        scores = np.diff(subject.answers(grid)).reshape(size, size)
        reach = abs(scores).max() + 1
        ax.contourf(across, up, scores, [-reach, 0, reach], cmap=tints, alpha=0.12)
        for level in (-1, 0, 1) if marks else (0,):
            if scores.min() < level < scores.max():
                dashes, width = ("--", 0.9) if level else ("-", 1.5)
                ax.contour(
                    across, up, scores, [level], colors=INK, linestyles=dashes, linewidths=width
                )
    else:
        regions = subject.winners(grid).reshape(size, size)
        limits: dict[str, Any] = {"vmin": -0.5, "vmax": n_classes - 0.5}
        ax.pcolormesh(across, up, regions, cmap=tints, alpha=0.14, rasterized=True, **limits)

    drawn = np.zeros(len(x), dtype=bool)
    drawn[spread_rows(len(x), _MOST_MARKED_ROWS)] = True
    area, entries = 22 if drawn.sum() < 300 else 11, []
    for k, name in enumerate(subject.classes):
        rows, marker = drawn & (subject.y == k), MARKERS[k % len(MARKERS)]
        dots = ax.scatter(x[rows], y[rows], area, colour(k), marker=marker, linewidths=0)
        entries += [(dots, short(name, 14))] * (n_classes <= len(MARKERS))
    styles: dict[str, dict[str, Any]] = {
        "support vector": {"s": 3.5 * area, "facecolors": "none", "edgecolors": INK},
        "violation": {"s": 0.6 * area, "marker": "x", "color": INK},
    }
    for name, rows in marks.items():
        dots = ax.scatter(x[rows & drawn], y[rows & drawn], linewidths=0.6, **styles[name])
        entries.append((dots, name))
    legend_above(ax, entries, 2)
    return label(ax, *(short(column.name, 30) for column in subject.columns))
