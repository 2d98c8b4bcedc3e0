"""Plots of how a hyperparameter, or a model, was chosen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.report.plot.fitted import coefficient_names, lacking, linear_part, target_scale
from marginfit.report.plot.style import (
    BLUE,
    COLOURS,
    FAINT,
    GREY,
    INK,
    RED,
    axes_for,
    heat_map,
    label,
    legend_above,
    log_scale,
    name_rows,
    name_ticks,
    short,
)
from marginfit.workflow.comparison_result import Comparison
from marginfit.workflow.metrics import METRICS
from marginfit.workflow.table_model import TableModel

_MOST_PATHS = 300
_NAMED_PATHS = 6
_MOST_WRITTEN_CELLS = 7


def _chosen_line(ax: Axes, value: float) -> tuple[Any, str]:
    return ax.axvline(value, color=INK, linestyle="--", linewidth=1), f"chosen: {value:.3g}"


def path(model: Any, *, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """Each coefficient against the penalty, with the largest ones named.

    Parameters
    ----------
    model : a fitted `LassoCV` or `ElasticNetCV`, or what `lasso_path` or `enet_path` returns
    names : list of str, optional
        The columns' names, where the model does not know them.
    """
    chosen = None
    if isinstance(model, tuple):
        alphas, values = model[0], np.asarray(model[1]).T
        columns = np.arange(values.shape[1])
        known = [f"x{column}" for column in columns]
    elif (found := getattr(linear_part(model), "path_", None)) is not None:
        alphas, values, columns = found.alphas, found.values * target_scale(model), found.columns
        known, chosen = coefficient_names(model), linear_part(model).alpha_
    else:
        raise lacking(model, "regularisation path", "Fit LassoCV or ElasticNetCV.")
    if names is not None and len(names) != len(known):
        raise InputError(f"names has {len(names)} entries, but there are {len(known)} columns.")
    at = -1 if chosen is None else np.abs(alphas - chosen).argmin()
    order = np.lexsort((-abs(values).max(axis=0), -abs(values[at])))[:_MOST_PATHS]
    ax = axes_for(ax, 4.6)
    if len(rest := order[_NAMED_PATHS:]):
        ax.plot(alphas, values[:, rest], color=FAINT, linewidth=0.7, rasterized=True, zorder=1)
    entries: list[tuple[Any, str]] = []
    for rank, j in enumerate(order[:_NAMED_PATHS]):
        dashes = "-" if rank < 3 else (0, (4, 1))
        (line,) = ax.plot(alphas, values[:, j], color=COLOURS[rank], linestyle=dashes)
        entries.append((line, short((known if names is None else names)[columns[j]], 17)))
    ax.axhline(0, color=GREY, linewidth=0.8)
    if chosen is not None:
        _chosen_line(ax, chosen)
    log_scale(ax)
    legend_above(ax, entries, 3 if all(len(name) <= 10 for _, name in entries) else 2)
    return label(ax, "penalty (alpha)", "coefficient")


def _curve(ax: Axes, x: Array, mean: Array, error: Array | None, tint: str = BLUE) -> Any:
    if error is not None:
        ax.fill_between(x, mean - error, mean + error, color=tint, alpha=0.18, linewidth=0)
    return ax.plot(x, mean, "o-" if len(x) <= 20 else "-", color=tint, markersize=4)[0]


def _fit_errors(ax: Axes, errors: Array) -> None:
    """Errors that span orders of magnitude would hide their minimum on a linear axis."""
    if 0 < 30 * np.nanmin(errors) < np.nanmax(errors):
        log_scale(ax, "y")
        ax.set_ylim(np.nanmin(errors) / 1.5, np.nanmax(errors) * 1.5)


def _search_results(model: Any) -> Mapping[str, Any]:
    if isinstance(model, TableModel):
        return model.search or {}
    results = getattr(model, "cv_results_", None)
    if results is None:
        results = getattr(linear_part(model), "cv_results_", None)
    return results if isinstance(results, Mapping) else {}


def _grid(results: Mapping[str, Any], name: str) -> Array | None:
    """The values of a parameter, which a pipeline prefixes with its step."""
    for key, values in results.items():
        if key == f"param_{name}" or (key.startswith("param_") and key.endswith(f"__{name}")):
            if any(isinstance(value, str) for value in values):
                raise InputError(f"The search's values of {name} must all be numbers.")
            return np.ma.filled(np.ma.asarray(values).astype(np.float64), np.nan)
    return None


def _score_name(model: Any) -> str:
    if isinstance(scoring := getattr(model, "scoring", None), str):
        return scoring.replace("_", " ")
    if scoring is not None:
        return "score"
    return "accuracy" if hasattr(linear_part(model), "classes_") else "R²"


def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """The held-out error against alpha, or an SVM's held-out score against C.

    The band is one standard error. A search of several parameters shows the best score at each C.
    """
    results, inner = _search_results(model), linear_part(model)
    if (Cs := _grid(results, "C")) is not None:
        scores = np.nan_to_num(results["mean_test_score"], nan=-np.inf)
        x = np.unique(Cs[np.isfinite(Cs)])
        best = [np.where(Cs == C, scores, -np.inf).argmax() for C in x]
        n_folds = sum(key.startswith("split") and key.endswith("_test_score") for key in results)
        mean = results["mean_test_score"][best]
        error = results["std_test_score"][best] / np.sqrt(max(1, n_folds - 1))
        chosen, titles = Cs[scores.argmax()], ("C", f"held-out {_score_name(model)}")
    elif hasattr(inner, "cv_mean_"):
        x, chosen, square = inner.path_.alphas, inner.alpha_, target_scale(model) ** 2
        mean, error = inner.cv_mean_ * square, inner.cv_se_ * square
        titles = "penalty (alpha)", "held-out mean squared error"
    elif np.ndim(getattr(inner, "cv_scores_", 0.0)) == 1:
        order = np.argsort(np.ravel(inner.alphas))
        x, mean, error = np.ravel(inner.alphas)[order], inner.cv_scores_[order], None
        chosen, titles = inner.alpha_, ("penalty (alpha)", f"held-out {_score_name(inner)}")
        if inner.cv is None and inner.scoring is None:
            mean = -mean * target_scale(model) ** 2
            titles = titles[0], "held-out mean squared error"
    else:
        raise lacking(model, "cross-validated alpha or C", "Fit its CV form, such as LassoCV.")
    ax = axes_for(ax)
    _curve(ax, x, mean, error)
    entries = [_chosen_line(ax, chosen)]
    if (simpler := getattr(inner, "alpha_1se_", chosen)) != chosen:
        line = ax.axvline(simpler, color=RED, linestyle=":", linewidth=1.4)
        entries.append((line, f"1 s.e. rule: {simpler:.3g}"))
    log_scale(ax)
    if titles[1].endswith("squared error"):
        _fit_errors(ax, mean)
    legend_above(ax, entries)
    return label(ax, *titles)


def degrees(model: Any, *, ax: Axes | None = None) -> Axes:
    """Training and held-out error against the degree of a `PolynomialRegressionCV`."""
    names = ("degrees", "train_mse", "validation_mse")
    if isinstance(model, TableModel):
        found, chosen = model.search or {}, model.settings.get("degree")
    else:
        searcher = model[-1] if hasattr(model, "steps") else model
        found = {n: getattr(searcher, f"{n}_") for n in names if hasattr(searcher, f"{n}_")}
        chosen = getattr(searcher, "degree_", None)
    if chosen is None or not set(names) <= set(found):
        raise lacking(model, "errors by degree", "Fit PolynomialRegressionCV.")
    x, train, held_out = (found[name] for name in names)
    ax = axes_for(ax)
    error = held_out.std(axis=1) / np.sqrt(max(1, held_out.shape[1] - 1))
    entries = [
        (_curve(ax, x, train.mean(axis=1), None, GREY), "training"),
        (_curve(ax, x, held_out.mean(axis=1), error), "held out"),
        _chosen_line(ax, chosen),
    ]
    # A degree that overfits wildly runs off the top, so that it does not flatten the rest.
    least, start = train.mean(axis=1).min(), held_out[0].mean()
    top = min(held_out.mean(axis=1).max(), start + 2 * abs(start - least))
    if least < top < held_out.mean(axis=1).max():
        ax.set_ylim(least - 0.05 * (top - least), top)
    _fit_errors(ax, np.array([least, top]))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend_above(ax, entries, 3)
    return label(ax, "degree", "mean squared error")


def search_surface(model: Any, *, ax: Axes | None = None) -> Axes:
    """The held-out score of each C and gamma, from `SVCCV`, `SVRCV` or `GridSearchCV`."""
    results = _search_results(model)
    Cs, gammas = _grid(results, "C"), _grid(results, "gamma")
    if Cs is None or gammas is None:
        raise lacking(model, "search over C and gamma", "Fit SVCCV or SVRCV.")
    (down, rows), (across, columns) = (np.unique(g, return_inverse=True) for g in (Cs, gammas))
    scores = np.full((len(down), len(across)), np.nan)
    np.fmax.at(scores, (rows, columns), results["mean_test_score"])
    is_small = max(scores.shape) <= _MOST_WRITTEN_CELLS
    texts = np.where(np.isnan(scores), "", np.char.mod("%.3f", scores)) if is_small else None
    # The worst cells would use up the colours that should tell the good ones apart.
    limits = float(np.nanquantile(scores, 0.15)), float(np.nanmax(scores))
    ax = axes_for(ax)
    image = heat_map(ax, scores, "cividis", limits, texts)
    best = np.nanargmax(results["mean_test_score"])
    corner = columns[best] - 0.5, rows[best] - 0.5
    ax.add_patch(Rectangle(corner, 1, 1, fill=False, color=RED, linewidth=2.5, clip_on=False))
    for axis, values in ((ax.xaxis, across), (ax.yaxis, down)):
        step = -(-len(values) // _MOST_WRITTEN_CELLS)
        ticks = [f"{float(f'{v:.2g}'):g}" if i % step == 0 else "" for i, v in enumerate(values)]
        name_ticks(axis, ticks, fontsize="small")
    ax.invert_yaxis()
    if is_small:
        ax.set_title(f"held-out {_score_name(model)}", loc="right", fontsize="small")
    else:
        ax.figure.colorbar(image, ax=ax, label=f"held-out {_score_name(model)}", extend="min")
    return label(ax, "gamma", "C")


def comparison(result: Comparison, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each model's score in each fold, and their mean with its standard error."""
    if (metric := metric or result.metric) not in result.metrics:
        raise InputError(f"metric must be one of {', '.join(result.metrics)}. Got {metric!r}.")
    ax = axes_for(ax)
    marks = {}
    for place, each in enumerate(result.results):
        folds, is_chosen = each.folds[metric], each.name == result.recommended
        (marks["a fold"],) = ax.plot(folds, [place] * len(folds), "|", color=GREY, markersize=9)
        marks["recommended" if is_chosen else "mean"] = ax.errorbar(
            each.mean(metric),
            place,
            xerr=np.nan_to_num(each.error(metric)),
            fmt="D" if is_chosen else "o",
            color=RED if is_chosen else BLUE,
            markersize=5,
        ).lines[0]
    ax.grid(axis="y", color="#EEEEEE")
    name_rows(ax, [each.name for each in result.results])
    legend_above(ax, [(mark, name) for name, mark in marks.items()], 3)
    better = "higher" if METRICS[metric].sign > 0 else "lower"
    return label(ax, f"{METRICS[metric].title} ({better} is better)")
