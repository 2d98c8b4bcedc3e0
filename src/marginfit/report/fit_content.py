"""The report of one fitted model."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from marginfit.core.types import Array
from marginfit.io.options import ReadOptions
from marginfit.report import fit_findings, plot
from marginfit.report.content import MOST_ROWS_PLOTTED, Content, Picture, listings_of, score_text
from marginfit.report.plot.fitted import linear_part
from marginfit.report.plot.slopes import MOST_SHUFFLED_COLUMNS, bars, reliance_of
from marginfit.report.plot.style import MOST_POINTS, short
from marginfit.report.plot.subject import Subject, table_subject
from marginfit.stats.render import Part, Table
from marginfit.workflow.metrics import METRICS
from marginfit.workflow.table_model import TableModel

_MOST_CURVES = 2
_MOST_CLASSES_PLOTTED = 6
_COEFFICIENTS = (
    "The change in the prediction, or a class's score, for one more unit of a term, with the "
    "others held equal. A level is compared with its category's reference level."
)
_GUIDES = {
    "": ("Coefficients", _COEFFICIENTS),
    "std err": (
        "Coefficients",
        f"{_COEFFICIENTS} The last two numbers bound the plausible values; a small p says that "
        "chance alone would rarely give one so far from zero.",
    ),
    "actual \\ predicted": ("Classes", "The training rows of each class, by what was predicted."),
    "statistic": (
        "Checks of the errors",
        "A small p says that the errors differ in spread (Breusch-Pagan), resemble those of "
        "neighbouring rows (Durbin-Watson), or are not normal (Jarque-Bera).",
    ),
    "all levels of": (
        "Categories as a whole",
        "A small p says that the category's levels differ by more than chance would give.",
    ),
}
_PANELS = {
    "fitted": (
        "Residuals against predictions",
        "Each residual is the actual value less the prediction. The orange mean should stay near "
        "zero: a bend is a pattern that the model misses.",
    ),
    "qq": (
        "Are the errors normal?",
        "Normal errors follow the line. Ends that turn away from it mean outliers, and intervals "
        "that hold only roughly.",
    ),
    "scale": (
        "Size of the errors",
        "The orange mean should be level. If it rises, large predictions are less sure than "
        "small ones.",
    ),
    "leverage": (
        "Rows that move the fit",
        "Rows to the right have unusual values. One beyond an orange curve changes the "
        "coefficients alone. Numbers count the data's rows from 1.",
    ),
    "actual": ("Actual against predicted", "A perfect model would put every row on the line."),
}


def fit_content(model: TableModel, data: Any, read: ReadOptions | None) -> Content:
    """The findings, plots and tables of a model. Without `data`, only those that need no rows."""
    subject = None if data is None else table_subject(model, data, read)
    findings = fit_findings.accuracy_findings(model) + fit_findings.selection_findings(model)
    pictures, notes = list(_coefficient_pictures(model, subject)), list(model.notes)
    if subject is not None:
        reliance = np.empty(0)
        if 0 < len(subject.columns) <= MOST_SHUFFLED_COLUMNS:
            reliance = reliance_of(subject)
            findings += fit_findings.column_findings(model, reliance)
        pictures += _column_pictures(model, subject, reliance)
        pictures += _class_pictures(subject) if subject.classes else _error_pictures(subject)
        if len(subject.y) < subject.n_rows:
            which = "Plots" if subject.diagnostics is None else "Plots, but those of residuals,"
            notes.append(f"{which} rest on {len(subject.y):,} rows, drawn at random.")
    pictures += _tuning_pictures(model)
    warnings = fit_findings.warnings_of(model, subject)
    parts = [part for part in model.result_parts() if part not in warnings]
    parts += _check_tables(model, subject)
    figures = {"rows": f"{model.n_rows:,}"}
    for name, value in (model.training_scores.metrics if model.training_scores else {}).items():
        figures[f"training {METRICS[name].title}"] = score_text(name, value)
    listings = listings_of(parts, _GUIDES)
    return Content(model.title, figures, findings, warnings, pictures, listings, notes)


def _check_tables(model: TableModel, subject: Subject | None) -> list[Part]:
    parts: list[Part] = []
    if model.classes is not None and model.training_scores is not None:
        parts = model.training_scores.parts()[2:]
    elif subject is not None and subject.diagnostics is not None:
        parts = subject.diagnostics.parts()
    return [part for part in parts if isinstance(part, Table)]


def _coefficient_pictures(model: TableModel, subject: Subject | None) -> Iterator[Picture]:
    is_linear = hasattr(model.estimator, "coef_") and "degree" not in model.settings
    if not is_linear or subject is None or len(model.classes or ()) > _MOST_CLASSES_PLOTTED:
        return
    what = "the prediction" if model.classes is None else "each class's score"
    if model.classes is not None and len(model.classes) == 2:
        what = f"the score for {short(model.classes[1])!r}"
    guide = f"How far {what} moves with one standard deviation of a number, or with a level."
    if model.summary is not None:
        guide += " An interval, if wider than its dot and across zero, leaves the sign in doubt."
    draw = partial(plot.coefficients, model, subject, most=MOST_ROWS_PLOTTED)
    yield Picture("Largest effects", guide, draw)


def _column_pictures(model: TableModel, subject: Subject, reliance: Array) -> Iterator[Picture]:
    columns = subject.columns
    numeric = [j for j in np.argsort(-reliance) if columns[j].kind != "category"]
    if len(reliance) > 1 and reliance.any():
        names = [column.name for column in columns]
        title = "score change" if subject.classes else "change when shuffled"
        yield Picture(
            "What the model leans on",
            "How far predictions move, on average, when a column is shuffled. This describes the "
            "model, not cause and effect.",
            partial(bars, names=names, sizes=reliance, title=title, most=MOST_ROWS_PLOTTED),
        )
    if subject.classes and len(numeric) == len(columns) == 2:
        yield Picture(
            "Decision boundary",
            "Each tint is a predicted class. For an SVM, circled rows hold the boundary in "
            "place, and crossed ones lie inside the margin or on the wrong side.",
            partial(plot.decision_boundary, subject),
        )
    is_curved = model.model == "svm" or "degree" in model.settings
    if not subject.classes and (is_curved or len(columns) == 1):
        guide = "The orange line is the prediction"
        if len(columns) > 1:
            guide += " with the other columns at typical values, to which the rows are adjusted"
        for j in numeric[:_MOST_CURVES]:
            draw = partial(plot.fitted_curve, subject, column=int(j))
            yield Picture(f"The fit along {short(columns[j].name, 40)}", f"{guide}.", draw)


def _error_pictures(subject: Subject) -> Iterator[Picture]:
    has_leverage = subject.diagnostics is not None
    is_binned = len(subject.row_numbers if has_leverage else subject.y) > MOST_POINTS
    for panel in ("fitted", "qq", "scale", "leverage" if has_leverage else "actual"):
        title, guide = _PANELS[panel]
        guide += " Darker cells hold more rows." * (is_binned and panel == "fitted")
        yield Picture(title, guide, partial(plot.residuals, subject, panels=panel))


def _class_pictures(subject: Subject) -> Iterator[Picture]:
    rows = "the" if len(subject.y) == subject.n_rows else f"{len(subject.y):,} random"
    yield Picture(
        "Which classes are confused",
        f"For {rows} training rows, the percentage of each class that was predicted as each. "
        "The diagonal is right; new rows will do somewhat worse.",
        partial(plot.confusion, subject),
    )
    if subject.y.min() < subject.y.max():
        yield Picture(
            "Hits against false alarms",
            f"The trade as the threshold moves, on {rows} training rows. The top left corner is "
            "perfect (AUC 1), and the diagonal is guessing (AUC 0.5).",
            partial(plot.roc, subject),
        )


def _tuning_pictures(model: TableModel) -> Iterator[Picture]:
    inner, search = linear_part(model), model.search or {}
    if "degrees" in search:
        yield Picture(
            "Choice of the degree",
            "Training error falls with every degree. Held-out error stops falling where more "
            "terms only fit noise.",
            partial(plot.degrees, model),
        )
    if "param_gamma" in search:
        yield Picture(
            "Choice of C and gamma",
            "Larger values of either fit more closely. The framed cell was chosen; among many "
            "similar cells, the choice matters little.",
            partial(plot.search_surface, model),
        )
    elif "param_C" in search or hasattr(inner, "alpha_"):
        name, closer = ("C", "right") if "param_C" in search else ("the penalty", "left")
        yield Picture(
            f"Choice of {name}",
            f"How well each value predicts rows held out of the fit. To the {closer}, the model "
            "follows its training rows more closely. A band is one standard error.",
            partial(plot.cv_curve, model),
        )
    if hasattr(inner, "path_"):
        yield Picture(
            "Columns as the penalty eases",
            "From right to left, standardised columns enter the model one by one. "
            "The upright line is the chosen penalty.",
            partial(plot.path, model),
        )
        yield Picture(
            "How sure the selection is",
            "A column that only some folds keep could as well be swapped for another.",
            partial(plot.selection, model, most=MOST_ROWS_PLOTTED),
        )
    if hasattr(inner, "history_"):
        yield Picture(
            "Course of the descent",
            "The objective after each pass over the rows. It should fall, and then level off.",
            partial(plot.descent, model),
        )
