"""Signs of trouble in a table: marks for missing values, and columns that give the target away."""

from collections.abc import Mapping

import numpy as np

from marginfit.core.jit import jit
from marginfit.core.types import Array
from marginfit.workflow.wording import quoted, series

LEAK_SHARE = 0.8
_MOST_BINS = 32  # A power of two, for the search.
ROWS_IN_A_BIN = 10
_LEAST_BINNED_ROWS = 100
_LEAST_REPEATS = 3
_LEAST_OTHER_VALUES = 10


def _between_groups(groups: Array, y: Array, has_classes: bool) -> float:
    """The share of the target's variance (or impurity) that the groups explain, beyond chance."""
    n, sizes = len(y), np.bincount(groups)
    n_groups, sizes = np.count_nonzero(sizes), np.maximum(sizes, 1)
    if has_classes:
        n_classes = y.max() + 1
        cells, counts = np.unique(groups * n_classes + y, return_counts=True)
        within = n - (counts**2 / sizes[cells // n_classes]).sum()
        total = n - (np.bincount(y) ** 2).sum() / n
    else:
        y = y - y[0]  # Exactly zero if it is constant.
        y -= y.sum() / n
        total, sums = y @ y, np.bincount(groups, y)
        within = total - sums @ (sums / sizes)
    if total <= 0 or n_groups >= n:
        return 0.0
    return max(0.0, float(1 - within / total * (n - 1) / (n - n_groups)))


@jit
def _bin(x: Array, y: Array, edges: Array, groups: Array, width: float) -> float:
    """Write each value's bin, and return r² with y; `width` keeps the squares of x in range.

    A value that equals an edge gets a bin of its own, which suits counts and indicators.
    """
    sum_x = sum_y = xx = xy = yy = 0.0
    for i in range(len(x)):
        below, step = 0, _MOST_BINS // 2
        while step:
            below += step * (edges[below + step - 1] < x[i])
            step //= 2
        groups[i] = 2 * below + (edges[below] == x[i])
        a, b = (x[i] - edges[0]) / width, y[i] - y[0]
        sum_x, sum_y, xx, xy, yy = sum_x + a, sum_y + b, xx + a * a, xy + a * b, yy + b * b
    n = len(x)
    return (xy - sum_x * sum_y / n) ** 2 / ((xx - sum_x**2 / n) * (yy - sum_y**2 / n))


def explained_alone(cells: Array, y: Array, has_classes: bool) -> float:
    """The adjusted R² of a target on one column: integer codes of levels, or numbers and NaN.

    Numbers count as a straight line or in bins of equal size, whichever explains more.
    """
    if cells.dtype.kind == "i":
        return _between_groups(cells + 1, y, has_classes) if len(y) else 0.0
    known = np.isfinite(cells)
    x, y = cells[known], y[known]
    n, ordered = len(x), np.sort(x)
    if n < ROWS_IN_A_BIN or ordered[0] == ordered[-1]:
        return 0.0
    bins = min(_MOST_BINS, max(2, n // ROWS_IN_A_BIN))
    edges, groups = np.full(_MOST_BINS, np.inf), np.empty(n, np.intp)
    edges[: bins - 1] = ordered[np.arange(n, n * bins, n) // bins]
    r2 = _bin(x, y.astype(np.float64, copy=False), edges, groups, ordered[-1] - ordered[0])
    share = 0.0
    if 0 < r2 < 2 and not (has_classes and y.max() > 1):  # It is NaN for a constant target.
        share = 1 - (1 - min(r2, 1.0)) * (n - 1) / (n - 2)
    if has_classes or n >= _LEAST_BINNED_ROWS:
        share = max(share, _between_groups(groups, y, has_classes))
    return max(0.0, share)


def leak_findings(shares: Mapping[str, float], target: str) -> list[str]:
    """Name the columns that alone explain most of the target."""
    strongest = sorted(shares, key=shares.__getitem__, reverse=True)
    suspects = [
        f"{name!r} ({shares[name]:.0%})" for name in strongest if shares[name] >= LEAK_SHARE
    ]
    if not suspects:
        return []
    verb = "explains" if len(suspects) == 1 else "each explain"
    return [
        f"{series(suspects, 5)} {verb} most of {target!r} alone. That is fine for a column that "
        "is known at the time of prediction; any other is a possible leak, and belongs in --drop."
    ]


def _repeated_extremes(values: Array) -> dict[float, bool]:
    """The least and greatest value if they repeat, and whether each stands apart from the rest."""
    values = values[np.isfinite(values)]
    found = {}
    for end in (values.min(), values.max()) if len(values) else ():
        if np.count_nonzero(values == end) < max(_LEAST_REPEATS, len(values) // 1000):
            continue
        rest = values[values != end]
        found[float(end)] = False
        if len(distinct := np.unique(rest)) >= _LEAST_OTHER_VALUES:
            gap = np.abs(distinct[[0, -1]] - end).min()
            is_lone_negative = end < 0 <= distinct[0] and (end <= -9 or len(distinct) > 50)
            found[float(end)] = bool(
                end.is_integer() and (gap > 3 * rest.std() or is_lone_negative)
            )
    return found


def sentinel_findings(columns: Mapping[str, Array]) -> list[str]:
    """Name values such as -200 or 9999, which repeat at one end of a column, far from the rest."""
    extremes = {name: _repeated_extremes(values) for name, values in columns.items()}
    findings = []
    for value in sorted({end for ends in extremes.values() for end in ends if ends[end]}):
        # A mark that stands out in one column is one in the others too, unless it is just zero.
        names = [n for n, ends in extremes.items() if value in ends and (value or ends[value])]
        share = np.mean([np.mean(columns[name] == value) for name in names])
        findings.append(
            f"{value:.15g} repeats far from the other values in {quoted(names, 5)} ({share:.1%} of "
            f"the cells). If it marks a missing value, say so with --na={value:.15g}."
        )
    return findings
