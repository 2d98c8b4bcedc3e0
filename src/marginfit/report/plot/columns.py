"""Plots of a table's columns, before any model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from marginfit.core.errors import InputError
from marginfit.estimators.parameters import check_count
from marginfit.report.plot.style import axes_for, heat_map, name_ticks
from marginfit.stats.correlation import pearson
from marginfit.stats.correlation_result import Correlation

_MOST_WRITTEN_CELLS = 9


def correlation(
    data: Any, *, target: str | None = None, most: int = 25, ax: Axes | None = None
) -> Axes:
    """A heat map of correlations.

    Parameters
    ----------
    data : the matrix that `pearson` or `spearman` returns, or rows to take Pearson's of
    target : str, optional
        A column. Of more than `most` columns, the map shows those most correlated with it;
        without one, those most correlated with any other.
    """
    found = data if isinstance(data, Correlation) else pearson(data, nan_policy="omit")
    if np.ndim(matrix := found.statistic) != 2:
        raise InputError("A heat map needs a matrix of correlations: call pearson(X) without y.")
    if target is not None and target not in found.names:
        raise InputError(f"The target {target!r} is not among the correlated columns.")
    shown = np.arange(len(matrix))
    if len(shown) > check_count("most", most):
        if target is None:
            others = (np.delete(row, column) for column, row in enumerate(matrix))
            strength = np.array([np.fmax.reduce(abs(row)) for row in others])
        else:
            strength = abs(matrix[found.names.index(target)])
        shown = np.sort(np.argsort(-np.nan_to_num(strength), kind="stable")[:most])
    values, names = matrix[np.ix_(shown, shown)], [found.names[j] for j in shown]
    texts = None
    if len(shown) <= _MOST_WRITTEN_CELLS:
        texts = np.array([[_two_digits(value) for value in row] for row in values])
    ax = axes_for(ax, 5.0)
    image = heat_map(ax, values, "RdBu", (-1, 1), texts)
    size = "small" if len(shown) <= 20 else "x-small"
    name_ticks(ax.xaxis, names, 16, rotation=90, fontsize=size)
    name_ticks(ax.yaxis, names, 16, fontsize=size)
    if texts is None:
        bar = ax.figure.colorbar(image, ax=ax, ticks=[-1, 0, 1], fraction=0.05, pad=0.03)
        bar.outline.set_visible(False)
    ax.set_title(f"{found.method} correlation", loc="right", fontsize="small")
    return ax


def _two_digits(value: float) -> str:
    text = "" if np.isnan(value) else f"{value:z.2f}"
    return text.replace("1.00", "1").replace("0.", ".").replace("-", "−")
