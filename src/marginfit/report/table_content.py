"""The reports of a comparison of models, and of an inspection of a table."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from marginfit.core.types import Array
from marginfit.io.options import ColumnType, ReadOptions
from marginfit.report import plot
from marginfit.report.content import (
    MOST_ROWS_PLOTTED,
    Content,
    Listing,
    Picture,
    listings_of,
    score_text,
)
from marginfit.report.plot.geometry import placed
from marginfit.report.plot.slopes import bars
from marginfit.report.plot.style import axes_for, cloud, label, short, trend
from marginfit.report.plot.subject import Column
from marginfit.workflow.cells import numbers
from marginfit.workflow.comparison_result import Comparison
from marginfit.workflow.inspection_result import Inspection
from marginfit.workflow.metrics import METRICS
from marginfit.workflow.row_filter import RowFilter
from marginfit.workflow.sample import sample_rows
from marginfit.workflow.sources import as_rows
from marginfit.workflow.wording import count, quoted, series

_MOST_CORRELATED = 12
_MOST_SCATTERS = 3
_STRONG = 0.8
_GUIDES = {
    "type": (
        "Columns",
        "Pearson measures a straight-line relation with the target, and Spearman any steady rise "
        "or fall, both from −1 to 1. A VIF over 10 means that other columns nearly repeat one.",
    ),
    "with": ("Most correlated pairs", "Near 1 or −1, two columns say much the same."),
}


def comparison_content(result: Comparison) -> Content:
    """The recommendation, and the scores behind it."""
    chosen = next(each for each in result.results if each.name == result.recommended)
    figures = {"recommended": result.recommended}
    for name in result.metrics:
        figures[f"held-out {METRICS[name].title}"] = score_text(name, chosen.mean(name))
    guide = "Where two models' bars overlap, the data hardly tells them apart."
    pictures = [
        Picture(
            f"Held-out {METRICS[name].title}",
            f"This score decides. A bar is one standard error. {guide}"
            if name == result.metric
            else f"The same folds by another score. {guide}",
            partial(plot.comparison, result, name),
        )
        for name in sorted(result.metrics, key=lambda name: name != result.metric)
    ]
    scores = Listing(
        "Scores",
        "Each is the mean over held-out folds ± its standard error. Models run from the simplest "
        "to the most flexible; the baseline ignores every column.",
        result.table(),
    )
    return Content(
        result.title, figures, [result.verdict], result.findings, pictures, [scores], result.notes
    )


def inspection_content(result: Inspection, data: Any, read: ReadOptions | None) -> Content:
    """The columns and their relations. With `data`, the strongest are plotted row by row."""
    facts = result.columns
    shares = {name: each.explains for name, each in facts.items() if each.explains is not None}
    ranked = sorted(shares, key=lambda name: -np.nan_to_num(shares[name]))
    missing = {name: each.missing / result.n_rows for name, each in facts.items() if each.missing}
    figures = {
        "rows": f"{result.n_rows:,}",
        "columns": f"{len(facts):,}",
        "of them text": f"{sum(each.kind == 'text' for each in facts.values()):,}",
        "missing cells": f"{sum(each.missing for each in facts.values()):,}",
    }
    pictures = []
    if shares:
        pictures.append(
            Picture(
                f"What explains {short(result.target, 40)}",
                "The share of the target that each column explains alone. Shares overlap, so "
                "they do not add up.",
                partial(_share_bars, shares, "explained alone"),
            )
        )
    if (found := result.correlation) is not None:
        target = result.target if result.target in found.names else None
        some = f" These are {_MOST_CORRELATED} of {len(found.names):,}, the most correlated."
        pictures.append(
            Picture(
                "Correlations",
                "Blue columns rise together; with red, one falls as the other rises."
                + some * (len(found.names) > _MOST_CORRELATED),
                partial(plot.correlation, found, target=target, most=_MOST_CORRELATED),
            )
        )
    if missing:
        guide = "The share of each column's cells that are empty."
        pictures.append(Picture("Missing cells", guide, partial(_share_bars, missing, "missing")))
    if data is not None and result.target is not None and facts[result.target].kind == "number":
        leading = [name for name in ranked if facts[name].pearson is not None][:_MOST_SCATTERS]
        pictures += _scatters(result, result.target, leading, data, read or ReadOptions())
    findings = _inspection_findings(result, ranked, missing)
    listings = listings_of(result.result_parts(), _GUIDES)
    return Content(
        result.title, figures, findings, result.findings, pictures, listings, result.notes
    )


def _inspection_findings(
    result: Inspection, ranked: list[str], missing: dict[str, float]
) -> list[str]:
    found = []
    if leading := [name for name in ranked[:3] if (result.columns[name].explains or 0) >= 0.01]:
        shares = series(f"{name!r} ({result.columns[name].explains:.0%})" for name in leading)
        found.append(f"Taken one at a time, {result.target!r} is best explained by {shares}.")
    elif ranked:
        found.append(f"No column explains even 1% of {result.target!r} alone.")
    if pairs := result.pairs():
        a, b, r = pairs[0]
        found.append(
            f"{a!r} and {b!r} say much the same (correlation {r:.2f}), so a model cannot tell "
            "their effects apart well."
            if abs(r) >= _STRONG
            else f"No two columns repeat each other: the closest, {a!r} and {b!r}, have a "
            f"correlation of {r:.2f}."
        )
    if not missing:
        return [*found, "No cell is missing."]
    worst = max(missing, key=missing.__getitem__)
    return [
        *found,
        f"Cells are missing in {count(len(missing), 'column')}, most of all in {quoted([worst])} "
        f"({count(result.columns[worst].missing, 'row')}).",
    ]


def _share_bars(shares: dict[str, float], title: str, ax: Axes) -> None:
    sizes = np.array([*shares.values()])
    bars(ax, list(shares), sizes, title, MOST_ROWS_PLOTTED).xaxis.set_major_formatter(
        PercentFormatter(1)
    )


def _scatters(
    result: Inspection, target: str, names: list[str], data: Any, read: ReadOptions
) -> Iterator[Picture]:
    types: dict[str, ColumnType] = {
        name: "date" if result.columns[name].kind == "date" else "number"
        for name in (target, *names)
    }
    rows = as_rows(data, replace(read, columns=tuple(types), types=types))
    sample: pa.Table = sample_rows(rows, RowFilter(), result.n_rows)

    def cells(name: str) -> Array:
        # Marks for missing values, such as -200, lie outside the range that inspection found.
        values, facts = numbers(sample, name), result.columns[name]
        return np.where((values >= facts.low) & (values <= facts.high), values, np.nan)

    def draw(name: str, ax: Axes) -> None:
        x = placed(axes_for(ax).xaxis, Column(name, types[name]), cells(name))
        cloud(ax, x, cells(target))
        trend(ax, x, cells(target))
        label(ax, short(name, 36), short(target))

    guide = "The orange line follows the target's mean. If it bends, try --log or --degree."
    if sample.num_rows < result.n_rows:
        guide += f" These are {count(sample.num_rows, 'random row')}."
    for name in names:
        yield Picture(f"{short(target)} against {short(name)}", guide, partial(draw, name))
