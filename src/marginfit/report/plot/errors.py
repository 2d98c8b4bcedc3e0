"""Plots of a regression's errors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.report.plot.style import (
    BLUE,
    GREY,
    INK,
    MOST_POINTS,
    RED,
    axes_for,
    cloud,
    label,
    legend_above,
    short,
    trend,
)
from marginfit.report.plot.subject import Subject, subject_of

_NAMED_ROWS = 3
_TAIL_POINTS = 200


class _Errors(NamedTuple):
    target: str
    rows: Array
    fitted: Array
    residuals: Array
    standardised: Array
    leverage: Array | None = None

    @classmethod
    def of(cls, subject: Subject) -> "_Errors":
        target = short(subject.target)
        if (found := subject.diagnostics) is not None:
            checks = found.fitted, found.residuals, found.standardised_residuals, found.leverage
            return cls(target, subject.row_numbers, *checks)
        residuals = subject.y - subject.fitted
        errors = residuals
        if subject.weight is not None:
            errors = np.where(subject.weight > 0, residuals * np.sqrt(subject.weight), np.nan)
        standardised = errors / (np.sqrt(np.nanmean(errors**2)) or 1.0)
        rows = subject.row_numbers[subject.positions]
        return cls(target, rows, subject.fitted, residuals, standardised)


def _name_extremes(ax: Axes, x: Array, y: Array, size: Array, rows: Array) -> None:
    """Number the rows of greatest size, but for any whose number would cover another."""
    size = np.where(np.isfinite(size + x + y), size, -1.0)
    worst = np.argpartition(-size, min(_NAMED_ROWS, len(size) - 1))[:_NAMED_ROWS]
    ax.autoscale_view()
    taken: list[Array] = []
    for row in worst[np.argsort(-size[worst])]:
        place = ax.transLimits.transform((x[row], y[row]))
        if size[row] <= 0 or any((abs(place - other) < (0.25, 0.06)).all() for other in taken):
            continue
        taken.append(place)
        side = -1 if place[0] > 0.5 else 1
        ax.plot(x[row], y[row], "o", color=INK, markersize=4, fillstyle="none", clip_on=False)
        ax.annotate(
            str(rows[row]),
            (x[row], y[row]),
            (5 * side, 0),
            textcoords="offset points",
            ha="right" if side < 0 else "left",
            va="center",
            fontsize="small",
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.8},
        )


def _against_fitted(ax: Axes, errors: _Errors) -> None:
    cloud(ax, errors.fitted, errors.residuals)
    ax.axhline(0, color=GREY, linewidth=0.8)
    trend(ax, errors.fitted, errors.residuals)
    _name_extremes(ax, errors.fitted, errors.residuals, abs(errors.residuals), errors.rows)
    label(ax, f"predicted {errors.target}", "residual")


def _normal_quantiles(ax: Axes, errors: _Errors) -> None:
    known = np.flatnonzero(np.isfinite(errors.standardised))
    order, n_rows = known[np.argsort(errors.standardised[known])], len(known)
    ranks = np.arange(n_rows)
    if n_rows > MOST_POINTS:
        # The middle is a solid line anyway; every row in the tails counts.
        tail = np.geomspace(1, n_rows / 2, 5 * _TAIL_POINTS).astype(np.intp) - 1
        ranks = np.unique([tail, n_rows - 1 - tail])
    expected = special.ndtri((ranks + 0.625) / (n_rows + 0.25))
    found = errors.standardised[order[ranks]]
    ax.scatter(expected, found, 12, BLUE, linewidths=0, rasterized=n_rows >= _TAIL_POINTS)
    if n_rows:
        low, high = np.quantile(errors.standardised[known], [0.25, 0.75])
        slope = (high - low) / (2 * special.ndtri(0.75))
        ax.axline((0, (low + high) / 2), slope=slope, color=RED, linewidth=1.2)
        _name_extremes(ax, expected, found, abs(found), errors.rows[order[ranks]])
    label(ax, "normal quantile", "standardised residual")


def _scale_location(ax: Axes, errors: _Errors) -> None:
    root = np.sqrt(abs(errors.standardised))
    cloud(ax, errors.fitted, root)
    trend(ax, errors.fitted, root)
    _name_extremes(ax, errors.fitted, root, root, errors.rows)
    label(ax, f"predicted {errors.target}", "√|standardised residual|")


def _leverage(ax: Axes, errors: _Errors) -> None:
    if (leverage := errors.leverage) is None:
        raise InputError("Leverage needs plain least squares, and the rows it was fitted on.")
    cloud(ax, leverage, errors.standardised)
    ax.axhline(0, color=GREY, linewidth=0.8)
    with np.errstate(divide="ignore", invalid="ignore"):
        influence = errors.standardised**2 * leverage / (1 - leverage)
    _name_extremes(ax, leverage, errors.standardised, influence, errors.rows)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    # Leverages add up to the number of coefficients.
    grid, n_coefficients = np.linspace(0, min(1, ax.get_xlim()[1]), 400)[1:], leverage.sum()
    entries = []
    for distance, dashes in ((0.5, ":"), (1, "--")):
        reach = np.sqrt(distance * n_coefficients * (1 - grid) / grid)
        lines = ax.plot(grid, reach, grid, -reach, color=RED, linestyle=dashes, linewidth=1.2)
        entries.append((lines[0], f"Cook's distance {distance:g}"))
    legend_above(ax, entries)
    label(ax, "leverage", "standardised residual")


def _against_actual(ax: Axes, errors: _Errors) -> None:
    cloud(ax, errors.fitted, errors.fitted + errors.residuals)
    middle = float(np.median(errors.fitted))
    ax.axline((middle, middle), slope=1, color=RED, linewidth=1.2)
    label(ax, f"predicted {errors.target}", f"actual {errors.target}")


_PANELS: dict[str, Callable[[Axes, _Errors], None]] = {
    "fitted": _against_fitted,
    "qq": _normal_quantiles,
    "scale": _scale_location,
    "leverage": _leverage,
    "actual": _against_actual,
}


def residuals(
    model: Any,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    panels: str | Sequence[str] | None = None,
    ax: Any = None,
) -> list[Axes]:
    """The four residual panels, with the most extreme rows numbered.

    Parameters
    ----------
    panels : str or list of str, optional
        Any of "fitted", "qq", "scale", "leverage" and "actual". The default is the first four for
        least squares on its training rows; otherwise "actual" takes the place of "leverage".
    ax : Axes or array of Axes, optional
        One for each panel.
    """
    errors = _Errors.of(subject_of(model, X, y, sample_weight).require(classes=False))
    if panels is None:
        panels = ["fitted", "qq", "scale", "actual" if errors.leverage is None else "leverage"]
    panels = [panels] if isinstance(panels, str) else panels
    if not panels or not set(panels) <= set(_PANELS):
        raise InputError(f"panels must be among {', '.join(_PANELS)}. Got {panels!r}.")
    if ax is None:
        from matplotlib import pyplot

        across, down = min(2, len(panels)), (len(panels) + 1) // 2
        figure = pyplot.figure(figsize=(4.6 * across, 3.5 * down), layout="constrained")
        ax = [figure.add_subplot(down, across, place + 1) for place in range(len(panels))]
    if len(axes := list(np.ravel(ax))) != len(panels):
        raise InputError(f"{len(panels)} panels need as many axes, but ax has {len(axes)}.")
    for panel, own in zip(panels, axes, strict=True):
        _PANELS[panel](axes_for(own), errors)
    return axes
