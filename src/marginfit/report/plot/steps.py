"""Plots of gradient descent."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from marginfit.core.dense import dense
from marginfit.core.errors import InputError
from marginfit.core.losses import MARGIN_LOSSES, REGRESSION, regression_losses, sum_losses
from marginfit.core.types import Array
from marginfit.report.plot.fitted import coefficient_names, lacking, unwrap
from marginfit.report.plot.style import (
    FAINT,
    INK,
    axes_for,
    colour,
    label,
    legend,
    legend_above,
    log_scale,
    short,
)
from marginfit.report.plot.subject import Subject, subject_of
from marginfit.solvers.descent.problem import frozen
from marginfit.workflow.rows import spread_rows

_GRID = 60
_MOST_CONTOUR_ROWS = 5000
_MOST_STEPS = 2000


def _named(models: Any) -> dict[str, Any]:
    """The models under their given names, or else named after their batches."""
    if isinstance(models, Mapping):
        return {short(name): model for name, model in models.items()}
    named: dict[str, Any] = {}
    for model in models if isinstance(models, Sequence) else [models]:
        name = "descent"
        if not isinstance(model, Exception):
            size = getattr(unwrap(model)[0], "batch_size", None)
            name = {None: "batch", 1: "stochastic"}.get(size, f"mini-batch of {size}")
        named[f"{name} ({len(named) + 1})" if name in named else name] = model
    if not named:
        raise InputError("There is no model to plot.")
    return named


def _history(model: Any) -> Any:
    if isinstance(model, Exception) and hasattr(model, "history"):
        return model.history
    if (history := getattr(unwrap(model)[0], "history_", None)) is None:
        raise lacking(model, "history of descent", "Fit SGDRegressor or SGDClassifier.")
    return history


def descent(models: Any, *, ax: Axes | None = None) -> Axes:
    """The objective after each epoch, and the held-out loss where there is one.

    `models` is a fitted `SGDRegressor` or `SGDClassifier`, a `DivergenceError`, or a list or a
    dict of them.
    """
    histories = {name: _history(model) for name, model in _named(models).items()}
    ax, entries = axes_for(ax), []
    for index, (name, history) in enumerate(histories.items()):
        curves = {name: history.loss, f"{name}, held out": history.validation_loss}
        for (title, loss), dashes in zip(curves.items(), ("-", "--"), strict=True):
            if loss is not None:
                marker = "o" if len(loss) <= 30 else ""
                style: dict[str, Any] = {
                    "color": colour(index),
                    "linestyle": dashes,
                    "markersize": 3,
                }
                entries.append(
                    (ax.plot(range(1, len(loss) + 1), loss, marker=marker, **style)[0], title)
                )
    low, high = ax.dataLim.intervaly
    if 0 < 20 * low < high:
        log_scale(ax, "y")
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    legend(ax, entries, loc="upper right")
    return label(ax, "epoch", "objective")


def _walk(model: Any) -> Array:
    """The slopes and the intercept after each step."""
    history = _history(model)
    if history.coef is None:
        raise lacking(model, "record of its steps", "Fit it with record_path=True.")
    if history.intercept.shape[1] > 1:
        raise InputError("Steps are drawn for amounts or two classes, not for more.")
    return np.column_stack([history.coef.reshape(len(history.coef), -1), history.intercept])


def _objective(subject: Subject, points: Array) -> Array:
    """The estimator's objective at each row of [slopes, intercept]."""
    model, rows = subject.estimator, spread_rows(len(subject.y), _MOST_CONTOUR_ROWS)
    X = subject.X if hasattr(subject.X, "tocsr") else np.asarray(subject.X, np.float64)
    weight = np.ones(len(rows)) if subject.weight is None else subject.weight[rows]
    if subject.classes:
        weight = weight * getattr(model, "class_weight_", np.ones(2))[subject.y[rows]]
    is_margin_perceptron = model.loss == "perceptron" and model.learning_rate == "auto"
    losses = regression_losses(float(model.epsilon)) | MARGIN_LOSSES
    totals = sum_losses(
        tuple(losses["hinge" if is_margin_perceptron else model.loss]),
        np.ascontiguousarray(X[rows] @ points[:, :-1].T + points[:, -1]),
        frozen(subject.y[rows].astype(np.float64)),
        frozen(weight),
        np.full(len(points), 1 if subject.classes else REGRESSION),
        np.empty((0, 0)),
    )
    share = {"l1": 1.0, "elasticnet": model.l1_ratio}.get(model.penalty, 0.0)
    penalty = share * abs(points[:, :-1]) + (1 - share) / 2 * points[:, :-1] ** 2
    return totals / weight.sum() + (model.alpha if model.penalty else 0) * penalty.sum(axis=1)


def descent_steps(
    models: Any, X: Any, y: Any, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """The steps of models fitted with `record_path=True`, over the first one's loss contours.

    The axes are the two slopes that travel furthest or, for one column, the slope and the
    intercept. The contours hold every other coefficient at its fitted value.
    """
    named = _named(models)
    walks = {name: _walk(model) for name, model in named.items()}
    first = next(iter(named.values()))
    subject, names = subject_of(first, X, y, sample_weight), coefficient_names(first)
    if any(walk.shape[1] != len(names) + 1 for walk in walks.values()):
        raise InputError("The models must be fitted on the same columns.")
    every = np.vstack(list(walks.values()))
    travel = np.ptp(every[:, :-1], axis=0)
    plane = [0, 1] if len(names) == 1 else sorted(np.argsort(-travel, kind="stable")[:2])
    low, high = every[:, plane].min(axis=0), every[:, plane].max(axis=0)
    pad = np.where(high > low, 0.2 * (high - low), 1.0)
    across, up = np.meshgrid(*np.linspace(low - pad, high + pad, _GRID).T)
    reached = np.append(dense(subject.estimator.coef_), subject.estimator.intercept_)
    points = np.tile(reached, (_GRID, 1))
    heights = []
    for line in np.stack([across, up], axis=2):
        points[:, plane] = line
        heights.append(_objective(subject, points))
    ax = axes_for(ax, 4.6)
    if len(levels := np.unique(np.quantile(heights, np.linspace(0.05, 0.98, 13) ** 2))) > 1:
        ax.contour(across, up, heights, levels, colors=FAINT, linewidths=0.8)
    entries = []
    for index, (name, walk) in enumerate(walks.items()):
        # The early steps are the long ones.
        taken = np.unique(np.geomspace(1, len(walk), _MOST_STEPS).round().astype(np.intp)) - 1
        style: dict[str, Any] = {
            "linewidth": 1,
            "markersize": 3 * (len(walk) <= 200),
            "zorder": 3 + 1 / len(walk),
        }
        (line,) = ax.plot(*walk[taken][:, plane].T, "o-", color=colour(index), **style)
        ax.plot(*walk[-1, plane], "*", color=colour(index), mec=INK, markersize=11, zorder=5)
        entries.append((line, name))
    legend_above(ax, entries, 3)
    titles = [f"slope of {short(names[j])}" if j < len(names) else "intercept" for j in plane]
    return label(ax, *titles)
